//! The bridge supervisor: runs one bridge's dialer for as long as this copy holds its lease.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use actix_rt::ArbiterHandle;

use super::dial::BridgeDialHandler;
use crate::{
    amqp::{dialer::Dialer, services::Services},
    kafka::Lease,
    messages::{LeaseEvent, Vacated},
    runtime::{Child, Exit, ExitGuard, Exited, Reply, RootChild, Stop, back_off, fault},
    telemetry::{BridgeState, BridgeStatus},
};

/// How long a bridge may finish its messages in flight while it is handed over to another copy,
/// which waits. A message that returns to its queue while Kafka may still write it is duplicated,
/// so this is most of the 15 s that the group waits for a member.
pub(crate) const HANDOVER_TIMEOUT: Duration = Duration::from_secs(12);

/// The shorter time-out for a lost lease: the group has rebalanced without this copy, and another
/// copy may already want the queue.
const LOST_TIMEOUT: Duration = Duration::from_secs(4);

/// A copy that cannot reach the broker for this long gives up the lease, since the
/// fault may be local.
const UNREACHABLE_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct BridgeSupervisor {
    status: Arc<BridgeStatus>,
    services: Arc<Services>,
    arbiter: ArbiterHandle,
    lease: Option<Child>,
    lease_failures: u32,
    holds_lease: bool,
    dialer: Option<Child>,
    /// Holds up the lease group's rebalance. It is dropped once the dialer has stopped.
    vacated: Option<Reply<Vacated>>,
    stopping: bool,
    guard: ExitGuard<RootChild>,
}

impl BridgeSupervisor {
    pub(crate) fn new(
        status: Arc<BridgeStatus>,
        services: Arc<Services>,
        arbiter: ArbiterHandle,
        guard: ExitGuard<RootChild>,
    ) -> Self {
        Self {
            status,
            services,
            arbiter,
            lease: None,
            lease_failures: 0,
            holds_lease: false,
            dialer: None,
            vacated: None,
            stopping: false,
            guard,
        }
    }

    fn seek_lease(&mut self, ctx: &mut Context<Self>) {
        if !self.stopping {
            let (bridge, me) = (&self.status.bridge, ctx.address());
            let (group, topic) = (bridge.lease_group(), bridge.topic.clone());
            let guard = ExitGuard::of((), me.clone().recipient());
            let lease =
                Lease::new(group, topic, Arc::clone(&self.services.kafka), me.recipient(), guard);
            self.lease = Some(Child::new(lease.start()));
        }
    }

    /// Resumes a halted bridge at each reload, which is how an operator says that the
    /// queue is cleared.
    fn resume_at_reload(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(self.services.reloaded().into_actor(self).map(|(), supervisor, ctx| {
            supervisor.resume_at_reload(ctx);
            supervisor.status.resume();
            supervisor.advance(ctx);
        }));
    }

    /// Gives up the lease after a long broker outage. This copy soon rejoins the group,
    /// behind all others.
    fn give_way_if_cut_off(&mut self, _: &mut Context<Self>) {
        fault::panic_if_armed("bridge-supervisor");
        if self.status.take_outage(UNREACHABLE_PATIENCE) {
            self.lease.iter().for_each(|lease| lease.stop(Stop::Now));
        }
    }

    fn lose_lease(&mut self, how: Stop) {
        self.holds_lease = false;
        self.dialer.iter().for_each(|dialer| dialer.stop(how));
    }

    /// Once no dialer runs: lets a rebalance go on, and then either stops or starts a new dialer.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.dialer.is_some() {
            return;
        }
        self.vacated = None;
        match (&self.lease, self.stopping) {
            (Some(lease), true) => lease.stop(Stop::Now),
            (None, true) => {
                self.guard.set_exit(Exit::Clean);
                ctx.stop();
            }
            _ if self.holds_lease && !self.status.is_halted() => {
                self.status.enter(BridgeState::Starting, "dialling the broker".to_owned());
                let (peers, handler) =
                    (self.status.bridge.peers.clone(), BridgeDialHandler(Arc::clone(&self.status)));
                let (services, arbiter) = (Arc::clone(&self.services), self.arbiter.clone());
                let guard = ExitGuard::of(RootChild::Dialer, ctx.address().recipient());
                let dialer = Dialer::new(peers, handler, services, arbiter, guard);
                self.dialer = Some(Child::new(dialer.start()));
            }
            _ => {}
        }
    }
}

impl Actor for BridgeSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.seek_lease(ctx);
        self.resume_at_reload(ctx);
        ctx.run_interval(UNREACHABLE_PATIENCE / 12, Self::give_way_if_cut_off);
    }
}

impl Handler<LeaseEvent> for BridgeSupervisor {
    type Result = ();

    fn handle(&mut self, event: LeaseEvent, ctx: &mut Context<Self>) {
        match event {
            LeaseEvent::Blocked(reason) => {
                self.status.enter(BridgeState::WaitingForKafka, reason.description);
            }
            LeaseEvent::Granted => (self.holds_lease, self.lease_failures) = (true, 0),
            LeaseEvent::Standby => {
                // Clear any halt: the message that caused it is gone, or is now the other
                // copy's problem.
                self.status.resume();
                self.lose_lease(Stop::Now);
                self.status.enter(BridgeState::Standby, "another copy runs it".to_owned());
            }
            LeaseEvent::Revoked { vacated, lost } => {
                let patience = if lost { LOST_TIMEOUT } else { HANDOVER_TIMEOUT };
                self.vacated = Some(vacated);
                self.lose_lease(Stop::DrainBy(Instant::now() + patience));
                self.status.enter(BridgeState::Starting, "Kafka is choosing a copy".to_owned());
            }
        }
        self.advance(ctx);
    }
}

/// The lease actor has stopped, and is restarted here. The router must not exit just because Kafka
/// refuses one bridge's group.
impl Handler<Exited<()>> for BridgeSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        self.lease = None;
        self.lose_lease(Stop::Now);
        if let Some(reason) = exit.error_for_peer("lease") {
            let why = format!("cannot join group {}: {reason}", self.status.bridge.lease_group());
            self.status.failed(BridgeState::WaitingForKafka, why);
        }
        ctx.run_later(back_off(self.lease_failures), Self::seek_lease);
        self.lease_failures = self.lease_failures.saturating_add(1);
        self.advance(ctx);
    }
}

/// The dialer has stopped.
impl Handler<Exited<RootChild>> for BridgeSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<RootChild>, ctx: &mut Context<Self>) {
        self.dialer = None;
        match exit {
            Exit::Clean => self.advance(ctx),
            // The guard reports a failure, and the root rebuilds all of the bridge.
            _ => ctx.stop(),
        }
    }
}

impl Handler<Stop> for BridgeSupervisor {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        self.lose_lease(how);
        self.advance(ctx);
    }
}
