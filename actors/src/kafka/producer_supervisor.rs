//! The producer supervisor: owns the Kafka client, and starts and rebuilds partition producers.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Recipient, WrapFuture,
};
use actix_rt::ArbiterHandle;
use router_protocol::{CloseReason, Condition};
use router_routing::{Topic, TopicPartition};
use tokio::task::spawn_blocking;

use super::{lookup::Clients, partition_producer::PartitionProducer, topics_in_use::TopicsInUse};
use crate::{
    fault,
    messages::{
        Child, Exit, ExitGuard, Exited, Part, ProducerEvent, ProducerHandle, ProducerRequest,
        Reply, RestartsUsedUp, Stop, messages,
    },
    services::Services,
    supervision::Restarts,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// From the client's thread. Most of its errors pass.
struct ClientErred;

/// From a look-up's task. The flag says whether it was to create the topic.
struct LookUpEnded((Topic, bool), Result<i32, CloseReason>);

messages!(ClientErred, LookUpEnded);

pub(crate) struct ProducerSupervisor {
    services: Arc<Services>,
    root: Recipient<RestartsUsedUp>,
    /// `None` while they are being built.
    clients: Option<Arc<Clients>>,
    producers: HashMap<TopicPartition, Weak<ProducerHandle>>,
    /// Partitions whose producer has failed, until its back-off is over.
    backing_off: HashSet<TopicPartition>,
    /// Requests that wait for the clients, or for a back-off.
    deferred: Vec<ProducerRequest>,
    /// Who waits for each look-up that is under way.
    look_ups: HashMap<(Topic, bool), Vec<Reply<ProducerEvent>>>,
    topics: TopicsInUse,
    restarts: Restarts,
    guard: ExitGuard<Part>,
}

impl ProducerSupervisor {
    pub(crate) fn new(
        services: Arc<Services>,
        root: Recipient<RestartsUsedUp>,
        guard: ExitGuard<Part>,
    ) -> Self {
        Self {
            topics: TopicsInUse::new(services.settings.limits.topics),
            services,
            root,
            clients: None,
            producers: HashMap::new(),
            backing_off: HashSet::new(),
            deferred: Vec::new(),
            look_ups: HashMap::new(),
            restarts: Restarts::default(),
            guard,
        }
    }

    fn build_clients(&mut self, ctx: &mut Context<Self>) {
        let (properties, me) = (self.services.settings.kafka.producer(), ctx.address());
        let build = spawn_blocking(|| Clients::new(properties, move || me.do_send(ClientErred)));
        ctx.spawn(build.into_actor(self).map(|built, supervisor, ctx| {
            match built.map_err(|panic| panic.to_string()).flatten() {
                Ok(clients) => {
                    supervisor.clients = Some(Arc::new(clients));
                    supervisor.serve_deferred(ctx);
                }
                Err(why) => supervisor.rebuild_clients(&why, ctx),
            }
        }));
    }

    /// The producers of the old client report what they had in flight as unknown, and stop.
    fn rebuild_clients(&mut self, why: &str, ctx: &mut Context<Self>) {
        tracing::error!("the Kafka client cannot go on: {why}");
        self.clients = None;
        let handles = self.producers.drain().filter_map(|(_, handle)| handle.upgrade());
        handles.for_each(|handle| handle.child.stop(Stop::Now));
        self.after_back_off("kafka_client", ctx, Self::build_clients);
    }

    fn after_back_off(
        &mut self,
        kind: &'static str,
        ctx: &mut Context<Self>,
        rebuild: impl FnOnce(&mut Self, &mut Context<Self>) + 'static,
    ) {
        match self.restarts.admit(kind, Instant::now()) {
            Ok(delay) => {
                self.services.telemetry.restarting(kind, delay);
                ctx.run_later(delay, rebuild);
            }
            Err(used_up) => self.root.do_send(used_up),
        }
    }

    fn serve_deferred(&mut self, ctx: &mut Context<Self>) {
        std::mem::take(&mut self.deferred).into_iter().for_each(|it| self.handle(it, ctx));
    }

    /// Asks Kafka whether it is there, over and over. A client that is idle would not notice.
    fn probe(&mut self, ctx: &mut Context<Self>) {
        let Some(clients) = self.clients.clone() else {
            ctx.run_later(PROBE_INTERVAL / 100, Self::probe);
            return;
        };
        clients.producer.stay_in_touch();
        let answer = spawn_blocking(move || clients.admin.count_brokers(PROBE_TIMEOUT));
        ctx.spawn(answer.into_actor(self).map(|answer, supervisor, ctx| {
            let Services { settings, telemetry, .. } = &*supervisor.services;
            let brokers = answer.map_err(|panic| panic.to_string()).flatten();
            telemetry.kafka_probed(&settings.kafka.servers(), brokers);
            ctx.run_later(PROBE_INTERVAL, Self::probe);
        }));
    }

    fn acquire(
        &mut self,
        partition: &TopicPartition,
        arbiter: &ArbiterHandle,
        clients: Arc<Clients>,
        ctx: &mut Context<Self>,
    ) -> Arc<ProducerHandle> {
        let running = self.producers.get(partition).and_then(Weak::upgrade);
        if let Some(handle) = running.filter(|handle| handle.produce.connected()) {
            return handle;
        }
        let guard = ExitGuard::of(partition.clone(), ctx.address().recipient());
        let telemetry = &self.services.telemetry;
        let producer = PartitionProducer::new(partition.clone(), clients, telemetry, guard);
        let address = PartitionProducer::start_in_arbiter(arbiter, |_| producer);
        let child = Child::new(address.clone());
        let handle = Arc::new(ProducerHandle { produce: address.recipient(), child });
        self.producers.insert(partition.clone(), Arc::downgrade(&handle));
        handle
    }
}

impl Actor for ProducerSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.build_clients(ctx);
        self.probe(ctx);
        let idle = self.services.settings.limits.producer_idle;
        ctx.run_interval(idle / 2, move |it, _| it.services.transactors.close_idle(idle));
    }
}

impl Handler<ProducerRequest> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, request: ProducerRequest, ctx: &mut Context<Self>) {
        match (request, self.clients.clone()) {
            (ProducerRequest::LookUp { topic, create, reply }, Some(clients)) => {
                fault::panic_if_wanted("producer-supervisor", topic.as_str().as_bytes());
                // Clients must not be able to crowd out a bridge or a dead letter.
                let is_ours =
                    create || self.services.settings.bridges.iter().any(|it| it.topic == topic);
                if !is_ours && let Err(reason) = self.topics.admit(&topic, Instant::now()) {
                    return reply.send(ProducerEvent::LookedUp(topic, Err(reason)));
                }
                let waiting = self.look_ups.entry((topic.clone(), create)).or_default();
                waiting.push(reply);
                if waiting.len() == 1 {
                    // Not a future of this actor, which would poll all of them at every message.
                    let me = ctx.address();
                    actix_rt::spawn(async move {
                        let count = clients.look_up(&topic, create).await;
                        me.do_send(LookUpEnded((topic, create), count));
                    });
                }
            }
            (ProducerRequest::Acquire { partition, arbiter, reply }, Some(clients))
                if !self.backing_off.contains(&partition) =>
            {
                let handle = self.acquire(&partition, &arbiter, clients, ctx);
                reply.send(ProducerEvent::Acquired(partition, Some(handle)));
            }
            (request, _) => self.deferred.push(request),
        }
    }
}

impl Handler<LookUpEnded> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, LookUpEnded(key, count): LookUpEnded, _: &mut Context<Self>) {
        if count.as_ref().is_err_and(|reason| reason.condition == Condition::NOT_FOUND) {
            self.topics.forget(&key.0);
        }
        for reply in self.look_ups.remove(&key).unwrap_or_default() {
            reply.send(ProducerEvent::LookedUp(key.0.clone(), count.clone()));
        }
    }
}

impl Handler<ClientErred> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, _: ClientErred, ctx: &mut Context<Self>) {
        if let Some(why) = self.clients.as_ref().and_then(|it| it.producer.fatal_error()) {
            self.rebuild_clients(&why, ctx);
        }
    }
}

impl Handler<Exited<TopicPartition>> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<TopicPartition>, ctx: &mut Context<Self>) {
        // A successor may have taken the partition already.
        let is_running = |handle: Arc<ProducerHandle>| handle.produce.connected();
        if !self.producers.get(&id).and_then(Weak::upgrade).is_some_and(is_running) {
            self.producers.remove(&id);
        }
        if exit == Exit::Panicked {
            self.backing_off.insert(id.clone());
            self.after_back_off("partition_producer", ctx, move |supervisor, ctx| {
                supervisor.backing_off.remove(&id);
                supervisor.serve_deferred(ctx);
            });
        }
    }
}

/// Links and group members have stopped by now, and have waited for their own writes.
impl Handler<Stop> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.guard.set_exit(Exit::Clean);
        ctx.stop();
    }
}
