//! Finds out about a topic, for those who want to write to it.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use router_protocol::{CloseReason, Condition};
use router_routing::{OwnTopic, Topic, names::ERROR_TO_KAFKA};
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout_at},
};

use crate::{
    kafka::{
        ATTACH_TIMEOUT,
        client::{Admin, QueryError},
        known_topics::TopicFacts,
    },
    runtime::lock,
};

/// A cluster that auto-creates topics reports each as unknown until it is made, and makes them in
/// turn. So a topic counts as missing once no awaited topic has appeared for this long.
const CREATION_PATIENCE: Duration = Duration::from_secs(2);

/// Replaces `CREATION_PATIENCE` when the broker's settings show that it auto-creates topics.
const KNOWN_CREATION_PATIENCE: Duration = Duration::from_secs(10);

/// However many other topics appear, a look-up ends after this long.
const MAX_CREATION_TIME: Duration = Duration::from_secs(60);

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Each query takes a thread while it waits for Kafka.
const MAX_QUERIES_AT_ONCE: usize = 16;

/// Looks topics up on its own connections, because Kafka stops reading a producer's connection that
/// is over a quota.
pub(super) struct Lookups {
    admin: Mutex<Arc<Admin>>,
    turns: Semaphore,
    /// When a topic that a look-up had missed last appeared.
    last_appearance: Mutex<Option<Instant>>,
    /// When Kafka last answered any look-up.
    last_answer: Mutex<Instant>,
}

/// A look-up's wait for a topic that is not there yet.
struct Wait {
    since: Instant,
    patience: Duration,
    /// Why the router could not create the topic.
    failure: Option<String>,
}

impl Lookups {
    pub(super) fn new(admin: Admin) -> Self {
        Self {
            admin: Mutex::new(Arc::new(admin)),
            turns: Semaphore::new(MAX_QUERIES_AT_ONCE),
            last_appearance: None.into(),
            last_answer: Instant::now().into(),
        }
    }

    pub(super) fn admin(&self) -> Arc<Admin> {
        Arc::clone(&lock(&self.admin))
    }

    /// Blocks. Counts Kafka's live brokers, and then replaces the client if that is due.
    pub(super) fn probe(&self, timeout: Duration) -> Result<usize, String> {
        let admin = self.admin();
        let brokers = admin.count_brokers(timeout)?;
        if let Some(new) = admin.renewed(timeout) {
            *lock(&self.admin) = Arc::new(new);
        }
        Ok(brokers)
    }

    /// Looks a topic up. With `create`, a missing topic is created even if the cluster does not
    /// auto-create topics.
    pub(super) async fn look_up(
        self: Arc<Self>,
        topic: &Topic,
        create: bool,
    ) -> Result<TopicFacts, CloseReason> {
        let (start, own) = (Instant::now(), OwnTopic::of(topic));
        let create = create || own.is_some();
        let mut deadline = start + ATTACH_TIMEOUT;
        let mut wait = None;
        loop {
            let (asked, asked_at) = (topic.clone(), Instant::now());
            let found = self.query(&mut deadline, move |admin, until| admin.look_up(&asked, until));
            let found = found.await.unwrap_or(Err(QueryError::Unanswered));
            if found.is_ok() {
                *lock(&self.last_answer) = Instant::now();
            }
            match found {
                Ok(Some(facts))
                    if let Some(own) = own.filter(|it| facts.partitions < it.partitions()) =>
                {
                    let why = format!("topic {topic} has too few partitions: {}", own.recipe());
                    return Err(Condition::PRECONDITION_FAILED.because(why));
                }
                Ok(Some(facts)) => {
                    if wait.is_some() {
                        *lock(&self.last_appearance) = Some(Instant::now());
                    }
                    return Ok(facts);
                }
                Ok(None) => {
                    match &wait {
                        None => wait = Some(self.begin_wait(topic, create).await),
                        Some(wait) if self.is_over(wait, asked_at) => {
                            let why = wait.failure.as_ref();
                            let why = why.map(|it| format!(", and cannot be created: {it}"));
                            let why =
                                format!("topic {topic} does not exist{}", why.unwrap_or_default());
                            return Err(Condition::NOT_FOUND.because(why));
                        }
                        Some(_) => {}
                    }
                    deadline = Instant::now() + ATTACH_TIMEOUT;
                }
                Err(QueryError::Unanswered) if Instant::now() < deadline => {}
                Err(error) => return Err(error.topic_refusal(ERROR_TO_KAFKA, topic)),
            }
            sleep((start.elapsed() / 4).clamp(RETRY_PAUSE, MAX_RETRY_PAUSE)).await;
        }
    }

    async fn begin_wait(self: &Arc<Self>, topic: &Topic, create: bool) -> Wait {
        let (topic, mut deadline) = (topic.clone(), Instant::now() + ATTACH_TIMEOUT);
        let prepare = move |admin: &Admin, until| match create {
            true => (admin.create_topic(&topic, CREATION_PATIENCE).err(), false),
            false => (None, admin.creates_topics(&topic, until)),
        };
        let (failure, creates_topics) =
            self.query(&mut deadline, prepare).await.unwrap_or_default();
        if creates_topics {
            *lock(&self.last_answer) = Instant::now();
        }
        let patience = if creates_topics { KNOWN_CREATION_PATIENCE } else { CREATION_PATIENCE };
        Wait { since: Instant::now(), patience, failure }
    }

    /// Whether a topic that was missing when it was asked for at `asked_at` is not going to appear.
    fn is_over(&self, wait: &Wait, asked_at: Instant) -> bool {
        let last_sign = lock(&self.last_appearance).map_or(wait.since, |it| it.max(wait.since));
        asked_at > (last_sign + wait.patience).min(wait.since + MAX_CREATION_TIME)
    }

    /// Waits for a permit, and runs a blocking call on a thread. `None` once `deadline` has passed.
    /// The deadline is extended by the part of the wait in which Kafka was answering other
    /// look-ups.
    async fn query<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: &mut Instant,
        call: impl FnOnce(&Admin, Instant) -> T + Send + 'static,
    ) -> Option<T> {
        let queued_at = Instant::now();
        let _turn = self.turns.acquire().await.ok()?;
        *deadline += lock(&self.last_answer).saturating_duration_since(queued_at);
        let (admin, until) = (self.admin(), *deadline);
        timeout_at(until.into(), spawn_blocking(move || call(&admin, until))).await.ok()?.ok()
    }
}
