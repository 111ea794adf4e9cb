//! A client's side of the SASL layer (5.3).
//!
//! SCRAM needs random numbers and slow hashing, so the caller computes each step. Input is not
//! processed until the caller answers.

use std::{fmt, time::Instant};

use fe2o3_amqp::frames::sasl::Frame as SaslFrame;

use super::{Connection, ConnectionEvent, Side, State, handshake::Handshake};
use crate::{
    CloseReason, Condition, quoted,
    types::{
        primitives::Symbol,
        sasl::{SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse},
    },
};

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
    /// With `None`, the login uses the first of [`PasswordMechanism::ALL`] that the peer offers.
    pub mechanism: Option<PasswordMechanism>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PasswordMechanism {
    Plain,
    ScramSha512,
    ScramSha256,
}

impl PasswordMechanism {
    /// PLAIN comes first, because a broker may offer SCRAM and have its keys for only some users.
    pub const ALL: [Self; 3] = [Self::Plain, Self::ScramSha512, Self::ScramSha256];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::ScramSha256 => "SCRAM-SHA-256",
        }
    }
}

/// A step of a client's SCRAM login, which the caller must compute.
#[derive(Debug)]
pub enum ScramStep {
    /// Produce the client's first message.
    Begin(PasswordMechanism),
    /// Produce the response to this challenge.
    Respond(Vec<u8>),
    /// Check the server's signature, which is the additional data of its successful outcome.
    Verify(Option<Vec<u8>>),
}

/// What a client's login waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ClientLogin {
    Mechanisms,
    Outcome,
    ChallengeOrOutcome,
    OwnersFirstMessage(PasswordMechanism),
    OwnersResponse,
    OwnersVerdict,
}

impl ClientLogin {
    pub(super) fn awaits_owner(self) -> bool {
        matches!(self, Self::OwnersFirstMessage(_) | Self::OwnersResponse | Self::OwnersVerdict)
    }
}

impl Connection {
    /// Answers [`ConnectionEvent::Scram`] with the bytes to send (none after
    /// [`ScramStep::Verify`]), then processes the buffered input.
    pub fn answer_scram(&mut self, answer: Result<Vec<u8>, CloseReason>, now: Instant) {
        let State::Handshake(Handshake::ClientLogin(awaited)) = self.state else { return };
        match (awaited, answer) {
            (_, Err(reason)) => self.fail(reason, State::Discarding, now),
            (ClientLogin::OwnersFirstMessage(mechanism), Ok(message)) => {
                self.write_init(mechanism.name(), message);
                self.wait_for(ClientLogin::ChallengeOrOutcome);
            }
            (ClientLogin::OwnersResponse, Ok(message)) => {
                self.write_sasl(&SaslResponse { response: message.into() });
                self.wait_for(ClientLogin::ChallengeOrOutcome);
            }
            (ClientLogin::OwnersVerdict, Ok(_)) => self.leave_sasl_layer(),
            _ => {}
        }
        self.consume_input(now);
    }

    pub(super) fn handle_servers_frame(
        &mut self,
        awaited: ClientLogin,
        frame: SaslFrame,
    ) -> Result<(), CloseReason> {
        match (awaited, frame) {
            (ClientLogin::Mechanisms, SaslFrame::Mechanisms(offer)) => self.log_in(&offer)?,
            (_, SaslFrame::Outcome(SaslOutcome { code, .. })) if !matches!(code, SaslCode::Ok) => {
                return Err(Condition::UNAUTHORIZED_ACCESS.because(format!(
                    "the peer refused the login (SASL code {code:?}); check the user name and \
                     password"
                )));
            }
            (ClientLogin::Outcome, SaslFrame::Outcome(_)) => self.leave_sasl_layer(),
            (ClientLogin::ChallengeOrOutcome, SaslFrame::Challenge(it)) => {
                let step = ScramStep::Respond(it.challenge.into_vec());
                self.ask_for_scram(step, ClientLogin::OwnersResponse);
            }
            (ClientLogin::ChallengeOrOutcome, SaslFrame::Outcome(it)) => {
                let step = ScramStep::Verify(it.additional_data.map(|data| data.into_vec()));
                self.ask_for_scram(step, ClientLogin::OwnersVerdict);
            }
            _ => return Err(Condition::ILLEGAL_STATE.because("a SASL frame arrived out of turn")),
        }
        Ok(())
    }

    fn log_in(&mut self, offer: &SaslMechanisms) -> Result<(), CloseReason> {
        let Side::Client { credentials, has_certificate, .. } = &self.side else { return Ok(()) };
        let offered: Vec<_> = offer.sasl_server_mechanisms.iter().map(Symbol::as_str).collect();
        let not_offered = |wanted: &str| {
            let offered = quoted(&offered.join(", "));
            Condition::UNAUTHORIZED_ACCESS
                .because(format!("the peer offers SASL {offered}, not {wanted}"))
        };
        let (mechanism, response) = match credentials {
            Some(user) => {
                let wanted = user.mechanism.map_or(PasswordMechanism::ALL.to_vec(), |it| vec![it]);
                let names = Vec::from_iter(wanted.iter().map(|it| it.name()));
                match wanted.into_iter().find(|it| offered.contains(&it.name())) {
                    Some(plain @ PasswordMechanism::Plain) => {
                        (plain.name(), format!("\0{}\0{}", user.username, user.password))
                    }
                    Some(scram) => {
                        let awaited = ClientLogin::OwnersFirstMessage(scram);
                        self.ask_for_scram(ScramStep::Begin(scram), awaited);
                        return Ok(());
                    }
                    None => return Err(not_offered(&names.join(" or "))),
                }
            }
            None if *has_certificate && offered.contains(&"EXTERNAL") => {
                ("EXTERNAL", String::new())
            }
            None if offered.contains(&"ANONYMOUS") => ("ANONYMOUS", String::new()),
            None if *has_certificate => {
                return Err(not_offered("EXTERNAL; it takes this certificate as no user's login"));
            }
            None => return Err(not_offered("ANONYMOUS; it needs a user name")),
        };
        self.write_init(mechanism, response.into_bytes());
        self.wait_for(ClientLogin::Outcome);
        Ok(())
    }

    fn write_init(&mut self, mechanism: &str, response: Vec<u8>) {
        self.write_sasl(&SaslInit {
            mechanism: mechanism.into(),
            initial_response: Some(response.into()),
            hostname: self.side.hostname(),
        });
    }

    fn ask_for_scram(&mut self, step: ScramStep, awaited: ClientLogin) {
        self.events.push_back(ConnectionEvent::Scram(step));
        self.wait_for(awaited);
    }

    fn wait_for(&mut self, awaited: ClientLogin) {
        self.state = State::Handshake(Handshake::ClientLogin(awaited));
    }
}
