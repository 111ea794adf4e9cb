//! Says why a link is or is not moving. `docs/operations.md` says what to do about each state.

use std::time::{Duration, Instant};

use router_protocol::Condition;
use router_routing::{Blockage, BlockageCause, Topic, TopicPartition};
use serde::{Serialize, Serializer};

use super::{
    MemberStatus,
    status::{Activity, Rejections},
};

/// A link that has carried a message this recently is flowing.
const RECENT: Duration = Duration::from_secs(5);

/// A sender that has sent nothing for this long after a rejection is idle again.
const REJECTION_MEMORY: Duration = Duration::from_secs(60);

/// A link's state. The stalled states sort first, starting with the most serious.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkState {
    KafkaUnreachable,
    DeadLetterBlocked,
    PeerNotReading,
    CommitFailing,
    WaitingForKafka,
    WaitingForSchema,
    Rejecting,
    HeldByUnsettled,
    NoCredit,
    SelectorIncomplete,
    TopicMissing,
    Flowing,
    Starting,
    Standby,
    Idle,
}

impl LinkState {
    pub const ALL: [Self; 15] = [
        Self::KafkaUnreachable,
        Self::DeadLetterBlocked,
        Self::PeerNotReading,
        Self::CommitFailing,
        Self::WaitingForKafka,
        Self::WaitingForSchema,
        Self::Rejecting,
        Self::HeldByUnsettled,
        Self::NoCredit,
        Self::SelectorIncomplete,
        Self::TopicMissing,
        Self::Flowing,
        Self::Starting,
        Self::Standby,
        Self::Idle,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::KafkaUnreachable => "kafka_unreachable",
            Self::DeadLetterBlocked => "dead_letter_blocked",
            Self::PeerNotReading => "peer_not_reading",
            Self::CommitFailing => "commit_failing",
            Self::WaitingForKafka => "waiting_for_kafka",
            Self::WaitingForSchema => "waiting_for_schema",
            Self::Rejecting => "rejecting",
            Self::HeldByUnsettled => "held_by_unsettled",
            Self::NoCredit => "no_credit",
            Self::SelectorIncomplete => "selector_incomplete",
            Self::TopicMissing => "topic_missing",
            Self::Flowing => "flowing",
            Self::Starting => "starting",
            Self::Standby => "standby",
            Self::Idle => "idle",
        }
    }

    pub fn is_stalled(self) -> bool {
        self < Self::Flowing
    }
}

impl Serialize for LinkState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// All that is known of one link.
pub(super) struct Evidence<'a> {
    pub(super) activity: &'a Activity,
    pub(super) kafka_outage: Option<&'a str>,
    pub(super) socket_blocked_since: Option<Instant>,
    /// Of a sender's partitions, the one that has waited longest for Kafka.
    pub(super) slowest_partition: Option<&'a TopicPartition>,
    /// One of a receiver's topics that does not exist.
    pub(super) missing_topic: Option<&'a Topic>,
    /// Of a receiver's partitions, the one that has been without a leader longest.
    pub(super) leaderless: Option<(Instant, &'a TopicPartition)>,
    /// How many partitions of a receiver's topics are not among its own.
    pub(super) partitions_elsewhere: usize,
    /// Whether a Kafka quota has recently throttled links of this role.
    pub(super) is_throttled: bool,
    /// Whether the link's connection was recently paused to keep to its user's `send_rate`.
    pub(super) is_paced: bool,
    pub(super) stall_after: Duration,
    pub(super) now: Instant,
}

type Diagnosis = (LinkState, String);

impl Evidence<'_> {
    /// Returns the link's state, and a sentence with the details.
    pub(super) fn diagnose(&self) -> Diagnosis {
        let activity = self.activity;
        if let Some(outage) = self.kafka_outage {
            return (LinkState::KafkaUnreachable, outage.to_owned());
        }
        if !activity.is_attached {
            return (LinkState::Starting, "its address is being checked".to_owned());
        }
        if let Some(time) = self.overdue(self.socket_blocked_since) {
            return (LinkState::PeerNotReading, format!("the peer has read nothing for {time}"));
        }
        if let Some(time) = self.overdue(activity.unwritten_since) {
            let text = format!("the peer has not opened its session window for {time}");
            return (LinkState::PeerNotReading, text);
        }
        let of_member = activity.member.as_ref().and_then(|it| it.schema_wait.as_ref());
        if let Some(wait) = activity.schema_wait.as_deref().or(of_member)
            && let Some(time) = self.overdue(Some(wait.since))
        {
            let text = format!("it has waited {time} for a schema: {}", wait.cause());
            return (LinkState::WaitingForSchema, text);
        }
        let found = match &activity.member {
            Some(member) => self.of_receiver(member),
            None => self.of_sender(),
        };
        let (state, mut reason) = found.unwrap_or_else(|| self.of_unhindered());
        if self.is_throttled && matches!(state, LinkState::WaitingForKafka | LinkState::Flowing) {
            reason.push_str("; the router is throttled by one of Kafka's quotas");
        }
        (state, reason)
    }

    /// The state of a link that nothing blocks. A link with work is flowing, however
    /// slow its client is.
    fn of_unhindered(&self) -> Diagnosis {
        let Activity { last_message, member, in_flight_since, unsettled, .. } = self.activity;
        let work = match member.as_deref() {
            _ if self.is_recent(*last_message) => {
                return (LinkState::Flowing, "messages are moving".to_owned());
            }
            Some(member) if member.has_backlog => "records are waiting",
            Some(member) if member.oldest.is_some() => "a record is not finished",
            // An operator has dead-lettered the record: it is finished, but its
            // delivery is unsettled.
            Some(_) if *unsettled > 0 => "a message is not settled",
            None if in_flight_since.is_some() => "a message is not settled",
            _ => return (LinkState::Idle, "there is nothing to carry".to_owned()),
        };
        let text = match last_message {
            Some(last) => {
                format!("slowly: {work}, and its last message was {} ago", self.time_since(*last))
            }
            None => format!("{work}, and it has carried no message yet"),
        };
        (LinkState::Flowing, text)
    }

    fn of_sender(&self) -> Option<Diagnosis> {
        if let Some(time) = self.overdue(self.activity.in_flight_since) {
            let place = self.slowest_partition.map(|it| format!(" to {it}")).unwrap_or_default();
            let text = format!("Kafka has not acknowledged a write{place} for {time}");
            return Some((LinkState::WaitingForKafka, text));
        }
        let paced = || (LinkState::Flowing, "it is held to its user's send_rate".to_owned());
        self.of_rejections().or_else(|| self.is_paced.then(paced))
    }

    fn of_rejections(&self) -> Option<Diagnosis> {
        let Rejections { first, last, reason } = self.activity.rejections.as_deref()?;
        let time = self.overdue(Some(*first)).filter(|_| *last + REJECTION_MEMORY > self.now)?;
        Some(match reason.condition == Condition::NOT_FOUND {
            true => (LinkState::TopicMissing, reason.description.clone()),
            false => {
                (LinkState::Rejecting, format!("every message for {time} was rejected: {reason}"))
            }
        })
    }

    fn of_receiver(&self, member: &MemberStatus) -> Option<Diagnosis> {
        let activity = self.activity;
        if let Some(why) = &member.dead_letter_failure {
            let text = format!("a dead letter cannot be written: {why}");
            return Some((LinkState::DeadLetterBlocked, text));
        }
        // Among receivers only a bridge has rejections, which come from its broker.
        if let Some((_, text)) = self.of_rejections() {
            return Some((LinkState::Rejecting, text));
        }
        if let Some((since, why)) = &member.commit_failure
            && let Some(time) = self.overdue(Some(*since))
        {
            return Some((
                LinkState::CommitFailing,
                format!("commits have failed for {time}: {why}"),
            ));
        }
        if let Some((since, blockage)) = &member.blockage
            && self.overdue(Some(*since)).is_some()
        {
            return Some((LinkState::HeldByUnsettled, explain(blockage)));
        }
        if let Some(oldest) = &member.oldest
            && self.overdue(Some(oldest.oldest_since)).is_some()
        {
            let (TopicPartition { topic, index }, offset) = (&oldest.partition, oldest.offset);
            if oldest.waits_for_kafka {
                let text = format!(
                    "Kafka has not acknowledged the commit or dead letter for {} offset {offset}",
                    oldest.partition
                );
                return Some((LinkState::WaitingForKafka, text));
            }
            let besides = match (member.limit.is_some(), activity.credit) {
                (true, _) => "; the link is at its limit of unsettled records",
                (_, 0) => "; the receiver also gives no credit",
                _ => "",
            };
            let text = format!(
                "held by the unsettled record at partition {index} offset {offset} of {topic}, \
                 for {}{besides}",
                self.time_since(oldest.taken)
            );
            return Some((LinkState::HeldByUnsettled, text));
        }
        if let Some((since, partition)) = self.leaderless
            && let Some(time) = self.overdue(Some(since))
        {
            return Some((
                LinkState::WaitingForKafka,
                format!("{partition} has had no leader for {time}"),
            ));
        }
        let starved = self.overdue(activity.no_credit_since).filter(|_| member.has_backlog);
        if let Some(time) = starved {
            return Some((
                LinkState::NoCredit,
                format!("the receiver has given no credit for {time}"),
            ));
        }
        if activity.selects_from_queue && member.is_stable && self.partitions_elsewhere > 0 {
            let (elsewhere, here) = (self.partitions_elsewhere, member.partitions.len());
            let text = format!(
                "its selector does not see {elsewhere} of the queue's {} partitions, which other \
                 copies of the router have",
                elsewhere + here
            );
            return Some((LinkState::SelectorIncomplete, text));
        }
        let is_flowing = self.is_recent(activity.last_message);
        if let Some(topic) = self.missing_topic.filter(|_| !is_flowing) {
            return Some((LinkState::TopicMissing, format!("topic {topic} does not exist")));
        }
        let quiet = self.overdue(Some(member.changed));
        match (member.is_stable, quiet) {
            (false, Some(time)) => {
                let text = format!("the group has not finished its rebalance in {time}");
                Some((LinkState::WaitingForKafka, text))
            }
            (false, None) => Some((LinkState::Starting, "the group is rebalancing".to_owned())),
            _ if member.partitions.is_empty() && member.awaits_partition => {
                let text = "a partition moves here once its link has settled all of its records";
                Some((LinkState::Standby, text.to_owned()))
            }
            _ if member.partitions.is_empty() => {
                Some((LinkState::Standby, "other members have all the partitions".to_owned()))
            }
            (_, Some(time))
                if member.has_backlog && activity.credit > 0 && member.oldest.is_none() =>
            {
                let text = format!("Kafka has records for this link, and has sent none for {time}");
                Some((LinkState::WaitingForKafka, text))
            }
            _ => None,
        }
    }

    /// How long something has lasted, if that is long enough to call it a stall.
    fn overdue(&self, since: Option<Instant>) -> Option<String> {
        since.filter(|&since| since + self.stall_after <= self.now).map(|it| self.time_since(it))
    }

    fn is_recent(&self, when: Option<Instant>) -> bool {
        when.is_some_and(|when| when + RECENT > self.now)
    }

    fn time_since(&self, since: Instant) -> String {
        match self.now.saturating_duration_since(since).as_secs() {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", seconds / 60),
            seconds => format!("{} h", seconds / 3600),
        }
    }
}

fn explain(Blockage { cause, partition, offset, link }: &Blockage) -> String {
    let TopicPartition { topic, index } = partition;
    let cause = match cause {
        BlockageCause::AckMapFull => "the ack map is full",
        BlockageCause::TooManyWaiting => "too many records wait for their keys or their redelivery",
    };
    let holder = link.map_or("no link has now".to_owned(), |id| format!("link #{id} has"));
    format!(
        "{cause}: held by the record at partition {index} offset {offset} of {topic}, which {holder}"
    )
}
