//! Moves records from a reader's two consumers through the fan-out to its links.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{AsyncContext, Context, Handler};
use router_protocol::CloseReason;
use router_routing::{Fanout, FetchChange, Memory, Reading};
use tokio::task::spawn_blocking;

use super::{Reader, Woken};
use crate::{
    kafka::client::{GrouplessConsumer, Polled},
    messages::{SourceEvent, SourceId},
    runtime::{WakeTimer, fault, messages, unix_ms},
};

/// How many records are taken before the links are served again, and how many such batches before
/// other actors get their turn.
const BATCH_RECORDS: usize = 128;
const BATCHES_AT_ONCE: usize = 8;

/// The consumer that catches up is closed after this long without work.
const CATCH_UP_IDLE: Duration = Duration::from_secs(30);

/// `fetch.wait.max.ms` for the catch-up consumer. It is short because that consumer seeks often,
/// and each seek waits for the fetch in flight.
const CATCH_UP_FETCH_WAIT_MS: &str = "20";

#[derive(Default)]
enum Slot {
    #[default]
    Closed,
    /// The id tells this consumer from an earlier one that was abandoned while it opened.
    Opening(SourceId),
    Open(GrouplessConsumer),
}

#[derive(Default)]
pub(super) struct Consumers {
    /// The tail consumer and the catch-up consumer, indexed by [`Reading`].
    slots: [Slot; 2],
    last_caught_up: Option<Instant>,
}

struct Opened(Reading, SourceId, Result<GrouplessConsumer, CloseReason>);

messages!(Opened);

impl Consumers {
    pub(super) fn close(&mut self) {
        *self = Self::default();
    }

    pub(super) fn tidy(&mut self, fanout: &mut Fanout, now: Instant) {
        if self.last_caught_up.take_if(|it| now >= *it + CATCH_UP_IDLE).is_some() {
            self.slots[Reading::CatchUp as usize] = Slot::Closed;
            fanout.catch_up_stopped();
        }
        for slot in &self.slots {
            if let Slot::Open(consumer) = slot {
                consumer.serve_log();
            }
        }
    }
}

impl Reader {
    pub(super) fn move_records(
        &mut self,
        now: Instant,
        ctx: &mut Context<Self>,
    ) -> Result<(), CloseReason> {
        self.schema_wait.take_if(|it| it.schemas.are_ready());
        for batch in 0.. {
            self.offer(now);
            if batch == BATCHES_AT_ONCE {
                ctx.address().do_send(Woken);
                break;
            }
            if self.read(Reading::Tail, now, ctx)? + self.read(Reading::CatchUp, now, ctx)? == 0 {
                break;
            }
        }
        let schema_timer = self.schema_wait.as_ref().map(|it| now + it.pause());
        if let Some(due) = schema_timer.into_iter().chain(self.fanout.next_timer()).min() {
            WakeTimer::set(self, |it| &mut it.timer, due, Self::advance, ctx);
        }
        Ok(())
    }

    fn offer(&mut self, now: Instant) {
        let budget = &self.services.egress_budget;
        self.fanout.set_memory(Memory { used: budget.used(), limit: budget.limit() });
        let unix_ms = unix_ms();
        while let Some((key, offers)) = self.fanout.poll_offers(now, unix_ms) {
            self.send(key, SourceEvent::Offered { offers, drained: None });
        }
        self.fanout.take_verdicts().iter().for_each(|it| self.telemetry.disposed(it));
        self.permit.resize(self.fanout.weight());
    }

    /// Polls one consumer for a batch. Returns how many polls gave a record or an end of partition.
    fn read(
        &mut self,
        reading: Reading,
        now: Instant,
        ctx: &mut Context<Self>,
    ) -> Result<usize, CloseReason> {
        if !self.fanout.wants_records(reading) || self.schema_wait.is_some() {
            return Ok(0);
        }
        if reading == Reading::CatchUp {
            self.consumers.last_caught_up = Some(now);
        }
        let consumer = match &mut self.consumers.slots[reading as usize] {
            Slot::Open(consumer) => consumer,
            Slot::Opening(_) => return Ok(0),
            Slot::Closed => {
                self.open_consumer(reading, ctx);
                return Ok(0);
            }
        };
        for (partition, change) in self.fanout.steer(reading, now) {
            match change {
                FetchChange::Pause => consumer.stop(partition),
                FetchChange::ResumeAt(offset) => consumer.read_from(partition, offset)?,
            }
        }
        for count in 0..BATCH_RECORDS {
            match consumer.poll(0)? {
                None => return Ok(count),
                Some(Polled::End(partition, offset)) => {
                    self.fanout.reach(reading, partition.index, offset)
                }
                Some(Polled::Record(mut fetched)) => {
                    self.schema_wait = self.services.add_schemas(&mut fetched);
                    if self.schema_wait.is_some() {
                        consumer.put_back(fetched);
                        return Ok(count + 1);
                    }
                    fault::panic_if_wanted(
                        "reader",
                        fetched.record.value.as_deref().unwrap_or_default(),
                    );
                    if !self.fanout.take(reading, fetched, now) {
                        return Ok(count + 1);
                    }
                }
            }
        }
        Ok(BATCH_RECORDS)
    }

    fn open_consumer(&mut self, reading: Reading, ctx: &mut Context<Self>) {
        let (id, topic, me) = (SourceId::new(), self.topic().clone(), ctx.address());
        let mut properties = self.services.settings.groupless();
        if reading == Reading::CatchUp {
            properties.insert("fetch.wait.max.ms".into(), CATCH_UP_FETCH_WAIT_MS.into());
        }
        self.consumers.slots[reading as usize] = Slot::Opening(id);
        let waker = me.clone();
        let wake = Arc::new(move || waker.do_send(Woken));
        drop(spawn_blocking(move || {
            me.do_send(Opened(reading, id, GrouplessConsumer::new(properties, topic, wake)))
        }));
    }
}

impl Handler<Opened> for Reader {
    type Result = ();

    fn handle(&mut self, Opened(reading, id, built): Opened, ctx: &mut Context<Self>) {
        let slot = &mut self.consumers.slots[reading as usize];
        match built {
            _ if !matches!(slot, Slot::Opening(awaited) if *awaited == id) => {}
            Ok(consumer) => *slot = Slot::Open(consumer),
            Err(reason) => return self.fail(&reason, ctx),
        }
        self.advance(ctx);
    }
}
