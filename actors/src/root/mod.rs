//! The root supervisor: starts the infrastructure actors, rebuilds them, and shuts down.

mod actions;
mod bridges;
mod registry;
mod settings;

use std::{
    collections::HashMap, net::TcpListener, num::NonZero, sync::Arc, thread::available_parallelism,
    time::Instant,
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler};
use actix_rt::{Arbiter, ArbiterHandle};
use tokio::sync::{oneshot, watch};

pub use self::{
    actions::{ActionResult, Actions},
    settings::Settings,
};
use self::{bridges::Bridges, registry::Registry};
use crate::{
    access::{Security, follow_certificates},
    amqp::{
        dialer::{Dialer, ServeRouter},
        listener::Listener,
        services::Services,
    },
    bridge::{BridgeSupervisor, HANDOVER_TIMEOUT},
    kafka::{ConsumerSupervisor, KafkaServices, ProducerSupervisor, Scheduler},
    runtime::{
        Bridge, Child, Exit, ExitGuard, Exited, Peer, Restarts, RestartsUsedUp, RootChild, Stop,
        lock, messages,
    },
    telemetry::Telemetry,
};

/// The running tree of actors.
pub struct Tree {
    root: Addr<Root>,
    actions: Arc<Actions>,
    done: oneshot::Receiver<Result<(), String>>,
}

impl Tree {
    /// Starts the actors in the current actix system, with one new arbiter for each core.
    /// `security` must always have a listener for each of the `sockets`.
    pub fn start(
        settings: Settings,
        sockets: Vec<TcpListener>,
        security: watch::Receiver<Arc<Security>>,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let cores = available_parallelism().map_or(1, NonZero::get);
        let (report, done) = oneshot::channel();
        let Settings { kafka, policies, schema_registry, error_prefix, dial, bridges, limits } =
            settings;
        let kafka = KafkaServices::new(
            kafka,
            Arc::clone(&policies),
            schema_registry,
            limits.clone(),
            Arc::clone(&telemetry),
        );
        let actions =
            Arc::new(Actions { kafka: Arc::clone(&kafka), telemetry: Arc::clone(&telemetry) });
        let root = Root {
            dial,
            bridges: Bridges::default(),
            services: Services::new(limits, policies, error_prefix, kafka, telemetry, security),
            arbiters: (0..cores).map(|_| Arbiter::new().handle()).collect(),
            sockets,
            children: HashMap::new(),
            restarts: Restarts::default(),
            deadline: None,
            failure: None,
            report: Some(report),
        };
        let root = root.start();
        root.do_send(RunBridges(bridges));
        Self { root, actions, done }
    }

    pub fn actions(&self) -> Arc<Actions> {
        Arc::clone(&self.actions)
    }

    /// Applies the bridges of each reload from now on. A bridge that is unchanged keeps running.
    pub fn follow_bridges(&self, mut reloads: watch::Receiver<Vec<Arc<Bridge>>>) {
        let root = self.root.clone();
        actix_rt::spawn(async move {
            while reloads.changed().await.is_ok() {
                root.do_send(RunBridges(reloads.borrow_and_update().clone()));
            }
        });
    }

    /// Runs until `stop` resolves and the actors have drained. An error says why they gave up.
    pub async fn run_until(mut self, stop: impl Future) -> Result<(), String> {
        let result = tokio::select! {
            result = &mut self.done => result,
            _ = stop => {
                self.root.do_send(ShutDown);
                self.done.await
            }
        };
        result.unwrap_or_else(|_| Err("the root supervisor failed".to_owned()))
    }
}

struct ShutDown;

struct RunBridges(Vec<Arc<Bridge>>);

messages!(ShutDown, RunBridges);

struct Root {
    services: Arc<Services>,
    dial: Option<Peer>,
    arbiters: Vec<ArbiterHandle>,
    /// Kept here so that a port stays bound while its listener is rebuilt.
    sockets: Vec<TcpListener>,
    /// Kept here so that a bridge's totals outlive its supervisor.
    bridges: Bridges,
    children: HashMap<RootChild, Child>,
    restarts: Restarts,
    deadline: Option<Instant>,
    failure: Option<String>,
    report: Option<oneshot::Sender<Result<(), String>>>,
}

impl Actor for Root {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let Services { issuer_keys, security, telemetry, .. } = &*self.services;
        actix_rt::spawn(Arc::clone(issuer_keys).follow(security.clone(), Arc::clone(telemetry)));
        actix_rt::spawn(follow_certificates(security.clone(), Arc::clone(telemetry)));
        let listeners = (0..self.sockets.len()).map(RootChild::Listener);
        for part in
            [RootChild::Registry, RootChild::Producers, RootChild::Consumers, RootChild::Scheduler]
                .into_iter()
                .chain(listeners)
                .chain([RootChild::Dialer])
        {
            self.start_child(part, ctx);
        }
    }
}

impl Root {
    fn start_child(&mut self, part: RootChild, ctx: &mut Context<Self>) {
        if self.deadline.is_some() {
            return;
        }
        let parent = ctx.address().recipient();
        let guard = || ExitGuard::of(part, parent);
        let (services, kafka) = (Arc::clone(&self.services), Arc::clone(&self.services.kafka));
        let child = match part {
            RootChild::Producers => {
                let actor = ProducerSupervisor::new(kafka, ctx.address().recipient(), guard());
                let address = actor.start();
                self.services.kafka.producers.provide(address.clone().recipient());
                Child::new(address)
            }
            RootChild::Dialer => {
                let Some(peer) = self.dial.clone() else { return };
                let (handler, arbiter) = (ServeRouter::default(), self.arbiters[0].clone());
                Child::new(Dialer::new(vec![peer], handler, services, arbiter, guard()).start())
            }
            RootChild::Bridge(number) => {
                let status = self.bridges.renew(number, &services.telemetry);
                *lock(&kafka.bridge_topics) = self.bridges.topics();
                let Some(status) = status else { return };
                let arbiter = self.arbiters[number % self.arbiters.len()].clone();
                Child::new(BridgeSupervisor::new(status, services, arbiter, guard()).start())
            }
            RootChild::Registry => {
                Child::new(Registry::new(kafka, Arc::clone(&services.telemetry), guard()).start())
            }
            RootChild::Consumers => {
                let address = ConsumerSupervisor::new(kafka, guard()).start();
                self.services.kafka.consumers.provide(address.clone().recipient());
                self.services.kafka.group_consumers.provide(address.clone().recipient());
                self.services.kafka.temporaries.provide(address.clone().recipient());
                Child::new(address)
            }
            RootChild::Scheduler => {
                let address = Scheduler::new(kafka, guard()).start();
                self.services.kafka.scheduler.provide(address.clone().recipient());
                Child::new(address)
            }
            RootChild::Listener(index) => {
                match Listener::new(
                    index,
                    &self.sockets[index],
                    services,
                    self.arbiters.clone(),
                    guard(),
                ) {
                    Ok(listener) => Child::new(listener.start()),
                    // The dropped guard has reported a failure, so the listener will be started
                    // again.
                    Err(error) => return tracing::error!("cannot start a listener: {error}"),
                }
            }
        };
        self.children.insert(part, child);
    }

    fn shut_down(&mut self, ctx: &mut Context<Self>) {
        if self.deadline.is_some() {
            return;
        }
        let timeout = self.services.limits.shutdown_timeout;
        tracing::info!("shutting down: finishing what is in flight, for at most {timeout:?}");
        self.services.telemetry.health.start_draining();
        self.sockets.clear();
        // Links give up early enough to leave time for the last commits and the close frames.
        self.deadline = Some(Instant::now() + timeout.mul_f64(0.8));
        ctx.run_later(timeout, |root, ctx| {
            tracing::warn!("the shutdown deadline has passed; what is unfinished will come again");
            root.finish(ctx);
        });
        self.stop_next_children(ctx);
    }

    fn stop_next_children(&mut self, ctx: &mut Context<Self>) {
        let Some(deadline) = self.deadline else { return };
        let Some(first) = self.children.keys().min() else { return self.finish(ctx) };
        for (part, child) in &self.children {
            if part == first || part.has_connections() {
                child.stop(Stop::DrainBy(deadline));
            }
        }
    }

    fn finish(&mut self, ctx: &mut Context<Self>) {
        if let Some(report) = self.report.take() {
            // The `Tree` may have been dropped, and then nobody needs the result.
            drop(report.send(self.failure.take().map_or(Ok(()), Err)));
        }
        ctx.stop();
    }
}

impl Handler<ShutDown> for Root {
    type Result = ();

    fn handle(&mut self, _: ShutDown, ctx: &mut Context<Self>) {
        self.shut_down(ctx);
    }
}

impl Handler<RunBridges> for Root {
    type Result = ();

    fn handle(&mut self, RunBridges(wanted): RunBridges, ctx: &mut Context<Self>) {
        for number in self.bridges.want(wanted, &self.services.telemetry) {
            self.start_child(RootChild::Bridge(number), ctx);
        }
        // Stop the changed and removed bridges. A changed one then restarts with its new settings.
        let outdated =
            self.bridges.outdated().filter_map(|it| self.children.get(&RootChild::Bridge(it)));
        outdated.for_each(|bridge| bridge.stop(Stop::DrainBy(Instant::now() + HANDOVER_TIMEOUT)));
    }
}

impl Handler<RestartsUsedUp> for Root {
    type Result = ();

    fn handle(&mut self, RestartsUsedUp(why): RestartsUsedUp, ctx: &mut Context<Self>) {
        tracing::error!("giving up: {why}");
        self.failure.get_or_insert(why);
        self.shut_down(ctx);
    }
}

impl Handler<Exited<RootChild>> for Root {
    type Result = ();

    fn handle(&mut self, Exited { id: part, exit }: Exited<RootChild>, ctx: &mut Context<Self>) {
        self.children.remove(&part);
        if exit == Exit::Clean && self.deadline.is_none() && matches!(part, RootChild::Bridge(_)) {
            return self.start_child(part, ctx);
        }
        if exit == Exit::Clean || self.deadline.is_some() {
            return self.stop_next_children(ctx);
        }
        match self.restarts.admit(part.name(), Instant::now()) {
            Ok(delay) => {
                self.services.telemetry.restarting(part.name(), delay);
                ctx.run_later(delay, move |root, ctx| root.start_child(part, ctx));
            }
            Err(used_up) => self.handle(used_up, ctx),
        }
    }
}
