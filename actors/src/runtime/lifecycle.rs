//! Messages between a parent and its children.

use std::time::Instant;

use actix::{Message, Recipient};
use router_protocol::{CloseReason, Condition};

use super::{Reply, messages};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The router is shutting down. Peers are still there, so finish what is in flight.
    DrainBy(Instant),
    /// The peer, or whoever needed this actor, is gone.
    Now,
}

/// How an actor ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Exit {
    Clean,
    /// The peer ended the link, session or connection with this error.
    ByPeer(CloseReason),
    Failed(CloseReason),
    Panicked,
}

impl Exit {
    pub(crate) fn by_peer(error: Option<CloseReason>) -> Self {
        error.map_or(Self::Clean, Self::ByPeer)
    }

    /// Why a connection that we dialled has ended, when we did not ask for that.
    pub(crate) fn cause(self) -> CloseReason {
        match self {
            Self::ByPeer(reason) => reason,
            exit => exit.error_for_peer("connection").unwrap_or_else(|| {
                Condition::CONNECTION_FORCED.because("the peer ended the link or the connection")
            }),
        }
    }

    /// The error to send to the peer of an `actor` that ended like this.
    pub(crate) fn error_for_peer(&self, actor: &str) -> Option<CloseReason> {
        match self {
            Self::Clean | Self::ByPeer(_) => None,
            Self::Failed(reason) => Some(reason.clone()),
            Self::Panicked => Some(
                Condition::INTERNAL_ERROR
                    .because(format!("the router's {actor} failed; its log has the details")),
            ),
        }
    }
}

pub(crate) struct Exited<Id> {
    pub(crate) id: Id,
    pub(crate) exit: Exit,
}

impl<Id> Message for Exited<Id> {
    type Result = ();
}

/// The root's children, in the order in which they are stopped: each needs those after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum RootChild {
    Listener(usize),
    Bridge(usize),
    Dialer,
    Scheduler,
    Consumers,
    Producers,
    Registry,
}

impl RootChild {
    /// Whether the child is a listener, a bridge or the dialer. Those are stopped together.
    pub(crate) fn has_connections(self) -> bool {
        self <= Self::Dialer
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Listener(_) => "listener",
            Self::Bridge(_) => "bridge_supervisor",
            Self::Dialer => "dialer",
            Self::Scheduler => "scheduler",
            Self::Consumers => "group_supervisor",
            Self::Producers => "producer_supervisor",
            Self::Registry => "registry",
        }
    }
}

/// To the root, with what kept failing.
pub(crate) struct RestartsUsedUp(pub(crate) String);

messages!(Stop, RestartsUsedUp);

/// Held by a child. Reports its exit to its parent, as a panic unless it is told otherwise.
pub(crate) type ExitGuard<Id> = Reply<Exited<Id>>;

impl<Id: Send> ExitGuard<Id> {
    pub(crate) fn of(id: Id, parent: Recipient<Exited<Id>>) -> Self {
        Self::new(parent, Exited { id, exit: Exit::Panicked })
    }

    pub(crate) fn set_exit(&mut self, exit: Exit) {
        self.amend(|exited| exited.exit = exit);
    }
}

/// Held by a parent. Dropping it stops the child, so that no actor outlives its purpose.
pub(crate) struct Child(Recipient<Stop>);

impl Child {
    pub(crate) fn new(child: impl Into<Recipient<Stop>>) -> Self {
        Self(child.into())
    }

    pub(crate) fn stop(&self, how: Stop) {
        self.0.do_send(how);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop(Stop::Now);
    }
}
