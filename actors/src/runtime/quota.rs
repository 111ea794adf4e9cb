//! Quotas of things that are counted one by one, such as sessions and links.

use std::sync::Arc;

use router_protocol::{CloseReason, Limit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Debug)]
pub(crate) struct Quota {
    limit: Limit,
    max: usize,
    /// What is counted, such as "links in the router".
    what: &'static str,
    free: Arc<Semaphore>,
    /// A wider quota that each permit also counts against.
    whole: Option<Arc<Quota>>,
}

/// Counts as one against a quota, until it is dropped.
#[derive(Debug)]
pub(crate) struct QuotaPermit {
    _own: OwnedSemaphorePermit,
    _of_whole: Option<Box<QuotaPermit>>,
}

impl Quota {
    pub(crate) fn new(
        limit: Limit,
        max: usize,
        what: &'static str,
        whole: Option<&Arc<Self>>,
    ) -> Arc<Self> {
        let free = Arc::new(Semaphore::new(max.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self { limit, max, what, free, whole: whole.cloned() })
    }

    pub(crate) fn used(&self) -> usize {
        self.max.saturating_sub(self.free.available_permits())
    }

    pub(crate) fn take(&self) -> Result<QuotaPermit, CloseReason> {
        let full = |_| self.limit.exceeded(format!("there are already {} {}", self.max, self.what));
        Ok(QuotaPermit {
            _own: Arc::clone(&self.free).try_acquire_owned().map_err(full)?,
            _of_whole: self.whole.as_ref().map(|whole| whole.take().map(Box::new)).transpose()?,
        })
    }
}
