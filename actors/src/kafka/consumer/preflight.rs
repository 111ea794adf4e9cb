//! Asks Kafka what must be known before reading can start. The queries here block.

use std::time::{Duration, Instant};

use router_protocol::CloseReason;
use router_routing::{
    Commit, Offsets, Seek, Start, StartOrigin, Subscription, Topic, TopicIds, TopicPartition,
    names::{KAFKA_SUBSCRIBE, WRONG_FILTER},
};

use super::placement::{Starts, new_place};
use crate::kafka::{
    KafkaServices, LagClient,
    client::{Queries, QueryError},
};

/// A new topic or a new leader makes a query fail for a moment.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Short, since a commit may have to wait behind this query.
const MEMBERS_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct StartPlan {
    /// The partitions that exist now, or the one that a filter names.
    pub(super) partitions: Vec<TopicPartition>,
    /// The offset that the link's filter names.
    pub(super) seek: Option<i64>,
    pub(super) starts: Starts,
    /// Whether the group has a commit by now.
    pub(super) is_group_placed: bool,
    /// The ids of the topics that these offsets belong to.
    pub(super) ids: TopicIds,
}

/// Finds a link's partitions and start offsets, which must be known before its attach is answered.
pub(super) fn plan(
    kafka: &Queries,
    lag_client: &LagClient,
    subscription: &Subscription,
    start: Start,
    deadline: Instant,
) -> Result<StartPlan, CloseReason> {
    let refuse = |error| refusal(&error, subscription);
    // Ask for the ids before the offsets. If a topic is recreated after this, its offsets are
    // dropped. If it was recreated before, they are not mistaken for the old topic's.
    let ids =
        retry(deadline, || lag_client.topic_ids(&subscription.topics, Duration::ZERO, deadline));
    let ids = ids.map_err(refuse)?;
    let existing = retry(deadline, || partitions(kafka, &subscription.topics, deadline));
    let partitions = filtered(subscription, existing.map_err(refuse)?)?;
    let mut plan = StartPlan { partitions, ids, ..StartPlan::default() };
    let offsets_at = |start| {
        retry(deadline, || kafka.offsets_at(&plan.partitions, start, deadline)).map_err(refuse)
    };
    if let Some(wanted) = subscription.seek.and_then(|seek| seek.offset) {
        let only = |offsets: Offsets| offsets.into_values().next().unwrap_or(0);
        let (first, end) = (only(offsets_at(Start::Earliest)?), only(offsets_at(Start::Latest)?));
        let offset =
            i64::try_from(wanted).ok().filter(|&offset| offset <= end).ok_or_else(|| {
                let partition = &plan.partitions[0];
                WRONG_FILTER.because(format!(
                    "offset {wanted} is past the end of {partition}, which is {end}"
                ))
            })?;
        plan.seek = Some(offset.max(first));
    } else if let Some(stored) = &subscription.stored {
        // The stored start offsets apply only if Kafka has expired the group's commits.
        let (topic, id) =
            (&subscription.topics[0], plan.ids.values().next().map(ToString::to_string));
        let starts = stored.start.iter().filter(|_| stored.topic_id == id);
        plan.starts.chosen = starts.map(|(&index, &offset)| (topic.at(index), offset)).collect();
    } else if start != Start::Earliest {
        let committed = retry(deadline, || kafka.committed(&plan.partitions, &plan.ids, deadline));
        plan.is_group_placed = !committed.map_err(refuse)?.is_empty();
        plan.starts.may_skip = subscription.commits;
        if !plan.is_group_placed {
            plan.starts.chosen = offsets_at(start)?;
            // Commit the start now, or a member that joins before the first assignment would choose
            // a later one. Kafka accepts this commit only while the group is empty; otherwise it is
            // made at the assignment.
            let commit = |(partition, &offset): (&TopicPartition, _)| {
                Commit::of_start(new_place(
                    partition.clone(),
                    offset,
                    StartOrigin::Chosen,
                    &plan.ids,
                ))
            };
            let commits = Vec::from_iter(plan.starts.chosen.iter().map(commit));
            plan.is_group_placed = subscription.commits
                && !plan.partitions.is_empty()
                && kafka.commit(&commits).is_ok();
        }
    }
    Ok(plan)
}

/// Resolves `start` to an offset in each of a link's partitions.
pub(in crate::kafka) fn offsets_at(
    KafkaServices { lag_client, recent_commits, .. }: &KafkaServices,
    subscription: &Subscription,
    start: Start,
    deadline: Instant,
) -> Result<Offsets, CloseReason> {
    let refuse = |error| refusal(&error, subscription);
    let existing = retry(deadline, || {
        lag_client.ask(|kafka| partitions(kafka, &subscription.topics, deadline))
    });
    let partitions = filtered(subscription, existing.map_err(refuse)?)?;
    let ask = || {
        retry(deadline, || lag_client.ask(|kafka| kafka.offsets_at(&partitions, start, deadline)))
    };
    if start == Start::Latest { recent_commits.await_ends(ask) } else { ask() }.map_err(refuse)
}

/// Whether the member with the `assigned` partitions has them all, and is alone in its group.
pub(super) fn is_only_member(
    kafka: &Queries,
    subscription: &Subscription,
    assigned: &[TopicPartition],
) -> Result<bool, QueryError> {
    let deadline = Instant::now() + MEMBERS_TIMEOUT;
    let all = partitions(kafka, &subscription.topics, deadline)?;
    // A second member would have been assigned part of any topic with two or more partitions.
    let are_divisible = subscription.topics.iter().all(|topic| all.contains(&topic.at(1)));
    Ok(all.len() == assigned.len()
        && (are_divisible || kafka.count_members(&subscription.group, deadline)? == 1))
}

fn refusal(error: &QueryError, subscription: &Subscription) -> CloseReason {
    let names: Vec<_> = subscription.topics.iter().map(Topic::as_str).collect();
    error.refusal(KAFKA_SUBSCRIBE, &format!("topic {}", names.join(", ")))
}

/// The partitions among `all` that a link reads. Fails if its filter names one that does not exist.
pub(super) fn filtered(
    subscription: &Subscription,
    all: Vec<TopicPartition>,
) -> Result<Vec<TopicPartition>, CloseReason> {
    let Some(Seek { partition, .. }) = subscription.seek else { return Ok(all) };
    Ok(vec![subscription.topics[0].partition(partition, all.len() as i32)?])
}

/// The partitions of those `topics` that exist.
pub(in crate::kafka) fn partitions(
    kafka: &Queries,
    topics: &[Topic],
    deadline: Instant,
) -> Result<Vec<TopicPartition>, QueryError> {
    let mut all = Vec::new();
    for topic in topics {
        let count = kafka.leaders(topic, deadline)?.len() as i32;
        all.extend((0..count).map(|index| topic.at(index)));
    }
    Ok(all)
}

pub(in crate::kafka) fn retry<T>(
    deadline: Instant,
    query: impl Fn() -> Result<T, QueryError>,
) -> Result<T, QueryError> {
    loop {
        match query() {
            Err(QueryError::Unanswered | QueryError::Other(_))
                if Instant::now() + RETRY_PAUSE < deadline =>
            {
                #[expect(clippy::disallowed_methods, reason = "this never runs on an arbiter")]
                std::thread::sleep(RETRY_PAUSE);
            }
            result => return result,
        }
    }
}
