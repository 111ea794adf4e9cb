//! A consumer's group metadata (member id and generation), in librdkafka's form and in ours.

use std::{
    ffi::{CStr, c_char},
    ptr, thread,
    time::{Duration, Instant},
};

use rdkafka::{
    bindings as rd,
    consumer::{BaseConsumer, Consumer as _},
};

use super::{Queries, consumer::Callbacks};
use crate::messages::GroupMembership;

/// How long after it subscribed a consumer may put off closing, to hear from its group.
const JOIN_PATIENCE: Duration = Duration::from_secs(2);
const JOIN_POLL: Duration = Duration::from_millis(5);

/// librdkafka's group metadata. The pointer is null only for a client that has no group.
pub(super) struct NativeMembership(*mut rd::rd_kafka_consumer_group_metadata_t);

impl NativeMembership {
    pub(super) fn new(of: &GroupMembership) -> Self {
        let instance_id = of.instance_id.as_deref().map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: the strings outlive the call, which copies them.
        Self(unsafe {
            rd::rd_kafka_consumer_group_metadata_new_with_genid(
                of.group.as_ptr(),
                of.generation,
                of.member_id.as_ptr(),
                instance_id,
            )
        })
    }

    pub(super) fn as_ptr(&self) -> *const rd::rd_kafka_consumer_group_metadata_t {
        self.0
    }
}

impl Drop for NativeMembership {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the copy is ours.
            unsafe { rd::rd_kafka_consumer_group_metadata_destroy(self.0) }
        }
    }
}

pub(super) fn membership_of(client: &BaseConsumer<Callbacks>) -> Option<GroupMembership> {
    // SAFETY: the client is alive, and the strings are read while the copy that holds them is.
    unsafe {
        let copy =
            NativeMembership(rd::rd_kafka_consumer_group_metadata(client.client().native_ptr()));
        let native = Some(copy.as_ptr()).filter(|it| !it.is_null())?;
        let text = |it: *const c_char| (!it.is_null()).then(|| CStr::from_ptr(it).to_owned());
        Some(GroupMembership {
            group: text(rd::rd_kafka_consumer_group_metadata_group_id(native))?,
            generation: rd::rd_kafka_consumer_group_metadata_generation_id(native),
            member_id: text(rd::rd_kafka_consumer_group_metadata_member_id(native))
                .unwrap_or_default(),
            instance_id: text(rd::rd_kafka_consumer_group_metadata_group_instance_id(native)),
        })
    }
}

/// Blocks until the group has answered the consumer's first request. A consumer that closed earlier
/// would not leave the group, and Kafka would hold its partitions for a session time-out.
pub(super) fn wait_until_known(
    client: &BaseConsumer<Callbacks>,
    has_consumer_protocol: bool,
    subscribed_at: Instant,
) {
    // Under the `consumer` protocol the client makes up its own id.
    let is_known = |member: GroupMembership| match has_consumer_protocol {
        true => member.generation > 0,
        false => !member.member_id.is_empty(),
    };
    while subscribed_at.elapsed() < JOIN_PATIENCE && !membership_of(client).is_some_and(is_known) {
        #[expect(clippy::disallowed_methods, reason = "a consumer closes on a thread of its own")]
        thread::sleep(JOIN_POLL);
    }
}

impl Queries {
    /// The group metadata for a transaction's offsets. `None` if the consumer should be a member
    /// and is not: Kafka would treat it as outside any group, and accept its offsets unchecked.
    pub(in crate::kafka) fn membership(&self, joins_group: bool) -> Option<GroupMembership> {
        let membership = membership_of(&self.0)?;
        let has_place = membership.generation >= 0 && !membership.member_id.is_empty();
        (!joins_group || (has_place && !self.0.assignment_lost())).then_some(membership)
    }
}
