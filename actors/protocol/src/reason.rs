//! The one type that says why something was closed or refused.

use std::{borrow::Cow, fmt};

use crate::{
    DeliveryTag, Limit,
    types::{
        definitions,
        primitives::{Symbol, Value},
    },
};

/// With its condition and framing, a description this long fits the 512-byte frame that every
/// peer must accept (2.7.1).
const MAX_DESCRIPTION_BYTES: usize = 400;

/// The limit for a description whose frame also holds a delivery tag or a transaction id.
const MAX_BRIEF_DESCRIPTION_BYTES: usize = 340;

/// Leaves room for the sentence around a quoted value.
const MAX_QUOTED_CHARS: usize = 100;

/// An AMQP error condition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Condition(Cow<'static, str>);

impl Condition {
    pub const CONNECTION_FORCED: Self = Self::new("amqp:connection:forced");
    pub const DECODE_ERROR: Self = Self::new("amqp:decode-error");
    pub const DETACH_FORCED: Self = Self::new("amqp:link:detach-forced");
    pub const FRAME_SIZE_TOO_SMALL: Self = Self::new("amqp:frame-size-too-small");
    pub const FRAMING_ERROR: Self = Self::new("amqp:connection:framing-error");
    pub const HANDLE_IN_USE: Self = Self::new("amqp:session:handle-in-use");
    pub const ILLEGAL_STATE: Self = Self::new("amqp:illegal-state");
    pub const INTERNAL_ERROR: Self = Self::new("amqp:internal-error");
    pub const INVALID_FIELD: Self = Self::new("amqp:invalid-field");
    pub const MESSAGE_SIZE_EXCEEDED: Self = Self::new("amqp:link:message-size-exceeded");
    pub const NOT_ALLOWED: Self = Self::new("amqp:not-allowed");
    pub const NOT_FOUND: Self = Self::new("amqp:not-found");
    pub const NOT_IMPLEMENTED: Self = Self::new("amqp:not-implemented");
    pub const PRECONDITION_FAILED: Self = Self::new("amqp:precondition-failed");
    pub const RESOURCE_DELETED: Self = Self::new("amqp:resource-deleted");
    pub const RESOURCE_LIMIT_EXCEEDED: Self = Self::new("amqp:resource-limit-exceeded");
    pub const RESOURCE_LOCKED: Self = Self::new("amqp:resource-locked");
    pub const ROLLED_BACK: Self = Self::new("amqp:transaction:rollback");
    pub const STOLEN: Self = Self::new("amqp:link:stolen");
    pub const TRANSACTION_TIMEOUT: Self = Self::new("amqp:transaction:timeout");
    pub const TRANSFER_LIMIT_EXCEEDED: Self = Self::new("amqp:link:transfer-limit-exceeded");
    pub const UNATTACHED_HANDLE: Self = Self::new("amqp:session:unattached-handle");
    pub const UNAUTHORIZED_ACCESS: Self = Self::new("amqp:unauthorized-access");
    pub const UNKNOWN_TRANSACTION: Self = Self::new("amqp:transaction:unknown-id");
    pub const WINDOW_VIOLATION: Self = Self::new("amqp:session:window-violation");

    pub const fn new(symbol: &'static str) -> Self {
        Self(Cow::Borrowed(symbol))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The condition's symbol, or `None` if it came from a peer. Only our own conditions are few
    /// enough to be metric labels.
    pub fn ours(&self) -> Option<&'static str> {
        match self.0 {
            Cow::Borrowed(symbol) => Some(symbol),
            Cow::Owned(_) => None,
        }
    }

    /// A reason with this condition. The description is escaped and shortened, since it may hold
    /// text from a peer, a schema or a library.
    pub fn because(self, description: impl Into<String>) -> CloseReason {
        let description = shortened(escaped(&description.into()), MAX_DESCRIPTION_BYTES);
        CloseReason { condition: self, description, limit: None, delivery_tag: None }
    }
}

fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe_to_show(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

fn shortened(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes - 3));
        text.push_str("...");
    }
    text
}

/// Why a connection, session or link ended, or why a message was rejected.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CloseReason {
    pub condition: Condition,
    pub description: String,
    /// The limit that was exceeded, if that is the cause.
    pub limit: Option<Limit>,
    /// The tag of the delivery that caused the error, if any.
    pub delivery_tag: Option<Box<DeliveryTag>>,
}

impl Limit {
    /// The error for exceeding this limit. Its description names the setting.
    pub fn exceeded(self, description: impl std::fmt::Display) -> CloseReason {
        self.exceeded_fixed(format!("{description} (limits.{})", self.name()))
    }

    /// Like [`Self::exceeded`], for a fixed limit that no setting changes.
    pub fn exceeded_fixed(self, description: String) -> CloseReason {
        let condition = match self {
            Self::FrameSize => Condition::FRAMING_ERROR,
            Self::MessageSize => Condition::MESSAGE_SIZE_EXCEEDED,
            Self::LinkCredit => Condition::TRANSFER_LIMIT_EXCEEDED,
            Self::TransactionTimeout => Condition::TRANSACTION_TIMEOUT,
            _ => Condition::RESOURCE_LIMIT_EXCEEDED,
        };
        CloseReason { limit: Some(self), ..condition.because(description) }
    }
}

impl CloseReason {
    /// Names the delivery that ends a link, as a relay must (Anonymous Terminus 1.0, 2.2.2).
    pub fn for_delivery(self, tag: Option<DeliveryTag>) -> Self {
        Self { delivery_tag: tag.map(Box::new), ..self.brief() }
    }

    /// Shortens the description, so that the smallest frame also has room for a delivery tag or a
    /// transactional state.
    pub fn brief(self) -> Self {
        Self { description: shortened(self.description, MAX_BRIEF_DESCRIPTION_BYTES), ..self }
    }

    /// The reason as text for a message to the user. Our own `framing-error` is left out, because
    /// it is only a placeholder when a connection could not be made.
    pub fn summary(&self) -> String {
        match self.condition.ours().is_some() && self.condition == Condition::FRAMING_ERROR {
            true => self.description.clone(),
            false => self.to_string(),
        }
    }
}

/// The condition is escaped, because a peer may have written it.
impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", escaped(self.condition.as_str()), self.description)
    }
}

impl std::error::Error for CloseReason {}

impl From<&CloseReason> for definitions::Error {
    fn from(reason: &CloseReason) -> Self {
        let condition = Symbol::from(reason.condition.as_str());
        let condition = definitions::ErrorCondition::Custom(condition);
        let info = reason.delivery_tag.as_ref().map(|tag| {
            let tag = Value::Binary(tag.as_slice().to_vec().into());
            definitions::Fields::from_iter([(Symbol::from("delivery-tag"), tag)])
        });
        // The Event Hubs SDK for Python needs all three fields.
        Self::new(condition, Some(reason.description.clone()), Some(info.unwrap_or_default()))
    }
}

impl From<definitions::Error> for CloseReason {
    fn from(error: definitions::Error) -> Self {
        let mut symbol = match serde_amqp::to_value(&error.condition) {
            Ok(serde_amqp::Value::Symbol(symbol)) => symbol.into_inner(),
            _ => format!("{:?}", error.condition),
        };
        symbol.truncate(symbol.floor_char_boundary(MAX_QUOTED_CHARS));
        Condition(Cow::Owned(symbol)).because(error.description.unwrap_or_default())
    }
}

/// Whether `c` could control a terminal, or reorder the text that is shown around it.
pub fn is_unsafe_to_show(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A peer's text, shortened and escaped for use in a description or a log line.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
