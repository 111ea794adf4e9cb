//! What every connection, session and link of one router shares.

use std::sync::Arc;

use router_protocol::{ConnectionSettings, Limit};
use router_routing::{Policies, names::ErrorPrefix};
use tokio::sync::watch;

use super::{
    client_ids::ClientIds,
    link::{LinkNames, Owners, Temporaries},
    tenants::Tenants,
};
use crate::{
    access::{Admission, IssuerKeys, PasswordChecker, Security},
    kafka::KafkaServices,
    runtime::{Budget, Limits, Quota},
    telemetry::Telemetry,
};

pub(crate) struct Services {
    pub(crate) limits: Limits,
    pub(crate) policies: Arc<Policies>,
    pub(crate) error_prefix: ErrorPrefix,
    pub(crate) connection_settings: Arc<ConnectionSettings>,
    pub(crate) kafka: Arc<KafkaServices>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) security: watch::Receiver<Arc<Security>>,
    pub(crate) admission: Admission,
    pub(crate) passwords: Arc<PasswordChecker>,
    pub(crate) issuer_keys: Arc<IssuerKeys>,
    pub(super) tenants: Tenants,
    pub(crate) sessions: Arc<Quota>,
    pub(crate) links: Arc<Quota>,
    pub(crate) link_names: LinkNames,
    pub(crate) owners: Owners,
    pub(crate) client_ids: ClientIds,
    pub(crate) temporaries: Temporaries,
    pub(crate) transactions: Arc<Quota>,
    /// The memory budget for partly received deliveries. It is separate from the budget that pauses
    /// reading, because only further reading can free it.
    pub(crate) assembly_budget: Budget,
    /// The memory budget for what open transactions have sent. It is separate for the same reason.
    pub(crate) transaction_budget: Budget,
}

impl Services {
    pub(crate) fn new(
        limits: Limits,
        policies: Arc<Policies>,
        error_prefix: ErrorPrefix,
        kafka: Arc<KafkaServices>,
        telemetry: Arc<Telemetry>,
        security: watch::Receiver<Arc<Security>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            connection_settings: Arc::new(limits.connection_settings()),
            security,
            admission: Admission::default(),
            passwords: Arc::new(PasswordChecker::new()),
            issuer_keys: Arc::default(),
            tenants: Tenants::default(),
            sessions: Quota::new(Limit::Sessions, limits.sessions, "sessions in the router", None),
            links: Quota::new(Limit::Links, limits.links, "links in the router", None),
            link_names: LinkNames::default(),
            owners: Owners::default(),
            client_ids: ClientIds::default(),
            temporaries: Temporaries::default(),
            assembly_budget: Budget::new((limits.memory / 2).max(limits.message_size)),
            transaction_budget: Budget::new((limits.memory / 2).max(limits.transaction_memory)),
            transactions: Quota::new(
                Limit::Transactions,
                limits.transactions,
                "transactions in the router",
                None,
            ),
            telemetry,
            kafka,
            policies,
            error_prefix,
            limits,
        })
    }

    /// Resolves at the next reload.
    pub(crate) fn reloaded(&self) -> impl Future<Output = ()> + use<> {
        let mut security = self.security.clone();
        security.mark_unchanged();
        async move {
            if security.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }
}
