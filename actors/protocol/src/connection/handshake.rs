//! Protocol headers and the SASL layer: all that comes before the open frame (2.2, 5.3).

use std::fmt;

use bytes::{Buf, BufMut, BytesMut};
use fe2o3_amqp::frames::sasl::Frame as SaslFrame;

use crate::{
    CloseReason, Condition,
    encoding::scan,
    frame::{self, Layer},
    quoted,
    types::{
        primitives::{Array, Symbol},
        sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome},
    },
};

const AMQP_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
const ANONYMOUS: &str = "ANONYMOUS";
const PLAIN: &str = "PLAIN";

/// The standard allows 512 bytes, but bearer tokens are longer.
const MAX_SASL_FRAME: u32 = 16 * 1024;

/// Which end of the connection this is.
#[derive(Debug, Clone)]
pub enum Side {
    Server,
    Client { hostname: String, credentials: Option<Credentials> },
}

#[derive(Clone)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

/// What the handshake waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Handshake {
    FirstHeader,
    SaslInit,
    SaslMechanisms,
    SaslOutcome,
    AmqpHeader,
    Done,
}

impl Handshake {
    pub(super) fn start(side: &Side, out: &mut BytesMut) -> Self {
        if matches!(side, Side::Client { .. }) {
            out.put_slice(SASL_HEADER);
        }
        Self::FirstHeader
    }

    /// Takes one step, or returns `None` if that needs more input.
    pub(super) fn advance(
        self,
        side: &Side,
        input: &mut BytesMut,
        out: &mut BytesMut,
    ) -> Result<Option<Self>, CloseReason> {
        if matches!(self, Self::FirstHeader | Self::AmqpHeader) {
            let Some(&header) = input.first_chunk::<8>() else { return Ok(None) };
            input.advance(header.len());
            return self.handle_header(side, &header, out).map(Some);
        }
        let Some((_, body)) = frame::split(input, Layer::Sasl, MAX_SASL_FRAME)? else {
            return Ok(None);
        };
        let frame = scan(&body)
            .and_then(|(body, _)| body.decode())
            .map_err(|malformed| malformed.in_a("SASL frame"))?;
        self.handle_sasl(side, frame, out).map(Some)
    }

    fn handle_header(
        self,
        side: &Side,
        header: &[u8; 8],
        out: &mut BytesMut,
    ) -> Result<Self, CloseReason> {
        match (side, self, header) {
            (Side::Server, Self::FirstHeader, SASL_HEADER) => {
                out.put_slice(SASL_HEADER);
                let sasl_server_mechanisms = Array(vec![Symbol::from(ANONYMOUS)]);
                frame::write(out, Layer::Sasl, 0, &SaslMechanisms { sasl_server_mechanisms });
                Ok(Self::SaslInit)
            }
            (Side::Server, _, AMQP_HEADER) => {
                out.put_slice(AMQP_HEADER);
                Ok(Self::Done)
            }
            (Side::Client { .. }, Self::FirstHeader, SASL_HEADER) => Ok(Self::SaslMechanisms),
            (Side::Client { .. }, Self::AmqpHeader, AMQP_HEADER) => Ok(Self::Done),
            _ => {
                if matches!(side, Side::Server) {
                    out.put_slice(AMQP_HEADER);
                }
                let hint = match header {
                    [0x16, 0x03, ..] => "; it looks like TLS",
                    b"AMQP\x00\x00\x09\x01" => "; it is AMQP 0-9-1",
                    _ => "",
                };
                Err(Condition::FRAMING_ERROR.because(format!(
                    "the peer sent \"{}\", which is not the expected AMQP 1.0 header{hint}",
                    header.escape_ascii()
                )))
            }
        }
    }

    fn handle_sasl(
        self,
        side: &Side,
        frame: SaslFrame,
        out: &mut BytesMut,
    ) -> Result<Self, CloseReason> {
        let denied = |text: String| Err(Condition::UNAUTHORIZED_ACCESS.because(text));
        match (self, frame, side) {
            (Self::SaslInit, SaslFrame::Init(init), _) => {
                let allowed = init.mechanism.as_str() == ANONYMOUS;
                let code = if allowed { SaslCode::Ok } else { SaslCode::Auth };
                frame::write(out, Layer::Sasl, 0, &SaslOutcome { code, additional_data: None });
                if !allowed {
                    let mechanism = quoted(init.mechanism.as_str());
                    return denied(format!("SASL mechanism {mechanism} is not offered"));
                }
                Ok(Self::AmqpHeader)
            }
            (
                Self::SaslMechanisms,
                SaslFrame::Mechanisms(offer),
                Side::Client { hostname, credentials },
            ) => {
                let (mechanism, response) = match credentials {
                    Some(user) => (PLAIN, format!("\0{}\0{}", user.username, user.password)),
                    None => (ANONYMOUS, String::new()),
                };
                let offered: Vec<_> =
                    offer.sasl_server_mechanisms.iter().map(Symbol::as_str).collect();
                if !offered.contains(&mechanism) {
                    let offered = quoted(&offered.join(", "));
                    return denied(format!("the peer offers SASL {offered}, not {mechanism}"));
                }
                let init = SaslInit {
                    mechanism: mechanism.into(),
                    initial_response: Some(response.into_bytes().into()),
                    hostname: Some(hostname.clone()),
                };
                frame::write(out, Layer::Sasl, 0, &init);
                Ok(Self::SaslOutcome)
            }
            (Self::SaslOutcome, SaslFrame::Outcome(outcome), _) => match outcome.code {
                SaslCode::Ok => {
                    out.put_slice(AMQP_HEADER);
                    Ok(Self::AmqpHeader)
                }
                code => denied(format!("the peer refused the login (SASL code {code:?})")),
            },
            _ => Err(Condition::ILLEGAL_STATE.because("a SASL frame arrived out of turn")),
        }
    }
}
