//! Tries a bridge's queue, without getting or putting a message.

use router_protocol::CloseReason;
use router_routing::bridge::Obstacle;
use tokio::sync::oneshot;

use super::{Dialled, Peer};
use crate::{
    Bridge, Direction,
    link::{LinkRequest, ProbeLink},
    messages::Exit,
};

/// What can be seen of the bridge's queue at `peer`, or why the bridge could not run there.
pub async fn probe(bridge: &Bridge, peer: &Peer) -> Result<String, String> {
    let attempt = || async {
        match attach(bridge, peer).await {
            Err(reason) if bridge.broker.obstacle(&reason) == Obstacle::QueueInUse => Ok(None),
            Err(reason) => Err(bridge.explain(peer, &reason).1),
            Ok((link, is_active)) => Ok(Some((link, is_active != Some(false)))),
        }
    };
    let is_active = |found: &Option<(Dialled, bool)>| found.as_ref().is_some_and(|it| it.1);
    let mut links = vec![attempt().await?];
    let seen = match bridge.direction {
        Direction::FromKafka { .. } => "takes messages".to_owned(),
        _ if !is_active(&links[0]) => {
            "is exclusive, and held now by another application or a running copy".to_owned()
        }
        _ => {
            links.push(attempt().await?);
            match is_active(&links[1]) {
                false => "is exclusive: a second consumer has to wait".to_owned(),
                true => format!(
                    "is not seen to be exclusive: a second consumer could attach. For {}, {}",
                    bridge.broker.name, bridge.broker.exclusivity
                ),
            }
        }
    };
    for (link, _) in links.into_iter().rev().flatten() {
        // All that was to be seen has been.
        drop(link.close().await);
    }
    Ok(format!("queue {} at {peer} {seen}", bridge.queue_name()))
}

/// The link, and whether it would get messages, if the broker says.
async fn attach(bridge: &Bridge, peer: &Peer) -> Result<(Dialled, Option<bool>), CloseReason> {
    let (report, reported) = oneshot::channel();
    let request = LinkRequest {
        attach: bridge.attach(),
        start: Box::new(|port, handshake| ProbeLink::start(port, &handshake, report)),
    };
    let mut link = Dialled::connect(&bridge.introduced_to(peer.clone()), request).await?;
    match reported.await {
        Ok(is_active) => Ok((link, is_active)),
        Err(_) => Err(link.closed().await.err().unwrap_or_else(|| Exit::Clean.cause())),
    }
}
