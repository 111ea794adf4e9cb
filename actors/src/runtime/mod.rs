//! What every actor is built with: exit guards, the restart policy, budgets, quotas and settings.

mod bridge;
mod budget;
pub(crate) mod fault;
mod lifecycle;
mod limits;
mod peer;
mod quota;
mod reply;
mod restarts;
mod schema_registry;
mod service;
mod tls;
mod totals;
mod wake_timer;
mod web;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::{
    bridge::{Bridge, Direction},
    limits::{Limits, Monitoring},
    peer::{MqTls, Peer, QueueManager},
    schema_registry::{RegistryServer, SchemaRegistry},
    tls::{ClientTls, KeyPair, ServerTls},
    web::WebClient,
};
pub(crate) use self::{
    budget::{Budget, Permit},
    lifecycle::{Child, Exit, ExitGuard, Exited, RestartsUsedUp, RootChild, Stop},
    quota::{Quota, QuotaPermit},
    reply::Reply,
    restarts::{Restarts, back_off},
    schema_registry::SchemaWait,
    service::Service,
    tls::read_file,
    totals::Totals,
    wake_timer::WakeTimer,
};

/// Locks a mutex even if a thread panicked while holding it. The counts and figures that these
/// mutexes guard are still of use after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Declares types to be messages. None has a result: an answer is a message of its own.
macro_rules! messages {
    ($($name:ty),+) => {
        $(impl actix::Message for $name {
            type Result = ();
        })+
    };
}
pub(crate) use messages;

/// The wall clock, in milliseconds since the Unix epoch.
pub(crate) fn unix_ms() -> i64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as i64)
}
