//! The open frames of both sides (2.4.1).

use std::time::{Duration, Instant};

use super::{Connection, ConnectionEvent, State};
use crate::{
    CloseReason, Condition, quoted,
    types::{
        definitions::{Error, Fields, MIN_MAX_FRAME_SIZE},
        performatives::Open,
        primitives::{Array, Symbol, Value},
    },
};

/// How long a server holds back its open frame. It waits for the client's open, because its own
/// must announce the close that follows if the container id is taken. The limit is for clients that
/// wait for the server's open.
const OPEN_PATIENCE: Duration = Duration::from_millis(500);

pub const SOLE_CONNECTION: &str = "sole-connection-for-container";

/// What the peer's open frame says about the peer.
#[derive(Debug, Clone, Default)]
pub struct PeerOpen {
    pub container_id: String,
    /// Whether the `product` property names Qpid JMS.
    pub is_qpid_jms: bool,
    /// Whether the `user-agent` property names an Azure Service Bus SDK.
    pub is_service_bus: bool,
}

impl PeerOpen {
    /// Whether the container id is a client id. Qpid JMS generates a container id when the
    /// application sets no client id, and that one does not count.
    pub fn has_client_id(&self) -> bool {
        !(self.is_qpid_jms && self.container_id.starts_with("ID:"))
    }
}

impl Connection {
    /// Answers [`ConnectionEvent::Claimed`], then processes the buffered input.
    pub fn answer_claim(&mut self, peer: PeerOpen, is_granted: bool, now: Instant) {
        if self.state != State::AwaitingClaim {
            return;
        }
        if is_granted {
            self.open(peer);
        } else {
            let field = |name: &str, value| Some(Fields::from_iter([(Symbol::from(name), value)]));
            let id = quoted(&peer.container_id);
            let reason = Condition::INVALID_FIELD
                .because(format!("another connection has the client id {id}"));
            let info = field("invalid-field", Value::Symbol("container-id".into()));
            self.send_open(field("amqp:connection-establishment-failed", Value::Bool(true)));
            self.write_close(
                Some(Error { info: info.map(Box::new), ..Error::from(&reason) }),
                State::CloseSent,
                now,
            );
            self.events.push_back(ConnectionEvent::Failed(reason));
        }
        self.consume_input(now);
    }

    pub(super) fn await_open(&mut self) {
        self.state = State::AwaitingOpen;
        self.clock.open_due = Some(self.clock.last_heard + OPEN_PATIENCE);
    }

    /// Sends our open frame, unless it has been sent already.
    pub(super) fn send_open(&mut self, properties: Option<Fields>) {
        if self.clock.open_due.take().is_none() {
            return;
        }
        let offered =
            Vec::from_iter(self.settings.offered_capabilities.iter().copied().map(Symbol::from));
        let offered_capabilities = (!offered.is_empty()).then_some(Array(offered));
        let half_in_ms = |limit: Duration| u32::try_from(limit.as_millis() / 2).unwrap_or(u32::MAX);
        let open = Open {
            container_id: self.settings.container_id.clone(),
            hostname: self.side.hostname(),
            max_frame_size: self.settings.max_frame_size.into(),
            channel_max: self.settings.channel_max.into(),
            idle_time_out: self.settings.idle_timeout.map(half_in_ms),
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities,
            desired_capabilities: None,
            properties,
        };
        self.write(0, &open);
    }

    pub(super) fn handle_open(&mut self, open: Open) -> Result<(), CloseReason> {
        let max_frame_size = open.max_frame_size.0;
        if (max_frame_size as usize) < MIN_MAX_FRAME_SIZE {
            return Err(Condition::INVALID_FIELD.because(format!(
                "max-frame-size is {max_frame_size}, but must be at least {MIN_MAX_FRAME_SIZE}"
            )));
        }
        self.max_output_frame = self.max_output_frame.min(max_frame_size);
        self.channel_max = self.channel_max.min(open.channel_max.0);
        self.clock.opened(open.idle_time_out);
        let property = |name| match open.properties.as_ref()?.get(&Symbol::from(name))? {
            Value::String(text) => Some(text.as_str()),
            _ => None,
        };
        let is_qpid_jms = property("product") == Some("QpidJMS");
        let is_service_bus = property("user-agent").is_some_and(|it| {
            it.contains("azsdk-") && it.to_ascii_lowercase().contains("servicebus")
        });
        let peer = PeerOpen { container_id: open.container_id, is_qpid_jms, is_service_bus };
        let claims = open
            .desired_capabilities
            .is_some_and(|all| all.iter().any(|it| it.as_str() == SOLE_CONNECTION));
        if claims && self.settings.offered_capabilities.contains(&SOLE_CONNECTION) {
            self.state = State::AwaitingClaim;
            self.events.push_back(ConnectionEvent::Claimed(peer));
        } else {
            self.open(peer);
        }
        Ok(())
    }

    fn open(&mut self, peer: PeerOpen) {
        self.send_open(None);
        self.state = State::Open;
        self.events.push_back(ConnectionEvent::Opened(peer));
    }
}
