//! Messages between a bridge's supervisor and its lease.

use router_protocol::CloseReason;

use crate::runtime::{Reply, messages};

pub(crate) enum LeaseEvent {
    /// Why no copy can be chosen yet.
    Blocked(CloseReason),
    Granted,
    Standby,
    /// This copy's assignment is revoked. No copy gets the lease until `vacated` is dropped, unless
    /// the lease is `lost` already.
    Revoked {
        vacated: Reply<Vacated>,
        lost: bool,
    },
}

/// To the lease: the bridge no longer runs here.
pub(crate) struct Vacated;

messages!(LeaseEvent, Vacated);
