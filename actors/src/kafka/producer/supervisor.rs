//! The producer supervisor: owns the Kafka clients, and starts and rebuilds partition producers.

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
use router_routing::{OwnTopic, Topic, TopicPartition};
use tokio::task::spawn_blocking;

use super::{
    lookup::Lookups,
    partition_producer::{ClientLent, PartitionProducer},
    topics_in_use::TopicsInUse,
    transactors::Transactors,
};
use crate::{
    kafka::{
        KafkaServices,
        client::{Admin, Producer, ProducerFailure, ProducerNews, QueryError},
        known_topics::TopicFacts,
    },
    messages::{
        Failure, ProducerEvent, ProducerHandle, ProducerRequest, ScheduleFound, Transacted,
    },
    runtime::{
        Child, Exit, ExitGuard, Exited, Reply, Restarts, RestartsUsedUp, RootChild, Stop, fault,
        lock, messages,
    },
    telemetry::Role,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// From a partition producer that has no client, or a retired one.
pub(super) struct ClientWanted(pub(super) Reply<ClientLent>);

/// From a partition producer that Kafka has not answered for a while.
pub(super) struct WritesStalled(pub(super) Topic);

/// From a look-up's task. The flag says whether the look-up was to create a missing topic.
struct LookUpEnded((Topic, bool), Result<TopicFacts, CloseReason>);

messages!(ClientWanted, WritesStalled, ProducerNews, LookUpEnded);

/// The client that writes.
enum Client {
    /// The client is built when it is next wanted.
    Absent,
    /// Holds the replies to the partition producers that wait for the client.
    Building(Vec<Reply<ClientLent>>),
    Ready(Arc<Producer>),
}

pub(crate) struct ProducerSupervisor {
    services: Arc<KafkaServices>,
    root: Recipient<RestartsUsedUp>,
    /// `None` while it is being built.
    lookups: Option<Arc<Lookups>>,
    client: Client,
    has_reported_denial: bool,
    producers: HashMap<TopicPartition, Weak<ProducerHandle>>,
    /// Partitions whose producer has failed, until its back-off is over.
    backing_off: HashSet<TopicPartition>,
    /// Requests that wait for `lookups`, or for a back-off.
    deferred: Vec<ProducerRequest>,
    /// Who waits for each look-up that is under way.
    look_ups: HashMap<(Topic, bool), Vec<Reply<ProducerEvent>>>,
    topics: TopicsInUse,
    transactors: Arc<Transactors>,
    restarts: Restarts,
    guard: ExitGuard<RootChild>,
}

impl ProducerSupervisor {
    pub(crate) fn new(
        services: Arc<KafkaServices>,
        root: Recipient<RestartsUsedUp>,
        guard: ExitGuard<RootChild>,
    ) -> Self {
        Self {
            topics: TopicsInUse::new(services.limits.topics),
            transactors: Arc::new(Transactors::new(Arc::clone(&services))),
            services,
            root,
            lookups: None,
            client: Client::Absent,
            has_reported_denial: false,
            producers: HashMap::new(),
            backing_off: HashSet::new(),
            deferred: Vec::new(),
            look_ups: HashMap::new(),
            restarts: Restarts::default(),
            guard,
        }
    }

    fn build_lookups(&mut self, ctx: &mut Context<Self>) {
        let properties = self.services.settings.producer();
        let build = spawn_blocking(|| Admin::new(properties));
        ctx.spawn(build.into_actor(self).map(|built, supervisor, ctx| {
            match built.map_err(|panic| panic.to_string()).flatten() {
                Ok(admin) => {
                    supervisor.lookups = Some(Arc::new(Lookups::new(admin)));
                    supervisor.serve_deferred(ctx);
                }
                Err(why) => supervisor.client_failed(&why, ctx, Self::build_lookups),
            }
        }));
    }

    fn want_client(&mut self, reply: Option<Reply<ClientLent>>, ctx: &mut Context<Self>) {
        self.check_client(ctx);
        match &mut self.client {
            Client::Absent => {
                self.client = Client::Building(Vec::from_iter(reply));
                self.build_client(ctx);
            }
            Client::Building(waiting) => waiting.extend(reply),
            Client::Ready(client) => {
                reply.into_iter().for_each(|it| it.send(ClientLent(Some(Arc::clone(client)))));
            }
        }
    }

    fn build_client(&mut self, ctx: &mut Context<Self>) {
        let (properties, me) = (self.services.settings.producer(), ctx.address());
        let build = spawn_blocking(|| Producer::new(properties, move |news| me.do_send(news)));
        ctx.spawn(build.into_actor(self).map(|built, supervisor, ctx| {
            let client = match built.map_err(|panic| panic.to_string()).flatten() {
                Ok(client) => Arc::new(client),
                Err(why) => return supervisor.client_failed(&why, ctx, Self::build_client),
            };
            let ready = Client::Ready(Arc::clone(&client));
            if let Client::Building(waiting) = std::mem::replace(&mut supervisor.client, ready) {
                waiting.into_iter().for_each(|it| it.send(ClientLent(Some(Arc::clone(&client)))));
            }
        }));
    }

    /// Lets go of a client that has failed or is retired.
    fn check_client(&mut self, ctx: &mut Context<Self>) {
        let Client::Ready(client) = &self.client else { return };
        match client.failure() {
            Some(ProducerFailure::Other(why)) => {
                self.client = Client::Building(Vec::new());
                self.client_failed(&why, ctx, Self::build_client);
            }
            // A denial is not a failure, since the router may be serving only receivers.
            Some(ProducerFailure::Denied) => {
                if !std::mem::replace(&mut self.has_reported_denial, true) {
                    tracing::info!(
                        "Kafka lets the router write to no topic: sends will be rejected"
                    );
                }
                self.client = Client::Absent;
            }
            None if client.is_retired() => self.client = Client::Absent,
            None => {}
        }
    }

    fn client_failed(
        &mut self,
        why: &str,
        ctx: &mut Context<Self>,
        rebuild: fn(&mut Self, &mut Context<Self>),
    ) {
        tracing::error!("the Kafka client cannot go on: {why}");
        self.after_back_off("kafka_client", ctx, rebuild);
    }

    /// Answers `reply` from the running look-up of this topic, or starts a new one.
    fn look_up(
        &mut self,
        key: (Topic, bool),
        reply: Option<Reply<ProducerEvent>>,
        lookups: Arc<Lookups>,
        ctx: &mut Context<Self>,
    ) {
        let is_new = !self.look_ups.contains_key(&key);
        self.look_ups.entry(key.clone()).or_default().extend(reply);
        if is_new {
            // Spawned as a task, because an actor polls all of its own futures at every message.
            let me = ctx.address();
            actix_rt::spawn(async move {
                let found = lookups.look_up(&key.0, key.1).await;
                me.do_send(LookUpEnded(key, found));
            });
        }
    }

    /// Replaces the clients after a topic has grown or was recreated. A client refuses a partition
    /// that it has not heard of. It also keeps a partition's old leader epoch, and so ignores the
    /// leader of a recreated topic.
    fn retire_clients(&self) {
        if let Client::Ready(client) = &self.client {
            client.retire();
        }
        self.transactors.close_idle(Duration::ZERO);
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

    /// Checks over and over that Kafka is reachable. An idle client would not notice an outage.
    fn probe(&mut self, ctx: &mut Context<Self>) {
        let Some(lookups) = self.lookups.clone() else {
            ctx.run_later(PROBE_INTERVAL / 100, Self::probe);
            return;
        };
        if let Client::Ready(client) = &self.client {
            client.stay_in_touch();
        }
        let answer = spawn_blocking(move || lookups.probe(PROBE_TIMEOUT));
        ctx.spawn(answer.into_actor(self).map(|answer, supervisor, ctx| {
            let KafkaServices { settings, telemetry, .. } = &*supervisor.services;
            let brokers = answer.map_err(|panic| panic.to_string()).flatten();
            telemetry.kafka_probed(&settings.servers(), brokers);
            ctx.run_later(PROBE_INTERVAL, Self::probe);
        }));
    }

    fn acquire(
        &mut self,
        partition: &TopicPartition,
        arbiter: &ArbiterHandle,
        ctx: &mut Context<Self>,
    ) -> Arc<ProducerHandle> {
        let running = self.producers.get(partition).and_then(Weak::upgrade);
        if let Some(handle) = running.filter(|handle| handle.produce.connected()) {
            return handle;
        }
        let guard = ExitGuard::of(partition.clone(), ctx.address().recipient());
        let services = Arc::clone(&self.services);
        let producer = PartitionProducer::new(partition.clone(), services, ctx.address(), guard);
        let address = PartitionProducer::start_in_arbiter(arbiter, |_| producer);
        let child = Child::new(address.clone());
        let handle = Arc::new(ProducerHandle { produce: address.recipient(), _child: child });
        self.producers.insert(partition.clone(), Arc::downgrade(&handle));
        handle
    }
}

impl Actor for ProducerSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.build_lookups(ctx);
        self.want_client(None, ctx);
        self.probe(ctx);
        let idle = self.services.limits.producer_idle;
        ctx.run_interval(idle / 2, move |it, _| it.transactors.close_idle(idle));
    }
}

impl Handler<ProducerRequest> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, request: ProducerRequest, ctx: &mut Context<Self>) {
        match (request, self.lookups.clone()) {
            (ProducerRequest::LookUp { topic, create, reply }, Some(lookups)) => {
                fault::panic_if_wanted("producer-supervisor", topic.as_str().as_bytes());
                // Clients must not be able to crowd out a bridge or a dead letter.
                let is_ours = create
                    || OwnTopic::of(&topic).is_some()
                    || lock(&self.services.bridge_topics).contains(&topic);
                if !is_ours && let Err(reason) = self.topics.admit(&topic, Instant::now()) {
                    return reply.send(ProducerEvent::LookedUp(topic, Err(reason)));
                }
                self.look_up((topic, create), Some(reply), lookups, ctx);
            }
            (ProducerRequest::FindSchedule(reply), Some(lookups)) => {
                drop(spawn_blocking(move || {
                    let deadline = Instant::now() + PROBE_TIMEOUT;
                    reply.send(
                        match lookups.admin().partition_count(OwnTopic::Schedule.topic(), deadline)
                        {
                            Ok(1..) => ScheduleFound::Yes,
                            Err(QueryError::Denied(_)) => ScheduleFound::Denied,
                            Ok(_) | Err(_) => ScheduleFound::No,
                        },
                    );
                }));
            }
            (ProducerRequest::Acquire { partition, arbiter, reply }, _)
                if !self.backing_off.contains(&partition) =>
            {
                let handle = self.acquire(&partition, &arbiter, ctx);
                reply.send(ProducerEvent::Acquired(partition, Some(handle)));
            }
            (ProducerRequest::Transact { posted, offsets, mut reply }, _) => {
                let why = "the router's producers failed, and the result is not known";
                let unknown = Failure::Unknown(Condition::INTERNAL_ERROR.because(why));
                reply.amend(|Transacted(result)| *result = Err(unknown));
                let write = Arc::clone(&self.transactors).write(posted, offsets);
                actix_rt::spawn(async move { reply.send(Transacted(write.await)) });
            }
            (request, _) => self.deferred.push(request),
        }
    }
}

impl Handler<LookUpEnded> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, LookUpEnded(key, found): LookUpEnded, _: &mut Context<Self>) {
        if found.as_ref().is_ok_and(|&facts| self.services.known_topics.learn(&key.0, facts)) {
            self.retire_clients();
        }
        let count = found.map(|facts| facts.partitions);
        if count.as_ref().is_err_and(|reason| reason.condition == Condition::NOT_FOUND) {
            self.topics.forget(&key.0);
        }
        for reply in self.look_ups.remove(&key).unwrap_or_default() {
            reply.send(ProducerEvent::LookedUp(key.0.clone(), count.clone()));
        }
    }
}

impl Handler<ClientWanted> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, ClientWanted(reply): ClientWanted, ctx: &mut Context<Self>) {
        self.want_client(Some(reply), ctx);
    }
}

impl Handler<WritesStalled> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, WritesStalled(topic): WritesStalled, ctx: &mut Context<Self>) {
        if let Some(lookups) = self.lookups.clone() {
            self.look_up((topic, false), None, lookups, ctx);
        }
    }
}

impl Handler<ProducerNews> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, news: ProducerNews, ctx: &mut Context<Self>) {
        match news {
            ProducerNews::Erred => self.check_client(ctx),
            ProducerNews::Throttled(pause) => {
                self.services.telemetry.throttled(Role::Sender, pause)
            }
        }
    }
}

impl Handler<Exited<TopicPartition>> for ProducerSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<TopicPartition>, ctx: &mut Context<Self>) {
        // A new producer may be running for the partition already.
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
