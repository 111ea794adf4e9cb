//! Asks Kafka what it holds, waits out its outages, and keeps a client that can read it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::{Duration, Instant},
};

use router_actors::direct::{DirectError, DirectReader};
use router_routing::{Topic, TopicPartition};

use super::{Halt, Options, Stop, plan::Holdings, positions::Positions, topic_ids::Ids};
use crate::Error;

/// How long one round of requests may take, and how long to wait for the first contact with Kafka.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(250);

const FIRST_CONTACT_ADVICE: &str = "\nif the address is right, check kafka.security.protocol, \
    and brokerVersion, which Kafka 0.8 and 0.9 need and Kafka 4 refuses";

/// A period in which no request to Kafka has succeeded.
#[derive(Default)]
pub(super) struct Silence {
    pub(super) cause: Option<String>,
    since: Option<Instant>,
    is_reported: bool,
}

pub(super) struct Cluster<'a> {
    options: &'a Options,
    stop: &'a Stop,
    reader: RefCell<Rc<DirectReader>>,
    /// The last id of each topic that `reader` has seen.
    seen: RefCell<Ids>,
    has_answered: Cell<bool>,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(options: &'a Options, stop: &'a Stop) -> Result<Self, Error> {
        let reader = DirectReader::new(&options.kafka)
            .map_err(|why| Error::Config(format!("the kafka.* options are refused: {why}")))?;
        let (seen, has_answered) = Default::default();
        Ok(Self { options, stop, reader: RefCell::new(Rc::new(reader)), seen, has_answered })
    }

    /// The current Kafka client. The next request replaces it if a topic was recreated.
    pub(super) fn reader(&self) -> Rc<DirectReader> {
        Rc::clone(&self.reader.borrow())
    }

    /// As [`Self::holdings`], but it soon gives up on an address that does not answer.
    pub(super) fn first_look(&self) -> Result<Holdings, Halt> {
        self.look(None, self.options.patience.min(QUESTION_TIMEOUT))
    }

    /// The offset ranges and ids of the topics. A Spark task asks about `only` its own partition.
    pub(super) fn holdings(&self, only: Option<&Positions>) -> Result<Holdings, Halt> {
        self.look(only, self.options.patience)
    }

    pub(super) fn ids(&self, topics: &[Topic]) -> Result<Ids, Halt> {
        self.retry(self.options.patience, |timeout| self.ask_for_ids(topics, timeout))
    }

    /// See [`DirectReader::offsets_at_time`].
    pub(super) fn positions_at(
        &self,
        partitions: &[TopicPartition],
        time: i64,
    ) -> Result<Positions, Halt> {
        let ask = |timeout| self.reader().offsets_at_time(partitions, time, timeout);
        self.retry(self.options.patience, ask).map(Positions::from_iter)
    }

    fn look(&self, only: Option<&Positions>, patience: Duration) -> Result<Holdings, Halt> {
        let mut topics = self.options.topics.clone();
        topics.retain(|topic| only.is_none_or(|it| it.keys().any(|it| it.topic == *topic)));
        let is_wanted = |partition: &_| only.is_none_or(|it| it.contains_key(partition));
        self.retry(patience, |timeout| {
            // Ask for the ids first. If a topic is recreated between the two requests, the next
            // call notices. In the other order, the old topic's offsets would get the new id.
            let ids = self.ask_for_ids(&topics, timeout)?;
            Ok(Holdings { ids, extents: self.reader().extents(&topics, is_wanted, timeout)? })
        })
    }

    /// Replaces the reader if a topic was created anew. librdkafka would keep the old topic's
    /// leader epoch, and ignore the new topic's leader for having a lower one.
    fn ask_for_ids(&self, topics: &[Topic], timeout: Duration) -> Result<Ids, DirectError> {
        let ids = Ids::from(self.reader().topic_ids(topics, timeout)?);
        let mut seen = self.seen.borrow_mut();
        if seen.recreated(&ids).next().is_some() {
            let reader = DirectReader::new(&self.options.kafka).map_err(DirectError::Transient)?;
            self.reader.replace(Rc::new(reader));
        }
        *seen = ids.or(&seen);
        Ok(ids)
    }

    /// Asks until there is an answer. `ask` is given the time that one try may take.
    fn retry<T>(
        &self,
        patience: Duration,
        ask: impl Fn(Duration) -> Result<T, DirectError>,
    ) -> Result<T, Halt> {
        let mut silence = Silence { since: Some(Instant::now()), ..Silence::default() };
        loop {
            self.reader().serve_log();
            match ask(patience.min(QUESTION_TIMEOUT)) {
                Ok(answer) => {
                    self.has_answered.set(true);
                    return Ok(answer);
                }
                Err(DirectError::Transient(why)) => silence.cause = Some(why),
                Err(DirectError::Permanent(why)) => {
                    return Err(Error::Failed(format!("Kafka refuses to be read: {why}")).into());
                }
            }
            self.check_outage(&mut silence, patience)?;
            self.stop.wait(RETRY_PAUSE)?;
        }
    }

    /// Notes that Kafka is still silent. Warns once after `QUESTION_TIMEOUT`, and fails
    /// after `patience`.
    pub(super) fn check_outage(
        &self,
        silence: &mut Silence,
        patience: Duration,
    ) -> Result<(), Error> {
        self.reader().serve_log();
        let lasted = silence.since.get_or_insert_with(Instant::now).elapsed();
        let servers = self.options.kafka.servers();
        let why = || {
            let causes = [silence.cause.clone(), self.reader().last_failure()];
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
