//! Finds each partition's last record, for Event Hubs readers that track it and are far behind.

use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use router_routing::Offsets;

use super::Reader;

#[derive(Default)]
pub(super) struct LastEvents {
    /// The end offsets at the previous survey. A reader that keeps up has read that far by now, and
    /// needs no look-up.
    earlier_ends: Offsets,
    is_asking: bool,
}

impl Reader {
    pub(super) fn track_last_events(&mut self, ends: &Offsets, ctx: &mut Context<Self>) {
        let tracked = self.fanout.tracked();
        if tracked.is_empty() || self.last_events.is_asking {
            return;
        }
        let mut wanted = std::mem::replace(&mut self.last_events.earlier_ends, ends.clone());
        wanted.retain(|it, end| {
            tracked.get(&it.index).is_some_and(|known| known.unwrap_or(-1) < *end - 1)
        });
        let kafka = Arc::clone(&self.services);
        let find = async move {
            let mut found = Vec::new();
            for (it, end) in wanted {
                // If this fails, readers are told of the newest record that has been read.
                let last = kafka.last_event(&it.topic, it.index, 0..end).await.ok().flatten();
                found.extend(last.map(|last| (it.index, last)));
            }
            found
        };
        self.last_events.is_asking = true;
        ctx.spawn(find.into_actor(self).map(|found, reader, _| {
            reader.last_events.is_asking = false;
            found.into_iter().for_each(|(index, last)| reader.fanout.note_last(index, last));
        }));
    }
}
