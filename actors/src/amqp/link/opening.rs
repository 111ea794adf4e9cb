//! Resolves a client's attach, and gets from Kafka what the resolver cannot know by itself.

use std::sync::Arc;

use actix::Recipient;
use router_protocol::{
    CloseReason, Condition,
    types::{definitions::Role, performatives::Attach},
};
use router_routing::{HubResolver, Node, ReaderOptions, Resolution, Resolver, SourceKind};

use super::{ConnectionContext, ConnectionRole, hub, temporaries::Temporary};
use crate::{amqp::services::Services, kafka::InUse, messages::TemporaryEnded};

/// A link's node, and the resources that live as long as the link does.
pub(super) struct Resolved {
    pub(super) node: Node,
    pub(super) temporary: Option<Temporary>,
    pub(super) subscription: Option<Arc<InUse>>,
}

/// Resolves an attach to its node, for most links without waiting. If the attach creates a
/// temporary queue, `owner` is told when that queue is lost.
pub(super) async fn resolve(
    connection: &Arc<ConnectionContext>,
    ours: &mut Attach,
    options: ReaderOptions,
    owner: Recipient<TemporaryEnded>,
) -> Result<Resolved, CloseReason> {
    if connection.role == ConnectionRole::Client {
        return Err(Condition::NOT_IMPLEMENTED.because("this client serves no links"));
    }
    let Services { limits, policies, kafka, .. } = &*connection.services;
    ours.max_message_size = (ours.role == Role::Receiver).then_some(limits.message_size as u64);
    let hubs = HubResolver {
        has_put_token: connection.has_put_token(),
        has_sasl_login: connection.has_sasl_login(),
        is_service_bus: connection.peer.get().is_some_and(|it| it.is_service_bus),
        options,
    };
    let mut temporary = None;
    loop {
        let resolution = Resolver {
            policies,
            principal: &connection.principal(),
            container_id: connection.container_id(),
            publisher: &connection.publisher(),
            ownership: &|address| connection.ownership(address),
            name_length: limits.name_length,
            hubs,
        }
        .resolve(ours)?;
        match resolution {
            Resolution::NeedsTemporary(kind) => {
                let made = Temporary::open(kind, Arc::clone(connection), owner.clone()).await?;
                Resolver::name_temporary(ours, &temporary.insert(made).address);
            }
            Resolution::NeedsSource { group } => {
                Resolver::restore_source(ours, &kafka.subscription_terms(group).await?)
            }
            Resolution::Node(Node::Source(asked, guarantee))
                if matches!(asked.kind, SourceKind::Named { .. }) =>
            {
                let (found, used) = kafka.open_subscription(asked).await?;
                let node = Node::Source(Arc::new(found), guarantee);
                return Ok(Resolved { node, temporary, subscription: Some(used) });
            }
            Resolution::Node(mut node) => {
                if let Node::Source(reader, _) = &mut node
                    && reader.hub.is_some()
                {
                    Box::pin(hub::prepare_reader(kafka, Arc::make_mut(reader))).await?;
                }
                return Ok(Resolved { node, temporary, subscription: None });
            }
        }
    }
}
