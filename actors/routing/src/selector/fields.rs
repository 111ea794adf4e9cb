//! What a name in a selector stands for in an AMQP message, as Qpid JMS maps them.

use router_protocol::encoding::{Kind, Sections, View};

use super::Value;
use crate::{format::text_of, key::value_named};

const DEFAULT_PRIORITY: i32 = 4;

#[derive(Debug)]
pub(super) enum Field {
    DeliveryMode,
    Priority,
    MessageId,
    CorrelationId,
    Timestamp,
    Expiration,
    Type,
    UserId,
    GroupId,
    GroupSequence,
    Property(String),
}

impl Field {
    pub(super) fn named(name: String) -> Self {
        match name.as_str() {
            "JMSDeliveryMode" => Self::DeliveryMode,
            "JMSPriority" => Self::Priority,
            "JMSMessageID" => Self::MessageId,
            "JMSCorrelationID" => Self::CorrelationId,
            "JMSTimestamp" => Self::Timestamp,
            "JMSExpiration" => Self::Expiration,
            "JMSType" => Self::Type,
            "JMSXUserID" => Self::UserId,
            "JMSXGroupID" => Self::GroupId,
            "JMSXGroupSeq" => Self::GroupSequence,
            _ => Self::Property(name),
        }
    }

    pub(super) fn value<'a>(&self, message: &Sections<'a>) -> Value<'a> {
        let property = |index: usize| message.properties.items().nth(index).unwrap_or(View::NULL);
        let or = |view: View<'a>, default| if view.is_null() { default } else { value_of(view) };
        let [durable, priority] = message.header.fields();
        match self {
            Self::DeliveryMode if durable.boolean() == Some(true) => {
                Value::Text("PERSISTENT".into())
            }
            Self::DeliveryMode => Value::Text("NON_PERSISTENT".into()),
            Self::Priority => or(priority, Value::Int(DEFAULT_PRIORITY)),
            Self::MessageId => match property(0).text() {
                Some(id) if !id.starts_with("ID:") => {
                    Value::Text(format!("ID:AMQP_NO_PREFIX:{id}").into())
                }
                _ => id_of(property(0)),
            },
            Self::UserId => match property(1) {
                id if id.is_null() => Value::Null,
                id => Value::Text(String::from_utf8_lossy(id.content())),
            },
            Self::Type => value_of(property(3)),
            Self::CorrelationId => id_of(property(5)),
            Self::Expiration => or(property(8), Value::Long(0)),
            Self::Timestamp => or(property(9), Value::Long(0)),
            Self::GroupId => value_of(property(10)),
            Self::GroupSequence => value_of(property(11)),
            Self::Property(name) => {
                value_named(message.application_properties, name).map_or(Value::Null, value_of)
            }
        }
    }
}

fn value_of(view: View<'_>) -> Value<'_> {
    let (bytes, integer) = (view.content(), view.integer());
    let value = match view.kind() {
        Kind::Null => Some(Value::Null),
        Kind::Boolean => view.boolean().map(Value::Boolean),
        Kind::Byte | Kind::Short | Kind::Int | Kind::Ubyte | Kind::Ushort => {
            integer.and_then(|it| it.try_into().ok()).map(Value::Int)
        }
        Kind::Long | Kind::Uint | Kind::Ulong => {
            integer.map(|it| it.try_into().map_or(Value::Double(it as f64), Value::Long))
        }
        Kind::Timestamp => view.timestamp().map(Value::Long),
        Kind::Float => bytes.try_into().ok().map(|it| Value::Double(f32::from_be_bytes(it).into())),
        Kind::Double => bytes.try_into().ok().map(|it| Value::Double(f64::from_be_bytes(it))),
        _ => view.text().map(|it| Value::Text(it.into())),
    };
    value.unwrap_or(Value::Other)
}

/// JMS has only strings as ids. The other types are written with a prefix that names them.
fn id_of(id: View<'_>) -> Value<'_> {
    let text = match (id.kind(), id.integer()) {
        (Kind::Ulong, Some(number)) => format!("ID:AMQP_ULONG:{number}"),
        (Kind::Binary, _) => format!("ID:AMQP_BINARY:{}", hex::encode_upper(id.content())),
        (Kind::Uuid, _) => format!("ID:AMQP_UUID:{}", text_of(id).unwrap_or_default()),
        _ => return value_of(id),
    };
    Value::Text(text.into())
}
