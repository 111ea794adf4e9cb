//! An ingress link's deliveries in flight, and the credit that they leave.

use std::{collections::VecDeque, time::Instant};

use router_protocol::{DeliveryTag, Limit, TransactionId};

use crate::messages::Ticket;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct InFlight {
    pub(super) id: u32,
    pub(super) tag: Option<DeliveryTag>,
    pub(super) settled: bool,
    /// The open transaction that the delivery was sent in.
    pub(super) transaction: Option<TransactionId>,
    pub(super) size: usize,
    pub(super) arrived: Instant,
}

#[derive(Debug)]
enum Slot {
    Waiting(InFlight),
    /// Stored, and held back so that it can share a disposition with the deliveries before it.
    Accepted(InFlight),
    Reported,
}

/// The deliveries from the oldest whose outcome has not been reported to the newest.
#[derive(Debug)]
pub(super) struct Window {
    slots: VecDeque<Slot>,
    first_ticket: Ticket,
    held_back: usize,
    unsettled: usize,
    max_deliveries: usize,
    max_bytes: usize,
    typical_size: usize,
}

impl Window {
    pub(super) fn new(max_deliveries: usize, max_bytes: usize) -> Self {
        let slots = VecDeque::new();
        Self {
            slots,
            first_ticket: 0,
            held_back: 0,
            unsettled: 0,
            max_deliveries,
            max_bytes,
            typical_size: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The deliveries that have no result yet, the oldest first.
    pub(super) fn waiting(&self) -> impl Iterator<Item = &InFlight> {
        self.slots.iter().filter_map(|slot| match slot {
            Slot::Waiting(delivery) => Some(delivery),
            _ => None,
        })
    }

    /// The number of deliveries whose outcome has not been reported.
    pub(super) fn unsettled(&self) -> usize {
        self.unsettled
    }

    pub(super) fn holds_back(&self) -> bool {
        self.held_back > 0
    }

    pub(super) fn push(&mut self, delivery: InFlight) -> Ticket {
        // The size estimate rises at once and falls slowly, since credit cannot be taken back.
        self.typical_size = delivery.size.max(self.typical_size - self.typical_size.div_ceil(16));
        self.unsettled += 1;
        self.slots.push_back(Slot::Waiting(delivery));
        self.first_ticket + self.slots.len() as u64 - 1
    }

    /// Marks a delivery accepted, for [`Self::report_accepted`].
    pub(super) fn accept(&mut self, ticket: Ticket) {
        if let Some(slot) = self.slot(ticket)
            && let Slot::Waiting(delivery) = *slot
        {
            *slot = Slot::Accepted(delivery);
            self.held_back += 1;
        }
    }

    /// Takes a delivery out, for the caller to report.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<InFlight> {
        let slot = self.slot(ticket)?;
        let Slot::Waiting(delivery) = *slot else { return None };
        *slot = Slot::Reported;
        self.unsettled -= 1;
        Some(delivery)
    }

    /// Reports accepted deliveries up to the first that still waits, or `all` of them.
    pub(super) fn report_accepted(&mut self, all: bool, mut report: impl FnMut(InFlight)) {
        for slot in &mut self.slots {
            match *slot {
                Slot::Accepted(delivery) => {
                    *slot = Slot::Reported;
                    self.held_back -= 1;
                    self.unsettled -= 1;
                    report(delivery);
                }
                Slot::Waiting(_) if !all => break,
                _ => {}
            }
        }
        while self.slots.pop_front_if(|slot| matches!(slot, Slot::Reported)).is_some() {
            self.first_ticket += 1;
        }
    }

    /// The new credit for a sender that has `credit`. `None` if the gain is too small
    /// for a flow frame.
    pub(super) fn top_up(&self, credit: u32) -> Option<u32> {
        let (span, _) = self.span();
        let due = span.saturating_sub(self.slots.len()) as u32;
        (due.saturating_sub(credit) as usize >= span.div_ceil(4)).then_some(due)
    }

    /// How many deliveries may be in flight, and the limit that says so.
    pub(super) fn span(&self) -> (usize, Limit) {
        match (self.max_bytes / self.typical_size.max(1)).max(1) {
            by_size if by_size < self.max_deliveries => (by_size, Limit::LinkMemory),
            _ => (self.max_deliveries, Limit::LinkCredit),
        }
    }

    /// Frees the memory that a burst left behind.
    pub(super) fn shrink(&mut self) {
        self.slots.shrink_to_fit();
    }

    fn slot(&mut self, ticket: Ticket) -> Option<&mut Slot> {
        self.slots.get_mut(usize::try_from(ticket.checked_sub(self.first_ticket)?).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(count: u32, size: usize) -> Window {
        let mut window = Window::new(100, 10_000);
        let arrived = Instant::now();
        for id in 0..count {
            window.push(InFlight {
                id,
                tag: None,
                settled: false,
                transaction: None,
                size,
                arrived,
            });
        }
        window
    }

    fn reported(window: &mut Window, all: bool) -> Vec<u32> {
        let mut ids = Vec::new();
        window.report_accepted(all, |delivery| ids.push(delivery.id));
        ids
    }

    #[test]
    fn accepted_deliveries_wait_for_those_before_them_until_all_are_asked_for() {
        let mut window = filled(4, 1);
        [0, 2].into_iter().for_each(|ticket| window.accept(ticket));
        assert_eq!(reported(&mut window, false), [0]);
        assert!(window.holds_back());
        assert_eq!(reported(&mut window, true), [2]);
        [1, 3].into_iter().for_each(|ticket| window.accept(ticket));
        assert_eq!(reported(&mut window, false), [1, 3]);
        assert!(window.is_empty());
    }

    #[test]
    fn credit_is_what_the_deliveries_in_flight_leave() {
        assert_eq!(filled(0, 1).top_up(0), Some(100));
        assert_eq!(filled(30, 1).top_up(10), Some(70));
        assert_eq!(filled(30, 1).top_up(60), None);
        assert_eq!(filled(100, 1).top_up(0), None);
    }

    #[test]
    fn large_messages_get_less_credit_but_never_none_for_good() {
        assert_eq!(filled(1, 1000).top_up(0), Some(9));
        let mut window = filled(1, 1_000_000);
        assert_eq!(window.top_up(0), None);
        window.accept(0);
        reported(&mut window, false);
        assert_eq!(window.top_up(0), Some(1));
    }
}
