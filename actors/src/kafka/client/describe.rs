//! Asks Kafka for what plain metadata lacks: ids, settings, and the router's own rights.
//!
//! These are librdkafka's admin calls, which work on any client. rdkafka wraps only one of them,
//! and only on its `AdminClient`. Every call here blocks.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char},
    ptr::{self, NonNull},
    slice,
    time::Instant,
};

use rdkafka::{
    ClientContext,
    bindings::{self as rd, rd_kafka_AclOperation_t as Operation, rd_kafka_admin_op_t as Request},
    client::Client,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use router_routing::{Topic, TopicId, TopicIds};

use super::{Logged, QueryError, metadata_of, queries::left_until};

/// What Kafka says of a topic that exists.
#[derive(Debug)]
pub(in crate::kafka) struct TopicDescription {
    pub(in crate::kafka) id: Option<TopicId>,
    pub(in crate::kafka) rights: Rights,
}

/// What Kafka's ACLs let the router do with a topic or group. `None` if the broker does not say.
#[derive(Debug)]
pub(in crate::kafka) struct Rights(Option<Vec<Operation>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::kafka) enum Right {
    Read,
    Write,
    DescribeConfigs,
}

impl Rights {
    pub(in crate::kafka) fn lack(&self, right: Right) -> bool {
        let operation = match right {
            Right::Read => Operation::RD_KAFKA_ACL_OPERATION_READ,
            Right::Write => Operation::RD_KAFKA_ACL_OPERATION_WRITE,
            Right::DescribeConfigs => Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS,
        };
        self.0.as_ref().is_some_and(|granted| !granted.contains(&operation))
    }

    /// # Safety
    /// `list` must give null, or an array whose length it writes to its argument.
    pub(super) unsafe fn read(list: impl FnOnce(*mut usize) -> *const Operation) -> Self {
        let mut count = 0;
        let first = list(&mut count);
        // SAFETY: the caller vouches for the array.
        Self((!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, count) }.to_vec()))
    }
}

/// The ids of those `topics` that exist. `client` must not be one that creates topics.
pub(super) fn topic_ids(
    client: &Client<impl Logged>,
    topics: &[Topic],
    deadline: Instant,
) -> Result<TopicIds, QueryError> {
    let Some(any) = topics.first() else { return Ok(TopicIds::new()) };
    let described = Describer::new(client, any, deadline)?.topics(topics)?;
    Ok(described.into_iter().filter_map(|(topic, it)| Some((topic, it.id?))).collect())
}

/// Sends admin requests to one broker, until a deadline.
pub(in crate::kafka) struct Describer<'a, C: ClientContext> {
    pub(super) client: &'a Client<C>,
    /// `None` lets librdkafka choose the broker.
    broker: Option<i32>,
    deadline: Instant,
}

impl<'a, C: ClientContext> Describer<'a, C> {
    /// Picks a broker that is up, by fetching the metadata of `topic`. Left to itself, librdkafka
    /// would wait for the broker last named as the controller, even if that one is down.
    pub(super) fn new(
        client: &'a Client<C>,
        topic: &Topic,
        deadline: Instant,
    ) -> Result<Self, QueryError>
    where
        C: Logged,
    {
        let metadata = metadata_of(client, topic, left_until(deadline))?;
        // A bootstrap connection does not know the id of its broker.
        let named = || fastrand::choice(metadata.brokers()).map(|broker| broker.id());
        let broker = Some(metadata.orig_broker_id()).filter(|&id| id >= 0).or_else(named);
        Ok(Self { client, broker, deadline })
    }

    /// A describer for consumer groups, whose brokers librdkafka finds by itself.
    pub(super) fn of_groups(client: &'a Client<C>, deadline: Instant) -> Self {
        Self { client, broker: None, deadline }
    }

    /// Describes `topics`, leaving out any that does not exist or that the router may not describe.
    pub(in crate::kafka) fn topics(
        &self,
        topics: &[Topic],
    ) -> Result<BTreeMap<Topic, TopicDescription>, QueryError> {
        let names: Vec<_> = topics.iter().map(|topic| c_string(topic.as_str())).collect();
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let answer = self.ask(Request::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |options, queue| {
            // SAFETY: the names outlive the calls, which copy them.
            unsafe {
                let list =
                    rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
                rd::rd_kafka_DescribeTopics(self.client.native_ptr(), list, options, queue);
                rd::rd_kafka_TopicCollection_destroy(list);
            }
        })?;
        let mut found = BTreeMap::new();
        // SAFETY: all that is read belongs to the answer, which is alive. Its topics are in the
        // order of the request.
        unsafe {
            let result = rd::rd_kafka_event_DescribeTopics_result(answer.0.as_ptr());
            let all = entries(|count| rd::rd_kafka_DescribeTopics_result_topics(result, count));
            for (topic, entry) in topics.iter().zip(all).filter(|(_, entry)| !entry.is_null()) {
                match code_of(rd::rd_kafka_TopicDescription_error(entry)) {
                    Code::NoError => {}
                    Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed => continue,
                    code => return Err(KafkaError::AdminOp(code).into()),
                }
                let uuid = rd::rd_kafka_TopicDescription_topic_id(entry);
                let high = i128::from(rd::rd_kafka_Uuid_most_significant_bits(uuid));
                let low = rd::rd_kafka_Uuid_least_significant_bits(uuid).cast_unsigned();
                let id = Some(high << 64 | i128::from(low)).filter(|&id| id != 0);
                let rights = Rights::read(|count| {
                    rd::rd_kafka_TopicDescription_authorized_operations(entry, count)
                });
                let id = id.map(|id| TopicId(id.to_be_bytes()));
                found.insert(topic.clone(), TopicDescription { id, rights });
            }
        }
        Ok(found)
    }

    pub(in crate::kafka) fn topic_settings(&self, topic: &Topic) -> Result<Settings, QueryError> {
        self.settings(rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, topic.as_str())
    }

    pub(in crate::kafka) fn broker_settings(&self) -> Result<Settings, QueryError> {
        let name = self.broker.ok_or(QueryError::Unanswered)?.to_string();
        self.settings(rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_BROKER, &name)
    }

    fn settings(
        &self,
        kind: rd::rd_kafka_ResourceType_t,
        name: &str,
    ) -> Result<Settings, QueryError> {
        let name = c_string(name);
        // SAFETY: the name and the resource outlive the calls, which copy them.
        let answer =
            self.ask(Request::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |options, queue| unsafe {
                let mut resource = rd::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                rd::rd_kafka_DescribeConfigs(
                    self.client.native_ptr(),
                    &mut resource,
                    1,
                    options,
                    queue,
                );
                rd::rd_kafka_ConfigResource_destroy(resource);
            })?;
        // SAFETY: all that is read belongs to the answer, which is alive.
        unsafe {
            let result = rd::rd_kafka_event_DescribeConfigs_result(answer.0.as_ptr());
            let all = entries(|count| rd::rd_kafka_DescribeConfigs_result_resources(result, count));
            let &resource = all.first().ok_or(QueryError::Unanswered)?;
            check(rd::rd_kafka_ConfigResource_error(resource).into())?;
            let setting = |entry| {
                text(rd::rd_kafka_ConfigEntry_name(entry))
                    .zip(text(rd::rd_kafka_ConfigEntry_value(entry)))
            };
            let all = entries(|count| rd::rd_kafka_ConfigResource_configs(resource, count));
            Ok(all.into_iter().filter_map(setting).collect())
        }
    }

    /// Calls `send` to make a request with the given options and queue, and waits for the response.
    pub(super) fn ask(
        &self,
        request: Request,
        send: impl FnOnce(*const rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
    ) -> Result<Answer, QueryError> {
        let timeout = left_until(self.deadline).as_millis().clamp(1, 3_600_000) as i32;
        let (client, mut complaint) = (self.client.native_ptr(), [0; 256]);
        // SAFETY: the client is alive, and the options and the queue are ours until they are
        // destroyed. librdkafka answers every request, at the latest when its time is up.
        unsafe {
            let options = rd::rd_kafka_AdminOptions_new(client, request);
            let (text, size) = (complaint.as_mut_ptr(), complaint.len());
            rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout, text, size);
            if let Some(broker) = self.broker {
                rd::rd_kafka_AdminOptions_set_broker(options, broker, text, size);
            }
            if request != Request::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS {
                rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            }
            let queue = rd::rd_kafka_queue_new(client);
            send(options, queue);
            let answer = NonNull::new(rd::rd_kafka_queue_poll(queue, timeout + 1000)).map(Answer);
            rd::rd_kafka_queue_destroy(queue);
            rd::rd_kafka_AdminOptions_destroy(options);
            let answer = answer.ok_or(QueryError::Unanswered)?;
            check(rd::rd_kafka_event_error(answer.0.as_ptr()).into()).map(|()| answer)
        }
    }
}

/// A topic's or a broker's configuration.
pub(in crate::kafka) type Settings = BTreeMap<String, String>;

pub(super) struct Answer(pub(super) NonNull<rd::rd_kafka_event_t>);

impl Drop for Answer {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is destroyed once.
        unsafe { rd::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}

/// # Safety
/// `list` must give null, or an array whose length it writes to its argument.
pub(super) unsafe fn entries<T>(list: impl FnOnce(*mut usize) -> *mut *const T) -> Vec<*const T> {
    let mut count = 0;
    let first = list(ptr::from_mut(&mut count));
    if first.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller vouches for the array.
    unsafe { slice::from_raw_parts(first, count) }.to_vec()
}

/// # Safety
/// `error` must be null or alive.
pub(super) unsafe fn code_of(error: *const rd::rd_kafka_error_t) -> Code {
    // SAFETY: the caller vouches for the error, and null stands for none.
    unsafe { rd::rd_kafka_error_code(error) }.into()
}

pub(super) fn check(code: Code) -> Result<(), QueryError> {
    if code == Code::NoError { Ok(()) } else { Err(KafkaError::AdminOp(code).into()) }
}

/// Neither a topic's nor a group's name can hold a NUL.
pub(super) fn c_string(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}

/// # Safety
/// `string` must be null or alive.
pub(super) unsafe fn text(string: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for the string.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned())
}
