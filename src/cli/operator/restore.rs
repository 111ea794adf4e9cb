//! Finds the record that a dead letter stands for, and where `replay` is to write it.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    hash::{BuildHasher, RandomState},
};

use router_actors::operator::{LogReader, Operator, WriteCheck};
use router_routing::{
    Fetched, OwnTopic, Placement, Policies, Record, Topic, TopicPartition, dead_letter,
};

use crate::cli::warn;

pub(super) enum Restored {
    Record(TopicPartition, Record),
    /// Another letter of this run was for the same record, as when two groups have refused it.
    Repeat,
    /// The letter cannot be replayed, for this reason.
    Unfit(String),
}

pub(super) struct Restorer<'a> {
    kafka: &'a Operator,
    policies: &'a Policies,
    letters: &'a Topic,
    to: Option<&'a Topic>,
    pub(super) check: WriteCheck,
    /// The number of partitions of each topic to write to, or why nothing can go there.
    targets: BTreeMap<Topic, Result<i32, String>>,
    /// Readers of the original topics, for dead letters that only point to a large record.
    origins: BTreeMap<Topic, LogReader>,
    /// The original partition and offset of each record seen, and a hash of its content, since a
    /// recreated topic reuses offsets.
    seen: HashSet<(TopicPartition, i64, u64)>,
    hasher: RandomState,
}

impl<'a> Restorer<'a> {
    pub(super) fn new(
        kafka: &'a Operator,
        policies: &'a Policies,
        letters: &'a Topic,
        to: Option<&'a Topic>,
    ) -> Result<Self, String> {
        let mut restorer = Self {
            kafka,
            policies,
            letters,
            to,
            check: kafka.write_check()?,
            targets: BTreeMap::new(),
            origins: BTreeMap::new(),
            seen: HashSet::new(),
            hasher: RandomState::new(),
        };
        to.into_iter().try_for_each(|topic| restorer.count_partitions(topic)?.map(drop))?;
        Ok(restorer)
    }

    /// Decides what to write for a dead letter. An `Err` is a failure of Kafka, and
    /// ends the command.
    pub(super) fn restore(&mut self, letter: Fetched) -> Result<Restored, String> {
        let unfit = |why: &str| Ok(Restored::Unfit(why.to_owned()));
        let origin = dead_letter::place_of_origin(&letter);
        let Some(topic) = self.to.or(origin.as_ref().map(|(it, _)| &it.topic)) else {
            return unfit("it does not say where it came from: add --to");
        };
        let count = match self.count_partitions(topic)? {
            Ok(count) => count,
            Err(why) => return unfit(&why),
        };
        let read_from = letter.partition.index;
        let original = match &origin {
            _ if !dead_letter::is_pointer(&letter.record) => Some(letter),
            Some((partition, offset)) => self.original(partition, *offset, letter.timestamp)?,
            None => None,
        };
        // The record gets a new timestamp, so its time to live starts again.
        let Some(original) = original.map(|it| Fetched { timestamp: None, ..it }) else {
            return unfit("it only points to a large record, which Kafka no longer has");
        };
        let unix_ms = jiff::Timestamp::now().as_millisecond();
        if self.policies.of(topic).format.is_expired(&original, unix_ms) {
            return unfit("its expiry time has passed, so its receivers would drop it");
        }
        let record = dead_letter::without_marks(original.record);
        // The original partition keeps the record with others of its key, whichever
        // partitioner was used.
        let partition = topic.at(match (&origin, Placement::by_key(record.key.as_deref())) {
            (Some((own, _)), _) if own.topic == *topic && (0..count).contains(&own.index) => {
                own.index
            }
            (_, Placement::Hash(hash)) => (hash % count.cast_unsigned()).cast_signed(),
            _ => read_from % count,
        });
        if let Err(why) = self.check.record(&partition, &record) {
            return unfit(&why);
        }
        let content = self.hasher.hash_one((&record.key, &record.value));
        match origin.is_none_or(|(own, offset)| self.seen.insert((own, offset, content))) {
            true => Ok(Restored::Record(partition, record)),
            false => Ok(Restored::Repeat),
        }
    }

    /// The topic's number of partitions. The inner error says why nothing may be
    /// written to the topic.
    fn count_partitions(&mut self, topic: &Topic) -> Result<Result<i32, String>, String> {
        if topic == self.letters || topic.is_internal() || OwnTopic::of(topic).is_some() {
            return Ok(Err(format!("nothing is replayed into {topic}")));
        }
        if !self.targets.contains_key(topic) {
            self.targets.insert(topic.clone(), self.check.topic(topic)?);
            if self.check.is_compacted(topic) {
                warn(&format!(
                    "{topic} is compacted: a replayed record replaces a newer one of its key"
                ));
            }
        }
        Ok(self.targets[topic].clone())
    }

    /// Reads the record that a dead letter points to. A record newer than the letter belongs to a
    /// recreated topic, and is ignored.
    fn original(
        &mut self,
        partition: &TopicPartition,
        offset: i64,
        refused_at: Option<i64>,
    ) -> Result<Option<Fetched>, String> {
        if !self
            .kafka
            .extents(&partition.topic)?
            .get(partition)
            .is_some_and(|it| it.contains(&offset))
        {
            return Ok(None);
        }
        let reader = match self.origins.entry(partition.topic.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(self.kafka.reader(&partition.topic)?),
        };
        reader.seek(partition.index, offset..offset + 1)?;
        Ok(reader.read()?.filter(|it| it.timestamp <= refused_at))
    }
}
