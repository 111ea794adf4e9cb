//! Paces a run, and measures the part of it that follows the warm-up.

use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::Options;

/// The first fifth of a run is its warm-up.
const WARM_UP_DIVISOR: u32 = 5;

/// Between the last consumer's creation and the first read, so that no start-up is measured.
pub(crate) const SETTLING_TIME: Duration = Duration::from_millis(500);

pub(crate) struct Meter {
    count: u64,
    duration: Duration,
    pub(crate) is_timing: bool,
    pub(crate) done: u64,
    began: Option<Instant>,
    warm: Option<(Instant, u64)>,
    end: Option<(Instant, u64)>,
    latencies: Vec<u64>,
}

impl Meter {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            count: options.count,
            duration: Duration::from_secs_f64(options.seconds),
            is_timing: options.rate.is_some() || options.window == 1,
            done: 0,
            began: None,
            warm: None,
            end: None,
            latencies: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, messages: u64) {
        if messages == 0 {
            return;
        }
        self.done += messages;
        let now = Instant::now();
        let elapsed = now - *self.began.get_or_insert(now);
        let has_passed = |part: u32| {
            self.done >= self.count / u64::from(part) || elapsed >= self.duration / part
        };
        let (is_warm, is_over) = (has_passed(WARM_UP_DIVISOR), has_passed(1));
        for (mark, is_due, word) in
            [(&mut self.warm, is_warm, "warm"), (&mut self.end, is_over, "end")]
        {
            if is_due && mark.is_none() {
                *mark = Some((now, self.done));
                println!("{word}");
            }
        }
    }

    /// Notes the latency of a message that was due at `stamp`.
    pub(crate) fn time(&mut self, stamp: u64) {
        if self.warm.is_some() {
            self.latencies.push(clock().saturating_sub(stamp));
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.end.is_some()
    }

    pub(crate) fn figures(&mut self) -> Value {
        let ((warm, before), (end, after)) = self.warm.zip(self.end).unwrap();
        self.latencies.sort_unstable();
        let ms = |share: f64| {
            let at = (self.latencies.len() as f64 * share) as usize;
            self.latencies.get(at).map(|&it| it as f64 / 1e6)
        };
        json!({
            "total": self.done, "measured": after - before, "seconds": (end - warm).as_secs_f64(),
            "p50": ms(0.5), "p99": ms(0.99), "p99.9": ms(0.999),
        })
    }
}

/// Nanoseconds, on a clock that all processes share.
pub(crate) fn clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

/// When each message is due. A latency counts from then, so a sender that is held up hides nothing.
pub(crate) struct Schedule(Option<(u64, f64)>);

impl Schedule {
    pub(crate) fn new(options: &Options) -> Self {
        Self(options.rate.map(|rate| (clock(), 1e9 / rate)))
    }

    pub(crate) fn due(&self, number: u64) -> u64 {
        self.0.map_or_else(clock, |(start, gap)| start + (number as f64 * gap) as u64)
    }

    /// `None` if it is due now.
    pub(crate) fn wait_for(&self, number: u64) -> Option<Duration> {
        self.0.and_then(|_| self.due(number).checked_sub(clock())).map(Duration::from_nanos)
    }
}
