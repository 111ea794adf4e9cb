//! The `groups` command.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use clap::{Args, Subcommand};
use router_actors::{
    direct::Extents,
    operator::{LogReader, MemberDescription, Operator},
};
use router_protocol::quoted;
use router_routing::{StoredCommit, StoredCommits, Topic, TopicPartition, names::QUEUE_GROUPS};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::{
    GroupName, KafkaOption, or_dash, print_line, print_table, readable_and_whole_extents,
    reset::Reset, start_of, time_of,
};
use crate::{
    Error,
    cli::{message_text::insert_bytes, warn},
    terminal::counted,
};

#[derive(Debug, Args)]
pub(in crate::cli) struct Groups {
    /// Show this group's members and partitions. That of queue NAME is amqp.queue.NAME
    #[arg(value_parser = GroupName::new())]
    group: Option<String>,
    /// Print one JSON object for each group
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    kafka: KafkaOption,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(Debug, Subcommand)]
enum Change {
    /// Move the commits of a group that has no members
    Reset(Reset),
}

#[derive(Serialize)]
struct GroupView {
    group: String,
    state: String,
    lag: i64,
    members: Vec<MemberView>,
    partitions: Vec<PartitionView>,
}

#[derive(Serialize)]
struct MemberView {
    id: String,
    client_id: String,
    host: String,
    partitions: usize,
}

#[derive(Serialize)]
struct PartitionView {
    topic: String,
    partition: i32,
    commit: Option<i64>,
    end: i64,
    /// The offsets that the group has not finished. `None` without a commit.
    lag: Option<i64>,
    member: Option<String>,
    held_by: Option<RecordView>,
}

/// The first record that a group has not finished.
#[derive(Serialize)]
struct RecordView {
    offset: i64,
    timestamp: Option<String>,
    delivery_count: u32,
    /// The record's key, if it has one, under `key` or `key_base64`.
    #[serde(flatten)]
    key: Map<String, Json>,
}

impl Groups {
    pub(in crate::cli) fn run(self) -> Result<(), Error> {
        if self.change.is_some() && self.group.is_some() {
            return Err(Error::Config("write: groups reset GROUP".to_owned()));
        }
        let (kafka, _) = self.kafka.connect()?;
        match &self.change {
            Some(Change::Reset(reset)) => reset.run(&kafka),
            None => self.show(&kafka),
        }
        .map_err(Error::Failed)
    }

    fn show(&self, kafka: &Operator) -> Result<(), String> {
        let mut names =
            self.group.clone().map_or_else(|| kafka.group_names(), |it| Ok(vec![it]))?;
        names.sort();
        let mut survey = Survey { kafka, topics: BTreeMap::new(), reader: None };
        let (mut groups, mut failures) = (Vec::new(), 0);
        for name in names {
            match survey.group(name) {
                Ok(group) => groups.push(group),
                Err(why) if self.group.is_some() => return Err(why),
                Err(why) => {
                    warn(&why);
                    failures += 1;
                }
            }
        }
        match &groups[..] {
            [only]
                if self.group.is_some()
                    && only.members.is_empty()
                    && only.partitions.is_empty() =>
            {
                let hint = match only.group.starts_with(QUEUE_GROUPS) {
                    true => String::new(),
                    false => format!("; the group of queue://NAME is {QUEUE_GROUPS}NAME"),
                };
                Err(format!("group {} has no members and no commits{hint}", quoted(&only.group)))
            }
            all if self.json => {
                all.iter().try_for_each(|it| print_line(&serde_json::json!(it).to_string()))
            }
            [only] if self.group.is_some() => print_group(only),
            all => print_overview(all),
        }?;
        match failures {
            0 => Ok(()),
            count => Err(format!("{} left out", counted(count, "group"))),
        }
    }
}

/// Builds the views of groups. It asks Kafka about each topic once, however many groups read it.
struct Survey<'a> {
    kafka: &'a Operator,
    /// Each topic's offset ranges: first up to any open transaction, then up to the end of the log.
    topics: BTreeMap<Topic, [Extents; 2]>,
    /// The reader of the latest topic. Only one reader is kept, because each has
    /// threads of its own.
    reader: Option<(Topic, LogReader)>,
}

impl Survey<'_> {
    fn group(&mut self, group: String) -> Result<GroupView, String> {
        let (found, commits) = (self.kafka.describe(&group)?, self.kafka.all_commits(&group)?);
        let owners = BTreeMap::from_iter(
            found
                .members
                .iter()
                .flat_map(|member| member.partitions.iter().map(|it| (it, &member.id))),
        );
        let places = commits.keys().chain(owners.keys().copied());
        let mut partitions = Vec::new();
        for topic in BTreeSet::from_iter(places.map(|it| &it.topic)) {
            let [readable, whole] = self.extents(topic, &commits)?;
            for (partition, log) in whole {
                let commit = commits.get(&partition);
                let backlog = |commit: &StoredCommit| {
                    let offset = start_of(&group, &partition, commit.offset, &log);
                    let commit = StoredCommit { offset, note: commit.note.clone() };
                    let readable_end = readable.get(&partition).map_or(log.end, |it| it.end);
                    self.backlog(&partition, &commit, &log, readable_end)
                };
                let (lag, held_by) = commit.map(backlog).unzip();
                partitions.push(PartitionView {
                    topic: topic.to_string(),
                    partition: partition.index,
                    commit: commit.map(|it| it.offset),
                    end: log.end,
                    lag,
                    member: owners.get(&partition).map(|&it| it.clone()),
                    held_by: held_by.flatten(),
                });
            }
        }
        let member = |MemberDescription { id, client_id, host, partitions }| MemberView {
            id,
            client_id,
            host,
            partitions: partitions.len(),
        };
        let lag = partitions.iter().filter_map(|it| it.lag).sum();
        let members = found.members.into_iter().map(member).collect();
        Ok(GroupView { group, state: found.state, lag, members, partitions })
    }

    /// The topic's entry in `topics`. Kafka is asked again if a commit lies past the
    /// cached end offsets.
    fn extents(&mut self, topic: &Topic, commits: &StoredCommits) -> Result<[Extents; 2], String> {
        let is_past = |(partition, log): (_, &Range<i64>)| {
            commits.get(partition).is_some_and(|it: &StoredCommit| it.offset > log.end)
        };
        if self.topics.get(topic).is_none_or(|[_, whole]| whole.iter().any(is_past)) {
            self.topics.insert(topic.clone(), readable_and_whole_extents(self.kafka, topic)?);
        }
        Ok(self.topics[topic].clone())
    }

    /// The lag, and the first unfinished record. Transaction markers before that record
    /// are not counted.
    fn backlog(
        &mut self,
        partition: &TopicPartition,
        commit: &StoredCommit,
        log: &Range<i64>,
        readable_end: i64,
    ) -> (i64, Option<RecordView>) {
        let first = self
            .first_unfinished(partition, commit, &(log.start..readable_end))
            .inspect_err(|why| warn(why));
        let start = match &first {
            Ok(first) => first.as_ref().map_or(readable_end, |it| it.offset),
            Err(_) => log.start,
        };
        let lag = commit.count_unfinished(&(start..log.end));
        (lag, first.ok().flatten())
    }

    fn first_unfinished(
        &mut self,
        partition: &TopicPartition,
        commit: &StoredCommit,
        log: &Range<i64>,
    ) -> Result<Option<RecordView>, String> {
        for run in commit.unfinished(log) {
            let (_, reader) = match &mut self.reader {
                Some(open) if open.0 == partition.topic => open,
                other => {
                    other.insert((partition.topic.clone(), self.kafka.reader(&partition.topic)?))
                }
            };
            reader.seek(partition.index, run)?;
            if let Some(fetched) = reader.read()? {
                let (offset, mut key) = (fetched.offset, Map::new());
                fetched.record.key.iter().for_each(|it| insert_bytes(&mut key, "key", it));
                let (timestamp, delivery_count) =
                    (time_of(fetched.timestamp), commit.deliveries(offset));
                return Ok(Some(RecordView { offset, timestamp, delivery_count, key }));
            }
        }
        Ok(None)
    }
}

fn print_overview(groups: &[GroupView]) -> Result<(), String> {
    let row = |group: &GroupView| {
        let topics = BTreeSet::from_iter(group.partitions.iter().map(|it| &*it.topic));
        let held = group.partitions.iter().filter_map(|it| Some((it.held_by.as_ref()?, it)));
        let oldest = held.min_by_key(|(record, _)| &record.timestamp).map(|(record, at)| {
            let time = or_dash(record.timestamp.as_ref());
            format!("{}[{}] offset {}, from {time}", at.topic, at.partition, record.offset)
        });
        [
            group.group.clone(),
            group.state.clone(),
            group.members.len().to_string(),
            Vec::from_iter(topics).join(","),
            group.lag.to_string(),
            or_dash(oldest),
        ]
    };
    print_table(
        ["GROUP", "STATE", "MEMBERS", "TOPICS", "LAG", "OLDEST UNFINISHED"],
        groups.iter().map(row),
    )
}

fn print_group(
    GroupView { group, state, lag, members, partitions }: &GroupView,
) -> Result<(), String> {
    print_line(&format!("Group {} is {state}, with a lag of {lag}.\n", quoted(group)))?;
    let number = |id: &String| Some(members.iter().position(|it| it.id == *id)? + 1);
    if !members.is_empty() {
        let row = |MemberView { id, client_id, host, partitions }: &MemberView| {
            [
                or_dash(number(id)),
                client_id.clone(),
                host.clone(),
                partitions.to_string(),
                id.clone(),
            ]
        };
        print_table(["MEMBER", "CLIENT", "HOST", "PARTITIONS", "ID"], members.iter().map(row))?;
        print_line("")?;
    }
    let row = |it: &PartitionView| {
        let record = it.held_by.as_ref();
        [
            format!("{}[{}]", it.topic, it.partition),
            or_dash(it.member.as_ref().and_then(number)),
            or_dash(it.commit),
            it.end.to_string(),
            or_dash(it.lag),
            or_dash(record.map(|it| it.offset)),
            or_dash(record.and_then(|it| it.timestamp.as_ref())),
            or_dash(record.map(|it| it.delivery_count)),
            or_dash(record.and_then(|it| it.key.values().next()?.as_str())),
        ]
    };
    let heads =
        ["PARTITION", "MEMBER", "COMMIT", "END", "LAG", "HELD BY", "WRITTEN", "FAILED", "KEY"];
    print_table(heads, partitions.iter().map(row))
}
