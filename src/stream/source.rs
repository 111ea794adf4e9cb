//! Asks Kafka where the topics stand, and reads a batch's records.

use std::{
    cell::Cell,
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
};
use crate::Error;

/// How long one round of questions may take, and how long a mistyped address is waited for.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A read that gets nothing for this long asks whether its records are still there.
const DOUBT_AFTER: Duration = Duration::from_secs(1);
/// How long a broker is given to take back the news that a partition has shrunk or gone.
const SECOND_THOUGHTS: Duration = Duration::from_secs(2);
/// Enough to share the cost of a round trip. It bounds a fetch from brokers that have no limit.
const PARTITIONS_AT_ONCE: usize = 32;

const FIRST_CONTACT_ADVICE: &str = "\nif the address is right, check kafka.security.protocol, \
    and brokerVersion, which Kafka 0.8 and 0.9 need and Kafka 4 refuses";

/// One of a batch's ranges.
struct Reading<'a> {
    partition: &'a TopicPartition,
    left: Range<i64>,
    fetch: Option<Fetch<'a>>,
}

impl Reading<'_> {
    fn failure(&self, why: &str) -> Error {
        let (partition, offset) = (self.partition, self.left.start);
        Error::Failed(format!("cannot read {partition} from offset {offset}: {why}"))
    }
}

pub(super) struct Source<'a> {
    options: &'a Options,
    stop: &'a Stop,
    kafka: DirectReader,
    has_answered: Cell<bool>,
}

impl<'a> Source<'a> {
    pub(super) fn new(options: &'a Options, stop: &'a Stop) -> Result<Self, Error> {
        let kafka = DirectReader::new(&options.kafka)
            .map_err(|why| Error::Config(format!("the kafka.* options are refused: {why}")))?;
        Ok(Self { options, stop, kafka, has_answered: Cell::new(false) })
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
        let ranges =
            batch.ranges().map(|(partition, left)| Reading { partition, left, fetch: None });
        let mut unread = Vec::from_iter(ranges);
        let mut silence = Silence::default();
        loop {
            let remainders: Vec<_> = self.mind_losses(Some(&batch.until), |extents, losses| {
                let left = |it: &Reading<'_>| {
                    plan::remainder(it.partition, it.left.clone(), extents, losses)
                };
                unread.iter().map(left).collect()
            })?;
            for (reading, left) in unread.iter_mut().zip(remainders) {
                if reading.left != left {
                    (reading.left, reading.fetch) = (left, None);
                }
            }
            unread.retain(|reading| !reading.left.is_empty());
            self.read_until_in_doubt(&mut unread, &mut silence, &mut write)?;
            if unread.is_empty() {
                return Ok(());
            }
            self.bear(&mut silence, self.options.patience)?;
            self.stop.wait(RETRY_PAUSE)?;
        }
    }

    /// Returns early if Kafka may not have all that is `unread` after all.
    fn read_until_in_doubt<'r>(
        &'r self,
        unread: &mut Vec<Reading<'r>>,
        silence: &mut Silence,
        write: &mut impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        self.fetch_first(unread)?;
        while !unread.is_empty() {
            self.stop.check()?;
            let Some(delivery) = self.kafka.poll(DOUBT_AFTER) else { return Ok(()) };
            let is_its_source =
                |it: &Reading<'_>| it.fetch.as_ref().is_some_and(|it| delivery.is_from(it));
            let Some(index) = unread.iter().position(is_its_source) else { continue };
            let reading = &mut unread[index];
            let (partition, left) = (reading.partition, &mut reading.left);
            left.start = match delivery.news() {
                News::Record { offset, key, value } => {
                    if left.contains(&offset) {
                        write(&Row { key, value, partition, offset })?;
                    }
                    left.start.max(offset + 1)
                }
                News::End(offset) if offset >= left.end => offset,
                News::End(_) | News::Missing => {
                    silence.cause = Some(format!("it has no offset {} of {partition}", left.start));
                    reading.fetch = None;
                    return Ok(());
                }
                News::Failed(DirectError::Passing(why)) => {
                    silence.cause = Some(format!("{partition}: {why}"));
                    self.bear(silence, self.options.patience)?;
                    continue;
                }
                News::Failed(DirectError::Lasting(why)) => {
                    return Err(reading.failure(&why).into());
                }
            };
            *silence = Silence::default();
            if left.is_empty() {
                unread.swap_remove(index);
                self.fetch_first(unread)?;
            }
        }
        Ok(())
    }

    fn fetch_first<'r>(&'r self, unread: &mut [Reading<'r>]) -> Result<(), Error> {
        for reading in unread.iter_mut().take(PARTITIONS_AT_ONCE).filter(|it| it.fetch.is_none()) {
            let fetch = self.kafka.fetch(reading.partition, reading.left.start);
            reading.fetch = Some(fetch.map_err(|why| reading.failure(&why))?);
        }
        Ok(())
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
        if let Some(doubt) = losses.iter().find(|it| it.may_be_stale_news()) {
            let doubt = doubt.to_string();
            self.stop.wait(SECOND_THOUGHTS)?;
            (decision, losses) = look()?;
            if losses.is_empty() {
                tracing::warn!(
                    "Kafka said that {doubt}, and has taken that back: if the topic was created \
                     anew, its first records are being passed over"
                );
            }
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
                Ok(extents) => {
                    self.has_answered.set(true);
                    return Ok(extents);
                }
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
            let why = why() + if self.has_answered.get() { "" } else { FIRST_CONTACT_ADVICE };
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
