//! Passes rebalance events to [`Membership`](router_routing::Membership), and carries out its
//! effects.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Addr, Context};
use router_protocol::{CloseReason, quoted};
use router_routing::{
    Effect, Pending, Protocol, StartOrigin, Topic, TopicIds, names::KAFKA_SUBSCRIBE,
};

use super::{GroupMember, Life, browsing};
use crate::{
    kafka::{
        ATTACH_TIMEOUT,
        client::{Consumer, ConsumerEvent, Queries, QueryError},
        consumer::placement::{self, Places, Starts},
    },
    messages::SourceEvent,
    runtime::Exit,
    telemetry::Role,
};

/// Short, since a commit may wait behind this query and must follow settlement within a second.
const COORDINATOR_TIMEOUT: Duration = Duration::from_millis(500);

/// What decides where reading starts in a partition that is assigned.
#[derive(Default)]
pub(super) struct Placing {
    pub(super) starts: Starts,
    /// Whether the group is known to have a commit.
    pub(super) is_group_placed: bool,
    /// For a queue's browser: the members of that queue on this copy.
    pub(super) members_to_browse: Vec<Addr<GroupMember>>,
    /// Whether the worker is running a query about the group. Only one runs at a time.
    is_asking: bool,
    /// Whether the member subscribes only once Kafka has had the chance to create its topic.
    pub(super) awaits_topic: bool,
}

impl Placing {
    /// The member's start offsets, if they are not committed and a later member could therefore
    /// start past them.
    pub(super) fn uncommitted_starts(&self) -> Option<Starts> {
        (self.starts.may_skip && !self.is_group_placed).then(|| self.starts.clone())
    }

    pub(super) fn forget_topic(&mut self, topic: &Topic) {
        self.is_group_placed = false;
        self.starts.chosen.retain(|partition, _| partition.topic != *topic);
    }
}

impl GroupMember {
    pub(super) fn poll_events(&mut self, ctx: &mut Context<Self>) {
        while !self.membership.is_closing()
            && let Some(event) = self.consumer.as_mut().and_then(Consumer::poll_event)
        {
            match event {
                ConsumerEvent::Assigned(partitions) => {
                    self.membership.assigned(partitions, self.protocol(), &mut self.dispatcher);
                    self.end_linger(ctx);
                    self.ask_for_places(ctx);
                }
                ConsumerEvent::Revoked { partitions, lost } => {
                    self.telemetry.revoked(&partitions, lost);
                    self.recall_offers();
                    self.membership.revoked(
                        partitions,
                        lost,
                        self.protocol(),
                        &mut self.dispatcher,
                        Instant::now(),
                    );
                    self.end_linger(ctx);
                }
                ConsumerEvent::CoordinatorTimedOut if self.subscription.joins_group() => {
                    self.membership.heartbeat_timed_out()
                }
                ConsumerEvent::CoordinatorTimedOut => {}
                ConsumerEvent::Throttled(pause) => {
                    self.services.telemetry.throttled(Role::Receiver, pause)
                }
                ConsumerEvent::Failed(reason) => self.close(Exit::Failed(reason), ctx),
            }
            if let Err(reason) = self.carry_out_effects(ctx) {
                self.close(Exit::Failed(reason), ctx);
            }
        }
    }

    pub(super) fn advance_membership(
        &mut self,
        now: Instant,
        ctx: &mut Context<Self>,
    ) -> Result<(), CloseReason> {
        let pending = Pending {
            commit: self.commits.state(),
            writes_dead_letters: self.writes_dead_letters(),
        };
        self.membership.advance(pending, &mut self.dispatcher, now);
        self.carry_out_effects(ctx)
    }

    pub(super) fn carry_out_effects(&mut self, ctx: &mut Context<Self>) -> Result<(), CloseReason> {
        while let Some(effect) = self.membership.poll_effect() {
            match (effect, &mut self.consumer) {
                (Effect::Assign(starts), Some(consumer)) => consumer.assign(&starts)?,
                (Effect::Unassign(partitions), Some(consumer)) => consumer.unassign(&partitions)?,
                (Effect::Assign(_) | Effect::Unassign(_), None) => {}
                (Effect::Commit, _) => self.commit(ctx),
                (Effect::Close, consumer) => *consumer = None,
            }
        }
        Ok(())
    }

    /// Retries the query for start offsets. Also checks whether the coordinator answers before a
    /// rejoin, or whether the consumer has joined with an empty assignment.
    pub(super) fn tick_membership(&mut self, ctx: &mut Context<Self>) {
        self.ask_for_places(ctx);
        if self.placing.is_asking || matches!(self.life, Life::Starting) {
            return;
        }
        let has_consumer_protocol =
            self.consumer.as_ref().is_some_and(Consumer::has_consumer_protocol);
        if self.membership.doubt().is_some() {
            let any = [self.subscription.topics[0].at(0)];
            let answers = move |kafka: &Queries| {
                kafka
                    .committed(&any, &TopicIds::new(), Instant::now() + COORDINATOR_TIMEOUT)
                    .is_ok()
            };
            self.placing.is_asking = self.ask(ctx, answers, Self::asked_coordinator);
        } else if self.membership.awaits_assignment()
            && has_consumer_protocol
            && self.subscription.joins_group()
        {
            self.placing.is_asking =
                self.ask(ctx, |kafka| kafka.membership(true).is_some(), Self::asked_if_joined);
        }
    }

    /// Hands over all partitions. The next consumer is opened once this one has closed.
    pub(super) fn replace_consumer(&mut self) {
        if !self.membership.is_closing() {
            self.telemetry.revoked(&self.dispatcher.assigned_partitions(), false);
            self.membership.rejoin(&mut self.dispatcher, Instant::now());
            self.publish_status(Instant::now());
        }
    }

    /// Has the links give back the offers that wait there for credit.
    pub(super) fn recall_offers(&self) {
        for key in self.dispatcher.active_links() {
            self.links.send(key, SourceEvent::Recalled);
        }
    }

    pub(super) fn ask_for_places(&mut self, ctx: &mut Context<Self>) {
        let Some(partitions) = self.membership.unplaced().filter(|_| !self.placing.is_asking)
        else {
            return;
        };
        let (services, subscription) = (Arc::clone(&self.services), Arc::clone(&self.subscription));
        let (partitions, starts) = (partitions.to_vec(), self.placing.starts.clone());
        let members = self.placing.members_to_browse.clone();
        let question = move |kafka: &Queries| {
            let deadline = Instant::now() + ATTACH_TIMEOUT;
            let ids =
                services.lag_client.topic_ids(&subscription.topics, Duration::ZERO, deadline)?;
            let local = browsing::commits_of(&members);
            let mut places = placement::places(kafka, partitions, &starts, &ids)?;
            places.prefer(local);
            Ok((places, ids))
        };
        self.placing.is_asking = self.ask(ctx, question, Self::place);
    }

    /// Starts reading at the offsets that the worker found. After a transient error, the next tick
    /// asks again.
    fn place(&mut self, answer: Result<(Places, TopicIds), QueryError>, ctx: &mut Context<Self>) {
        self.placing.is_asking = false;
        match answer {
            Ok((places, ids)) => {
                self.learn_ids(ids);
                self.start_reading(places, ctx);
            }
            Err(denied @ QueryError::Denied(_)) => {
                let group = format!("group {}", quoted(&self.subscription.group));
                self.close(Exit::Failed(denied.refusal(KAFKA_SUBSCRIBE, &group)), ctx);
            }
            Err(_) => {}
        }
    }

    pub(super) fn start_reading(
        &mut self,
        Places { places, outdated }: Places,
        ctx: &mut Context<Self>,
    ) {
        let has_commit = places.iter().any(|place| place.origin == StartOrigin::Committed);
        if !self.membership.placed(places, self.protocol(), &mut self.dispatcher, Instant::now()) {
            return;
        }
        self.placing.is_group_placed |= has_commit;
        outdated.iter().for_each(|gap| self.telemetry.rewound(gap));
        self.telemetry.assigned(&self.dispatcher.assigned_partitions());
        self.commits.renew_soon();
        match self.carry_out_effects(ctx) {
            Ok(()) => self.commit(ctx),
            Err(reason) => self.close(Exit::Failed(reason), ctx),
        }
    }

    fn protocol(&self) -> Protocol {
        self.consumer.as_ref().map_or(Protocol::Alone, Consumer::protocol)
    }

    fn asked_coordinator(&mut self, has_answered: bool, _: &mut Context<Self>) {
        self.placing.is_asking = false;
        if let Some(why) = self.membership.doubt().filter(|_| has_answered) {
            self.telemetry.rejoins(why);
            self.recall_offers();
            self.replace_consumer();
        }
    }

    fn asked_if_joined(&mut self, has_joined: bool, ctx: &mut Context<Self>) {
        self.placing.is_asking = false;
        self.poll_events(ctx);
        if has_joined && self.membership.awaits_assignment() {
            self.membership.joined_unseen(&mut self.dispatcher, Instant::now());
            self.telemetry.assigned(&[]);
        }
        self.ask_for_places(ctx);
    }
}
