//! The fields of MQ's message descriptor (`MQMD`), and the properties that stand for some of them.

use libmqm_sys::{MQBYTE24, MQCHAR, MQENC_REVERSED, MQLONG, MQMD2};
use router_protocol::encoding::{Kind, View};

/// IBM's character set id (CCSID) for UTF-8.
pub const UTF_8: MQLONG = 1208;

/// The default encoding of numbers in a body: little-endian, as on x86 and ARM.
pub(super) const USUAL_ENCODING: MQLONG = MQENC_REVERSED;

/// IBM's JMS client exposes each descriptor field as a property with this prefix.
pub(super) const FIELD_PREFIX: &str = "JMS_IBM_MQMD_";

pub(super) const NO_ID: MQBYTE24 = [0; 24];

pub(super) const TEXT_FORMAT: &str = "MQSTR";

/// The format and encoding of a message's data, as the descriptor or the preceding header gives
/// them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Content {
    /// Empty for bytes of no format.
    pub(super) format: String,
    pub(super) character_set: MQLONG,
    pub(super) encoding: MQLONG,
}

impl Content {
    pub(super) fn of(descriptor: &MQMD2) -> Self {
        Self {
            format: trimmed(&descriptor.Format),
            character_set: descriptor.CodedCharSetId,
            encoding: descriptor.Encoding,
        }
    }

    pub(super) fn describe_in(&self, descriptor: &mut MQMD2) {
        descriptor.Format = padded(&self.format);
        (descriptor.CodedCharSetId, descriptor.Encoding) = (self.character_set, self.encoding);
    }
}

/// `text` as a fixed-length MQ field: truncated, or padded with spaces.
pub fn padded<const N: usize>(text: &str) -> [MQCHAR; N] {
    let mut bytes = text.bytes();
    std::array::from_fn(|_| bytes.next().unwrap_or(b' ') as MQCHAR)
}

/// The text of a fixed-length MQ field, up to any NUL and without trailing spaces.
pub fn trimmed(field: &[MQCHAR]) -> String {
    let bytes = field.iter().map(|it| it.to_ne_bytes()[0]).take_while(|&it| it != 0);
    String::from_utf8_lossy(&Vec::from_iter(bytes)).trim_end_matches(' ').to_owned()
}

/// Whether MQ allows this name for an object whose names have at most `max_length` characters.
pub fn is_name(text: &str, max_length: usize) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '/' | '_' | '%');
    (1..=max_length).contains(&text.len()) && text.chars().all(is_legal)
}

/// The `CorrelId` or `GroupId` for an AMQP field, if that is set.
pub(crate) fn id_of(field: View<'_>) -> Option<MQBYTE24> {
    let id = match field.text() {
        Some(text) => id_of_text(text),
        None => id_of_bytes((field.kind() == Kind::Binary).then(|| field.content())?),
    };
    (id != NO_ID).then_some(id)
}

/// Converts text to an MQ id as IBM's JMS client does: `ID:` with hex digits gives the bytes, and
/// other text is truncated or padded.
pub(super) fn id_of_text(text: &str) -> MQBYTE24 {
    spelt_id(text).unwrap_or_else(|| id_of_bytes(text.as_bytes()))
}

pub(super) fn spelt_id(text: &str) -> Option<MQBYTE24> {
    hex::FromHex::from_hex(text.strip_prefix("ID:")?).ok()
}

fn id_of_bytes(bytes: &[u8]) -> MQBYTE24 {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}
