//! The events of a link.

use std::{net::SocketAddr, sync::Arc};

use router_protocol::{
    CloseReason, quoted,
    types::{definitions::Role, messaging::TargetArchetype, performatives::Attach},
};

use super::{Telemetry, Throttle};
use crate::messages::Exit;

/// What a link is called in the log. A client chose these words, so they are quoted.
#[derive(Debug)]
pub(crate) struct LinkLabel {
    peer: SocketAddr,
    name: String,
    address: String,
    /// The peer's role.
    role: &'static str,
}

impl LinkLabel {
    pub(crate) fn new(peer: SocketAddr, ours: &Attach) -> Arc<Self> {
        let (role, address) = match (&ours.role, ours.target.as_deref()) {
            (Role::Sender, _) => {
                ("receiver", ours.source.as_ref().and_then(|it| it.address.as_ref()))
            }
            (_, Some(TargetArchetype::Target(target))) => ("sender", target.address.as_ref()),
            _ => ("sender", None),
        };
        let address = quoted(address.map_or("", String::as_str));
        Arc::new(Self { peer, name: quoted(&ours.name), address, role })
    }

    pub(crate) fn rejected(&self, reason: &CloseReason, throttle: &mut Throttle) {
        if let Some(count) = throttle.admit() {
            let Self { peer, name, address, .. } = self;
            tracing::warn!(%peer, link = %name, %address, count, "message rejected with {reason}");
        }
    }
}

impl Telemetry {
    pub(crate) fn link_attached(&self, LinkLabel { peer, name, address, role }: &LinkLabel) {
        tracing::info!(%peer, link = %name, %address, "{role} attached");
    }

    pub(crate) fn link_detached(&self, label: &LinkLabel, exit: &Exit) {
        let LinkLabel { peer, name, address, role } = label;
        let condition = match (exit, exit.error_for_peer("link")) {
            (Exit::ByPeer(error), _) => {
                tracing::info!(%peer, link = %name, %address, "{role} left with {error}");
                "peer"
            }
            (_, Some(error)) => {
                tracing::warn!(%peer, link = %name, %address, "{role} detached with {error}");
                error.condition.ours().unwrap_or("peer")
            }
            (_, None) => {
                tracing::info!(%peer, link = %name, %address, "{role} detached");
                "none"
            }
        };
        self.count_rare("router_link_detaches_total", "condition", condition);
    }
}
