//! Local transactions (part 4): their ids, and what a controller asks of its coordinator.

use std::num::NonZeroU64;

use crate::{
    CloseReason, Condition,
    encoding::{Body, Bounds, Kind, Sections, View},
    types::{
        primitives::{Array, Binary},
        transaction::{Coordinator, TxnCapability},
    },
};

/// A transaction's id, which is unique within its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TransactionId(NonZeroU64);

impl TransactionId {
    /// Stands for every id that cannot be one of ours.
    const FOREIGN: Self = Self(NonZeroU64::MAX);

    /// The id for a connection's next transaction, after `count` have been declared.
    pub fn after(count: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(count))
    }

    pub(crate) fn read(bytes: &[u8]) -> Self {
        let number = bytes.try_into().ok().map(u64::from_be_bytes);
        number.and_then(NonZeroU64::new).map_or(Self::FOREIGN, Self)
    }

    /// The transaction that a delivery's `state` names, if it is a transactional state (4.5.5).
    pub(crate) fn in_state(state: View<'_>) -> Option<Self> {
        let [id] = state.is_a(0x34, "amqp:transactional-state:list").then(|| state.fields())?;
        Some(Self::read(id.content()))
    }

    pub fn to_binary(self) -> Binary {
        self.0.get().to_be_bytes().to_vec().into()
    }

    /// The error for work under an id that no open transaction has.
    pub fn unknown() -> CloseReason {
        Condition::UNKNOWN_TRANSACTION.because("this connection has no open transaction of that id")
    }
}

/// A message to a coordinator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Declare,
    Commit(TransactionId),
    RollBack(TransactionId),
}

impl Control {
    pub fn read(message: &[u8], bounds: Bounds) -> Result<Self, CloseReason> {
        let sections = Sections::scan_within(message, bounds).map_err(|it| it.in_a("message"))?;
        let body = if let Body::Value(value) = sections.body { value } else { View::NULL };
        let [id, fail] = body.fields();
        if body.is_a(0x31, "amqp:declare:list") {
            return if id.is_null() { Ok(Self::Declare) } else { Err(distributed()) };
        }
        // An unreadable `fail` flag must not be taken for a commit.
        let fail = if fail.is_null() { Some(false) } else { fail.boolean() };
        match fail.filter(|_| body.is_a(0x32, "amqp:discharge:list") && id.kind() == Kind::Binary) {
            Some(false) => Ok(Self::Commit(TransactionId::read(id.content()))),
            Some(true) => Ok(Self::RollBack(TransactionId::read(id.content()))),
            None => Err(Condition::DECODE_ERROR
                .because("a coordinator takes only a well-formed declare or discharge")),
        }
    }
}

/// Replaces the capabilities that a controller asked for with those that we offer (4.5.1). Fails if
/// it asked for distributed transactions.
pub fn offer_transactions(coordinator: &mut Coordinator) -> Result<(), CloseReason> {
    use TxnCapability::*;
    let offered = Array(vec![LocalTransactions, MultiTxnsPerSsn, MultiSsnsPerTxn]);
    match coordinator.capabilities.replace(offered) {
        Some(Array(asked)) if asked.contains(&DistributedTransactions) => Err(distributed()),
        _ => Ok(()),
    }
}

fn distributed() -> CloseReason {
    Condition::NOT_IMPLEMENTED
        .because("distributed (XA) transactions are not offered: use a local transaction")
}
