//! A progress bar on standard error, for reads that take a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// A read that is over sooner than this shows no bar.
const DELAY: Duration = Duration::from_secs(1);
/// The bar takes a lock and reads the clock, which is too much for every record.
const RECORDS_PER_UPDATE: u64 = 256;
const TEMPLATE: &str = "{wide_bar} {percent}% of {human_len} offsets, {eta} left";

pub(super) struct Progress {
    bar: ProgressBar,
    /// When the bar is to appear. `None` once it is shown, or if it never will be.
    shows_at: Option<Instant>,
    /// The offsets of the finished batches, and the records of this one so far.
    done: u64,
    records: u64,
}

impl Progress {
    /// The bar is drawn only if it `is_wanted` and standard error is a terminal.
    pub(super) fn new(offsets: u64, is_wanted: bool) -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(offsets), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, shows_at: is_wanted.then(|| Instant::now() + DELAY), done: 0, records: 0 }
    }

    pub(super) fn count_record(&mut self) {
        self.records += 1;
        if self.records.is_multiple_of(RECORDS_PER_UPDATE) {
            self.update();
        }
    }

    /// `report` is given the number of the batch's records, and may write to standard error.
    pub(super) fn end_batch(&mut self, offsets: u64, report: impl FnOnce(u64)) {
        let records = std::mem::take(&mut self.records);
        self.bar.suspend(|| report(records));
        self.done += offsets;
        self.update();
    }

    fn update(&mut self) {
        if self.shows_at.take_if(|time| *time <= Instant::now()).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(self.done + self.records);
    }
}
