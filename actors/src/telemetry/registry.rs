//! The registry actor: keeps up the figures that no single actor has.
//!
//! It samples each link's throughput, and asks Kafka for the ends of logs and for commits. A
//! consumer cannot tell its own lag: with no credit it stops fetching, and learns nothing new.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use router_routing::Topic;
use tokio::task::spawn_blocking;

use super::lock;
use crate::{
    fault,
    kafka::Surveyor,
    messages::{Exit, ExitGuard, Part, Stop},
    services::Services,
};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

/// A minute's worth, for the page's plots.
const SAMPLES_KEPT: usize = 30;

pub(crate) struct Registry {
    services: Arc<Services>,
    last_sample: Instant,
    /// `None` while a survey is under way.
    surveyor: Option<Surveyor>,
    guard: ExitGuard<Part>,
}

impl Registry {
    pub(crate) fn new(services: Arc<Services>, guard: ExitGuard<Part>) -> Self {
        let surveyor = Some(Surveyor::new(&services.settings.kafka));
        Self { services, last_sample: Instant::now(), surveyor, guard }
    }

    fn sample(&mut self, ctx: &mut Context<Self>) {
        let (telemetry, now) = (&self.services.telemetry, Instant::now());
        let seconds = (now - std::mem::replace(&mut self.last_sample, now)).as_secs_f32();
        let mut topics = BTreeSet::new();
        for link in telemetry.links.all() {
            let mut activity = link.activity();
            let count = activity.messages - activity.messages_at_sample;
            activity.messages_at_sample = activity.messages;
            if activity.rates.len() == SAMPLES_KEPT {
                activity.rates.pop_front();
            }
            activity.rates.push_back(count as f32 / seconds.max(f32::EPSILON));
            let member = activity.member.clone();
            drop(activity);
            if let Some(member) = member {
                fault::panic_if_wanted("registry", member.subscription.group.as_bytes());
                lock(&telemetry.groups).watch(&member.subscription, &telemetry.settings, now);
                topics.extend(member.subscription.topics.iter().cloned());
            }
        }
        let groups = lock(&telemetry.groups).expire(telemetry.settings.group_retention, now);
        topics.extend(groups.iter().map(|(_, topic)| topic.clone()));
        if telemetry.health.kafka_outage().is_none() {
            self.survey(topics, groups.into_iter().map(|(group, _)| group).collect(), ctx);
        }
    }

    fn survey(
        &mut self,
        topics: BTreeSet<Topic>,
        groups: BTreeSet<String>,
        ctx: &mut Context<Self>,
    ) {
        let Some(mut surveyor) = self.surveyor.take() else { return };
        let telemetry = Arc::clone(&self.services.telemetry);
        let survey = spawn_blocking(move || {
            let (mut logs, commits) = surveyor.survey(&topics, &groups);
            let mut known = lock(&telemetry.groups);
            for (topic, log) in known.logs.iter().filter(|(topic, _)| topics.contains(topic)) {
                logs.entry(topic.clone()).or_insert_with(|| log.clone());
            }
            known.update(logs, &commits);
            surveyor
        });
        ctx.spawn(survey.into_actor(self).map(|surveyor, registry, ctx| match surveyor {
            Ok(surveyor) => registry.surveyor = Some(surveyor),
            // Its guard reports the panic.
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
