//! Arithmetic on the counts of AMQP, which wrap around (2.8.10).

/// How much of the peer's `allowance` (link credit or session window) is left. The peer granted it
/// at count `seen`, and our count is now `sent`. The counts wrap, and a `seen` ahead of `sent` adds
/// nothing.
pub(crate) fn remaining(allowance: u32, seen: u32, sent: u32) -> u32 {
    let in_transit = sent.wrapping_sub(seen).cast_signed().max(0);
    allowance.saturating_sub(in_transit.cast_unsigned())
}
