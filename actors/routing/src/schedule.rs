//! Delayed messages, as they wait in the router's schedule. This is a stored format.
//!
//! Each partition of the schedule is a level, in which every record waits equally long. So a
//! level's records are due in offset order, and only the first needs watching. A message goes to
//! the longest level whose wait ends before the message is due, and then to shorter ones, until it
//! is nearly due.

use bytes::{Bytes, BytesMut};
use router_protocol::{
    CloseReason, Condition,
    encoding::{
        Kind, View, scan,
        write::{self, Compound},
    },
};

use crate::{
    Addressed, Header, OwnTopic, Placement, Record, Topic, TopicPartition,
    own_topic::SCHEDULE_LEVELS,
};

const VERSION: u32 = 1;

const MAX_DELAY_DAYS: i64 = 366;
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// The wait of level 1. Level 0 has no wait, and each further level waits twice as long.
const FIRST_WAIT_MS: i64 = 500;

/// A level's wait must end at least this long, plus an eighth of the wait, before a message is due.
/// That leaves time to move the message on, even behind a burst of others.
const SLACK_MS: i64 = 300;

/// A delayed record, with its due time and its destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delayed {
    pub due_ms: i64,
    pub partition: TopicPartition,
    pub record: Record,
}

impl Delayed {
    /// Refuses a time that is too far off.
    pub fn check_time(due_ms: i64, unix_ms: i64) -> Result<(), CloseReason> {
        match due_ms.saturating_sub(unix_ms) <= MAX_DELAY_DAYS * DAY_MS {
            true => Ok(()),
            false => Err(Condition::INVALID_FIELD.because(format!(
                "its x-opt-delivery-time is more than {MAX_DELAY_DAYS} days away, which is the longest delay"
            ))),
        }
    }

    /// Whether no level is short enough for the time that is left.
    pub fn is_nearly_due(&self, unix_ms: i64) -> bool {
        level_for(self.due_ms.saturating_sub(unix_ms)) == 0
    }

    /// Wraps the record for the schedule, in the longest level whose wait ends before `by_ms`.
    pub fn wait(&self, by_ms: i64, unix_ms: i64) -> Addressed {
        let level = level_for(by_ms.saturating_sub(unix_ms));
        let mut value = BytesMut::with_capacity(self.record.wire_size() + 320);
        let mut fields = Compound::list(&mut value);
        write::uint(fields.item(), VERSION);
        write::long(fields.item(), unix_ms + wait_of(level));
        write::long(fields.item(), self.due_ms);
        write::string(fields.item(), self.partition.topic.as_str());
        write::int(fields.item(), self.partition.index);
        let headers = self.record.headers.iter().flat_map(|it| [Some(it.name), it.value]);
        for part in
            [self.record.key.as_deref(), self.record.value.as_deref()].into_iter().chain(headers)
        {
            match part {
                Some(bytes) => write::binary(fields.item(), bytes),
                None => write::null(fields.item()),
            }
        }
        drop(fields);
        Addressed {
            topic: OwnTopic::Schedule.topic().clone(),
            placement: Placement::Partition(level.into()),
            record: Record { value: Some(value.freeze()), ..Record::default() },
        }
    }

    /// Reads the value of a record of the schedule. `None` if it is not of this version.
    pub fn read(value: &Bytes) -> Option<Self> {
        let list = list_in(value)?;
        let [_, _, due_ms, topic, index, key, body] = list.fields();
        let bytes = |it| content(it).map(|it| value.slice_ref(it));
        let parts = Vec::from_iter(list.items().skip(7).map(content));
        let headers =
            parts.chunks(2).map(|pair| Some(Header { name: pair[0]?, value: *pair.get(1)? }));
        Some(Self {
            due_ms: due_ms.integer()?.try_into().ok()?,
            partition: Topic::new(topic.text()?).ok()?.at(index.integer()?.try_into().ok()?),
            record: Record {
                key: bytes(key),
                value: bytes(body),
                headers: headers.collect::<Option<_>>()?,
            },
        })
    }

    /// When a record of the schedule has waited long enough in its level.
    pub(crate) fn end_of_wait(record: &Record) -> Option<i64> {
        let [_, until] = list_in(record.value.as_deref()?)?.fields();
        until.integer()?.try_into().ok()
    }
}

fn list_in(value: &[u8]) -> Option<View<'_>> {
    let (list, _) = scan(value).ok().filter(|(it, _)| it.kind() == Kind::List)?;
    (list.items().next()?.integer() == Some(VERSION.into())).then_some(list)
}

fn wait_of(level: i32) -> i64 {
    if level == 0 { 0 } else { FIRST_WAIT_MS << (level - 1) }
}

fn level_for(left_ms: i64) -> i32 {
    (1..SCHEDULE_LEVELS).rfind(|&level| wait_of(level) * 9 / 8 + SLACK_MS <= left_ms).unwrap_or(0)
}

fn content(field: View<'_>) -> Option<&[u8]> {
    (!field.is_null()).then(|| field.content())
}
