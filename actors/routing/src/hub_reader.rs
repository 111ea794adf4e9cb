//! What the reader of an Event Hubs SDK asks for, and the events that it gets.

use bytes::{Bytes, BytesMut};
use router_protocol::encoding::{
    Body, Kind, Malformed, Section, Sections, View,
    write::{self, Compound},
};

use crate::{Fetched, names::ANNOTATION_PREFIX};

pub(crate) const PARTITION_KEY: &str = "x-opt-partition-key";
const OFFSET: &str = "x-opt-offset";
const SEQUENCE_NUMBER: &str = "x-opt-sequence-number";
const ENQUEUED_TIME: &str = "x-opt-enqueued-time";

/// The place of `to` among a message's properties.
const TO: usize = 2;

/// The options in a reader's attach that are not part of its source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReaderOptions {
    pub owner_level: Option<i64>,
    /// Whether each event must carry the position and time of its partition's last event.
    pub tracks_last_event: bool,
}

/// The extra state of an Event Hubs reader, which is otherwise a plain subscriber of one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HubReader {
    /// Used only for permissions and owner levels. It is not a Kafka group.
    pub consumer_group: String,
    pub options: ReaderOptions,
    /// The partition's last event at the time of the attach, if the reader tracks last events.
    pub last_event: Option<LastEvent>,
}

/// The last record of a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LastEvent {
    pub offset: i64,
    pub unix_ms: i64,
}

impl LastEvent {
    pub fn of(fetched: &Fetched) -> Self {
        Self { offset: fetched.offset, unix_ms: fetched.timestamp.unwrap_or(0) }
    }

    /// Adds the event's fields to `map`. `key` writes each name: a symbol in annotations, and a
    /// string in a reply.
    pub(crate) fn write_to(self, map: &mut Compound<'_>, key: fn(&mut BytesMut, &str)) {
        key(map.item(), "last_enqueued_sequence_number");
        write::long(map.item(), self.offset);
        key(map.item(), "last_enqueued_offset");
        write::string(map.item(), &self.offset.to_string());
        key(map.item(), "last_enqueued_time_utc");
        write::timestamp(map.item(), self.unix_ms);
    }
}

/// Converts `message`, which was loaded from `fetched`, to an event. For a reader that tracks last
/// events, `last` has the partition's last event and the current time.
pub(crate) fn as_event(
    message: &[u8],
    fetched: &Fetched,
    last: Option<(LastEvent, i64)>,
) -> Result<Bytes, Malformed> {
    let (sections, mut out) = (Sections::scan(message)?, BytesMut::with_capacity(message.len()));
    let copy = |out: &mut BytesMut, section: Section, value: View<'_>| {
        if !value.is_null() {
            value.write_to(section.start(out));
        }
    };
    copy(&mut out, Section::Header, sections.header);
    if let Some((last, now_ms)) = last {
        let mut map = Compound::map(Section::DeliveryAnnotations.start(&mut out));
        last.write_to(&mut map, write::symbol);
        write::symbol(map.item(), "runtime_info_retrieval_time_utc");
        write::timestamp(map.item(), now_ms);
    }
    write_annotations(&mut out, sections.annotations, fetched);
    // Clear `to`, in which loading has put the link's address for other kinds of receiver.
    let fields = || {
        sections
            .properties
            .items()
            .enumerate()
            .map(|(at, it)| if at == TO { View::NULL } else { it })
    };
    if fields().any(|it| !it.is_null()) {
        let mut list = Compound::list(Section::Properties.start(&mut out));
        fields().for_each(|it| it.write_to(list.item()));
    }
    copy(&mut out, Section::ApplicationProperties, sections.application_properties);
    // The SDKs show a body only if it is one data section.
    match &sections.body {
        Body::Sequences(_) => sections.body.write_to(&mut out),
        Body::Value(it) if !matches!(it.kind(), Kind::String | Kind::Binary | Kind::Null) => {
            sections.body.write_to(&mut out)
        }
        _ => write::binary(Section::Data.start(&mut out), &bytes_of(&sections.body)),
    }
    copy(&mut out, Section::Footer, sections.footer);
    Ok(out.freeze())
}

fn bytes_of<'a>(body: &Body<'a>) -> std::borrow::Cow<'a, [u8]> {
    match body {
        Body::Data(only, further) if further.is_empty() => (*only).into(),
        Body::Data(first, further) => [*first, &further.concat()].concat().into(),
        Body::Value(value) => value.content().into(),
        Body::None | Body::Sequences(_) => Vec::new().into(),
    }
}

/// Writes the message annotations. A forwarded event still has its old offset, time and key
/// annotations, which are replaced.
fn write_annotations(out: &mut BytesMut, loaded: View<'_>, fetched: &Fetched) {
    let mut map = Compound::map(Section::MessageAnnotations.start(out));
    write::symbol(map.item(), OFFSET);
    write::string(map.item(), &fetched.offset.to_string());
    write::symbol(map.item(), SEQUENCE_NUMBER);
    write::long(map.item(), fetched.offset);
    write::symbol(map.item(), ENQUEUED_TIME);
    write::timestamp(map.item(), fetched.timestamp.unwrap_or(0));
    if let Some(key) = &fetched.record.key {
        write::symbol(map.item(), PARTITION_KEY);
        write::string(map.item(), &String::from_utf8_lossy(key));
    }
    let is_ours = |name: &str| {
        name.starts_with(ANNOTATION_PREFIX)
            || [OFFSET, SEQUENCE_NUMBER, ENQUEUED_TIME, PARTITION_KEY].contains(&name)
    };
    for (key, value) in loaded.pairs().filter(|(key, _)| !key.text().is_some_and(is_ours)) {
        key.write_to(map.item());
        value.write_to(map.item());
    }
}
