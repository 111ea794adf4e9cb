//! The terminal outcome of a delivery (3.4).

use crate::{
    CloseReason,
    types::messaging::{self, DeliveryState},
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

    /// `None` for a state that is not terminal.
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
            // No transaction can have been declared, so none may finish a delivery.
            DeliveryState::Released(_)
            | DeliveryState::Declared(_)
            | DeliveryState::TransactionalState(_) => Self::Released,
        })
    }

    pub(crate) fn to_state(&self) -> DeliveryState {
        match self {
            Self::Accepted => DeliveryState::Accepted(messaging::Accepted {}),
            Self::Rejected(reason) => DeliveryState::Rejected(messaging::Rejected {
                error: reason.as_deref().map(Into::into),
            }),
            Self::Released => DeliveryState::Released(messaging::Released {}),
            &Self::Modified { delivery_failed, undeliverable_here } => {
                DeliveryState::Modified(messaging::Modified {
                    delivery_failed: Some(delivery_failed),
                    undeliverable_here: Some(undeliverable_here),
                    message_annotations: None,
                })
            }
        }
    }
}
