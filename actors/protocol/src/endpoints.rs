//! Numbers the sessions of a connection, or the links of a session.
//!
//! Each side picks its own channel or handle, and may reuse it once both sides have closed the
//! endpoint (2.5.1, 2.6.2).

use foldhash::HashMap;
use slab::Slab;

/// Our channel or handle for an endpoint. Numbers are reused, so an epoch tells the endpoint from
/// earlier ones with the same number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EndpointId {
    pub(crate) number: u32,
    epoch: u32,
}

pub type SessionId = EndpointId;
pub type LinkId = EndpointId;

#[derive(Debug)]
struct Entry<T> {
    epoch: u32,
    closed_here: bool,
    closed_there: bool,
    state: T,
}

#[derive(Debug)]
pub(crate) struct Endpoints<T> {
    entries: Slab<Entry<T>>,
    by_peer_number: HashMap<u32, EndpointId>,
    epoch: u32,
}

impl<T> Endpoints<T> {
    pub(crate) fn new() -> Self {
        Self { entries: Slab::new(), by_peer_number: HashMap::default(), epoch: 0 }
    }

    /// Adds an endpoint, unless every number up to `max` is taken.
    pub(crate) fn insert(&mut self, max: u32, state: T) -> Option<EndpointId> {
        let number = u32::try_from(self.entries.vacant_key()).ok().filter(|&n| n <= max)?;
        self.epoch = self.epoch.wrapping_add(1);
        let epoch = self.epoch;
        self.entries.insert(Entry { epoch, closed_here: false, closed_there: false, state });
        Some(EndpointId { number, epoch })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn bind(&mut self, peer_number: u32, id: EndpointId) {
        self.by_peer_number.insert(peer_number, id);
    }

    pub(crate) fn by_peer_number(&self, peer_number: u32) -> Option<EndpointId> {
        self.by_peer_number.get(&peer_number).copied()
    }

    /// The endpoint that currently has our channel or handle `number`.
    pub(crate) fn by_number(&mut self, number: u32) -> Option<(EndpointId, &mut T)> {
        let entry = self.entries.get_mut(number as usize)?;
        Some((EndpointId { number, epoch: entry.epoch }, &mut entry.state))
    }

    /// The endpoint's state. `None` once we have closed the endpoint.
    pub(crate) fn open_mut(&mut self, id: EndpointId) -> Option<&mut T> {
        self.entry(id).filter(|entry| !entry.closed_here).map(|entry| &mut entry.state)
    }

    pub(crate) fn is_closed_there(&mut self, id: EndpointId) -> bool {
        self.entry(id).is_none_or(|entry| entry.closed_there)
    }

    pub(crate) fn close_here(&mut self, id: EndpointId) {
        self.close(id, |entry| entry.closed_here = true);
    }

    pub(crate) fn close_there(&mut self, peer_number: u32) {
        if let Some(id) = self.by_peer_number.remove(&peer_number) {
            self.close(id, |entry| entry.closed_there = true);
        }
    }

    fn close(&mut self, id: EndpointId, mark: impl FnOnce(&mut Entry<T>)) {
        let Some(entry) = self.entry(id) else { return };
        mark(entry);
        if entry.closed_here && entry.closed_there {
            self.entries.remove(id.number as usize);
        }
    }

    fn entry(&mut self, id: EndpointId) -> Option<&mut Entry<T>> {
        self.entries.get_mut(id.number as usize).filter(|entry| entry.epoch == id.epoch)
    }
}
