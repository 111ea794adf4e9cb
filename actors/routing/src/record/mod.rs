//! A Kafka record, independent of any client library.

mod headers;

use bytes::Bytes;
use router_protocol::CloseReason;

pub use self::headers::{Header, Headers};
use crate::{Topic, TopicPartition, avro::Schemas};

/// About what a record costs in memory beside its content, here and in the Kafka client.
const RECORD_OVERHEAD: usize = 256;
const HEADER_OVERHEAD: usize = 64;

/// The most that Kafka's record format adds to key, value and headers.
const FRAMING_BYTES: usize = 36;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Headers,
}

impl Record {
    /// The value of the last header of this name, as Kafka's own clients choose it.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().filter(|header| header.name == name.as_bytes()).last()?.value
    }

    /// What holding this record counts against a budget, in bytes.
    pub fn weight(&self) -> usize {
        let headers = self.headers.len() * HEADER_OVERHEAD + self.headers.content_size();
        RECORD_OVERHEAD + self.key_and_value_size() + headers
    }

    /// Copies the key and value, for a record that must wait. As slices they keep a whole message
    /// or socket read in memory, which can be far more than the record's weight.
    pub fn compact(&mut self) {
        for part in [&mut self.key, &mut self.value].into_iter().flatten() {
            *part = Bytes::copy_from_slice(part);
        }
        self.headers.shrink_to_fit();
    }

    /// Its size as the Kafka client measures it against `message.max.bytes`.
    pub fn wire_size(&self) -> usize {
        FRAMING_BYTES + self.key_and_value_size() + self.headers.wire_size()
    }

    /// Turns the JSON of its key and value into Avro, where they have a schema.
    pub(crate) fn encoded(self, schemas: &Schemas) -> Result<Self, CloseReason> {
        let value = self.value.map(|it| schemas.encode_value(it)).transpose()?;
        let key = self.key.map(|it| schemas.encode_key(it)).transpose()?;
        Ok(Self { key, value, ..self })
    }

    fn key_and_value_size(&self) -> usize {
        self.key.as_ref().map_or(0, Bytes::len) + self.value.as_ref().map_or(0, Bytes::len)
    }
}

/// A record that was read from Kafka.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fetched {
    pub partition: TopicPartition,
    pub offset: i64,
    /// Milliseconds since the Unix epoch.
    pub timestamp: Option<i64>,
    pub record: Record,
    /// The schemas of the key and value, if the topic holds Avro.
    pub schemas: Schemas,
}

/// A record and its destination.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Addressed {
    pub topic: Topic,
    pub placement: Placement,
    pub record: Record,
}

/// What decides a record's partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// The partition that the sender named, which may not exist.
    Partition(i128),
    /// The hash of the record's key, or else of its `group-id`.
    Hash(u32),
    /// Any partition, chosen by the topic's `spread` setting.
    Any,
}

impl Placement {
    /// A key, even an empty one, goes where Kafka's Java client puts it.
    pub fn by_key(key: Option<&[u8]>) -> Self {
        let hash = |key| Self::Hash(murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff);
        key.map_or(Self::Any, hash)
    }
}
