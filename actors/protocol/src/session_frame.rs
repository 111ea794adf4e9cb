//! The frames that a connection passes on to its sessions.

use std::collections::BTreeSet;

use crate::{
    Annotations, Control, TransactionId, Transfer,
    encoding::Bounds,
    types::{
        messaging::{DeliveryState, TargetArchetype},
        performatives::{Attach, Detach, Disposition, Flow},
    },
};

/// A frame that belongs to a session.
#[derive(Debug, Clone)]
pub enum SessionFrame {
    Attach(Box<Attach>),
    Flow(Box<Flow>),
    Transfer(Transfer),
    Disposition(Box<Disposition>, Option<Annotations>),
    Detach(Box<Detach>),
}

impl SessionFrame {
    /// The transaction that this transfer or disposition belongs to.
    pub fn transaction(&self) -> Option<TransactionId> {
        match self {
            Self::Transfer(transfer) => transfer.transaction,
            Self::Disposition(disposition, _) => match &disposition.state {
                Some(DeliveryState::TransactionalState(state)) => {
                    Some(TransactionId::read(&state.txn_id))
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// Detects a session's rollback requests while its frames are still in wire order.
#[derive(Debug, Default)]
pub struct RollbackWatch {
    /// The peer's handles for its links to a coordinator.
    coordinators: BTreeSet<u32>,
}

impl RollbackWatch {
    /// The transaction that `frame` asks to roll back, if the whole discharge is in this frame. A
    /// handle above `handle_max` is not tracked, because it ends the session.
    #[inline]
    pub fn read(&mut self, frame: &SessionFrame, handle_max: u32) -> Option<TransactionId> {
        match frame {
            SessionFrame::Transfer(transfer) if self.coordinators.contains(&transfer.handle) => {
                if let Ok(Control::RollBack(id)) = Control::read(&transfer.payload, Bounds::WIDEST)
                {
                    return Some(id);
                }
            }
            SessionFrame::Attach(attach) if attach.handle.0 <= handle_max => {
                if let Some(TargetArchetype::Coordinator(_)) = attach.target.as_deref() {
                    self.coordinators.insert(attach.handle.0);
                }
            }
            SessionFrame::Detach(detach) => _ = self.coordinators.remove(&detach.handle.0),
            _ => {}
        }
        None
    }
}
