//! The scheduler actor: moves delayed messages through the schedule, and to their topics when due.
//!
//! The schedule is the router's own topic of delayed messages. The scheduler receives it from a
//! group member, as a link would. So the copies of the router share its partitions, and a record is
//! committed only after Kafka has acknowledged the write that moves it on.

mod moving;
mod upkeep;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use actix_rt::Arbiter;
use router_routing::{
    EndedBy, Guarantee, OwnTopic, SourceKind, Subscription, names::SCHEDULER_GROUP,
};

use self::moving::Moving;
use super::{KafkaServices, Outbox, Writer};
use crate::{
    messages::{
        OpenSource, ProducerEvent, ProducerRequest, ScheduleFound, SourceEvent, SourceLink,
    },
    runtime::{Exit, ExitGuard, Exited, Reply, RootChild, Stop, WakeTimer, back_off},
    telemetry::{LinkStatus, SchedulerTelemetry},
};

/// How often a copy that has seen no delayed message checks whether another has created the
/// schedule.
const SEARCH_INTERVAL: Duration = Duration::from_secs(3);

/// How often to check after a denial, since each is a line in the log of Kafka's authorizer.
const DENIED_INTERVAL: Duration = Duration::from_secs(600);

const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Scheduler {
    services: Arc<KafkaServices>,
    /// `None` until the schedule exists. A router that delays nothing needs no rights to that
    /// topic.
    telemetry: Option<SchedulerTelemetry>,
    moving: Option<Moving>,
    timer: WakeTimer,
    has_source: bool,
    status: Arc<LinkStatus>,
    upkeep: upkeep::Upkeep,
    /// The last failure's reason, and when it happened.
    trouble: Option<(String, Instant)>,
    source_failures: u32,
    is_stopping: bool,
    guard: ExitGuard<RootChild>,
}

impl Scheduler {
    pub(crate) fn new(services: Arc<KafkaServices>, guard: ExitGuard<RootChild>) -> Self {
        Self {
            services,
            telemetry: None,
            moving: None,
            timer: WakeTimer::default(),
            has_source: false,
            status: Arc::new(LinkStatus::unlisted()),
            upkeep: upkeep::Upkeep::default(),
            trouble: None,
            source_failures: 0,
            is_stopping: false,
            guard,
        }
    }

    fn search(&mut self, ctx: &mut Context<Self>) {
        let reply = Reply::new(ctx.address().recipient(), ScheduleFound::No);
        self.services.producers.request(ProducerRequest::FindSchedule(reply));
    }

    fn open_source(&mut self, ctx: &mut Context<Self>) {
        let topics = vec![OwnTopic::Schedule.topic().clone()];
        let subscription =
            Arc::new(Subscription::of(SourceKind::Schedule, topics, SCHEDULER_GROUP.to_owned()));
        let (me, status) = (ctx.address(), Arc::clone(&self.status));
        let link = SourceLink {
            events: me.clone().recipient(),
            status,
            guard: ExitGuard::of((), me.recipient()),
        };
        self.has_source = true;
        let (guarantee, arbiter) = (Guarantee::AtLeastOnce, Arbiter::current());
        self.services.consumers.request(OpenSource { subscription, guarantee, link, arbiter });
    }

    fn stop_cleanly(&mut self, ctx: &mut Context<Self>) {
        self.guard.set_exit(Exit::Clean);
        ctx.stop();
    }
}

impl Actor for Scheduler {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // The embedded Kafka always has the topic, and no other copy that could have written to it.
        if self.services.has_schedule.load(Relaxed) || !self.services.settings.is_embedded() {
            self.search(ctx);
        }
    }
}

impl Handler<ScheduleFound> for Scheduler {
    type Result = ();

    fn handle(&mut self, found: ScheduleFound, ctx: &mut Context<Self>) {
        match found {
            _ if self.telemetry.is_some() || self.is_stopping => {}
            ScheduleFound::Yes => {
                self.telemetry = Some(SchedulerTelemetry::new(&self.services.telemetry));
                let (services, owner) = (&self.services, ctx.address().recipient());
                services.has_schedule.store(true, Relaxed);
                let outbox =
                    Outbox::new(services, &services.ingress_budget, Writer::Scheduler, owner);
                ctx.run_interval(outbox.sweep_interval(), |it, _| {
                    it.moving.iter_mut().for_each(|it| it.outbox.sweep())
                });
                self.moving = Some(Moving::new(outbox));
                self.open_source(ctx);
                ctx.run_interval(TICK, Self::keep_up);
            }
            ScheduleFound::No => _ = ctx.run_later(SEARCH_INTERVAL, Self::search),
            ScheduleFound::Denied => _ = ctx.run_later(DENIED_INTERVAL, Self::search),
        }
    }
}

impl Handler<SourceEvent> for Scheduler {
    type Result = ();

    fn handle(&mut self, event: SourceEvent, ctx: &mut Context<Self>) {
        match (event, &mut self.moving) {
            (SourceEvent::Started { demands, mut attachment, .. }, Some(moving)) => {
                attachment.amend(|it| it.ended_by = EndedBy::Router);
                moving.source = Some((demands, attachment));
            }
            (SourceEvent::Ready, Some(moving)) => moving.is_ready = true,
            (SourceEvent::Offered { offers, .. }, Some(_)) => {
                offers.into_iter().for_each(|it| self.take(it))
            }
            _ => {}
        }
        self.advance(ctx);
    }
}

impl Handler<ProducerEvent> for Scheduler {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        if let Some(moving) = &mut self.moving {
            moving.outbox.handle(event);
        }
        self.advance(ctx);
    }
}

/// The source has stopped. The next source delivers again whatever was not settled.
impl Handler<Exited<()>> for Scheduler {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        self.moving = self.moving.take().map(|it| Moving::new(it.outbox));
        self.has_source = false;
        if self.is_stopping {
            return self.stop_cleanly(ctx);
        }
        let why = exit
            .error_for_peer("Kafka consumer")
            .map_or("its consumer has stopped".into(), |it| it.description);
        if self.trouble.as_ref().is_none_or(|(last, _)| *last != why) {
            tracing::error!("the scheduler cannot read its topic: {why}");
        }
        self.trouble = Some((why, Instant::now()));
        self.source_failures = self.source_failures.saturating_add(1);
        ctx.run_later(back_off(self.source_failures), Self::open_source);
    }
}

impl Handler<Stop> for Scheduler {
    type Result = ();

    fn handle(&mut self, stop: Stop, ctx: &mut Context<Self>) {
        self.is_stopping = true;
        if let Stop::DrainBy(deadline) = stop {
            // A write can wait for minutes, and the consumers are stopped after this actor.
            ctx.run_later(deadline.saturating_duration_since(Instant::now()), |it, _| {
                it.moving.iter_mut().for_each(|it| it.source = None)
            });
        }
        match self.has_source {
            true => self.advance(ctx),
            false => self.stop_cleanly(ctx),
        }
    }
}
