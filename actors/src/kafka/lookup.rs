//! Finds out how many partitions a topic has, for those who want to write to it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use router_protocol::{CloseReason, Condition};
use router_routing::{Topic, names::ERROR_TO_KAFKA};
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{sleep, timeout_at},
};

use super::{
    ATTACH_TIMEOUT,
    client::{Admin, Producer, QueryError},
    properties::Properties,
};

/// A cluster that creates a topic when it is asked about says "unknown" while it does so.
const CREATION_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Each takes a thread while it waits for Kafka.
const MAX_QUERIES_AT_ONCE: usize = 16;

/// The Kafka clients of the producer supervisor.
pub(super) struct Clients {
    pub(super) producer: Producer,
    pub(super) admin: Admin,
    turns: Semaphore,
}

impl Clients {
    pub(super) fn new(
        properties: Properties,
        on_error: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let admin = Admin::new(properties.clone())?;
        let producer = Producer::new(properties, on_error)?;
        Ok(Self { producer, admin, turns: Semaphore::new(MAX_QUERIES_AT_ONCE) })
    }

    /// With `create`, a missing topic is created even where asking for it would not do that.
    pub(super) async fn look_up(
        self: Arc<Self>,
        topic: &Topic,
        create: bool,
    ) -> Result<i32, CloseReason> {
        let start = Instant::now();
        let deadline = start + ATTACH_TIMEOUT;
        let mut first_miss = None;
        let mut detail = String::new();
        loop {
            let asked = topic.clone();
            let count =
                self.query(deadline, move |it, left| it.producer.partition_count(&asked, left));
            match count.await.unwrap_or(Err(QueryError::Unanswered)) {
                Ok(count @ 1..) => return Ok(count),
                Ok(_) if first_miss.is_some_and(|at: Instant| at.elapsed() > CREATION_PATIENCE) => {
                    return Err(Condition::NOT_FOUND
                        .because(format!("topic {topic} does not exist{detail}")));
                }
                Ok(_) => {
                    if create && first_miss.is_none() {
                        let asked = topic.clone();
                        let created = self.query(deadline, move |it, left| {
                            it.admin.create_topic(&asked, left.min(CREATION_PATIENCE))
                        });
                        if let Some(Err(why)) = created.await {
                            detail = format!(", and cannot be created: {why}");
                        }
                    }
                    first_miss.get_or_insert_with(Instant::now);
                }
                Err(QueryError::Unanswered) if Instant::now() < deadline => {}
                Err(error) => return Err(error.refusal(ERROR_TO_KAFKA, &format!("topic {topic}"))),
            }
            sleep(RETRY_PAUSE.max(start.elapsed() / 4)).await;
        }
    }

    /// Runs a blocking call on a thread, with the time that is left. `None` at the deadline.
    async fn query<T: Send + 'static>(
        self: &Arc<Self>,
        deadline: Instant,
        call: impl FnOnce(&Self, Duration) -> T + Send + 'static,
    ) -> Option<T> {
        let run = async {
            let _turn = self.turns.acquire().await.ok()?;
            let (clients, left) =
                (Arc::clone(self), deadline.checked_duration_since(Instant::now())?);
            spawn_blocking(move || call(&clients, left)).await.ok()
        };
        timeout_at(deadline.into(), run).await.ok()?
    }
}
