//! Resolves the attaches that have a meaning in Event Hubs.

use std::sync::Arc;

use router_protocol::{
    CloseReason, Condition,
    types::{
        definitions::{ReceiverSettleMode, Role, SenderSettleMode},
        messaging::{Source, TargetArchetype},
        performatives::Attach,
        primitives::Symbol,
    },
};

use super::{Node, hub_start};
use crate::{
    Guarantee, HubReader, ReaderOptions, Seek, SourceKind, Start, Subscription, Topic,
    address::{decode, has_capability},
    filter::{integer, selector_entry},
    hub::{HubTarget, MAX_BATCH_BYTES, MAX_REQUEST_BYTES, RequestNode, partition, path_of},
};

impl ReaderOptions {
    pub fn of(theirs: &Attach) -> Self {
        let level =
            theirs.properties.as_ref().and_then(|it| it.get(&Symbol::from("com.microsoft:epoch")));
        Self {
            owner_level: level.and_then(integer).and_then(|it| it.try_into().ok()),
            tracks_last_event: has_capability(
                theirs.desired_capabilities.as_ref(),
                "com.microsoft:enable-receiver-runtime-metric",
            ),
        }
    }
}

/// The facts about a connection that decide whether its addresses are Event Hubs addresses.
#[derive(Debug, Clone, Copy, Default)]
pub struct HubResolver {
    pub has_put_token: bool,
    /// A bare topic name means an event hub only if there was no SASL login.
    pub has_sasl_login: bool,
    pub is_service_bus: bool,
    pub options: ReaderOptions,
}

impl HubResolver {
    /// The Event Hubs node for an attach. `None` if the attach is an ordinary one.
    pub(crate) fn resolve(self, answer: &mut Attach) -> Result<Option<Node>, CloseReason> {
        let of_target = match answer.target.as_deref() {
            Some(TargetArchetype::Target(target)) => target.address.clone(),
            _ => None,
        };
        let of_source = answer.source.as_ref().and_then(|it| it.address.clone());
        let is_reader = answer.role == Role::Sender;
        let Some(address) = (if is_reader { of_source } else { of_target.clone() }) else {
            return Ok(None);
        };
        let path = path_of(&address);
        let node = match (RequestNode::named(path), is_reader, answer.source.as_deref_mut()) {
            (node, ..) if self.is_service_bus && node != Some(RequestNode::Tokens) => {
                return Err(Condition::NOT_ALLOWED.because(
                    "the router does not serve Azure Service Bus SDKs: use an Event Hubs SDK, or any \
                     AMQP 1.0 client",
                ));
            }
            (Some(node), true, _) => Some(Node::Replies(node, of_target)),
            (Some(node), false, _) => Some(Node::Requests(node)),
            _ if !self.has_put_token => None,
            (None, true, Some(source)) => self.reader(path, source)?,
            (None, true, None) => None,
            (None, false, _) => self.target(path)?.map(Node::Hub),
        };
        match node {
            None => return Ok(None),
            // Some of the SDKs never settle what they receive.
            Some(_) if is_reader => answer.snd_settle_mode = SenderSettleMode::Settled,
            Some(Node::Requests(_)) => answer.max_message_size = Some(MAX_REQUEST_BYTES as u64),
            Some(_) => {
                answer.max_message_size = answer.max_message_size.min(Some(MAX_BATCH_BYTES as u64))
            }
        }
        if !is_reader {
            // The SDK for Python asks for mode `second`, and then ignores an unsettled outcome.
            answer.rcv_settle_mode = ReceiverSettleMode::First;
        }
        Ok(node)
    }

    fn target(self, path: &str) -> Result<Option<HubTarget>, CloseReason> {
        let (hub, partition) = match Vec::from_iter(path.split('/'))[..] {
            [hub] if !self.has_sasl_login && !hub.is_empty() && !hub.contains('?') => (hub, None),
            [hub, word, id] if word.eq_ignore_ascii_case("Partitions") => {
                (hub, Some(partition(id)?))
            }
            _ => return Ok(None),
        };
        Ok(Some(HubTarget { path: path.to_owned(), topic: Topic::new(hub)?, partition }))
    }

    fn reader(self, path: &str, source: &mut Source) -> Result<Option<Node>, CloseReason> {
        let [hub, groups, group, partitions, id] = Vec::from_iter(path.split('/'))[..] else {
            return Ok(None);
        };
        if !groups.eq_ignore_ascii_case("ConsumerGroups")
            || !partitions.eq_ignore_ascii_case("Partitions")
        {
            return Ok(None);
        }
        let filter = selector_entry(source.filter.as_ref());
        let (start, offset) = filter
            .as_ref()
            .map_or(Ok((Start::Earliest, None)), |(_, _, text)| hub_start::read(text))?;
        source.filter = filter.map(|(key, entry, _)| [(key, entry)].into_iter().collect());
        let subscription = Subscription {
            address: path.to_owned(),
            seek: Some(Seek { partition: partition(id)?, offset }),
            start: Some(start),
            hub: Some(HubReader {
                consumer_group: consumer_group(group)?,
                options: self.options,
                last_event: None,
            }),
            ..Subscription::of(SourceKind::Plain, vec![Topic::new(hub)?], String::new())
        };
        Ok(Some(Node::Source(Arc::new(subscription), Guarantee::AtMostOnce)))
    }
}

/// Normalises the case of a consumer group. Azure ignores case, and the event processor for Java
/// writes groups in lower case.
fn consumer_group(written: &str) -> Result<String, CloseReason> {
    const DEFAULT: &str = "$Default";
    decode(written).map(|it| {
        if it.eq_ignore_ascii_case(DEFAULT) { DEFAULT.to_owned() } else { it.to_lowercase() }
    })
}
