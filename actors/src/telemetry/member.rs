//! The events of a group member.

use router_protocol::{CloseReason, quoted};
use router_routing::{Disposal, Subscription, TopicPartition, Verdict};

use super::{Telemetry, Throttle};

/// A log line names this many partitions.
const MAX_LISTED: usize = 16;

/// What a member is called in the log, and how recently it has complained.
#[derive(Debug)]
pub(crate) struct MemberLabel {
    group: String,
    disposals: Throttle,
    commit_failures: Throttle,
    dead_letter_failures: Throttle,
}

impl MemberLabel {
    pub(crate) fn new(subscription: &Subscription) -> Self {
        Self {
            group: quoted(&subscription.group),
            disposals: Throttle::default(),
            commit_failures: Throttle::default(),
            dead_letter_failures: Throttle::default(),
        }
    }

    pub(crate) fn assigned(&self, all: &[TopicPartition]) {
        match all {
            [] => tracing::info!(group = %self.group, "standing by with no partitions"),
            _ => tracing::info!(group = %self.group, "reading {}", listed(all)),
        }
    }

    pub(crate) fn revoked(&self, partitions: &[TopicPartition], lost: bool) {
        match partitions {
            [] => {}
            _ if lost => tracing::warn!(group = %self.group, "lost {}", listed(partitions)),
            _ => tracing::info!(group = %self.group, "handing over {}", listed(partitions)),
        }
    }

    pub(crate) fn commit_failed(&mut self, why: &str) {
        if let Some(count) = self.commit_failures.admit() {
            tracing::warn!(group = %self.group, count, "a commit failed and is tried again: {why}");
        }
    }

    pub(crate) fn dead_letter_failed(&mut self, reason: &CloseReason) {
        if let Some(count) = self.dead_letter_failures.admit() {
            let held = "a dead letter is not written yet, and holds its partition's commit";
            tracing::warn!(group = %self.group, count, "{held}: {reason}");
        }
    }
}

impl Telemetry {
    pub(crate) fn record_disposed(&self, member: &mut MemberLabel, verdict: &Verdict) {
        let disposal = match verdict.disposal {
            Disposal::DeadLetter(_) => "dead-lettered",
            Disposal::Skipped => "skipped",
            Disposal::Expired => "expired",
            // The link's own line says so.
            Disposal::Detach(_) => return,
        };
        self.count_rare("router_records_disposed_total", "disposal", disposal);
        if let Some(count) = member.disposals.admit() {
            let (place, cause) = (&verdict.place, verdict.cause.name());
            tracing::warn!(group = %member.group, count, cause, "{place} is {disposal}");
        }
    }
}

fn listed(partitions: &[TopicPartition]) -> String {
    let names: Vec<_> = partitions.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    match partitions.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
