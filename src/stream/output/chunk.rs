//! Rows, gathered as Arrow columns.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, RecordBatch, StringArray,
    builder::{
        ArrayBuilder, BinaryBuilder, Int32Builder, Int64Builder, ListBuilder, StringBuilder,
        StructBuilder, TimestampMicrosecondBuilder,
    },
};
use arrow_schema::{ArrowError, DataType, Field, Fields, SchemaRef, TimeUnit};
use router_routing::Headers;

use crate::stream::schema::{Column, Row, Schema};

const TIME_ZONE: &str = "UTC";
/// Arrow's overhead for each header: the end offsets of its name and its value.
const HEADER_BYTES: usize = 2 * size_of::<i32>();

pub(super) struct Chunk {
    schema: Schema,
    arrow_schema: SchemaRef,
    /// The size of the keys, values and headers.
    bytes: usize,
    keys: BinaryBuilder,
    values: BinaryBuilder,
    topics: StringBuilder,
    partitions: Int32Builder,
    offsets: Int64Builder,
    timestamps: TimestampMicrosecondBuilder,
    timestamp_types: Int32Builder,
    headers: ListBuilder<StructBuilder>,
}

impl Chunk {
    pub(super) fn new(schema: Schema) -> Self {
        let fields = Fields::from_iter(schema.columns().into_iter().map(field));
        Self {
            schema,
            arrow_schema: Arc::new(arrow_schema::Schema::new(fields)),
            bytes: 0,
            keys: BinaryBuilder::new(),
            values: BinaryBuilder::new(),
            topics: StringBuilder::new(),
            partitions: Int32Builder::new(),
            offsets: Int64Builder::new(),
            timestamps: TimestampMicrosecondBuilder::new().with_timezone(TIME_ZONE),
            timestamp_types: Int32Builder::new(),
            headers: ListBuilder::new(StructBuilder::from_fields(header_fields(), 0))
                .with_field(header()),
        }
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.arrow_schema
    }

    pub(super) fn rows(&self) -> usize {
        self.offsets.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, row: &Row<'_>) {
        self.bytes += row.key.map_or(0, <[u8]>::len) + row.value.map_or(0, <[u8]>::len);
        self.keys.append_option(row.key);
        self.values.append_option(row.value);
        self.topics.append_value(row.partition.topic.as_str());
        self.partitions.append_value(row.partition.index);
        self.offsets.append_value(row.offset);
        if self.schema.has_timestamp {
            self.timestamps.append_option(row.time().map(|time| time.as_microsecond()));
            self.timestamp_types.append_value(row.timestamp_type());
        }
        if self.schema.has_headers {
            self.push_headers(row.headers);
        }
    }

    /// As in Spark, a record without headers has null, and not an empty list.
    fn push_headers(&mut self, headers: &Headers) {
        let pairs = self.headers.values();
        for header in headers.iter() {
            self.bytes += HEADER_BYTES + header.name.len() + header.value.map_or(0, <[u8]>::len);
            let names = pairs.field_builder::<StringBuilder>(0).expect("as in header_fields");
            names.append_value(String::from_utf8_lossy(header.name));
            let values = pairs.field_builder::<BinaryBuilder>(1).expect("as in header_fields");
            values.append_option(header.value);
            pairs.append(true);
        }
        self.headers.append(!headers.is_empty());
    }

    /// Returns the rows as a record batch, and leaves the chunk empty.
    pub(super) fn take(&mut self) -> Result<RecordBatch, ArrowError> {
        self.bytes = 0;
        let columns = self.schema.columns().into_iter().map(|it| self.take_column(it));
        let columns = columns.collect::<Result<_, _>>()?;
        RecordBatch::try_new(self.arrow_schema.clone(), columns)
    }

    fn take_column(&mut self, column: Column) -> Result<ArrayRef, ArrowError> {
        Ok(match column {
            Column::Key => Arc::new(self.keys.finish()),
            Column::Value => Arc::new(self.values.finish()),
            Column::JsonValue => Arc::new(StringArray::try_from_binary(self.values.finish())?),
            Column::Topic => Arc::new(self.topics.finish()),
            Column::Partition => Arc::new(self.partitions.finish()),
            Column::Offset => Arc::new(self.offsets.finish()),
            Column::Timestamp => Arc::new(self.timestamps.finish()),
            Column::TimestampType => Arc::new(self.timestamp_types.finish()),
            Column::Headers => Arc::new(self.headers.finish()),
        })
    }
}

fn field(column: Column) -> Field {
    let (data_type, is_nullable) = match column {
        Column::Key | Column::Value => (DataType::Binary, true),
        Column::JsonValue => (DataType::Utf8, true),
        Column::Topic => (DataType::Utf8, false),
        Column::Partition | Column::TimestampType => (DataType::Int32, false),
        Column::Offset => (DataType::Int64, false),
        // Spark takes no other unit from a data source.
        Column::Timestamp => {
            (DataType::Timestamp(TimeUnit::Microsecond, Some(TIME_ZONE.into())), true)
        }
        Column::Headers => (DataType::List(Arc::new(header())), true),
    };
    Field::new(column.name(), data_type, is_nullable)
}

/// Parquet's specification gives a list's items this name.
fn header() -> Field {
    Field::new_struct("element", header_fields(), true)
}

fn header_fields() -> Vec<Field> {
    vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)]
}
