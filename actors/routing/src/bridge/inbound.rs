//! Turns a queue's message into a record, or says why it cannot be one.

use std::collections::HashSet;

use bytes::{BufMut, Bytes, BytesMut};
use router_protocol::{
    CloseReason, Discarded, Limit,
    encoding::{
        Malformed, Section, Sections, repair_text, scan,
        write::{self, Compound},
    },
    quoted,
};

use super::{Broker, mq, steering::fits};
use crate::{
    Addressed, BinaryKeys, Header, KeyField, Placement, Record, Topic,
    avro::Schemas,
    format::{Format, plain},
    key::{field_of, key_from, key_of},
};

/// After this many failed deliveries, we assume that rejecting a message again will not get it
/// dead-lettered. The number is twice Azure Service Bus's default.
const MAX_FAILED_DELIVERIES: i128 = 20;

/// What is done with a message that is too large for a Kafka record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Oversize {
    Reject,
    Discard,
    Stop,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Intake {
    Record(Addressed),
    /// The message is too large. The text gives its id and size.
    Oversize(String),
    /// Like `Oversize`, but the broker has redelivered the message after many rejections.
    RejectedInVain(String),
    Unreadable(String),
    /// The message does not fit its topic's schema.
    Misfit {
        reason: CloseReason,
        was_rejected_in_vain: bool,
    },
}

/// The settings of a bridge from a queue to a topic.
#[derive(Debug, Clone)]
pub struct Inbound {
    pub broker: &'static Broker,
    pub topic: Topic,
    pub format: Format,
    pub partition_by: Option<KeyField>,
    pub binary_keys: BinaryKeys,
    /// The annotations that become headers too. A `*` at the end of a name stands for any text.
    pub annotations_as_headers: Vec<String>,
    pub max_record_size: usize,
}

impl Inbound {
    /// Converts a message. The bridge's settings decide where the record goes: the message's `to`
    /// and its key and partition annotations are ignored.
    pub fn take(&self, message: Result<Bytes, Box<Discarded>>, schemas: &Schemas) -> Intake {
        let oversize = |head: &[u8], size: String| {
            let (message, max) = (title(head), self.max_record_size);
            let why = format!("{message} {size}, and a Kafka record may have {max}");
            match self.was_rejected_in_vain(head) {
                true => Intake::RejectedInVain(why),
                false => Intake::Oversize(why),
            }
        };
        let unreadable = |head: &[u8], why: String| {
            Intake::Unreadable(format!("{} cannot be read: {why}", title(head)))
        };
        match message {
            Ok(message) => match self.record(&message, schemas).map(|it| it.encoded(schemas)) {
                Ok(Ok(record)) => match record.wire_size() {
                    size if size > self.max_record_size => {
                        oversize(&message, format!("has {size} bytes as a record"))
                    }
                    _ => Intake::Record(Addressed {
                        topic: self.topic.clone(),
                        placement: Placement::by_key(record.key.as_deref()),
                        record,
                    }),
                },
                Ok(Err(why)) => Intake::Misfit {
                    reason: why.condition.because(format!(
                        "{}: {}",
                        title(&message),
                        why.description
                    )),
                    was_rejected_in_vain: self.was_rejected_in_vain(&message),
                },
                Err(why) => unreadable(&message, why.to_string()),
            },
            Err(lost) if lost.reason.limit == Some(Limit::MessageSize) => {
                oversize(&lost.head, format!("has {} bytes", lost.size))
            }
            Err(lost) => unreadable(&lost.head, lost.reason.description),
        }
    }

    fn was_rejected_in_vain(&self, head: &[u8]) -> bool {
        let [.., failures] = Sections::scan_head(head).header.fields::<5>();
        self.broker.resends_rejected && failures.integer() >= Some(MAX_FAILED_DELIVERIES)
    }

    fn record(&self, message: &Bytes, schemas: &Schemas) -> Result<Record, Malformed> {
        match self.record_of_valid(message, schemas) {
            Err(Malformed::NotUnicode(_)) => self.record_of_valid(&repair_text(message), schemas),
            other => other,
        }
    }

    fn record_of_valid(&self, message: &Bytes, schemas: &Schemas) -> Result<Record, Malformed> {
        let shorn = self.broker.has_endless_ttl.then(|| without_endless_ttl(message)).flatten();
        let message = shorn.as_ref().unwrap_or(message);
        let sections = Sections::scan(message)?;
        let key = self.partition_by.as_ref().map(|field| self.key(message, &sections, field));
        let key = key.transpose()?.flatten();
        let mut record = Record { key, ..self.format.store(message, &sections, schemas)? };
        self.add_annotations(&mut record, &sections)?;
        Ok(record)
    }

    fn key(
        &self,
        message: &Bytes,
        sections: &Sections<'_>,
        field: &KeyField,
    ) -> Result<Option<Bytes>, Malformed> {
        if !self.broker.uses_mq_client
            || !matches!(field, KeyField::CorrelationId | KeyField::GroupId)
        {
            return key_of(message, sections, field, self.binary_keys);
        }
        // A JMS sender's id is text. It must give the same key as the same 24 bytes sent as binary.
        Ok(mq::id_of(field_of(sections, field)).map(|id| match self.binary_keys {
            BinaryKeys::Hex => hex::encode(id).into(),
            BinaryKeys::Raw => id.to_vec().into(),
        }))
    }

    /// Adds the chosen annotations as headers, unless a header of that name exists. Names without
    /// `x-` are skipped: they are reserved (3.2.10), and could clash with the stored format's
    /// headers.
    fn add_annotations(
        &self,
        record: &mut Record,
        sections: &Sections<'_>,
    ) -> Result<(), Malformed> {
        if self.annotations_as_headers.is_empty() {
            return Ok(());
        }
        let mut taken: HashSet<_> = record.headers.iter().map(|it| it.name.to_vec()).collect();
        for (name, value) in sections.annotations.pairs() {
            let Some(name) = name.text().filter(|it| it.starts_with("x-") && !it.contains('\0'))
            else {
                continue;
            };
            let is_wanted = self.annotations_as_headers.iter().any(|pattern| fits(pattern, name));
            if is_wanted && taken.insert(name.into()) {
                record
                    .headers
                    .push(Header { name: name.as_bytes(), value: plain(value)?.as_deref() });
            }
        }
        Ok(())
    }
}

/// Names a message by its id, for an error text. `head` is the start of the message.
fn title(head: &[u8]) -> String {
    let mut encoded = BytesMut::new();
    field_of(&Sections::scan_head(&repair_text(head)), &KeyField::MessageId).write_to(&mut encoded);
    let encoded = encoded.freeze();
    match scan(&encoded).and_then(|(id, _)| key_from(&encoded, id, BinaryKeys::Hex)) {
        Ok(Some(id)) => format!("message {}", quoted(&String::from_utf8_lossy(&id))),
        _ => "a message without an id".to_owned(),
    }
}

/// `message` without its ttl, if that is `u32::MAX`, which means "never". Taken literally, that ttl
/// would expire the message after 49.7 days.
fn without_endless_ttl(message: &[u8]) -> Option<Bytes> {
    let (_, rest) = scan(message).ok()?;
    let header = Sections::scan(&message[..message.len() - rest.len()]).ok()?.header;
    let [durable, priority, ttl, first_acquirer, delivery_count] = header.fields();
    (ttl.integer() == Some(u32::MAX.into())).then(|| {
        let mut out = BytesMut::with_capacity(message.len() + 16);
        let mut list = Compound::list(Section::Header.start(&mut out));
        [durable, priority].iter().for_each(|field| field.write_to(list.item()));
        write::null(list.item());
        [first_acquirer, delivery_count].iter().for_each(|field| field.write_to(list.item()));
        drop(list);
        out.put_slice(rest);
        out.freeze()
    })
}
