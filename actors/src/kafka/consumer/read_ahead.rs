//! How far a member reads ahead of its links: as many bytes as they recently took in [`HORIZON`].
//!
//! A consumer whose queue has filled up rests for `fetch.queue.backoff.ms`, and then has to fetch.
//! What was read ahead keeps a fast link busy meanwhile. A slow link would only waste the memory.

use std::time::{Duration, Instant};

/// Twice the longer of the default back-offs, so that the read-ahead grows for as long as back-offs
/// slow the link down.
const HORIZON: Duration = Duration::from_millis(20);

pub(super) struct ReadAhead {
    bytes: u64,
    since: Instant,
    offered_before: u64,
}

impl ReadAhead {
    pub(super) fn new(now: Instant) -> Self {
        Self { bytes: 0, since: now, offered_before: 0 }
    }

    /// How many bytes to read ahead. `offered` is the running total of bytes offered to the links.
    pub(super) fn bytes(&mut self, offered: u64, now: Instant) -> u64 {
        let elapsed = now.saturating_duration_since(self.since);
        if elapsed >= HORIZON {
            let bytes = (offered - self.offered_before) as f64 * HORIZON.div_duration_f64(elapsed);
            *self = Self { bytes: bytes as u64, since: now, offered_before: offered };
        }
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_pace_of_the_link_up_and_down() {
        let start = Instant::now();
        let mut ahead = ReadAhead::new(start);
        assert_eq!(ahead.bytes(500, start + HORIZON / 2), 0);
        assert_eq!(ahead.bytes(8000, start + HORIZON), 8000);
        assert_eq!(ahead.bytes(9000, start + HORIZON * 5), 250);
        assert_eq!(ahead.bytes(9000, start + HORIZON * 6), 0);
    }
}
