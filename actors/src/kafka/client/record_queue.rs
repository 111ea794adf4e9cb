//! One queue for the records of all of a consumer's partitions, apart from its events.
//!
//! A link with no credit leaves this queue alone, and fetching stops when it is full. The
//! consumer's own queue is still polled, which keeps it in its group. rdkafka only offers a queue
//! for each partition, and memory would then grow with their number.

use std::{
    ffi::{CStr, CString, c_void},
    ptr::{self, NonNull},
    slice,
};

use bytes::Bytes;
use rdkafka::{bindings as rd, error::RDKafkaErrorCode as Code};
use router_routing::{Fetched, Header, Headers, Record, Topic, TopicPartition};

use super::consumer::Wake;

pub(in crate::kafka) enum Polled {
    Record(Fetched),
    /// The partition has no more records below this offset.
    End(TopicPartition, i64),
}

/// The epoch of the leader that wrote a record.
pub(super) type LeaderEpoch = i32;

pub(super) struct RecordQueue {
    client: NonNull<rd::rd_kafka_t>,
    queue: NonNull<rd::rd_kafka_queue_t>,
    /// librdkafka holds a pointer to this.
    _wake: Box<Wake>,
}

// SAFETY: librdkafka's clients and queues may be used from any thread.
unsafe impl Send for RecordQueue {}

impl RecordQueue {
    /// `wake` is called, on another thread, when the queue stops being empty.
    ///
    /// # Safety
    /// `client` must be a consumer that outlives the queue.
    pub(super) unsafe fn new(client: *mut rd::rd_kafka_t, wake: Wake) -> Option<Self> {
        unsafe extern "C" fn call(_: *mut rd::rd_kafka_t, wake: *mut c_void) {
            // SAFETY: the callback is turned off before the box that this points into is dropped.
            unsafe { (*wake.cast::<Wake>())() }
        }
        let (client, wake) = (NonNull::new(client)?, Box::new(wake));
        // SAFETY: the caller vouches for `client`, and `wake` stays where it is while `Self` lives.
        unsafe {
            let queue = NonNull::new(rd::rd_kafka_queue_new(client.as_ptr()))?;
            let opaque = ptr::from_ref(&*wake).cast_mut().cast();
            rd::rd_kafka_queue_cb_event_enable(queue.as_ptr(), Some(call), opaque);
            Some(Self { client, queue, _wake: wake })
        }
    }

    /// Forwards the records of `partitions` to this queue, then calls `assign`, which starts
    /// fetching.
    pub(super) fn gather<'a, T>(
        &self,
        partitions: impl Iterator<Item = &'a TopicPartition>,
        assign: impl FnOnce() -> T,
    ) -> T {
        let forward = |partition: &TopicPartition| {
            let topic = CString::new(partition.topic.as_str()).ok()?;
            // SAFETY: the client and our queue are alive, and `own` is checked before it is used.
            unsafe {
                let client = self.client.as_ptr();
                let own = rd::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition.index);
                let own = NonNull::new(own)?;
                rd::rd_kafka_queue_forward(own.as_ptr(), self.queue.as_ptr());
                Some(own)
            }
        };
        let handles: Vec<_> = partitions.filter_map(forward).collect();
        let result = assign();
        for handle in handles {
            // SAFETY: each handle is ours and is let go once. The forwarding outlasts it.
            unsafe { rd::rd_kafka_queue_destroy(handle.as_ptr()) };
        }
        result
    }

    pub(super) fn as_ptr(&self) -> *mut rd::rd_kafka_queue_t {
        self.queue.as_ptr()
    }

    /// `topics` are those that the consumer reads.
    pub(super) fn poll(
        &self,
        topics: &[Topic],
        timeout_ms: i32,
    ) -> Option<Result<(Polled, LeaderEpoch), Code>> {
        // SAFETY: the queue is alive. The message is ours, and is destroyed after it is copied.
        unsafe {
            let message =
                NonNull::new(rd::rd_kafka_consume_queue(self.queue.as_ptr(), timeout_ms))?;
            let polled = read(message.as_ptr(), topics);
            rd::rd_kafka_message_destroy(message.as_ptr());
            Some(polled)
        }
    }
}

impl Drop for RecordQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is ours. Turning the callback off takes the lock that it runs under.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            rd::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}

/// Copies a message. rdkafka's own reader panics on a header name that is not UTF-8.
///
/// # Safety
/// `raw` must point to a live message from a consumer.
pub(super) unsafe fn read(
    raw: *mut rd::rd_kafka_message_t,
    topics: &[Topic],
) -> Result<(Polled, LeaderEpoch), Code> {
    // SAFETY: the caller vouches for `raw`, and all that it points to lives as long as it does.
    let (message, name, epoch) = unsafe {
        let message = &*raw;
        let name = (!message.rkt.is_null()).then(|| rd::rd_kafka_topic_name(message.rkt));
        let name = name.map(|name| CStr::from_ptr(name).to_bytes());
        (message, name, rd::rd_kafka_message_leader_epoch(raw))
    };
    let topic = topics.iter().find(|topic| Some(topic.as_str().as_bytes()) == name);
    let partition = topic.map(|topic| topic.at(message.partition));
    match (Code::from(message.err), partition) {
        (Code::PartitionEOF, Some(partition)) => {
            Ok((Polled::End(partition, message.offset), epoch))
        }
        (Code::NoError, Some(partition)) => {
            // SAFETY: as above.
            let (timestamp, record) =
                unsafe { (rd::rd_kafka_message_timestamp(raw, ptr::null_mut()), copy(raw)?) };
            let timestamp = (timestamp >= 0).then_some(timestamp);
            let (offset, schemas) = (message.offset, Default::default());
            Ok((Polled::Record(Fetched { partition, offset, timestamp, record, schemas }), epoch))
        }
        (Code::NoError, None) => Err(Code::BadMessage),
        (code, _) => Err(code),
    }
}

/// Copies key, value and headers. Keeping librdkafka's message would keep its whole fetch in
/// memory.
///
/// # Safety
/// `raw` must point to a live message.
pub(super) unsafe fn copy(raw: *mut rd::rd_kafka_message_t) -> Result<Record, Code> {
    // SAFETY: each pointer and length pair comes from librdkafka and belongs to the live message.
    let (key, value, headers) = unsafe {
        (bytes((*raw).key, (*raw).key_len), bytes((*raw).payload, (*raw).len), copy_headers(raw)?)
    };
    let (key, value) = (key.map(Bytes::copy_from_slice), value.map(Bytes::copy_from_slice));
    Ok(Record { key, value, headers })
}

/// # Safety
/// `raw` must point to a live message.
pub(super) unsafe fn copy_headers(raw: *mut rd::rd_kafka_message_t) -> Result<Headers, Code> {
    let mut headers = Vec::new();
    // SAFETY: each pointer and length pair comes from librdkafka and belongs to the live message.
    unsafe {
        let mut list = ptr::null_mut();
        // Headers that cannot be parsed count as none: no record may stop a receiver.
        if Code::from(rd::rd_kafka_message_headers(raw, &mut list)) == Code::NoError {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            let count = rd::rd_kafka_header_cnt(list);
            headers.reserve_exact(count);
            for index in 0..count {
                match rd::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length)
                    .into()
                {
                    Code::NoError => headers.push(Header {
                        name: CStr::from_ptr(name).to_bytes(),
                        value: bytes(value, length),
                    }),
                    code => return Err(code),
                }
            }
        }
    }
    let size = headers.iter().map(|it| it.name.len() + it.value.map_or(0, <[u8]>::len)).sum();
    let mut own = Headers::with_capacity(headers.len(), size);
    headers.into_iter().for_each(|header| own.push(header));
    Ok(own)
}

/// # Safety
/// `data` must be null, or point to `length` bytes that live for `'a`.
unsafe fn bytes<'a>(data: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for both.
    (!data.is_null()).then(|| unsafe { slice::from_raw_parts(data.cast::<u8>(), length) })
}
