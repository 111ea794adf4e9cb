//! The group member actor: one Kafka consumer, and the links that it serves.
//!
//! [`Membership`] and [`Dispatcher`] decide, and this actor carries out their decisions. A link
//! that uses a group's commits without joining the group has such an actor to itself, which assigns
//! itself partitions.

mod alone;
mod browsing;
mod commits;
mod drains;
mod gaps;
mod identity;
mod leaving;
mod links;
mod operator;
mod rebalance;
mod records;
mod start;
mod status;
mod transactions;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use router_routing::{Dispatcher, Guarantee, LinkLimits, Membership, Subscription};
use tokio::sync::OwnedSemaphorePermit;

use self::{
    alone::Discovery, commits::Commits, gaps::Gaps, identity::Identity, leaving::Life,
    links::Links, operator::OperatorRequests, rebalance::Placing, records::Flow, status::Published,
};
pub(super) use self::{browsing::Browse, leaving::LeaveIfIdle, links::AddLink};
use super::{ConsumerSupervisor, dead_letters::DeadLetters, drains::Drains};
use crate::{
    kafka::{
        KafkaServices, Outbox, Writer,
        client::{Consumer, Queries},
    },
    messages::{Prepare, ProducerEvent, SourceId},
    runtime::{Exit, ExitGuard, messages},
    telemetry::{ActorKind, MemberTelemetry, Presence},
};

/// How long after any activity the member commits and retries.
const TICK: Duration = Duration::from_millis(200);

/// An idle member polls its consumer this often, which keeps it in its group.
const IDLE_TICK: Duration = Duration::from_secs(1);

/// There is something to poll.
struct Woken;

messages!(Woken);

/// From the worker: the answer to a question, and the method that takes it.
struct Answered<T>(T, fn(&mut GroupMember, T, &mut Context<GroupMember>));

impl<T> Message for Answered<T> {
    type Result = ();
}

pub(super) struct GroupMember {
    id: SourceId,
    services: Arc<KafkaServices>,
    /// The subscription of the first link. Other links differ only in per-link details, such as the
    /// address.
    subscription: Arc<Subscription>,
    telemetry: MemberTelemetry,
    /// `None` before the consumer is opened, and once the worker has been left to close it.
    consumer: Option<Consumer>,
    /// Held by the few members whose consumers fetch again soon after their prefetch queue was
    /// full.
    short_rest_permit: Option<OwnedSemaphorePermit>,
    membership: Membership,
    dispatcher: Dispatcher,
    life: Life,
    links: Links,
    drains: Drains,
    flow: Flow,
    placing: Placing,
    discovery: Discovery,
    identity: Identity,
    commits: Commits,
    gaps: Gaps,
    dead_letters: DeadLetters,
    operator_requests: OperatorRequests,
    published: Published,
    /// Transactions that wait for their turn, for dead letters, or for a rebalance to end.
    deferred: Vec<Prepare>,
    is_tick_due: bool,
    supervisor: Addr<ConsumerSupervisor>,
    /// `None` once the supervisor has been told of a clean end.
    guard: Option<ExitGuard<SourceId>>,
    _presence: Presence,
}

impl GroupMember {
    pub(super) fn new(
        id: SourceId,
        subscription: Arc<Subscription>,
        guarantee: Guarantee,
        services: Arc<KafkaServices>,
        supervisor: Addr<ConsumerSupervisor>,
        guard: ExitGuard<SourceId>,
        ctx: &mut Context<Self>,
    ) -> Self {
        let outbox = Outbox::new(
            &services,
            &services.ingress_budget,
            Writer::DeadLetters,
            ctx.address().recipient(),
        );
        let limits = LinkLimits {
            unsettled: services.limits.link_unsettled,
            memory: services.limits.link_memory,
        };
        Self {
            id,
            telemetry: MemberTelemetry::new(&subscription, &services.telemetry),
            consumer: None,
            short_rest_permit: Arc::clone(&services.short_rest_permits).try_acquire_owned().ok(),
            membership: Membership::default(),
            dispatcher: Dispatcher::new(
                Arc::clone(&subscription),
                Arc::clone(&services.policies),
                guarantee,
                limits,
            ),
            life: Life::Starting,
            links: Links::default(),
            drains: Drains::default(),
            flow: Flow::new(&services.egress_budget),
            placing: Placing::default(),
            discovery: Discovery::default(),
            identity: Identity::default(),
            commits: Commits::default(),
            gaps: Gaps::default(),
            dead_letters: DeadLetters::new(outbox),
            operator_requests: OperatorRequests::default(),
            published: Published::default(),
            deferred: Vec::new(),
            is_tick_due: false,
            supervisor,
            guard: Some(guard),
            _presence: services.telemetry.series.presence(ActorKind::GroupMember),
            subscription,
            services,
        }
    }

    /// Runs `question` on the worker, and then `then` in this actor. False if there is no consumer.
    fn ask<T: Send + 'static>(
        &self,
        ctx: &mut Context<Self>,
        question: impl FnOnce(&Queries) -> T + Send + 'static,
        then: fn(&mut Self, T, &mut Context<Self>),
    ) -> bool {
        let Some(consumer) = &self.consumer else { return false };
        let me = ctx.address();
        consumer.worker.run(move |kafka| me.do_send(Answered(question(kafka), then)));
        true
    }

    /// Like [`Self::ask`], but on the blocking pool, for a query that needs no consumer and should
    /// not delay the worker's commits.
    fn ask_aside<T: Send + 'static>(
        ctx: &mut Context<Self>,
        question: impl FnOnce() -> T + Send + 'static,
        then: fn(&mut Self, T, &mut Context<Self>),
    ) {
        let me = ctx.address();
        drop(tokio::task::spawn_blocking(move || me.do_send(Answered(question(), then))));
    }

    /// Carries out whatever the last message made possible.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        self.step(ctx);
        self.tick_soon(ctx);
    }

    fn step(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.prepare_transactions(ctx);
        self.remove_departed_links(now, ctx);
        self.admit_links(ctx);
        let moved = self.advance_membership(now, ctx).and_then(|()| self.move_records(now, ctx));
        if let Err(reason) = moved {
            self.close(Exit::Failed(reason), ctx);
        }
        self.collect_dead_letters(now, ctx);
        self.answer_drains(now, ctx);
        self.end_exhausted_links(now);
        self.answer_departures(now, ctx);
    }

    fn tick_soon(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_tick_due, true) {
            ctx.run_later(TICK, |member, ctx| {
                member.is_tick_due = false;
                member.tick(ctx);
            });
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.dead_letters.retry(now, |ticket| self.dispatcher.dead_letter_record(ticket).is_some());
        self.commits.allow_retry();
        self.drains.allow_retry();
        self.poll_events(ctx);
        self.tick_membership(ctx);
        self.pass_markers(ctx);
        self.step(ctx);
        self.commit(ctx);
        self.renew_commits(ctx);
        self.publish_status(now);
        let is_at_rest = self.membership.is_final(now)
            && self.membership.doubt().is_none()
            && self.commits.is_idle()
            && self.dead_letters.is_empty()
            && self.drains.is_empty()
            && self.links.is_at_rest();
        if !is_at_rest {
            self.tick_soon(ctx);
        }
    }

    fn idle_tick(&mut self, ctx: &mut Context<Self>) {
        self.follow_topic_ids(ctx);
        self.examine_gaps(ctx);
        self.inquire_about_commits(ctx);
        self.discover(ctx);
        self.end_linger_if_due(ctx);
        self.dispatcher.shrink();
        if !self.is_tick_due {
            self.tick(ctx);
        }
    }
}

impl Actor for GroupMember {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.open_consumer(ctx);
        ctx.run_interval(IDLE_TICK, Self::idle_tick);
        ctx.run_interval(self.dead_letters.outbox.sweep_interval(), |member, _| {
            member.dead_letters.outbox.sweep();
        });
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

impl Handler<ProducerEvent> for GroupMember {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        if matches!(event, ProducerEvent::LookedUp(..)) {
            self.subscribe_if_topic_was_awaited(ctx);
        }
        self.dead_letters.outbox.handle(event);
        self.advance(ctx);
    }
}
