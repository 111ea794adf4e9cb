//! What an operator's commands ask of Kafka. They need no router, and every call here blocks.
//!
//! An error is a sentence for the operator.

mod log_reader;
mod write_check;
mod writer;

use std::{
    collections::BTreeSet,
    slice,
    time::{Duration, Instant},
};

use router_protocol::quoted;
use router_routing::{
    Commit, Offsets, Start, StoredCommits, Topic, TopicId, TopicIds, TopicPartition,
};

pub use self::{log_reader::LogReader, write_check::WriteCheck, writer::AtomicWriter};
pub use super::client::{GroupDescription, MemberDescription};
use super::{
    KafkaClient, KafkaSettings, LagClient,
    client::{Admin, CommitError, QueryError, direct::Extents},
    consumer::preflight::{partitions, retry},
};

/// How long one question waits for Kafka.
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Operator {
    settings: KafkaSettings,
    admin: Admin,
    logs: LagClient,
    /// Uses `read_uncommitted`, and so also sees the records behind an open transaction.
    whole_logs: LagClient,
}

impl Operator {
    pub fn connect(settings: &KafkaSettings) -> Result<Self, String> {
        let (mut settings, servers) = (settings.clone(), settings.servers());
        let admin = Admin::new(settings.lag_client())?;
        admin
            .count_brokers(super::ATTACH_TIMEOUT)
            .map_err(|why| format!("cannot reach Kafka at {servers}: {why}"))?;
        if admin.is_embedded() {
            settings.embed(&servers);
        }
        let mut uncommitted = settings.clone();
        let set = uncommitted.set(KafkaClient::Consumer, "isolation.level", "read_uncommitted");
        set.map_err(|problem| format!("{problem:?}"))?;
        let (logs, whole_logs) = (LagClient::new(settings.clone()), LagClient::new(uncommitted));
        Ok(Self { settings, admin, logs, whole_logs })
    }

    /// The offsets that a receiver can get in each partition. A topic that does not exist has none.
    pub fn extents(&self, topic: &Topic) -> Result<Extents, String> {
        extents(&self.logs, topic)
    }

    /// Like [`Self::extents`], including the offsets that wait behind an open transaction.
    pub fn whole_extents(&self, topic: &Topic) -> Result<Extents, String> {
        extents(&self.whole_logs, topic)
    }

    /// The offset of `start` in each partition. A time after the last record gives the partition's
    /// end.
    pub fn offsets_at(&self, among: &Extents, start: Start) -> Result<Offsets, String> {
        if self.settings.is_embedded() && matches!(start, Start::Time(_)) {
            return Err("the embedded Kafka cannot look up an offset by time".to_owned());
        }
        let all = Vec::from_iter(among.keys().cloned());
        ask("the offsets", |deadline| self.logs.ask(|it| it.offsets_at(&all, start, deadline)))
    }

    pub fn topic_id(&self, topic: &Topic) -> Result<Option<TopicId>, String> {
        Ok(self.topic_ids(slice::from_ref(topic))?.remove(topic))
    }

    fn topic_ids(&self, topics: &[Topic]) -> Result<TopicIds, String> {
        ask("the ids of topics", |deadline| self.logs.topic_ids(topics, TIMEOUT, deadline))
    }

    pub fn group_names(&self) -> Result<Vec<String>, String> {
        if self.settings.is_embedded() {
            return Err("the embedded Kafka cannot list its groups".to_owned());
        }
        ask("the list of groups", |deadline| self.admin.groups(deadline).group_names())
    }

    pub fn describe(&self, group: &str) -> Result<GroupDescription, String> {
        if self.settings.is_embedded() {
            return Err("the embedded Kafka cannot describe a group".to_owned());
        }
        ask(&title(group), |deadline| self.admin.groups(deadline).group(group))
    }

    /// A group's commits in all topics, without those for an earlier topic of the same name.
    pub fn all_commits(&self, group: &str) -> Result<StoredCommits, String> {
        let mut all = ask(&title(group), |deadline| self.admin.groups(deadline).commits(group))?;
        let topics = BTreeSet::from_iter(all.keys().map(|it| it.topic.clone()));
        let ids = self.topic_ids(&Vec::from_iter(topics))?;
        all.retain(|at, commit| !commit.note.is_outdated(ids.get(&at.topic).copied()));
        Ok(all)
    }

    /// A group's commits in some partitions of one topic. Unlike [`Self::all_commits`], this works
    /// with the embedded Kafka.
    pub fn commits(&self, group: &str, among: &Extents) -> Result<StoredCommits, String> {
        // A consumer that is denied its group would only time out. Describing the group fails at
        // once.
        if !self.settings.is_embedded() {
            self.describe(group)?;
        }
        let all = Vec::from_iter(among.keys().cloned());
        let ids = self.topic_ids(&Vec::from_iter(all.first().map(|it| it.topic.clone())))?;
        ask(&title(group), |deadline| {
            Ok(self.logs.visit(group)?.committed(&all, &ids, deadline)?.valid)
        })
    }

    /// Sets a group's commits. Kafka refuses this while the group has members.
    pub fn commit(&self, group: &str, commits: StoredCommits) -> Result<(), String> {
        let commits = Vec::from_iter(commits.into_iter().map(|(at, it)| Commit::of_stored(at, it)));
        let kafka = ask(&title(group), |_| self.logs.visit(group))?;
        kafka.commit(&commits).map_err(|error| match error {
            CommitError::NotAMember(_) => format!("{} has gained a member", title(group)),
            other => format!("Kafka refuses a commit of {}: {}", title(group), other.why()),
        })
    }
}

fn extents(client: &LagClient, topic: &Topic) -> Result<Extents, String> {
    ask(&format!("topic {topic}"), |deadline| {
        client.ask(|kafka| {
            let all = partitions(kafka, slice::from_ref(topic), deadline)?;
            let starts = kafka.offsets_at(&all, Start::Earliest, deadline)?;
            let ends = kafka.offsets_at(&all, Start::Latest, deadline)?;
            let extent = |it: TopicPartition| {
                let (&start, &end) = starts.get(&it).zip(ends.get(&it))?;
                Some((it, start.min(end)..end))
            };
            all.into_iter().map(extent).collect::<Option<_>>().ok_or(QueryError::Unanswered)
        })
    })
}

fn title(group: &str) -> String {
    format!("group {}", quoted(group))
}

fn ask<T>(subject: &str, question: impl Fn(Instant) -> Result<T, QueryError>) -> Result<T, String> {
    let deadline = Instant::now() + TIMEOUT;
    retry(deadline, || question(deadline))
        .map_err(|error| format!("cannot ask Kafka about {subject}: {error}"))
}
