//! The events of a link.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use router_protocol::CloseReason;

use super::{
    Detach, Initiator, LinkStatus, LogLimiter, Telemetry, lock,
    series::DETACHES,
    status::{Rejections, sanitized},
};
use crate::runtime::Exit;

impl LinkStatus {
    pub(crate) fn attached(&self) {
        self.activity().is_attached = true;
        let Self { id, name, address, .. } = self;
        let (peer, role) = (self.session.connection.peer, self.role.name());
        let who = if self.initiator == Initiator::Router { "running: the bridge is" } else { role };
        tracing::info!(%peer, link_id = id, link = &**name, address = &**address, "{who} attached");
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.activity().is_attached
    }

    pub(crate) fn rejected(&self, reason: &CloseReason, log: &mut LogLimiter) {
        let (mut activity, last) = (self.activity(), Instant::now());
        let first = activity.rejections.as_ref().map_or(last, |earlier| earlier.first);
        activity.rejections = Some(Box::new(Rejections { first, last, reason: reason.clone() }));
        drop(activity);
        if let Some(count) = log.admit() {
            let (link_id, link, address) = (self.id, &*self.name, &*self.address);
            tracing::warn!(link_id, link, address, count, "message rejected with {reason}");
        }
    }
}

impl Telemetry {
    pub(crate) fn link_detached(&self, status: &LinkStatus, exit: &Exit) {
        // A bridge reports its own failed attaches, which would push all other
        // detaches off the page.
        if status.initiator == Initiator::Router && !status.is_attached() {
            return;
        }
        let LinkStatus { id: link_id, name, address, role, .. } = status;
        let connection = &status.session.connection;
        let (peer, link, who) = (
            connection.peer,
            &**name,
            if status.initiator == Initiator::Router { "bridge" } else { role.name() },
        );
        let error = match (exit, exit.error_for_peer("link")) {
            (Exit::ByPeer(error), _) => {
                tracing::info!(%peer, link_id, link, address = &**address, "{who} left with {error}");
                Some(error.clone())
            }
            (_, Some(error)) => {
                self.limit_met(error.limit);
                tracing::warn!(%peer, link_id, link, address = &**address, "{who} detached with {error}");
                Some(error)
            }
            (_, None) => {
                tracing::info!(%peer, link_id, link, address = &**address, "{who} detached");
                connection.failure.get().cloned()
            }
        };
        let condition = error.as_ref().map(|error| &error.condition);
        self.series
            .count_event(DETACHES, condition.map_or("none", |it| it.ours().unwrap_or("peer")));

        let unix_seconds = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs());
        let refused = matches!(exit, Exit::Failed(_)) && !status.is_attached();
        lock(&self.detaches).add(Detach {
            unix_seconds,
            link_id: *link_id,
            name: Arc::clone(name),
            address: Arc::clone(address),
            role: *role,
            peer,
            container: connection.container().to_owned(),
            user: connection.user().map(str::to_owned),
            condition: condition.map(|it| sanitized(it.as_str())),
            description: error.map(|error| error.description),
            refused,
            count: 1,
            first_unix_seconds: unix_seconds,
        });
    }
}
