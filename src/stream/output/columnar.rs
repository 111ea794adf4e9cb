//! Arrow IPC and Parquet, written a bounded chunk of rows at a time.

use std::io::{self, Write};

use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::ArrowError;
use parquet::{
    arrow::ArrowWriter,
    basic::Compression,
    errors::ParquetError,
    file::properties::{EnabledStatistics, WriterProperties, WriterVersion},
    schema::types::ColumnPath,
};

use super::{Encoder, Row, Schema, Sink, chunk::Chunk};
use crate::stream::schema::Column;

/// A chunk ends at whichever limit it reaches first. Both are large enough to spread the cost of a
/// chunk. With larger limits, the allocator keeps many freed buffers of odd sizes.
const CHUNK_ROWS: usize = 8192;
const CHUNK_BYTES: usize = 1024 * 1024;
/// A row group is held in memory, compressed, until it is whole.
const ROW_GROUP_BYTES: usize = 16 * 1024 * 1024;

pub(super) fn arrow_stream(sink: Sink, schema: Schema) -> io::Result<Box<dyn Encoder>> {
    let chunk = Chunk::new(schema);
    let writer = StreamWriter::try_new(sink, chunk.schema()).map_err(of_arrow)?;
    Ok(Box::new(Columnar { writer: Writer::Stream(writer), chunk }))
}

pub(super) fn arrow_file(sink: Sink, schema: Schema) -> io::Result<Box<dyn Encoder>> {
    let chunk = Chunk::new(schema);
    let writer = FileWriter::try_new(sink, chunk.schema()).map_err(of_arrow)?;
    Ok(Box::new(Columnar { writer: Writer::File(writer), chunk }))
}

pub(super) fn parquet(sink: Sink, schema: Schema) -> io::Result<Box<dyn Encoder>> {
    let path = |column: Column| ColumnPath::from(column.name());
    let properties = WriterProperties::builder()
        // Version 1 has only plain and dictionary encodings. Spark before 3.3 fails on
        // delta encodings.
        .set_writer_version(WriterVersion::PARQUET_1_0)
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        // An index of pages would be held until the file ends, and grow with the batch.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        // Values and offsets seldom repeat, and nobody filters on a range of values.
        .set_column_dictionary_enabled(path(Column::Value), false)
        .set_column_statistics_enabled(path(Column::Value), EnabledStatistics::None)
        .set_column_dictionary_enabled(path(Column::Offset), false);
    let chunk = Chunk::new(schema);
    let writer = ArrowWriter::try_new(sink, chunk.schema().clone(), Some(properties.build()));
    Ok(Box::new(Columnar { writer: Writer::Parquet(writer.map_err(of_parquet)?), chunk }))
}

enum Writer {
    Stream(StreamWriter<Sink>),
    File(FileWriter<Sink>),
    Parquet(ArrowWriter<Sink>),
}

struct Columnar {
    writer: Writer,
    chunk: Chunk,
}

impl Columnar {
    fn write_chunk(&mut self) -> io::Result<()> {
        let chunk = self.chunk.take().map_err(of_arrow)?;
        match &mut self.writer {
            Writer::Stream(writer) => writer.write(&chunk).map_err(of_arrow),
            Writer::File(writer) => writer.write(&chunk).map_err(of_arrow),
            Writer::Parquet(writer) => writer.write(&chunk).map_err(of_parquet),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.writer {
            Writer::Stream(writer) => writer.get_mut().flush(),
            Writer::File(writer) => writer.get_mut().flush(),
            Writer::Parquet(writer) => writer.inner_mut().flush(),
        }
    }
}

impl Encoder for Columnar {
    fn write(&mut self, _: u64, row: &Row<'_>) -> io::Result<()> {
        self.chunk.push(row);
        let is_full = self.chunk.rows() >= CHUNK_ROWS || self.chunk.bytes() >= CHUNK_BYTES;
        if is_full { self.write_chunk() } else { Ok(()) }
    }

    fn end_batch(&mut self) -> io::Result<()> {
        if self.chunk.rows() > 0 {
            self.write_chunk()?;
        }
        self.flush()
    }

    fn close(&mut self) -> io::Result<()> {
        match &mut self.writer {
            Writer::Stream(writer) => writer.finish().map_err(of_arrow)?,
            Writer::File(writer) => writer.finish().map_err(of_arrow)?,
            Writer::Parquet(writer) => drop(writer.finish().map_err(of_parquet)?),
        }
        self.flush()
    }
}

/// Unwraps an I/O error, so that callers can still recognise a broken pipe.
fn of_arrow(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}

fn of_parquet(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(error) => error.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}
