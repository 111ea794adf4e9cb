//! Plans batches from what Kafka holds, reads their records, and reports what is lost.

use std::{num::NonZeroU64, ops::Range, rc::Rc, time::Duration};

use router_actors::direct::{Delivery, DirectError, DirectReader, Fetch, News};
use router_routing::{Headers, TopicPartition};

use super::{
    Halt, Options, Stop,
    avro::Decoder,
    cluster::{Cluster, RETRY_PAUSE, Silence},
    options::StartingOffset,
    plan::{self, Batch, Holdings, Loss, Origin},
    positions::Positions,
    schema::Row,
    topic_ids::Ids,
};
use crate::{Error, config::registry_exposure};

/// A read that gets nothing for this long asks whether its records are still there.
const DOUBT_AFTER: Duration = Duration::from_secs(1);
/// How long to wait before asking again, when a broker reports that a partition has shrunk or gone,
/// or that a topic has another id. The report may be stale.
const LOSS_RECHECK_DELAY: Duration = Duration::from_secs(2);
/// How many partitions are fetched at once: enough to share the cost of a round trip. It also
/// bounds the size of a fetch from brokers that have no limit of their own.
const PARTITIONS_AT_ONCE: usize = 32;

/// The progress of reading one partition's range of a batch.
struct Reading<'a> {
    partition: &'a TopicPartition,
    left: Range<i64>,
    fetch: Option<Fetch>,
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
    kafka: Cluster<'a>,
}

impl<'a> Source<'a> {
    pub(super) fn new(options: &'a Options, stop: &'a Stop) -> Result<Self, Error> {
        if let Some(warning) = options.registry.as_deref().and_then(registry_exposure) {
            tracing::warn!("{warning}");
        }
        Ok(Self { options, stop, kafka: Cluster::new(options, stop)? })
    }

    /// Where a new query starts.
    pub(super) fn start(&self) -> Result<(Positions, Ids), Halt> {
        let Holdings { extents, ids } = self.kafka.first_look()?;
        let unknown = self.options.topics.iter().filter(|it| !extents.contains_key(&it.at(0)));
        let servers = self.options.kafka.servers();
        let unknown = unknown.map(|topic| format!("topic {topic} does not exist at {servers}"));
        let unknown = Vec::from_iter(unknown).join("\n");
        if !unknown.is_empty() {
            return Err(Error::Config(unknown).into());
        }
        if let Some(time) = self.options.starting_time {
            return Ok((self.kafka.positions_at(&Vec::from_iter(extents.into_keys()), time)?, ids));
        }
        let start = |held: Range<i64>| match self.options.starting_offset {
            StartingOffset::Smallest => held.start,
            StartingOffset::Largest => held.end,
        };
        Ok((extents.into_iter().map(|(partition, held)| (partition, start(held))).collect(), ids))
    }

    /// The cluster's id, and those of the topics.
    pub(super) fn identify(&self) -> Result<(Option<String>, Ids), Halt> {
        let ids = self.kafka.first_look()?.ids;
        Ok((self.kafka.reader().cluster_id(), ids))
    }

    /// Where each partition ends now.
    pub(super) fn ends(&self) -> Result<Positions, Halt> {
        let extents = self.kafka.holdings(None)?.extents;
        Ok(extents.into_iter().map(|(partition, held)| (partition, held.end)).collect())
    }

    /// See [`plan::next_batch`].
    pub(super) fn plan(
        &self,
        position: &Positions,
        ids: &Ids,
        target: Option<&Positions>,
        limit: Option<NonZeroU64>,
    ) -> Result<Batch, Halt> {
        self.mind_losses(None, |holdings, losses| {
            plan::next_batch(position, ids, holdings, target, limit, losses)
        })
    }

    /// Passes each record of the batch to `write`, in offset order within each partition.
    pub(super) fn read(
        &self,
        batch: &Batch,
        mut write: impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<Origin, Halt> {
        let Options { registry: Some(registry), patience, fails_on_decode_error, .. } =
            self.options
        else {
            return self.read_as_stored(batch, write);
        };
        let mut decoder = Decoder::new(registry, *patience, *fails_on_decode_error, self.stop);
        let origin = self.read_as_stored(batch, |row| decoder.pass(row, &mut write));
        decoder.finish();
        origin
    }

    fn read_as_stored(
        &self,
        batch: &Batch,
        mut write: impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<Origin, Halt> {
        let ranges =
            batch.ranges().map(|(partition, left)| Reading { partition, left, fetch: None });
        let mut unread = Vec::from_iter(ranges);
        let mut silence = Silence::default();
        self.drop_what_is_lost(batch, &mut unread)?;
        let to_read = ids_of(&unread, batch);
        loop {
            self.read_until_in_doubt(&mut unread, &mut silence, &mut write)?;
            if unread.is_empty() {
                return self.origin(batch, &to_read);
            }
            self.kafka.check_outage(&mut silence, self.options.patience)?;
            self.stop.wait(RETRY_PAUSE)?;
            self.drop_what_is_lost(batch, &mut unread)?;
        }
    }

    fn drop_what_is_lost(&self, batch: &Batch, unread: &mut Vec<Reading<'_>>) -> Result<(), Halt> {
        let ids = ids_of(unread, batch);
        let remainders: Vec<_> = self.mind_losses(Some(&batch.until), |holdings, losses| {
            losses.extend(plan::recreations(&ids, &holdings.ids));
            let left = |it: &Reading<'_>| match ids.is_recreated(&it.partition.topic, &holdings.ids)
            {
                true => 0..0,
                false => plan::remainder(it.partition, it.left.clone(), &holdings.extents, losses),
            };
            unread.iter().map(left).collect()
        })?;
        let reader = self.kafka.reader();
        for (reading, left) in unread.iter_mut().zip(remainders) {
            reading.fetch.take_if(|fetch| reading.left != left || !fetch.is_by(&reader));
            reading.left = left;
        }
        unread.retain(|reading| !reading.left.is_empty());
        Ok(())
    }

    /// Checks, after a read, that the topics still have the `ids` that they had before it.
    fn origin(&self, batch: &Batch, ids: &Ids) -> Result<Origin, Halt> {
        let topics = Vec::from_iter(ids.keys().cloned());
        if ids.recreated(&self.kafka.ids(&topics)?).next().is_none() {
            return Ok(Origin::AsPlanned);
        }
        self.mind_losses(Some(&batch.until), |holdings, losses| {
            losses.extend(plan::recreations(ids, &holdings.ids));
            if losses.is_empty() { Origin::AsPlanned } else { Origin::Mixed }
        })
    }

    /// Reads the `unread` ranges. Returns early if Kafka is silent or may no longer have them.
    fn read_until_in_doubt(
        &self,
        unread: &mut Vec<Reading<'_>>,
        silence: &mut Silence,
        write: &mut impl FnMut(&Row<'_>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let reader = self.kafka.reader();
        fetch_first(&reader, unread)?;
        while !unread.is_empty() {
            self.stop.check()?;
            let Some(delivery) = reader.poll(DOUBT_AFTER) else { return Ok(()) };
            let is_its_source =
                |it: &Reading<'_>| it.fetch.as_ref().is_some_and(|it| delivery.is_from(it));
            let Some(index) = unread.iter().position(is_its_source) else { continue };
            let reading = &mut unread[index];
            let (partition, left) = (reading.partition, reading.left.clone());
            reading.left.start = match delivery.news() {
                News::Record { offset, key, value } => {
                    if left.contains(&offset) {
                        let timestamp = delivery.timestamp();
                        let headers =
                            self.headers(&delivery).map_err(|why| reading.failure(&why))?;
                        write(&Row {
                            key,
                            value,
                            partition,
                            offset,
                            timestamp,
                            headers: &headers,
                        })?;
                    }
                    left.start.max(offset + 1)
                }
                News::End(offset) if offset >= left.end => offset,
                News::End(_) | News::Missing => {
                    silence.cause = Some(format!("it has no offset {} of {partition}", left.start));
                    reading.fetch = None;
                    return Ok(());
                }
                News::Failed(DirectError::Transient(why)) => {
                    silence.cause = Some(format!("{partition}: {why}"));
                    self.kafka.check_outage(silence, self.options.patience)?;
                    continue;
                }
                News::Failed(DirectError::Permanent(why)) => {
                    return Err(reading.failure(&why).into());
                }
            };
            *silence = Silence::default();
            if reading.left.is_empty() {
                unread.swap_remove(index);
                fetch_first(&reader, unread)?;
            }
        }
        Ok(())
    }

    /// The record's headers. They are parsed and copied only if the schema includes them.
    fn headers(&self, delivery: &Delivery<'_>) -> Result<Headers, String> {
        if self.options.schema.has_headers { delivery.headers() } else { Ok(Headers::default()) }
    }

    /// Calls `decide` with what Kafka holds, and applies `failOnDataLoss` to the
    /// losses that it finds.
    fn mind_losses<T>(
        &self,
        only: Option<&Positions>,
        decide: impl Fn(&Holdings, &mut Vec<Loss>) -> T,
    ) -> Result<T, Halt> {
        let look = || {
            let mut losses = Vec::new();
            let decision = decide(&self.kafka.holdings(only)?, &mut losses);
            Ok::<_, Halt>((decision, losses))
        };
        let (mut decision, mut losses) = look()?;
        if let Some(doubt) = losses.iter().find(|it| it.may_be_stale_news()) {
            let doubt = doubt.to_string();
            self.stop.wait(LOSS_RECHECK_DELAY)?;
            (decision, losses) = look()?;
            if losses.is_empty() {
                tracing::warn!(
                    "Kafka said that {doubt}, and has taken that back: if the topic was created \
                     anew, and Kafka is older than 2.8, its first records are being passed over"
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
}

/// The ids that `batch` has for the topics of `readings`.
fn ids_of(readings: &[Reading<'_>], batch: &Batch) -> Ids {
    batch.ids.clone().only(|topic| readings.iter().any(|it| it.partition.topic == *topic))
}

fn fetch_first(reader: &Rc<DirectReader>, unread: &mut [Reading<'_>]) -> Result<(), Error> {
    for reading in unread.iter_mut().take(PARTITIONS_AT_ONCE).filter(|it| it.fetch.is_none()) {
        let fetch = reader.fetch(reading.partition, reading.left.start);
        reading.fetch = Some(fetch.map_err(|why| reading.failure(&why))?);
    }
    Ok(())
}
