//! Connects a bridge to IBM MQ through IBM's client library.
//!
//! The library's calls block, so each connection has a thread. That thread plays the broker's end of
//! the bridge's link, and so the link actors are the same as for any other broker.

mod client;
mod connection;
mod getter;
mod link_end;
mod putter;

use std::{
    net::SocketAddr,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use actix::Actor;
use router_protocol::{CloseReason, Condition};
use router_routing::bridge::Obstacle;
use tokio::{net::lookup_host, sync::oneshot, time::timeout};

use self::{
    client::Connection, connection::MqConnection, getter::Getter, link_end::LinkEnd, putter::Putter,
};
use crate::{
    amqp::{dialer::StartConnection, link::LinkRequest},
    runtime::{Bridge, Child, Direction, Exit, ExitGuard, Peer},
    telemetry::BridgeStatus,
};

/// The library's own time-out is minutes long, too long to wait when the next host may be up.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// What a connection's thread is given once the link has started.
struct Assignment {
    link: LinkEnd,
    status: Arc<BridgeStatus>,
    /// Reports the thread's exit. It is dropped once the queue is closed and free
    /// to be opened again.
    guard: ExitGuard<Thread>,
}

/// Identifies the MQ thread in an `Exited` message.
struct Thread;

/// The bridge's queue, opened for its direction.
enum OpenQueue {
    Input(Getter),
    Output(Putter),
}

impl OpenQueue {
    fn open(bridge: &Bridge, peer: &Peer) -> Result<Self, CloseReason> {
        let connection = Connection::connect(peer)?;
        match bridge.direction {
            Direction::ToKafka { oversize, .. } => {
                Getter::open(connection, &bridge.queue, oversize).map(Self::Input)
            }
            Direction::FromKafka { .. } => {
                Putter::open(connection, &bridge.queue).map(Self::Output)
            }
        }
    }

    fn serve(self, Assignment { mut guard, link, status }: Assignment) {
        let result = match self {
            Self::Input(getter) => getter.run(link),
            Self::Output(putter) => putter.run(link, &status),
        };
        guard.set_exit(result.map_or_else(Exit::Failed, |()| Exit::Clean));
    }
}

/// A handle to a thread that has the queue open. If the handle is dropped without an assignment,
/// the thread disconnects and ends.
struct Opened {
    address: SocketAddr,
    assignments: mpsc::Sender<Assignment>,
    /// Resolves when the thread has ended.
    ended: oneshot::Receiver<()>,
}

async fn open(bridge: &Arc<Bridge>, peer: &Peer) -> Result<Opened, CloseReason> {
    let unreachable = |why: String| Condition::CONNECTION_FORCED.because(why);
    let found = lookup_host((&*peer.host, peer.port)).await.map(|mut all| all.next());
    let address = found.map_err(|error| unreachable(error.to_string()))?;
    let address = address.ok_or_else(|| unreachable("its host has no address".to_owned()))?;

    let ((answer, answered), (alive, ended)) = (oneshot::channel(), oneshot::channel::<()>());
    let (assignments, assigned) = mpsc::channel();
    let (bridge, peer) = (Arc::clone(bridge), peer.clone());
    let run = move || {
        let _alive = alive;
        let queue = OpenQueue::open(&bridge, &peer);
        // If the caller has given up, no assignment comes either, and the thread ends.
        drop(answer.send(queue.as_ref().map(drop).map_err(Clone::clone)));
        if let (Ok(queue), Ok(assignment)) = (queue, assigned.recv()) {
            queue.serve(assignment);
        }
    };
    let failed = |why: String| Condition::INTERNAL_ERROR.because(why);
    let spawned = thread::Builder::new().name("ibm-mq".into()).spawn(run);
    spawned.map_err(|error| failed(format!("cannot start a thread: {error}")))?;
    let answer = timeout(CONNECT_TIMEOUT, answered).await;
    let answer = answer.map_err(|_| unreachable(format!("no answer in {CONNECT_TIMEOUT:?}")))?;
    answer
        .map_err(|_| failed("the router's MQ client failed; its log has the details".into()))??;
    Ok(Opened { address, assignments, ended })
}

pub(super) async fn dial(
    status: Arc<BridgeStatus>,
    peer: Peer,
    request: Box<LinkRequest>,
) -> Result<StartConnection, CloseReason> {
    let opened = open(&status.bridge, &peer).await?;
    Ok(Box::new(move |services, arbiter, guard| {
        Child::new(MqConnection::start_in_arbiter(arbiter, move |ctx| {
            MqConnection::new(opened, &peer, request, status, services, guard, ctx)
        }))
    }))
}

/// Opens the queue as the bridge would, and gets or puts nothing.
pub(super) async fn probe(bridge: &Arc<Bridge>, peer: &Peer) -> Result<String, String> {
    let seen = match open(bridge, peer).await {
        Ok(Opened { assignments, ended, .. }) => {
            drop(assignments);
            // The next URL may lead to the same queue, and must find it closed.
            drop(timeout(CONNECT_TIMEOUT, ended).await);
            match bridge.direction {
                Direction::ToKafka { .. } => "can be opened for exclusive input",
                Direction::FromKafka { .. } => "can be opened for output",
            }
        }
        Err(reason) if bridge.broker.obstacle(&reason) == Obstacle::QueueInUse => {
            "is held now by another application or a running copy"
        }
        Err(reason) => return Err(bridge.explain(peer, &reason).1),
    };
    Ok(format!("queue {} at {peer} {seen}", bridge.queue_name()))
}
