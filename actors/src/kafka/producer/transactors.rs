//! The pool of transactional producers. A transaction borrows a producer only while it commits.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use router_protocol::{Condition, Limit};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout_at};

use crate::{
    kafka::{KafkaServices, client::Transactor},
    messages::{Failure, GroupOffsets, Posted},
    runtime::lock,
    telemetry::Presence,
};

/// Kafka refuses a producer's next transaction while it finishes the last, which takes about this
/// long at most. So even a single client that commits without a pause alternates between two
/// producers.
const REST: Duration = Duration::from_millis(20);

pub(super) struct Transactors {
    services: Arc<KafkaServices>,
    turns: Arc<Semaphore>,
    /// The idle producers, longest idle first, with when each was last used.
    idle: Mutex<VecDeque<(Transactor, Presence, Instant)>>,
}

impl Transactors {
    pub(super) fn new(services: Arc<KafkaServices>) -> Self {
        let turns = Arc::new(Semaphore::new(services.limits.transaction_producers));
        Self { services, turns, idle: Mutex::default() }
    }

    /// Writes the records and commits the offsets, all or none.
    pub(super) async fn write(
        self: Arc<Self>,
        posted: Vec<Posted>,
        offsets: Vec<GroupOffsets>,
    ) -> Result<(), Failure> {
        let timeout = self.services.settings.transaction_timeout();
        let turn =
            timeout_at((Instant::now() + timeout).into(), Arc::clone(&self.turns).acquire_owned());
        let Ok(Ok(turn)) = turn.await else {
            let why = format!("every transactional producer was busy for {timeout:?}");
            return Err(Failure::RolledBack(Limit::TransactionProducers.exceeded(why)));
        };
        let written = spawn_blocking(move || {
            let (_turn, deadline) = (turn, Instant::now() + timeout);
            let (transactor, presence) = match self.take_idle() {
                Some((transactor, presence, _)) => (transactor, presence),
                None => {
                    let presence = self.services.telemetry.series.transactor();
                    (Transactor::new(&self.services.settings, None, deadline)?, presence)
                }
            };
            let ends = transactor.write(
                posted,
                &offsets,
                &self.services.known_topics,
                deadline,
                timeout,
            )?;
            self.services.recent_commits.note(ends);
            lock(&self.idle).push_back((transactor, presence, Instant::now()));
            Ok(())
        });
        written.await.unwrap_or_else(|_| {
            let why = "the router's transactional producer failed, and the result is not known";
            Err(Failure::Unknown(Condition::INTERNAL_ERROR.because(why)))
        })
    }

    fn take_idle(&self) -> Option<(Transactor, Presence, Instant)> {
        let mut idle = lock(&self.idle);
        let wants_another = idle.len() == 1 && self.turns.available_permits() > 0;
        idle.pop_front_if(|(_, _, used)| !wants_another || used.elapsed() > REST)
    }

    pub(super) fn close_idle(&self, after: Duration) {
        lock(&self.idle).retain(|(_, _, used)| used.elapsed() < after);
    }
}
