//! A table of the statuses of live actors. A status is removed when its actor stops.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::lock;

type Rows<T> = Arc<Mutex<BTreeMap<u64, Arc<T>>>>;

pub(super) struct Table<T> {
    rows: Rows<T>,
    last_id: AtomicU64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Rows::default(), last_id: 0.into() }
    }
}

impl<T> Table<T> {
    /// Adds a row. `status` builds it from an id that is never used again.
    pub(super) fn list(&self, status: impl FnOnce(u64) -> T) -> Listed<T> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let status = Arc::new(status(id));
        lock(&self.rows).insert(id, Arc::clone(&status));
        Listed { id, status, rows: Arc::clone(&self.rows) }
    }

    pub(super) fn get(&self, id: u64) -> Option<Arc<T>> {
        lock(&self.rows).get(&id).cloned()
    }

    /// A copy of all rows, oldest first. The lock is held only while copying, so readers
    /// delay no actor.
    pub(super) fn all(&self) -> Vec<Arc<T>> {
        lock(&self.rows).values().cloned().collect()
    }
}

/// A status that is in its table until this is dropped.
pub(crate) struct Listed<T> {
    id: u64,
    status: Arc<T>,
    rows: Rows<T>,
}

impl<T> Deref for Listed<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.status
    }
}

impl<T> Drop for Listed<T> {
    fn drop(&mut self) {
        lock(&self.rows).remove(&self.id);
    }
}
