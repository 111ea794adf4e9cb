//! Delivery ids, and the ranges that dispositions cover (2.6.12).

use std::collections::BTreeMap;

use crate::{Answer, LinkId, types::definitions::Role, types::performatives::Disposition};

/// Deliveries that we sent and the peer has not settled.
#[derive(Debug)]
pub(super) struct Unsettled {
    next_id: u32,
    deliveries: BTreeMap<u32, (LinkId, u64)>,
    /// Whether a link has ever ended with some.
    pub(super) has_forgotten: bool,
}

impl Unsettled {
    pub(super) fn starting_at(next_id: u32) -> Self {
        Self { next_id, deliveries: BTreeMap::new(), has_forgotten: false }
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
        let before = self.deliveries.len();
        self.deliveries.retain(|_, &mut (owner, _)| owner != link);
        self.has_forgotten |= self.deliveries.len() < before;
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
    answer: Answer,
    settled: bool,
}

impl Dispositions {
    pub(super) fn add(&mut self, id: u32, answer: Answer, settled: bool) {
        match self.ranges.last_mut() {
            // Some clients loop from first to last, so our ranges never wrap.
            Some(range)
                if range.last.checked_add(1) == Some(id)
                    && range.settled == settled
                    && range.answer == answer =>
            {
                range.last = id;
            }
            _ => self.ranges.push(Range { first: id, last: id, answer, settled }),
        }
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = Disposition> + use<> {
        std::mem::take(&mut self.ranges).into_iter().map(|range| Disposition {
            role: Role::Receiver,
            first: range.first,
            last: Some(range.last),
            settled: range.settled,
            state: Some(range.answer.to_state()),
            batchable: false,
        })
    }
}
