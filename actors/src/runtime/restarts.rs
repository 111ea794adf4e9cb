//! How often, and how soon, a supervisor rebuilds what has failed.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::RestartsUsedUp;

/// More failures than this within `PERIOD` are no accident, so the router exits to be restarted.
const MAX_RESTARTS: usize = 5;
const PERIOD: Duration = Duration::from_secs(60);

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const MAX_BACK_OFF: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Restarts(VecDeque<Instant>);

impl Restarts {
    /// Counts a failure of `what`, and says how long to wait before rebuilding it.
    pub(crate) fn admit(&mut self, what: &str, now: Instant) -> Result<Duration, RestartsUsedUp> {
        self.0.retain(|&then| now.duration_since(then) < PERIOD);
        if self.0.len() == MAX_RESTARTS {
            return Err(RestartsUsedUp(format!(
                "the {what} failed after {MAX_RESTARTS} restarts within {PERIOD:?}"
            )));
        }
        self.0.push_back(now);
        Ok(back_off(self.0.len() as u32 - 1))
    }
}

/// The wait before a retry, which doubles with each earlier failure. The jitter keeps copies of the
/// router out of step.
pub(crate) fn back_off(earlier_failures: u32) -> Duration {
    let longest = (FIRST_BACK_OFF * (1 << earlier_failures.min(16))).min(MAX_BACK_OFF);
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_are_used_up_only_by_failures_that_come_close_together() {
        let (mut restarts, start) = (Restarts::default(), Instant::now());
        for second in (0..600).step_by(13) {
            assert!(restarts.admit("actor", start + Duration::from_secs(second)).is_ok());
        }
        assert!(restarts.admit("actor", start + Duration::from_secs(599)).is_err());
    }

    #[test]
    fn back_off_grows_up_to_a_ceiling() {
        assert!(back_off(0) <= FIRST_BACK_OFF);
        assert!(back_off(3) >= FIRST_BACK_OFF * 4);
        assert!((MAX_BACK_OFF / 2..=MAX_BACK_OFF).contains(&back_off(u32::MAX)));
    }
}
