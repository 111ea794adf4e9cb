//! The two ends of a link (2.6), and what passes between a link and its session.

pub mod attach;
mod receiver;
mod sender;

use bytes::Bytes;

pub use self::{
    receiver::{Delivery, Discarded, Receiver},
    sender::Sender,
};
use crate::{
    Answer, CloseReason, Outcome, TransactionId, Transfer,
    types::{definitions::Fields, performatives::Attach},
};

/// A link's part of a flow frame (2.6.7).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LinkFlow {
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub drain: bool,
    pub echo: bool,
}

#[derive(Debug)]
pub enum LinkInput {
    /// The peer answered an attach that we sent first.
    Attached(Box<Attach>),
    Flow(LinkFlow),
    /// The `properties` field of a flow frame for this link.
    Properties(Box<Fields>),
    Transfer(Transfer),
    /// The peer settled a delivery that we sent, or gave it a terminal outcome.
    Settled {
        tag: u64,
        outcome: Option<Outcome>,
    },
    /// Like `Settled`, but the outcome takes effect only if the transaction commits.
    Enlisted {
        transaction: TransactionId,
        tag: u64,
        outcome: Option<Outcome>,
        /// The delivery id, if the peer left the delivery unsettled. [`LinkOutput::Retire`] settles
        /// it.
        unsettled_id: Option<u32>,
    },
    Detached(Option<CloseReason>),
    /// Another link wants this link's name. Ask the peer for an echo, to see if it is still there.
    EchoWanted,
}

impl LinkInput {
    pub fn transaction(&self) -> Option<TransactionId> {
        match self {
            Self::Transfer(transfer) => transfer.transaction,
            Self::Enlisted { transaction, .. } => Some(*transaction),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub enum LinkOutput {
    /// The session fills in the handle.
    Attach(Box<Attach>),
    Flow(LinkFlow),
    Deliver {
        tag: u64,
        settled: bool,
        payload: Bytes,
    },
    /// Settles a delivery that we sent.
    Retire {
        id: u32,
        outcome: Outcome,
    },
    /// Makes a delivery that we sent an ordinary unsettled one again, after the transaction that
    /// held its outcome was rolled back.
    Restore {
        id: u32,
    },
    Settle {
        id: u32,
        answer: Answer,
        settled: bool,
    },
}
