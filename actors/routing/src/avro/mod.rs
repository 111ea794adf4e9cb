//! Avro in Confluent's framing, to and from plain JSON. `docs/native-data.md` gives the mapping.
//!
//! A framed datum is a zero byte, the id of its schema in the registry, and Avro's binary encoding.

mod from_json;
mod library;
mod schema;
mod slots;
mod to_json;

pub use self::{
    schema::Schema,
    slots::{SchemaSlot, Schemas},
};

/// What the library may allocate for one datum. Each value costs it 56 bytes or more.
const MAX_DECODED_BYTES: usize = 64 * 1024 * 1024;

/// How deep values may nest. Each union, and each use of a type by its name, is a level too.
const MAX_DEPTH: usize = 100;

/// The most digits in a decimal. Converting one takes more than linear time in its digits.
const MAX_DECIMAL_DIGITS: u64 = 1000;

/// The Unix epoch as a civil time. jiff's `Timestamp` will not do: it ends just before 9999-12-31,
/// which is often used for "never".
const EPOCH: jiff::civil::DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Whether a decimal has few enough digits to be converted. A sender may write no other, since no
/// receiver could read it.
fn is_short_enough(number: &bigdecimal::BigDecimal) -> bool {
    let (unscaled, scale) = number.as_bigint_and_scale();
    // A digit takes just under 3⅓ bits.
    (unscaled.bits() * 3 / 10).max(scale.unsigned_abs()) <= MAX_DECIMAL_DIGITS
}

/// Splits a framed key or value into its schema id and its datum.
pub fn unframe(framed: &[u8]) -> Option<(u32, &[u8])> {
    let (&[0, id @ ..], datum) = framed.split_first_chunk::<5>()? else { return None };
    Some((u32::from_be_bytes(id), datum))
}
