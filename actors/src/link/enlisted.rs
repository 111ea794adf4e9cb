//! An egress link's deliveries whose outcomes wait for transactions.

use std::collections::BTreeMap;

use actix::Recipient;
use router_protocol::{Condition, Outcome, TransactionId};

use crate::messages::{Claim, Ending, Resolve, Share, Shares, Work};

#[derive(Default)]
pub(super) struct Enlisted {
    /// Those that the peer left unsettled, by tag. Each has its id until the peer does settle it.
    acquired: BTreeMap<u64, (TransactionId, Option<u32>)>,
    /// From one batch of input.
    new: BTreeMap<TransactionId, Vec<(u64, Outcome)>>,
}

impl Enlisted {
    /// Only the first outcome of a delivery counts.
    pub(super) fn add(
        &mut self,
        share: &Share,
        tag: u64,
        outcome: Outcome,
        unsettled_id: Option<u32>,
    ) {
        if let Some((earlier, id)) = self.acquired.get_mut(&tag) {
            *id = unsettled_id;
            if *earlier != share.id() {
                let why = "it settles a delivery that is part of another transaction";
                share.hand_in(Work::Failed(Condition::ROLLED_BACK.because(why)));
            }
            return;
        }
        self.acquired.extend(unsettled_id.map(|id| (tag, (share.id(), Some(id)))));
        self.new.entry(share.id()).or_default().push((tag, outcome));
    }

    /// The peer has settled a delivery. True if its outcome is a transaction's to decide.
    pub(super) fn let_go(&mut self, tag: u64) -> bool {
        self.acquired.get_mut(&tag).map(|(_, id)| *id = None).is_some()
    }

    /// Its transaction has ended. Returns the delivery's id if the peer still has it unsettled.
    pub(super) fn remove(&mut self, tag: u64) -> Option<u32> {
        self.acquired.remove(&tag)?.1
    }

    pub(super) fn hand_in(&mut self, shares: &Shares, link_id: u64, member: &Recipient<Resolve>) {
        for (transaction, settlements) in std::mem::take(&mut self.new) {
            let (member, ending) = (member.clone(), Ending::RolledBack { by_client: false });
            let claim = Claim { transaction, link_id, member, settlements, ending };
            if let Some(share) = shares.get(transaction) {
                share.hand_in(Work::Settled(claim));
            }
        }
    }
}
