//! Keeps an event that can happen to every message from flooding the log.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Throttle {
    last_line: Option<Instant>,
    count: u64,
}

impl Throttle {
    /// Counts an event. If it is time for a line, says how many events the line stands for.
    pub(crate) fn admit(&mut self) -> Option<u64> {
        self.count += 1;
        self.last_line.is_none_or(|then| then.elapsed() >= INTERVAL).then(|| {
            self.last_line = Some(Instant::now());
            std::mem::take(&mut self.count)
        })
    }
}
