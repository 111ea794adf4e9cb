//! The terminal outcome of a delivery (3.4).

use crate::{
    CloseReason, TransactionId,
    types::{
        messaging::{self, DeliveryState},
        transaction::{Declared, TransactionalState},
    },
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Rejected(Option<Box<CloseReason>>),
    Released,
    Modified { delivery_failed: bool, undeliverable_here: bool },
}

impl Outcome {
    pub fn rejected(reason: CloseReason) -> Self {
        Self::Rejected(Some(Box::new(reason)))
    }

    /// `None` for a state that is not terminal. That of a transactional state is provisional.
    pub(crate) fn from_state(state: DeliveryState) -> Option<Self> {
        Some(match state {
            DeliveryState::Received(_) => return None,
            DeliveryState::Accepted(_) => Self::Accepted,
            DeliveryState::Rejected(rejected) => {
                Self::Rejected(rejected.error.map(|error| Box::new(error.into())))
            }
            DeliveryState::Modified(modified) => Self::Modified {
                delivery_failed: modified.delivery_failed.unwrap_or(false),
                undeliverable_here: modified.undeliverable_here.unwrap_or(false),
            },
            DeliveryState::TransactionalState(state) => Self::from_state(state.outcome?.into())?,
            DeliveryState::Released(_) | DeliveryState::Declared(_) => Self::Released,
        })
    }

    fn to_wire(&self) -> messaging::Outcome {
        match self {
            Self::Accepted => messaging::Outcome::Accepted(messaging::Accepted {}),
            Self::Rejected(reason) => messaging::Outcome::Rejected(messaging::Rejected {
                error: reason.as_deref().map(Into::into),
            }),
            Self::Released => messaging::Outcome::Released(messaging::Released {}),
            &Self::Modified { delivery_failed, undeliverable_here } => {
                messaging::Outcome::Modified(messaging::Modified {
                    delivery_failed: Some(delivery_failed),
                    undeliverable_here: Some(undeliverable_here),
                    message_annotations: None,
                })
            }
        }
    }
}

/// What we say of a delivery.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Final(Outcome),
    /// It holds if the transaction commits.
    Provisional(TransactionId, Outcome),
    Declared(TransactionId),
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self::Final(outcome)
    }
}

impl Answer {
    pub(crate) fn to_state(&self) -> DeliveryState {
        match self {
            Self::Final(outcome) => outcome.to_wire().into(),
            Self::Provisional(id, outcome) => {
                DeliveryState::TransactionalState(TransactionalState {
                    txn_id: id.to_binary(),
                    outcome: Some(outcome.to_wire()),
                })
            }
            Self::Declared(id) => DeliveryState::Declared(Declared { txn_id: id.to_binary() }),
        }
    }
}
