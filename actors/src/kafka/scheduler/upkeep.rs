//! Counts what waits in the schedule, and deletes from it what has been moved on.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use router_routing::{Offsets, OwnTopic, Progress, names::SCHEDULER_GROUP};
use tokio::task::spawn_blocking;

use super::Scheduler;
use crate::kafka::{
    ATTACH_TIMEOUT, KafkaServices,
    client::{QueryError, changes},
};

const TRIM_INTERVAL: Duration = Duration::from_secs(30);

/// A failure that does not come again is shown for this long.
const TROUBLE_SHOWN: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Upkeep {
    /// Whether a record has been moved on since the last trim.
    pub(super) has_moved: bool,
    pub(super) has_unreadable: bool,
    waiting: i64,
    is_asking: bool,
    last_trim: Option<Instant>,
    /// Whether the last trim may have come before the commit of what was moved.
    needs_another_trim: bool,
    has_reported_denial: bool,
}

impl Scheduler {
    pub(super) fn keep_up(&mut self, ctx: &mut Context<Self>) {
        let upkeep = &mut self.upkeep;
        self.trouble.take_if(|(_, when)| when.elapsed() > TROUBLE_SHOWN);
        let unreadable = upkeep
            .has_unreadable
            .then_some("the schedule has a record that this release cannot read");
        let trouble = self.trouble.as_ref().map(|(why, _)| why.as_str()).or(unreadable);
        self.telemetry.iter().for_each(|it| it.publish(&self.status, upkeep.waiting, trouble));
        if std::mem::replace(&mut upkeep.is_asking, true) {
            return;
        }
        let own = self
            .status
            .activity()
            .member
            .as_ref()
            .map(|it| it.partitions.clone())
            .unwrap_or_default();
        let is_due = upkeep.last_trim.is_none_or(|it| it.elapsed() >= TRIM_INTERVAL);
        let trims = is_due && (upkeep.has_moved || upkeep.needs_another_trim);
        if trims {
            (upkeep.last_trim, upkeep.needs_another_trim) =
                (Some(Instant::now()), std::mem::take(&mut upkeep.has_moved));
        }
        let kafka = Arc::clone(&self.services);
        let work = spawn_blocking(move || {
            (count_waiting(&kafka, &own), trims.then(|| trim(&kafka, &own)))
        });
        ctx.spawn(work.into_actor(self).map(|done, Self { upkeep, .. }, _| {
            let (waiting, trimmed) = done.unwrap_or_default();
            (upkeep.waiting, upkeep.is_asking) = (waiting.unwrap_or(upkeep.waiting), false);
            if let Some(Err(QueryError::Denied(why))) = trimmed
                && !std::mem::replace(&mut upkeep.has_reported_denial, true)
            {
                let topic = OwnTopic::Schedule.topic();
                tracing::warn!(
                    "{topic} will only grow, since the router may not delete from it: {why}"
                );
            }
        }));
    }
}

/// Blocks. How many records wait in this copy's partitions of the schedule.
fn count_waiting(kafka: &KafkaServices, own: &[Progress]) -> Option<i64> {
    let logs = kafka.lag_client.log(OwnTopic::Schedule.topic())?;
    let waiting = |it: &Progress| {
        let log = logs.get(it.partition.index as usize)?.as_ref()?;
        Some((log.end - it.first_unfinished.unwrap_or(it.position)).max(0))
    };
    Some(own.iter().filter_map(waiting).sum())
}

/// Blocks. Deletes the schedule's records below the group's committed offsets.
fn trim(kafka: &KafkaServices, own: &[Progress]) -> Result<(), QueryError> {
    let partitions = Vec::from_iter(own.iter().map(|it| it.partition.clone()));
    let commits = kafka.lag_client.commits(SCHEDULER_GROUP, &partitions).unwrap_or_default();
    let before =
        Offsets::from_iter(commits.into_iter().map(|(partition, it)| (partition, it.offset)));
    if before.is_empty() || kafka.settings.is_embedded() {
        return Ok(());
    }
    changes::delete_records(kafka.settings.lag_client(), &before, ATTACH_TIMEOUT)
}
