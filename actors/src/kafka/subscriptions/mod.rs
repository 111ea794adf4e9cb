//! Makes, finds and deletes durable and shared subscriptions, which are kept in Kafka.

mod changes;
mod table;

use std::{
    collections::HashMap,
    hash::BuildHasher,
    sync::{Arc, Weak},
};

use foldhash::fast::FixedState;
use router_protocol::{CloseReason, Condition, quoted};
use router_routing::{
    SourceKind, Start, StoredSubscription, Subscription, Terms, Topic, names::KAFKA_SUBSCRIBE,
};
use tokio::{
    sync::{Mutex, MutexGuard},
    task::spawn_blocking,
    time::timeout,
};

use self::table::Table;
use super::{ATTACH_TIMEOUT, KafkaServices, client::LagClient};

/// The number of locks, and so of subscriptions that can be changed at once. Each change takes a
/// thread while it waits for Kafka.
const STRIPES: usize = 16;

/// A subscription in use on this copy of the router. Each of its links holds an `Arc` of this.
pub(crate) struct InUse {
    group: String,
    is_durable: bool,
    stored: StoredSubscription,
}

#[derive(Default)]
pub(crate) struct SubscriptionStore {
    /// The subscriptions in use, by group. Whoever changes a subscription holds its stripe's lock.
    in_use: [Mutex<HashMap<String, Weak<InUse>>>; STRIPES],
    table: Table,
}

impl SubscriptionStore {
    async fn lock(&self, group: &str) -> MutexGuard<'_, HashMap<String, Weak<InUse>>> {
        self.in_use[FixedState::default().hash_one(group) as usize % STRIPES].lock().await
    }

    /// Locks with a time-out, so that in a Kafka outage attaches do not time out one after another.
    async fn lock_for_attach(
        &self,
        group: &str,
    ) -> Result<MutexGuard<'_, HashMap<String, Weak<InUse>>>, CloseReason> {
        let late = |_| {
            KAFKA_SUBSCRIBE
                .because("Kafka has not answered for the subscriptions before this one; try again")
        };
        timeout(ATTACH_TIMEOUT, self.lock(group)).await.map_err(late)
    }
}

fn in_use(group: &str, why: &str) -> CloseReason {
    Condition::RESOURCE_LOCKED
        .because(format!("the subscription {} has receivers, {why}", quoted(group)))
}

impl KafkaServices {
    /// Finds or creates the subscription, and returns it with its start offsets. An existing one
    /// with another topic, selector or no-local flag is replaced.
    pub(crate) async fn open_subscription(
        self: &Arc<Self>,
        asked: Arc<Subscription>,
    ) -> Result<(Subscription, Arc<InUse>), CloseReason> {
        let (group, terms) = (asked.group.clone(), asked.terms());
        let mut local = self.subscriptions.lock_for_attach(&group).await?;
        let used = match local.get(&group).and_then(Weak::upgrade) {
            Some(used) if used.stored.terms == terms => used,
            Some(_) => return Err(in_use(&group, changes::OTHER_TERMS)),
            None => {
                let (is_durable, asked) =
                    (asked.kind == SourceKind::Named { is_durable: true }, Arc::clone(&asked));
                let stored = self
                    .in_kafka(move |kafka| changes::find_or_make(kafka, &asked, is_durable))
                    .await?;
                Arc::new(InUse { group: group.clone(), is_durable, stored })
            }
        };
        local.insert(group, Arc::downgrade(&used));
        let (start, stored) = (Some(Start::Earliest), Some(used.stored.clone()));
        Ok((Subscription { start, stored, ..Subscription::clone(&asked) }, used))
    }

    /// The terms of a durable subscription, for a client that is about to unsubscribe.
    pub(crate) async fn subscription_terms(
        self: &Arc<Self>,
        group: String,
    ) -> Result<Terms, CloseReason> {
        let local = self.subscriptions.lock_for_attach(&group).await?;
        if local.get(&group).is_some_and(|it| it.strong_count() > 0) {
            return Err(in_use(&group, changes::NOT_DELETED));
        }
        let missing = Condition::NOT_FOUND.because(format!(
            "the link has no source, and there is no subscription {}",
            quoted(&group)
        ));
        let found = self
            .in_kafka(move |kafka| kafka.subscriptions.table.find(kafka, &group, ATTACH_TIMEOUT))
            .await?;
        found.map(|it| it.terms).ok_or(missing)
    }

    /// Blocks. Whether Kafka says that the subscription is deleted, or now has another topic.
    pub(crate) fn lacks_subscription(&self, group: &str, topic: &Topic) -> bool {
        let found = self.subscriptions.table.find(self, group, LagClient::TIMEOUT);
        found.is_ok_and(|it| it.is_none_or(|it| it.terms.topic != topic.as_str()))
    }

    /// Call this when a link has ended. The last link deletes the subscription, if it is not
    /// durable or if the link `was_closed` for good.
    pub(crate) async fn leave_subscription(
        self: &Arc<Self>,
        used: Arc<InUse>,
        was_closed: bool,
    ) -> Result<(), CloseReason> {
        let mut local = self.subscriptions.lock(&used.group).await;
        let Some(InUse { group, is_durable, .. }) = Arc::into_inner(used) else { return Ok(()) };
        local.remove(&group);
        if is_durable && !was_closed {
            return Ok(());
        }
        let deleted =
            self.in_kafka(move |kafka| changes::delete(kafka, &group, changes::NOT_DELETED)).await;
        // Failing to delete a non-durable subscription is no error: it goes on at the other copies,
        // or its next link replaces it.
        deleted.or_else(|why| if is_durable { Err(why) } else { Ok(()) })
    }

    async fn in_kafka<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, CloseReason> + Send + 'static,
    ) -> Result<T, CloseReason> {
        let kafka = Arc::clone(self);
        let failed = |_| {
            Err(Condition::INTERNAL_ERROR.because("the router's store of subscriptions failed"))
        };
        spawn_blocking(move || work(&kafka)).await.unwrap_or_else(failed)
    }
}
