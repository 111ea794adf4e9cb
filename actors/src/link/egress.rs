//! The egress link actor: sends what its source offers, and reports how each delivery ended.

use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Recipient};
use router_protocol::{Condition, LinkInput, Outcome, Sender, attach};
use router_routing::{Offer, Settlement};

use super::{Handshake, Port, Started};
use crate::{
    fault,
    messages::{
        Allowance, Child, Demand, Exit, ExitGuard, Exited, InputsReceived, LinkAddress,
        SourceEvent, SourceLink, Stop, Totals, Written,
    },
    telemetry::Counted,
};

/// How much of one link's messages may wait for the socket. It keeps a fast peer busy, and is all
/// that a peer which has stopped reading costs.
const UNWRITTEN_BYTES: u64 = 512 * 1024;

/// How long a shutdown waits for settlements. A client may never get to what it has prefetched.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Opening,
    Open,
    /// Sends nothing more, and waits for the receiver to settle.
    Draining,
    /// Waits for the source's last commit.
    Closing,
}

pub(crate) struct EgressLink {
    port: Port,
    handshake: Option<Handshake>,
    phase: Phase,
    sender: Sender,
    echo_is_due: bool,
    source: Option<(Recipient<Demand>, Child)>,
    offered: Totals,
    written_bytes: u64,
    unsettled: usize,
    /// Counts the receiver's drains, so that an answer to an earlier one is not taken for this.
    drains: u64,
    settlements: Vec<(u64, Settlement)>,
    last_allowance: Allowance,
    exit: Option<Exit>,
}

impl EgressLink {
    pub(crate) fn start(
        port: Port,
        handshake: Handshake,
        open_source: impl FnOnce(SourceLink),
    ) -> Started {
        let link = Self {
            port,
            sender: Sender::new(&handshake.ours),
            handshake: Some(handshake),
            phase: Phase::Opening,
            echo_is_due: false,
            source: None,
            offered: Totals::default(),
            written_bytes: 0,
            unsettled: 0,
            drains: 0,
            settlements: Vec::new(),
            last_allowance: Allowance::default(),
            exit: None,
        }
        .start();
        let guard = ExitGuard::of((), link.clone().recipient());
        open_source(SourceLink { events: link.clone().recipient(), guard });
        let (inputs, written) = (link.clone().recipient(), Some(link.clone().recipient()));
        (LinkAddress { inputs, written }, Child::new(link))
    }

    /// Carries out whatever the last message made possible.
    fn advance(&mut self) {
        if self.handshake.is_none() {
            if self.sender.credit() == 0 || self.phase == Phase::Draining {
                self.port.outputs.extend(self.sender.finish_drain());
            }
            if std::mem::take(&mut self.echo_is_due) {
                self.port.outputs.push(self.sender.flow());
            }
        }
        self.port.flush();
        if self.phase == Phase::Draining
            && self.unsettled == 0
            && self.written_bytes >= self.offered.bytes
        {
            self.phase = Phase::Closing;
        }

        let Some((demands, source)) = &self.source else { return };
        let is_open = self.phase == Phase::Open;
        let allowance = Allowance {
            messages: self.offered.messages + u64::from(self.sender.credit()) * u64::from(is_open),
            bytes: self.written_bytes + UNWRITTEN_BYTES,
            drain: (is_open && self.sender.is_draining()).then_some(self.drains),
        };
        if allowance != self.last_allowance || !self.settlements.is_empty() {
            self.last_allowance = allowance;
            demands
                .do_send(Demand { settlements: std::mem::take(&mut self.settlements), allowance });
        }
        if self.phase == Phase::Closing {
            source.stop(Stop::Now);
            self.source = None;
        }
    }

    fn send(&mut self, offer: Offer) {
        fault::panic_if_wanted("egress-link", &offer.message);
        self.offered.add(&offer);
        let (tag, size) = (offer.tag, offer.message.len() as u64);
        let is_open = self.phase == Phase::Open;
        match is_open.then(|| self.sender.send(tag, offer.message)).flatten() {
            Some(delivery) if self.sender.is_presettled() => {
                self.port.outputs.push(delivery);
                self.port.services.telemetry.count(Counted::EgressPresettled, 1);
                self.settlements.push((tag, Settlement::Outcome(Outcome::Accepted)));
            }
            Some(delivery) => {
                self.port.outputs.push(delivery);
                self.unsettled += 1;
            }
            None => {
                self.written_bytes += size;
                self.settlements.push((tag, Settlement::Unsent));
            }
        }
    }

    fn handle_input(&mut self, input: LinkInput) {
        match input {
            LinkInput::Attached(theirs) if attach::is_refusal(&theirs) => {}
            LinkInput::Attached(_) => self.open(),
            LinkInput::Flow(flow) => {
                self.drains += u64::from(flow.drain && !self.sender.is_draining());
                self.echo_is_due |= flow.echo;
                self.sender.handle_flow(flow);
            }
            LinkInput::Settled { tag, outcome } => {
                let outcome = self.sender.outcome(outcome);
                self.port.services.telemetry.count(Counted::egress(&outcome), 1);
                self.unsettled -= 1;
                self.settlements.push((tag, Settlement::Outcome(outcome)));
            }
            LinkInput::Detached(error) => self.close(Exit::by_peer(error)),
            LinkInput::Transfer(_) => {
                let reason = Condition::ILLEGAL_STATE.because("a receiver sent a transfer");
                self.close(Exit::Failed(reason));
            }
        }
    }

    fn open(&mut self) {
        self.handshake = None;
        if self.phase == Phase::Opening {
            self.phase = Phase::Open;
        }
    }

    fn drain(&mut self) {
        if self.phase != Phase::Closing {
            self.phase = Phase::Draining;
        }
    }

    fn close(&mut self, exit: Exit) {
        self.exit.get_or_insert(exit);
        self.phase = Phase::Closing;
    }
}

impl Actor for EgressLink {
    type Context = Context<Self>;
}

impl Handler<InputsReceived> for EgressLink {
    type Result = ();

    fn handle(&mut self, InputsReceived(inputs): InputsReceived, _: &mut Context<Self>) {
        inputs.into_iter().for_each(|input| self.handle_input(input));
        self.advance();
    }
}

impl Handler<Written> for EgressLink {
    type Result = ();

    fn handle(&mut self, Written(bytes): Written, _: &mut Context<Self>) {
        self.written_bytes += bytes as u64;
        self.advance();
    }
}

impl Handler<SourceEvent> for EgressLink {
    type Result = ();

    fn handle(&mut self, event: SourceEvent, _: &mut Context<Self>) {
        match event {
            SourceEvent::Started { demands, child } => self.source = Some((demands, child)),
            SourceEvent::Ready => {
                if let Some(handshake) = &self.handshake {
                    self.port.attach(&handshake.ours);
                    if handshake.theirs.is_some() {
                        self.open();
                    }
                }
            }
            SourceEvent::Offered { offers, drained } => {
                offers.into_iter().for_each(|offer| self.send(offer));
                if drained == Some(self.drains) {
                    self.port.outputs.extend(self.sender.finish_drain());
                }
            }
            SourceEvent::Exhausted => self.drain(),
        }
        self.advance();
    }
}

impl Handler<Stop> for EgressLink {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        match how {
            Stop::Now => self.close(Exit::Clean),
            Stop::DrainBy(deadline) => {
                self.drain();
                let left = deadline.saturating_duration_since(Instant::now());
                ctx.run_later(SETTLE_TIMEOUT.min(left / 2), |link, _| {
                    link.close(Exit::Clean);
                    link.advance();
                });
            }
        }
        self.advance();
    }
}

/// The source has stopped. If it failed, the link's peer is told even when it had asked to go.
impl Handler<Exited<()>> for EgressLink {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        // A source that stops unasked has lost its supervisor.
        let was_asked = self.phase == Phase::Closing;
        let exit = if exit == Exit::Clean && !was_asked { Exit::Panicked } else { exit };
        let failure = exit.error_for_peer("Kafka consumer").map(Exit::Failed);
        self.port.exit(failure.or(self.exit.take()).unwrap_or(Exit::Clean), ctx);
    }
}
