//! The group member actor: one link's Kafka consumer, its assignment and its commits.

mod assignment;
mod commits;
mod dead_letters;
mod jumps;
mod preflight;
mod read_ahead;
mod rejoin;
mod status;
mod supply;
mod transactions;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message};
use router_protocol::{CloseReason, Condition};
use router_routing::{Feed, Start, Subscription, names::KAFKA_SUBSCRIBE};

use self::{
    assignment::Assignment, commits::Commits, dead_letters::DeadLetters, jumps::Jumps,
    preflight::Plan, rejoin::Rejoin, supply::Supply,
};
use super::{
    ATTACH_TIMEOUT, Outbox, Writer,
    client::{Consumer, Queries},
};
use crate::{
    messages::{
        Demand, Exit, ExitGuard, Exited, OpenMember, Prepare, ProducerEvent, SourceEvent,
        SourceLink, Stop, messages,
    },
    services::Services,
    telemetry::{ActorKind, MemberLabel, Presence},
};

/// Commits and retries go by this, and the consumer is polled at least this often.
const TICK: Duration = Duration::from_millis(200);

/// How long a link's detach waits for the last commit and for leaving the group.
const PARTING_TIMEOUT: Duration = Duration::from_secs(4);

/// From librdkafka's threads: there is something to poll.
struct Woken;

/// From the worker: how its first questions went. One that rejoins needs no new plan.
struct Opened(Result<(Consumer, Option<Plan>), CloseReason>);

messages!(Woken, Opened);

/// From the worker: the answer to a question, and the method that takes it.
struct Answered<T>(T, fn(&mut GroupMember, T, &mut Context<GroupMember>));

impl<T> Message for Answered<T> {
    type Result = ();
}

pub(super) struct GroupMember {
    services: Arc<Services>,
    subscription: Arc<Subscription>,
    label: MemberLabel,
    /// `None` once the link has been told that this member has stopped.
    link: Option<SourceLink>,
    /// `None` before it is opened, and once the worker has been left to close it.
    consumer: Option<Consumer>,
    feed: Feed,
    assignment: Assignment,
    rejoin: Rejoin,
    commits: Commits,
    jumps: Jumps,
    supply: Supply,
    dead_letters: DeadLetters,
    deferred: Vec<Prepare>,
    /// Set once the member is to stop.
    exit: Option<Exit>,
    guard: ExitGuard<u64>,
    _presence: Presence,
}

impl GroupMember {
    pub(super) fn new(
        open: OpenMember,
        services: Arc<Services>,
        guard: ExitGuard<u64>,
        ctx: &mut Context<Self>,
    ) -> Self {
        let OpenMember { subscription, guarantee, link, .. } = open;
        let settings = &services.settings;
        let outbox = Outbox::new(
            &services,
            &services.ingress_budget,
            Writer::DeadLetters,
            ctx.address().recipient(),
        );
        Self {
            label: MemberLabel::new(&subscription, &services.telemetry),
            link: Some(link),
            consumer: None,
            feed: Feed::new(Arc::clone(&subscription), Arc::clone(&settings.policies), guarantee),
            assignment: Assignment::default(),
            rejoin: Rejoin::default(),
            commits: Commits::default(),
            jumps: Jumps::default(),
            supply: Supply::new(services.egress_budget.share(settings.limits.link_memory)),
            dead_letters: DeadLetters::new(outbox),
            deferred: Vec::new(),
            exit: None,
            guard,
            _presence: services.telemetry.series.presence(ActorKind::GroupMember),
            subscription,
            services,
        }
    }

    fn open_consumer(&mut self, ctx: &mut Context<Self>) {
        let kafka = &self.services.settings.kafka;
        let subscription = Arc::clone(&self.subscription);
        let start = subscription.start.unwrap_or(kafka.start());
        let deadline = Instant::now() + ATTACH_TIMEOUT;
        let is_unanswerable = kafka.is_embedded() && matches!(start, Start::Time(_));
        let rejoins = std::mem::take(&mut self.rejoin) == Rejoin::Leaving;
        let (me, waker) = (ctx.address(), ctx.address());
        let mut worker_guard = ExitGuard::of((), ctx.address().recipient());
        let spawned = Consumer::spawn(
            kafka.consumer(&subscription.group),
            subscription.topics.clone(),
            Arc::new(move || waker.do_send(Woken)),
            move |built| {
                let built =
                    built.map_err(|why| KAFKA_SUBSCRIBE.because(format!("no consumer: {why}")));
                me.do_send(Opened(built.and_then(|(consumer, queries)| {
                    if is_unanswerable {
                        let why = "the embedded Kafka cannot find an offset by time";
                        return Err(Condition::NOT_IMPLEMENTED.because(why));
                    }
                    let plan = || preflight::plan(queries, &subscription, start, deadline);
                    Ok((consumer, (!rejoins).then(plan).transpose()?))
                })));
            },
            move || worker_guard.set_exit(Exit::Clean),
        );
        if let Err(error) = spawned {
            let reason = format!("the router cannot start another Kafka consumer: {error}");
            self.close(Exit::Failed(Condition::RESOURCE_LIMIT_EXCEEDED.because(reason)), ctx);
        }
    }

    /// Runs `question` on the worker, and then `then` in this actor.
    fn ask<T: Send + 'static>(
        &self,
        ctx: &mut Context<Self>,
        question: impl FnOnce(&Queries) -> T + Send + 'static,
        then: fn(&mut Self, T, &mut Context<Self>),
    ) {
        if let Some(consumer) = &self.consumer {
            let me = ctx.address();
            consumer.worker.run(move |kafka| me.do_send(Answered(question(kafka), then)));
        }
    }

    /// Carries out whatever the last message made possible.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.collect_dead_letters(now);
        self.prepare_deferred(ctx);
        let advanced = self.advance_assignment(now, ctx).and_then(|()| self.offer(now, ctx));
        if let Err(reason) = advanced {
            self.close(Exit::Failed(reason), ctx);
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        self.dead_letters.retry(Instant::now(), |tag| self.feed.record(tag).is_some());
        self.commits.allow_retry();
        self.poll_events(ctx);
        self.tick_assignment(ctx);
        self.tick_rejoin(ctx);
        self.advance(ctx);
        self.inquire_about_commits(ctx);
        self.commit(ctx);
        self.publish_status();
        self.feed.shrink();
    }

    /// Commits what is finished, leaves the group, and stops. The first failure is the one told.
    fn close(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        let is_first = self.exit.is_none();
        if self.exit.as_ref().is_none_or(|earlier| *earlier == Exit::Clean) {
            self.exit = Some(exit);
        }
        if is_first {
            self.examine_jumps(ctx);
            self.hand_over_everything();
            ctx.run_later(PARTING_TIMEOUT, |member, _| member.tell_link());
            ctx.address().do_send(Woken);
        }
    }

    fn tell_link(&mut self) {
        if let (Some(mut link), Some(exit)) = (self.link.take(), &self.exit) {
            link.guard.set_exit(exit.clone());
        }
    }

    fn send_link(&self, event: SourceEvent) {
        if let Some(link) = &self.link {
            link.events.do_send(event);
        }
    }
}

impl Actor for GroupMember {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.open_consumer(ctx);
        ctx.run_interval(TICK, Self::tick);
        ctx.run_interval(jumps::JUMP_INTERVAL, Self::examine_jumps);
        ctx.run_interval(self.dead_letters.outbox.sweep_interval(), |member, _| {
            member.dead_letters.outbox.sweep();
        });
    }
}

impl Handler<Opened> for GroupMember {
    type Result = ();

    fn handle(&mut self, Opened(opened): Opened, ctx: &mut Context<Self>) {
        if self.exit.is_some() {
            return;
        }
        let begun = opened.and_then(|(consumer, plan)| {
            let consumer = self.consumer.insert(consumer);
            let Some(plan) = plan else { return consumer.subscribe() };
            self.begin(plan, ctx)?;
            self.label.began(&self.subscription);
            self.publish_status();
            self.send_link(SourceEvent::Ready);
            Ok(())
        });
        if let Err(reason) = begun {
            self.close(Exit::Failed(reason), ctx);
            self.tell_link();
        }
    }
}

impl<T> Handler<Answered<T>> for GroupMember {
    type Result = ();

    fn handle(&mut self, Answered(answer, then): Answered<T>, ctx: &mut Context<Self>) {
        then(self, answer, ctx);
        self.advance(ctx);
    }
}

impl Handler<Woken> for GroupMember {
    type Result = ();

    fn handle(&mut self, _: Woken, ctx: &mut Context<Self>) {
        self.poll_events(ctx);
        self.advance(ctx);
    }
}

impl Handler<Demand> for GroupMember {
    type Result = ();

    fn handle(&mut self, demand: Demand, ctx: &mut Context<Self>) {
        self.handle_demand(demand, ctx);
        self.advance(ctx);
    }
}

impl Handler<ProducerEvent> for GroupMember {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        self.dead_letters.outbox.handle(event);
        self.advance(ctx);
    }
}

impl Handler<Stop> for GroupMember {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.close(Exit::Clean, ctx);
    }
}

/// The worker has closed the consumer, or has panicked.
impl Handler<Exited<()>> for GroupMember {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        if self.rejoin == Rejoin::Leaving && self.exit.is_none() && exit == Exit::Clean {
            return self.open_consumer(ctx);
        }
        self.close(exit, ctx);
        self.tell_link();
        self.guard.set_exit(Exit::Clean);
        ctx.stop();
    }
}
