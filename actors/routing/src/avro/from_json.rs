//! Reads plain JSON as a value of an Avro type, or says which field does not fit.

use std::str::FromStr;

use apache_avro::{
    Days, Decimal, Duration, Millis, Months, Schema as Type,
    schema::{DecimalSchema, InnerDecimalSchema, NamesRef, RecordSchema},
    types::Value,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bigdecimal::{BigDecimal, ToPrimitive, num_bigint::BigInt};
use jiff::{
    civil::{Date, DateTime, Time},
    fmt::temporal::Pieces,
};
use router_protocol::quoted;
use serde_json::value::{RawValue, to_raw_value};

use super::{
    EPOCH, MAX_DECIMAL_DIGITS, MAX_DECODED_BYTES, MAX_DEPTH, is_short_enough,
    library::DEFAULT_ATTRIBUTE,
};
use crate::json_text::{items, members, string};

/// How many steps an error keeps at each end of a long path, so that its text is not truncated.
const PATH_ENDS: usize = 6;

const MILLISECOND: i128 = 1_000_000;
const MICROSECOND: i128 = 1_000;

pub(super) fn read(json: &RawValue, of: &Type, names: &NamesRef<'_>) -> Result<Value, String> {
    // Each nesting level reads its text once. Only trying the branches of unions needs more.
    let effort_left = MAX_DEPTH * json.get().len() + MAX_DECODED_BYTES / 16;
    let values_left = MAX_DECODED_BYTES / size_of::<(String, Value)>();
    let mut reader = Reader { names, effort_left, values_left, is_default: false };
    reader.value(json, of, 1).map_err(|Misfit { mut path, problem, .. }| {
        if path.len() > 2 * PATH_ENDS {
            path.splice(PATH_ENDS..path.len() - PATH_ENDS, ["…".to_owned()]);
        }
        format!("${} {problem}", String::from_iter(path.into_iter().rev()))
    })
}

struct Misfit {
    /// The steps to the value, the last one first.
    path: Vec<String>,
    problem: String,
    /// Whether a limit was exceeded, so that trying other branches of a union is pointless.
    is_final: bool,
}

impl Misfit {
    fn new(problem: impl Into<String>) -> Self {
        Self { path: Vec::new(), problem: problem.into(), is_final: false }
    }

    fn of_type(json: &RawValue, wanted: &str) -> Self {
        // The value itself is left out, since the reason goes to the log too.
        let found = match json.get().as_bytes()[0] {
            b'{' => "this object",
            b'[' => "an array",
            b'"' => "this string",
            b't' | b'f' => "a boolean",
            b'n' => "null",
            _ => "this number",
        };
        Self::new(format!("must be {wanted}, not {found}"))
    }

    fn under(mut self, name: &str) -> Self {
        let is_plain = name.len() < 64 && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        self.path.push(if is_plain { format!(".{name}") } else { format!("[{}]", quoted(name)) });
        self
    }
}

struct Reader<'a> {
    names: &'a NamesRef<'a>,
    /// How many more bytes of JSON may be read. Without this limit, unions of records within unions
    /// would take exponential time.
    effort_left: usize,
    values_left: usize,
    /// Whether the JSON is a field's default, which writes bytes as code points.
    is_default: bool,
}

impl Reader<'_> {
    fn value(&mut self, json: &RawValue, of: &Type, depth: usize) -> Result<Value, Misfit> {
        self.spend(json, depth)?;
        let misfit = || Misfit::of_type(json, &describe(of));
        match of {
            Type::Ref { name } => {
                self.value(json, self.names.get(name).ok_or_else(misfit)?, depth + 1)
            }
            Type::Union(union) => self.union(json, union.variants(), depth),
            Type::Record(record) => self.record(json, record, depth),
            Type::Array(array) => {
                let all = items(json).ok_or_else(misfit)?.into_iter().enumerate();
                let item = |(index, item)| {
                    self.value(item, &array.items, depth + 1).map_err(|mut misfit| {
                        misfit.path.push(format!("[{index}]"));
                        misfit
                    })
                };
                all.map(item).collect::<Result<_, _>>().map(Value::Array)
            }
            Type::Map(map) => {
                let entry = |(key, value): (String, _)| {
                    let value = self.value(value, &map.types, depth + 1);
                    Ok((key.clone(), value.map_err(|it| it.under(&key))?))
                };
                let all = members(json).ok_or_else(misfit)?.into_iter();
                all.map(entry).collect::<Result<_, _>>().map(Value::Map)
            }
            _ => self.simple(json, of).ok_or_else(misfit),
        }
    }

    fn spend(&mut self, json: &RawValue, depth: usize) -> Result<(), Misfit> {
        let left =
            (self.effort_left.checked_sub(json.get().len()), self.values_left.checked_sub(1));
        let problem = match left {
            _ if depth > MAX_DEPTH => format!("nests more than {MAX_DEPTH} deep"),
            (Some(effort), Some(values)) => {
                (self.effort_left, self.values_left) = (effort, values);
                return Ok(());
            }
            _ => "is beyond the limit on the values of one message".to_owned(),
        };
        Err(Misfit { is_final: true, ..Misfit::new(problem) })
    }

    /// Reads `json` as the first branch that fits. Branches that would round a number or read a
    /// string as base64 are tried last.
    fn union(&mut self, json: &RawValue, branches: &[Type], depth: usize) -> Result<Value, Misfit> {
        let mut order = Vec::from_iter(branches.iter().zip(0..));
        order.sort_by_key(|(branch, _)| match branch {
            Type::Float => 2,
            Type::Double | Type::Bytes | Type::Fixed(_) => 1,
            _ => 0,
        });
        let mut nearest: Option<Misfit> = None;
        for (branch, index) in order {
            match self.value(json, branch, depth + 1) {
                Ok(value) => return Ok(Value::Union(index, Box::new(value))),
                Err(misfit) if misfit.is_final => return Err(misfit),
                Err(misfit)
                    if misfit.path.len() > nearest.as_ref().map_or(0, |it| it.path.len()) =>
                {
                    nearest = Some(misfit);
                }
                Err(_) => {}
            }
        }
        Err(nearest.unwrap_or_else(|| Misfit::of_type(json, &describe_all(branches))))
    }

    fn record(
        &mut self,
        json: &RawValue,
        of: &RecordSchema,
        depth: usize,
    ) -> Result<Value, Misfit> {
        let given = members(json).ok_or_else(|| Misfit::of_type(json, "an object"))?;
        // An unknown member is an error, because skipping it would lose data silently.
        if let Some(name) = given.keys().find(|it| !of.lookup.contains_key(*it)) {
            return Err(Misfit::new(format!("is not a field of {}", of.name)).under(name));
        }
        let mut fields = Vec::with_capacity(of.fields.len());
        for field in &of.fields {
            let value = match given.get(&field.name) {
                Some(json) => self.value(json, &field.schema, depth + 1),
                None => {
                    let default = field.custom_attributes.get(DEFAULT_ATTRIBUTE);
                    self.absent(default, &field.schema, depth + 1)
                }
            };
            fields.push((field.name.clone(), value.map_err(|it| it.under(&field.name))?));
        }
        Ok(Value::Record(fields))
    }

    /// The value of a field that the JSON omits: its default, or else null if its type allows that.
    fn absent(
        &mut self,
        default: Option<&serde_json::Value>,
        of: &Type,
        depth: usize,
    ) -> Result<Value, Misfit> {
        let json = to_raw_value(&default).map_err(|error| Misfit::new(error.to_string()))?;
        let was_default = std::mem::replace(&mut self.is_default, true);
        let value = self.value(&json, of, depth);
        self.is_default = was_default;
        value.map_err(|misfit| if misfit.is_final { misfit } else { Misfit::new("is missing") })
    }

    fn simple(&self, json: &RawValue, of: &Type) -> Option<Value> {
        let literal = json.get();
        let utc = |text: &str| {
            let pieces = Pieces::parse(text).ok()?;
            let offset = pieces.to_numeric_offset()?.duration_since(jiff::tz::Offset::UTC);
            Some(nanoseconds_at(pieces.date().to_datetime(pieces.time()?)) - offset.as_nanos())
        };
        let local = |text: &str| text.parse().ok().map(nanoseconds_at);
        let of_day = |text: &str| {
            Some(text.parse::<Time>().ok()?.duration_since(Time::midnight()).as_nanos())
        };
        Some(match of {
            Type::Null if literal == "null" => Value::Null,
            Type::Boolean => Value::Boolean(literal.parse().ok()?),
            Type::Int => Value::Int(integer(json)?),
            Type::Long => Value::Long(integer(json)?),
            Type::Float => Value::Float(float(json, f32::is_finite)?),
            Type::Double => Value::Double(float(json, f64::is_finite)?),
            Type::String => Value::String(string(json)?),
            Type::Bytes => Value::Bytes(self.bytes(json)?),
            Type::Fixed(fixed) => {
                Value::Fixed(fixed.size, self.bytes(json).filter(|it| it.len() == fixed.size)?)
            }
            Type::Enum(choices) => {
                let symbol = string(json)?;
                Value::Enum(choices.symbols.iter().position(|it| *it == symbol)? as u32, symbol)
            }
            Type::Uuid(_) => Value::Uuid(string(json)?.parse().ok()?),
            Type::Decimal(decimal) => {
                Value::Decimal(Decimal::new(self.unscaled(json, decimal)?).ok()?)
            }
            Type::BigDecimal => Value::BigDecimal(decimal(json)?),
            Type::Date => {
                let midnight = |text: &str| Some(nanoseconds_at(text.parse::<Date>().ok()?.into()));
                Value::Date(count(json, 86_400_000 * MILLISECOND, midnight)?)
            }
            Type::TimeMillis => Value::TimeMillis(count(json, MILLISECOND, of_day)?),
            Type::TimeMicros => Value::TimeMicros(count(json, MICROSECOND, of_day)?),
            Type::TimestampMillis => Value::TimestampMillis(count(json, MILLISECOND, utc)?),
            Type::TimestampMicros => Value::TimestampMicros(count(json, MICROSECOND, utc)?),
            Type::TimestampNanos => Value::TimestampNanos(count(json, 1, utc)?),
            Type::LocalTimestampMillis => {
                Value::LocalTimestampMillis(count(json, MILLISECOND, local)?)
            }
            Type::LocalTimestampMicros => {
                Value::LocalTimestampMicros(count(json, MICROSECOND, local)?)
            }
            Type::LocalTimestampNanos => Value::LocalTimestampNanos(count(json, 1, local)?),
            Type::Duration(_) => {
                let parts = members(json).filter(|it| it.len() == 3)?;
                let part = |name: &str| parts.get(name)?.get().parse().ok();
                let (months, days) = (Months::new(part("months")?), Days::new(part("days")?));
                Value::Duration(Duration::new(months, days, Millis::new(part("milliseconds")?)))
            }
            _ => return None,
        })
    }

    fn bytes(&self, json: &RawValue) -> Option<Vec<u8>> {
        match self.is_default {
            true => string(json)?.chars().map(|it| it.try_into().ok()).collect(),
            false => BASE64_STANDARD.decode(string(json)?).ok(),
        }
    }

    /// The bytes of a decimal that fits its type with no rounding.
    fn unscaled(&self, json: &RawValue, of: &DecimalSchema) -> Option<Vec<u8>> {
        let scale = i64::try_from(of.scale).ok().filter(|&it| it <= MAX_DECIMAL_DIGITS as i64)?;
        let scaled = if self.is_default && json.get().starts_with('"') {
            BigDecimal::new(BigInt::from_signed_bytes_be(&self.bytes(json)?), scale)
        } else {
            let number = decimal(json)?;
            Some(number.with_scale(scale))
                .filter(|it| *it == number && it.digits() <= of.precision.get() as u64)?
        };
        let scaled = Some(scaled).filter(is_short_enough)?;
        let bytes = scaled.into_bigint_and_scale().0.to_signed_bytes_be();
        match &of.inner {
            InnerDecimalSchema::Fixed(fixed) if bytes.len() > fixed.size => None,
            _ => Some(bytes),
        }
    }
}

/// Reads a number that is finite in `T`, or a string such as `"NaN"` or `"Infinity"`.
fn float<T: FromStr + Copy>(json: &RawValue, is_finite: fn(T) -> bool) -> Option<T> {
    match string(json) {
        Some(name) if name.contains(|c: char| c.is_ascii_digit()) => None,
        Some(name) => name.parse().ok(),
        None => json.get().parse().ok().filter(|&it| is_finite(it)),
    }
}

/// Reads a decimal from a JSON number or string.
fn decimal(json: &RawValue) -> Option<BigDecimal> {
    let text = string(json).unwrap_or_else(|| json.get().to_owned());
    let number: BigDecimal =
        Some(text).filter(|it| it.len() as u64 <= MAX_DECIMAL_DIGITS)?.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DECIMAL_DIGITS).then_some(number)
}

/// Reads a time as a whole number of `unit`s, from a number or from text. Text is rounded down.
fn count<T: TryFrom<i128>>(
    json: &RawValue,
    unit: i128,
    nanoseconds_in: impl Fn(&str) -> Option<i128>,
) -> Option<T> {
    let count = match string(json) {
        Some(text) => nanoseconds_in(&text)?.div_euclid(unit),
        None => json.get().parse().ok()?,
    };
    count.try_into().ok()
}

fn nanoseconds_at(time: DateTime) -> i128 {
    time.duration_since(EPOCH).as_nanos()
}

/// Reads a whole number, also in the forms `1.0` and `1e3` that some JSON writers use.
fn integer<T: TryFrom<i128>>(json: &RawValue) -> Option<T> {
    let is_number = !json.get().starts_with('"');
    let spelt_otherwise = || decimal(json).filter(|it| is_number && it.is_integer())?.to_i128();
    json.get().parse().ok().or_else(spelt_otherwise)?.try_into().ok()
}

fn describe_all(branches: &[Type]) -> String {
    Vec::from_iter(branches.iter().map(describe)).join(" or ")
}

fn describe(of: &Type) -> String {
    match of {
        Type::Null => "null".into(),
        Type::Boolean => "true or false".into(),
        Type::Int => "a 32-bit integer".into(),
        Type::Long => "a 64-bit integer".into(),
        Type::Float => "a float".into(),
        Type::Double => "a double".into(),
        Type::String => "a string".into(),
        Type::Bytes => "bytes in base64".into(),
        Type::Fixed(fixed) => format!("{} bytes in base64", fixed.size),
        Type::Enum(choices) => format!("a symbol of {}", choices.name),
        Type::Array(_) => "an array".into(),
        Type::Map(_) | Type::Record(_) => "an object".into(),
        Type::Union(union) => describe_all(union.variants()),
        Type::Ref { name } => format!("of type {name}"),
        Type::Uuid(_) => "a UUID".into(),
        Type::Decimal(DecimalSchema { precision, scale, .. }) => {
            let digits = MAX_DECIMAL_DIGITS.min(precision.get() as u64);
            format!("a decimal of at most {digits} digits, {scale} of them after the point")
        }
        Type::BigDecimal => "a decimal".into(),
        Type::Date => "a date such as 2030-01-31".into(),
        Type::TimeMillis | Type::TimeMicros => "a time such as 09:30:00".into(),
        Type::TimestampMillis | Type::TimestampMicros | Type::TimestampNanos => {
            "a time such as 2030-01-31T09:30:00Z".into()
        }
        Type::LocalTimestampMillis | Type::LocalTimestampMicros | Type::LocalTimestampNanos => {
            "a local time such as 2030-01-31T09:30:00".into()
        }
        Type::Duration(_) => "an object with months, days and milliseconds".into(),
    }
}
