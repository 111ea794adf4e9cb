//! Delivery ids, and the ranges that dispositions cover (2.6.12).

use std::{collections::BTreeMap, ops::RangeInclusive};

use bytes::{BufMut, BytesMut};

use crate::{
    Answer, LinkId, Outcome, Sequence, TransactionId,
    encoding::write::{self, Compound},
};

/// Deliveries that we sent and the peer has not settled.
#[derive(Debug)]
pub(super) struct Unsettled {
    /// The next delivery's number, which never wraps. A delivery id is the low 32 bits of a number.
    next_number: u64,
    deliveries: Sequence<(LinkId, u64)>,
    /// Deliveries that have an outcome in an open transaction. They are kept separately, so that
    /// repeated dispositions cannot make us report the same deliveries again and again.
    enlisted: BTreeMap<TransactionId, BTreeMap<u64, (LinkId, u64)>>,
    /// Deliveries whose transaction was rolled back.
    restored: BTreeMap<u64, (LinkId, u64)>,
    /// The lowest and highest number among the deliveries whose links have ended.
    forgotten: Option<(u64, u64)>,
}

impl Unsettled {
    pub(super) fn starting_at(next_id: u32) -> Self {
        let next_number = (1 << u32::BITS) + u64::from(next_id);
        Self {
            next_number,
            deliveries: Sequence::default(),
            enlisted: BTreeMap::new(),
            restored: BTreeMap::new(),
            forgotten: None,
        }
    }

    /// Numbers a delivery, and remembers it unless it is sent settled.
    pub(super) fn assign_id(&mut self, link: LinkId, tag: u64, settled: bool) -> u32 {
        let number = self.next_number;
        self.next_number += 1;
        if !settled {
            self.deliveries.insert(number, (link, tag));
        }
        number as u32
    }

    /// Calls `each` with the id, link and tag of the deliveries from `first` to `last`, which may
    /// wrap. Removes them, or moves them to the transaction `enlist`. The time depends on the
    /// number of deliveries, not on the width of the range.
    ///
    /// Returns true if some may have been missed, because their links have ended or another
    /// transaction holds them.
    pub(super) fn take(
        &mut self,
        first: u32,
        last: u32,
        enlist: Option<TransactionId>,
        mut each: impl FnMut(u32, LinkId, u64),
    ) -> bool {
        let (mut found, mut is_doubtful) = (0, false);
        for numbers in self.numbers(first, last) {
            let overlaps = |(low, high)| low <= *numbers.end() && high >= *numbers.start();
            is_doubtful |= self.forgotten.is_some_and(overlaps);
            let mut report = |number, (link, tag)| {
                found += 1;
                each(number as u32, link, tag);
            };
            for (&transaction, its) in &mut self.enlisted {
                match enlist {
                    Some(ours) if ours == transaction => {}
                    Some(_) => is_doubtful |= its.range(numbers.clone()).next().is_some(),
                    None => its
                        .extract_if(numbers.clone(), |_, _| true)
                        .for_each(|(number, it)| report(number, it)),
                }
            }
            self.enlisted.retain(|_, its| !its.is_empty());
            let mut take = |number, delivery| {
                if let Some(ours) = enlist {
                    self.enlisted.entry(ours).or_default().insert(number, delivery);
                }
                report(number, delivery);
            };
            self.restored
                .extract_if(numbers.clone(), |_, _| true)
                .for_each(|(number, it)| take(number, it));
            self.deliveries.retain(numbers, |number, &mut delivery| {
                take(number, delivery);
                false
            });
        }
        is_doubtful && found <= u64::from(last.wrapping_sub(first))
    }

    /// Makes an enlisted delivery an ordinary one again.
    pub(super) fn restore(&mut self, id: u32) {
        let number = self.number(id);
        self.restored.extend(self.enlisted.values_mut().find_map(|it| it.remove_entry(&number)));
    }

    pub(super) fn forget(&mut self, link: LinkId) {
        let mut keep = |number: u64, owner| {
            if owner == link {
                let (low, high) = self.forgotten.unwrap_or((number, number));
                self.forgotten = Some((low.min(number), high.max(number)));
            }
            owner != link
        };
        self.deliveries.retain(0..=u64::MAX, |number, it| keep(number, it.0));
        for apart in self.enlisted.values_mut().chain([&mut self.restored]) {
            apart.retain(|&number, it| keep(number, it.0));
        }
    }

    /// The delivery number for `id`, among the latest 2^32 numbers.
    fn number(&self, id: u32) -> u64 {
        let newest = self.next_number - 1;
        newest - u64::from((newest as u32).wrapping_sub(id))
    }

    fn numbers(&self, first: u32, last: u32) -> impl Iterator<Item = RangeInclusive<u64>> + use<> {
        let (from, to, width) = (self.number(first), self.number(last), last.wrapping_sub(first));
        let ranges = match from <= to {
            // In serial arithmetic such a range ends before it begins, so it holds nothing.
            _ if last < first && width.cast_signed() < 0 => [None, None],
            true => [Some(from..=to), None],
            // The range reaches past the newest delivery.
            false => [Some(from..=u64::MAX), Some(0..=to)],
        };
        ranges.into_iter().flatten()
    }
}

/// Outcomes to send for deliveries that we received. Consecutive ids with the same outcome become
/// one range.
#[derive(Debug, Default)]
pub(super) struct Dispositions {
    ranges: Vec<Range>,
}

#[derive(Debug)]
pub(super) struct Range {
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

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Range> + use<> {
        std::mem::take(&mut self.ranges).into_iter()
    }
}

impl Range {
    /// Writes the disposition without serde_amqp, for speed: with many links, nearly every message
    /// has its own disposition.
    pub(super) fn write(&self, out: &mut BytesMut) {
        const ACCEPTED: &[u8] = &[0x00, 0x53, 0x24, 0x45];
        write::descriptor(out, 0x15);
        let mut fields = Compound::list(out);
        // Our role is the receiver's.
        write::boolean(fields.item(), true);
        write::uint(fields.item(), self.first);
        write::uint(fields.item(), self.last);
        write::boolean(fields.item(), self.settled);
        match &self.answer {
            Answer::Final(Outcome::Accepted) => fields.item().put_slice(ACCEPTED),
            other => write::value(fields.item(), &other.to_state()),
        }
        write::null(fields.item());
    }
}
