//! The signals that ask the program to stop, or to reload.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Error;

pub(super) fn catch(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind).map_err(|error| Error::Failed(format!("no signals: {error}")))
}

pub(super) struct StopSignals([Signal; 2]);

impl StopSignals {
    /// From here on, SIGTERM and SIGINT no longer end the process by themselves.
    pub(super) fn catch() -> Result<Self, Error> {
        Ok(Self([catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?]))
    }

    pub(super) async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
