//! Which of a feed's records wait to be offered.

use std::collections::BTreeSet;

use router_protocol::Sequence;

/// Tags rise, so records that come back sort ahead of those not yet sent.
#[derive(Debug, Default)]
pub(super) struct Waiting {
    returned: BTreeSet<u64>,
    fresh: Sequence<()>,
    newest: u64,
}

impl Waiting {
    pub(super) fn len(&self) -> usize {
        self.returned.len() + self.fresh.len()
    }

    pub(super) fn first(&self) -> Option<u64> {
        self.returned.first().copied().or_else(|| Some(self.fresh.first()?.0))
    }

    pub(super) fn contains(&self, tag: u64) -> bool {
        self.returned.contains(&tag) || self.fresh.get(tag).is_some()
    }

    pub(super) fn tags(&self) -> impl Iterator<Item = u64> {
        self.returned.iter().copied().chain(self.fresh.from(0).map(|(tag, ())| tag))
    }

    /// False if it waits already.
    pub(super) fn insert(&mut self, tag: u64) -> bool {
        if tag <= self.newest {
            return self.fresh.get(tag).is_none() && self.returned.insert(tag);
        }
        self.newest = tag;
        self.fresh.insert(tag, ());
        true
    }

    pub(super) fn remove(&mut self, tag: u64) -> bool {
        let is_fresh = self.fresh.first().is_some_and(|(first, ())| first <= tag);
        if is_fresh { self.fresh.remove(tag).is_some() } else { self.returned.remove(&tag) }
    }
}
