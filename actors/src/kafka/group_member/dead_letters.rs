//! Writes a member's dead letters, and keeps trying until Kafka has them.

use std::{collections::BTreeMap, time::Instant};

use router_protocol::CloseReason;
use router_routing::{Addressed, dead_letter};

use crate::{
    kafka::Outbox,
    messages::{Fate, Ticket},
    supervision::back_off,
};

struct Letter {
    addressed: Addressed,
    failures: u32,
    last_failure: Option<CloseReason>,
    /// Kafka refuses a whole batch for its size, so one refusal does not prove that it was this
    /// letter's fault. It is sent again alone before it is cut down.
    size_refusals: u8,
    /// `None` while it is being written.
    retry_at: Option<Instant>,
}

pub(super) struct DeadLetters {
    pub(super) outbox: Outbox,
    /// By the tag of the record that each stands for.
    letters: BTreeMap<Ticket, Letter>,
    in_flight: usize,
    has_lone_letter_in_flight: bool,
}

impl DeadLetters {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self { outbox, letters: BTreeMap::new(), in_flight: 0, has_lone_letter_in_flight: false }
    }

    pub(super) fn add(&mut self, tag: Ticket, addressed: Addressed, now: Instant) {
        let mut letter = Letter {
            addressed,
            failures: 0,
            last_failure: None,
            size_refusals: 0,
            retry_at: Some(now),
        };
        if !self.has_lone_letter_in_flight {
            Self::send(&mut self.outbox, &mut self.in_flight, tag, &mut letter);
        }
        self.letters.insert(tag, letter);
    }

    /// Why the oldest letter that has failed is not written yet.
    pub(super) fn failure(&self) -> Option<&CloseReason> {
        self.letters.values().find_map(|letter| letter.last_failure.as_ref())
    }

    pub(super) fn holds(&self, tag: Ticket) -> bool {
        self.letters.contains_key(&tag)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    pub(super) fn is_writing(&self) -> bool {
        self.in_flight > 0
    }

    /// Sends the letters whose back-off is over, and drops those that are not `wanted` any more.
    pub(super) fn retry(&mut self, now: Instant, wanted: impl Fn(Ticket) -> bool) {
        self.letters.retain(|&tag, letter| letter.retry_at.is_none() || wanted(tag));
        for (&tag, letter) in &mut self.letters {
            let goes_alone = letter.size_refusals == 1;
            if self.has_lone_letter_in_flight || letter.retry_at.is_none_or(|at| at > now) {
                continue;
            }
            if goes_alone && self.in_flight > 0 {
                return;
            }
            self.has_lone_letter_in_flight = goes_alone;
            Self::send(&mut self.outbox, &mut self.in_flight, tag, letter);
        }
    }

    /// The tags whose letters Kafka now has, and the reasons why others must be tried again.
    pub(super) fn flush(&mut self, now: Instant) -> Vec<Result<Ticket, CloseReason>> {
        let results = self.outbox.flush().into_iter().map(|(tag, result)| {
            self.in_flight -= 1;
            self.has_lone_letter_in_flight = false;
            let letter = self.letters.remove(&tag);
            let Err(error) = result else { return Ok(tag) };
            let mut letter = letter.ok_or_else(|| error.reason.clone())?;
            if error.fate == Fate::TooLarge {
                letter.size_refusals = letter.size_refusals.saturating_add(1);
                if letter.size_refusals == 2 {
                    dead_letter::shrink_to_pointer(&mut letter.addressed.record);
                }
            }
            letter.retry_at = Some(now + back_off(letter.failures));
            letter.failures = letter.failures.saturating_add(1);
            letter.last_failure = Some(error.reason.clone());
            self.letters.insert(tag, letter);
            Err(error.reason.clone())
        });
        results.collect()
    }

    fn send(outbox: &mut Outbox, in_flight: &mut usize, tag: Ticket, letter: &mut Letter) {
        letter.retry_at = None;
        *in_flight += 1;
        outbox.push(tag, letter.addressed.clone(), Instant::now());
    }
}
