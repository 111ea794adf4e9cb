//! What all connections with one login name use together, and the limits on that.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use router_protocol::{CloseReason, Limit, quoted};

use super::services::Services;
use crate::{
    access::Identity,
    runtime::{Budget, lock},
    telemetry::{Listed, UserStatus},
};

/// A tenant that has been idle may send a burst of this much time's worth of its send rate.
const BURST: Duration = Duration::from_secs(1);

/// The tenants, keyed by login name and by whether that name is from an OAuth token.
#[derive(Default)]
pub(crate) struct Tenants(Mutex<HashMap<(String, bool), Arc<Tenant>>>);

pub(crate) struct Tenant {
    pub(super) status: Listed<UserStatus>,
    /// The tenant's shares of the budgets in [`Services`].
    pub(super) ingress_budget: Budget,
    pub(super) assembly_budget: Budget,
    pub(super) transaction_budget: Budget,
    /// The time at which the send rate will have covered all that the tenant has sent.
    paid_until: Mutex<Option<Instant>>,
}

/// Counts one of a tenant's connections or links, until this is dropped.
#[derive(Debug)]
pub(crate) struct TenantPermit(Arc<AtomicUsize>);

impl Drop for TenantPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Tenants {
    /// Finds or creates the tenant of `identity`. `None` for a login with no name.
    pub(super) fn of(&self, identity: &Identity, services: &Services) -> Option<Arc<Tenant>> {
        let (name, is_token) = (identity.user()?, matches!(identity, Identity::Token(_)));
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            // Drop unused tenants, but keep those that have sent ahead of their rate. Otherwise
            // reconnecting would bypass the rate.
            let now = Some(Instant::now());
            all.retain(|_, it| Arc::strong_count(it) > 1 || *lock(&it.paid_until) > now);
            // Leave room for as many again, so that a sweep's cost is spread over the insertions.
            let kept = all.len();
            all.reserve(kept);
        }
        let new = || Tenant {
            status: services.telemetry.list_user(name, is_token),
            ingress_budget: services.kafka.ingress_budget.share(),
            assembly_budget: services.assembly_budget.share(),
            transaction_budget: services.transaction_budget.share(),
            paid_until: Mutex::default(),
        };
        Some(Arc::clone(all.entry((name.to_owned(), is_token)).or_insert_with(|| Arc::new(new()))))
    }
}

impl Tenant {
    pub(super) fn take_connection(&self, max: Option<usize>) -> Result<TenantPermit, CloseReason> {
        self.take(&self.status.connections, max, Limit::UserConnections, "connections")
    }

    pub(super) fn take_link(&self, max: Option<usize>) -> Result<TenantPermit, CloseReason> {
        self.take(&self.status.links, max, Limit::UserLinks, "links")
    }

    fn take(
        &self,
        count: &Arc<AtomicUsize>,
        max: Option<usize>,
        limit: Limit,
        what: &str,
    ) -> Result<TenantPermit, CloseReason> {
        let (had, permit) = (count.fetch_add(1, Relaxed), TenantPermit(Arc::clone(count)));
        let Some(max) = max.filter(|&max| had >= max) else { return Ok(permit) };
        self.status.held_back(limit, Instant::now());
        let name = quoted(&self.status.name);
        Err(limit.exceeded_fixed(format!("user {name} may have {max} {what} (its limits.{what})")))
    }

    /// Counts bytes that one of the tenant's connections has sent, and returns until when that
    /// connection must pause, if at all. Connections thus resume in the order in which they sent.
    pub(super) fn charge(&self, bytes: usize, rate: usize, now: Instant) -> Option<Instant> {
        let mut paid_until = lock(&self.paid_until);
        let start = paid_until.map_or(now, |it| it.max(now));
        let end = *paid_until.insert(start + Duration::from_secs_f64(bytes as f64 / rate as f64));
        (end > now + BURST).then(|| end - BURST)
    }
}
