//! Chooses a partition for a record.

use crate::{Placement, Record};

/// How much a sticky link writes to one partition before it moves on: enough for a full batch.
const STICKY_BYTES: usize = 64 * 1024;

/// How records without a key are spread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    RoundRobin,
    Sticky,
}

/// Chooses partitions for one link's records in one topic.
#[derive(Debug)]
pub struct Partitioner {
    spread: Spread,
    turn: u64,
    bytes_this_turn: usize,
}

impl Partitioner {
    /// `first_turn` should differ between links, or links that send one message each would all
    /// use the same partition.
    pub fn new(spread: Spread, first_turn: u32) -> Self {
        Self { spread, turn: first_turn.into(), bytes_this_turn: 0 }
    }

    /// One of `count` partitions, unless `placement` names one itself.
    pub fn choose(&mut self, placement: Placement, record: &Record, count: i32) -> i128 {
        let number = match placement {
            Placement::Partition(named) => return named,
            Placement::Hash(hash) => hash.into(),
            Placement::Any => self.take_turn(record),
        };
        (number % u64::from(count.unsigned_abs().max(1))).into()
    }

    fn take_turn(&mut self, record: &Record) -> u64 {
        let turn = self.turn;
        self.bytes_this_turn += record.weight();
        if self.spread == Spread::RoundRobin || self.bytes_this_turn >= STICKY_BYTES {
            self.turn += 1;
            self.bytes_this_turn = 0;
        }
        turn
    }
}
