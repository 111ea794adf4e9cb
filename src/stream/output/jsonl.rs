//! JSON Lines: an object for each record.

use std::io::{self, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use router_routing::Headers;
use serde::Serializer as _;
use serde_json::{Serializer, ser::Formatter};

use super::{Encoder, Row, Schema, Sink};
use crate::terminal::harmless;

pub(super) struct JsonLines {
    pub(super) sink: Sink,
    pub(super) schema: Schema,
}

impl JsonLines {
    /// Bytes that are not UTF-8 go under `NAME_base64`, as they do for `receive --json`.
    fn bytes(&mut self, name: &str, bytes: Option<&[u8]>) -> io::Result<()> {
        let sink = &mut self.sink;
        [b"\"", name.as_bytes()].into_iter().try_for_each(|part| sink.write_all(part))?;
        match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
            None => sink.write_all(b"\":null"),
            Some(Ok(text)) => {
                sink.write_all(b"\":")?;
                Ok(Serializer::with_formatter(sink, Harmless).serialize_str(text)?)
            }
            Some(Err(bytes)) => write!(sink, "_base64\":\"{}\"", BASE64_STANDARD.encode(bytes)),
        }
    }

    /// Writes a value that is already JSON. It has no line breaks, so only text in its
    /// strings is escaped.
    fn json_value(&mut self, json: &[u8]) -> io::Result<()> {
        self.sink.write_all(br#""value":"#)?;
        Harmless.write_string_fragment(&mut self.sink, &String::from_utf8_lossy(json))
    }

    fn timestamp(&mut self, row: &Row<'_>) -> io::Result<()> {
        match row.time() {
            Some(time) => write!(self.sink, r#","timestamp":"{time:.3}""#)?,
            None => self.sink.write_all(br#","timestamp":null"#)?,
        }
        write!(self.sink, r#","timestampType":{}"#, row.timestamp_type())
    }

    /// Writes the headers as a list, because several headers may have one name.
    fn headers(&mut self, headers: &Headers) -> io::Result<()> {
        self.sink.write_all(br#","headers":["#)?;
        for (index, header) in headers.iter().enumerate() {
            self.sink.write_all(if index == 0 { b"{" } else { b",{" })?;
            self.bytes("key", Some(String::from_utf8_lossy(header.name).as_bytes()))?;
            self.sink.write_all(b",")?;
            self.bytes("value", header.value)?;
            self.sink.write_all(b"}")?;
        }
        self.sink.write_all(b"]")
    }
}

impl Encoder for JsonLines {
    fn write(&mut self, _: u64, row: &Row<'_>) -> io::Result<()> {
        self.sink.write_all(b"{")?;
        self.bytes("key", row.key)?;
        self.sink.write_all(b",")?;
        match row.value.filter(|_| self.schema.has_json_values) {
            Some(json) => self.json_value(json)?,
            None => self.bytes("value", row.value)?,
        }
        // A topic's name has nothing to escape.
        let (topic, index, offset) = (&row.partition.topic, row.partition.index, row.offset);
        write!(self.sink, r#","topic":"{topic}","partition":{index},"offset":{offset}"#)?;
        if self.schema.has_timestamp {
            self.timestamp(row)?;
        }
        if self.schema.has_headers {
            self.headers(row.headers)?;
        }
        self.sink.write_all(b"}\n")
    }

    fn end_batch(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// Also escapes the control characters that JSON allows, since the output often reaches a terminal.
struct Harmless;

impl Formatter for Harmless {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        match text.is_ascii() && !text.contains('\x7f') {
            true => to.write_all(text.as_bytes()),
            false => to.write_all(harmless(text.as_bytes()).as_bytes()),
        }
    }
}
