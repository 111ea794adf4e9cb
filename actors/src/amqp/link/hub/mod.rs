//! The links of Event Hubs SDKs: their requests, their tokens, their events and their owner levels.

mod events;
mod login;
mod owners;
mod replies;
mod requests;

use std::sync::Arc;

use router_protocol::CloseReason;
use router_routing::{Seek, Subscription, hub::OUT_OF_RANGE};

pub(super) use self::{
    events::HubSink,
    login::Tokens,
    owners::{Evict, OwnerEntry},
    replies::ReplyLinks,
    requests::RequestSink,
};
pub(crate) use self::{login::LoginChanged, owners::Owners};
use crate::kafka::KafkaServices;

/// Refuses a reader whose hub or partition is missing, or whose start offset lies beyond the end.
/// Such a reader would otherwise silently skip every event written before that offset.
pub(super) async fn prepare_reader(
    kafka: &Arc<KafkaServices>,
    reader: &mut Subscription,
) -> Result<(), CloseReason> {
    let (Some(Seek { partition, offset }), Some(hub), topic) =
        (reader.seek, &mut reader.hub, &reader.topics[0])
    else {
        return Ok(());
    };
    let (partition, first) =
        (topic.partition(partition, kafka.count_partitions(topic).await?)?, offset.unwrap_or(0));
    if first == 0 && !hub.options.tracks_last_event {
        return Ok(());
    }
    let offsets = kafka.offsets_of(topic, partition.index).await?;
    if first > offsets.end.into() {
        return Err(OUT_OF_RANGE.because(format!(
            "the start {first} lies beyond the end of {partition}, which is {}",
            offsets.end
        )));
    }
    if hub.options.tracks_last_event {
        hub.last_event = kafka.last_event(topic, partition.index, offsets).await?;
    }
    Ok(())
}
