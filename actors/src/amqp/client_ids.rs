//! The container ids in use on this copy of the router, for clients that ask for a unique one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
};

use router_protocol::PeerOpen;

use super::link::ConnectionContext;
use crate::runtime::lock;

/// The connections, keyed by container id and then by connection number.
#[derive(Default)]
pub(crate) struct ClientIds(Mutex<BTreeMap<(String, u64), Weak<ConnectionContext>>>);

/// A connection's entry in [`ClientIds`]. Dropping it removes the entry.
pub(super) struct ClientId(Arc<ConnectionContext>, String);

impl ClientId {
    /// Registers the peer's container id. `None` if it `must_be_unique` and another connection has
    /// it. There is no conflict if that connection has missed its heartbeat, or if Qpid JMS
    /// generated the id: in both cases the same client has reconnected.
    pub(super) fn take(
        connection: &Arc<ConnectionContext>,
        peer: &PeerOpen,
        must_be_unique: bool,
    ) -> Option<Self> {
        let (id, services) = (&peer.container_id, &connection.services);
        let heartbeat = services.connection_settings.idle_timeout.map(|it| it / 2);
        let is_alive = |it: Arc<ConnectionContext>| {
            heartbeat.is_none_or(|every| lock(&it.last_heard).elapsed() < every)
        };
        let mut ids = lock(&services.client_ids.0);
        let mut others =
            ids.range((id.clone(), 0)..=(id.clone(), u64::MAX)).filter_map(|(_, it)| it.upgrade());
        if must_be_unique && peer.has_client_id() && others.any(is_alive) {
            return None;
        }
        ids.insert((id.clone(), connection.number), Arc::downgrade(connection));
        Some(Self(Arc::clone(connection), id.clone()))
    }
}

impl Drop for ClientId {
    fn drop(&mut self) {
        lock(&self.0.services.client_ids.0).remove(&(std::mem::take(&mut self.1), self.0.number));
    }
}
