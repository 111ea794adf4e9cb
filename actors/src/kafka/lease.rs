//! The lease actor: has Kafka choose the one copy of the router that runs a bridge.
//!
//! Every copy joins a consumer group on the bridge's topic, and the one that is given partition 0
//! holds the lease. Nothing is fetched or committed.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};
use router_protocol::CloseReason;
use router_routing::{Offsets, Topic, names::KAFKA_SUBSCRIBE};

use super::client::{Consumer, ConsumerEvent};
use crate::{
    kafka::KafkaServices,
    messages::{LeaseEvent, ProducerEvent, ProducerRequest, Vacated},
    runtime::{Exit, ExitGuard, Exited, Reply, Stop, fault, messages},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How often the topic is looked up. If it is missing, no copy gets a partition, which would look
/// like standby.
const LOOK_UP_INTERVAL: Duration = Duration::from_secs(2);

/// How long a stop waits for the consumer to leave the group. Leaving lets another copy start at
/// once.
const PARTING_TIMEOUT: Duration = Duration::from_secs(3);

/// After an outage of all brokers, a join can go unanswered for minutes. If Kafka has been
/// reachable for this long and no assignment has come, a new consumer tries.
const JOIN_PATIENCE: Duration = Duration::from_secs(25);

/// From the consumer's thread: the new consumer, or why it could not be built.
struct Opened(Result<Consumer, String>);

messages!(Opened);

pub(crate) struct Lease {
    group: String,
    topic: Topic,
    services: Arc<KafkaServices>,
    holder: Recipient<LeaseEvent>,
    has_worker: bool,
    consumer: Option<Consumer>,
    /// Whether the last assignment gave us the lease. `None` during a rebalance.
    is_held: Option<bool>,
    is_topic_missing: bool,
    /// Since when Kafka has been reachable while this copy has no assignment.
    undecided_since: Option<Instant>,
    /// Set once the lease is to stop.
    exit: Option<Exit>,
    guard: ExitGuard<()>,
}

impl Lease {
    pub(crate) fn new(
        group: String,
        topic: Topic,
        services: Arc<KafkaServices>,
        holder: Recipient<LeaseEvent>,
        guard: ExitGuard<()>,
    ) -> Self {
        Self {
            group,
            topic,
            services,
            holder,
            has_worker: false,
            consumer: None,
            is_held: None,
            is_topic_missing: false,
            undecided_since: None,
            exit: None,
            guard,
        }
    }

    /// Looks the topic up, unless the lease is held. That creates it, if the cluster auto-creates
    /// topics.
    fn look_up(&mut self, ctx: &mut Context<Self>) {
        if self.is_held == Some(true) {
            ctx.run_later(LOOK_UP_INTERVAL, Self::look_up);
        } else {
            let request = ProducerRequest::look_up(&self.topic, false, ctx.address().recipient());
            self.services.producers.request(request);
        }
    }

    fn open_consumer(&mut self, ctx: &mut Context<Self>) {
        let (me, mut worker_guard) = (ctx.address(), ExitGuard::of((), ctx.address().recipient()));
        self.has_worker = true;
        // Partitions go to members in the order of their member ids, which begin with `client.id`.
        // So the copy that has been in the group longest keeps the bridge.
        let mut properties = self.services.settings.consumer(&self.group);
        let joined = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        properties.insert("client.id".to_owned(), format!("amqp-kafka-router-{joined:015}"));
        // If the thread cannot be started, `worker_guard` reports the failure.
        drop(Consumer::spawn(
            properties,
            vec![self.topic.clone()],
            Arc::new(|| {}),
            move |built| me.do_send(Opened(built)),
            move || worker_guard.set_exit(Exit::Clean),
        ));
    }

    fn poll(&mut self, ctx: &mut Context<Self>) {
        fault::panic_if_armed("lease");
        while let Some(consumer) = &mut self.consumer
            && let Some(event) = consumer.poll_event()
        {
            let handled = match event {
                ConsumerEvent::Assigned(partitions) => consumer.assign(&Offsets::new()).map(|()| {
                    self.is_held = Some(partitions.iter().any(|partition| partition.index == 0));
                    self.undecided_since = None;
                    self.announce();
                }),
                ConsumerEvent::Revoked { lost, .. } => {
                    self.is_held = None;
                    let vacated = Reply::new(ctx.address().recipient(), Vacated);
                    self.holder.do_send(LeaseEvent::Revoked { vacated, lost });
                    Ok(())
                }
                ConsumerEvent::Failed(reason) => Err(reason),
                // Neither applies: a lease's group uses the classic protocol, and nothing is
                // fetched.
                ConsumerEvent::CoordinatorTimedOut | ConsumerEvent::Throttled(_) => Ok(()),
            };
            self.close_on_error(handled, ctx);
        }
    }

    fn announce(&self) {
        match self.is_held {
            Some(true) => self.holder.do_send(LeaseEvent::Granted),
            Some(false) if !self.is_topic_missing => self.holder.do_send(LeaseEvent::Standby),
            _ => {}
        }
    }

    fn close_on_error(&mut self, result: Result<(), CloseReason>, ctx: &mut Context<Self>) {
        if let Err(reason) = result {
            self.close(Exit::Failed(reason), ctx);
        }
    }

    fn close(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        let exit = self.exit.get_or_insert(exit).clone();
        self.guard.set_exit(exit);
        self.consumer = None;
        match self.has_worker {
            true => _ = ctx.run_later(PARTING_TIMEOUT, |_, ctx| ctx.stop()),
            false => ctx.stop(),
        }
    }
}

impl Actor for Lease {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.look_up(ctx);
        ctx.run_interval(POLL_INTERVAL, Self::poll);
    }
}

impl Handler<ProducerEvent> for Lease {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        let (ProducerEvent::LookedUp(_, found), None) = (event, &self.exit) else { return };
        let was_missing = std::mem::replace(&mut self.is_topic_missing, found.is_err());
        let is_undecided = self.is_held.is_none() && found.is_ok();
        self.undecided_since =
            is_undecided.then(|| self.undecided_since.unwrap_or_else(Instant::now));
        if self.undecided_since.is_some_and(|since| since.elapsed() > JOIN_PATIENCE) {
            let why = format!("the group has chosen no copy in {JOIN_PATIENCE:?}");
            return self.close(Exit::Failed(KAFKA_SUBSCRIBE.because(why)), ctx);
        }
        match found {
            Ok(_) if !self.has_worker => self.open_consumer(ctx),
            Ok(_) if was_missing => self.announce(),
            Err(reason) if self.is_held != Some(true) => {
                self.holder.do_send(LeaseEvent::Blocked(reason));
            }
            _ => {}
        }
        ctx.run_later(LOOK_UP_INTERVAL, Self::look_up);
    }
}

impl Handler<Opened> for Lease {
    type Result = ();

    fn handle(&mut self, Opened(built): Opened, ctx: &mut Context<Self>) {
        if self.exit.is_none() {
            let built = built.map_err(|why| KAFKA_SUBSCRIBE.because(format!("no consumer: {why}")));
            let joined = built.and_then(|consumer| self.consumer.insert(consumer).subscribe());
            self.close_on_error(joined, ctx);
        }
    }
}

impl Handler<Vacated> for Lease {
    type Result = ();

    fn handle(&mut self, _: Vacated, ctx: &mut Context<Self>) {
        // The group's protocol is eager, so this gives up every partition.
        let given_up = self.consumer.as_mut().map_or(Ok(()), |consumer| consumer.unassign(&[]));
        self.close_on_error(given_up, ctx);
    }
}

impl Handler<Stop> for Lease {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.close(Exit::Clean, ctx);
    }
}

/// The worker has closed the consumer, or has panicked.
impl Handler<Exited<()>> for Lease {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        self.has_worker = false;
        self.close(exit, ctx);
    }
}
