//! A Kafka record, apart from any client library.

use bytes::Bytes;

use crate::TopicPartition;

/// About what a record costs in memory beside its content, here and in the Kafka client.
const RECORD_OVERHEAD: usize = 256;
const HEADER_OVERHEAD: usize = size_of::<Header>();

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub name: Bytes,
    pub value: Option<Bytes>,
}

impl Header {
    pub fn new(name: &'static str, value: impl Into<Bytes>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }
}

impl Record {
    /// The value of the last header of this name, as Kafka's own clients choose it.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|header| header.name == name)?.value.as_deref()
    }

    /// What holding this record counts against a budget, in bytes.
    pub fn weight(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let header = |header: &Header| HEADER_OVERHEAD + header.name.len() + length(&header.value);
        let headers: usize = self.headers.iter().map(header).sum();
        RECORD_OVERHEAD + length(&self.key) + length(&self.value) + headers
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
}
