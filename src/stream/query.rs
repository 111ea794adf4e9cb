//! Runs a query: plans each batch, records it, writes it, and records that it is finished.

use std::{
    io::{IsTerminal, stdout},
    path::{self, PathBuf},
    time::{Duration, Instant},
};

use super::{
    Format, Halt, Options, Stop, Target,
    checkpoint::{Checkpoint, Identity, State},
    folder::refuse_url,
    output::{Output, Written},
    plan::Batch,
    positions::Positions,
    progress::Progress,
    source::Source,
};
use crate::{Error, terminal::counted};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    Every(Duration),
    /// Read what Kafka has at the start, and stop.
    AvailableNow,
}

pub(crate) struct Query {
    pub(crate) options: Options,
    pub(crate) trigger: Trigger,
    pub(crate) target: Target,
    pub(crate) checkpoint: Option<PathBuf>,
    pub(crate) is_quiet: bool,
}

impl Query {
    pub(crate) fn run(&self, stop: &Stop) -> Result<(), Halt> {
        self.check()?;
        let mut run = Run::open(self, stop)?;
        let result = match self.trigger {
            Trigger::Every(interval) => run.every(interval, stop),
            Trigger::AvailableNow => run.available_now(),
        };
        // After a failure, or when cut short, the output must not look complete.
        if matches!((&result, self.trigger), (Ok(()), _) | (Err(Halt::Asked), Trigger::Every(_))) {
            run.output.close()?;
        }
        result
    }

    fn check(&self) -> Result<(), Error> {
        for (flag, path) in [("--output", &self.target.folder), ("--checkpoint", &self.checkpoint)]
        {
            path.as_deref().map_or(Ok(()), |path| refuse_url(flag, path))?;
        }
        self.target.check()?;
        let is_one_off = self.trigger == Trigger::AvailableNow && self.checkpoint.is_none();
        let whole = |path: &Option<PathBuf>| path::absolute(path.as_ref()?).ok();
        let why = match (whole(&self.target.folder), whole(&self.checkpoint)) {
            (None, _) if self.target.format == Format::Parquet && !is_one_off => {
                "Parquet cannot be read until it ends: give --output DIR, \
                 or --trigger available-now and no --checkpoint"
            }
            (Some(output), Some(checkpoint))
                if output.starts_with(&checkpoint) || checkpoint.starts_with(&output) =>
            {
                "--output and --checkpoint must each be outside the other's folder"
            }
            _ => return Ok(()),
        };
        Err(Error::Config(why.to_owned()))
    }
}

struct Run<'a> {
    query: &'a Query,
    source: Source<'a>,
    checkpoint: Option<Checkpoint>,
    state: State,
    /// Whether `state` came from the checkpoint.
    is_resumed: bool,
    output: Output<'a>,
}

impl<'a> Run<'a> {
    /// No file is written until all that could be refused has been checked.
    fn open(query: &'a Query, stop: &'a Stop) -> Result<Self, Halt> {
        let identity = Identity {
            topics: query.options.topics.iter().map(ToString::to_string).collect(),
            format: query.target.format,
            to_folder: query.target.folder.is_some(),
            schema_options: query.options.schema.options(),
        };
        let source = Source::new(&query.options, stop)?;
        let checkpoint = query.checkpoint.as_deref().map(Checkpoint::lock).transpose()?;
        let saved = checkpoint.as_ref().map(|it| it.load(&identity)).transpose()?.flatten();
        let is_resumed = saved.is_some();
        let (cluster, ids_now) = source.identify()?;
        let state = match checkpoint.as_ref().zip(saved) {
            Some((checkpoint, saved)) => {
                checkpoint.check_cluster(&saved, cluster.as_deref())?;
                // A topic with no id in the checkpoint is assumed to be the one that
                // has its name now.
                State { cluster, topic_ids: saved.topic_ids.or(&ids_now), ..saved }
            }
            None => {
                let (id, (from, topic_ids)) =
                    (format!("{:032x}", fastrand::u128(..)), source.start()?);
                State { id, query: identity, cluster, topic_ids, batch: 0, from, until: None }
            }
        };
        let output = Output::open(&query.target, query.options.schema, &state)?;
        let run = Self { query, source, checkpoint, state, is_resumed, output };
        if run.checkpoint.is_some() {
            run.save()?;
            run.output.claim(&run.state)?;
        }
        run.state.batch.checked_sub(1).map_or(Ok(()), |last| run.output.reveal(last))?;
        let partitions = counted(run.state.from.len() as u64, "partition");
        tracing::info!("reading {partitions}, from batch {}", run.state.batch);
        Ok(run)
    }

    fn every(&mut self, interval: Duration, stop: &Stop) -> Result<(), Halt> {
        loop {
            let started = Instant::now();
            if let Some(batch) = self.next_batch(None)? {
                self.write(&batch, &mut self.progress(batch.offsets()))?;
            }
            stop.wait(interval.saturating_sub(started.elapsed()))?;
        }
    }

    fn available_now(&mut self) -> Result<(), Halt> {
        let target = self.source.ends()?;
        let mut progress = self.progress(self.state.from.distance_to(&target));
        let first = self.state.batch;
        while let Some(batch) = self.next_batch(Some(&target))? {
            self.write(&batch, &mut progress)?;
        }
        if self.state.batch == first {
            let hint = match self.is_resumed {
                true => {
                    "The checkpoint decides that, not --starting-offset: to start over, empty the \
                     checkpoint and output folders"
                }
                false => "For old records, a new query needs --starting-offset earliest",
            };
            tracing::info!("nothing to read: no records lie past where this run started. {hint}");
        }
        Ok(())
    }

    /// Returns the unfinished batch, or else plans a new one and saves it in the checkpoint first.
    fn next_batch(&mut self, target: Option<&Positions>) -> Result<Option<Batch>, Halt> {
        let State { from, topic_ids, .. } = &self.state;
        if let Some(until) = self.state.until.clone() {
            return Ok(Some(Batch { from: from.clone(), until, ids: topic_ids.clone() }));
        }
        let batch = self.source.plan(from, topic_ids, target, self.query.options.max_offsets)?;
        let has_work = batch.offsets() > 0;
        if has_work || batch.from != *from || batch.ids != *topic_ids {
            (self.state.from, self.state.topic_ids) = (batch.from.clone(), batch.ids.clone());
            self.state.until = has_work.then(|| batch.until.clone());
            self.save()?;
        }
        Ok(has_work.then_some(batch))
    }

    fn write(&mut self, batch: &Batch, progress: &mut Progress) -> Result<(), Halt> {
        let number = self.state.batch;
        loop {
            let written = self.output.write(number, |write| {
                self.source.read(batch, |row| {
                    progress.count_record();
                    write(row)
                })
            })?;
            match written {
                Written::Kept => break,
                // The next read leaves out the topic that was created anew.
                Written::Discarded => progress.end_batch(0, drop),
            }
        }
        self.state.batch += 1;
        (self.state.from, self.state.until) = (batch.until.clone(), None);
        self.save()?;
        self.output.reveal(number)?;
        progress.end_batch(batch.offsets(), |records| {
            if self.query.target.folder.is_some() {
                tracing::info!("batch {number}: {}", counted(records, "record"));
            }
        });
        Ok(())
    }

    fn progress(&self, offsets: u64) -> Progress {
        // Rows that go by on the terminal are a sign of life, and a bar would garble them.
        let shows_rows = self.query.target.folder.is_none() && stdout().is_terminal();
        Progress::new(offsets, !self.query.is_quiet && !shows_rows)
    }

    fn save(&self) -> Result<(), Error> {
        self.checkpoint.as_ref().map_or(Ok(()), |checkpoint| checkpoint.save(&self.state))
    }
}
