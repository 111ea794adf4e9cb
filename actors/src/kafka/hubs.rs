//! Asks Kafka what Event Hubs clients want to know of a topic.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex},
    time::Instant,
};

use actix::{Actor, Context, Handler};
use router_protocol::{CloseReason, Condition};
use router_routing::{LastEvent, Start, Topic, TopicId, TopicPartition, names::KAFKA_SUBSCRIBE};
use tokio::{
    sync::{Semaphore, oneshot},
    task::spawn_blocking,
};

use super::{
    ATTACH_TIMEOUT, KafkaServices,
    client::{GrouplessConsumer, Polled, QueryError},
    consumer::retry,
};
use crate::{
    messages::{ProducerEvent, ProducerRequest},
    runtime::lock,
};

/// How many Event Hubs queries run at once. Each takes a thread, and some take a consumer.
const QUESTIONS_AT_ONCE: usize = 4;

/// How many offsets back from a partition's end to search for its last record, past transaction
/// markers and aborted records. Each try reaches `STEP_FACTOR` times as far as the last.
const FARTHEST_BACK: i64 = 100_000;
const STEP_FACTOR: i64 = 10;

const POLL_MS: i32 = 50;

const LAST_EVENTS_KEPT: usize = 10_000;

/// A cache, by partition and end offset, of the topic's id and the last event before that offset.
type LastEvents = HashMap<(TopicPartition, i64), (Option<TopicId>, Option<LastEvent>)>;

pub(super) struct HubQuestions {
    turns: Arc<Semaphore>,
    last_events: Mutex<LastEvents>,
}

impl Default for HubQuestions {
    fn default() -> Self {
        Self { turns: Arc::new(Semaphore::new(QUESTIONS_AT_ONCE)), last_events: Mutex::default() }
    }
}

impl KafkaServices {
    /// A hub's number of partitions. Asking about a misspelt hub must not create it, so a topic is
    /// created only in the embedded Kafka, which has no other way to make one.
    pub(crate) async fn count_partitions(
        self: &Arc<Self>,
        topic: &Topic,
    ) -> Result<i32, CloseReason> {
        let missing = || Condition::NOT_FOUND.because(format!("topic {topic} does not exist"));
        if self.settings.is_embedded() {
            let (report, found) = oneshot::channel();
            self.producers.request(ProducerRequest::look_up(
                topic,
                false,
                LookUp(Some(report)).start().recipient(),
            ));
            return found.await.unwrap_or_else(|_| Err(missing()));
        }
        let leaders = self
            .ask(topic, |kafka, topic, deadline| {
                kafka.lag_client.ask(|it| it.leaders(topic, deadline))
            })
            .await?;
        Some(leaders.len() as i32).filter(|&it| it > 0).ok_or_else(missing)
    }

    /// The offsets that a partition holds.
    pub(crate) async fn offsets_of(
        self: &Arc<Self>,
        topic: &Topic,
        index: i32,
    ) -> Result<Range<i64>, CloseReason> {
        self.ask(topic, move |kafka, topic, deadline| {
            let partition = [topic.at(index)];
            // Refresh the topic's id, so that the lag client notices a topic that was recreated.
            kafka.lag_client.topic_ids(
                std::slice::from_ref(topic),
                std::time::Duration::ZERO,
                deadline,
            )?;
            let at = |start| {
                let found =
                    kafka.lag_client.ask(|it| it.offsets_at(&partition, start, deadline))?;
                found.into_values().next().ok_or(QueryError::Unanswered)
            };
            Ok(at(Start::Earliest)?..at(Start::Latest)?)
        })
        .await
    }

    /// The partition's last event among `offsets`, or `None` if they hold no record.
    pub(crate) async fn last_event(
        self: &Arc<Self>,
        topic: &Topic,
        index: i32,
        offsets: Range<i64>,
    ) -> Result<Option<LastEvent>, CloseReason> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let find = move |kafka: &Self, topic: &Topic, deadline| {
            let place = (topic.at(index), offsets.end);
            let id = kafka.lag_client.last_topic_ids(std::slice::from_ref(topic)).remove(topic);
            if let Some(&(_, last)) =
                lock(&kafka.hubs.last_events).get(&place).filter(|(of, _)| *of == id)
            {
                return Ok(Ok(last));
            }
            Ok(kafka.read_last_event(&place.0, offsets.clone(), deadline).inspect(|&last| {
                let mut known = lock(&kafka.hubs.last_events);
                if known.len() == LAST_EVENTS_KEPT {
                    known.clear();
                }
                known.insert(place.clone(), (id, last));
            }))
        };
        self.ask(topic, find).await?
    }

    async fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        topic: &Topic,
        question: impl Fn(&Self, &Topic, Instant) -> Result<T, QueryError> + Send + 'static,
    ) -> Result<T, CloseReason> {
        // The wait for a permit counts toward the deadline, so in an outage the queue empties
        // quickly.
        let (kafka, name, deadline) =
            (Arc::clone(self), topic.clone(), Instant::now() + ATTACH_TIMEOUT);
        let turn = Arc::clone(&self.hubs.turns).acquire_owned().await;
        let answer = spawn_blocking(move || {
            (retry(deadline, || question(&kafka, &name, deadline)), drop(turn)).0
        })
        .await;
        let answer = answer.unwrap_or_else(|panic| Err(QueryError::Other(panic.to_string())));
        answer.map_err(|error| error.topic_refusal(KAFKA_SUBSCRIBE, topic))
    }

    /// Blocks. Fetches the last record with a new consumer, since Kafka gives a record's timestamp
    /// only with the record.
    fn read_last_event(
        &self,
        partition: &TopicPartition,
        offsets: Range<i64>,
        deadline: Instant,
    ) -> Result<Option<LastEvent>, CloseReason> {
        let mut properties = self.settings.groupless();
        // The end of a partition is reported only by a fetch that finds nothing.
        properties.set("fetch.wait.max.ms", "1");
        let mut consumer =
            GrouplessConsumer::new(properties, partition.topic.clone(), Arc::new(|| {}))?;
        let (mut last, mut back) = (None, 1);
        loop {
            let from = offsets.start.max(offsets.end - back);
            consumer.read_from(partition.index, from)?;
            while last.is_none_or(|it: LastEvent| it.offset + 1 < offsets.end) {
                match consumer.poll(POLL_MS)? {
                    _ if Instant::now() > deadline => {
                        return Err(
                            QueryError::Unanswered.topic_refusal(KAFKA_SUBSCRIBE, &partition.topic)
                        );
                    }
                    None => {}
                    Some(Polled::Record(it)) if it.offset < offsets.end => {
                        last = Some(LastEvent::of(&it))
                    }
                    Some(_) => break,
                }
            }
            back *= STEP_FACTOR;
            if last.is_some() || from == offsets.start || back > FARTHEST_BACK {
                return Ok(last);
            }
        }
    }
}

/// A one-off actor that passes on the producer supervisor's answer. It stops once nobody has its
/// address.
struct LookUp(Option<oneshot::Sender<Result<i32, CloseReason>>>);

impl Actor for LookUp {
    type Context = Context<Self>;
}

impl Handler<ProducerEvent> for LookUp {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, _: &mut Context<Self>) {
        if let (ProducerEvent::LookedUp(_, found), Some(report)) = (event, self.0.take()) {
            // The caller may have stopped waiting.
            drop(report.send(found));
        }
    }
}
