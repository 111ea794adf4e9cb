//! An actor's records on their way to partition producers, in order and in batches.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Recipient;
use actix_rt::Arbiter;
use router_protocol::{CloseReason, Condition};
use router_routing::{Addressed, Partitioner, Record, Topic, TopicPartition};

use crate::{
    budget::{Budget, Permit},
    messages::{
        Produce, ProducerEvent, ProducerHandle, ProducerRequest, Reply, Ticket, WriteError,
        WriteResult,
    },
    services::Services,
};

/// How long a topic's number of partitions is used before it is asked for again.
const ROUTE_FRESHNESS: Duration = Duration::from_secs(10);

/// What is known of a topic.
struct Route {
    partitions: Option<Result<i32, CloseReason>>,
    /// Records that came before the last look-up began may fail by its answer. Later ones need a
    /// new one, since the topic or partition may have been created in between.
    answer_covers: u64,
    /// What the look-up that is under way will cover.
    look_up_covers: Option<u64>,
    asked_at: Instant,
    partitioner: Partitioner,
    was_used: bool,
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
    creates_topics: bool,
    routes: BTreeMap<Topic, Route>,
    lanes: BTreeMap<TopicPartition, Lane>,
    /// Records behind one whose topic is being looked up. None overtakes, so order is kept.
    unplaced: VecDeque<(Ticket, Addressed)>,
    /// The number of records that have left `unplaced`.
    placed: u64,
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
        creates_topics: bool,
        owner: Recipient<ProducerEvent>,
    ) -> Self {
        Self {
            services: Arc::clone(services),
            owner,
            creates_topics,
            routes: BTreeMap::new(),
            lanes: BTreeMap::new(),
            unplaced: VecDeque::new(),
            placed: 0,
            loaded: Vec::new(),
            results: Vec::new(),
            budget: budget.clone(),
            held_weight: 0,
            permit: budget.permit(0),
        }
    }

    pub(crate) fn push(&mut self, ticket: Ticket, addressed: Addressed) {
        self.held_weight += addressed.record.weight();
        let unknown =
            (!self.routes.contains_key(&addressed.topic)).then(|| addressed.topic.clone());
        self.unplaced.push_back((ticket, addressed));
        // Now and not in its turn, so that the look-ups of a relay's topics run side by side.
        if let Some(topic) = unknown {
            self.look_up(&topic);
        }
    }

    /// Asks about `topic`, unless that is under way. The owner gets [`ProducerEvent::LookedUp`].
    pub(crate) fn look_up(&mut self, topic: &Topic) {
        let route = self.routes.entry(topic.clone()).or_insert_with(|| {
            let spread = self.services.settings.policies.of(topic).spread;
            Route {
                partitions: None,
                answer_covers: 0,
                look_up_covers: None,
                asked_at: Instant::now(),
                partitioner: Partitioner::new(spread, fastrand::u32(..)),
                was_used: true,
            }
        });
        if route.look_up_covers.is_some() {
            return;
        }
        route.look_up_covers = Some(self.placed + self.unplaced.len() as u64);
        route.asked_at = Instant::now();
        let lost = ProducerEvent::LookedUp(topic.clone(), Err(supervisor_failed()));
        let (reply, create) = (Reply::new(self.owner.clone(), lost), self.creates_topics);
        self.services.producers.request(ProducerRequest::LookUp {
            topic: topic.clone(),
            create,
            reply,
        });
    }

    pub(crate) fn handle(&mut self, event: ProducerEvent) {
        match event {
            ProducerEvent::LookedUp(topic, found) => {
                let Some(route) = self.routes.get_mut(&topic) else { return };
                route.answer_covers = route.look_up_covers.take().unwrap_or_default();
                // In an outage the last count stands, and its records wait for Kafka to return.
                let is_outage =
                    found.as_ref().is_err_and(|it| it.condition != Condition::NOT_FOUND);
                if !(is_outage && matches!(route.partitions, Some(Ok(_)))) {
                    route.partitions = Some(found);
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
                }
                let lost = || Err(WriteError::unknown(&partition, "its producer failed"));
                let results = results.into_iter().chain(std::iter::repeat_with(lost));
                self.results.extend(tickets.into_iter().zip(results));
            }
        }
    }

    /// Sends one batch to each partition that has records, and returns the results so far.
    pub(crate) fn flush(&mut self) -> Vec<(Ticket, WriteResult)> {
        let now = Instant::now();
        while self.place_next(now) {}
        for partition in std::mem::take(&mut self.loaded) {
            self.send_batch(partition);
        }
        self.permit.resize(self.held_weight);
        std::mem::take(&mut self.results)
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
        if self.unplaced.is_empty() {
            self.unplaced.shrink_to_fit();
            self.routes
                .retain(|_, it| std::mem::take(&mut it.was_used) || it.look_up_covers.is_some());
        }
    }

    /// Moves the oldest record to its lane, or fails it. False if it must wait.
    fn place_next(&mut self, now: Instant) -> bool {
        let Some((_, next)) = self.unplaced.front() else { return false };
        let Some(route) = self.routes.get_mut(&next.topic) else { return false };
        route.was_used = true;
        let place = match (&route.partitions, next.partition) {
            (None, _) => return false,
            (Some(Err(reason)), _) => Err(reason.clone()),
            (&Some(Ok(count)), Some(wanted)) => next.topic.partition(wanted, count),
            (&Some(Ok(count)), None) => {
                Ok(next.topic.at(route.partitioner.choose(&next.record, count)))
            }
        };
        let must_ask = place.is_err() && self.placed >= route.answer_covers;
        if must_ask || (route.look_up_covers.is_none() && now > route.asked_at + ROUTE_FRESHNESS) {
            self.look_up(&next.topic.clone());
        }
        let Some((ticket, Addressed { record, .. })) = self.unplaced.pop_front_if(|_| !must_ask)
        else {
            return false;
        };
        self.placed += 1;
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
        true
    }

    fn send_batch(&mut self, partition: TopicPartition) {
        let Some(lane) = self.lanes.get_mut(&partition).filter(|it| !it.records.is_empty()) else {
            return;
        };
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

fn supervisor_failed() -> CloseReason {
    Condition::INTERNAL_ERROR.because("the router's producer supervisor failed; try again")
}
