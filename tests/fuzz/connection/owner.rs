//! Stands in for the connection actor, its socket and its clock.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use router_protocol::{
    CloseReason, Condition, Connection, ConnectionEvent, ConnectionSettings, LoginAnswer,
    LoginStep, SessionId, Side,
};

use super::session::{SessionOwner, Tally};

/// The idle time-out, and then the two seconds that a close waits for its answer.
const LONGEST_END: Duration = Duration::from_millis(2400);

pub(super) struct Owner {
    pub(super) connection: Connection,
    pub(super) now: Instant,
    pub(super) heard: Vec<u8>,
    pub(super) written: Vec<u8>,
    pub(super) tally: Tally,
    /// A client needs nobody's leave.
    pub(super) is_admitted: bool,
    /// How many bytes of input the connection gets at a time.
    piece: usize,
    is_open: bool,
    has_failed: bool,
    sessions: BTreeMap<SessionId, SessionOwner>,
}

impl Owner {
    pub(super) fn new(
        side: Side,
        settings: Arc<ConnectionSettings>,
        piece: usize,
        now: Instant,
    ) -> Self {
        let is_admitted = !matches!(side, Side::Server);
        let mut connection = Connection::new(side, settings, now);
        connection.offer(vec!["SCRAM-SHA-256", "PLAIN"]);
        let (heard, written, tally, is_open, has_failed, sessions) = Default::default();
        Self {
            connection,
            now,
            heard,
            written,
            tally,
            is_admitted,
            piece,
            is_open,
            has_failed,
            sessions,
        }
    }

    pub(super) fn hear(&mut self, bytes: &[u8]) {
        self.heard.extend(bytes);
        bytes.chunks(self.piece).for_each(|piece| self.connection.handle_input(piece, self.now));
    }

    /// Writes to a transport that takes only `room` bytes.
    pub(super) fn write(&mut self, room: usize) {
        let output = self.connection.output();
        let (taken, is_blocked) = (output.len().min(room), output.len() > room);
        self.written.extend(&output[..taken]);
        if taken > 0 {
            self.connection.handle_written(taken, self.now);
        }
        if is_blocked {
            self.connection.handle_write_blocked(self.now);
        }
    }

    pub(super) fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        let mut alarms = 0;
        while let Some(due) = self.connection.poll_timeout().filter(|&due| due <= until) {
            self.now = self.now.max(due);
            self.connection.handle_timeout(self.now);
            // A heartbeat, a failure, and the end.
            alarms += 1;
            assert!(alarms <= 3, "an alarm rings again and again");
        }
        self.now = until;
    }

    /// The peer says no more. Whether or not it reads, the connection's own clock must end it.
    pub(super) fn wait_for_the_end(&mut self, peer_reads: bool) {
        let deadline = self.now + LONGEST_END;
        loop {
            self.dispatch();
            self.serve_links();
            self.write(if peer_reads { usize::MAX } else { 0 });
            if self.connection.is_finished() {
                return assert_eq!(self.connection.poll_timeout(), None);
            }
            let due = self.connection.poll_timeout().expect("the connection would stay for ever");
            assert!(due <= deadline, "the connection stays too long");
            // Heartbeats could be ten times as many, and all alike.
            self.wait(due.saturating_duration_since(self.now).max(Duration::from_millis(100)));
        }
    }

    pub(super) fn dispatch(&mut self) {
        while let Some(event) = self.connection.poll_event() {
            assert!(!self.has_failed, "{event:?} follows the connection's last event");
            match event {
                ConnectionEvent::Login(step) => self.answer(&step),
                ConnectionEvent::Scram(_) => {
                    self.connection.answer_scram(Ok(b"words".into()), self.now)
                }
                ConnectionEvent::Claimed(peer) => {
                    let is_granted = peer.container_id.len() % 4 != 3;
                    self.connection.answer_claim(peer, is_granted, self.now);
                }
                ConnectionEvent::Opened { .. } => {
                    assert!(self.is_admitted && !self.is_open);
                    self.is_open = true;
                }
                ConnectionEvent::Begun(start) => {
                    assert!(self.is_open);
                    assert!(self.sessions.insert(start.id, SessionOwner::new(start)).is_none());
                }
                ConnectionEvent::TransactionWorkLost(_) => {}
                ConnectionEvent::Frame(id, frame) => {
                    self.sessions.get_mut(&id).into_iter().for_each(|it| it.hear(frame.clone()));
                }
                ConnectionEvent::Ended(id, _) => self.end_session(id, None),
                ConnectionEvent::Closed(_) => self.close(None),
                ConnectionEvent::Failed(reason) => {
                    self.has_failed = true;
                    self.close(Some(&reason));
                }
            }
        }
    }

    pub(super) fn serve_links(&mut self) {
        let mut failed = Vec::new();
        for (&id, session) in &mut self.sessions {
            let (frames, failure) = session.serve_links(&mut self.tally);
            self.connection.send(id, frames);
            failed.extend(failure.map(|reason| (id, reason)));
        }
        failed.into_iter().for_each(|(id, reason)| self.end_session(id, Some(&reason)));
    }

    pub(super) fn in_session(
        &mut self,
        place: u8,
        act: impl FnOnce(&mut SessionOwner, &mut Tally),
    ) {
        if let Some(session) = self.sessions.values_mut().nth(place.into()) {
            act(session, &mut self.tally);
        }
    }

    pub(super) fn end(&mut self, place: u8, reason: Option<&CloseReason>) {
        if let Some(&id) = self.sessions.keys().nth(place.into()) {
            self.end_session(id, reason);
        }
    }

    pub(super) fn close(&mut self, reason: Option<&CloseReason>) {
        self.sessions.clear();
        self.connection.close(reason, self.now);
    }

    fn end_session(&mut self, id: SessionId, reason: Option<&CloseReason>) {
        self.sessions.remove(&id);
        self.connection.end(id, reason);
    }

    fn answer(&mut self, step: &LoginStep) {
        assert!(!self.is_admitted, "a second login");
        let answer = match step {
            LoginStep::Started { mechanism, .. } if mechanism == "SCRAM-SHA-256" => {
                LoginAnswer::Challenge(b"more".into())
            }
            LoginStep::Started { response: Some(it), .. } | LoginStep::Continued(it)
                if it == b"ok" =>
            {
                LoginAnswer::Granted(Some(b"welcome".into()))
            }
            // So that both answers occur, a client without SASL is let in only if it is prompt.
            LoginStep::Skipped if self.heard.len() < 256 => LoginAnswer::Granted(None),
            _ => LoginAnswer::Denied(Condition::UNAUTHORIZED_ACCESS.because("no")),
        };
        self.is_admitted = matches!(answer, LoginAnswer::Granted(_));
        self.connection.answer_login(answer, self.now);
    }
}
