//! The largest record that the router's producer takes, key and headers included.

use std::fmt;

use router_routing::Record;

#[derive(Clone, Copy)]
pub(crate) struct RecordLimit(pub(super) usize);

impl RecordLimit {
    pub(super) const PROPERTY: &str = "message.max.bytes";
    /// librdkafka's default.
    const DEFAULT: usize = 1_000_000;

    /// `value` is that of [`Self::PROPERTY`], if it is set.
    pub(super) fn of(value: Option<&String>) -> Self {
        Self(value.and_then(|size| size.trim().parse().ok()).unwrap_or(Self::DEFAULT))
    }

    pub(crate) fn check(self, record: &Record) -> Result<(), String> {
        match record.wire_size() {
            size if size > self.0 => {
                Err(format!("a record of {size} bytes is too large for {self}"))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for RecordLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the router's kafka.{} of {}", Self::PROPERTY, self.0)
    }
}
