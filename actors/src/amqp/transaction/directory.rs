//! A connection's open transactions, for the frames that name one.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use actix::Actor;
use router_protocol::{CloseReason, Limit, TransactionId};

use super::Transaction;
use crate::{
    amqp::{services::Services, tenants::Tenant},
    messages::{Enlistment, RollbackNotice, TransactionGuard},
    runtime::{Budget, Quota, lock},
};

pub(crate) struct Directory {
    open: Mutex<BTreeMap<TransactionId, Arc<Enlistment>>>,
    declared: AtomicU64,
    quota: Arc<Quota>,
    pub(in crate::amqp) budget: Budget,
}

impl Directory {
    pub(crate) fn new(services: &Services) -> Self {
        let max = services.limits.connection_transactions;
        let (what, whole) = ("transactions on this connection", Some(&services.transactions));
        let quota = Quota::new(Limit::ConnectionTransactions, max, what, whole);
        let budget = services.transaction_budget.part(usize::MAX);
        Self { open: Mutex::default(), declared: 0.into(), quota, budget }
    }

    /// Starts a transaction's actor. The transaction is decided once [`Self::remove`] has been
    /// called and its last guard is gone.
    pub(crate) fn declare(
        &self,
        services: &Arc<Services>,
        tenant: Option<Arc<Tenant>>,
    ) -> Result<TransactionId, CloseReason> {
        let permit = self.quota.take()?;
        let id = TransactionId::after(self.declared.fetch_add(1, Relaxed));
        let work = Transaction::new(Arc::clone(services), self.budget.clone(), tenant, permit)
            .start()
            .recipient();
        lock(&self.open)
            .insert(id, Arc::new(Enlistment { id, work, rollback: RollbackNotice::default() }));
        Ok(id)
    }

    pub(crate) fn has_been_used(&self) -> bool {
        self.declared.load(Relaxed) > 0
    }

    pub(crate) fn guard(&self, id: TransactionId) -> Option<TransactionGuard> {
        lock(&self.open).get(&id).map(TransactionGuard::of)
    }

    pub(crate) fn announce_rollback(&self, id: TransactionId) {
        if let Some(enlistment) = lock(&self.open).get(&id) {
            enlistment.rollback.give();
        }
    }

    pub(crate) fn remove(&self, id: TransactionId) -> Option<Arc<Enlistment>> {
        lock(&self.open).remove(&id)
    }
}
