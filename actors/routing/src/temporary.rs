//! The addresses of temporary queues and topics.
//!
//! Their messages all pass through one Kafka topic, with the address as the key. So any copy of the
//! router can send to a temporary address, and only the copy that created it needs to know of it.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use router_protocol::{CloseReason, Condition};

use crate::DestinationKind;

const PREFIXES: [(&str, DestinationKind); 2] =
    [("temp-queue://", DestinationKind::Queue), ("temp-topic://", DestinationKind::Topic)];

/// How much of an address operators see: the prefix, the router copy's id, and six digits of the
/// secret.
const SHOWN_BYTES: usize = 13 + 16 + 1 + 6;

/// An address such as `temp-queue://COPY-SECRET`. Anyone who knows it may send to it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TemporaryAddress(Arc<str>);

/// Who owns a temporary address, as seen from one connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ownership {
    Own,
    /// Another connection owns it, perhaps on another copy of the router, where it may no longer
    /// exist.
    Foreign,
    Gone,
}

impl TemporaryAddress {
    pub fn new(kind: DestinationKind, copy: u64, secret: [u8; 16]) -> Self {
        let (prefix, _) = PREFIXES[usize::from(kind == DestinationKind::Topic)];
        Self(format!("{prefix}{copy:016x}-{}", hex::encode(secret)).into())
    }

    /// `None` for any other form of address.
    pub fn parse(address: &str) -> Option<Self> {
        PREFIXES.iter().any(|(prefix, _)| address.starts_with(prefix)).then(|| Self(address.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn key(&self) -> Bytes {
        Bytes::copy_from_slice(self.0.as_bytes())
    }

    pub fn kind(&self) -> DestinationKind {
        let (_, kind) = PREFIXES[usize::from(self.0.starts_with(PREFIXES[1].0))];
        kind
    }

    pub fn gone(&self) -> CloseReason {
        Condition::NOT_FOUND.because(format!("{self} has ended with the link that made it"))
    }

    /// The id of the copy of the router that created the address. `None` if the address has no
    /// valid id.
    pub fn copy(&self) -> Option<u64> {
        let (copy, _) = self.0.split_once("://")?.1.split_once('-')?;
        u64::from_str_radix(copy, 16).ok()
    }
}

/// Shows only the start of the address, which is not enough to send to it.
impl fmt::Display for TemporaryAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}...", self.0[..self.0.floor_char_boundary(SHOWN_BYTES)].escape_default())
    }
}
