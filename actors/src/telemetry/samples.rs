//! The latest values of a figure, for the page's plots.

use std::{collections::VecDeque, ops::Deref, time::Instant};

use serde::Serialize;

/// Five minutes' worth, at one sample every two seconds.
pub(super) type Trend<T> = Samples<T, 150>;

/// The last `KEPT` values, oldest first.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Samples<T, const KEPT: usize>(VecDeque<T>);

impl<T, const KEPT: usize> Samples<T, KEPT> {
    pub(super) fn push(&mut self, value: T) {
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(value);
    }
}

impl<T, const KEPT: usize> Deref for Samples<T, KEPT> {
    type Target = VecDeque<T>;

    fn deref(&self) -> &VecDeque<T> {
        &self.0
    }
}

/// How fast a sum of offsets grows, from readings that come at any interval.
#[derive(Debug, Default)]
pub(super) struct Growth {
    last: Option<(Instant, i64)>,
    /// The rate between the last two readings. It is 0 if the sum decreased, as after
    /// an offset reset.
    pub(super) per_second: Option<f32>,
}

impl Growth {
    pub(super) fn read(&mut self, sum: i64, now: Instant) {
        self.per_second = self.last.replace((now, sum)).map(|(then, before)| {
            (sum - before).max(0) as f32 / (now - then).as_secs_f32().max(f32::EPSILON)
        });
    }
}
