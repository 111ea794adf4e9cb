//! Quotas of things that are counted one by one, such as sessions and links.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use router_protocol::{CloseReason, Limit};

#[derive(Debug)]
pub(crate) struct Quota {
    limit: Limit,
    max: usize,
    /// Such as "links in the router".
    what: &'static str,
    used: AtomicUsize,
    /// What is taken here counts there too.
    whole: Option<Arc<Quota>>,
}

/// One of a quota, until this is dropped.
#[derive(Debug)]
pub(crate) struct Seat(Arc<Quota>);

impl Quota {
    pub(crate) fn new(
        limit: Limit,
        max: usize,
        what: &'static str,
        whole: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self { limit, max, what, used: 0.into(), whole: whole.cloned() })
    }

    pub(crate) fn take(self: &Arc<Self>) -> Result<Seat, CloseReason> {
        let mut full = None;
        for quota in self.with_wholes() {
            if quota.used.fetch_add(1, Relaxed) >= quota.max {
                full.get_or_insert(quota);
            }
        }
        let seat = Seat(Arc::clone(self));
        full.map_or(Ok(seat), |Self { limit, max, what, .. }| {
            Err(limit.exceeded(format!("there are already {max} {what}")))
        })
    }

    fn with_wholes(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |quota| quota.whole.as_deref())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.with_wholes().for_each(|quota| _ = quota.used.fetch_sub(1, Relaxed));
    }
}
