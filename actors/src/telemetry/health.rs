//! Whether the router is fit to take traffic.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Throttle;

#[derive(Debug, Default)]
pub struct Health(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    is_draining: bool,
    /// `None` until Kafka has been asked.
    kafka: Option<Result<(), String>>,
    reminders: Throttle,
}

impl Health {
    /// An error says why the router is not ready.
    pub fn readiness(&self) -> Result<(), String> {
        let state = self.state();
        match &state.kafka {
            _ if state.is_draining => Err("shutting down".to_owned()),
            None => Err("connecting to Kafka".to_owned()),
            Some(kafka) => kafka.clone(),
        }
    }

    pub(crate) fn start_draining(&self) {
        self.state().is_draining = true;
    }

    pub(crate) fn kafka_answered(&self, servers: &str) {
        let mut state = self.state();
        if state.kafka.replace(Ok(())) != Some(Ok(())) {
            state.reminders = Throttle::default();
            tracing::info!("connected to Kafka at {servers}");
        }
    }

    pub(crate) fn kafka_is_away(&self, servers: &str, cause: &str) {
        let mut state = self.state();
        let why = format!("waiting for Kafka at {servers}: {cause}");
        if state.reminders.admit().is_some() {
            tracing::warn!("{why}");
        }
        state.kafka = Some(Err(why));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
