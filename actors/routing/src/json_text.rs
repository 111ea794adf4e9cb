//! Looks into the JSON that senders write, and leaves its numbers as they were written.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Parses JSON, skipping the byte-order mark that .NET's writers put first.
pub(crate) fn parse(json: &[u8]) -> serde_json::Result<&RawValue> {
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
}

/// The members of an object, or `None` for any other JSON.
pub(crate) fn members(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// The items of an array, or `None` for any other JSON.
pub(crate) fn items(json: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// The text of a string, or `None` for any other JSON.
pub(crate) fn string(json: &RawValue) -> Option<String> {
    serde_json::from_str(json.get()).ok()
}

/// The value that a JSON pointer names (RFC 6901).
pub(crate) fn pointed_at<'a>(json: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(json, |parent, step| match members(parent) {
        Some(members) => members.get(&step.replace("~1", "/").replace("~0", "~")).copied(),
        None => items(parent)?.get(step.parse::<usize>().ok()?).copied(),
    })
}
