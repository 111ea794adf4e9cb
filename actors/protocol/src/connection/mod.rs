//! The connection state machine (2.4): handshake, open and close, channels and output.

mod channels;
mod client_login;
mod clock;
mod handshake;
mod open;

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;

use self::{
    channels::Channel,
    clock::{Alarm, Clock},
    handshake::Handshake,
};
pub use self::{
    client_login::{Credentials, PasswordMechanism, ScramStep},
    handshake::{LoginAnswer, LoginStep, Side},
    open::{PeerOpen, SOLE_CONNECTION},
};
use crate::{
    Annotations, CloseReason, Condition, Limit, SessionFrame, SessionId, SessionSettings,
    SessionStart, TransactionId, Transfer, attach,
    encoding::{Bounds, Malformed, Scanner, View},
    endpoints::Endpoints,
    frame::{self, Layer},
    types::{
        definitions::Error,
        performatives::{Close, Performative},
    },
};

/// The most values in one frame. Each takes about 70 bytes once decoded, and a link keeps its
/// attach for a while. No real frame has a tenth as many.
const MAX_FRAME_ELEMENTS: usize = 1024;

#[derive(Debug, Clone)]
pub struct ConnectionSettings {
    pub container_id: String,
    pub offered_capabilities: &'static [&'static str],
    pub max_frame_size: u32,
    pub bounds: Bounds,
    pub channel_max: u16,
    pub handshake_timeout: Duration,
    /// How long the peer may be silent. Our open frame advertises half of this time.
    pub idle_timeout: Option<Duration>,
    /// How long output may wait for a peer that reads none of it.
    pub write_timeout: Duration,
    pub session: SessionSettings,
}

#[derive(Debug)]
pub enum ConnectionEvent {
    /// A client sent a login step. Answer with [`Connection::answer_login`].
    Login(LoginStep),
    /// Our own SCRAM login needs a step computed. Answer with [`Connection::answer_scram`].
    Scram(ScramStep),
    /// The peer asks to be the only connection with its container id. Answer with
    /// [`Connection::answer_claim`].
    Claimed(PeerOpen),
    /// Both sides have sent open.
    Opened(PeerOpen),
    /// Both sides have sent begin.
    Begun(SessionStart),
    Frame(SessionId, SessionFrame),
    /// A frame of this transaction arrived for an ended session, so the transaction must not
    /// commit.
    TransactionWorkLost(TransactionId),
    /// The peer ended a session. [`Connection::end`] answers it.
    Ended(SessionId, Option<CloseReason>),
    /// The peer closed the connection. [`Connection::close`] answers it.
    Closed(Option<CloseReason>),
    /// The connection cannot go on, and the peer is being told so if that is possible.
    Failed(CloseReason),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Handshake(Handshake),
    /// The handshake is over, and the peer is yet to send its open.
    AwaitingOpen,
    /// Input waits for the answer to [`ConnectionEvent::Claimed`].
    AwaitingClaim,
    Open,
    CloseReceived,
    CloseSent,
    /// Input is discarded after an error. Waits for the peer to read our output and disconnect.
    Discarding,
    /// The connection is closed, but output may still have to be written.
    Closed,
}

#[derive(Debug)]
pub struct Connection {
    side: Side,
    mechanisms: Vec<&'static str>,
    settings: Arc<ConnectionSettings>,
    state: State,
    clock: Clock,
    input: BytesMut,
    output: BytesMut,
    events: VecDeque<ConnectionEvent>,
    channels: Endpoints<Channel>,
    /// The lower of our channel-max and the peer's.
    channel_max: u16,
    /// The lower of our max-frame-size and the peer's.
    max_output_frame: u32,
}

impl Connection {
    pub fn new(side: Side, settings: Arc<ConnectionSettings>, now: Instant) -> Self {
        let mut output = BytesMut::new();
        Self {
            state: State::Handshake(Handshake::start(&side, &mut output)),
            clock: Clock::new(&settings, now),
            mechanisms: Vec::new(),
            input: BytesMut::new(),
            events: VecDeque::new(),
            channels: Endpoints::new(),
            channel_max: settings.channel_max,
            max_output_frame: settings.max_frame_size,
            output,
            side,
            settings,
        }
    }

    pub fn handle_input(&mut self, bytes: &[u8], now: Instant) {
        self.clock.heard(now);
        self.input.extend_from_slice(bytes);
        self.consume_input(now);
    }

    fn consume_input(&mut self, now: Instant) {
        loop {
            match self.step() {
                Ok(true) => {}
                Ok(false) => break,
                Err(reason) => self.fail(reason, State::Discarding, now),
            }
        }
        if self.input.is_empty() {
            // An idle connection keeps no buffer.
            self.input = BytesMut::new();
        }
    }

    /// Restarts the idle time-out while the caller is not reading the socket, because the silence
    /// is then not the peer's fault.
    pub fn handle_input_paused(&mut self, now: Instant) {
        self.clock.heard(now);
    }

    /// When input last arrived, or [`Self::handle_input_paused`] was last called.
    pub fn last_heard(&self) -> Instant {
        self.clock.last_heard
    }

    /// The peer has closed its half of the transport.
    pub fn handle_input_ended(&mut self, now: Instant) {
        let reason = match self.state {
            State::CloseReceived => return,
            State::Handshake(Handshake::SaslInit) => format!(
                "the peer dropped the connection without logging in; it may have no credentials \
                 for the mechanisms on offer: {}",
                self.mechanisms.join(", ")
            ),
            _ => "the peer dropped the connection without closing it".to_owned(),
        };
        self.fail(Condition::FRAMING_ERROR.because(reason), State::Closed, now);
    }

    pub fn handle_transport_error(&mut self, cause: &str, now: Instant) {
        let reason = Condition::FRAMING_ERROR.because(format!("the connection broke: {cause}"));
        self.fail(reason, State::Closed, now);
        self.abandon();
    }

    pub fn poll_event(&mut self) -> Option<ConnectionEvent> {
        let event = self.events.pop_front();
        if event.is_none() {
            self.events = VecDeque::new();
        }
        event
    }

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.next_alarm().map(|(at, _)| at)
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        let Some((_, alarm)) = self.next_alarm().filter(|&(at, _)| at <= now) else { return };
        let settings = &self.settings;
        let reason = match alarm {
            Alarm::Heartbeat => return frame::write_with(&mut self.output, Layer::Amqp, 0, |_| {}),
            Alarm::OpenDue => return self.send_open(None),
            Alarm::CloseUnanswered => return self.abandon(),
            Alarm::HandshakeTooSlow => Limit::HandshakeTimeout.exceeded(format!(
                "the connection was not opened within {:?}",
                settings.handshake_timeout
            )),
            Alarm::PeerSilent => Limit::IdleTimeout.exceeded(format!(
                "idle time-out: the peer sent nothing for {:?}",
                settings.idle_timeout.unwrap_or_default()
            )),
            Alarm::PeerNotReading => Limit::WriteTimeout
                .exceeded(format!("the peer read nothing for {:?}", settings.write_timeout)),
        };
        self.fail(reason, State::Discarding, now);
    }

    /// The bytes that wait to be written.
    pub fn output(&self) -> &[u8] {
        &self.output
    }

    pub fn handle_written(&mut self, count: usize, now: Instant) {
        self.clock.wrote(now);
        // A connection that was abandoned has dropped its output.
        self.output.advance(count.min(self.output.len()));
        if self.output.is_empty() {
            self.output = BytesMut::new();
        }
    }

    /// Records that the transport accepts no output for now, which starts the write time-out.
    pub fn handle_write_blocked(&mut self, now: Instant) {
        self.clock.blocked(now);
    }

    /// When the transport stopped accepting output, if it is still blocked.
    pub fn blocked_since(&self) -> Option<Instant> {
        self.clock.blocked_since
    }

    /// Sends a close frame, either to close the connection or to answer the peer's close.
    pub fn close(&mut self, reason: Option<&CloseReason>, now: Instant) {
        let next = match self.state {
            State::Handshake(_) => return self.abandon(),
            State::AwaitingOpen | State::AwaitingClaim | State::Open => State::CloseSent,
            State::CloseReceived => State::Closed,
            State::CloseSent | State::Discarding | State::Closed => return,
        };
        self.send_open(None);
        self.write_close(reason.map(Into::into), next, now);
    }

    fn write_close(&mut self, error: Option<Error>, next: State, now: Instant) {
        self.write(0, &Close { error });
        self.clock.closing(now);
        self.state = next;
    }

    /// Whether to shut down the writing half of the transport: the connection has failed and all
    /// output is written. The peer may not understand a close frame.
    pub fn has_hung_up(&self) -> bool {
        self.state == State::Discarding && self.output.is_empty()
    }

    /// Whether the transport can be dropped.
    pub fn is_finished(&self) -> bool {
        self.state == State::Closed && self.output.is_empty()
    }

    fn is_live(&self) -> bool {
        matches!(
            self.state,
            State::Handshake(_) | State::AwaitingOpen | State::AwaitingClaim | State::Open
        )
    }

    fn next_alarm(&self) -> Option<(Instant, Alarm)> {
        self.clock.next_alarm(!self.output.is_empty()).filter(|_| !self.is_finished())
    }

    fn abandon(&mut self) {
        self.state = State::Closed;
        self.output = BytesMut::new();
    }

    fn fail(&mut self, reason: CloseReason, next: State, now: Instant) {
        if self.is_live() {
            if !matches!(self.state, State::Handshake(_)) {
                self.close(Some(&reason), now);
            }
            self.events.push_back(ConnectionEvent::Failed(reason));
        }
        self.clock.closing(now);
        self.state = next;
    }

    fn write(&mut self, channel: u16, performative: &impl Serialize) {
        frame::write(&mut self.output, Layer::Amqp, channel, performative);
    }

    /// Consumes one protocol header or frame. Returns false if it cannot go on yet.
    fn step(&mut self) -> Result<bool, CloseReason> {
        match self.state {
            State::Handshake(awaited) => return self.advance_handshake(awaited),
            State::AwaitingClaim => return Ok(false),
            State::AwaitingOpen | State::Open | State::CloseSent => {
                match frame::split(&mut self.input, Layer::Amqp, self.settings.max_frame_size)? {
                    None => return Ok(false),
                    Some((_, heartbeat)) if heartbeat.is_empty() => {}
                    Some((channel, body)) => self.handle_frame(channel, &body)?,
                }
            }
            State::CloseReceived | State::Discarding | State::Closed => {
                self.input.clear();
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn scan_frame<'a>(&self, body: &'a [u8]) -> Result<(View<'a>, &'a [u8]), CloseReason> {
        let bounds = Bounds { elements: MAX_FRAME_ELEMENTS, ..self.settings.bounds };
        Scanner::new(bounds).scan(body).map_err(|malformed| match malformed {
            Malformed::TooManyElements(_) => {
                Limit::Elements.exceeded_fixed(format!("in this frame, {malformed}"))
            }
            _ => malformed.in_a("frame"),
        })
    }

    fn handle_frame(&mut self, channel: u16, body: &Bytes) -> Result<(), CloseReason> {
        let malformed = |malformed: Malformed| malformed.in_a("frame");
        let trimmed;
        let (performative, payload) = match self.scan_frame(body) {
            // An attach may list any number of unsettled deliveries, so scan it again without them.
            Err(too_large) if too_large.limit == Some(Limit::Elements) => {
                let bounds = Bounds { elements: usize::MAX, ..self.settings.bounds };
                let whole = Scanner::new(bounds).scan(body).ok();
                trimmed =
                    whole.and_then(|(it, _)| attach::without_unsettled(it)).ok_or(too_large)?;
                self.scan_frame(&trimmed)?
            }
            scanned => scanned?,
        };
        if self.state == State::Open && Transfer::describes(performative) {
            let transfer = Transfer::read(performative, body.slice_ref(payload));
            return self.route(channel, SessionFrame::Transfer(transfer.map_err(malformed)?));
        }
        let frame = match (self.state, performative.decode().map_err(malformed)?) {
            (State::CloseSent, Performative::Close(_)) => {
                self.state = State::Closed;
                return Ok(());
            }
            (State::CloseSent, _) => return Ok(()),
            (_, Performative::Close(close)) => {
                self.state = State::CloseReceived;
                self.clock.peer_closed();
                self.events.push_back(ConnectionEvent::Closed(close.error.map(Into::into)));
                return Ok(());
            }
            (State::AwaitingOpen, Performative::Open(open)) => return self.handle_open(open),
            (State::AwaitingOpen, _) | (_, Performative::Open(_) | Performative::Transfer(_)) => {
                return Err(Condition::ILLEGAL_STATE.because("open must come first, and only once"));
            }
            (_, Performative::Begin(begin)) => return self.handle_begin(channel, &begin),
            (_, Performative::End(end)) => return self.handle_end(channel, end),
            (_, Performative::Attach(attach)) => SessionFrame::Attach(Box::new(attach)),
            (_, Performative::Flow(flow)) => SessionFrame::Flow(Box::new(flow)),
            (_, Performative::Disposition(it)) => {
                let [_role, _first, _last, _settled, state] = performative.fields();
                SessionFrame::Disposition(Box::new(it), Annotations::in_state(state))
            }
            (_, Performative::Detach(detach)) => SessionFrame::Detach(Box::new(detach)),
        };
        self.route(channel, frame)
    }
}
