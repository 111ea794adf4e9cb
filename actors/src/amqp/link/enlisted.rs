//! An egress link's deliveries whose outcomes wait for transactions.

use std::collections::BTreeMap;

use router_protocol::{Condition, Outcome, TransactionId};

use crate::messages::{
    Ending, Participant, RollbackNotice, SettledInTransaction, TransactionGuard, TransactionGuards,
    Work,
};

/// Whether the peer has settled a delivery, which matters if its transaction is rolled back.
pub(super) enum AtPeer {
    Unsettled {
        id: u32,
    },
    /// Holds the outcome that the peer gave outside the transaction, if any.
    Settled(Option<Outcome>),
}

#[derive(Default)]
pub(super) struct Enlisted {
    /// Deliveries that the peer gave a transactional outcome without settling them, by tag.
    acquired: BTreeMap<u64, (TransactionId, AtPeer)>,
    /// Outcomes from the current batch of input, not yet handed to their transactions.
    new: BTreeMap<TransactionId, Vec<(u64, Outcome)>>,
    /// A rollback notice for each transaction that holds deliveries of this link.
    rollbacks: BTreeMap<TransactionId, RollbackNotice>,
}

impl Enlisted {
    /// Adds a delivery's outcome to a transaction. Only a delivery's first outcome counts.
    pub(super) fn add(
        &mut self,
        guard: &TransactionGuard,
        tag: u64,
        outcome: Outcome,
        unsettled_id: Option<u32>,
    ) {
        if let Some((earlier, at_peer)) = self.acquired.get_mut(&tag) {
            *at_peer = unsettled_id.map_or(AtPeer::Settled(None), |id| AtPeer::Unsettled { id });
            if *earlier != guard.id() {
                let why = "it settles a delivery that is part of another transaction";
                guard.hand_in(Work::Failed(Condition::ROLLED_BACK.because(why)));
            }
            return;
        }
        self.acquired.extend(unsettled_id.map(|id| (tag, (guard.id(), AtPeer::Unsettled { id }))));
        self.new.entry(guard.id()).or_default().push((tag, outcome));
        self.rollbacks.entry(guard.id()).or_insert_with(|| guard.rollback_notice());
    }

    /// The transactions that the client has asked to roll back, whose deliveries will come back.
    pub(super) fn rolling_back(&self) -> impl Iterator<Item = TransactionId> {
        self.rollbacks.iter().filter(|(_, notice)| notice.is_given()).map(|(&id, _)| id)
    }

    pub(super) fn stop_waiting_for(&mut self, transaction: TransactionId) {
        self.rollbacks.remove(&transaction);
    }

    /// Notes that the peer has settled a delivery. True if a transaction decides its outcome.
    pub(super) fn note_settled_by_peer(&mut self, tag: u64, outcome: Option<&Outcome>) -> bool {
        let at_peer = self.acquired.get_mut(&tag).map(|(_, at_peer)| at_peer);
        at_peer.map(|it| *it = AtPeer::Settled(outcome.cloned())).is_some()
    }

    /// Forgets a delivery whose transaction has ended, and returns its state at the peer.
    pub(super) fn remove(&mut self, tag: u64) -> AtPeer {
        self.acquired.remove(&tag).map_or(AtPeer::Settled(None), |(_, at_peer)| at_peer)
    }

    pub(super) fn hand_in(
        &mut self,
        guards: &TransactionGuards,
        link_id: u64,
        source: &Participant,
    ) {
        for (transaction, settlements) in std::mem::take(&mut self.new) {
            let (source, ending) = (source.clone(), Ending::RolledBack { by_client: false });
            let claim = SettledInTransaction { transaction, link_id, source, settlements, ending };
            if let Some(guard) = guards.get(transaction) {
                guard.hand_in(Work::Settled(claim));
            }
        }
    }
}
