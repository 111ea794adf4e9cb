//! Asks Kafka about consumer groups, of either protocol. Every call here blocks.
//!
//! These calls are only for command-line commands, because librdkafka aborts the process if a
//! group's coordinator goes away at the wrong moment.

use std::{ptr, slice};

use rdkafka::{
    ClientContext,
    bindings::{self as rd, rd_kafka_admin_op_t as Request},
};
use router_routing::{CommitNote, StoredCommit, StoredCommits, Topic, TopicPartition};

use super::{
    QueryError,
    describe::{Describer, Rights, c_string, check, code_of, entries, text},
};

#[derive(Debug)]
pub struct GroupDescription {
    /// The state as Kafka names it, such as `Stable` or `Empty`. A missing group is `Dead`.
    pub state: String,
    pub members: Vec<MemberDescription>,
    pub(in crate::kafka) rights: Rights,
}

#[derive(Debug)]
pub struct MemberDescription {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

impl<C: ClientContext> Describer<'_, C> {
    /// The names of the groups that the router may describe.
    pub(in crate::kafka) fn group_names(&self) -> Result<Vec<String>, QueryError> {
        // SAFETY: the client, the options and the queue are alive.
        let answer =
            self.ask(Request::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, |options, queue| unsafe {
                rd::rd_kafka_ListConsumerGroups(self.client.native_ptr(), options, queue);
            })?;
        // SAFETY: all that is read belongs to the answer, which is alive.
        unsafe {
            let result = rd::rd_kafka_event_ListConsumerGroups_result(answer.0.as_ptr());
            // If any broker failed, its groups would be missing from the list.
            let errors = entries(|it| rd::rd_kafka_ListConsumerGroups_result_errors(result, it));
            errors.into_iter().try_for_each(|error| check(code_of(error)))?;
            let all = entries(|it| rd::rd_kafka_ListConsumerGroups_result_valid(result, it));
            let name = |entry| text(rd::rd_kafka_ConsumerGroupListing_group_id(entry));
            Ok(all.into_iter().filter_map(name).collect())
        }
    }

    pub(in crate::kafka) fn group(&self, group: &str) -> Result<GroupDescription, QueryError> {
        let (name, client) = (c_string(group), self.client.native_ptr());
        // SAFETY: the name outlives the call, which copies it.
        let answer =
            self.ask(Request::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, |options, queue| unsafe {
                rd::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, queue);
            })?;
        // SAFETY: all that is read belongs to the answer, which is alive.
        unsafe {
            let result = rd::rd_kafka_event_DescribeConsumerGroups_result(answer.0.as_ptr());
            let all = entries(|it| rd::rd_kafka_DescribeConsumerGroups_result_groups(result, it));
            let &entry = all.first().ok_or(QueryError::Unanswered)?;
            check(code_of(rd::rd_kafka_ConsumerGroupDescription_error(entry)))?;
            let member = |index| {
                let member = rd::rd_kafka_ConsumerGroupDescription_member(entry, index);
                let assignment = rd::rd_kafka_MemberDescription_assignment(member);
                let partitions = elements(rd::rd_kafka_MemberAssignment_partitions(assignment));
                MemberDescription {
                    id: text(rd::rd_kafka_MemberDescription_consumer_id(member))
                        .unwrap_or_default(),
                    client_id: text(rd::rd_kafka_MemberDescription_client_id(member))
                        .unwrap_or_default(),
                    host: text(rd::rd_kafka_MemberDescription_host(member)).unwrap_or_default(),
                    partitions: partitions.iter().filter_map(|it| partition_of(it)).collect(),
                }
            };
            let state = rd::rd_kafka_ConsumerGroupDescription_state(entry);
            let count = rd::rd_kafka_ConsumerGroupDescription_member_count(entry);
            Ok(GroupDescription {
                state: text(rd::rd_kafka_consumer_group_state_name(state)).unwrap_or_default(),
                members: (0..count).map(member).collect(),
                rights: Rights::read(|count| {
                    rd::rd_kafka_ConsumerGroupDescription_authorized_operations(entry, count)
                }),
            })
        }
    }

    /// The group's commits in all topics.
    pub(in crate::kafka) fn commits(&self, group: &str) -> Result<StoredCommits, QueryError> {
        let (name, client) = (c_string(group), self.client.native_ptr());
        // SAFETY: the name and the question outlive the calls, which copy them.
        let answer = self.ask(
            Request::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS,
            |options, queue| unsafe {
                let mut asked =
                    rd::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
                rd::rd_kafka_ListConsumerGroupOffsets(client, &mut asked, 1, options, queue);
                rd::rd_kafka_ListConsumerGroupOffsets_destroy(asked);
            },
        )?;
        let mut commits = StoredCommits::new();
        // SAFETY: all that is read belongs to the answer, which is alive.
        unsafe {
            let result = rd::rd_kafka_event_ListConsumerGroupOffsets_result(answer.0.as_ptr());
            let all = entries(|it| rd::rd_kafka_ListConsumerGroupOffsets_result_groups(result, it));
            let &entry = all.first().ok_or(QueryError::Unanswered)?;
            check(code_of(rd::rd_kafka_group_result_error(entry)))?;
            for element in elements(rd::rd_kafka_group_result_partitions(entry)) {
                check(element.err.into())?;
                let metadata = match element.metadata.is_null() {
                    true => &[][..],
                    false => slice::from_raw_parts(element.metadata.cast(), element.metadata_size),
                };
                let (metadata, offset) = (String::from_utf8_lossy(metadata), element.offset);
                let note = CommitNote::read(&metadata, element.partition, offset);
                let partition = partition_of(element).filter(|_| offset >= 0);
                commits.extend(partition.map(|it| (it, StoredCommit { offset, note })));
            }
        }
        Ok(commits)
    }
}

/// # Safety
/// `list` must be null, or live as long as the result.
unsafe fn elements<'a>(
    list: *const rd::rd_kafka_topic_partition_list_t,
) -> &'a [rd::rd_kafka_topic_partition_t] {
    // SAFETY: the caller vouches for the list, which knows its own length.
    unsafe {
        let filled = list.as_ref().filter(|it| it.cnt > 0);
        filled.map_or(&[], |it| slice::from_raw_parts(it.elems, it.cnt as usize))
    }
}

/// # Safety
/// `element` must be of a live list.
unsafe fn partition_of(element: &rd::rd_kafka_topic_partition_t) -> Option<TopicPartition> {
    // SAFETY: the name belongs to the list.
    let name = unsafe { text(element.topic) }?;
    Some(Topic::new(&name).ok()?.at(element.partition))
}
