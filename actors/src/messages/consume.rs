//! Messages between an egress link and the source of what it sends.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use actix::Recipient;
use actix_rt::ArbiterHandle;
use router_protocol::{CloseReason, Outcome, TransactionId};
use router_routing::{
    EndedBy, Guarantee, LinkKey, Offer, Subscription, TemporaryAddress, Topic, TopicPartition,
};
use tokio::sync::{mpsc, oneshot};

use super::Participant;
use crate::{
    runtime::{ExitGuard, Reply, Totals, messages},
    telemetry::LinkStatus,
};

/// To the consumer supervisor: find or start a source for this link.
pub(crate) struct OpenSource {
    pub(crate) subscription: Arc<Subscription>,
    pub(crate) guarantee: Guarantee,
    pub(crate) link: SourceLink,
    pub(crate) arbiter: ArbiterHandle,
}

/// To the consumer supervisor: have a reader keep what is sent to this address from now on.
pub(crate) struct OpenTemporary {
    pub(crate) address: TemporaryAddress,
    /// Gets the result. The temporary queue or topic ends when the `Reply` in it is dropped.
    pub(crate) opened: oneshot::Sender<Result<Reply<TemporaryEnded>, CloseReason>>,
    /// The reader drops this if it fails.
    pub(crate) lost: Reply<TemporaryEnded>,
    pub(crate) arbiter: ArbiterHandle,
}

/// A temporary queue or topic has ended. Sent either way between its reader and the supervisor of
/// the link that created it.
pub(crate) struct TemporaryEnded(pub(crate) TemporaryAddress);

/// From an operator's action to the consumer supervisor: list a group's consumers on this copy.
/// There are several if some of the group's links have a partition filter.
pub(crate) struct FindConsumers {
    pub(crate) group: String,
    pub(crate) found: oneshot::Sender<Vec<Recipient<DeadLetterRecord>>>,
}

/// From an operator's action to a consumer: dead-letter this record. The consumer answers only if
/// it commits in the partition.
pub(crate) struct DeadLetterRecord {
    pub(crate) partition: TopicPartition,
    pub(crate) offset: i64,
    pub(crate) progress: mpsc::UnboundedSender<DeadLetterProgress>,
}

/// A consumer sends `Refused`, or else `Begun` and then the result of its first attempt to write.
pub(crate) enum DeadLetterProgress {
    Refused(String),
    /// With the dead-letter topic.
    Begun(Topic),
    Written,
    Failed(String),
}

/// Identifies a source: an actor that offers messages to links.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SourceId(pub(crate) u64);

impl SourceId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// How a source reaches its link.
pub(crate) struct SourceLink {
    pub(crate) events: Recipient<SourceEvent>,
    pub(crate) status: Arc<LinkStatus>,
    /// Dropped once the source has written its last commit, or has given up on it.
    pub(crate) guard: ExitGuard<()>,
}

pub(crate) enum SourceEvent {
    Started {
        demands: Recipient<Demand>,
        /// `None` for a source that takes no part in transactions.
        participant: Option<Participant>,
        /// The link drops this when it wants no more messages.
        attachment: Reply<LinkEnded>,
    },
    /// The link may now answer its attach.
    Ready,
    /// Messages to send. `drained` names the drain for which there is nothing more to send.
    Offered { offers: Vec<Offer>, drained: Option<u64> },
    /// A transaction has ended with these outcomes. After a commit the source has applied them.
    /// After a rollback the link reports them to the source, for the deliveries that its peer has
    /// settled.
    Concluded { transaction: TransactionId, settlements: Vec<(u64, Outcome)>, is_committed: bool },
    /// The link must give back the offers that wait for credit: another member may have their
    /// partitions by now.
    Recalled,
    /// The source will never have another message, and all that it had are finished.
    Exhausted,
}

/// Link to source: the outcomes of deliveries, and how much more the source may offer.
pub(crate) struct Demand {
    pub(crate) link: LinkKey,
    pub(crate) settlements: Vec<(u64, Outcome)>,
    pub(crate) allowance: Allowance,
}

/// What a source may offer. The limits are running totals, so they hold however many offers are
/// on their way to the link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Allowance {
    pub(crate) messages: u64,
    /// The last message may go over this.
    pub(crate) bytes: u64,
    pub(crate) drain: Option<u64>,
}

impl Allowance {
    /// What is left after the offers that `offered` sums up.
    pub(crate) fn left(&self, offered: Totals) -> Totals {
        Totals {
            messages: self.messages.saturating_sub(offered.messages),
            bytes: self.bytes.saturating_sub(offered.bytes),
        }
    }
}

/// Link to source, after its last demand.
pub(crate) struct LinkEnded {
    pub(crate) link: LinkKey,
    pub(crate) ended_by: EndedBy,
}

impl LinkEnded {
    pub(crate) fn new(link: LinkKey) -> Self {
        Self { link, ended_by: EndedBy::Client }
    }
}

messages!(
    DeadLetterRecord,
    FindConsumers,
    OpenTemporary,
    TemporaryEnded,
    LinkEnded,
    OpenSource,
    SourceEvent,
    Demand
);
