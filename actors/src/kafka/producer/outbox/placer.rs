//! Gives each record its partition, and asks about the topics that it must know for that.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use actix::Recipient;
use router_protocol::CloseReason;
use router_routing::{Addressed, Record, Topic, TopicPartition};

use super::route::Route;
use crate::{
    kafka::KafkaServices,
    messages::{ProducerEvent, ProducerRequest, Ticket},
};

/// A link to the anonymous relay forgets idle topics once it has used more than this many. Up to
/// this many are kept for good, because a link that knows its topic can wait out an outage.
const ROUTES_KEPT: usize = 1000;

/// A callback that takes each record with its partition, or the reason why it has none.
pub(super) trait Placed: FnMut(Ticket, Record, Result<TopicPartition, CloseReason>) {}

impl<F: FnMut(Ticket, Record, Result<TopicPartition, CloseReason>)> Placed for F {}

pub(super) struct Placer {
    services: Arc<KafkaServices>,
    owner: Recipient<ProducerEvent>,
    creates_topics: bool,
    /// Boxed, because a B-tree node has room for eleven values, and most links have one route.
    routes: BTreeMap<Topic, Box<Route>>,
    /// The weight of the records that wait for a look-up.
    pub(super) held_weight: usize,
}

impl Placer {
    pub(super) fn new(
        services: Arc<KafkaServices>,
        owner: Recipient<ProducerEvent>,
        creates_topics: bool,
    ) -> Self {
        Self { services, owner, creates_topics, routes: BTreeMap::new(), held_weight: 0 }
    }

    pub(super) fn push(
        &mut self,
        ticket: Ticket,
        addressed: Addressed,
        now: Instant,
        mut placed: impl Placed,
    ) {
        let index =
            self.routes.get_mut(&addressed.topic).and_then(|it| it.place_at_once(&addressed, now));
        let Addressed { topic, placement, record } = addressed;
        if let Some(index) = index {
            return placed(ticket, record, Ok(TopicPartition { index, topic }));
        }
        self.held_weight += record.weight();
        self.route(&topic).push(ticket, placement, record);
        self.place(&topic, now, placed).into_iter().for_each(Route::compact_newest);
    }

    pub(super) fn look_up(&mut self, topic: &Topic) {
        if self.route(topic).begin_look_up() {
            let request = ProducerRequest::look_up(topic, self.creates_topics, self.owner.clone());
            self.services.producers.request(request);
        }
    }

    pub(super) fn looked_up(
        &mut self,
        topic: &Topic,
        found: Result<i32, CloseReason>,
        placed: impl Placed,
    ) {
        self.route(topic).end_look_up(found, Instant::now());
        self.place(topic, Instant::now(), placed);
        // An anonymous relay can name failing topics far faster than sweeps would remove them.
        if self.routes.len() > ROUTES_KEPT && self.route(topic).leads_nowhere() {
            self.routes.remove(topic);
        }
    }

    pub(super) fn sweep(&mut self) {
        let has_many = self.routes.len() > ROUTES_KEPT;
        self.routes.retain(|_, route| route.sweep() || !has_many);
    }

    pub(super) fn drop_waiting(&mut self) {
        self.routes.values_mut().for_each(|it| it.drop_waiting());
        self.held_weight = 0;
    }

    fn route(&mut self, topic: &Topic) -> &mut Route {
        let policies = &self.services.policies;
        self.routes
            .entry(topic.clone())
            .or_insert_with(|| Route::new(policies.of(topic).spread).into())
    }

    /// Passes each waiting record that can be placed to `placed`. Returns the route if some still
    /// wait.
    fn place(
        &mut self,
        topic: &Topic,
        now: Instant,
        mut placed: impl Placed,
    ) -> Option<&mut Route> {
        let route = self.routes.get_mut(topic)?;
        while let Some((ticket, record, place)) = route.next(topic, now) {
            self.held_weight -= record.weight();
            placed(ticket, record, place);
        }
        let is_clear = route.is_clear();
        if route.needs_look_up(now) {
            self.look_up(topic);
        }
        if is_clear { None } else { self.routes.get_mut(topic).map(Box::as_mut) }
    }
}
