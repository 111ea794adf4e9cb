//! What the actors are configured with.

use std::{sync::Arc, time::Duration};

use router_protocol::{ConnectionSettings, SessionSettings};
use router_routing::{Policies, names::ErrorPrefix};

use crate::{KafkaSettings, Peer};

const MIB: usize = 1024 * 1024;

/// Larger frames save little, and each connection may buffer one.
const MAX_FRAME_SIZE: u32 = 64 * 1024;

/// More frames than one socket read can hold, so the window never slows a sender down.
const INCOMING_WINDOW: u32 = 32 * 1024;

const CHANNEL_MAX: u16 = 1023;
const HANDLE_MAX: u32 = 4095;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub kafka: KafkaSettings,
    pub policies: Arc<Policies>,
    pub limits: Limits,
    pub error_prefix: ErrorPrefix,
    /// An AMQP router to connect to, whose links are served like a client's.
    pub dial: Option<Peer>,
    /// A random one if this is `None`.
    pub container_id: Option<String>,
}

/// `docs/configuration.md` explains each of these.
#[derive(Debug, Clone)]
pub struct Limits {
    pub message_size: usize,
    pub link_credit: u32,
    pub link_unsettled: u32,
    pub link_memory: usize,
    pub connection_memory: usize,
    pub receivers: u32,
    pub memory: usize,
    pub handshake_timeout: Duration,
    /// Zero turns it off.
    pub idle_timeout: Duration,
    pub write_timeout: Duration,
    pub producer_idle: Duration,
    pub shutdown_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_size: 4 * MIB,
            link_credit: 2048,
            link_unsettled: 10_000,
            link_memory: 16 * MIB,
            connection_memory: 32 * MIB,
            receivers: 1000,
            memory: 128 * MIB,
            handshake_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
            write_timeout: Duration::from_secs(30),
            producer_idle: Duration::from_secs(60),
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

impl Settings {
    pub(crate) fn connection_settings(&self, serves_links: bool) -> ConnectionSettings {
        let random_id = || format!("amqp-kafka-router-{:016x}", fastrand::u64(..));
        ConnectionSettings {
            container_id: self.container_id.clone().unwrap_or_else(random_id),
            offers_anonymous_relay: serves_links,
            max_frame_size: MAX_FRAME_SIZE,
            channel_max: CHANNEL_MAX,
            handshake_timeout: self.limits.handshake_timeout,
            idle_timeout: Some(self.limits.idle_timeout).filter(|limit| !limit.is_zero()),
            write_timeout: self.limits.write_timeout,
            session: SessionSettings {
                handle_max: HANDLE_MAX,
                incoming_window: INCOMING_WINDOW,
                first_outgoing_id: 0,
            },
        }
    }
}
