//! The schemas that one record needs, which the registry may not have given yet.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use bytes::Bytes;
use router_protocol::{CloseReason, Condition};
use serde_json::value::{RawValue, to_raw_value};

use super::{Schema, unframe};
use crate::json_text;

/// Holds the result of one schema lookup, once the registry has answered.
#[derive(Debug, Default)]
pub struct SchemaSlot {
    /// The schema, or a final error: there is no such schema, or it is not Avro.
    pub answer: OnceLock<Result<Arc<Schema>, String>>,
    /// Why the registry has not answered yet.
    pub failure: Mutex<Option<String>>,
}

/// The schemas of a record's key and value. `None` for a part that is not Avro.
#[derive(Debug, Clone, Default)]
pub struct Schemas {
    pub key: Option<Arc<SchemaSlot>>,
    pub value: Option<Arc<SchemaSlot>>,
}

impl PartialEq for Schemas {
    fn eq(&self, other: &Self) -> bool {
        let places = |it: &Self| [&it.key, &it.value].map(|slot| slot.as_ref().map(Arc::as_ptr));
        places(self) == places(other)
    }
}

impl Eq for Schemas {}

impl SchemaSlot {
    pub fn filled(answer: Result<Schema, String>) -> Arc<Self> {
        Arc::new(Self { answer: answer.map(Arc::new).into(), failure: Mutex::default() })
    }

    /// The registry's answer. Panics if there is none yet, because an error here would be mistaken
    /// for a bad record.
    fn schema(&self) -> Result<&Schema, String> {
        let answer = self.answer.get().expect("a record waits until its schemas are ready");
        answer.as_deref().map_err(String::clone)
    }

    fn decode(&self, part: &str, framed: &[u8]) -> Result<Vec<u8>, CloseReason> {
        let datum = unframe(framed).unwrap_or_default().1;
        let decoded = self.schema().and_then(|schema| {
            schema.decode(datum).map_err(|why| format!("it does not fit {schema:?}: {why}"))
        });
        decoded.map_err(|why| {
            Condition::DECODE_ERROR.because(format!("the record's {part} cannot be read: {why}"))
        })
    }

    fn encode(
        &self,
        part: &str,
        encode: impl FnOnce(&Schema) -> Result<Vec<u8>, String>,
    ) -> Result<Bytes, CloseReason> {
        let schema = self.schema().map_err(|why| Condition::PRECONDITION_FAILED.because(why))?;
        encode(schema).map(Bytes::from).map_err(|why| {
            Condition::INVALID_FIELD.because(format!("the {part} does not fit {schema:?}: {why}"))
        })
    }
}

impl Schemas {
    fn slots(&self) -> impl Iterator<Item = &SchemaSlot> {
        [&self.key, &self.value].into_iter().filter_map(Option::as_deref)
    }

    /// Whether the registry has answered for key and value. Nothing may be converted until then.
    pub fn are_ready(&self) -> bool {
        self.slots().all(|slot| slot.answer.get().is_some())
    }

    /// Why the registry has not answered, once an attempt has failed.
    pub fn failure(&self) -> Option<String> {
        let mut waiting = self.slots().filter(|slot| slot.answer.get().is_none());
        waiting.find_map(|slot| slot.failure.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// The registry's final error, if it has no usable schema for the key or the value.
    pub fn refusal(&self) -> Option<&str> {
        self.slots().find_map(|slot| slot.answer.get()?.as_ref().err().map(String::as_str))
    }

    pub fn decode_value(&self, value: &Bytes) -> Result<Bytes, CloseReason> {
        let Some(slot) = &self.value else { return Ok(value.clone()) };
        slot.decode("value", value).map(Bytes::from)
    }

    /// Decodes an Avro key to JSON text. A JSON string loses its quotes.
    pub(crate) fn decode_key(&self, key: &Bytes) -> Result<Bytes, CloseReason> {
        let Some(slot) = &self.key else { return Ok(key.clone()) };
        let json = slot.decode("key", key)?;
        Ok(serde_json::from_slice::<String>(&json).map_or(json, String::into_bytes).into())
    }

    pub fn encode_value(&self, json: Bytes) -> Result<Bytes, CloseReason> {
        let Some(slot) = &self.value else { return Ok(json) };
        slot.encode("body", |schema| schema.encode(parse(&json)?))
    }

    /// Encodes a key as a string if its schema allows that, and otherwise reads it as JSON. Failing
    /// both, the key becomes the value of a record's only field, as many connectors wrap their
    /// keys.
    pub(crate) fn encode_key(&self, key: Bytes) -> Result<Bytes, CloseReason> {
        let Some(slot) = &self.key else { return Ok(key) };
        slot.encode("key", |schema| {
            let text = str::from_utf8(&key).map_err(|_| "it is not text")?;
            let quoted = to_raw_value(text).map_err(|error| error.to_string())?;
            let as_given =
                || schema.encode(&quoted).or_else(|why| schema.encode(parse(&key).or(Err(why))?));
            let wrapped = |value: &RawValue| {
                let record = BTreeMap::from([(schema.only_field()?, value)]);
                schema.encode(&to_raw_value(&record).ok()?).ok()
            };
            as_given()
                .or_else(|why| wrapped(&quoted).or_else(|| wrapped(parse(&key).ok()?)).ok_or(why))
        })
    }
}

fn parse(json: &[u8]) -> Result<&RawValue, String> {
    json_text::parse(json).map_err(|error| format!("it is not JSON: {error}"))
}
