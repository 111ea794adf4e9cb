//! How a member opens its consumer, and what it does before partitions are assigned.

use std::{sync::Arc, time::Instant};

use actix::{AsyncContext, Context, Handler};
use router_protocol::{CloseReason, Condition};
use router_routing::{Protocol, Start, StartOrigin, names::KAFKA_SUBSCRIBE};

use super::{GroupMember, Life, Woken};
use crate::{
    kafka::{
        ATTACH_TIMEOUT,
        client::{Consumer, Queries},
        consumer::{
            placement::{Places, new_place},
            preflight::{self, StartPlan},
        },
    },
    messages::ProducerRequest,
    runtime::{Exit, ExitGuard, messages},
};

/// From the worker.
struct Opened(Result<Consumer, String>);

messages!(Opened);

impl GroupMember {
    pub(super) fn open_consumer(&mut self, ctx: &mut Context<Self>) {
        let (me, waker) = (ctx.address(), ctx.address());
        let mut worker_guard = ExitGuard::of((), ctx.address().recipient());
        let (settings, group) = (&self.services.settings, &self.subscription.group);
        let properties = match self.short_rest_permit {
            Some(_) => settings.short_rest_consumer(group),
            None => settings.consumer(group),
        };
        let spawned = Consumer::spawn(
            properties,
            self.subscription.topics.clone(),
            Arc::new(move || waker.do_send(Woken)),
            move |built| me.do_send(Opened(built)),
            move || worker_guard.set_exit(Exit::Clean),
        );
        if let Err(error) = spawned {
            let reason = format!("the router cannot start another Kafka consumer: {error}");
            self.close(Exit::Failed(Condition::RESOURCE_LIMIT_EXCEEDED.because(reason)), ctx);
        }
    }

    /// Has the worker make the [`StartPlan`]. The consumer is polled meanwhile, since only polling
    /// reveals that Kafka denies access to the group.
    fn ask_for_plan(&mut self, ctx: &mut Context<Self>) -> Result<(), CloseReason> {
        let (services, subscription) = (Arc::clone(&self.services), Arc::clone(&self.subscription));
        let start = subscription.start.unwrap_or(services.settings.start());
        if services.settings.is_embedded() && matches!(start, Start::Time(_)) {
            let why = "the embedded Kafka cannot find an offset by time";
            return Err(Condition::NOT_IMPLEMENTED.because(why));
        }
        let deadline = Instant::now() + ATTACH_TIMEOUT;
        let plan = move |kafka: &Queries| {
            preflight::plan(kafka, &services.lag_client, &subscription, start, deadline)
        };
        self.ask(ctx, plan, Self::planned);
        Ok(())
    }

    fn planned(&mut self, plan: Result<StartPlan, CloseReason>, ctx: &mut Context<Self>) {
        if !self.is_leaving()
            && let Err(reason) = plan.and_then(|plan| self.begin(plan, ctx))
        {
            self.close(Exit::Failed(reason), ctx);
        }
    }

    fn begin(&mut self, plan: StartPlan, ctx: &mut Context<Self>) -> Result<(), CloseReason> {
        self.life = Life::Serving;
        if self.subscription.stored.is_none() {
            self.telemetry.placed_at(&plan.starts.chosen);
        }
        (self.placing.starts, self.placing.is_group_placed) = (plan.starts, plan.is_group_placed);
        self.placing.starts.has_stale_commits =
            self.subscription.stored.is_some() && self.services.settings.is_embedded();
        self.identity.ids = plan.ids;
        match (plan.seek, &plan.partitions[..]) {
            // Create the topic before subscribing, or the consumer would notice it only seconds
            // later.
            (_, []) if self.subscription.creates_topic => {
                self.placing.awaits_topic = true;
                let (topic, me) = (&self.subscription.topics[0], ctx.address().recipient());
                self.services.producers.request(ProducerRequest::look_up(topic, false, me));
            }
            _ if self.subscription.joins_group() => return self.subscribe(),
            (Some(offset), [partition]) => {
                let places = vec![new_place(
                    partition.clone(),
                    offset,
                    StartOrigin::Sought,
                    &self.identity.ids,
                )];
                self.membership.assigned(plan.partitions, Protocol::Alone, &mut self.dispatcher);
                self.start_reading(Places { places, outdated: Vec::new() }, ctx);
            }
            _ => self.read_alone(plan.partitions, ctx),
        }
        Ok(())
    }

    pub(super) fn subscribe_if_topic_was_awaited(&mut self, ctx: &mut Context<Self>) {
        if std::mem::take(&mut self.placing.awaits_topic)
            && let Err(reason) = self.subscribe()
        {
            self.close(Exit::Failed(reason), ctx);
        }
    }

    fn subscribe(&self) -> Result<(), CloseReason> {
        self.consumer.as_ref().map_or(Ok(()), Consumer::subscribe)
    }
}

impl Handler<Opened> for GroupMember {
    type Result = ();

    fn handle(&mut self, Opened(built): Opened, ctx: &mut Context<Self>) {
        if self.is_leaving() {
            return;
        }
        let built = built.map_err(|why| KAFKA_SUBSCRIBE.because(format!("no consumer: {why}")));
        let begun = built.and_then(|consumer| {
            self.consumer = Some(consumer);
            match self.life {
                Life::Starting => return self.ask_for_plan(ctx),
                _ if self.subscription.joins_group() => return self.subscribe(),
                _ => self.discover_now(ctx),
            }
            Ok(())
        });
        if let Err(reason) = begun {
            self.close(Exit::Failed(reason), ctx);
        }
    }
}
