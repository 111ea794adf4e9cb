//! The steps in Kafka that make and delete a subscription. All of it blocks.

use std::time::{Duration, Instant};

use router_protocol::{CloseReason, quoted};
use router_routing::{
    Commit, Start, StartOrigin, StoredSubscription, Subscription,
    names::{KAFKA_COMMIT, KAFKA_SUBSCRIBE},
};

use super::in_use;
use crate::{
    kafka::{
        ATTACH_TIMEOUT, KafkaServices,
        client::{CommitError, QueryError, changes},
        consumer::{placement::new_place, preflight},
    },
    runtime::unix_ms,
};

pub(super) const OTHER_TERMS: &str = "so its topic and its selector cannot be changed";
pub(super) const NOT_DELETED: &str = "so it cannot be deleted";

/// A subscription that is not durable has ended if its group is empty. But for this long after it
/// was created, its first member may still be joining.
const JOINING_MS: i64 = 5000;

pub(super) fn find_or_make(
    kafka: &KafkaServices,
    asked: &Subscription,
    is_durable: bool,
) -> Result<StoredSubscription, CloseReason> {
    let (table, group, deadline) =
        (&kafka.subscriptions.table, &asked.group, Instant::now() + ATTACH_TIMEOUT);
    // Ask for the start offsets first. If another copy creates the subscription at the same moment,
    // these offsets are then no later than that copy's answer to its attach.
    let ids = preflight::retry(deadline, || {
        kafka.lag_client.topic_ids(&asked.topics, Duration::ZERO, deadline)
    });
    let ids = ids.map_err(|error| error.topic_refusal(KAFKA_SUBSCRIBE, &asked.topics[0]))?;
    let start =
        preflight::offsets_at(kafka, asked, asked.start.unwrap_or(Start::Latest), deadline)?;
    let is_same = |it: &StoredSubscription| it.terms == asked.terms();
    match table.find(kafka, group, ATTACH_TIMEOUT)? {
        Some(found)
            if is_same(&found) && (is_durable || unix_ms() - found.created_ms < JOINING_MS) =>
        {
            return Ok(found);
        }
        // Delete the old subscription first. If it survived a failure below, it would resume from
        // the new start offsets.
        Some(found) if !is_same(&found) => delete(kafka, group, OTHER_TERMS)?,
        _ => {}
    }
    // These commits replace any that an earlier subscription of this name has left.
    let commit = |(partition, &offset): (&_, _)| {
        Commit::of_start(new_place(Clone::clone(partition), offset, StartOrigin::Chosen, &ids))
    };
    let visitor = kafka.lag_client.visit(group).map_err(|error| group_refusal(&error, group))?;
    match visitor.commit(&Vec::from_iter(start.iter().map(commit))) {
        Ok(()) => {}
        Err(CommitError::NotAMember(_)) => match table.find(kafka, group, ATTACH_TIMEOUT)? {
            Some(found) if is_same(&found) => return Ok(found),
            Some(_) => return Err(in_use(group, OTHER_TERMS)),
            // One copy deleted the subscription while another copy's first member was joining.
            None => {}
        },
        Err(CommitError::Denied(why)) => {
            return Err(group_refusal(&QueryError::Denied(why), group));
        }
        Err(error) => return Err(group_refusal(&QueryError::Other(error.why().to_owned()), group)),
    }
    let id = ids.into_values().next().map(|it| it.to_string());
    let start = start.into_iter().map(|(partition, offset)| (partition.index, offset)).collect();
    let made = StoredSubscription::new(asked.terms(), unix_ms(), id, start);
    table.write(kafka, group, Some(&made)).map(|()| made)
}

/// Deletes a subscription's group, and then its stored record. If the second step fails, the
/// subscription repeats records, and skips none. `if_used` ends the error text for one in use.
pub(super) fn delete(kafka: &KafkaServices, group: &str, if_used: &str) -> Result<(), CloseReason> {
    match delete_group(kafka, group)? {
        true => kafka.subscriptions.table.write(kafka, group, None),
        false => Err(in_use(group, if_used)),
    }
}

/// Returns false if the group has members. Commits that cannot be deleted do no harm, and Kafka
/// expires them.
fn delete_group(kafka: &KafkaServices, group: &str) -> Result<bool, CloseReason> {
    if kafka.settings.is_embedded() {
        return Ok(true);
    }
    match changes::delete_group(kafka.settings.lag_client(), group, ATTACH_TIMEOUT) {
        Err(QueryError::Denied(why)) => {
            let members =
                kafka.lag_client.ask(|it| it.count_members(group, Instant::now() + ATTACH_TIMEOUT));
            if members.map_err(|error| group_refusal(&error, group))? > 0 {
                return Ok(false);
            }
            tracing::warn!(
                "the group {} of a subscription that has ended stays in Kafka: {why}",
                quoted(group)
            );
            Ok(true)
        }
        result => result.map_err(|error| group_refusal(&error, group)),
    }
}

fn group_refusal(error: &QueryError, group: &str) -> CloseReason {
    error.refusal(KAFKA_COMMIT, &format!("group {}", quoted(group)))
}
