//! How a consumer that joins no group gets its partitions: it looks them up itself.

use std::time::{Duration, Instant};

use actix::Context;
use router_routing::{Protocol, TopicPartition};

use super::GroupMember;
use crate::{
    kafka::{client::QueryError, consumer::preflight},
    runtime::Exit,
};

/// How often the member looks for new topics and partitions.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);

/// When to look next. `None` while it is looking, and when there is nothing more to find.
#[derive(Default)]
pub(super) struct Discovery(Option<Instant>);

impl GroupMember {
    /// Takes those of `partitions` that are new. A link with a partition filter looks no further.
    pub(super) fn read_alone(
        &mut self,
        mut partitions: Vec<TopicPartition>,
        ctx: &mut Context<Self>,
    ) {
        self.discovery.0 =
            self.subscription.seek.is_none().then(|| Instant::now() + DISCOVERY_INTERVAL);
        let mut known = self.dispatcher.assigned_partitions();
        known.extend_from_slice(self.membership.unplaced().unwrap_or_default());
        known.sort();
        partitions.retain(|partition| known.binary_search(partition).is_err());
        if !partitions.is_empty() || self.membership.awaits_assignment() {
            self.membership.assigned(partitions, Protocol::Alone, &mut self.dispatcher);
            self.ask_for_places(ctx);
        }
    }

    pub(super) fn discover_now(&mut self, ctx: &mut Context<Self>) {
        self.discovery.0 = Some(Instant::now());
        self.discover(ctx);
    }

    pub(super) fn discover(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        if self.discovery.0.take_if(|due| *due <= now).is_some() {
            let topics = self.subscription.topics.clone();
            let list =
                move |kafka: &_| preflight::partitions(kafka, &topics, now + DISCOVERY_INTERVAL);
            self.ask(ctx, list, Self::discovered);
        }
    }

    fn discovered(
        &mut self,
        found: Result<Vec<TopicPartition>, QueryError>,
        ctx: &mut Context<Self>,
    ) {
        let found = found.unwrap_or_default();
        if found.is_empty() || self.membership.is_closing() {
            self.discovery.0 = Some(Instant::now() + DISCOVERY_INTERVAL);
            return;
        }
        match preflight::filtered(&self.subscription, found) {
            Ok(wanted) => self.read_alone(wanted, ctx),
            Err(reason) => self.close(Exit::Failed(reason), ctx),
        }
    }
}
