//! Begins and ends a connection's sessions, and routes frames to them (2.5).

use bytes::BytesMut;

use super::{Connection, ConnectionEvent, State};
use crate::{
    CloseReason, Condition, Limit, SessionFrame, SessionId, SessionStart,
    types::performatives::{Begin, End},
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Channel {
    AwaitingBegin,
    Mapped,
}

impl Connection {
    /// Begins a session, which [`ConnectionEvent::Begun`] then reports. `None` if the connection
    /// is not open or has no channel left.
    pub fn begin(&mut self) -> Option<SessionId> {
        if self.state != State::Open {
            return None;
        }
        let id = self.channels.insert(self.channel_max.into(), Channel::AwaitingBegin)?;
        self.write(id.number as u16, &self.settings.session.begin(None));
        Some(id)
    }

    /// Sends an end frame, either to end the session or to answer the peer's end.
    pub fn end(&mut self, id: SessionId, reason: Option<&CloseReason>) {
        if self.can_write(id) {
            self.write(id.number as u16, &End { error: reason.map(Into::into) });
            self.channels.close_here(id);
        }
    }

    pub fn has_peer_ended(&mut self, id: SessionId) -> bool {
        self.channels.is_closed_there(id)
    }

    /// Queues frames that a session wrote. Drops them if we have ended the session or closed the
    /// connection.
    pub fn send(&mut self, id: SessionId, frames: BytesMut) {
        if self.can_write(id) {
            self.output.unsplit(frames);
        }
    }

    fn can_write(&mut self, id: SessionId) -> bool {
        matches!(self.state, State::Open | State::CloseReceived)
            && self.channels.open_mut(id).is_some()
    }

    pub(super) fn handle_begin(&mut self, channel: u16, begin: &Begin) -> Result<(), CloseReason> {
        let max = self.channel_max;
        let over_limit = || {
            Limit::ConnectionSessions
                .exceeded(format!("a session on channel {channel} passes the channel-max of {max}"))
        };
        if channel > self.settings.channel_max {
            return Err(over_limit());
        }
        if self.channels.by_peer_number(channel.into()).is_some() {
            return Err(Condition::ILLEGAL_STATE.because(format!("channel {channel} is in use")));
        }
        let id = match begin.remote_channel {
            None => {
                let id =
                    self.channels.insert(max.into(), Channel::Mapped).ok_or_else(over_limit)?;
                self.write(id.number as u16, &self.settings.session.begin(Some(channel)));
                id
            }
            Some(ours) => match self.channels.by_number(ours.into()) {
                Some((id, state @ Channel::AwaitingBegin)) => {
                    *state = Channel::Mapped;
                    id
                }
                _ => {
                    return Err(Condition::ILLEGAL_STATE
                        .because(format!("no session awaits an answer on channel {ours}")));
                }
            },
        };
        self.channels.bind(channel.into(), id);
        if self.channels.open_mut(id).is_some() {
            let start = SessionStart::new(id, self.settings.session, begin, self.max_output_frame);
            self.events.push_back(ConnectionEvent::Begun(start));
        }
        Ok(())
    }

    pub(super) fn handle_end(&mut self, channel: u16, end: End) -> Result<(), CloseReason> {
        if let Some(id) = self.session_on(channel)? {
            self.events.push_back(ConnectionEvent::Ended(id, end.error.map(Into::into)));
        }
        self.channels.close_there(channel.into());
        Ok(())
    }

    pub(super) fn route(&mut self, channel: u16, frame: SessionFrame) -> Result<(), CloseReason> {
        match self.session_on(channel) {
            Ok(Some(id)) => self.events.push_back(ConnectionEvent::Frame(id, frame)),
            Ok(None) => {
                self.events.extend(frame.transaction().map(ConnectionEvent::TransactionWorkLost))
            }
            // A detach with no session changes nothing. The Event Hubs SDK for Python ends a session
            // first, and then detaches its links.
            Err(_) if matches!(frame, SessionFrame::Detach(_)) => {}
            Err(reason) => return Err(reason),
        }
        Ok(())
    }

    /// The session on the peer's `channel`. `None` if we have ended that session, in which case the
    /// peer's remaining frames for it are discarded.
    fn session_on(&mut self, channel: u16) -> Result<Option<SessionId>, CloseReason> {
        let id = self.channels.by_peer_number(channel.into()).ok_or_else(|| {
            Condition::ILLEGAL_STATE.because(format!("channel {channel} has no session"))
        })?;
        Ok(self.channels.open_mut(id).map(|_| id))
    }
}
