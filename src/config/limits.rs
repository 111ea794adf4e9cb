//! The keys under `[limits]`.

use std::time::Duration;

use bytesize::ByteSize;
use router_actors::Limits;
use router_protocol::encoding::MAX_DEPTH;

use super::{
    reader::{Entry, set},
    values::{count, duration, size},
};

/// Reads each key into the field of the same name.
macro_rules! read {
    ($table:ident into $limits:ident: $($key:ident = $parse:expr,)+) => {
        let [$($key),+] = $table.table([$(stringify!($key)),+]);
        $(set(&mut $limits.$key, $key, $parse);)+
    };
}

pub(super) fn read(table: &Entry<'_>, limits: &mut Limits) {
    let many = |text: &str| count(text, 1..=10_000_000);
    let deliveries = |text: &str| count(text, 1..=1_000_000);
    let budget = |text: &str| size(text, ByteSize::kib(64)..=ByteSize::tib(1));
    let timeout = |text: &str| duration(text, Duration::from_millis(100));
    // `usize::MAX` marks a key that the file does not set.
    let defaults = limits.clone();
    (limits.receivers, limits.consumers) = (usize::MAX, usize::MAX);
    read! { table into limits:
        connections = many,
        address_connections = many,
        handshakes = many,
        sessions = many,
        connection_sessions = |text| count(text, 1..=65_536),
        links = many,
        connection_links = many,
        session_links = many,
        receivers = |text| count(text, 0..=1_000_000),
        consumers = |text| count(text, 0..=1_000_000),
        topics = many,
        transactions = many,
        connection_transactions = many,
        transaction_producers = |text| count(text, 1..=256),
        name_length = |text| count(text, 64..=65_536),
        // 512 bytes is AMQP's `MIN-MAX-FRAME-SIZE`.
        frame_size = |text| size(text, ByteSize::b(512)..=ByteSize::mib(1)),
        message_size = |text| size(text, ByteSize::kib(1)..=ByteSize::gib(1)),
        // An attach with a filter nests four deep.
        nesting = |text| count(text, 4..=MAX_DEPTH),
        elements = |text| count(text, 64..=1_000_000_000),
        link_credit = deliveries,
        link_unsettled = deliveries,
        link_memory = budget,
        connection_memory = budget,
        transaction_memory = budget,
        memory = budget,
        handshake_timeout = timeout,
        idle_timeout = |text| match text.trim() {
            "off" => Ok(Duration::ZERO),
            _ => timeout(text).map_err(|problem| problem + ", or \"off\""),
        },
        write_timeout = timeout,
        transfer_timeout = timeout,
        transaction_timeout = timeout,
        producer_idle = timeout,
        member_linger = |text| duration(text, Duration::ZERO),
        shutdown_timeout = timeout,
    }
    // A file that raises `receivers` alone gets as many consumers, in case each has its own group.
    let receivers = Some(limits.receivers).filter(|&it| it != usize::MAX);
    limits.receivers = receivers.unwrap_or(defaults.receivers);
    if limits.consumers == usize::MAX {
        limits.consumers = defaults.consumers.max(receivers.unwrap_or(0));
    }
}
