//! A consumer of one topic that has no group, and so needs no right to one.

use std::{
    collections::BTreeSet,
    ffi::CString,
    ptr::{self, NonNull},
    slice,
};

use rdkafka::{
    bindings as rd,
    consumer::{BaseConsumer, Consumer as _},
    error::RDKafkaErrorCode as Code,
};
use router_protocol::CloseReason;
use router_routing::{Fetched, Topic, names::KAFKA_SUBSCRIBE};

use super::{
    DropsAside, Polled, Properties,
    consumer::{Callbacks, Wake, serve_log},
    create,
    failures::lasting_failure,
    record_queue::RecordQueue,
};
use crate::kafka::batch_limit::BatchLimit;

pub(in crate::kafka) struct GrouplessConsumer {
    topic: Topic,
    /// The partitions that are being fetched.
    started: BTreeSet<i32>,
    put_back: Option<Box<Fetched>>,
    batch_limit: BatchLimit,
    handle: NonNull<rd::rd_kafka_topic_t>,
    records: RecordQueue,
    client: DropsAside<BaseConsumer<Callbacks>>,
}

// SAFETY: librdkafka's topics may be used from any thread.
unsafe impl Send for GrouplessConsumer {}

impl GrouplessConsumer {
    /// Blocks. `wake` is called when there is something to poll.
    pub(in crate::kafka) fn new(
        properties: Properties,
        topic: Topic,
        wake: Wake,
    ) -> Result<Self, CloseReason> {
        let failed = |why: String| KAFKA_SUBSCRIBE.because(format!("no consumer: {why}"));
        let batch_limit = BatchLimit::of(&properties);
        let client: BaseConsumer<_> = create(properties, Callbacks::default()).map_err(failed)?;
        let name = CString::new(topic.as_str()).map_err(|it| failed(it.to_string()))?;
        let native = client.client().native_ptr();
        // SAFETY: `client` is the last field, so it outlives the queue and the topic's handle.
        let opened = unsafe {
            RecordQueue::new(native, wake).and_then(|records| {
                Some((
                    records,
                    NonNull::new(rd::rd_kafka_topic_new(native, name.as_ptr(), ptr::null_mut()))?,
                ))
            })
        };
        let (records, handle) = opened.ok_or_else(|| failed("librdkafka gave no queue".into()))?;
        Ok(Self {
            topic,
            started: BTreeSet::new(),
            put_back: None,
            batch_limit,
            handle,
            records,
            client: DropsAside::new(client),
        })
    }

    /// Fetches a partition from `offset`, and discards what was prefetched of it. This waits only
    /// for librdkafka's own thread.
    pub(in crate::kafka) fn read_from(
        &mut self,
        partition: i32,
        offset: i64,
    ) -> Result<(), CloseReason> {
        self.stop(partition);
        // SAFETY: the handle and the queue are alive.
        let refusal = unsafe {
            let queue = self.records.as_ptr();
            let result =
                rd::rd_kafka_consume_start_queue(self.handle.as_ptr(), partition, offset, queue);
            (result != 0).then(|| Code::from(rd::rd_kafka_last_error()))
        };
        match refusal {
            None => _ = self.started.insert(partition),
            Some(code) => {
                return Err(KAFKA_SUBSCRIBE.because(format!("the Kafka consumer failed: {code}")));
            }
        }
        Ok(())
    }

    pub(in crate::kafka) fn stop(&mut self, partition: i32) {
        self.put_back.take_if(|it| it.partition.index == partition);
        if self.started.remove(&partition) {
            // SAFETY: the handle is alive, and the partition was started.
            unsafe { rd::rd_kafka_consume_stop(self.handle.as_ptr(), partition) };
        }
    }

    /// Returns a record to be polled next, unless its partition is first stopped or repositioned.
    pub(in crate::kafka) fn put_back(&mut self, fetched: Fetched) {
        self.put_back = Some(Box::new(fetched));
    }

    /// Blocks for up to `timeout_ms`.
    pub(in crate::kafka) fn poll(
        &mut self,
        timeout_ms: i32,
    ) -> Result<Option<Polled>, CloseReason> {
        if let Some(fetched) = self.put_back.take() {
            return Ok(Some(Polled::Record(*fetched)));
        }
        loop {
            match self.records.poll(slice::from_ref(&self.topic), timeout_ms) {
                Some(Err(code)) => {
                    lasting_failure(code, &self.client, &self.batch_limit).map_or(Ok(()), Err)?
                }
                Some(Ok((polled, _))) => return Ok(Some(polled)),
                None => return Ok(None),
            }
        }
    }

    /// Call this regularly: see [`serve_log`].
    pub(in crate::kafka) fn serve_log(&self) {
        serve_log(&self.client);
    }
}

impl Drop for GrouplessConsumer {
    fn drop(&mut self) {
        self.started.clone().into_iter().for_each(|partition| self.stop(partition));
        // SAFETY: the handle is ours, and nothing is fetched through it any more.
        unsafe { rd::rd_kafka_topic_destroy(self.handle.as_ptr()) }
    }
}
