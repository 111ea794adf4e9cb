//! The `replay` command.
//!
//! The command stores its progress as the commits of its own consumer group. Their ack maps
//! list the dead letters that were replayed after a skipped one. Each batch and its commit are
//! one Kafka transaction.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::BytesMut;
use clap::Args;
use router_actors::operator::{AtomicWriter, LogReader, Operator};
use router_routing::{
    Record, Selector, SourceKind, StoredCommit, Subscription, Topic, TopicPartition,
    format::Format, names::REPLAY_GROUPS,
};

use super::{
    KafkaOption, extents,
    restore::{Restored, Restorer},
    selector, topic,
};
use crate::{
    Error,
    cli::{say, signals::StopSignals, warn},
    terminal::counted,
};

/// The size of one transaction. Kafka must receive it all within the transaction's time-out.
const BATCH_BYTES: usize = 1024 * 1024;

/// How many of the letters that cannot be replayed get a warning. All of them are counted.
const MAX_WARNINGS: u64 = 20;

#[derive(Debug, Args)]
pub(in crate::cli) struct Replay {
    /// The topic of the dead letters, such as orders.dlq
    #[arg(value_name = "DLQ_TOPIC", value_parser = topic)]
    letters: Topic,
    /// Write to this topic, and not to the one that each letter came from
    #[arg(long, value_name = "TOPIC", value_parser = topic)]
    to: Option<Topic>,
    /// Replay only the letters that fit this JMS selector. The others stay for a later run
    #[arg(long, value_parser = selector)]
    selector: Option<Selector>,
    /// Do it. Without this, it prints what it would do
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    kafka: KafkaOption,
}

/// One run of the command.
struct Run<'a> {
    command: &'a Replay,
    kafka: &'a Operator,
    /// `None` without `--execute`.
    writer: Option<AtomicWriter<'a>>,
    chooser: Subscription,
    format: Format,
    restorer: Restorer<'a>,
    is_stopped: &'a AtomicBool,
    batch: Vec<(TopicPartition, Record)>,
    batch_bytes: usize,
    replayed: BTreeMap<Topic, u64>,
    repeats: u64,
    unselected: u64,
    unfit: u64,
}

impl Replay {
    /// A signal stops the command between transactions, since an open one would stall the
    /// topic's readers.
    pub(in crate::cli) async fn run(self) -> Result<(), Error> {
        let (mut signals, is_stopped) = (StopSignals::catch()?, Arc::new(AtomicBool::new(false)));
        let stop = Arc::clone(&is_stopped);
        actix_rt::spawn(async move {
            signals.next().await;
            stop.store(true, Relaxed);
        });
        let done = tokio::task::spawn_blocking(move || self.replay(&is_stopped)).await;
        done.map_err(|panic| Error::Failed(panic.to_string()))?
    }

    fn replay(&self, is_stopped: &AtomicBool) -> Result<(), Error> {
        let (kafka, settings) = self.kafka.connect()?;
        let chooser =
            Subscription::of(SourceKind::Plain, vec![self.letters.clone()], String::new());
        let mut run = Run {
            command: self,
            kafka: &kafka,
            writer: None,
            chooser: Subscription { selector: self.selector.clone(), ..chooser },
            format: settings.policies.of(&self.letters).format,
            restorer: Restorer::new(&kafka, &settings.policies, &self.letters, self.to.as_ref())
                .map_err(Error::Failed)?,
            is_stopped,
            batch: Vec::new(),
            batch_bytes: 0,
            replayed: BTreeMap::new(),
            repeats: 0,
            unselected: 0,
            unfit: 0,
        };
        let result = run.all();
        run.report(result.is_ok());
        result.map_err(Error::Failed)?;
        match run.unfit {
            0 => Ok(()),
            count => Err(Error::Failed(format!("{} cannot be replayed", counted(count, "letter")))),
        }
    }
}

impl Run<'_> {
    /// Replays up to the current end offsets, so that a letter which fails again is not
    /// replayed again.
    fn all(&mut self) -> Result<(), String> {
        let Replay { letters, execute, .. } = self.command;
        let (logs, group) =
            (extents(self.kafka, letters, None)?, format!("{REPLAY_GROUPS}{letters}"));
        self.writer = execute.then(|| self.kafka.writer(&group)).transpose()?;
        let (mut places, id) = (self.kafka.commits(&group, &logs)?, self.kafka.topic_id(letters)?);
        if places.is_empty() {
            say(&format!(
                "No earlier replay of {letters} is known, so it starts at the first letter."
            ));
        }
        let mut reader = self.kafka.reader(letters)?;
        for (partition, log) in logs {
            let mut place = places.remove(&partition).unwrap_or_default();
            place.note.topic_id = id;
            place.finish(0..log.start);
            reader.seek(partition.index, place.offset..log.end)?;
            self.partition(&partition, &mut reader, place, log)?;
        }
        Ok(())
    }

    fn partition(
        &mut self,
        partition: &TopicPartition,
        reader: &mut LogReader,
        mut place: StoredCommit,
        log: Range<i64>,
    ) -> Result<(), String> {
        // Offsets that hold no record are marked finished together with the next letter.
        let mut next = place.offset;
        while let Some(letter) = reader.read()? {
            if self.is_stopped.load(Relaxed) {
                return Err("stopped by a signal. Run it again to go on".to_owned());
            }
            let covered = std::mem::replace(&mut next, letter.offset + 1)..next;
            if place.is_finished(letter.offset) {
                continue;
            }
            if !self.chooser.selects(&mut BytesMut::new(), self.format, &letter) {
                self.unselected += 1;
                continue;
            }
            let joins_a_run = place.is_finished(covered.start - 1);
            if !joins_a_run && !place.has_room() {
                self.write(partition, &place)?;
                return Err(format!(
                    "too many letters were passed over in {partition} to remember more. Replay \
                     them, from offset {}, or give them up with `groups reset`",
                    place.offset
                ));
            }
            let offset = letter.offset;
            match self.restorer.restore(letter)? {
                Restored::Record(partition, record) => {
                    self.batch_bytes += record.weight();
                    self.batch.push((partition, record));
                    place.finish(covered);
                }
                Restored::Repeat => {
                    self.repeats += 1;
                    place.finish(covered);
                }
                Restored::Unfit(why) => {
                    self.unfit += 1;
                    if self.unfit <= MAX_WARNINGS {
                        warn(&format!("{partition} offset {offset} stays: {why}"));
                    }
                }
            }
            if self.batch_bytes >= BATCH_BYTES {
                self.write(partition, &place)?;
            }
        }
        if place.offset == next {
            place.finish(next..log.end);
        }
        // Commit even if nothing was replayed, since Kafka expires a commit that is not renewed.
        self.write(partition, &place)
    }

    fn write(&mut self, partition: &TopicPartition, place: &StoredCommit) -> Result<(), String> {
        let batch = std::mem::take(&mut self.batch);
        let topics = Vec::from_iter(batch.iter().map(|(at, _)| at.topic.clone()));
        if let Some(writer) = &self.writer {
            writer
                .write(batch, [(partition.clone(), place.clone())].into(), &self.restorer.check)
                .map_err(|why| {
                    format!("{why}. It is safe to run this again: no letter is replayed twice")
                })?;
        }
        topics.into_iter().for_each(|topic| *self.replayed.entry(topic).or_default() += 1);
        self.batch_bytes = 0;
        Ok(())
    }

    fn report(&self, is_complete: bool) {
        let verb = if self.command.execute { "Replayed" } else { "Would replay" };
        for (topic, &count) in &self.replayed {
            say(&format!("{verb} {} to {topic}.", counted(count, "letter")));
        }
        if self.repeats > 0 {
            say(&format!(
                "Left out {} for the same records.",
                counted(self.repeats, "further letter")
            ));
        }
        if self.unselected > 0 {
            say(&format!("The selector leaves {}.", counted(self.unselected, "letter")));
        }
        if self.replayed.is_empty() && is_complete {
            say("There is nothing to replay.");
        } else if !self.command.execute && is_complete {
            say("Every group that reads there would get them. Add --execute to do it.");
        }
    }
}
