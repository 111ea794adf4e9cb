//! Asks Kafka where the topics stand, and reads a batch's records.

use std::{
    collections::VecDeque,
    num::NonZeroU64,
    ops::Range,
    time::{Duration, Instant},
};

use router_actors::direct::{DirectError, DirectReader, Extents, Fetch, News};
use router_routing::TopicPartition;

use super::{
    Halt, Options, Stop,
    options::StartingOffset,
    output::Row,
    plan::{self, Batch, Loss},
    positions::Positions,
    stop::GLANCE,
};
use crate::Error;

/// How long one round of questions may take, and how long a mistyped address is waited for.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long a broker is given to take back the news that a partition has shrunk or gone.
const SECOND_THOUGHTS: Duration = Duration::from_secs(2);
/// Enough to share the cost of a round trip. It bounds a fetch from brokers that have no limit.
const PARTITIONS_AT_ONCE: usize = 32;

type Ranges = VecDeque<(TopicPartition, Range<i64>)>;

struct Reading<'a> {
    partition: TopicPartition,
    left: Range<i64>,
    fetch: Fetch<'a>,
}

pub(super) struct Source<'a> {
    options: &'a Options,
    stop: &'a Stop,
    kafka: DirectReader,
}

impl<'a> Source<'a> {
    pub(super) fn new(options: &'a Options, stop: &'a Stop) -> Result<Self, Error> {
        let kafka = DirectReader::new(&options.kafka)
            .map_err(|why| Error::Config(format!("the kafka.* options are refused: {why}")))?;
        Ok(Self { options, stop, kafka })
    }

    /// Where a new query starts.
    pub(super) fn start(&self) -> Result<Positions, Halt> {
        let extents = self.first_look()?;
        let unknown = self.options.topics.iter().filter(|it| !extents.contains_key(&it.at(0)));
        let servers = self.options.kafka.servers();
        let unknown = unknown.map(|topic| format!("topic {topic} does not exist at {servers}"));
        let unknown = Vec::from_iter(unknown).join("\n");
        if !unknown.is_empty() {
            return Err(Error::Config(unknown).into());
        }
        let start = |held: Range<i64>| match self.options.starting_offset {
            StartingOffset::Smallest => held.start,
            StartingOffset::Largest => held.end,
        };
        Ok(extents.into_iter().map(|(partition, held)| (partition, start(held))).collect())
    }

    pub(super) fn cluster_id(&self) -> Result<Option<String>, Halt> {
        self.first_look()?;
        Ok(self.kafka.cluster_id())
    }

    /// Where each partition ends now.
    pub(super) fn ends(&self) -> Result<Positions, Halt> {
        let extents = self.extents(None, self.options.patience)?;
        Ok(extents.into_iter().map(|(partition, held)| (partition, held.end)).collect())
    }

    /// See [`plan::next_batch`].
    pub(super) fn plan(
        &self,
        position: &Positions,
        target: Option<&Positions>,
        limit: Option<NonZeroU64>,
    ) -> Result<Batch, Halt> {
        self.mind_losses(None, |extents, losses| {
            plan::next_batch(position, extents, target, limit, losses)
        })
    }

    /// Passes each record of the batch to `write`. Each partition's come in order.
    pub(super) fn read(
        &self,
        batch: &Batch,
        mut write: impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let mut ranges = Ranges::from_iter(batch.ranges().map(|(it, range)| (it.clone(), range)));
        let mut silence = Silence::default();
        loop {
            ranges = self.mind_losses(Some(&batch.until), |extents, losses| {
                let left = |(partition, wanted): (TopicPartition, _)| {
                    let left = plan::remainder(&partition, wanted, extents, losses);
                    (!left.is_empty()).then_some((partition, left))
                };
                ranges.iter().cloned().filter_map(left).collect()
            })?;
            self.read_until_in_doubt(&mut ranges, &mut silence, &mut write)?;
            if ranges.is_empty() {
                return Ok(());
            }
            self.bear(&mut silence, self.options.patience)?;
            self.stop.wait(RETRY_PAUSE)?;
        }
    }

    /// If Kafka seems not to have some of `ranges` after all, what is unread is left in them.
    fn read_until_in_doubt(
        &self,
        ranges: &mut Ranges,
        silence: &mut Silence,
        write: &mut impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let cannot_read = |partition: &TopicPartition, offset: i64, why: String| {
            Error::Failed(format!("cannot read {partition} from offset {offset}: {why}"))
        };
        let mut open: Vec<Reading<'_>> = Vec::new();
        loop {
            self.stop.check()?;
            while open.len() < PARTITIONS_AT_ONCE
                && let Some((partition, left)) = ranges.pop_front()
            {
                let fetch = self.kafka.fetch(&partition, left.start);
                let fetch = fetch.map_err(|why| cannot_read(&partition, left.start, why))?;
                open.push(Reading { partition, left, fetch });
            }
            if open.is_empty() {
                return Ok(());
            }
            let Some(delivery) = self.kafka.poll(GLANCE) else {
                self.bear(silence, self.options.patience)?;
                continue;
            };
            let Some(index) = open.iter().position(|it| delivery.is_from(&it.fetch)) else {
                continue;
            };
            let Reading { partition, left, .. } = &mut open[index];
            match delivery.news() {
                News::Record { offset, key, value } => {
                    if left.contains(&offset) {
                        write(&Row { key, value, partition, offset })?;
                    }
                    left.start = left.start.max(offset + 1);
                    *silence = Silence::default();
                }
                News::End(offset) if offset >= left.end => {
                    left.start = offset;
                    *silence = Silence::default();
                }
                News::End(_) | News::Missing => {
                    silence.cause = Some(format!("it has no offset {} of {partition}", left.start));
                    ranges.extend(open.into_iter().map(|it| (it.partition, it.left)));
                    return Ok(());
                }
                News::Failed(DirectError::Passing(why)) => {
                    silence.cause = Some(format!("{partition}: {why}"));
                    self.bear(silence, self.options.patience)?;
                }
                News::Failed(DirectError::Lasting(why)) => {
                    return Err(cannot_read(partition, left.start, why).into());
                }
            }
            if left.is_empty() {
                open.swap_remove(index);
            }
        }
    }

    /// Has `decide` look at what Kafka holds, and applies `failOnDataLoss` to what it misses.
    fn mind_losses<T>(
        &self,
        only: Option<&Positions>,
        decide: impl Fn(&Extents, &mut Vec<Loss>) -> T,
    ) -> Result<T, Halt> {
        let look = || {
            let mut losses = Vec::new();
            let decision = decide(&self.extents(only, self.options.patience)?, &mut losses);
            Ok::<_, Halt>((decision, losses))
        };
        let (mut decision, mut losses) = look()?;
        if losses.iter().any(Loss::may_be_stale_news) {
            self.stop.wait(SECOND_THOUGHTS)?;
            (decision, losses) = look()?;
        }
        if self.options.fails_on_data_loss && !losses.is_empty() {
            let losses: String = losses.iter().map(|it| format!("data was lost: {it}\n")).collect();
            let advice = "to go on without it, set the option failOnDataLoss=false";
            return Err(Error::Failed(losses + advice).into());
        }
        losses.iter().for_each(|loss| tracing::warn!("data was lost: {loss}"));
        Ok(decision)
    }

    fn first_look(&self) -> Result<Extents, Halt> {
        self.extents(None, self.options.patience.min(QUESTION_TIMEOUT))
    }

    /// A Spark task asks about `only` its own partition.
    fn extents(&self, only: Option<&Positions>, patience: Duration) -> Result<Extents, Halt> {
        let mut topics = self.options.topics.clone();
        topics.retain(|topic| only.is_none_or(|it| it.keys().any(|it| it.topic == *topic)));
        let is_wanted = |partition: &_| only.is_none_or(|it| it.contains_key(partition));
        let mut silence = Silence { since: Some(Instant::now()), ..Silence::default() };
        loop {
            self.kafka.serve_log();
            match self.kafka.extents(&topics, is_wanted, patience.min(QUESTION_TIMEOUT)) {
                Ok(extents) => return Ok(extents),
                Err(DirectError::Passing(why)) => silence.cause = Some(why),
                Err(DirectError::Lasting(why)) => {
                    return Err(Error::Failed(format!("Kafka refuses to be read: {why}")).into());
                }
            }
            self.bear(&mut silence, patience)?;
            self.stop.wait(RETRY_PAUSE)?;
        }
    }

    /// Notes that Kafka has given nothing, warns once that has lasted, and gives up in the end.
    fn bear(&self, silence: &mut Silence, patience: Duration) -> Result<(), Error> {
        self.kafka.serve_log();
        let lasted = silence.since.get_or_insert_with(Instant::now).elapsed();
        let servers = self.options.kafka.servers();
        let why = || {
            let causes = [silence.cause.clone(), self.kafka.last_failure()];
            causes.into_iter().flatten().map(|cause| format!("; {cause}")).collect::<String>()
        };
        if lasted >= patience {
            let why = why();
            return Err(Error::Failed(format!(
                "gave up on Kafka at {servers} after {patience:?}{why}"
            )));
        }
        if lasted >= QUESTION_TIMEOUT && !silence.is_reported {
            tracing::warn!("waiting for Kafka at {servers}, for up to {patience:?}{}", why());
            silence.is_reported = true;
        }
        Ok(())
    }
}

/// A time in which Kafka has given nothing that was asked for.
#[derive(Default)]
struct Silence {
    since: Option<Instant>,
    cause: Option<String>,
    is_reported: bool,
}
