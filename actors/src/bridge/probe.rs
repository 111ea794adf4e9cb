//! Tries a bridge's queue, without getting or putting a message.

use std::{sync::Arc, time::Duration};

use router_protocol::CloseReason;
use router_routing::bridge::Obstacle;

use super::{artemis, mq};
use crate::{
    client::Probe,
    runtime::{Bridge, Direction, Peer},
};

/// How long to watch a new link. A broker may attach it, and only then detach it or
/// mark it inactive.
const LATE_DETACH_WAIT: Duration = Duration::from_secs(1);

/// Describes the bridge's queue at `peer`, or says why the bridge could not run there.
pub async fn probe(bridge: &Arc<Bridge>, peer: &Peer) -> Result<String, String> {
    if bridge.broker.uses_mq_client {
        return mq::probe(bridge, peer).await;
    }
    let explain = |reason| bridge.explain(peer, &reason).1;
    let attempt = || async {
        match attach_and_wait(bridge, peer).await {
            Err(reason) if bridge.broker.obstacle(&reason) == Obstacle::QueueInUse => Ok(None),
            Err(reason) => Err(explain(reason)),
            Ok((link, is_active)) => Ok(Some((link, is_active != Some(false)))),
        }
    };
    let is_active = |found: &Option<(Probe, bool)>| found.as_ref().is_some_and(|it| it.1);
    let mut links = vec![attempt().await?];
    let seen = match bridge.direction {
        Direction::FromKafka { .. } => match check_route(bridge, peer).await.map_err(explain)? {
            None => "takes messages".to_owned(),
            Some(warning) => format!("takes messages, but {warning}"),
        },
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
        link.close().await;
    }
    Ok(format!("queue {} at {peer} {seen}", bridge.queue_name()))
}

/// Fails if the broker would accept the bridge's messages and put them on no queue. Returns a
/// warning if there is no way to find out.
pub(super) async fn check_route(
    bridge: &Bridge,
    peer: &Peer,
) -> Result<Option<String>, CloseReason> {
    let is_sender = matches!(bridge.direction, Direction::FromKafka { .. });
    if !is_sender || !bridge.broker.drops_unroutable {
        return Ok(None);
    }
    attach(bridge, peer).await?.close().await;
    match bridge.broker.hides_routes {
        true => artemis::check_route(&bridge.introduced_to(peer.clone()), &bridge.queue).await,
        false => Ok(None),
    }
}

async fn attach(bridge: &Bridge, peer: &Peer) -> Result<Probe, CloseReason> {
    let probe = Probe::attach(&bridge.introduced_to(peer.clone()), *bridge.attach()).await?;
    match bridge.broker.check_answer(&probe.answer) {
        Ok(()) => Ok(probe),
        Err(reason) => {
            probe.close().await;
            Err(reason)
        }
    }
}

/// Attaches, and returns the link and whether it is the active consumer, if the
/// broker reports that.
async fn attach_and_wait(
    bridge: &Bridge,
    peer: &Peer,
) -> Result<(Probe, Option<bool>), CloseReason> {
    let mut probe = attach(bridge, peer).await?;
    let is_active = probe.is_active(LATE_DETACH_WAIT).await?;
    Ok((probe, is_active))
}
