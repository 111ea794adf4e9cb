//! Asks Kafka how far topics and groups have got, without being in any group.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{CStr, CString},
    ops::Range,
    ptr, slice,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{bindings as rd, consumer::Consumer as _, error::RDKafkaErrorCode as Code};
use router_routing::{Offsets, Start, Topic};

use super::{DropsAside, Properties, Queries, config, consumer::Callbacks};
use crate::{KafkaSettings, telemetry::Logs};

/// For each topic, and for all groups together. A partition without a leader costs this much.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Surveyor {
    properties: Properties,
    /// Built when it is first needed, so that a router with no receivers has no such client.
    client: Option<DropsAside<Queries>>,
}

impl Surveyor {
    pub(crate) fn new(settings: &KafkaSettings) -> Self {
        Self { properties: settings.surveyor(), client: None }
    }

    /// Blocks. Returns the topics' logs and the groups' commits, without those it could not learn.
    pub(crate) fn survey(
        &mut self,
        topics: &BTreeSet<Topic>,
        groups: &BTreeSet<String>,
    ) -> (Logs, BTreeMap<String, Offsets>) {
        if self.client.is_none() && !topics.is_empty() {
            let client = config(self.properties.clone()).create_with_context(Callbacks::default());
            self.client = client.ok().map(|client| DropsAside::new(Queries(Arc::new(client))));
        }
        let Some(kafka) = self.client.as_deref() else { return Default::default() };
        // Its queue holds only log lines and errors, which must not pile up.
        while kafka.0.poll(Duration::from_millis(1)).is_some() {}
        // Commits first, so that none is ahead of the end that it is compared with.
        let commits = commits(kafka, groups);
        let logs = topics.iter().filter_map(|topic| Some((topic.clone(), log(kafka, topic)?)));
        (logs.collect(), commits)
    }
}

fn log(kafka: &Queries, topic: &Topic) -> Option<Vec<Range<i64>>> {
    let deadline = Instant::now() + TIMEOUT;
    let count = kafka.partition_count(topic, deadline).ok()?.unwrap_or(0);
    let partitions: Vec<_> = (0..count).map(|index| topic.at(index)).collect();
    let starts = kafka.offsets_at(&partitions, Start::Earliest, deadline).ok()?;
    let ends = kafka.offsets_at(&partitions, Start::Latest, deadline).ok()?;
    partitions.iter().map(|it| Some(*starts.get(it)?..*ends.get(it)?)).collect()
}

/// rdkafka can only ask for the commits of a client's own group.
fn commits(kafka: &Queries, groups: &BTreeSet<String>) -> BTreeMap<String, Offsets> {
    let (client, mut found) = (kafka.0.client().native_ptr(), BTreeMap::new());
    let names: Vec<_> = groups.iter().filter_map(|group| CString::new(&**group).ok()).collect();
    // SAFETY: the client outlives this. librdkafka copies each request and the options. Every
    // object that is made here, and every event, is destroyed once, after its last use.
    unsafe {
        let queue = rd::rd_kafka_queue_new(client);
        let operation = rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS;
        let options = rd::rd_kafka_AdminOptions_new(client, operation);
        let timeout = TIMEOUT.as_millis() as i32;
        rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout, ptr::null_mut(), 0);
        for name in &names {
            let mut request = rd::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
            rd::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, options, queue);
            rd::rd_kafka_ListConsumerGroupOffsets_destroy(request);
        }
        // Each request ends in one event, at its time-out if not before.
        for _ in &names {
            let event = rd::rd_kafka_queue_poll(queue, 2 * timeout);
            if event.is_null() {
                break;
            }
            found.extend(read_commits(event));
            rd::rd_kafka_event_destroy(event);
        }
        rd::rd_kafka_AdminOptions_destroy(options);
        rd::rd_kafka_queue_destroy(queue);
    }
    found
}

/// # Safety
/// `event` must be alive.
unsafe fn read_commits(event: *mut rd::rd_kafka_event_t) -> Option<(String, Offsets)> {
    // SAFETY: all of these pointers belong to the event, and are checked where they may be null.
    unsafe {
        let result = rd::rd_kafka_event_ListConsumerGroupOffsets_result(event);
        if result.is_null() || Code::from(rd::rd_kafka_event_error(event)) != Code::NoError {
            return None;
        }
        let mut count = 0;
        let groups = rd::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
        let group = (count > 0).then(|| *groups)?;
        if !rd::rd_kafka_group_result_error(group).is_null() {
            return None;
        }
        let entries = match rd::rd_kafka_group_result_partitions(group).as_ref() {
            Some(list) if list.cnt > 0 => slice::from_raw_parts(list.elems, list.cnt as usize),
            _ => &[],
        };
        let offsets = entries.iter().filter(|entry| entry.offset >= 0).filter_map(|entry| {
            let topic = Topic::new(CStr::from_ptr(entry.topic).to_str().ok()?).ok()?;
            Some((topic.at(entry.partition), entry.offset))
        });
        let name = CStr::from_ptr(rd::rd_kafka_group_result_name(group)).to_string_lossy();
        Some((name.into_owned(), offsets.collect()))
    }
}
