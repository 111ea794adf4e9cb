//! Writes each record that the schedule offers to its topic, or back to the schedule for a shorter
//! wait.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use actix::{Context, Recipient};
use router_protocol::Outcome;
use router_routing::{Addressed, Delayed, Offer, Placement};

use super::Scheduler;
use crate::{
    kafka::Outbox,
    messages::{Allowance, Demand, LinkEnded, Ticket},
    runtime::{Reply, Totals, WakeTimer, fault, unix_ms},
};

/// How much of the schedule the scheduler holds at once: records nearly due, or being written.
const WINDOW: Totals = Totals { messages: 10_000, bytes: 8 * 1024 * 1024 };

/// A message that its topic has refused waits about this long in the schedule, where it holds up no
/// other message.
const REFUSED_WAIT_MS: i64 = 5000;

/// A write to the schedule itself is tried again after this long.
const RETRY_MS: i64 = 1000;

/// What a message is being written to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    Topic,
    /// Back to the schedule, to be read again before this Unix time in milliseconds.
    Schedule(i64),
}

struct Taken {
    delayed: Delayed,
    size: usize,
    step: Step,
}

pub(super) struct Moving {
    pub(super) source: Option<(Recipient<Demand>, Reply<LinkEnded>)>,
    /// Whether the source takes demands yet.
    pub(super) is_ready: bool,
    pub(super) outbox: Outbox,
    /// Messages not yet being written, by the time at which to write each, and then by its tag.
    waiting: BTreeMap<(i64, u64), Taken>,
    writing: BTreeMap<Ticket, (u64, Taken)>,
    /// The offers that no longer count against `WINDOW`.
    done: Totals,
    settlements: Vec<(u64, Outcome)>,
    last_allowance: Allowance,
}

impl Moving {
    pub(super) fn new(outbox: Outbox) -> Self {
        Self {
            source: None,
            is_ready: false,
            outbox,
            waiting: BTreeMap::new(),
            writing: BTreeMap::new(),
            done: Totals::default(),
            settlements: Vec::new(),
            last_allowance: Allowance::default(),
        }
    }

    fn write_due(&mut self, unix_ms: i64) {
        let now = Instant::now();
        while let Some(entry) = self.waiting.first_entry().filter(|it| it.key().0 <= unix_ms) {
            let ((_, tag), taken) = entry.remove_entry();
            let Delayed { partition, record, .. } = &taken.delayed;
            let addressed = match taken.step {
                Step::Schedule(by_ms) => taken.delayed.wait(by_ms, unix_ms),
                Step::Topic => Addressed {
                    topic: partition.topic.clone(),
                    placement: Placement::Partition(partition.index.into()),
                    record: record.clone(),
                },
            };
            // The ticket is random, so that a late result from before the source was reopened
            // matches no new ticket.
            let ticket = fastrand::u64(..);
            self.outbox.push(ticket, addressed, now);
            self.writing.insert(ticket, (tag, taken));
        }
    }

    fn demand(&mut self, link: u64, wants_more: bool) {
        let Some((demands, _)) = self.source.as_ref().filter(|_| self.is_ready) else { return };
        let messages = if wants_more { self.done.messages + WINDOW.messages } else { 0 };
        let allowance = Allowance { messages, bytes: self.done.bytes + WINDOW.bytes, drain: None };
        if std::mem::replace(&mut self.last_allowance, allowance) != allowance
            || !self.settlements.is_empty()
        {
            demands.do_send(Demand {
                link,
                settlements: std::mem::take(&mut self.settlements),
                allowance,
            });
        }
    }
}

impl Scheduler {
    pub(super) fn take(&mut self, Offer { tag, message }: Offer) {
        // Without a source the record could not be settled, and would be written again.
        let Some(moving) = self.moving.as_mut().filter(|it| it.source.is_some()) else { return };
        let Some(delayed) = Delayed::read(&message) else {
            // A later release may have written this record. It stays unsettled, so that no commit
            // passes it.
            moving.done.add(message.len());
            self.upkeep.has_unreadable = true;
            return;
        };
        fault::panic_if_armed("scheduler");
        let unix_ms = unix_ms();
        let (at, step) = match delayed.is_nearly_due(unix_ms) {
            true => (delayed.due_ms, Step::Topic),
            false => (unix_ms, Step::Schedule(delayed.due_ms)),
        };
        moving.waiting.insert((at, tag), Taken { delayed, size: message.len(), step });
    }

    /// Writes the messages that are due, settles those that are written, and sets the next timer.
    pub(super) fn advance(&mut self, ctx: &mut Context<Self>) {
        let (Some(moving), Some(telemetry), unix_ms) =
            (&mut self.moving, &mut self.telemetry, unix_ms())
        else {
            return;
        };
        moving.write_due(unix_ms);
        for (ticket, result) in moving.outbox.flush() {
            let Some((tag, taken)) = moving.writing.remove(&ticket) else { continue };
            let Err(error) = result else {
                if taken.step == Step::Topic {
                    telemetry.delivered();
                }
                moving.done.add(taken.size);
                moving.settlements.push((tag, Outcome::Accepted));
                (self.source_failures, self.upkeep.has_moved) = (0, true);
                continue;
            };
            telemetry.failed(&error.reason);
            self.trouble = Some((error.reason.description.clone(), Instant::now()));
            let (at, step) = match taken.step {
                Step::Topic => (unix_ms, Step::Schedule(unix_ms + REFUSED_WAIT_MS)),
                // It stays unsettled, for the copy that reads the schedule next.
                Step::Schedule(_) if self.is_stopping => continue,
                step => (unix_ms + RETRY_MS, step),
            };
            moving.waiting.insert((at, tag), Taken { step, ..taken });
        }
        moving.demand(self.status.id, !self.is_stopping);
        if self.is_stopping {
            moving.outbox.stop_gathering();
            // What waits here is due within a second. Leaving it unsettled would hold the commit
            // back, and later records that are already delivered would be delivered again.
            moving.source.take_if(|_| moving.waiting.is_empty() && moving.writing.is_empty());
        }
        if let Some(&(due, _)) = moving.waiting.keys().next() {
            let wait = Duration::from_millis(due.saturating_sub(unix_ms).max(0).cast_unsigned());
            WakeTimer::set(self, |it| &mut it.timer, Instant::now() + wait, Self::advance, ctx);
        }
    }
}
