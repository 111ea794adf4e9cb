//! Writes an Avro value as plain JSON: with no wrapper around a union, and logical types as text.

use apache_avro::{Schema as Type, schema::NamesRef, types::Value};
use base64::{Engine, prelude::BASE64_STANDARD};
use bigdecimal::BigDecimal;
use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
};
use serde::Serialize;

use super::{EPOCH, MAX_DECIMAL_DIGITS, is_short_enough};

/// The most JSON for one datum. A few bytes of Avro can repeat a long name or symbol many times.
const MAX_JSON_BYTES: usize = 16 * 1024 * 1024;

pub(super) fn write(value: Value, of: &Type, names: &NamesRef<'_>) -> Result<Vec<u8>, String> {
    let mut writer = Writer { out: Vec::new(), names };
    writer.value(value, of).map(|()| writer.out)
}

struct Writer<'a> {
    out: Vec<u8>,
    names: &'a NamesRef<'a>,
}

impl Writer<'_> {
    fn value(&mut self, value: Value, of: &Type) -> Result<(), String> {
        if self.out.len() > MAX_JSON_BYTES {
            return Err(format!("as JSON it has more than {MAX_JSON_BYTES} bytes"));
        }
        match (value, of) {
            (value, Type::Ref { name }) => {
                self.value(value, self.names.get(name).ok_or_else(|| format!("no type {name}"))?)
            }
            (Value::Union(index, value), Type::Union(union)) => {
                self.value(*value, &union.variants()[index as usize])
            }
            (Value::Record(fields), Type::Record(record)) => {
                let fields = fields.into_iter().zip(&record.fields);
                self.all(b"{}", fields.map(|((name, value), it)| (Some(name), value, &it.schema)))
            }
            (Value::Map(entries), Type::Map(map)) => {
                // The library loses the order of entries. Sorting makes every delivery the same.
                let mut entries = Vec::from_iter(entries);
                entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
                self.all(b"{}", entries.into_iter().map(|(key, it)| (Some(key), it, &*map.types)))
            }
            (Value::Array(items), Type::Array(array)) => {
                self.all(b"[]", items.into_iter().map(|item| (None, item, &*array.items)))
            }
            (Value::Decimal(unscaled), Type::Decimal(decimal)) => {
                self.decimal(&BigDecimal::new(unscaled.into(), decimal.scale as i64))
            }
            (value, _) => self.simple(value),
        }
    }

    fn all<'t>(
        &mut self,
        brackets: &[u8; 2],
        parts: impl Iterator<Item = (Option<String>, Value, &'t Type)>,
    ) -> Result<(), String> {
        self.out.push(brackets[0]);
        for (index, (name, value, of)) in parts.enumerate() {
            self.out.extend((index > 0).then_some(b','));
            if let Some(name) = name {
                self.put(name)?;
                self.out.push(b':');
            }
            self.value(value, of)?;
        }
        self.out.push(brackets[1]);
        Ok(())
    }

    fn simple(&mut self, value: Value) -> Result<(), String> {
        let utc = |time: DateTime| format!("{time}Z");
        let local = |time: DateTime| time.to_string();
        let (millis, micros, nanos) =
            (SignedDuration::from_millis, SignedDuration::from_micros, SignedDuration::from_nanos);
        match value {
            Value::Null => self.put(()),
            Value::Boolean(flag) => self.put(flag),
            Value::Int(number) => self.put(number),
            Value::Long(number) => self.put(number),
            Value::Float(number) if number.is_finite() => self.put(number),
            Value::Double(number) if number.is_finite() => self.put(number),
            Value::Float(number) => self.put(name_of(number.into())),
            Value::Double(number) => self.put(name_of(number)),
            Value::String(text) | Value::Enum(_, text) => self.put(text),
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => self.put(BASE64_STANDARD.encode(bytes)),
            Value::Uuid(uuid) => self.put(uuid.to_string()),
            Value::BigDecimal(number) => self.decimal(&number),
            Value::Date(days) => {
                let date = |time: DateTime| time.date().to_string();
                self.moment(days.into(), |days| SignedDuration::from_hours(days * 24), date)
            }
            Value::TimeMillis(count) => self.time_of_day(count.into(), millis),
            Value::TimeMicros(count) => self.time_of_day(count, micros),
            Value::TimestampMillis(count) => self.moment(count, millis, utc),
            Value::TimestampMicros(count) => self.moment(count, micros, utc),
            Value::TimestampNanos(count) => self.moment(count, nanos, utc),
            Value::LocalTimestampMillis(count) => self.moment(count, millis, local),
            Value::LocalTimestampMicros(count) => self.moment(count, micros, local),
            Value::LocalTimestampNanos(count) => self.moment(count, nanos, local),
            Value::Duration(it) => {
                let counts: [u32; 3] = [it.months().into(), it.days().into(), it.millis().into()];
                let [months, days, milliseconds] = counts;
                self.put(serde_json::json!({
                    "months": months, "days": days, "milliseconds": milliseconds
                }))
            }
            Value::Union(..)
            | Value::Record(_)
            | Value::Map(_)
            | Value::Array(_)
            | Value::Decimal(_) => Err("a value is not of its schema's type".to_owned()),
        }
    }

    /// Writes a decimal as a string, because most JSON parsers would round a number.
    fn decimal(&mut self, number: &BigDecimal) -> Result<(), String> {
        match is_short_enough(number) {
            true => self.put(number.to_plain_string()),
            false => Err(format!("a decimal has more than {MAX_DECIMAL_DIGITS} digits")),
        }
    }

    /// Writes the time `count` units after the Unix epoch as text, or as a number if it is outside
    /// the calendar's range.
    fn moment(
        &mut self,
        count: i64,
        units: fn(i64) -> SignedDuration,
        text: impl Fn(DateTime) -> String,
    ) -> Result<(), String> {
        match EPOCH.checked_add(units(count)) {
            Ok(time) => self.put(text(time)),
            Err(_) => self.put(count),
        }
    }

    fn time_of_day(&mut self, count: i64, units: fn(i64) -> SignedDuration) -> Result<(), String> {
        match Time::midnight().checked_add(units(count)) {
            Ok(time) => self.put(time.to_string()),
            Err(_) => self.put(count),
        }
    }

    fn put(&mut self, value: impl Serialize) -> Result<(), String> {
        serde_json::to_writer(&mut self.out, &value).map_err(|error| error.to_string())
    }
}

/// The name that Java and JavaScript parse for an infinity or NaN, which JSON cannot write as
/// numbers.
fn name_of(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
