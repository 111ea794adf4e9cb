//! A copy of every actor's status, for the page and for the metrics of links and groups.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use router_routing::{Progress, Subscription, Topic, TopicPartition};
use serde::Serialize;

use super::{
    BridgeView, ConnectionStatus, Detach, GroupView, LinkState, LinkStatus, MemberStatus, Role,
    SchedulerView, SessionStatus, Telemetry, TransactionsView, UserView,
    groups::Pair,
    lock,
    logs::PartitionRanges,
    state::Evidence,
    status::{Activity, LinkRates, Queue},
};

pub struct Snapshot {
    pub connections: Vec<Arc<ConnectionStatus>>,
    pub sessions: Vec<Arc<SessionStatus>>,
    /// The oldest first.
    pub links: Vec<LinkView>,
    pub producers: Vec<ProducerView>,
    pub bridges: Vec<BridgeView>,
    pub groups: Vec<GroupView>,
    pub transactions: TransactionsView,
    /// `None` while this copy knows of no delayed message.
    pub scheduler: Option<SchedulerView>,
    pub temporary_queues: usize,
    pub held_back: Vec<UserView>,
    /// The newest first.
    pub detaches: Vec<Detach>,
}

#[derive(Debug, Serialize)]
pub struct LinkView {
    #[serde(skip)]
    pub session: Arc<SessionStatus>,
    pub id: u64,
    pub name: Arc<str>,
    pub address: Arc<str>,
    pub role: Role,
    pub state: LinkState,
    pub stalled: bool,
    pub reason: String,
    pub age_seconds: u64,
    pub messages: u64,
    pub bytes: u64,
    /// Messages a second, over each two seconds of the last minute, the oldest first.
    pub rates: LinkRates,
    pub credit: u32,
    pub no_credit_seconds: f64,
    pub unsettled: usize,
    pub oldest_unsettled_seconds: f64,
    /// `None` for a sender.
    pub member: Option<MemberView>,
    pub producers: Vec<ProducerView>,
}

#[derive(Debug, Serialize)]
pub struct MemberView {
    #[serde(skip)]
    pub(super) subscription: Arc<Subscription>,
    /// The id of the group member or reader. Links that share one have the same id.
    pub id: u64,
    /// Empty for the link of a reader.
    pub group: String,
    /// False for a link that only reads records, and commits no offsets for its group.
    pub commits: bool,
    pub lag: i64,
    /// The most lagging first.
    pub partitions: Vec<PartitionView>,
    pub oldest_unsettled: Option<RecordView>,
}

#[derive(Debug, Serialize)]
pub struct PartitionView {
    pub topic: String,
    pub partition: i32,
    /// The offsets from the partition's first unfinished record to the end of the log.
    pub lag: i64,
}

#[derive(Debug, Serialize)]
pub struct RecordView {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Debug, Serialize)]
pub struct ProducerView {
    pub topic: String,
    pub partition: i32,
    pub queued_messages: usize,
    pub queued_bytes: usize,
}

/// The inputs that all links of one snapshot share.
struct Surroundings {
    kafka_outage: Option<String>,
    logs: Arc<PartitionRanges>,
    queues: BTreeMap<TopicPartition, Queue>,
    now: Instant,
}

impl Telemetry {
    /// Copies every actor's status. This takes time in proportion to the number of links, so it
    /// must not run on an arbiter.
    pub fn snapshot(&self) -> Snapshot {
        let producers = self.producers.all();
        let around = Surroundings {
            kafka_outage: self.health.kafka_outage(),
            logs: Arc::clone(&lock(&self.groups).logs),
            queues: producers.iter().map(|it| (it.partition.clone(), it.queue())).collect(),
            now: Instant::now(),
        };
        let mut receivers: HashMap<Pair, usize> = HashMap::new();
        let view = |link: Arc<LinkStatus>| {
            let activity = link.activity().clone();
            let subscription = activity.member.as_ref().map(|member| &member.subscription);
            if let Some(subscription) = subscription.filter(|it| it.commits) {
                for topic in &subscription.topics {
                    *receivers.entry((subscription.group.clone(), topic.clone())).or_default() += 1;
                }
            }
            self.view(&link, activity, &around)
        };
        let links: Vec<_> = self.links.all().into_iter().map(view).collect();
        let outage = around.kafka_outage.as_deref();
        let groups = lock(&self.groups).views(|pair| receivers.get(pair).copied().unwrap_or(0));
        let detaches = lock(&self.detaches).newest_first();
        let transactions = lock(&self.transactions).view.clone();
        Snapshot {
            connections: self.connections.all(),
            sessions: self.sessions.all(),
            producers: around.queues.iter().map(producer_view).collect(),
            bridges: self.bridges.all().iter().map(|it| it.view(&links, outage)).collect(),
            links,
            groups,
            transactions,
            scheduler: self.schedulers.all().first().map(|it| lock(it).clone()),
            temporary_queues: self.temporary_queues.all().len(),
            held_back: self.held_back_users(around.now),
            detaches,
        }
    }

    fn view(&self, link: &LinkStatus, activity: Activity, around: &Surroundings) -> LinkView {
        let member = activity.member.as_deref();
        let queues = || activity.producers.iter().filter_map(|it| around.queues.get_key_value(it));
        let waits =
            queues().filter_map(|(partition, queue)| Some((queue.waiting_since?, partition)));
        let is_missing = |topic: &&Topic| around.logs.of_topic(topic).is_some_and(<[_]>::is_empty);
        let partitions = member.iter().flat_map(|it| &it.partitions).map(|it| &it.partition);
        let leaderless =
            partitions.filter_map(|it| Some((around.logs.of(it)?.leaderless_since?, it)));
        let (state, reason) = Evidence {
            activity: &activity,
            kafka_outage: around.kafka_outage.as_deref(),
            socket_blocked_since: *lock(&link.session.connection.blocked_since),
            slowest_partition: waits.min().map(|(_, partition)| partition),
            missing_topic: member.and_then(|it| it.subscription.topics.iter().find(is_missing)),
            leaderless: leaderless.min(),
            partitions_elsewhere: member.map_or(0, |it| around.partitions_elsewhere(it)),
            is_throttled: self.is_throttled(link.role, around.now),
            is_paced: link.is_paced(around.now),
            stall_after: self.settings.stall_after,
            now: around.now,
        }
        .diagnose();
        let seconds = |since: Option<Instant>| {
            since
                .map_or(0.0, |it| around.now.saturating_duration_since(it).as_millis() as f64 / 1e3)
        };
        let oldest_record = member.and_then(|member| Some(member.oldest.as_ref()?.taken));
        LinkView {
            session: Arc::clone(&link.session),
            id: link.id,
            name: Arc::clone(&link.name),
            address: Arc::clone(&link.address),
            role: link.role,
            state,
            stalled: state.is_stalled(),
            reason,
            age_seconds: seconds(Some(link.began)) as u64,
            messages: activity.messages,
            bytes: activity.bytes,
            credit: activity.credit,
            no_credit_seconds: seconds(activity.no_credit_since),
            unsettled: activity.unsettled,
            oldest_unsettled_seconds: seconds(oldest_record.or(activity.in_flight_since)),
            member: member.map(|member| around.member_view(member)),
            producers: queues().map(producer_view).collect(),
            rates: activity.rates,
        }
    }
}

impl Surroundings {
    fn partitions_elsewhere(&self, member: &MemberStatus) -> usize {
        let logs = member.subscription.topics.iter().filter_map(|it| self.logs.of_topic(it));
        logs.map(<[_]>::len).sum::<usize>().saturating_sub(member.partitions.len())
    }

    fn member_view(&self, member: &MemberStatus) -> MemberView {
        let view = |progress: &Progress| {
            // The member may have read past the end offset that Kafka last reported.
            let end = self
                .logs
                .of(&progress.partition)
                .map_or(0, |log| log.offsets.end)
                .max(progress.position);
            let TopicPartition { topic, index } = &progress.partition;
            let lag = end - progress.first_unfinished.unwrap_or(progress.position);
            PartitionView { topic: topic.to_string(), partition: *index, lag: lag.max(0) }
        };
        let mut partitions: Vec<_> = member.partitions.iter().map(view).collect();
        partitions.sort_by_key(|partition| Reverse(partition.lag));
        let blocking = member.blockage.as_ref().map(|(_, it)| (&it.partition, it.offset));
        let oldest = member.oldest.as_ref().map(|it| (&it.partition, it.offset));
        MemberView {
            subscription: Arc::clone(&member.subscription),
            id: member.member_id,
            commits: member.subscription.commits,
            group: member.subscription.group.clone(),
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            partitions,
            oldest_unsettled: blocking.or(oldest).map(|(partition, offset)| RecordView {
                topic: partition.topic.to_string(),
                partition: partition.index,
                offset,
            }),
        }
    }
}

fn producer_view((partition, queue): (&TopicPartition, &Queue)) -> ProducerView {
    ProducerView {
        topic: partition.topic.to_string(),
        partition: partition.index,
        queued_messages: queue.messages,
        queued_bytes: queue.bytes,
    }
}
