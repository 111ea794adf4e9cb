//! A Kafka consumer in two parts: one that its actor polls, and a thread for the blocking calls.

use std::{
    collections::{BTreeSet, VecDeque},
    io, slice,
    sync::{Arc, Mutex, MutexGuard, mpsc},
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    types::RDKafkaRespErr,
};
use router_protocol::CloseReason;
use router_routing::{
    FetchChange, Fetched, Offsets, Protocol, Topic, TopicPartition, names::KAFKA_SUBSCRIBE,
};

use super::{
    Log, Logged, Polled, Properties, Queries, create, describe,
    failures::lasting_failure,
    membership::{membership_of, wait_until_known},
    queries::{list, offsets},
    rebootstrap::Rebootstrap,
    record_queue::{self, RecordQueue},
    repeats::Repeats,
    throttle::{Throttled, report_throttling},
};
use crate::{kafka::batch_limit::BatchLimit, runtime::lock};

/// A seek needs no answer from Kafka, and takes microseconds.
const SEEK_TIMEOUT: Duration = Duration::from_millis(200);

pub(in crate::kafka) type Wake = Arc<dyn Fn() + Send + Sync>;
type Job = Box<dyn FnOnce(&Queries) + Send>;

/// What [`Consumer::poll_event`] reports. After `Assigned` or `Revoked`, the group waits until the
/// actor calls [`Consumer::assign`] or [`Consumer::unassign`].
pub(in crate::kafka) enum ConsumerEvent {
    Assigned(Vec<TopicPartition>),
    /// If the partitions are `lost`, another member may have them already, and it is too late to
    /// commit.
    Revoked {
        partitions: Vec<TopicPartition>,
        lost: bool,
    },
    /// A request to the group coordinator timed out under the `consumer` protocol, so the response
    /// to a heartbeat may have been missed.
    CoordinatorTimedOut,
    /// Kafka makes the consumer wait this long, for going over a quota.
    Throttled(Duration),
    Failed(CloseReason),
}

/// rdkafka runs the rebalance callback inside `poll`, where it cannot wait for settlements. So the
/// callback only notes the rebalance, and the actor answers it when it is ready.
#[derive(Default)]
pub(super) struct Callbacks {
    pub(super) log: Log,
    pub(super) rebootstrap: Rebootstrap,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unanswered: Option<(bool, TopicPartitionList)>,
    is_news: bool,
    /// `poll` returns nothing both when its queue is empty and when it has run a callback.
    callback_ran: bool,
    coordinator_timed_out: bool,
    throttled_for: Option<Duration>,
    subscribed_at: Option<Instant>,
    is_closing: bool,
}

impl Callbacks {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Logged for Callbacks {
    fn own_log(&self) -> &Log {
        &self.log
    }
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        let mut state = self.state();
        state.callback_ran = true;
        // librdkafka reports a coordinator time-out only in its log.
        state.coordinator_timed_out |= facility == "REQTMOUT" && text.contains("GroupCoordinator");
        drop(state);
        self.log.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log.error(error, reason);
    }
}

impl Throttled for Callbacks {
    fn throttled(&self, pause: Duration) {
        self.state().throttled_for = Some(pause);
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(
        &self,
        client: &BaseConsumer<Self>,
        code: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_assignment = Code::from(code) == Code::AssignPartitions;
        let mut state = self.state();
        if state.is_closing {
            drop(state);
            return answer_to_close(client, is_assignment, list);
        }
        state.unanswered = Some((is_assignment, list.clone()));
        (state.is_news, state.callback_ran) = (true, true);
    }
}

/// For a consumer that joins no group, whose main queue holds only log lines and errors. Logs
/// those, so that they do not pile up, and gives the client the bootstrap servers again if it has
/// forgotten every broker.
pub(super) fn serve_log(consumer: &BaseConsumer<Callbacks>) {
    // SAFETY: the client is alive.
    let waiting = unsafe { rdkafka::bindings::rd_kafka_outq_len(consumer.client().native_ptr()) };
    // `poll` gives nothing both when the queue is empty and when it has served a log line.
    for _ in 0..waiting {
        drop(consumer.poll(Duration::ZERO));
    }
    consumer.context().rebootstrap.check(consumer.client());
}

/// Applies an assignment or a revocation. A consumer without a group has no rebalance protocol, and
/// adds the partitions to those that it has.
fn answer(
    client: &BaseConsumer<Callbacks>,
    is_assignment: bool,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    match (client.rebalance_protocol(), is_assignment) {
        (RebalanceProtocol::Eager, true) => client.assign(list),
        (RebalanceProtocol::Cooperative, false) => client.incremental_unassign(list),
        (_, true) => client.incremental_assign(list),
        (_, false) => client.unassign(),
    }
}

/// Runs a consumer's blocking calls in order, on a thread that closes the consumer in the end.
pub(in crate::kafka) struct Worker(mpsc::Sender<Job>);

impl Worker {
    pub(in crate::kafka) fn run(&self, job: impl FnOnce(&Queries) + Send + 'static) {
        // If the thread has died the job is dropped, and the exit of the thread has been reported.
        drop(self.0.send(Box::new(job)));
    }
}

/// The part of a consumer that its actor polls. No method waits on the network. Dropping it makes
/// the worker close the consumer: the order of the fields leaves the worker the last reference.
pub(in crate::kafka) struct Consumer {
    records: RecordQueue,
    /// Records to return before those in `records`: any that were put back, and any that arrived on
    /// the consumer's main queue, which should not happen.
    strays: VecDeque<Polled>,
    repeats: Repeats,
    paused: BTreeSet<TopicPartition>,
    topics: Vec<Topic>,
    has_consumer_protocol: bool,
    batch_limit: BatchLimit,
    client: Arc<BaseConsumer<Callbacks>>,
    pub(in crate::kafka) worker: Worker,
}

impl Consumer {
    /// Starts a thread that builds a consumer and passes it to `opened`. `wake` is called
    /// when there is something to poll, and `closed` once the consumer is gone.
    pub(in crate::kafka) fn spawn(
        properties: Properties,
        topics: Vec<Topic>,
        wake: Wake,
        opened: impl FnOnce(Result<Self, String>) + Send + 'static,
        closed: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let work = move || {
            let (jobs, inbox) = mpsc::channel();
            match Self::new(properties, topics, wake, Worker(jobs)) {
                Ok(consumer) => {
                    let queries = Queries(Arc::clone(&consumer.client));
                    let has_consumer_protocol = consumer.has_consumer_protocol;
                    opened(Ok(consumer));
                    inbox.into_iter().for_each(|job| job(&queries));
                    prepare_to_close(&queries.0, has_consumer_protocol);
                }
                Err(error) => opened(Err(error)),
            }
            closed();
        };
        thread::Builder::new().name("kafka-consumer".into()).spawn(work).map(drop)
    }

    fn new(
        properties: Properties,
        topics: Vec<Topic>,
        wake: Wake,
        worker: Worker,
    ) -> Result<Self, String> {
        let has_consumer_protocol = properties
            .get("group.protocol")
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("consumer"));
        let batch_limit = BatchLimit::of(&properties);
        let mut client: BaseConsumer<_> = create(properties, Callbacks::default())?;
        report_throttling(client.client());
        let wake_for_events = Arc::clone(&wake);
        client.set_nonempty_callback(move || wake_for_events());
        // SAFETY: `records` is declared before `client`, so it is dropped first.
        let records = unsafe { RecordQueue::new(client.client().native_ptr(), wake) };
        let records = records.ok_or("librdkafka gave no queue")?;
        let (strays, client) = (VecDeque::new(), Arc::new(client));
        Ok(Self {
            records,
            strays,
            repeats: Repeats::default(),
            paused: BTreeSet::new(),
            topics,
            has_consumer_protocol,
            batch_limit,
            client,
            worker,
        })
    }

    pub(in crate::kafka) fn subscribe(&self) -> Result<(), CloseReason> {
        let topics: Vec<_> = self.topics.iter().map(Topic::as_str).collect();
        self.client.context().state().subscribed_at = Some(Instant::now());
        self.client.subscribe(&topics).map_err(failure)
    }

    /// Starts reading these partitions, each at its offset.
    pub(in crate::kafka) fn assign(&mut self, starts: &Offsets) -> Result<(), CloseReason> {
        self.client.context().state().unanswered.take_if(|(is_assignment, _)| *is_assignment);
        starts.keys().for_each(|it| self.repeats.forget(it));
        let list =
            list(starts.iter().map(|(partition, &start)| (partition, Offset::Offset(start))));
        self.records.gather(starts.keys(), || answer(&self.client, true, &list)).map_err(failure)
    }

    pub(in crate::kafka) fn unassign(
        &mut self,
        partitions: &[TopicPartition],
    ) -> Result<(), CloseReason> {
        self.client.context().state().unanswered.take_if(|(is_assignment, _)| !*is_assignment);
        self.forget_polled(partitions);
        // librdkafka would keep a partition paused after it is unassigned.
        self.resume(partitions).map_err(failure)?;
        let list = list(partitions.iter().map(|partition| (partition, Offset::Invalid)));
        answer(&self.client, false, &list).map_err(failure)
    }

    /// The protocol of the present rebalance.
    pub(in crate::kafka) fn protocol(&self) -> Protocol {
        match self.client.rebalance_protocol() {
            RebalanceProtocol::None => Protocol::Alone,
            RebalanceProtocol::Eager => Protocol::Eager,
            RebalanceProtocol::Cooperative if self.has_consumer_protocol => Protocol::Consumer,
            RebalanceProtocol::Cooperative => Protocol::Cooperative {
                generation: membership_of(&self.client).map_or(-1, |it| it.generation),
            },
        }
    }

    pub(in crate::kafka) fn has_consumer_protocol(&self) -> bool {
        self.has_consumer_protocol
    }

    /// Must be called often even when no records are wanted, or the group drops this member.
    pub(in crate::kafka) fn poll_event(&mut self) -> Option<ConsumerEvent> {
        self.client.context().rebootstrap.check(self.client.client());
        loop {
            let error = match self.client.poll(Duration::ZERO) {
                Some(Ok(message)) => {
                    // SAFETY: `message` keeps the pointer alive.
                    let polled = unsafe { record_queue::read(message.ptr(), &self.topics) };
                    let stray = polled.map(|(polled, epoch)| self.repeats.filter(polled, epoch));
                    stray.map(|stray| self.strays.extend(stray)).err()
                }
                Some(Err(KafkaError::MessageConsumptionFatal(_))) => Some(Code::Fatal),
                Some(Err(error)) => error.rdkafka_error_code(),
                None => {
                    let mut state = self.client.context().state();
                    if std::mem::take(&mut state.is_news) {
                        return state
                            .unanswered
                            .as_ref()
                            .map(|(is, list)| self.rebalance(*is, list));
                    }
                    if std::mem::take(&mut state.coordinator_timed_out)
                        && self.has_consumer_protocol
                    {
                        return Some(ConsumerEvent::CoordinatorTimedOut);
                    }
                    if let Some(pause) = state.throttled_for.take() {
                        return Some(ConsumerEvent::Throttled(pause));
                    }
                    std::mem::take(&mut state.callback_ran).then_some(None)?
                }
            };
            if let Some(reason) =
                error.and_then(|code| lasting_failure(code, &self.client, &self.batch_limit))
            {
                return Some(ConsumerEvent::Failed(reason));
            }
        }
    }

    pub(in crate::kafka) fn poll_record(&mut self) -> Result<Option<Polled>, CloseReason> {
        let mut next = self.strays.pop_front();
        while next.is_none()
            && let Some(result) = self.records.poll(&self.topics, 0)
        {
            match result {
                Ok((polled, epoch)) => next = self.repeats.filter(polled, epoch),
                Err(code) => {
                    lasting_failure(code, &self.client, &self.batch_limit).map_or(Ok(()), Err)?
                }
            }
        }
        Ok(next)
    }

    /// Returns a record to be polled next, unless its partition is first paused, repositioned or
    /// unassigned.
    pub(in crate::kafka) fn put_back(&mut self, fetched: Fetched) {
        self.strays.push_front(Polled::Record(fetched));
    }

    /// Pauses a partition, or resumes it at an offset. Returns false if that failed. It waits only
    /// for librdkafka's own thread.
    pub(in crate::kafka) fn change_fetching(
        &mut self,
        partition: &TopicPartition,
        change: FetchChange,
    ) -> bool {
        self.forget_polled(slice::from_ref(partition));
        let FetchChange::ResumeAt(offset) = change else {
            self.paused.insert(partition.clone());
            return self.client.pause(&list([(partition, Offset::Invalid)].into_iter())).is_ok();
        };
        let (topic, offset) = (partition.topic.as_str(), Offset::Offset(offset));
        self.resume(slice::from_ref(partition)).is_ok()
            && self.client.seek(topic, partition.index, offset, SEEK_TIMEOUT).is_ok()
    }

    fn resume(&mut self, partitions: &[TopicPartition]) -> KafkaResult<()> {
        let paused = Vec::from_iter(partitions.iter().filter(|it| self.paused.contains(it)));
        if !paused.is_empty() {
            self.client.resume(&list(paused.into_iter().map(|it| (it, Offset::Invalid))))?;
            self.paused.retain(|it| !partitions.contains(it));
        }
        Ok(())
    }

    fn forget_polled(&mut self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|it| self.repeats.forget(it));
        self.strays.retain(|stray| match stray {
            Polled::Record(fetched) => !partitions.contains(&fetched.partition),
            Polled::End(partition, _) => !partitions.contains(partition),
        });
    }

    /// The consumer's position in these partitions, which also advances over transaction markers. A
    /// position is valid only if the partition has been polled since it was assigned.
    pub(in crate::kafka) fn positions(&self, partitions: &[TopicPartition]) -> Offsets {
        let all = self.client.position().ok().and_then(|all| offsets(&all, partitions).ok());
        let mut positions = all.unwrap_or_default();
        for stray in &self.strays {
            if let Polled::Record(fetched) = stray {
                positions.remove(&fetched.partition);
            }
        }
        positions
    }

    fn rebalance(&self, is_assignment: bool, list: &TopicPartitionList) -> ConsumerEvent {
        let partitions = list.elements().into_iter().filter_map(|entry| {
            let topic = self.topics.iter().find(|topic| topic.as_str() == entry.topic())?;
            Some(topic.at(entry.partition()))
        });
        let partitions = partitions.collect();
        match is_assignment {
            true => ConsumerEvent::Assigned(partitions),
            false => ConsumerEvent::Revoked { partitions, lost: self.client.assignment_lost() },
        }
    }
}

/// Answers any open rebalance in place of the actor, which is gone. A consumer cannot close while a
/// rebalance is unanswered.
fn prepare_to_close(client: &BaseConsumer<Callbacks>, has_consumer_protocol: bool) {
    let mut state = client.context().state();
    state.is_closing = true;
    let (unanswered, subscribed_at) = (state.unanswered.take(), state.subscribed_at);
    drop(state);
    if let Some(subscribed_at) = subscribed_at {
        wait_until_known(client, has_consumer_protocol, subscribed_at);
    }
    if let Some((is_assignment, list)) = unanswered {
        answer_to_close(client, is_assignment, &list);
    }
}

/// Answers a rebalance while closing. `list` can name partitions that were never assigned, so if
/// librdkafka refuses it, an empty list is given. Any answer that it accepts will do.
fn answer_to_close(
    client: &BaseConsumer<Callbacks>,
    is_assignment: bool,
    list: &TopicPartitionList,
) {
    if answer(client, is_assignment, list).is_err() {
        drop(answer(client, is_assignment, &TopicPartitionList::new()));
    }
}

fn failure(error: KafkaError) -> CloseReason {
    KAFKA_SUBSCRIBE.because(format!("the Kafka consumer failed: {}", describe(error)))
}
