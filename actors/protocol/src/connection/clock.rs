//! A connection's deadlines and heartbeats (2.4.5).

use std::time::{Duration, Instant};

use super::ConnectionSettings;

/// Heartbeats never go faster than this, whatever idle time-out a peer asks for.
const MIN_HEARTBEAT: Duration = Duration::from_millis(10);

/// How long to wait for the answer to our close. Dropping the socket with input unread would
/// reset it, and the peer might never see the reason.
const CLOSE_LINGER: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alarm {
    HandshakeTooSlow,
    OpenDue,
    PeerSilent,
    PeerNotReading,
    CloseUnanswered,
    Heartbeat,
}

#[derive(Debug)]
pub(super) struct Clock {
    handshake_deadline: Option<Instant>,
    /// While our open frame waits for the peer's: the time at which to send it anyway.
    pub(super) open_due: Option<Instant>,
    close_deadline: Option<Instant>,
    idle_timeout: Option<Duration>,
    write_timeout: Duration,
    heartbeat: Option<Duration>,
    pub(super) last_heard: Instant,
    last_wrote: Instant,
    pub(super) blocked_since: Option<Instant>,
}

impl Clock {
    pub(super) fn new(settings: &ConnectionSettings, now: Instant) -> Self {
        Self {
            handshake_deadline: Some(now + settings.handshake_timeout),
            open_due: None,
            close_deadline: None,
            idle_timeout: settings.idle_timeout,
            write_timeout: settings.write_timeout,
            heartbeat: None,
            last_heard: now,
            last_wrote: now,
            blocked_since: None,
        }
    }

    pub(super) fn opened(&mut self, peer_idle_timeout_ms: Option<u32>) {
        self.handshake_deadline = None;
        self.heartbeat = peer_idle_timeout_ms
            .filter(|&ms| ms > 0)
            .map(|ms| (Duration::from_millis(ms.into()) / 2).max(MIN_HEARTBEAT));
    }

    /// Turns off the idle time-out, because a peer sends nothing after its close frame.
    pub(super) fn peer_closed(&mut self) {
        self.idle_timeout = None;
    }

    pub(super) fn closing(&mut self, now: Instant) {
        self.close_deadline.get_or_insert(now + CLOSE_LINGER);
    }

    pub(super) fn heard(&mut self, now: Instant) {
        self.last_heard = now;
    }

    pub(super) fn wrote(&mut self, now: Instant) {
        self.last_wrote = now;
        self.blocked_since = None;
    }

    pub(super) fn blocked(&mut self, now: Instant) {
        self.blocked_since.get_or_insert(now);
    }

    pub(super) fn next_alarm(&self, output_waits: bool) -> Option<(Instant, Alarm)> {
        if let Some(deadline) = self.close_deadline {
            return Some((deadline, Alarm::CloseUnanswered));
        }
        let output = if output_waits {
            self.blocked_since.map(|since| (since + self.write_timeout, Alarm::PeerNotReading))
        } else {
            self.heartbeat.map(|every| (self.last_wrote + every, Alarm::Heartbeat))
        };
        let input = match self.handshake_deadline {
            Some(deadline) => Some((deadline, Alarm::HandshakeTooSlow)),
            None => self.idle_timeout.map(|limit| (self.last_heard + limit, Alarm::PeerSilent)),
        };
        let open = self.open_due.map(|at| (at, Alarm::OpenDue));
        output.into_iter().chain(input).chain(open).min_by_key(|&(at, _)| at)
    }
}
