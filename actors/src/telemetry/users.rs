//! Which users a limit is holding back.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use router_protocol::Limit;
use serde::Serialize;

use super::{Listed, Telemetry, lock, status::sanitized};

/// A user is shown for this long after it last met a limit, so that no scrape misses it.
const SHOWN_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct UserStatus {
    pub(crate) name: Arc<str>,
    is_token: bool,
    pub(crate) connections: Arc<AtomicUsize>,
    pub(crate) links: Arc<AtomicUsize>,
    /// For each limit that the user has hit, until when it held the user back.
    held: Mutex<BTreeMap<&'static str, Instant>>,
}

impl UserStatus {
    pub(crate) fn held_back(&self, limit: Limit, until: Instant) {
        lock(&self.held).insert(limit.name(), until);
    }
}

#[derive(Debug, Serialize)]
pub struct UserView {
    pub name: Arc<str>,
    /// `user` or `token`.
    pub login: &'static str,
    pub connections: usize,
    pub links: usize,
    /// The limits that the user has hit within the last minute.
    pub limits: Vec<&'static str>,
}

impl Telemetry {
    pub(crate) fn list_user(&self, name: &str, is_token: bool) -> Listed<UserStatus> {
        let (connections, links, held) = Default::default();
        self.users.list(|_| UserStatus {
            name: sanitized(name),
            is_token,
            connections,
            links,
            held,
        })
    }

    pub(super) fn held_back_users(&self, now: Instant) -> Vec<UserView> {
        let view = |user: Arc<UserStatus>| {
            let held = lock(&user.held);
            let limits = Vec::from_iter(
                held.iter().filter(|&(_, &until)| now < until + SHOWN_FOR).map(|(&name, _)| name),
            );
            (!limits.is_empty()).then(|| UserView {
                name: Arc::clone(&user.name),
                login: if user.is_token { "token" } else { "user" },
                connections: user.connections.load(Relaxed),
                links: user.links.load(Relaxed),
                limits,
            })
        };
        self.users.all().into_iter().filter_map(view).take(self.settings.max_links).collect()
    }
}
