//! The columns of a query's rows, which have the names and types of Spark's Kafka source.

use jiff::Timestamp;
use router_actors::direct::TimestampType;
use router_routing::{Headers, TopicPartition};

pub(super) const INCLUDE_TIMESTAMP: &str = "includeTimestamp";
pub(super) const INCLUDE_HEADERS: &str = "includeHeaders";
pub(super) const DECODE_AVRO: &str = "decodeAvro";

pub(super) struct Row<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) partition: &'a TopicPartition,
    pub(super) offset: i64,
    /// In milliseconds since the Unix epoch.
    pub(super) timestamp: Option<(i64, TimestampType)>,
    /// Empty unless the schema has them.
    pub(super) headers: &'a Headers,
}

impl Row<'_> {
    /// The record's time, or `None` if it has none or it is after the year 9999. A producer may
    /// write any number, and such a time would make many readers fail on the whole file.
    pub(super) fn time(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.timestamp?.0).ok()
    }

    /// The timestamp type, numbered as in Kafka's Java client.
    pub(super) fn timestamp_type(&self) -> i32 {
        match self.timestamp {
            None => -1,
            Some((_, TimestampType::CreateTime)) => 0,
            Some((_, TimestampType::LogAppendTime)) => 1,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Key,
    Value,
    /// Takes the place of `Value`.
    JsonValue,
    Topic,
    Partition,
    Offset,
    Timestamp,
    TimestampType,
    Headers,
}

impl Column {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value | Self::JsonValue => "value",
            Self::Topic => "topic",
            Self::Partition => "partition",
            Self::Offset => "offset",
            Self::Timestamp => "timestamp",
            Self::TimestampType => "timestampType",
            Self::Headers => "headers",
        }
    }

    fn spark_type(self) -> &'static str {
        match self {
            Self::Key | Self::Value => "binary",
            Self::JsonValue | Self::Topic => "string",
            Self::Partition | Self::TimestampType => "int",
            Self::Offset => "bigint",
            Self::Timestamp => "timestamp",
            Self::Headers => "array<struct<key:string,value:binary>>",
        }
    }
}

/// How the options extend or change the five columns that every query has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Schema {
    pub(super) has_timestamp: bool,
    pub(super) has_headers: bool,
    pub(super) has_json_values: bool,
}

impl Schema {
    pub(super) fn columns(self) -> Vec<Column> {
        let value = if self.has_json_values { Column::JsonValue } else { Column::Value };
        let mut columns =
            vec![Column::Key, value, Column::Topic, Column::Partition, Column::Offset];
        if self.has_timestamp {
            columns.extend([Column::Timestamp, Column::TimestampType]);
        }
        if self.has_headers {
            columns.push(Column::Headers);
        }
        columns
    }

    /// The names of the options that make the schema differ from the default.
    /// Checkpoints store them.
    pub(super) fn options(self) -> Vec<String> {
        let all = [
            (self.has_timestamp, INCLUDE_TIMESTAMP),
            (self.has_headers, INCLUDE_HEADERS),
            (self.has_json_values, DECODE_AVRO),
        ];
        all.into_iter().filter(|(is_on, _)| *is_on).map(|(_, name)| name.to_owned()).collect()
    }

    /// The schema as Spark's `StructType.simpleString` writes it.
    pub(super) fn for_spark(self) -> String {
        let field = |column: Column| format!("{}:{}", column.name(), column.spark_type());
        format!("struct<{}>", Vec::from_iter(self.columns().into_iter().map(field)).join(","))
    }
}
