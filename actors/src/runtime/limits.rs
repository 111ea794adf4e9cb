//! The limits that a router enforces, and how much its metrics cover.

use std::time::Duration;

use router_protocol::{
    ConnectionSettings, SOLE_CONNECTION, SessionSettings,
    encoding::{Bounds, MAX_DEPTH},
};

const MIB: usize = 1024 * 1024;

/// More frames than one socket read can hold, so the window never slows a sender down.
const INCOMING_WINDOW: u32 = 32 * 1024;

/// `docs/configuration.md` explains each of these.
#[derive(Debug, Clone)]
pub struct Limits {
    pub connections: usize,
    pub address_connections: usize,
    pub handshakes: usize,
    pub sessions: usize,
    pub connection_sessions: usize,
    pub links: usize,
    pub connection_links: usize,
    pub session_links: usize,
    pub receivers: usize,
    pub consumers: usize,
    pub topics: usize,
    pub transactions: usize,
    pub connection_transactions: usize,
    pub transaction_producers: usize,
    pub name_length: usize,
    pub frame_size: usize,
    pub message_size: usize,
    pub nesting: usize,
    pub elements: usize,
    pub link_credit: usize,
    pub link_unsettled: usize,
    pub link_memory: usize,
    pub connection_memory: usize,
    pub transaction_memory: usize,
    pub memory: usize,
    pub handshake_timeout: Duration,
    /// Zero turns the idle time-out off.
    pub idle_timeout: Duration,
    pub write_timeout: Duration,
    pub transfer_timeout: Duration,
    pub transaction_timeout: Duration,
    pub producer_idle: Duration,
    /// Zero turns lingering off.
    pub member_linger: Duration,
    pub shutdown_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 50_000,
            // All clients behind a load balancer have its address.
            address_connections: 20_000,
            handshakes: 10_000,
            sessions: 100_000,
            connection_sessions: 1024,
            links: 100_000,
            connection_links: 20_000,
            session_links: 4096,
            receivers: 100_000,
            consumers: 1000,
            topics: 10_000,
            transactions: 200_000,
            // A JMS session declares its next transaction while the last one commits.
            connection_transactions: 2048,
            transaction_producers: 16,
            name_length: 4096,
            // Larger frames save little, and each connection may buffer one.
            frame_size: 64 * 1024,
            message_size: 4 * MIB,
            nesting: MAX_DEPTH,
            elements: 1_000_000,
            link_credit: 10_000,
            link_unsettled: 10_000,
            link_memory: 16 * MIB,
            connection_memory: 32 * MIB,
            transaction_memory: 16 * MIB,
            memory: 128 * MIB,
            handshake_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
            write_timeout: Duration::from_secs(30),
            transfer_timeout: Duration::from_secs(120),
            transaction_timeout: Duration::from_secs(300),
            producer_idle: Duration::from_secs(60),
            member_linger: Duration::from_secs(30),
            shutdown_timeout: Duration::from_secs(25),
        }
    }
}

/// What the metrics cover. `docs/operations.md` explains each of these.
#[derive(Debug, Clone)]
pub struct Monitoring {
    pub stall_after: Duration,
    pub max_links: usize,
    pub max_groups: usize,
    pub group_retention: Duration,
}

impl Default for Monitoring {
    fn default() -> Self {
        Self {
            stall_after: Duration::from_secs(10),
            max_links: 10_000,
            max_groups: 1000,
            group_retention: Duration::from_secs(3600),
        }
    }
}

impl Limits {
    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { depth: self.nesting, elements: self.elements }
    }

    /// The settings for a connection on which the router serves links.
    pub(crate) fn connection_settings(&self) -> ConnectionSettings {
        ConnectionSettings {
            container_id: format!("amqp-kafka-router-{:016x}", fastrand::u64(..)),
            offered_capabilities: &[
                "ANONYMOUS-RELAY",
                "SHARED-SUBS",
                "DELAYED_DELIVERY",
                SOLE_CONNECTION,
            ],
            max_frame_size: self.frame_size as u32,
            bounds: self.bounds(),
            channel_max: (self.connection_sessions - 1) as u16,
            handshake_timeout: self.handshake_timeout,
            idle_timeout: Some(self.idle_timeout).filter(|limit| !limit.is_zero()),
            write_timeout: self.write_timeout,
            session: SessionSettings {
                handle_max: (self.session_links - 1) as u32,
                incoming_window: INCOMING_WINDOW,
                first_outgoing_id: 0,
            },
        }
    }
}
