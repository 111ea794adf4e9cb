//! Passes an ingress link's deliveries to its sink, and holds them while the sink lacks a schema.

use std::{collections::VecDeque, time::Instant};

use actix::{AsyncContext, Context};
use bytes::Bytes;
use router_routing::avro::Schemas;

use super::IngressLink;
use crate::{
    amqp::link::{Arrival, Sink},
    messages::{Ticket, TransactionGuard},
    runtime::{Permit, SchemaWait},
};

/// A delivery on its way to the sink.
pub(super) struct Arrived {
    pub(super) ticket: Ticket,
    pub(super) message: Arrival,
    pub(super) guard: Option<TransactionGuard>,
    pub(super) is_batch: bool,
}

/// Deliveries that wait for a schema. The link's credit bounds them, like all deliveries in flight.
pub(super) struct Held {
    /// In order of arrival, each with its permit from the connection's memory budget.
    deliveries: VecDeque<(Arrived, Permit)>,
    wait: SchemaWait,
    timer_runs: bool,
}

impl<S: Sink> IngressLink<S> {
    pub(super) fn put_or_hold(&mut self, mut arrived: Arrived, now: Instant) {
        let held = match &mut self.held {
            Some(held) => held,
            None => match self.missing_schemas(&arrived) {
                None => return self.put(arrived, now),
                Some(schemas) => self.held.insert(Box::new(Held {
                    deliveries: VecDeque::new(),
                    wait: SchemaWait { since: now, schemas },
                    timer_runs: false,
                })),
            },
        };
        // Copy the message, because a slice would keep the whole socket read in memory.
        arrived.message = arrived.message.map(|it| Bytes::copy_from_slice(&it));
        let size = arrived.message.as_ref().map_or(0, Bytes::len);
        let permit = self.context.connection.budget.permit(size);
        held.deliveries.push_back((arrived, permit));
    }

    pub(super) fn watch_held(&mut self, ctx: &mut Context<Self>) {
        let Some(held) = self.held.as_mut().filter(|it| !it.timer_runs) else { return };
        held.timer_runs = true;
        self.context.status.activity().schema_wait = Some(Box::new(held.wait.clone()));
        ctx.run_later(held.wait.pause(), |link, ctx| {
            link.release_held();
            link.advance(ctx);
        });
    }

    fn release_held(&mut self) {
        let (Some(mut held), now) = (self.held.take(), Instant::now()) else { return };
        while let Some((arrived, permit)) = held.deliveries.pop_front() {
            if let Some(schemas) = self.missing_schemas(&arrived) {
                held.deliveries.push_front((arrived, permit));
                (held.wait.schemas, held.timer_runs) = (schemas, false);
                return self.held = Some(held);
            }
            self.put(arrived, now);
            held.wait.since = now;
        }
        self.context.status.activity().schema_wait = None;
    }

    fn missing_schemas(&mut self, arrived: &Arrived) -> Option<Schemas> {
        self.sink.prepare_for(arrived.message.as_ref().ok()?)
    }

    fn put(&mut self, Arrived { ticket, message, guard, is_batch }: Arrived, now: Instant) {
        match guard {
            Some(guard) => self.sink.put_in(guard, ticket, message, now),
            None if is_batch => self.sink.put_batch(ticket, message, now),
            None => self.sink.put(ticket, message, now),
        }
    }
}
