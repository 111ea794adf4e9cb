//! Protocol headers and the SASL layer: all that comes before the open frame (2.2, 5.3).
//!
//! The server side does not authenticate anyone here. Each login step goes to the caller, and input
//! is not processed until the caller answers.

use std::fmt;

use bytes::{Buf, BufMut, BytesMut};
use fe2o3_amqp::frames::sasl::Frame as SaslFrame;

use super::{Connection, ConnectionEvent, Credentials, State, client_login::ClientLogin};
use crate::{
    CloseReason, Condition,
    frame::{self, Layer},
    types::{
        primitives::{Array, Symbol},
        sasl::{SaslChallenge, SaslCode, SaslMechanisms, SaslOutcome},
    },
};

const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";

/// The standard allows 512 bytes, but bearer tokens are longer.
const MAX_SASL_FRAME: u32 = 16 * 1024;

/// Which end of the connection this is.
#[derive(Debug, Clone)]
pub enum Side {
    Server,
    /// Without `credentials`, a client uses SASL EXTERNAL if it has a TLS certificate and the peer
    /// offers that mechanism, and otherwise ANONYMOUS.
    Client {
        hostname: String,
        credentials: Option<Credentials>,
        has_certificate: bool,
    },
}

impl Side {
    pub(super) fn hostname(&self) -> Option<String> {
        match self {
            Self::Server => None,
            Self::Client { hostname, .. } => Some(hostname.clone()),
        }
    }
}

/// A step of a client's login, as the server receives it.
pub enum LoginStep {
    /// The client sent the AMQP header without a SASL layer.
    Skipped,
    Started {
        mechanism: String,
        response: Option<Vec<u8>>,
    },
    Continued(Vec<u8>),
}

/// Responses are left out, because they may hold a password.
impl fmt::Debug for LoginStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginStep").finish_non_exhaustive()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LoginAnswer {
    Challenge(Vec<u8>),
    /// The login succeeded. Holds the additional data for the SASL outcome, if there is any.
    Granted(Option<Vec<u8>>),
    /// The login failed. The reason is not sent to the client.
    Denied(CloseReason),
}

/// What the handshake waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Handshake {
    FirstHeader,
    SaslInit,
    SaslResponse,
    Answer { has_sasl: bool },
    ClientLogin(ClientLogin),
    AmqpHeader,
}

impl Handshake {
    pub(super) fn start(side: &Side, out: &mut BytesMut) -> Self {
        if matches!(side, Side::Client { .. }) {
            out.put_slice(SASL_HEADER);
        }
        Self::FirstHeader
    }
}

impl Connection {
    /// Sets the SASL mechanisms that a server offers, in order of preference.
    pub fn offer(&mut self, mechanisms: Vec<&'static str>) {
        self.mechanisms = mechanisms;
    }

    /// Whether input is only buffered until [`Self::answer_login`] or [`Self::answer_scram`] is
    /// called.
    pub fn awaits_login_answer(&self) -> bool {
        match self.state {
            State::Handshake(Handshake::Answer { .. }) => true,
            State::Handshake(Handshake::ClientLogin(awaited)) => awaited.awaits_owner(),
            _ => false,
        }
    }

    /// Answers [`ConnectionEvent::Login`], then processes the buffered input.
    pub fn answer_login(&mut self, answer: LoginAnswer, now: std::time::Instant) {
        let State::Handshake(Handshake::Answer { has_sasl }) = self.state else { return };
        match (answer, has_sasl) {
            (LoginAnswer::Granted(_), false) => self.finish_handshake(),
            (LoginAnswer::Granted(last_word), true) => {
                let additional_data = last_word.map(Into::into);
                self.write_sasl(&SaslOutcome { code: SaslCode::Ok, additional_data });
                self.state = State::Handshake(Handshake::AmqpHeader);
            }
            (LoginAnswer::Challenge(challenge), _) => {
                self.write_sasl(&SaslChallenge { challenge: challenge.into() });
                self.state = State::Handshake(Handshake::SaslResponse);
            }
            (LoginAnswer::Denied(reason), _) => {
                match has_sasl {
                    true => {
                        self.write_sasl(&SaslOutcome {
                            code: SaslCode::Auth,
                            additional_data: None,
                        });
                    }
                    // A server demands SASL by answering with the SASL header (2.2).
                    false => self.output.put_slice(SASL_HEADER),
                }
                self.fail(reason, State::Discarding, now);
            }
        }
        self.consume_input(now);
    }

    /// Handles one protocol header or SASL frame. Returns false if it must wait for more input or
    /// for the caller's answer.
    pub(super) fn advance_handshake(&mut self, awaited: Handshake) -> Result<bool, CloseReason> {
        match awaited {
            _ if self.awaits_login_answer() => return Ok(false),
            Handshake::FirstHeader | Handshake::AmqpHeader => {
                // A TLS server answers with an alert, which is shorter than a protocol header.
                if self.input.starts_with(&[0x15, 0x03]) {
                    let why = "the peer answered in TLS: use amqps://";
                    return Err(Condition::FRAMING_ERROR.because(why));
                }
                let Some(&header) = self.input.first_chunk::<8>() else { return Ok(false) };
                self.input.advance(header.len());
                self.handle_header(awaited, &header)?;
            }
            _ => {
                let Some((_, body)) = frame::split(&mut self.input, Layer::Sasl, MAX_SASL_FRAME)?
                else {
                    return Ok(false);
                };
                // The decoder's error could quote bytes that hold a password.
                let unreadable = |_| Condition::DECODE_ERROR.because("malformed SASL frame");
                let (body, _) = self.scan_frame(&body)?;
                self.handle_sasl(awaited, body.decode().map_err(unreadable)?)?;
            }
        }
        Ok(true)
    }

    fn handle_header(&mut self, awaited: Handshake, header: &[u8; 8]) -> Result<(), CloseReason> {
        let is_server = matches!(self.side, Side::Server);
        match (is_server, awaited, header) {
            (true, Handshake::FirstHeader, SASL_HEADER) => {
                self.output.put_slice(SASL_HEADER);
                let offered = self.mechanisms.iter().copied().map(Symbol::from);
                self.write_sasl(&SaslMechanisms {
                    sasl_server_mechanisms: Array(offered.collect()),
                });
                self.state = State::Handshake(Handshake::SaslInit);
            }
            (true, Handshake::FirstHeader, AMQP_HEADER) => self.ask_owner(LoginStep::Skipped),
            (false, Handshake::FirstHeader, SASL_HEADER) => {
                self.state = State::Handshake(Handshake::ClientLogin(ClientLogin::Mechanisms));
            }
            (_, Handshake::AmqpHeader, AMQP_HEADER) => self.finish_handshake(),
            _ => {
                if is_server {
                    self.output.put_slice(AMQP_HEADER);
                }
                let hint = match header {
                    [0x16, 0x03, ..] => "; it looks like TLS",
                    [b'G', b'E', b'T', b' ', ..] | [b'H', b'T', b'T', b'P', ..] => {
                        "; it looks like HTTP or WebSocket"
                    }
                    b"AMQP\x00\x00\x09\x01" => "; it is AMQP 0-9-1",
                    _ => "",
                };
                return Err(Condition::FRAMING_ERROR.because(format!(
                    "the peer sent \"{}\", which is not the expected AMQP 1.0 header{hint}",
                    header.escape_ascii()
                )));
            }
        }
        Ok(())
    }

    fn handle_sasl(&mut self, awaited: Handshake, frame: SaslFrame) -> Result<(), CloseReason> {
        match (awaited, frame) {
            (Handshake::SaslInit, SaslFrame::Init(init)) => self.ask_owner(LoginStep::Started {
                mechanism: init.mechanism.into_inner(),
                response: init.initial_response.map(|it| it.into_vec()),
            }),
            (Handshake::SaslResponse, SaslFrame::Response(next)) => {
                self.ask_owner(LoginStep::Continued(next.response.into_vec()));
            }
            (Handshake::ClientLogin(awaited), frame) => {
                self.handle_servers_frame(awaited, frame)?
            }
            _ => return Err(Condition::ILLEGAL_STATE.because("a SASL frame arrived out of turn")),
        }
        Ok(())
    }

    /// Sends the AMQP header, after a client's SASL login has succeeded.
    pub(super) fn leave_sasl_layer(&mut self) {
        self.output.put_slice(AMQP_HEADER);
        self.state = State::Handshake(Handshake::AmqpHeader);
    }

    fn ask_owner(&mut self, step: LoginStep) {
        let has_sasl = !matches!(step, LoginStep::Skipped);
        self.state = State::Handshake(Handshake::Answer { has_sasl });
        self.events.push_back(ConnectionEvent::Login(step));
    }

    fn finish_handshake(&mut self) {
        self.await_open();
        match self.side {
            Side::Server => self.output.put_slice(AMQP_HEADER),
            Side::Client { .. } => self.send_open(None),
        }
    }

    pub(super) fn write_sasl(&mut self, body: &impl serde::Serialize) {
        frame::write(&mut self.output, Layer::Sasl, 0, body);
    }
}
