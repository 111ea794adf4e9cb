//! What every connection, session and link of one router shares.

use std::sync::Arc;

use router_protocol::ConnectionSettings;

use crate::{
    Settings, Telemetry,
    budget::Budget,
    messages::{OpenMember, ProducerRequest},
    supervision::Service,
};

pub(crate) struct Services {
    pub(crate) settings: Settings,
    pub(crate) connection_settings: Arc<ConnectionSettings>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) producers: Service<ProducerRequest>,
    pub(crate) groups: Service<OpenMember>,
    /// Each direction has half of the process's budget, so that neither can starve the other.
    pub(crate) ingress_budget: Budget,
    pub(crate) egress_budget: Budget,
    /// For deliveries that have begun to arrive. Only reading on can free it, so it is apart.
    pub(crate) assembly_budget: Budget,
}

impl Services {
    pub(crate) fn new(
        settings: Settings,
        telemetry: Arc<Telemetry>,
        serves_links: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            connection_settings: Arc::new(settings.connection_settings(serves_links)),
            ingress_budget: Budget::new(settings.limits.memory / 2),
            egress_budget: Budget::new(settings.limits.memory / 2),
            assembly_budget: Budget::new(
                (settings.limits.memory / 2).max(settings.limits.message_size),
            ),
            producers: Service::default(),
            groups: Service::default(),
            telemetry,
            settings,
        })
    }
}
