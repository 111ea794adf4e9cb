//! Reports records that a member never got, because Kafka no longer had them.

use std::time::{Duration, Instant};

use actix::Context;
use router_routing::{OffsetGap, Offsets, Start};

use super::GroupMember;
use crate::kafka::client::Queries;

/// Short, since a commit may wait behind this query and must follow settlement within a second.
const TIMEOUT: Duration = Duration::from_millis(500);

/// Offset gaps, kept until it is known whether they are harmless or Kafka deleted unread records.
#[derive(Default)]
pub(super) struct Gaps {
    unexplained: Vec<OffsetGap>,
    is_asking: bool,
}

impl GroupMember {
    pub(super) fn examine_gaps(&mut self, ctx: &mut Context<Self>) {
        // Questions must not pile up behind a commit that is stuck.
        if self.gaps.is_asking {
            return;
        }
        // Wait for the check of topic ids. If the topic was recreated, that is reported instead of
        // the backward gap.
        if self.identity.is_in_doubt() && !self.is_leaving() {
            return;
        }
        let gaps = &mut self.gaps.unexplained;
        if gaps.is_empty() {
            *gaps = self.dispatcher.take_gaps();
        }
        gaps.extract_if(.., |gap| gap.to < gap.from).for_each(|it| self.telemetry.rewound(&it));
        let partitions: Vec<_> = gaps.iter().map(|gap| gap.partition.clone()).collect();
        if !partitions.is_empty() && self.consumer.is_some() {
            self.gaps.is_asking = true;
            let starts = move |kafka: &Queries| {
                kafka.offsets_at(&partitions, Start::Earliest, Instant::now() + TIMEOUT).ok()
            };
            self.ask(ctx, starts, Self::found_starts);
        }
    }

    /// Reports the gaps that begin before the log's start. Without `starts`, the query is repeated
    /// later.
    fn found_starts(&mut self, starts: Option<Offsets>, _: &mut Context<Self>) {
        self.gaps.is_asking = false;
        let Some(starts) = starts else { return };
        for gap in std::mem::take(&mut self.gaps.unexplained) {
            if let Some(&start) = starts.get(&gap.partition).filter(|&&start| start > gap.from) {
                self.telemetry.overtaken(&OffsetGap { to: gap.to.min(start), ..gap });
            }
        }
    }
}
