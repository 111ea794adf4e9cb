//! An actor's records on their way to partition producers, in order and in batches.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Recipient;
use actix_rt::Arbiter;
use router_routing::{Addressed, Record, Topic, TopicPartition};

use super::route::Route;
use crate::{
    budget::{Budget, Permit},
    messages::{
        Produce, ProducerEvent, ProducerHandle, ProducerRequest, Reply, Ticket, WriteError,
        WriteResult, supervisor_failed,
    },
    services::Services,
};

/// A relay that has used more topics than this forgets those that are idle. Fewer are kept for
/// good, because a link that knows its topic can wait out an outage.
const ROUTES_KEPT: usize = 1000;

/// Whose outbox it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    Sender,
    /// A missing topic is created.
    DeadLetters,
    /// It writes again what has failed, and nothing may overtake that. So a partition has one batch
    /// in flight, and after a failure the records that wait here are dropped without a result.
    Bridge,
}

/// The way to one partition.
#[derive(Default)]
struct Lane {
    producer: Option<Arc<ProducerHandle>>,
    is_acquiring: bool,
    tickets: Vec<Ticket>,
    records: Vec<Record>,
    weight: usize,
    batches_in_flight: usize,
    was_used: bool,
}

/// The owner passes its [`ProducerEvent`]s to `handle`, and calls `flush` after every change.
pub(crate) struct Outbox {
    services: Arc<Services>,
    owner: Recipient<ProducerEvent>,
    writer: Writer,
    routes: BTreeMap<Topic, Route>,
    lanes: BTreeMap<TopicPartition, Lane>,
    /// Lanes that have records and may be able to send them.
    loaded: Vec<TopicPartition>,
    results: Vec<(Ticket, WriteResult)>,
    budget: Budget,
    /// For the records that are still here. Those in a batch have its permit.
    held_weight: usize,
    permit: Permit,
}

impl Outbox {
    pub(crate) fn new(
        services: &Arc<Services>,
        budget: &Budget,
        writer: Writer,
        owner: Recipient<ProducerEvent>,
    ) -> Self {
        Self {
            services: Arc::clone(services),
            owner,
            writer,
            routes: BTreeMap::new(),
            lanes: BTreeMap::new(),
            loaded: Vec::new(),
            results: Vec::new(),
            budget: budget.clone(),
            held_weight: 0,
            permit: budget.permit(0),
        }
    }

    pub(crate) fn push(&mut self, ticket: Ticket, addressed: Addressed, now: Instant) {
        let Addressed { topic, partition, record } = addressed;
        self.held_weight += record.weight();
        self.route(&topic).push(ticket, partition, record);
        self.place(&topic, now);
    }

    /// Asks about `topic`, unless that is under way. The owner gets [`ProducerEvent::LookedUp`].
    pub(crate) fn look_up(&mut self, topic: &Topic) {
        if self.route(topic).begin_look_up() {
            let create = self.writer == Writer::DeadLetters;
            let request = ProducerRequest::look_up(topic, create, self.owner.clone());
            self.services.producers.request(request);
        }
    }

    pub(crate) fn handle(&mut self, event: ProducerEvent) {
        match event {
            ProducerEvent::LookedUp(topic, found) => {
                self.route(&topic).end_look_up(found, Instant::now());
                self.place(&topic, Instant::now());
                // A relay can name topics that fail far faster than a sweep would forget them.
                if self.routes.len() > ROUTES_KEPT && self.route(&topic).leads_nowhere() {
                    self.routes.remove(&topic);
                }
            }
            ProducerEvent::Acquired(partition, producer) => {
                let Some(lane) = self.lanes.get_mut(&partition) else { return };
                (lane.producer, lane.is_acquiring) = (producer, false);
                if lane.producer.is_some() {
                    return self.loaded.push(partition);
                }
                let error = WriteError::not_written(supervisor_failed());
                self.results.extend(lane.tickets.drain(..).map(|it| (it, Err(Arc::clone(&error)))));
                self.held_weight -= std::mem::take(&mut lane.weight);
                lane.records.clear();
            }
            ProducerEvent::Produced { partition, tickets, results } => {
                if let Some(lane) = self.lanes.get_mut(&partition) {
                    lane.batches_in_flight -= 1;
                    self.loaded.extend((!lane.records.is_empty()).then(|| partition.clone()));
                }
                let lost = || Err(WriteError::unknown(&partition, "its producer failed"));
                let results = results.into_iter().chain(std::iter::repeat_with(lost));
                self.results.extend(tickets.into_iter().zip(results));
            }
        }
    }

    /// Sends one batch to each partition that has records, and returns the results so far.
    pub(crate) fn flush(&mut self) -> Vec<(Ticket, WriteResult)> {
        if self.writer == Writer::Bridge && self.results.iter().any(|(_, result)| result.is_err()) {
            self.drop_waiting();
        }
        for partition in std::mem::take(&mut self.loaded) {
            self.send_batch(partition);
        }
        self.permit.resize(self.held_weight);
        std::mem::take(&mut self.results)
    }

    /// Whether no record waits here, or for its result.
    pub(crate) fn is_idle(&self) -> bool {
        self.held_weight == 0
            && self.results.is_empty()
            && self.lanes.values().all(|lane| lane.batches_in_flight == 0)
    }

    /// The partitions that have been written to lately.
    pub(crate) fn partitions(&self) -> Vec<TopicPartition> {
        self.lanes.keys().cloned().collect()
    }

    pub(crate) fn sweep_interval(&self) -> Duration {
        self.services.settings.limits.producer_idle / 2
    }

    /// Lets go of what has not been used since the last sweep. A producer that everyone has let
    /// go of stops.
    pub(crate) fn sweep(&mut self) {
        self.lanes.retain(|_, lane| {
            // A batch can be caught in the mailbox of a producer as it fails. Letting go of the
            // address frees that mailbox, and the batch is then reported as unknown.
            lane.producer.take_if(|producer| !producer.produce.connected());
            std::mem::take(&mut lane.was_used) || lane.batches_in_flight > 0 || lane.is_acquiring
        });
        let has_many = self.routes.len() > ROUTES_KEPT;
        self.routes.retain(|_, route| route.sweep() || !has_many);
    }

    fn drop_waiting(&mut self) {
        self.routes.values_mut().for_each(Route::drop_waiting);
        for lane in self.lanes.values_mut() {
            (lane.tickets, lane.records, lane.weight) = Default::default();
        }
        self.held_weight = 0;
    }

    fn route(&mut self, topic: &Topic) -> &mut Route {
        let policies = &self.services.settings.policies;
        self.routes.entry(topic.clone()).or_insert_with(|| Route::new(policies.of(topic).spread))
    }

    /// Moves a topic's records to their lanes, or fails them, as far as its route allows.
    fn place(&mut self, topic: &Topic, now: Instant) {
        let Some(route) = self.routes.get_mut(topic) else { return };
        while let Some((ticket, record, place)) = route.next(topic, now) {
            match place {
                Ok(partition) => {
                    let lane = self.lanes.entry(partition.clone()).or_default();
                    self.loaded.extend(lane.records.is_empty().then_some(partition));
                    lane.was_used = true;
                    lane.weight += record.weight();
                    lane.tickets.push(ticket);
                    lane.records.push(record);
                }
                Err(reason) => {
                    self.held_weight -= record.weight();
                    self.results.push((ticket, Err(WriteError::not_written(reason))));
                }
            }
        }
        if route.needs_look_up(now) {
            self.look_up(topic);
        }
    }

    fn send_batch(&mut self, partition: TopicPartition) {
        let Some(lane) = self.lanes.get_mut(&partition).filter(|it| !it.records.is_empty()) else {
            return;
        };
        if self.writer == Writer::Bridge && lane.batches_in_flight > 0 {
            return;
        }
        match lane.producer.as_ref().filter(|producer| producer.produce.connected()) {
            Some(producer) => {
                let (tickets, weight) =
                    (std::mem::take(&mut lane.tickets), std::mem::take(&mut lane.weight));
                let unknown = ProducerEvent::Produced { partition, tickets, results: Vec::new() };
                lane.batches_in_flight += 1;
                self.held_weight -= weight;
                producer.produce.do_send(Produce {
                    records: std::mem::take(&mut lane.records),
                    weight,
                    permit: self.budget.permit(weight),
                    reply: Reply::new(self.owner.clone(), unknown),
                });
            }
            None if lane.is_acquiring => {}
            None => {
                lane.is_acquiring = true;
                let reply = Reply::new(
                    self.owner.clone(),
                    ProducerEvent::Acquired(partition.clone(), None),
                );
                let arbiter = Arbiter::current();
                self.services.producers.request(ProducerRequest::Acquire {
                    partition,
                    arbiter,
                    reply,
                });
            }
        }
    }
}
