//! The reader actor: serves one topic's plain subscribers, or all temporary queues, with no group.
//!
//! [`Fanout`] decides, and this actor carries out its decisions.

mod last_events;
mod links;
mod records;
mod status;
mod survey;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};
use router_protocol::CloseReason;
use router_routing::{
    Fanout, LinkKey, LinkLimits, SourceKind, Subscription, TemporaryAddress, Topic,
};

pub(super) use self::links::Newcomer;
use self::{
    last_events::LastEvents,
    links::{Attached, Temporary},
    records::Consumers,
    survey::Surveys,
};
use super::readers::{ReaderId, Unused};
use crate::{
    kafka::KafkaServices,
    messages::SourceId,
    runtime::{Exit, ExitGuard, Permit, SchemaWait, Stop, WakeTimer, messages},
    telemetry::{ActorKind, MemberStatus, MemberTelemetry, Presence},
};

const TICK: Duration = Duration::from_millis(500);

/// There is something to poll.
struct Woken;

messages!(Woken);

pub(super) struct Reader {
    id: SourceId,
    services: Arc<KafkaServices>,
    /// A plain subscription that only names the reader's topic.
    subscription: Arc<Subscription>,
    telemetry: MemberTelemetry,
    fanout: Fanout,
    consumers: Consumers,
    surveys: Surveys,
    last_events: LastEvents,
    links: HashMap<LinkKey, Attached>,
    temporaries: HashMap<TemporaryAddress, Temporary>,
    /// How many [`Newcomer`] messages the reader has handled.
    newcomers: u64,
    last_used: Instant,
    /// The status of all links that have nothing unsettled or waiting.
    idle_status: Option<Arc<MemberStatus>>,
    /// When the actor is to wake for the fan-out.
    timer: WakeTimer,
    /// Set while the next record lacks a schema. No record is taken until it has one.
    schema_wait: Option<SchemaWait>,
    permit: Permit,
    supervisor: Recipient<Unused>,
    guard: ExitGuard<ReaderId>,
    _presence: Presence,
}

impl Reader {
    pub(super) fn new(
        id: SourceId,
        topic: Topic,
        services: Arc<KafkaServices>,
        supervisor: Recipient<Unused>,
        guard: ExitGuard<ReaderId>,
    ) -> Self {
        let limits = LinkLimits {
            unsettled: services.limits.link_unsettled,
            memory: services.limits.link_memory,
        };
        let subscription =
            Arc::new(Subscription::of(SourceKind::Plain, vec![topic.clone()], String::new()));
        Self {
            id,
            telemetry: MemberTelemetry::new(&subscription, &services.telemetry),
            subscription,
            fanout: Fanout::new(topic.clone(), services.policies.of(&topic).clone(), limits),
            consumers: Consumers::default(),
            surveys: Surveys::default(),
            last_events: LastEvents::default(),
            links: HashMap::new(),
            temporaries: HashMap::new(),
            newcomers: 0,
            last_used: Instant::now(),
            idle_status: None,
            timer: WakeTimer::default(),
            schema_wait: None,
            permit: services.egress_budget.permit(0),
            supervisor,
            guard,
            _presence: services.telemetry.series.presence(ActorKind::Reader),
            services,
        }
    }

    fn topic(&self) -> &Topic {
        &self.subscription.topics[0]
    }

    /// Carries out whatever the last message made possible.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        if let Err(reason) = self.move_records(now, ctx) {
            return self.fail(&reason, ctx);
        }
        self.answer_drains(now);
        self.survey_if_needed(ctx);
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.consumers.tidy(&mut self.fanout, now);
        self.surveys.drains.allow_retry();
        self.advance(ctx);
        self.publish_status(now);
        if !self.links.is_empty() || !self.temporaries.is_empty() {
            self.last_used = now;
        } else if now >= self.last_used + self.services.limits.member_linger
            && !self.surveys.has_newcomers()
        {
            self.supervisor.do_send(Unused(self.topic().clone(), self.newcomers));
        }
    }

    fn fail(&mut self, reason: &CloseReason, ctx: &mut Context<Self>) {
        self.links.values_mut().for_each(|it| it.link.guard.set_exit(Exit::Failed(reason.clone())));
        self.refuse_newcomers(reason);
        self.guard.set_exit(Exit::Failed(reason.clone()));
        ctx.stop();
    }
}

impl Actor for Reader {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TICK, Self::tick);
    }
}

impl Handler<Woken> for Reader {
    type Result = ();

    fn handle(&mut self, _: Woken, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }
}

impl Handler<Stop> for Reader {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.guard.set_exit(Exit::Clean);
        ctx.stop();
    }
}
