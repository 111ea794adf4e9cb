//! Chooses a partition for a record that names none.

use crate::Record;

/// How much a sticky link writes to one partition before it moves on: enough for a full batch.
const STICKY_BYTES: usize = 64 * 1024;

/// How records without a key are spread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    RoundRobin,
    Sticky,
}

/// The placement of one link's records in one topic.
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

    /// One of `count` partitions. A key, even an empty one, goes where Kafka's Java client puts it.
    pub fn choose(&mut self, record: &Record, count: i32) -> i32 {
        let number = match &record.key {
            Some(key) => (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff).into(),
            None => self.take_turn(record),
        };
        (number % u64::from(count.unsigned_abs().max(1))) as i32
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
