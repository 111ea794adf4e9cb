//! The terminal outcome of a delivery (3.4).

use std::sync::Arc;

use crate::{
    CloseReason, TransactionId,
    encoding::{Kind, View},
    types::{
        messaging::{self, DeliveryState},
        transaction::{Declared, TransactionalState},
    },
};

/// The encoded map of annotations that a `modified` outcome adds to its messages (3.4.5). All the
/// deliveries that one disposition covers share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Annotations(Arc<Vec<u8>>);

impl Annotations {
    /// The annotations in a disposition's `state`, whose outcome may be inside a transactional
    /// state. They are copied still encoded, because serde_amqp's encoder panics on some maps.
    pub(crate) fn in_state(state: View<'_>) -> Option<Self> {
        let is_wrapped = TransactionId::in_state(state).is_some();
        let outcome = if is_wrapped { state.fields::<2>()[1] } else { state };
        let [_, _, map] = outcome.is_a(0x27, "amqp:modified:list").then(|| outcome.fields())?;
        Self::of(map)
    }

    /// `None` unless `map` is a map with at least one entry.
    pub fn of(map: View<'_>) -> Option<Self> {
        (map.kind() == Kind::Map && map.pairs().next().is_some()).then(|| {
            let mut encoded = Vec::new();
            map.write_to(&mut encoded);
            Self(Arc::new(encoded))
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Rejected(Option<Box<CloseReason>>),
    Released,
    Modified { delivery_failed: bool, undeliverable_here: bool, annotations: Option<Annotations> },
}

impl Outcome {
    /// Gives a message back, and counts as a failed delivery.
    pub const FAILED: Self =
        Self::Modified { delivery_failed: true, undeliverable_here: false, annotations: None };

    pub fn rejected(reason: CloseReason) -> Self {
        Self::Rejected(Some(Box::new(reason)))
    }

    /// The encoded map of annotations that a `modified` outcome adds. Empty if there are none.
    pub fn annotations(&self) -> &[u8] {
        match self {
            Self::Modified { annotations: Some(Annotations(encoded)), .. } => encoded,
            _ => &[],
        }
    }

    /// The outcome in `state`, or `None` if the state is not terminal. The outcome in a
    /// transactional state is provisional.
    pub(crate) fn from_state(
        state: DeliveryState,
        annotations: Option<Annotations>,
    ) -> Option<Self> {
        Some(match state {
            DeliveryState::Received(_) => return None,
            DeliveryState::Accepted(_) => Self::Accepted,
            DeliveryState::Rejected(rejected) => {
                Self::Rejected(rejected.error.map(|error| Box::new(error.into())))
            }
            DeliveryState::Modified(modified) => Self::Modified {
                delivery_failed: modified.delivery_failed.unwrap_or(false),
                undeliverable_here: modified.undeliverable_here.unwrap_or(false),
                annotations,
            },
            DeliveryState::TransactionalState(state) => {
                Self::from_state(state.outcome?.into(), annotations)?
            }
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
            &Self::Modified { delivery_failed, undeliverable_here, .. } => {
                messaging::Outcome::Modified(messaging::Modified {
                    delivery_failed: Some(delivery_failed),
                    undeliverable_here: Some(undeliverable_here),
                    message_annotations: None,
                })
            }
        }
    }
}

/// The delivery state that we put in a disposition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Final(Outcome),
    /// An outcome that takes effect only if the transaction commits.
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
