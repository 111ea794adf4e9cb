//! Asks Kafka what must be known before reading can start. All of it blocks.

use std::time::{Duration, Instant};

use router_protocol::CloseReason;
use router_routing::{
    Basis, Offsets, Seek, Start, Subscription, Topic, TopicPartition,
    names::{KAFKA_SUBSCRIBE, WRONG_FILTER},
};

use crate::kafka::{
    ATTACH_TIMEOUT,
    client::{Queries, QueryError},
};

/// A new topic or a new leader makes a query fail for a moment.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

const EARLIEST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The partitions that exist now, or the one that a filter names.
    pub(super) partitions: Vec<TopicPartition>,
    /// The offset of a filter.
    pub(super) seek: Option<i64>,
    /// Where to start if the group has no commit. Fixed now, so that nothing sent after the attach
    /// is skipped. A partition that is not here starts at its earliest record.
    pub(super) starts: Offsets,
    pub(super) ends: Option<Offsets>,
}

#[derive(Debug)]
pub(super) struct Place {
    pub(super) partition: TopicPartition,
    pub(super) offset: i64,
    pub(super) basis: Basis,
}

/// What must be known before the attach is answered.
pub(super) fn plan(
    kafka: &Queries,
    subscription: &Subscription,
    start: Start,
    deadline: Instant,
) -> Result<Plan, CloseReason> {
    let names: Vec<_> = subscription.topics.iter().map(Topic::as_str).collect();
    let subject = format!("topic {}", names.join(", "));
    let refuse = |error: QueryError| error.refusal(KAFKA_SUBSCRIBE, &subject);

    let existing = retry(deadline, || partitions(kafka, &subscription.topics, deadline));
    let mut plan = Plan { partitions: existing.map_err(refuse)?, ..Plan::default() };
    if let Some(Seek { partition, .. }) = subscription.seek {
        let count = plan.partitions.len() as i32;
        plan.partitions = vec![subscription.topics[0].partition(partition, count)?];
    }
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
    } else if start != Start::Earliest {
        plan.starts = offsets_at(start)?;
        if subscription.commits {
            // A member that attaches before the first assignment would choose a later start. Kafka
            // takes this commit only from an empty group; otherwise it is made at the assignment.
            let committed =
                retry(deadline, || kafka.committed(&plan.partitions, deadline)).map_err(refuse)?;
            let mut fresh = plan.starts.clone();
            fresh.retain(|partition, _| !committed.contains_key(partition));
            drop(kafka.commit(&fresh));
        }
    }
    if subscription.until_end {
        plan.ends = Some(offsets_at(Start::Latest)?);
    }
    Ok(plan)
}

/// Where to start in each partition.
///
/// librdkafka is never left to find this out. If a rebalance interrupts its search for the start
/// or end of a log, it searches again after it has begun to fetch, and jumps to what it finds.
pub(super) fn places(
    kafka: &Queries,
    partitions: Vec<TopicPartition>,
    starts: &Offsets,
) -> Result<Vec<Place>, QueryError> {
    let committed = kafka.committed(&partitions, Instant::now() + ATTACH_TIMEOUT)?;
    let is_fresh = |it: &&TopicPartition| !committed.contains_key(it) && !starts.contains_key(it);
    let fresh: Vec<_> = partitions.iter().filter(is_fresh).cloned().collect();
    // A partition without a leader must not hold up the rest. Offset 0 leads to its start too.
    let earliest = kafka.offsets_at(&fresh, Start::Earliest, Instant::now() + EARLIEST_TIMEOUT);
    let earliest = earliest.unwrap_or_default();
    let place = |partition| {
        let (commit, chosen) = (committed.get(&partition), starts.get(&partition));
        let offset = commit.or(chosen).or(earliest.get(&partition)).copied().unwrap_or(0);
        let basis = if commit.is_none() && chosen.is_some() { Basis::Chosen } else { Basis::Found };
        Place { partition, offset, basis }
    };
    Ok(partitions.into_iter().map(place).collect())
}

/// The partitions of those `topics` that exist.
pub(super) fn partitions(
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

fn retry<T>(deadline: Instant, query: impl Fn() -> Result<T, QueryError>) -> Result<T, QueryError> {
    loop {
        match query() {
            Err(QueryError::Unanswered | QueryError::Other(_))
                if Instant::now() + RETRY_PAUSE < deadline =>
            {
                #[expect(clippy::disallowed_methods, reason = "this is the consumer's own thread")]
                std::thread::sleep(RETRY_PAUSE);
            }
            result => return result,
        }
    }
}
