//! The file that says how far a query has got. Its format is promised: see `docs/stream.md`.

use std::path::Path;

use router_protocol::quoted;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Format,
    folder::{DRAFT, Folder},
    positions::Positions,
    topic_ids::Ids,
};
use crate::Error;

const FILE: &str = "checkpoint.json";
/// Version 2 lacks only `schema_options`, and version 1 `topic_ids` too. Both are still read.
const VERSION: u64 = 3;
/// The version written for a query with the default schema, so that older releases can resume it.
const DEFAULT_SCHEMA_VERSION: u64 = 2;
/// Room for a million partitions.
const MAX_BYTES: u64 = 128 * 1024 * 1024;

/// What must stay the same from one run of a query to the next.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) topics: Vec<String>,
    pub(super) format: Format,
    pub(super) to_folder: bool,
    /// The options that change the columns. Many readers cannot open a folder whose files
    /// differ in them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) schema_options: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct State {
    /// The query's random id, chosen at its first start. The output folder is marked with it too.
    pub(super) id: String,
    pub(super) query: Identity,
    pub(super) cluster: Option<String>,
    /// The ids of the topics that `from` and `until` belong to.
    #[serde(default)]
    pub(super) topic_ids: Ids,
    /// The number of the first batch that is not finished.
    pub(super) batch: u64,
    pub(super) from: Positions,
    /// Where that batch ends, once it has been planned.
    pub(super) until: Option<Positions>,
}

pub(super) struct Checkpoint(Folder);

impl Checkpoint {
    pub(super) fn lock(path: &Path) -> Result<Self, Error> {
        Folder::lock(path, "the checkpoint").map(Self)
    }

    /// `None` if the query is new.
    pub(super) fn load(&self, query: &Identity) -> Result<Option<State>, Error> {
        let Some(bytes) = self.0.read(FILE, MAX_BYTES)? else {
            return match self.0.find(|name| ![DRAFT, "lost+found"].contains(&name))? {
                Some(other) => Err(self.0.refusal(&format!(
                    "holds {} and no {FILE}: a new query needs an empty folder",
                    quoted(&other)
                ))),
                None => Ok(None),
            };
        };
        let state = decode(&bytes).map_err(|why| self.0.refusal(&why))?;
        let topics = |query: &Identity| quoted(&query.topics.join(","));
        let place = |query: &Identity| if query.to_folder { "a folder" } else { "standard output" };
        let schema = |query: &Identity| match query.schema_options.is_empty() {
            true => "the default".to_owned(),
            false => format!("that of {}", quoted(&query.schema_options.join(" and "))),
        };
        let theirs = &state.query;
        let difference = if theirs.topics != query.topics {
            format!("its topics are {}, not {}", topics(theirs), topics(query))
        } else if theirs.format != query.format {
            format!("its format is {}, not {}", theirs.format, query.format)
        } else if theirs.to_folder != query.to_folder {
            format!("it writes to {}, not to {}", place(theirs), place(query))
        } else if theirs.schema_options != query.schema_options {
            format!("its schema is {}, not {}", schema(theirs), schema(query))
        } else {
            return Ok(Some(state));
        };
        Err(self.of_another_query(&difference))
    }

    /// Refuses a checkpoint from another cluster. It compares ids, since brokers may
    /// change addresses. A checkpoint without an id passes, since an old cluster gains
    /// one when it is upgraded.
    pub(super) fn check_cluster(&self, state: &State, cluster: Option<&str>) -> Result<(), Error> {
        match state.cluster.as_deref() {
            Some(theirs) if Some(theirs) != cluster => Err(self.of_another_query(&format!(
                "it read the Kafka cluster {}, not {}",
                quoted(theirs),
                cluster.map_or("one that has no id".to_owned(), quoted)
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn save(&self, state: &State) -> Result<(), Error> {
        self.0.write(FILE, encode(state).as_bytes())
    }

    fn of_another_query(&self, difference: &str) -> Error {
        self.0.refusal(&format!("is that of a different query: {difference}"))
    }
}

fn checksum(state: &Value) -> u32 {
    crc32fast::hash(state.to_string().as_bytes())
}

fn encode(state: &State) -> String {
    let version =
        if state.query.schema_options.is_empty() { DEFAULT_SCHEMA_VERSION } else { VERSION };
    let state = json!(state);
    format!("{:#}\n", json!({ "version": version, "crc32": checksum(&state), "state": state }))
}

fn decode(bytes: &[u8]) -> Result<State, String> {
    let damaged = |why: &str| format!("is damaged: {FILE}: {}", why.escape_debug());
    let file: Value = serde_json::from_slice(bytes).map_err(|it| damaged(&it.to_string()))?;
    let field = |name: &str| file.get(name).ok_or_else(|| damaged(&format!("it has no {name}")));
    let version = match field("version")?.as_u64() {
        Some(version @ 1..=VERSION) => version,
        Some(other) => {
            return Err(format!("has version {other}, and this program reads 1 to {VERSION}"));
        }
        None => return Err(damaged("its version is not a number")),
    };
    if field("crc32")? != checksum(field("state")?) {
        return Err(damaged("its checksum is wrong"));
    }
    let state = State::deserialize(field("state")?).map_err(|it| damaged(&it.to_string()))?;
    // The checksum does not cover the version.
    if (version == VERSION) == state.query.schema_options.is_empty() {
        return Err(damaged(&format!("it is not of version {version}, as it says")));
    }
    Ok(state)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../tests/stream/checkpoint-v1.json");
    const VERSION_2: &str = include_str!("../../tests/stream/checkpoint-v2.json");
    const VERSION_3: &str = include_str!("../../tests/stream/checkpoint-v3.json");

    #[test]
    fn the_golden_files_are_written_as_they_were_read() {
        for golden in [VERSION_2, VERSION_3] {
            assert_eq!(encode(&decode(golden.as_bytes()).unwrap()), golden);
        }
    }

    #[test]
    fn no_flipped_bit_and_no_cut_goes_unnoticed() {
        for golden in [VERSION_1, VERSION_2, VERSION_3] {
            let whole = golden.as_bytes().trim_ascii_end();
            assert_eq!(decode(whole).unwrap().batch, 7);
            for index in 0..whole.len() {
                assert!(decode(&whole[..index]).is_err(), "cut at {index}");
                for bit in 0..8 {
                    let mut bytes = whole.to_vec();
                    bytes[index] ^= 1 << bit;
                    assert!(decode(&bytes).is_err(), "bit {bit} of byte {index}");
                }
            }
        }
    }
}
