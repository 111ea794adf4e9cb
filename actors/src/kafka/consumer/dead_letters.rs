//! Writes a member's dead letters, and keeps trying until Kafka has them.

use std::{collections::BTreeMap, time::Instant};

use router_protocol::CloseReason;
use router_routing::{Addressed, dead_letter};

use crate::{
    kafka::Outbox,
    messages::{Fate, Ticket},
    runtime::back_off,
};

struct Letter {
    addressed: Addressed,
    failures: u32,
    last_failure: Option<CloseReason>,
    is_pointer: bool,
    /// `None` while the letter is being written.
    retry_at: Option<Instant>,
}

pub(super) struct DeadLetters {
    pub(super) outbox: Outbox,
    letters: BTreeMap<Ticket, Letter>,
    in_flight: usize,
}

impl DeadLetters {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self { outbox, letters: BTreeMap::new(), in_flight: 0 }
    }

    pub(super) fn add(&mut self, ticket: Ticket, addressed: Addressed) {
        let mut letter = Letter {
            addressed,
            failures: 0,
            last_failure: None,
            is_pointer: false,
            retry_at: None,
        };
        Self::send(&mut self.outbox, &mut self.in_flight, ticket, &mut letter);
        self.letters.insert(ticket, letter);
    }

    /// Why the oldest letter that has failed is not written yet.
    pub(super) fn failure(&self, among: impl Fn(Ticket) -> bool) -> Option<&CloseReason> {
        self.letters
            .iter()
            .find_map(|(&it, letter)| letter.last_failure.as_ref().filter(|_| among(it)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub(super) fn is_writing(&self) -> bool {
        self.in_flight > 0
    }

    /// Sends the letters whose back-off is over, and drops those that are not `wanted` any more.
    pub(super) fn retry(&mut self, now: Instant, wanted: impl Fn(Ticket) -> bool) {
        self.letters.retain(|&ticket, letter| letter.retry_at.is_none() || wanted(ticket));
        for (&ticket, letter) in &mut self.letters {
            if letter.retry_at.is_some_and(|at| at <= now) {
                Self::send(&mut self.outbox, &mut self.in_flight, ticket, letter);
            }
        }
    }

    /// Returns the results of the writes that have ended, and schedules a retry for each failure.
    pub(super) fn flush(&mut self, now: Instant) -> Vec<(Ticket, Result<(), CloseReason>)> {
        let results = self.outbox.flush().into_iter().map(|(ticket, result)| {
            self.in_flight -= 1;
            let letter = self.letters.remove(&ticket);
            let Err(error) = result else { return (ticket, Ok(())) };
            let Some(mut letter) = letter else { return (ticket, Err(error.reason.clone())) };
            if error.fate == Fate::TooLarge && !std::mem::replace(&mut letter.is_pointer, true) {
                dead_letter::shrink_to_pointer(&mut letter.addressed.record);
            }
            letter.retry_at = Some(now + back_off(letter.failures));
            letter.failures = letter.failures.saturating_add(1);
            letter.last_failure = Some(error.reason.clone());
            self.letters.insert(ticket, letter);
            (ticket, Err(error.reason.clone()))
        });
        results.collect()
    }

    fn send(outbox: &mut Outbox, in_flight: &mut usize, ticket: Ticket, letter: &mut Letter) {
        letter.retry_at = None;
        *in_flight += 1;
        outbox.push(ticket, letter.addressed.clone(), Instant::now());
    }
}
