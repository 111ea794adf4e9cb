//! Delivery ids, and the ranges that dispositions cover (2.6.12).

use std::collections::BTreeMap;

use crate::{LinkId, Outcome, types::definitions::Role, types::performatives::Disposition};

/// Deliveries that we sent and the peer has not settled.
#[derive(Debug)]
pub(super) struct Unsettled {
    next_id: u32,
    deliveries: BTreeMap<u32, (LinkId, u64)>,
}

impl Unsettled {
    pub(super) fn starting_at(next_id: u32) -> Self {
        Self { next_id, deliveries: BTreeMap::new() }
    }

    /// Numbers a delivery, and remembers it unless it is sent settled.
    pub(super) fn assign_id(&mut self, link: LinkId, tag: u64, settled: bool) -> u32 {
        let id = self.next_id;
        self.next_id = id.wrapping_add(1);
        if !settled {
            self.deliveries.insert(id, (link, tag));
        }
        id
    }

    /// Removes the deliveries from `first` to `last`, which may wrap. The work depends on how
    /// many there are, not on the width of the range.
    pub(super) fn take(&mut self, first: u32, last: u32, mut each: impl FnMut(LinkId, u64)) {
        let wraps = last < first;
        // In serial arithmetic such a range ends before it begins, so it holds nothing.
        if wraps && last.wrapping_sub(first).cast_signed() < 0 {
            return;
        }
        let ranges = if wraps {
            [Some(first..=u32::MAX), Some(0..=last)]
        } else {
            [Some(first..=last), None]
        };
        for range in ranges.into_iter().flatten() {
            self.deliveries.extract_if(range, |_, _| true).for_each(|(_, (l, tag))| each(l, tag));
        }
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        self.deliveries.retain(|_, &mut (owner, _)| owner != link);
    }
}

/// Outcomes for deliveries that we received. Neighbours that agree become one range.
#[derive(Debug, Default)]
pub(super) struct Dispositions {
    ranges: Vec<Range>,
}

#[derive(Debug)]
struct Range {
    first: u32,
    last: u32,
    outcome: Outcome,
    settled: bool,
}

impl Dispositions {
    pub(super) fn add(&mut self, id: u32, outcome: Outcome, settled: bool) {
        match self.ranges.last_mut() {
            // Some clients loop from first to last, so our ranges never wrap.
            Some(range)
                if range.last.checked_add(1) == Some(id)
                    && range.settled == settled
                    && range.outcome == outcome =>
            {
                range.last = id;
            }
            _ => self.ranges.push(Range { first: id, last: id, outcome, settled }),
        }
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = Disposition> + use<> {
        std::mem::take(&mut self.ranges).into_iter().map(|range| Disposition {
            role: Role::Receiver,
            first: range.first,
            last: Some(range.last),
            settled: range.settled,
            state: Some(range.outcome.to_state()),
            batchable: false,
        })
    }
}
