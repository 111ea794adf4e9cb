//! The registry actor: keeps up the figures that no single actor has.
//!
//! It samples each link's throughput, and asks Kafka for the ends of logs and for commits. A
//! consumer cannot tell its own lag: with no credit it stops fetching, and learns nothing new.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use tokio::task::spawn_blocking;

use crate::{
    kafka::KafkaServices,
    runtime::{Exit, ExitGuard, RootChild, Stop},
    telemetry::{SampleTargets, Telemetry},
};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Registry {
    kafka: Arc<KafkaServices>,
    telemetry: Arc<Telemetry>,
    last_sample: Instant,
    is_surveying: bool,
    guard: ExitGuard<RootChild>,
}

impl Registry {
    pub(crate) fn new(
        kafka: Arc<KafkaServices>,
        telemetry: Arc<Telemetry>,
        guard: ExitGuard<RootChild>,
    ) -> Self {
        Self { kafka, telemetry, last_sample: Instant::now(), is_surveying: false, guard }
    }

    fn sample(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        let watched =
            self.telemetry.sample(now - std::mem::replace(&mut self.last_sample, now), now);
        if self.telemetry.health.kafka_outage().is_none() {
            self.survey(watched, ctx);
        }
    }

    fn survey(&mut self, watched: SampleTargets, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_surveying, true) {
            return;
        }
        let (kafka, telemetry) = (Arc::clone(&self.kafka), Arc::clone(&self.telemetry));
        let survey = spawn_blocking(move || {
            kafka.lag_client.renew();
            telemetry.update_logs(watched.topics, |topic| kafka.lag_client.log(topic));
            telemetry.update_commits(
                watched.groups,
                |group, of| kafka.lag_client.commits(group, of),
                |group, topic| kafka.lacks_subscription(group, topic),
            );
        });
        ctx.spawn(survey.into_actor(self).map(|ended, registry, ctx| match ended {
            Ok(()) => registry.is_surveying = false,
            // The survey panicked. Stopping makes the exit guard report a panic.
            Err(_) => ctx.stop(),
        }));
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(SAMPLE_INTERVAL, Self::sample);
    }
}

impl Handler<Stop> for Registry {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.guard.set_exit(Exit::Clean);
        ctx.stop();
    }
}
