//! Reports records that a member never got, because Kafka no longer had them.

use std::time::{Duration, Instant};

use actix::Context;
use router_routing::{Jump, Offsets, Start};

use super::GroupMember;
use crate::kafka::client::Queries;

/// Compaction and transactions leave holes all the time, and each look takes a question to Kafka.
pub(super) const JUMP_INTERVAL: Duration = Duration::from_secs(1);

/// A commit may have to wait behind that question, and must follow settlement within a second.
const TIMEOUT: Duration = Duration::from_millis(500);

impl GroupMember {
    pub(super) fn examine_jumps(&mut self, ctx: &mut Context<Self>) {
        // Questions must not pile up behind a commit that is stuck.
        if self.commits.is_in_flight() {
            return;
        }
        if self.jumps.is_empty() {
            self.jumps = self.feed.take_jumps();
        }
        self.jumps
            .extract_if(.., |jump| jump.to < jump.from)
            .for_each(|it| self.label.rewound(&it));
        let partitions: Vec<_> = self.jumps.iter().map(|jump| jump.partition.clone()).collect();
        if !partitions.is_empty() {
            let deadline = Instant::now() + TIMEOUT;
            let starts = move |kafka: &Queries| {
                kafka.offsets_at(&partitions, Start::Earliest, deadline).ok()
            };
            self.ask(ctx, starts, Self::found_starts);
        }
    }

    /// Without an answer, the same jumps are asked about again.
    fn found_starts(&mut self, starts: Option<Offsets>, _: &mut Context<Self>) {
        let Some(starts) = starts else { return };
        for jump in std::mem::take(&mut self.jumps) {
            if let Some(&start) = starts.get(&jump.partition).filter(|&&start| start > jump.from) {
                self.label.overtaken(&Jump { to: jump.to.min(start), ..jump });
            }
        }
    }
}
