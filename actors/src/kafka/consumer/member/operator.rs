//! Dead-letters a record for an operator, and tells the operator how that goes.

use std::{collections::BTreeMap, time::Instant};

use actix::{Context, Handler};
use router_routing::TopicPartition;
use tokio::sync::mpsc::UnboundedSender;

use super::GroupMember;
use crate::{
    messages::{DeadLetterProgress, DeadLetterRecord},
    runtime::unix_ms,
};

/// The requests whose dead letters are not written yet, by partition and offset.
#[derive(Default)]
pub(super) struct OperatorRequests(
    BTreeMap<(TopicPartition, i64), UnboundedSender<DeadLetterProgress>>,
);

impl OperatorRequests {
    /// Tells the operator how the first attempt to write the dead letter went. The status page
    /// shows later attempts.
    pub(super) fn answer(&mut self, record: &(TopicPartition, i64), progress: DeadLetterProgress) {
        self.0.remove(record).map(|operator| operator.send(progress));
    }
}

impl Handler<DeadLetterRecord> for GroupMember {
    type Result = ();

    fn handle(&mut self, request: DeadLetterRecord, ctx: &mut Context<Self>) {
        let DeadLetterRecord { partition, offset, progress } = request;
        if !self.dispatcher.commits_in(&partition) {
            return;
        }
        let begun = self.dispatcher.dead_letter(&partition, offset, Instant::now(), unix_ms());
        if begun.is_ok() {
            self.operator_requests.0.retain(|_, operator| !operator.is_closed());
            self.operator_requests.0.insert((partition, offset), progress.clone());
            // The broker's rejections of this record no longer stall the bridge.
            for link in self.links.ready().filter_map(|key| self.links.get(key)) {
                link.status.activity().rejections = None;
            }
        }
        // The operator may have stopped waiting.
        drop(
            progress
                .send(begun.map_or_else(DeadLetterProgress::Refused, DeadLetterProgress::Begun)),
        );
        self.advance(ctx);
    }
}
