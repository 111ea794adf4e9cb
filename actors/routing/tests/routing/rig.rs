//! A dispatcher with a model of Kafka behind it, on a virtual clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use router_protocol::{Outcome, encoding::Sections};
use router_routing::{
    Allowed, Commit, CommitNote, Dispatcher, EndedBy, FetchChange, Guarantee, LinkKey, LinkLimits,
    MAX_NOTE_BYTES, Memory, Offsets, Policies, Record, Selector, StartOrigin, StartPosition,
    Subscription, Topic, TopicPartition, TopicPolicy,
};

use crate::{fetched, subscription};

pub(crate) fn partition(index: i32) -> TopicPartition {
    Topic::new("t").unwrap().at(index)
}

/// A delivery, as its link saw it.
#[derive(Debug, Clone)]
pub(crate) struct Sent {
    pub(crate) link: LinkKey,
    pub(crate) tag: u64,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) count: i128,
    pub(crate) message: Bytes,
}

pub(crate) fn offsets(sent: &[Sent]) -> Vec<i64> {
    sent.iter().map(|it| it.offset).collect()
}

/// A record of `size` bytes, which the selector `kind = 'k1'` picks if `kind` is 1.
pub(crate) fn record(key: Option<i64>, kind: i64, size: usize) -> Record {
    let headers = [("kind", format!("k{kind}"))].into();
    Record { key: key.map(|it| it.to_string().into()), value: Some(vec![0; size].into()), headers }
}

pub(crate) struct Rig {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) now: Instant,
    pub(crate) unix_ms: i64,
    pub(crate) memory_limit: usize,
    pub(crate) logs: Vec<Vec<Record>>,
    /// The offsets that compaction has removed from every log.
    pub(crate) compacted: BTreeSet<i64>,
    /// The offsets that Kafka was told to fetch from, in order.
    pub(crate) seeks: Vec<i64>,
    /// Where `until=end` stops, for the links that attach from now on.
    pub(crate) ends: Option<Offsets>,
    /// The offset that is fetched next in each partition that is assigned and not paused.
    pub(crate) positions: Offsets,
    pub(crate) commits: BTreeMap<i32, (i64, CommitNote)>,
    /// For each link, its credit and its deliveries so far.
    totals: BTreeMap<LinkKey, (u64, u64)>,
    policies: Arc<Policies>,
    guarantee: Guarantee,
    subscription: Subscription,
}

impl Rig {
    /// Each log has this many records of 1,000 bytes. No partition is assigned yet.
    pub(crate) fn new(
        lengths: &[usize],
        guarantee: Guarantee,
        rules: Vec<(&str, TopicPolicy)>,
    ) -> Self {
        let record = Record { value: Some(vec![b'x'; 1000].into()), ..Record::default() };
        let logs = lengths.iter().map(|&length| vec![record.clone(); length]).collect();
        Self {
            logs,
            ..Self::reading(subscription("t/group.id/g").unwrap(), vec![], guarantee, rules)
        }
    }

    /// With a partition assigned for each of `logs`.
    pub(crate) fn reading(
        subscription: Subscription,
        logs: Vec<Vec<Record>>,
        guarantee: Guarantee,
        rules: Vec<(&str, TopicPolicy)>,
    ) -> Self {
        let mut policies = Policies::default();
        for (pattern, policy) in rules {
            policies.push(&globset::Glob::new(pattern).unwrap(), policy);
        }
        let policies = Arc::new(policies);
        let mut rig = Self {
            dispatcher: dispatcher(&subscription, &policies, guarantee),
            subscription,
            now: Instant::now(),
            unix_ms: 0,
            memory_limit: usize::MAX,
            logs,
            compacted: BTreeSet::new(),
            seeks: Vec::new(),
            ends: None,
            positions: Offsets::new(),
            commits: BTreeMap::new(),
            totals: BTreeMap::new(),
            policies,
            guarantee,
        };
        rig.assign_all();
        rig
    }

    /// With every partition assigned.
    pub(crate) fn assigned(lengths: &[usize]) -> Self {
        let mut rig = Self::new(lengths, Guarantee::AtLeastOnce, Vec::new());
        rig.assign_all();
        rig
    }

    /// A queue of one partition.
    pub(crate) fn queue(log: impl IntoIterator<Item = Record>, guarantee: Guarantee) -> Self {
        Self::reading(
            subscription("queue://t").unwrap(),
            vec![Vec::from_iter(log)],
            guarantee,
            vec![],
        )
    }

    /// With one record, written at 1000 ms, under these `[[topic]]` rules.
    pub(crate) fn with_record(record: Record, rules: Vec<(&str, TopicPolicy)>) -> Self {
        let mut rig = Self::new(&[0], Guarantee::AtLeastOnce, rules);
        rig.logs[0].push(record);
        rig.assign_all();
        rig
    }

    pub(crate) fn place(&self, index: i32) -> StartPosition {
        let (offset, note) = self.commits.get(&index).cloned().unwrap_or_default();
        let origin = if self.commits.contains_key(&index) {
            StartOrigin::Committed
        } else {
            StartOrigin::Earliest
        };
        StartPosition { partition: partition(index), offset, origin, note }
    }

    pub(crate) fn assign_all(&mut self) {
        self.positions =
            self.dispatcher.assign((0..self.logs.len() as i32).map(|it| self.place(it)).collect());
    }

    /// Another member takes over, and knows only the commits.
    pub(crate) fn restart(&mut self) {
        self.dispatcher = dispatcher(&self.subscription, &self.policies, self.guarantee);
        self.totals.clear();
        self.assign_all();
    }

    pub(crate) fn attach(&mut self, link: LinkKey, selector: Option<&str>) {
        let selector = selector.map(|text| Selector::parse(text).unwrap());
        let subscription = Subscription { selector, ..self.subscription.clone() };
        self.dispatcher.add_link(link, Arc::new(subscription), self.ends.clone());
        self.totals.insert(link, (0, 0));
    }

    /// Gives a link more credit, and attaches it first if it is new.
    pub(crate) fn grant(&mut self, link: LinkKey, credit: u64) {
        if !self.totals.contains_key(&link) {
            self.attach(link, None);
        }
        let (messages, _) = self.totals.entry(link).or_default();
        *messages += credit;
        self.dispatcher.allow(link, Allowed { messages: *messages, bytes: u64::MAX });
    }

    /// Grants credit, and returns what all links are then sent.
    pub(crate) fn take(&mut self, link: LinkKey, credit: u64) -> Vec<Sent> {
        self.grant(link, credit);
        self.run()
    }

    pub(crate) fn detach(&mut self, link: LinkKey) {
        let (_, sent) = self.totals.remove(&link).unwrap_or_default();
        self.dispatcher.remove_link(link, sent, EndedBy::Client);
    }

    pub(crate) fn settle(&mut self, sent: &Sent, outcome: Outcome) {
        self.dispatcher.settle(sent.link, sent.tag, outcome, self.now, self.unix_ms);
    }

    pub(crate) fn accept(&mut self, sent: &[Sent]) {
        sent.iter().for_each(|it| self.settle(it, Outcome::Accepted));
    }

    pub(crate) fn commit(&mut self) {
        let due = self.dispatcher.due_commits();
        self.store(&due);
    }

    pub(crate) fn store(&mut self, due: &[Commit]) {
        for it in due {
            assert!(it.metadata().len() <= MAX_NOTE_BYTES);
            self.commits.insert(
                it.partition.index,
                (it.offset, CommitNote::read(&it.metadata(), it.partition.index, it.offset)),
            );
        }
        self.dispatcher.committed(due);
    }

    pub(crate) fn wait(&mut self, milliseconds: u64) -> Vec<Sent> {
        self.now += Duration::from_millis(milliseconds);
        self.run()
    }

    /// Does what the actor does, until nothing more can move. Kafka serves the lowest partition first.
    pub(crate) fn run(&mut self) -> Vec<Sent> {
        let mut sent = Vec::new();
        loop {
            self.dispatcher
                .set_memory(Memory { used: self.dispatcher.weight(), limit: self.memory_limit });
            while let Some((link, offers)) = self.dispatcher.poll_offers(self.now, self.unix_ms) {
                for offer in offers {
                    let (partition, offset) =
                        self.dispatcher.delivery(link, offer.tag).unwrap().clone();
                    let [.., count] = Sections::scan(&offer.message).unwrap().header.fields::<5>();
                    let (count, message) = (count.integer().unwrap_or(0), offer.message.clone());
                    sent.push(Sent {
                        link,
                        tag: offer.tag,
                        partition: partition.index,
                        offset,
                        count,
                        message,
                    });
                    self.totals.get_mut(&link).unwrap().1 += 1;
                }
            }
            while let Some((partition, change)) = self.dispatcher.poll_fetch_change(self.now) {
                match change {
                    FetchChange::Pause => self.positions.remove(&partition),
                    FetchChange::ResumeAt(offset) => {
                        self.seeks.push(offset);
                        self.positions.insert(partition, offset)
                    }
                };
            }
            let mut unread = self
                .positions
                .iter_mut()
                .filter(|(it, next)| **next < self.logs[it.index as usize].len() as i64);
            let Some((partition, next)) = unread.next().filter(|_| self.dispatcher.wants_records())
            else {
                return sent;
            };
            let log = &self.logs[partition.index as usize];
            if !self.compacted.contains(next) {
                let record = log[*next as usize].clone();
                self.dispatcher.take(fetched(partition.index, *next, record), self.now);
            }
            *next += 1;
            // Kafka says nothing of the offsets that it leaves out.
            while self.compacted.contains(next) {
                *next += 1;
            }
            if *next == log.len() as i64 {
                self.dispatcher.reached_end(partition, *next);
            }
        }
    }
}

fn dispatcher(
    subscription: &Subscription,
    policies: &Arc<Policies>,
    guarantee: Guarantee,
) -> Dispatcher {
    let limits = LinkLimits { unsettled: 10_000, memory: 16 << 20 };
    Dispatcher::new(Arc::new(subscription.clone()), Arc::clone(policies), guarantee, limits)
}
