//! The metrics whose labels are fixed. `docs/operations.md` explains each.
//!
//! The `metrics` crate cannot remove a series, so the series of links and groups are rendered from
//! a [`super::Snapshot`] instead.

use metrics::{
    Counter, Gauge, Histogram, Recorder, counter, describe_counter, describe_gauge,
    describe_histogram, gauge, histogram, with_local_recorder,
};
use router_protocol::{Limit, Outcome};

#[derive(Debug, Clone, Copy)]
pub(crate) enum ActorKind {
    Connection,
    Session,
    Link,
    PartitionProducer,
    GroupMember,
    Reader,
    TemporaryQueue,
    Scheduler,
}

const ACTOR_KINDS: [&str; 8] = [
    "connection",
    "session",
    "link",
    "partition_producer",
    "group_member",
    "reader",
    "temporary_queue",
    "scheduler",
];

/// What can become of a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Counted {
    IngressAccepted,
    IngressRejected,
    IngressDiscarded,
    IngressUnsettled,
    IngressRolledBack,
    EgressAccepted,
    EgressRejected,
    EgressReleased,
    EgressModified,
    EgressPresettled,
    EgressUnsettled,
}

const COUNTED: [(&str, &str); 11] = [
    ("ingress", "accepted"),
    ("ingress", "rejected"),
    ("ingress", "discarded"),
    ("ingress", "unsettled"),
    ("ingress", "rolled_back"),
    ("egress", "accepted"),
    ("egress", "rejected"),
    ("egress", "released"),
    ("egress", "modified"),
    ("egress", "presettled"),
    ("egress", "unsettled"),
];

impl Counted {
    pub(crate) fn egress(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Accepted => Self::EgressAccepted,
            Outcome::Rejected(_) => Self::EgressRejected,
            Outcome::Released => Self::EgressReleased,
            Outcome::Modified { .. } => Self::EgressModified,
        }
    }
}

/// A counter of events that are too rare to need a cached handle.
pub(super) struct Events {
    name: &'static str,
    help: &'static str,
    label: &'static str,
    /// The label values that are exported as 0 from the start, because Prometheus sees no increase
    /// in a series that begins at 1.
    expected: &'static [&'static str],
}

pub(super) const RESTARTS: &Events = &Events {
    name: "router_restarts_total",
    help: "Actors and Kafka clients that failed and were rebuilt.",
    label: "kind",
    expected: &[
        "partition_producer",
        "kafka_client",
        "listener",
        "dialer",
        "bridge_supervisor",
        "producer_supervisor",
        "group_supervisor",
        "scheduler",
        "registry",
    ],
};

pub(super) const DETACHES: &Events = &Events {
    name: "router_link_detaches_total",
    help: "Links that ended or were refused, by the error.",
    label: "condition",
    expected: &["none", "peer", "amqp:internal-error", "enmasse:error-to-kafka"],
};

pub(super) const COMMITS: &Events = &Events {
    name: "router_commits_total",
    help: "Offset commits.",
    label: "result",
    expected: &["ok", "failed"],
};

pub(super) const REBALANCES: &Events = &Events {
    name: "router_rebalances_total",
    help: "Times that a group member was assigned partitions, or had them revoked or lost them.",
    label: "event",
    expected: &["assigned", "revoked", "lost"],
};

pub(super) const DISPOSALS: &Events = &Events {
    name: "router_records_disposed_total",
    help: "Records that a receiver refused, by what was then done with them.",
    label: "disposal",
    expected: &["dead-lettered", "skipped", "expired"],
};

pub(super) const DEAD_LETTERS: &Events = &Events {
    name: "router_dead_letters_total",
    help: "Attempts to write a dead letter.",
    label: "result",
    expected: &["written", "failed"],
};

pub(super) const DELAYED: &Events = &Events {
    name: "router_delayed_messages_total",
    help: "Delayed messages that were written to their topics, or could not be and wait again.",
    label: "result",
    expected: &["delivered", "failed"],
};

pub(super) const JUMPS: &Events = &Events {
    name: "router_log_jumps_total",
    help: "Times that Kafka no longer had the offset that a group was to read next.",
    label: "cause",
    expected: &["overtaken", "rewound"],
};

pub(super) const THROTTLES: &Events = &Events {
    name: "router_kafka_throttles_total",
    help: "Answers in which Kafka told the router to wait, because it is over a quota.",
    label: "direction",
    expected: &["ingress", "egress"],
};

pub(super) const TRANSACTIONS: &Events = &Events {
    name: "router_transactions_total",
    help: "Transactions that sent or settled something, by how they ended.",
    label: "result",
    expected: &["committed", "rolled_back", "failed", "unknown"],
};

pub(super) const LOGINS: &Events = &Events {
    name: "router_logins_total",
    help: "Attempts to log in.",
    label: "result",
    expected: &["ok", "anonymous", "failed"],
};

pub(super) const KEY_FETCHES: &Events = &Events {
    name: "router_oauth_key_fetches_total",
    help: "Attempts to get the keys that sign clients' tokens.",
    label: "result",
    expected: &["ok", "failed"],
};

pub(super) const LIMITS: &Events = &Events {
    name: "router_limit_hits_total",
    help: "Times that a limit refused something, or began to hold it back.",
    label: "limit",
    expected: Limit::NAMES,
};

pub(super) const RELOADS: &Events = &Events {
    name: "router_reloads_total",
    help: "Reloads of the configuration, or of a certificate whose files had changed.",
    label: "result",
    expected: &["ok", "partial", "failed"],
};

/// Counts something as alive until this is dropped.
pub(crate) struct Presence(Gauge);

impl Presence {
    fn in_gauge(gauge: &Gauge) -> Self {
        gauge.increment(1);
        Self(gauge.clone())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

pub(crate) struct Series {
    recorder: Box<dyn Recorder + Send + Sync>,
    actors: [Gauge; ACTOR_KINDS.len()],
    /// A message counter and a byte counter for each `Counted` outcome.
    deliveries: [[Counter; 2]; COUNTED.len()],
    pub(crate) kafka_ack: Histogram,
    pub(crate) settlement: Histogram,
    pub(super) kafka_up: Gauge,
    pub(super) kafka_brokers: Gauge,
    transactions: Gauge,
    transactors: Gauge,
}

impl Series {
    pub(super) fn new(recorder: Box<dyn Recorder + Send + Sync>) -> Self {
        let guard = metrics::set_default_local_recorder(&*recorder);
        describe_gauge!("router_actors", "Live actors.");
        describe_counter!("router_messages_total", "Deliveries, by how they ended.");
        describe_counter!("router_message_bytes_total", "The encoded size of those deliveries.");
        describe_histogram!("router_kafka_ack_seconds", "From a record's queueing to its result.");
        describe_histogram!("router_settlement_seconds", "From a delivery to its settlement.");
        describe_gauge!("router_kafka_up", "1 if Kafka answers.");
        describe_gauge!("router_kafka_brokers", "The live brokers that Kafka reports.");
        describe_gauge!("router_transactions_open", "Transactions that are declared and not over.");
        describe_gauge!("router_transaction_producers", "Transactional Kafka producers.");
        let all = [RESTARTS, DETACHES, COMMITS, REBALANCES, DISPOSALS, DEAD_LETTERS, THROTTLES];
        for events in all.into_iter().chain([
            DELAYED,
            JUMPS,
            TRANSACTIONS,
            LOGINS,
            KEY_FETCHES,
            LIMITS,
            RELOADS,
        ]) {
            describe_counter!(events.name, events.help);
            events
                .expected
                .iter()
                .for_each(|&it| counter!(events.name, events.label => it).increment(0));
        }
        let actors = ACTOR_KINDS.map(|kind| gauge!("router_actors", "kind" => kind));
        let deliveries = COUNTED.map(|(direction, outcome)| {
            ["router_messages_total", "router_message_bytes_total"]
                .map(|name| counter!(name, "direction" => direction, "outcome" => outcome))
        });
        let (kafka_ack, settlement) =
            (histogram!("router_kafka_ack_seconds"), histogram!("router_settlement_seconds"));
        let (kafka_up, kafka_brokers) = (gauge!("router_kafka_up"), gauge!("router_kafka_brokers"));
        let (transactions, transactors) =
            (gauge!("router_transactions_open"), gauge!("router_transaction_producers"));
        drop(guard);
        Self {
            recorder,
            actors,
            deliveries,
            kafka_ack,
            settlement,
            kafka_up,
            kafka_brokers,
            transactions,
            transactors,
        }
    }

    pub(crate) fn presence(&self, kind: ActorKind) -> Presence {
        Presence::in_gauge(&self.actors[kind as usize])
    }

    pub(super) fn transaction(&self) -> Presence {
        Presence::in_gauge(&self.transactions)
    }

    pub(crate) fn transactor(&self) -> Presence {
        Presence::in_gauge(&self.transactors)
    }

    pub(crate) fn count(&self, what: Counted, messages: u64, bytes: u64) {
        if messages > 0 {
            let [message_total, byte_total] = &self.deliveries[what as usize];
            message_total.increment(messages);
            byte_total.increment(bytes);
        }
    }

    pub(super) fn count_event(&self, events: &Events, value: &'static str) {
        let count = || counter!(events.name, events.label => value).increment(1);
        with_local_recorder(&*self.recorder, count);
    }
}
