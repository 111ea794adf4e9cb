//! The compacted topic that holds every subscription, and an in-memory cache of it. All calls
//! block.

use std::{
    collections::HashMap,
    slice,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytes::Bytes;
use router_protocol::{CloseReason, Condition, quoted};
use router_routing::{
    OwnTopic, Start, StoredSubscription, Topic, TopicIds,
    names::{ERROR_TO_KAFKA, KAFKA_SUBSCRIBE},
};

use crate::{
    kafka::{
        ATTACH_TIMEOUT, KafkaServices,
        client::{GrouplessConsumer, Polled, QueryError, changes},
        consumer::preflight,
    },
    runtime::lock,
};

/// How long the cache is kept. Compaction removes a tombstone after a day, so an old cache could
/// miss a deletion.
const MAX_AGE: Duration = Duration::from_secs(3600);

const POLL_MS: i32 = 100;

#[derive(Default)]
pub(super) struct Table(Mutex<Option<Cache>>);

struct Cache {
    values: HashMap<Vec<u8>, Bytes>,
    read_to: i64,
    ids: TopicIds,
    since: Instant,
}

fn topic() -> &'static Topic {
    OwnTopic::Subscriptions.topic()
}

impl Table {
    /// The subscription as Kafka has it now, whichever copy of the router has written it.
    pub(super) fn find(
        &self,
        kafka: &KafkaServices,
        group: &str,
        timeout: Duration,
    ) -> Result<Option<StoredSubscription>, CloseReason> {
        let deadline = Instant::now() + timeout;
        let Some((ids, end)) = end_of_log(kafka, deadline)? else { return Ok(None) };
        let mut picture = lock(&self.0);
        picture.take_if(|it| it.ids != ids || it.since.elapsed() > MAX_AGE);
        if picture.is_none() {
            check_compaction(kafka, deadline)?;
        }
        let empty = || Cache { values: HashMap::new(), read_to: 0, ids, since: Instant::now() };
        let picture = picture.get_or_insert_with(empty);
        picture.read_on(kafka, end, deadline)?;
        let value = picture.values.get(group.as_bytes());
        value.map(|it| StoredSubscription::read(it)).transpose().map_err(|why| {
            Condition::PRECONDITION_FAILED.because(format!(
                "what {} has for {} cannot be read: {why}",
                topic(),
                quoted(group)
            ))
        })
    }

    /// Stores a subscription, or deletes it for `None`. The topic is created if it is missing.
    pub(super) fn write(
        &self,
        kafka: &KafkaServices,
        group: &str,
        stored: Option<&StoredSubscription>,
    ) -> Result<(), CloseReason> {
        if end_of_log(kafka, Instant::now() + ATTACH_TIMEOUT)?.is_none() {
            changes::create_topic(kafka.settings.producer(), topic(), ATTACH_TIMEOUT).map_err(
                |why| {
                    Condition::NOT_FOUND.because(format!(
                        "topic {} does not exist, and cannot be created: {why}",
                        topic()
                    ))
                },
            )?;
        }
        let value = stored.map(StoredSubscription::write);
        changes::write_state(
            kafka.settings.producer(),
            topic(),
            group,
            value.as_deref(),
            ATTACH_TIMEOUT,
        )
        .map_err(|error| error.topic_refusal(ERROR_TO_KAFKA, topic()))
    }
}

/// Fails unless the topic is only compacted: a subscription whose record had expired would be
/// recreated, and skip its backlog. Passes if Kafka does not show the router the setting.
fn check_compaction(kafka: &KafkaServices, deadline: Instant) -> Result<(), CloseReason> {
    if kafka.settings.is_embedded() {
        return Ok(());
    }
    let settings =
        kafka.lag_client.ask(|it| it.topic_settings(topic(), deadline)).unwrap_or_default();
    match settings.get("cleanup.policy").filter(|it| *it != "compact") {
        Some(policy) => Err(Condition::PRECONDITION_FAILED.because(format!(
            "topic {} would lose subscriptions with cleanup.policy={policy}: set it to compact",
            topic()
        ))),
        None => Ok(()),
    }
}

/// The topic's id and end offset, or `None` if the topic does not exist.
fn end_of_log(
    kafka: &KafkaServices,
    deadline: Instant,
) -> Result<Option<(TopicIds, i64)>, CloseReason> {
    let ask = || {
        let topics = slice::from_ref(topic());
        let ends = kafka.lag_client.ask(|kafka| {
            kafka.offsets_at(
                &preflight::partitions(kafka, topics, deadline)?,
                Start::Latest,
                deadline,
            )
        })?;
        let Some(&end) = ends.get(&topic().at(0)) else { return Ok(None) };
        Ok(Some((kafka.lag_client.topic_ids(topics, Duration::ZERO, deadline)?, end)))
    };
    preflight::retry(deadline, ask).map_err(|error| error.topic_refusal(KAFKA_SUBSCRIBE, topic()))
}

impl Cache {
    fn read_on(
        &mut self,
        kafka: &KafkaServices,
        end: i64,
        deadline: Instant,
    ) -> Result<(), CloseReason> {
        if self.read_to >= end {
            return Ok(());
        }
        let mut consumer =
            GrouplessConsumer::new(kafka.settings.groupless(), topic().clone(), Arc::new(|| {}))?;
        consumer.read_from(0, self.read_to)?;
        while self.read_to < end {
            match consumer.poll(POLL_MS)? {
                Some(Polled::Record(fetched)) => {
                    let key = fetched.record.key.unwrap_or_default().to_vec();
                    match fetched.record.value {
                        Some(value) => self.values.insert(key, value),
                        None => self.values.remove(&key),
                    };
                    self.read_to = fetched.offset + 1;
                }
                Some(Polled::End(_, offset)) => self.read_to = offset,
                None if Instant::now() < deadline => {}
                None => return Err(QueryError::Unanswered.topic_refusal(KAFKA_SUBSCRIBE, topic())),
            }
        }
        Ok(())
    }
}
