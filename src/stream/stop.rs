//! Ends a stream early.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use crate::Error;

/// How soon a waiting stream sees that it should stop.
const GLANCE: Duration = Duration::from_millis(50);

/// Why a stream did not run to its end.
#[derive(Debug)]
pub(crate) enum Halt {
    Asked,
    /// Whoever read standard output has gone.
    OutputClosed,
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Stop(AtomicBool);

impl Stop {
    pub(crate) fn ask(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> Result<(), Halt> {
        if self.0.load(Ordering::Relaxed) { Err(Halt::Asked) } else { Ok(()) }
    }

    pub(super) fn wait(&self, time: Duration) -> Result<(), Halt> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check()?;
            thread::park_timeout(left.min(GLANCE));
        }
        self.check()
    }
}
