//! The names of all links, so that a client which reconnects can steal its old link (2.6.1).
//!
//! Healthy clients share names too, so a link is stolen only if its connection stays silent after
//! the router has asked it for an echo.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use actix::Recipient;
use ring::digest;
use router_protocol::{
    LinkId,
    types::{definitions::Role, messaging::TargetArchetype, performatives::Attach},
};

use super::ConnectionContext;
use crate::{
    access::Identity,
    runtime::{lock, messages},
};

/// How long a challenged link's peer has to answer. That covers a slow network and one lost packet.
pub(super) const ECHO_TIMEOUT: Duration = Duration::from_secs(2);

/// How many links with the same name a new link challenges, newest first. The limit keeps an attach
/// cheap when thousands of devices share one name.
const MAX_CHALLENGED: usize = 16;

/// A hash of the login, the container id, the link's name and its role. Names can be long.
type Key = [u8; digest::SHA256_OUTPUT_LEN];

/// To a link's supervisor: a link on another connection has taken the same name.
pub(super) struct Challenge(pub(super) LinkId);

messages!(Challenge);

struct Holder {
    /// The number of the link's connection.
    connection: u64,
    link: LinkId,
    supervisor: Recipient<Challenge>,
}

/// All links, by key and then by link number. A newer link has a higher number.
#[derive(Default)]
pub(crate) struct LinkNames(Mutex<BTreeMap<(Key, u64), Holder>>);

/// A link's entry in [`LinkNames`]. Dropping it removes the entry.
pub(super) struct LinkName {
    connection: Arc<ConnectionContext>,
    key: Key,
    number: u64,
    /// Whether Qpid Proton generated the name. It uses the same one on each connection
    /// of a process.
    is_proton_default: bool,
}

impl LinkName {
    /// Registers the link that `ours` answers, and challenges same-named links on other
    /// connections.
    pub(super) fn take(
        connection: &Arc<ConnectionContext>,
        ours: &Attach,
        number: u64,
        link: LinkId,
        supervisor: Recipient<Challenge>,
    ) -> Self {
        let container_id = connection.container_id();
        let key = key(connection.login().as_ref(), container_id, ours);
        let mut holders = lock(&connection.services.link_names.0);
        for (_, earlier) in holders.range((key, 0)..(key, number)).rev().take(MAX_CHALLENGED) {
            if earlier.connection != connection.number {
                earlier.supervisor.do_send(Challenge(earlier.link));
            }
        }
        holders.insert((key, number), Holder { connection: connection.number, link, supervisor });
        let is_proton_default = is_proton_default(container_id, ours);
        Self { connection: Arc::clone(connection), key, number, is_proton_default }
    }

    /// How long the link's peer may stay silent after a challenge. `None` if silence
    /// proves nothing.
    ///
    /// Proton does not answer an echo, and healthy connections share its default names. So such a
    /// link has until its next heartbeat is due: half of the idle time-out after its last frame.
    pub(super) fn time_to_answer(&self) -> Option<Duration> {
        if !self.is_proton_default {
            return Some(ECHO_TIMEOUT);
        }
        let heartbeat = self.connection.services.connection_settings.idle_timeout? / 2;
        Some(
            heartbeat.saturating_sub(lock(&self.connection.last_heard).elapsed()).max(ECHO_TIMEOUT),
        )
    }

    /// Whether the peer has been silent since `challenged`, and a newer link has the same name.
    pub(super) fn is_lost(&self, challenged: Instant) -> bool {
        let newer = (self.key, self.number + 1)..=(self.key, u64::MAX);
        *lock(&self.connection.last_heard) < challenged
            && lock(&self.connection.services.link_names.0).range(newer).next().is_some()
    }
}

impl Drop for LinkName {
    fn drop(&mut self) {
        lock(&self.connection.services.link_names.0).remove(&(self.key, self.number));
    }
}

fn key(identity: Option<&Identity>, container_id: &str, ours: &Attach) -> Key {
    let (kind, user) = match identity {
        Some(Identity::User { name, .. } | Identity::Key { name, .. }) => ("user", name.as_str()),
        Some(Identity::Token(bearer)) => ("token", bearer.name.as_str()),
        Some(Identity::Anonymous { .. }) => ("anonymous", ""),
        Some(Identity::Dialled | Identity::Server) | None => ("dialled", ""),
    };
    let role = if ours.role == Role::Sender { "sender" } else { "receiver" };
    let mut hash = digest::Context::new(&digest::SHA256);
    for part in [kind, user, container_id, &ours.name, role] {
        hash.update(&part.len().to_be_bytes());
        hash.update(part.as_bytes());
    }
    let mut key = Key::default();
    key.copy_from_slice(hash.finish().as_ref());
    key
}

/// Proton for Python names a link `CONTAINER-ADDRESS`, and one to a coordinator `txn-ctrl`.
fn is_proton_default(container_id: &str, ours: &Attach) -> bool {
    let address = match (&ours.role, ours.target.as_deref()) {
        (Role::Sender, _) => ours.source.as_ref().and_then(|source| source.address.as_deref()),
        (_, Some(TargetArchetype::Target(target))) => target.address.as_deref(),
        _ => return ours.name == "txn-ctrl",
    };
    let rest = ours.name.strip_prefix(container_id).and_then(|rest| rest.strip_prefix('-'));
    rest.zip(address).is_some_and(|(rest, address)| rest.starts_with(address))
}
