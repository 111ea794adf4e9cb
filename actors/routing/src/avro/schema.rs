//! A schema from the registry, with those that it refers to.

use std::fmt;

use apache_avro::{
    Error, Schema as Type, error::Details, reader::datum::GenericDatumReader,
    schema::ResolvedSchema, types::Value, writer::datum::GenericDatumWriter,
};
use serde_json::{json, value::RawValue};

use super::{
    MAX_DEPTH, from_json,
    library::{configure, relax},
    to_json,
};

pub struct Schema {
    id: u32,
    parsed: Parsed,
}

self_cell::self_cell!(
    struct Parsed {
        owner: Type,
        #[covariant]
        dependent: Codec,
    }
);

struct Codec<'a> {
    root: &'a Type,
    names: ResolvedSchema<'a>,
    reader: GenericDatumReader<'a>,
    writer: GenericDatumWriter<'a>,
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "schema {}", self.id)
    }
}

impl Schema {
    /// Parses the last of `texts`. The others are the schemas that it refers to, in dependency
    /// order.
    pub fn parse(id: u32, texts: &[String]) -> Result<Self, String> {
        configure();
        with_stack(|| Self::parse_together(texts))
            .map(|parsed| Self { id, parsed })
            .map_err(|why| format!("schema {id} is not valid Avro: {why}"))
    }

    /// Parses `texts` as the fields of one record, so that each can use the names defined before
    /// it.
    fn parse_together(texts: &[String]) -> Result<Parsed, Box<dyn std::error::Error>> {
        let mut fields = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            let mut schema = serde_json::from_str(text)?;
            relax(&mut schema);
            fields.push(json!({ "name": format!("schema{index}"), "type": schema }));
        }
        let all = Type::parse(json!({ "type": "record", "name": "_all", "fields": fields }))?;
        Parsed::try_new(all, |all| {
            let Type::Record(record) = all else { return Err("it is empty".into()) };
            let root = &record.fields.last().ok_or("it is empty")?.schema;
            let names = ResolvedSchema::new(all)?;
            let reader = GenericDatumReader::builder(root).resolved_writer_schemata(names.clone());
            // No validation is needed, because the values are built from the schema.
            let writer =
                GenericDatumWriter::builder(root).resolved_schemata(names.clone()).validate(false);
            Ok(Codec { root, names, reader: reader.build()?, writer: writer.build()? })
        })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The field's name, if the schema is a record with exactly one field.
    pub(super) fn only_field(&self) -> Option<&str> {
        let Type::Record(record) = self.parsed.borrow_dependent().root else { return None };
        let [only] = &record.fields[..] else { return None };
        Some(&only.name)
    }

    /// The JSON text for a datum without its frame.
    pub(super) fn decode(&self, mut datum: &[u8]) -> Result<Vec<u8>, String> {
        let Codec { root, names, reader, .. } = self.parsed.borrow_dependent();
        let value = match root {
            // Confluent's serializers write a top-level `bytes` datum without its length.
            Type::Bytes => Value::Bytes(std::mem::take(&mut datum).to_vec()),
            _ => with_stack(|| reader.read_value(&mut datum)).map_err(explain)?,
        };
        match datum.len() {
            0 => with_stack(|| to_json::write(value, root, names.get_names())),
            left => Err(format!("{left} bytes are left over")),
        }
    }

    /// The framed datum for a JSON value. An error has the path of the field that does not fit.
    pub(super) fn encode(&self, json: &RawValue) -> Result<Vec<u8>, String> {
        let Codec { root, names, writer, .. } = self.parsed.borrow_dependent();
        let mut framed = [&[0][..], &self.id.to_be_bytes()].concat();
        let datum_start = framed.len();
        match with_stack(|| from_json::read(json, root, names.get_names()))? {
            Value::Bytes(bare) => framed.extend(bare),
            value => {
                _ = with_stack(|| writer.write_value_ref(&mut framed, &value))
                    .map_err(|it| it.to_string())?
            }
        }
        // Defaults and field names can make a short text into a datum that is over a limit.
        self.decode(&framed[datum_start..])
            .map_err(|why| format!("no receiver could read it: {why}"))?;
        Ok(framed)
    }
}

/// Runs `recurse` with enough stack for the deepest value. In a debug build, the library uses 35 KB
/// for each level.
fn with_stack<T>(recurse: impl FnOnce() -> T) -> T {
    let needed = MAX_DEPTH * if cfg!(debug_assertions) { 80 * 1024 } else { 10 * 1024 };
    stacker::maybe_grow(needed, needed, recurse)
}

/// The text for a decoding error. The library's own text for its limits recommends function calls
/// that a user of the router cannot make.
fn explain(error: Error) -> String {
    match error.details() {
        Details::MemoryAllocation { maximum, .. } => format!("it takes more than {maximum} bytes"),
        Details::DecodeRecursionLimit { maximum } => format!("it nests more than {maximum} deep"),
        _ => error.to_string(),
    }
}
