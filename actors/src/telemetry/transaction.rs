//! The events of a transaction.

use std::sync::Arc;

use router_protocol::CloseReason;
use serde::Serialize;

use super::{Counted, LogLimiter, Presence, Telemetry, lock, series::TRANSACTIONS};
use crate::runtime::Totals;

/// Counts of transactions. A transaction that ended without sending or settling anything is not
/// counted, because an idle Spring listener commits one every second.
#[derive(Debug, Clone, Default, Serialize)]
pub struct TransactionsView {
    pub open: usize,
    pub committed: u64,
    /// Rolled back by their clients.
    pub rolled_back: u64,
    /// Rolled back by the router.
    pub failed: u64,
    pub unknown: u64,
    pub last_failure: Option<String>,
}

#[derive(Default)]
pub(super) struct Transactions {
    pub(super) view: TransactionsView,
    log: LogLimiter,
}

/// Counts a transaction as open until this is dropped.
pub(crate) struct OpenTransaction {
    telemetry: Arc<Telemetry>,
    _presence: Presence,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum TransactionResult {
    Committed,
    /// Rolled back at the client's request.
    RolledBack,
    /// The router rolled it back.
    Failed,
    Unknown,
}

impl OpenTransaction {
    pub(crate) fn new(telemetry: &Arc<Telemetry>) -> Self {
        lock(&telemetry.transactions).view.open += 1;
        Self { telemetry: Arc::clone(telemetry), _presence: telemetry.series.transaction() }
    }

    pub(crate) fn ended(
        &self,
        ending: TransactionResult,
        sent: Totals,
        failure: Option<&CloseReason>,
    ) {
        let Transactions { view, log } = &mut *lock(&self.telemetry.transactions);
        let (total, result, counted) = match ending {
            TransactionResult::Committed => {
                (&mut view.committed, "committed", Counted::IngressAccepted)
            }
            TransactionResult::RolledBack => {
                (&mut view.rolled_back, "rolled_back", Counted::IngressRolledBack)
            }
            TransactionResult::Failed => (&mut view.failed, "failed", Counted::IngressRolledBack),
            TransactionResult::Unknown => (&mut view.unknown, "unknown", Counted::IngressUnsettled),
        };
        *total += 1;
        self.telemetry.series.count_event(TRANSACTIONS, result);
        self.telemetry.series.count(counted, sent.messages, sent.bytes);
        if let Some(reason) = failure {
            self.telemetry.limit_met(reason.limit);
            view.last_failure = Some(reason.description.clone());
            if let Some(count) = log.admit() {
                tracing::warn!(count, result, "a transaction ended with {reason}");
            }
        }
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        lock(&self.telemetry.transactions).view.open -= 1;
    }
}
