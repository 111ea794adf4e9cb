//! What a bridge's dialer does with each connection: one link, to or from the queue.

use std::{ops::ControlFlow, sync::Arc};

use actix_rt::Arbiter;
use router_routing::{
    BinaryKeys, Guarantee, SourceKind, Subscription,
    bridge::{Inbound, Outbound},
};

use super::{mq, probe::check_route, queue_sink::QueueSink};
use crate::{
    amqp::{
        connection::Purpose,
        dialer::{Attempt, DialHandler, dial_amqp},
        link::{
            EgressLink, Handshake, IngressLimits, IngressLink, LinkContext, LinkRequest, Started,
        },
        services::Services,
    },
    messages::OpenSource,
    runtime::{Direction, Exit, Peer},
    telemetry::BridgeStatus,
};

pub(super) struct BridgeDialHandler(pub(super) Arc<BridgeStatus>);

impl DialHandler for BridgeDialHandler {
    fn dial(&self, peer: Peer) -> Attempt {
        let status = Arc::clone(&self.0);
        Box::pin(async move {
            let request = link_request(Arc::clone(&status), peer.to_string());
            if status.bridge.broker.uses_mq_client {
                return mq::dial(status, peer, request).await;
            }
            status.route_checked(check_route(&status.bridge, &peer).await?);
            let introduced = status.bridge.introduced_to(peer.clone());
            dial_amqp(&peer, Purpose::Request(introduced, request)).await
        })
    }

    fn ended(&mut self, peer: &Peer, exit: Exit) -> ControlFlow<()> {
        if self.0.is_halted() {
            return ControlFlow::Break(());
        }
        let (state, reason) = self.0.bridge.explain(peer, &exit.cause());
        self.0.failed(state, reason);
        ControlFlow::Continue(())
    }
}

fn link_request(status: Arc<BridgeStatus>, place: String) -> Box<LinkRequest> {
    let attach = status.bridge.attach();
    let start = Box::new(move |context: LinkContext, handshake| {
        status.linked(&context.status, place);
        start_link(status, context, handshake)
    });
    Box::new(LinkRequest { attach, start })
}

/// The largest message that a bridge takes from its queue. A message can be larger than its record,
/// which need not keep all of it.
pub(super) fn max_message_size(services: &Services) -> usize {
    services.limits.message_size.max(2 * services.kafka.settings.max_record_size())
}

fn start_link(status: Arc<BridgeStatus>, context: LinkContext, handshake: Handshake) -> Started {
    let (bridge, connection) = (Arc::clone(&status.bridge), Arc::clone(&context.connection));
    let (broker, topic, services) = (bridge.broker, bridge.topic.clone(), &connection.services);
    match bridge.direction {
        Direction::ToKafka { ref partition_by, oversize, credit, ref annotations_as_headers } => {
            let max_record_size = services.kafka.settings.max_record_size();
            let message_size = max_message_size(services);
            let (format, partition_by) =
                (services.policies.of(&topic).format, partition_by.clone());
            let binary_keys = services.policies.of(&topic).binary_keys.unwrap_or(BinaryKeys::Hex);
            let inbound = Inbound {
                broker,
                topic,
                format,
                partition_by,
                binary_keys,
                annotations_as_headers: annotations_as_headers.clone(),
                max_record_size,
            };
            let link = Arc::clone(&context.status);
            IngressLink::start(context, handshake, IngressLimits { credit, message_size }, |ctx| {
                QueueSink::open(inbound, oversize, &connection, status, link, ctx)
            })
        }
        Direction::FromKafka { on_refusal, allowed_orders, body } => {
            let subscription = Arc::new(Subscription {
                address: broker.address(&bridge.queue),
                outbound: Some(Outbound { broker, on_refusal, allowed_orders, body }),
                // A new group starts at the earliest record. A later start would skip the first
                // records of a new partition.
                ..Subscription::of(SourceKind::Partitions, vec![topic], bridge.group())
            });
            EgressLink::start(context, handshake, |link| {
                let (guarantee, arbiter) = (Guarantee::AtLeastOnce, Arbiter::current());
                connection.services.kafka.consumers.request(OpenSource {
                    subscription,
                    guarantee,
                    link,
                    arbiter,
                });
            })
        }
    }
}
