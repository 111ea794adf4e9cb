//! Messages to and from a transaction, and the guards that keep it from committing only a part.

use std::{
    ffi::CString,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use actix::Recipient;
use router_protocol::{CloseReason, Condition, Outcome, TransactionId};
use router_routing::{Commit, LinkKey, LinkSettlements, Principal, Record, Topic, TopicPartition};

use super::{SourceId, Ticket};
use crate::runtime::{Reply, messages};

/// To a transaction.
pub(crate) enum Work {
    Sent(Vec<Posted>),
    Settled(SettledInTransaction),
    /// The transaction can now only be rolled back.
    Failed(CloseReason),
    /// From the transaction's coordinator: commit or roll back.
    Discharge {
        is_commit: bool,
        /// The user's current permissions. A reload may have removed some since the messages were
        /// sent.
        principal: Arc<Principal>,
        reply: Reply<Discharged>,
    },
    /// No more work can come.
    Ended,
}

/// A record that waits for its transaction to commit.
pub(crate) struct Posted {
    pub(crate) partition: TopicPartition,
    pub(crate) record: Record,
    pub(crate) message_size: usize,
    /// The topic that the sender must still be allowed to send to at the commit. For a delayed
    /// message, that is not the topic of `partition`. `None` for a temporary queue, which needs no
    /// right.
    pub(crate) needs_right: Option<Topic>,
}

/// Transaction to coordinator.
pub(crate) struct Discharged(pub(crate) Ticket, pub(crate) Result<(), Failure>);

#[derive(Debug, Clone)]
pub(crate) enum Failure {
    RolledBack(CloseReason),
    /// Kafka may have committed the transaction.
    Unknown(CloseReason),
}

/// A shared handle to a transaction. Work reaches the transaction by other routes than the
/// discharge does, so the transaction goes on only when every holder has dropped this handle.
pub(crate) struct Enlistment {
    pub(crate) id: TransactionId,
    pub(crate) work: Recipient<Work>,
    pub(crate) rollback: RollbackNotice,
}

/// Tells a transaction's links that its client has asked for a rollback, long before they hear
/// that it is done. Unlike an [`Enlistment`], it can be kept without holding the transaction up.
#[derive(Clone, Default)]
pub(crate) struct RollbackNotice(Arc<AtomicBool>);

impl RollbackNotice {
    pub(crate) fn give(&self) {
        self.0.store(true, Relaxed);
    }

    pub(crate) fn is_given(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Drop for Enlistment {
    fn drop(&mut self) {
        self.work.do_send(Work::Ended);
    }
}

/// Travels with a transaction's work, from the socket on. If it is dropped before it is finished,
/// the work is lost, and the transaction fails.
pub(crate) struct TransactionGuard {
    enlistment: Arc<Enlistment>,
    is_finished: bool,
}

impl TransactionGuard {
    pub(crate) fn of(enlistment: &Arc<Enlistment>) -> Self {
        Self { enlistment: Arc::clone(enlistment), is_finished: false }
    }

    pub(crate) fn id(&self) -> TransactionId {
        self.enlistment.id
    }

    pub(crate) fn rollback_notice(&self) -> RollbackNotice {
        self.enlistment.rollback.clone()
    }

    /// Another guard, for a part of the work that goes on by itself.
    pub(crate) fn split(&self) -> Self {
        Self::of(&self.enlistment)
    }

    pub(crate) fn hand_in(&self, work: Work) {
        self.enlistment.work.do_send(work);
    }

    pub(crate) fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for TransactionGuard {
    fn drop(&mut self) {
        if !self.is_finished {
            let why = "a link or session that it used has ended, or a delivery that it names \
                is in another transaction";
            self.hand_in(Work::Failed(Condition::ROLLED_BACK.because(why)));
        }
    }
}

/// A guard for each transaction that a batch has work for.
#[derive(Default)]
pub(crate) struct TransactionGuards(Vec<TransactionGuard>);

impl TransactionGuards {
    pub(crate) fn get(&self, id: TransactionId) -> Option<&TransactionGuard> {
        self.0.iter().rfind(|guard| guard.id() == id)
    }

    /// Adds the guard that `make` gives, unless there is one for that transaction.
    pub(crate) fn include(
        &mut self,
        id: TransactionId,
        make: impl FnOnce() -> Option<TransactionGuard>,
    ) {
        if self.get(id).is_none() {
            self.0.extend(make());
        }
    }

    pub(crate) fn finish(self) {
        self.0.into_iter().for_each(TransactionGuard::finish);
    }
}

/// A source that takes part in transactions.
#[derive(Clone)]
pub(crate) struct Participant {
    pub(crate) id: SourceId,
    pub(crate) resolves: Recipient<Resolve>,
}

/// What a transaction has settled on one link. Dropping this tells the source the `ending`.
pub(crate) struct SettledInTransaction {
    pub(crate) transaction: TransactionId,
    pub(crate) link_id: u64,
    pub(crate) source: Participant,
    pub(crate) settlements: Vec<(u64, Outcome)>,
    pub(crate) ending: Ending,
}

impl SettledInTransaction {
    /// Replaces the outcomes with `Released` to free their memory, once only a rollback is
    /// possible.
    pub(crate) fn forget_outcomes(&mut self) {
        self.settlements.iter_mut().for_each(|(_, outcome)| *outcome = Outcome::Released);
    }
}

impl Drop for SettledInTransaction {
    fn drop(&mut self) {
        let (transaction, settlements) = (self.transaction, std::mem::take(&mut self.settlements));
        if !settlements.is_empty() {
            self.source.resolves.do_send(Resolve::Conclude {
                link: self.link_id,
                transaction,
                settlements,
                ending: self.ending,
            });
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// `is_stored` if the Kafka transaction committed the offsets too.
    Committed {
        is_stored: bool,
    },
    /// Only the client's own rollback counts as a failed delivery. An outage must not turn good
    /// records into dead letters.
    RolledBack {
        by_client: bool,
    },
    Unknown,
}

impl Ending {
    /// Returns true for a commit. Otherwise replaces the outcomes with ones that give the records
    /// back.
    pub(crate) fn apply_to(self, settlements: &mut [(u64, Outcome)]) -> bool {
        let returned = match self {
            Self::Committed { .. } => return true,
            Self::RolledBack { by_client: true } => Outcome::FAILED,
            Self::RolledBack { by_client: false } | Self::Unknown => Outcome::Released,
        };
        settlements.iter_mut().for_each(|(_, outcome)| *outcome = returned.clone());
        false
    }
}

/// Transaction to source.
pub(crate) enum Resolve {
    Prepare(Prepare),
    Conclude {
        link: LinkKey,
        transaction: TransactionId,
        settlements: Vec<(u64, Outcome)>,
        ending: Ending,
    },
}

pub(crate) struct Prepare {
    pub(crate) transaction: TransactionId,
    /// One claim for each of the source's links on which the transaction has settled deliveries.
    pub(crate) claims: Vec<LinkSettlements>,
    pub(crate) sends: bool,
    pub(crate) reply: Reply<Prepared>,
}

/// Source to transaction: the offsets that the Kafka transaction must commit for the member, if
/// any.
pub(crate) struct Prepared(pub(crate) Result<Option<GroupOffsets>, CloseReason>);

/// What a transaction commits for one group member.
pub(crate) struct GroupOffsets {
    pub(crate) member: GroupMembership,
    pub(crate) commits: Vec<Commit>,
}

/// A consumer's identity in its group. Kafka uses it to refuse the offsets of a replaced member.
pub(crate) struct GroupMembership {
    pub(crate) group: CString,
    pub(crate) generation: i32,
    pub(crate) member_id: CString,
    pub(crate) instance_id: Option<CString>,
}

/// Producer supervisor to transaction: whether Kafka has committed it.
pub(crate) struct Transacted(pub(crate) Result<(), Failure>);

messages!(Transacted, Work, Discharged, Resolve, Prepared);
