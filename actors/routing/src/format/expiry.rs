//! When a stored message expires. Its time in Kafka counts against its time to live (3.2.1).

use router_protocol::encoding::{Kind, Sections, View};

use crate::Fetched;

/// A message's two expiry fields. For both, clients take 0 to mean "never".
#[derive(Debug, Default)]
pub(super) struct Expiry {
    pub(super) ttl_ms: Option<u32>,
    /// Its `absolute-expiry-time`, in Unix milliseconds.
    pub(super) time: Option<i64>,
}

impl Expiry {
    pub(super) fn of(message: &Sections<'_>) -> Self {
        let ([.., ttl], [.., time]) =
            (message.header.fields::<3>(), message.properties.fields::<9>());
        Self { ttl_ms: ttl_in(ttl), time: time.timestamp() }
    }

    pub(super) fn has_passed(&self, fetched: &Fetched, unix_ms: i64) -> bool {
        self.ttl_ms.is_some_and(|ttl| ttl > 0 && ttl <= age_ms(fetched, unix_ms))
            || self.time.is_some_and(|time| time > 0 && time <= unix_ms)
    }
}

/// The value of a header's `ttl` field, if it has the standard's type.
pub(super) fn ttl_in(field: View<'_>) -> Option<u32> {
    let is_uint = field.kind() == Kind::Uint && !field.is_described();
    field.integer().filter(|_| is_uint)?.try_into().ok()
}

/// The time to live that is left at `unix_ms`. An expired ttl becomes 1 ms, so that the receiver
/// handles the message like any other that expires.
pub(super) fn ttl_left(ttl_ms: u32, fetched: &Fetched, unix_ms: i64) -> u32 {
    match ttl_ms {
        0 => 0,
        _ => ttl_ms.saturating_sub(age_ms(fetched, unix_ms)).max(1),
    }
}

/// The record's age. It is 0 if the timestamp is missing, or ahead of our clock.
fn age_ms(fetched: &Fetched, unix_ms: i64) -> u32 {
    let age = fetched.timestamp.map_or(0, |written| unix_ms.saturating_sub(written).max(0));
    age.try_into().unwrap_or(u32::MAX)
}
