//! Moves records from the Kafka consumer through the dispatcher to the links, and takes outcomes.

use std::time::Instant;

use actix::{AsyncContext, Context};
use router_protocol::{CloseReason, Outcome};
use router_routing::{Disposal, LinkKey, Memory, dead_letter::Cause};

use super::{GroupMember, TICK, Woken};
use crate::{
    kafka::{client::Polled, consumer::read_ahead::ReadAhead},
    messages::{DeadLetterProgress, SourceEvent},
    runtime::{Budget, Exit, Permit, SchemaWait, WakeTimer, fault, unix_ms},
};

/// How much is taken from the consumer before the links are served again.
const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 256 * 1024;

/// How many batches are moved before other actors get their turn.
const BATCHES_AT_ONCE: usize = 4;

pub(super) struct Flow {
    read_ahead: ReadAhead,
    /// The running total of bytes offered to all links.
    offered_bytes: u64,
    /// When the actor is to wake for the dispatcher.
    timer: WakeTimer,
    /// The error that ended the consumer's fetching. Records read before it are delivered first.
    failure: Option<CloseReason>,
    /// Set while the next record lacks a schema. No record is taken until it has one.
    pub(super) schema_wait: Option<SchemaWait>,
    permit: Permit,
}

impl Flow {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            read_ahead: ReadAhead::new(Instant::now()),
            offered_bytes: 0,
            timer: WakeTimer::default(),
            failure: None,
            schema_wait: None,
            permit: budget.permit(0),
        }
    }
}

impl GroupMember {
    pub(super) fn settle(&mut self, key: LinkKey, settlements: Vec<(u64, Outcome)>) {
        let (now, unix_ms) = (Instant::now(), unix_ms());
        let bridge = self.links.get(key).filter(|_| self.subscription.outbound.is_some());
        for (tag, outcome) in settlements {
            if let Some(link) = bridge {
                self.telemetry.broker_answered(
                    &link.status,
                    self.dispatcher.delivery(key, tag),
                    &outcome,
                );
            }
            self.dispatcher.settle(key, tag, outcome, now, unix_ms);
        }
        self.carry_out_verdicts();
    }

    pub(super) fn writes_dead_letters(&self) -> bool {
        self.dead_letters.is_writing() || self.dispatcher.has_refused_records()
    }

    pub(super) fn collect_dead_letters(&mut self, now: Instant, ctx: &mut Context<Self>) {
        let results = self.dead_letters.flush(now);
        if !results.is_empty() {
            ctx.address().do_send(Woken);
        }
        for (ticket, written) in results {
            let record = self.dispatcher.dead_letter_record(ticket).cloned();
            let progress = match written {
                Ok(()) => {
                    let origin = record.as_ref().map(|(partition, _)| &partition.topic);
                    self.telemetry.dead_letter_written(&self.subscription.group, origin);
                    self.dispatcher.dead_letter_written(ticket);
                    DeadLetterProgress::Written
                }
                Err(reason) => {
                    self.telemetry.dead_letter_failed(&reason);
                    DeadLetterProgress::Failed(reason.description)
                }
            };
            if let Some(record) = record {
                self.operator_requests.answer(&record, progress);
            }
        }
    }

    pub(super) fn move_records(
        &mut self,
        now: Instant,
        ctx: &mut Context<Self>,
    ) -> Result<(), CloseReason> {
        self.flow.schema_wait.take_if(|it| it.schemas.are_ready());
        for batch in 0.. {
            let memory = self.account_for_memory();
            self.offer(now);
            self.change_fetching(now);
            // Read ahead only while memory is ample, since those records stay in memory if a peer
            // stops reading.
            let ahead = self.flow.read_ahead.bytes(self.flow.offered_bytes, now)
                * u64::from(memory.is_ample());
            let is_wanted =
                self.dispatcher.wants_records() || self.dispatcher.may_read_ahead(ahead as usize);
            if !is_wanted || self.identity.is_in_doubt() {
                break;
            }
            if batch == BATCHES_AT_ONCE {
                ctx.address().do_send(Woken);
                break;
            }
            if self.take_from_kafka(BATCH_RECORDS, now, ctx)? == 0 {
                break;
            }
        }
        self.account_for_memory();
        if self.commits.is_idle() && self.dispatcher.take_awaits_commit() {
            self.commit(ctx);
        }
        let schema_timer = self.flow.schema_wait.as_ref().map(|it| now + it.pause());
        if let Some(due) = schema_timer.into_iter().chain(self.dispatcher.next_timer()).min() {
            WakeTimer::set(self, |it| &mut it.flow.timer, due, Self::advance, ctx);
        }
        Ok(())
    }

    /// Lets commits advance past transaction markers, even when no link wants a record. Kafka
    /// reports that a partition ends at a marker only in the next fetch response, so the consumer's
    /// position is used too.
    pub(super) fn pass_markers(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        for _ in 0..BATCH_RECORDS {
            if self.dispatcher.waiting_weight() > 0 {
                break;
            }
            match self.take_from_kafka(1, now, ctx) {
                Ok(0) => break,
                Ok(_) => {}
                Err(reason) => return self.close(Exit::Failed(reason), ctx),
            }
        }
        let unsure = self.dispatcher.partitions_short_of_end();
        if let Some(consumer) = self.consumer.as_ref().filter(|_| !unsure.is_empty()) {
            for (partition, offset) in consumer.positions(&unsure) {
                self.dispatcher.passed_markers(&partition, offset);
            }
        }
    }

    fn account_for_memory(&mut self) -> Memory {
        self.flow.permit.resize(self.dispatcher.weight());
        let budget = &self.services.egress_budget;
        let memory = Memory { used: budget.used(), limit: budget.limit() };
        self.dispatcher.set_memory(memory);
        memory
    }

    fn offer(&mut self, now: Instant) {
        let unix_ms = unix_ms();
        while !self.identity.is_in_doubt()
            && let Some((key, offers)) = self.dispatcher.poll_offers(now, unix_ms)
        {
            self.flow.offered_bytes += offers.iter().map(|it| it.message.len() as u64).sum::<u64>();
            self.links.send(key, SourceEvent::Offered { offers, drained: None });
            fault::panic_if_armed("busy-member");
        }
        self.services.telemetry.limit_met(self.dispatcher.take_limit_met());
        self.carry_out_verdicts();
    }

    fn change_fetching(&mut self, now: Instant) {
        let Some(consumer) = &mut self.consumer else { return };
        while let Some((partition, change)) = self.dispatcher.poll_fetch_change(now) {
            if !consumer.change_fetching(&partition, change) {
                self.dispatcher.fetch_change_failed(partition, now + TICK);
            }
        }
    }

    /// Polls the consumer up to `max` times. Returns how many polls gave a record, an end of
    /// partition or an error.
    fn take_from_kafka(
        &mut self,
        max: usize,
        now: Instant,
        ctx: &mut Context<Self>,
    ) -> Result<usize, CloseReason> {
        let Some(consumer) = &mut self.consumer else { return Ok(0) };
        let is_needed = self.dispatcher.wants_records() || self.dispatcher.waiting_weight() == 0;
        if let Some(failure) = &self.flow.failure {
            return if is_needed { Err(failure.clone()) } else { Ok(0) };
        }
        let (mut count, mut bytes, mut has_room) = (0, 0, true);
        while has_room && count < max && bytes < BATCH_BYTES && self.flow.schema_wait.is_none() {
            let Some(polled) = consumer.poll_record().transpose() else { break };
            count += 1;
            match polled {
                Err(reason) => (self.flow.failure, has_room) = (Some(reason), false),
                Ok(Polled::Record(mut fetched)) => {
                    self.flow.schema_wait = self.services.add_schemas(&mut fetched);
                    if self.flow.schema_wait.is_some() {
                        consumer.put_back(fetched);
                        break;
                    }
                    let value = fetched.record.value.as_deref().unwrap_or_default();
                    fault::panic_if_wanted("group-member", value);
                    bytes += fetched.record.weight();
                    has_room = self.dispatcher.take(fetched, now);
                }
                Ok(Polled::End(partition, offset)) => {
                    self.dispatcher.reached_end(&partition, offset)
                }
            }
        }
        if self.dispatcher.take_went_back() {
            self.doubt_identity(ctx);
        }
        Ok(count)
    }

    fn carry_out_verdicts(&mut self) {
        while let Some(verdict) = self.dispatcher.poll_verdict() {
            self.telemetry.disposed(&verdict);
            match (verdict.disposal, verdict.link) {
                (Disposal::DeadLetter { ticket, letter }, _) => {
                    self.dead_letters.add(ticket, letter)
                }
                (Disposal::Detach(reason), Some(key)) => self.end_link(key, Exit::Failed(reason)),
                (Disposal::Kept, Some(key)) => {
                    if let (Cause::Unreadable(why), Some(link)) =
                        (&verdict.cause, self.links.get(key))
                    {
                        self.telemetry.cannot_send(&link.status, &verdict.place, why);
                    }
                }
                (Disposal::Skipped | Disposal::Expired, _) | (_, None) => {}
            }
        }
    }
}
