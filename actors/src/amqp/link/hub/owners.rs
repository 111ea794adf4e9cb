//! Event Hubs owner levels: which reader owns a partition for a consumer group, within
//! this copy of the router.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use actix::Recipient;
use router_protocol::{CloseReason, Condition, LinkId};
use router_routing::{Subscription, Topic};

use crate::runtime::{lock, messages};

/// Tells a link's supervisor that a reader with an equal or higher owner level took its partition.
pub(in crate::amqp) struct Evict(pub(in crate::amqp) LinkId, pub(in crate::amqp) CloseReason);

messages!(Evict);

/// A topic, a consumer group and a partition.
type Key = (Topic, String, i128);

struct Holder {
    level: Option<i64>,
    link: LinkId,
    supervisor: Recipient<Evict>,
}

/// Each partition's readers, by link number: one with an owner level, or any number without.
#[derive(Default, Clone)]
pub(crate) struct Owners(Arc<Mutex<HashMap<Key, HashMap<u64, Holder>>>>);

/// A reader's entry in [`Owners`]. Dropping it removes the entry.
pub(in crate::amqp) struct OwnerEntry(Owners, Key, u64);

impl Owners {
    /// Registers a reader. A reader with an equal or higher owner level evicts all current ones. If
    /// the partition has an owner, a reader with a lower level or with none is refused.
    pub(in crate::amqp) fn take(
        &self,
        reader: &Subscription,
        number: u64,
        link: LinkId,
        supervisor: Recipient<Evict>,
    ) -> Result<Option<OwnerEntry>, CloseReason> {
        let (Some(hub), Some(seek)) = (&reader.hub, reader.seek) else { return Ok(None) };
        let (key, level) = (
            (reader.topics[0].clone(), hub.consumer_group.clone(), seek.partition),
            hub.options.owner_level,
        );
        let stolen = |level| {
            Condition::STOLEN.because(format!(
                "a reader with owner level {level} has partition {} of {}",
                key.2, key.0
            ))
        };
        let mut all = lock(&self.0);
        let holders = all.entry(key.clone()).or_default();
        if let Some(higher) =
            holders.values().next().and_then(|it| it.level).filter(|&it| Some(it) > level)
        {
            return Err(stolen(higher));
        }
        if let Some(level) = level {
            holders
                .drain()
                .for_each(|(_, it)| it.supervisor.do_send(Evict(it.link, stolen(level))));
        }
        holders.insert(number, Holder { level, link, supervisor });
        Ok(Some(OwnerEntry(self.clone(), key, number)))
    }
}

impl Drop for OwnerEntry {
    fn drop(&mut self) {
        let Self(Owners(all), key, number) = self;
        let mut all = lock(all);
        if all
            .get_mut(key)
            .is_some_and(|holders| holders.remove(number).is_some() && holders.is_empty())
        {
            all.remove(key);
        }
    }
}
