//! Converts simple AMQP values to text and back.

use bytes::BytesMut;
use router_protocol::{
    encoding::{Kind, Malformed, View, write},
    types::primitives::{Timestamp, Uuid},
};

/// The types whose values can be parsed back from their text.
pub(super) const READABLE_KINDS: [Kind; 17] = [
    Kind::Boolean,
    Kind::Ubyte,
    Kind::Ushort,
    Kind::Uint,
    Kind::Ulong,
    Kind::Byte,
    Kind::Short,
    Kind::Int,
    Kind::Long,
    Kind::Float,
    Kind::Double,
    Kind::Char,
    Kind::Timestamp,
    Kind::Uuid,
    Kind::Binary,
    Kind::String,
    Kind::Symbol,
];

/// The text of a value that is not null, binary or compound.
pub fn text_of(value: View<'_>) -> Result<String, Malformed> {
    let bytes = value.content();
    let bits = || bytes.iter().fold(0, |sum, &byte| sum << 8 | u128::from(byte));
    let text = match value.kind() {
        Kind::Boolean => value.boolean().map(|flag| flag.to_string()),
        Kind::Float => Some(format!("{:?}", f32::from_bits(bits() as u32))),
        Kind::Double => Some(format!("{:?}", f64::from_bits(bits() as u64))),
        Kind::Decimal32 => Some(decimal(bits(), 32, 8, 101)),
        Kind::Decimal64 => Some(decimal(bits(), 64, 10, 398)),
        Kind::Decimal128 => Some(decimal(bits(), 128, 14, 6176)),
        Kind::Char => value.character().map(String::from),
        Kind::Timestamp => Some(time(bits() as i64)),
        Kind::Uuid => {
            let parts = [&bytes[..4], &bytes[4..6], &bytes[6..8], &bytes[8..10], &bytes[10..]];
            Some(parts.map(hex::encode).join("-"))
        }
        Kind::String | Kind::Symbol => value.text().map(str::to_owned),
        _ => value.integer().map(|number| number.to_string()),
    };
    text.ok_or(Malformed::NotUnicode(value.kind().name()))
}

/// Parses `bytes` as a value of type `kind`, and writes it. On failure, writes nothing and returns
/// `None`.
pub(crate) fn write_parsed(out: &mut BytesMut, kind: Kind, bytes: &[u8]) -> Option<()> {
    fn parsed<T: std::str::FromStr + serde::Serialize>(out: &mut BytesMut, s: &str) -> Option<()> {
        s.parse::<T>().ok().map(|value| write::value(out, &value))
    }
    if kind == Kind::Binary {
        write::binary(out, bytes);
        return Some(());
    }
    let text = str::from_utf8(bytes).ok()?;
    match kind {
        Kind::Boolean => write::boolean(out, text.parse().ok()?),
        Kind::Ubyte => parsed::<u8>(out, text)?,
        Kind::Ushort => parsed::<u16>(out, text)?,
        Kind::Uint => parsed::<u32>(out, text)?,
        Kind::Ulong => parsed::<u64>(out, text)?,
        Kind::Byte => parsed::<i8>(out, text)?,
        Kind::Short => parsed::<i16>(out, text)?,
        Kind::Int => write::int(out, text.parse().ok()?),
        Kind::Long => write::long(out, text.parse().ok()?),
        Kind::Float => parsed::<f32>(out, text)?,
        Kind::Double => parsed::<f64>(out, text)?,
        Kind::Char => parsed::<char>(out, text)?,
        Kind::Timestamp => write::value(out, &Timestamp::from(parse_time(text)?)),
        Kind::Uuid => {
            let bytes: [u8; 16] = hex::FromHex::from_hex(text.replace('-', "")).ok()?;
            write::value(out, &Uuid::from(bytes));
        }
        Kind::String => write::string(out, text),
        Kind::Symbol if text.is_ascii() => write::symbol(out, text),
        _ => return None,
    }
    Some(())
}

/// A timestamp in RFC 3339, or as milliseconds if its year is out of range for that.
fn time(milliseconds: i64) -> String {
    const YEAR_ZERO: i64 = -62_167_219_200_000;
    match jiff::Timestamp::from_millisecond(milliseconds) {
        Ok(time) if milliseconds >= YEAR_ZERO => format!("{time:.3}"),
        _ => milliseconds.to_string(),
    }
}

pub(super) fn parse_time(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Some(text.parse::<jiff::Timestamp>().ok()?.as_millisecond()))
}

/// An IEEE 754 decimal in its binary integer encoding, as coefficient and power of ten.
fn decimal(bits: u128, width: u32, exponent_width: u32, bias: i64) -> String {
    let field = |lowest: u32, count: u32| bits >> lowest & ((1 << count) - 1);
    let sign = if field(width - 1, 1) == 1 { "-" } else { "" };
    let (coefficient_width, implied) = match field(width - 6, 5) {
        0b11111 => return "NaN".to_owned(),
        0b11110 => return format!("{sign}inf"),
        0b11000.. => (width - 3 - exponent_width, 0b100),
        _ => (width - 1 - exponent_width, 0),
    };
    let coefficient = implied << coefficient_width | field(0, coefficient_width);
    let exponent = field(coefficient_width, exponent_width) as i64 - bias;
    format!("{sign}{coefficient}e{exponent}")
}
