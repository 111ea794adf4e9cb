//! The events of connections, logins, limits and reloads.

use std::{io, net::SocketAddr};

use router_protocol::{CloseReason, Condition, Limit, LoginAnswer, quoted};

use super::{
    ConnectionStatus, LogLimiter, Telemetry,
    series::{KEY_FETCHES, LIMITS, LOGINS, RELOADS},
};
use crate::runtime::{Exit, lock};

/// The error numbers for too many open files, in the system and in the process.
const OUT_OF_FILES: [i32; 2] = [23, 24];

impl Telemetry {
    pub(crate) fn accept_failed(&self, error: &io::Error, log: &mut LogLimiter) {
        let is_out = error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code));
        self.limit_met(is_out.then_some(Limit::OpenFiles));
        if log.admit().is_some() {
            tracing::warn!("cannot accept a connection: {error}");
        }
    }

    pub(crate) fn connection_dropped(
        &self,
        peer: SocketAddr,
        why: &CloseReason,
        log: &mut LogLimiter,
    ) {
        self.limit_met(why.limit);
        if let Some(count) = log.admit() {
            tracing::warn!(%peer, count, "connection dropped with {why}");
        }
    }

    /// Counts a login. The log line for the closed connection says why a login failed.
    pub(crate) fn login_answered(&self, answer: &LoginAnswer, user: Option<&str>) {
        let result = match (answer, user) {
            (LoginAnswer::Challenge(_), _) => return,
            (LoginAnswer::Denied(_), _) => "failed",
            (LoginAnswer::Granted(_), Some(_)) => "ok",
            (LoginAnswer::Granted(_), _) => "anonymous",
        };
        self.series.count_event(LOGINS, result);
    }

    /// Counts a token sent to `$cbs` or `$management`, and logs the `refusal` if there is one.
    pub(crate) fn token_answered(&self, peer: SocketAddr, refusal: Option<&str>) {
        self.series.count_event(LOGINS, if refusal.is_some() { "failed" } else { "ok" });
        if let Some(why) = refusal
            && let Some(count) = lock(&self.refused_tokens).admit()
        {
            tracing::warn!(%peer, count = Some(count).filter(|&it| it > 1), "a token was refused: {why}");
        }
    }

    /// Counts a fetch of the OAuth issuer's keys. Logs only when fetches begin or cease to fail.
    pub(crate) fn issuer_keys_fetched(&self, failure: Option<&str>, had_failed: bool) {
        self.series.count_event(KEY_FETCHES, if failure.is_some() { "failed" } else { "ok" });
        match (failure, had_failed) {
            (Some(why), false) => tracing::warn!(
                "cannot get the keys for tokens, and those that are known stay in use: {why}"
            ),
            (None, true) => tracing::info!("the keys for tokens can be had again"),
            _ => {}
        }
    }

    pub(crate) fn connection_opened(
        &self,
        connection: &ConnectionStatus,
        container_id: &str,
        user: Option<&str>,
    ) {
        connection.set_names(container_id, user);
        let peer = connection.peer;
        tracing::info!(%peer, container = %quoted(container_id), user, "connection opened");
    }

    /// Logs a closed connection. Warnings are rate-limited, since anyone who can connect
    /// can cause them.
    pub(crate) fn connection_closed(
        &self,
        peer: SocketAddr,
        exit: &Exit,
        log: &mut LogLimiter<100>,
    ) {
        match (exit, exit.error_for_peer("connection")) {
            (Exit::ByPeer(error), _) => tracing::info!(%peer, "the peer closed with {error}"),
            (_, Some(error)) if error.condition != Condition::CONNECTION_FORCED => {
                self.limit_met(error.limit);
                if let Some(count) = log.admit() {
                    let count = Some(count).filter(|&count| count > 1);
                    tracing::warn!(%peer, count, "connection closed with {error}");
                }
            }
            _ => tracing::info!(%peer, "connection closed"),
        }
    }

    pub(crate) fn session_failed(&self, peer: SocketAddr, error: &CloseReason) {
        self.limit_met(error.limit);
        tracing::warn!(%peer, "session ended with {error}");
    }

    /// Counts a hit of `limit`, if there is one: it refused something or began to hold it back.
    pub(crate) fn limit_met(&self, limit: Option<Limit>) {
        limit.into_iter().for_each(|limit| self.series.count_event(LIMITS, limit.name()));
    }

    /// Reports a reload that applied `what`, but not the changes in `left_out`, which
    /// need a restart.
    pub fn partly_reloaded(&self, what: &str, left_out: &[String]) {
        self.series.count_event(RELOADS, "partial");
        tracing::warn!(
            "reloaded {what}, but these changes take a restart: {}",
            left_out.join(", ")
        );
    }

    /// Reports a reload. `result` says what was reloaded, or why the old
    /// configuration stays in use.
    pub fn reloaded(&self, result: Result<String, String>) {
        self.series.count_event(RELOADS, if result.is_ok() { "ok" } else { "failed" });
        match result {
            Ok(what) => tracing::info!("reloaded {what}"),
            Err(why) => why.lines().for_each(|why| tracing::error!("nothing is reloaded: {why}")),
        }
    }
}
