//! The events of a group member or a reader.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use router_protocol::{CloseReason, Condition, Outcome};
use router_routing::{
    Disposal, FirstRecords, OffsetGap, Offsets, Progress, StoredCommits, Subscription, Topic,
    TopicPartition, Verdict,
};

use super::{
    Inquiry, LinkStatus, LogLimiter, Telemetry, lock,
    series::{COMMITS, DEAD_LETTERS, DISPOSALS, JUMPS, REBALANCES},
    status::sanitized,
};

/// The most partitions that one log line names.
const MAX_LISTED: usize = 16;

/// How often a group's commits are looked up for its lag, while the group has a member here.
const COMMITS_AGE: Duration = Duration::from_secs(2);

/// Logs and counts one member's events, with a rate limit for each kind of warning.
pub(crate) struct MemberTelemetry {
    pub(super) telemetry: Arc<Telemetry>,
    group: Arc<str>,
    disposals: LogLimiter,
    refusals: LogLimiter,
    commit_failures: LogLimiter,
    dead_letter_failures: LogLimiter,
    /// Since when commits have failed, and why.
    pub(crate) commit_failure: Option<(Instant, String)>,
}

impl MemberTelemetry {
    pub(crate) fn new(subscription: &Subscription, telemetry: &Arc<Telemetry>) -> Self {
        Self {
            telemetry: Arc::clone(telemetry),
            group: sanitized(&subscription.group),
            disposals: LogLimiter::default(),
            refusals: LogLimiter::default(),
            commit_failures: LogLimiter::default(),
            dead_letter_failures: LogLimiter::default(),
            commit_failure: None,
        }
    }

    pub(crate) fn began(&self, subscription: &Subscription) {
        lock(&self.telemetry.groups).watch(subscription, &self.telemetry.settings, Instant::now());
    }

    /// The group's commits that are due to be looked up for its lag. Only one member
    /// gets each inquiry.
    pub(crate) fn inquiries(&self, subscription: &Subscription, now: Instant) -> Vec<Inquiry> {
        if self.telemetry.health.kafka_outage().is_some() {
            return Vec::new();
        }
        let mut groups = lock(&self.telemetry.groups);
        let pairs = subscription.topics.iter().map(|it| (subscription.group.clone(), it.clone()));
        pairs.filter_map(|pair| groups.inquire(pair, COMMITS_AGE, now)).collect()
    }

    pub(crate) fn inquiry_answered(
        &self,
        inquiry: &Inquiry,
        commits: &StoredCommits,
        first_records: FirstRecords,
    ) {
        lock(&self.telemetry.groups).answer(inquiry, commits, first_records);
    }

    /// Whether Kafka was last seen to have records past these positions.
    pub(crate) fn is_behind(&self, partitions: &[Progress]) -> bool {
        let logs = Arc::clone(&lock(&self.telemetry.groups).logs);
        partitions
            .iter()
            .any(|it| logs.of(&it.partition).is_some_and(|log| log.offsets.end > it.position))
    }

    pub(crate) fn assigned(&self, all: &[TopicPartition]) {
        self.telemetry.series.count_event(REBALANCES, "assigned");
        match all {
            [] => tracing::info!(group = &*self.group, "standing by with no partitions"),
            _ => tracing::info!(group = &*self.group, "reading {}", listed(all)),
        }
    }

    pub(crate) fn revoked(&mut self, partitions: &[TopicPartition], lost: bool) {
        self.telemetry.series.count_event(REBALANCES, if lost { "lost" } else { "revoked" });
        self.commit_failure = None;
        match partitions {
            [] => {}
            _ if lost => tracing::warn!(group = &*self.group, "lost {}", listed(partitions)),
            _ => tracing::info!(group = &*self.group, "handing over {}", listed(partitions)),
        }
    }

    pub(crate) fn rejoins(&self, why: &str) {
        tracing::warn!(group = &*self.group, "joining the group again, since {why}");
    }

    pub(crate) fn placed_at(&self, starts: &Offsets) {
        let skipping = starts.iter().filter(|&(_, &offset)| offset > 0);
        let places: Vec<_> = skipping.map(|(it, offset)| format!("{it} at {offset}")).collect();
        if !places.is_empty() {
            let (group, places) = (&*self.group, listed(&places));
            tracing::info!(group, "the group has no commit, and skips what is before {places}");
        }
    }

    pub(crate) fn left_unplaced(&self) {
        tracing::warn!(
            group = &*self.group,
            "the group's start is not committed, so its next link will choose a later one"
        );
    }

    /// Warns of each topic that an `until=end` link names and that has no `ends`. Its client cannot
    /// tell a missing topic from an empty one.
    pub(crate) fn bounded(&self, subscription: &Subscription, ends: &Offsets) {
        for topic in subscription.topics.iter().filter(|_| subscription.until_end) {
            if ends.keys().all(|it| it.topic != *topic) {
                tracing::warn!("topic {topic} does not exist, so until=end has nothing to read");
            }
        }
    }

    pub(crate) fn made_anew(&self, topic: &Topic) {
        self.telemetry.series.count_event(JUMPS, "rewound");
        let group = &*self.group;
        tracing::error!(group, "{topic} was deleted and made anew, and is read from its beginning");
    }

    pub(crate) fn overtaken(&self, OffsetGap { partition, from, to }: &OffsetGap) {
        self.telemetry.series.count_event(JUMPS, "overtaken");
        let (group, last) = (&*self.group, to - 1);
        tracing::error!(
            group,
            "offsets {from} to {last} of {partition} were deleted before they were read"
        );
    }

    pub(crate) fn rewound(&self, OffsetGap { partition, from, to }: &OffsetGap) {
        self.telemetry.series.count_event(JUMPS, "rewound");
        let group = &*self.group;
        tracing::error!(
            group,
            "{partition} was cut or made anew: reading goes back from offset {from} to {to}"
        );
    }

    pub(crate) fn committed(&mut self) {
        self.telemetry.series.count_event(COMMITS, "ok");
        self.commit_failure = None;
    }

    pub(crate) fn commit_failed(&mut self, why: &str) {
        self.telemetry.series.count_event(COMMITS, "failed");
        let since = self.commit_failure.take().map_or_else(Instant::now, |(since, _)| since);
        self.commit_failure = Some((since, why.to_owned()));
        if let Some(count) = self.commit_failures.admit() {
            tracing::warn!(group = &*self.group, count, "a commit failed: {why}");
        }
    }

    /// Notes the outcome that a bridge's broker gave `record`. Any but accepted counts
    /// as a rejection.
    pub(crate) fn broker_answered(
        &mut self,
        link: &LinkStatus,
        record: Option<&(TopicPartition, i64)>,
        outcome: &Outcome,
    ) {
        let Some((partition, offset)) = record else { return };
        let (condition, why) = match outcome {
            Outcome::Accepted => return link.activity().rejections = None,
            Outcome::Rejected(Some(error)) => (error.condition.clone(), &*error.description),
            Outcome::Rejected(None) => (Condition::PRECONDITION_FAILED, "it gave no reason"),
            _ => (Condition::PRECONDITION_FAILED, "it gave the message back, as for no route"),
        };
        let reason = format!("the broker did not take {partition} offset {offset}: {why}");
        link.rejected(&condition.because(reason), &mut self.refusals);
    }

    /// Reports that a bridge cannot send the record at `place`, because its format cannot read it.
    pub(crate) fn cannot_send(&mut self, link: &LinkStatus, place: &str, why: &CloseReason) {
        let reason = format!("{place} cannot be sent: {}", why.description);
        link.rejected(&why.condition.clone().because(reason), &mut self.refusals);
    }

    pub(crate) fn disposed(&mut self, verdict: &Verdict) {
        let disposal = match verdict.disposal {
            Disposal::DeadLetter { .. } => "dead-lettered",
            Disposal::Skipped => "skipped",
            Disposal::Expired => "expired",
            // These are logged by the link.
            Disposal::Detach(_) | Disposal::Kept => return,
        };
        self.telemetry.series.count_event(DISPOSALS, disposal);
        if let Some(count) = self.disposals.admit() {
            let (place, cause) = (&verdict.place, verdict.cause.name());
            tracing::warn!(group = &*self.group, count, cause, "{place} is {disposal}");
        }
    }

    pub(crate) fn dead_letter_written(&self, group: &str, origin: Option<&Topic>) {
        self.telemetry.series.count_event(DEAD_LETTERS, "written");
        if let Some(topic) = origin {
            lock(&self.telemetry.groups).count_dead_letter(&(group.to_owned(), topic.clone()));
        }
    }

    pub(crate) fn dead_letter_failed(&mut self, reason: &CloseReason) {
        self.telemetry.series.count_event(DEAD_LETTERS, "failed");
        if let Some(count) = self.dead_letter_failures.admit() {
            let held = "a dead letter is not written yet, and holds its partition's commit";
            tracing::warn!(group = &*self.group, count, "{held}: {reason}");
        }
    }
}

fn listed(partitions: &[impl ToString]) -> String {
    let names: Vec<_> = partitions.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    match partitions.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
