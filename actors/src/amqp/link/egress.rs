//! The egress link actor: sends what its source offers, and reports how each delivery ended.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, AsyncContext, Context, Handler, Recipient};
use router_protocol::{
    Condition, LinkInput, LinkOutput, Outcome, Sender, attach, types::primitives::Value,
};
use router_routing::{EndedBy, Offer};

use super::{
    Handshake, LinkContext, Started,
    enlisted::{AtPeer, Enlisted},
    settling_time,
    unsettled::Unsettled,
};
use crate::{
    messages::{
        Allowance, Demand, InputsReceived, LinkAddress, LinkEnded, Participant, SourceEvent,
        SourceLink, TransactionGuards, Written,
    },
    runtime::{Child, Exit, ExitGuard, Exited, Reply, Stop, Totals, fault},
    telemetry::{Counted, MessageSpan},
};

/// How many bytes of one link's messages may wait for the socket: enough to keep a fast peer busy.
const UNWRITTEN_BYTES: u64 = 256 * 1024;

/// How long a link waits for a rollback, which takes microseconds unless the coordinator refuses it
/// or a message in its transaction is still arriving.
const ROLLBACK_WAIT: Duration = Duration::from_secs(1);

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
    context: LinkContext,
    handshake: Option<Handshake>,
    phase: Phase,
    sender: Sender,
    echo_is_due: bool,
    source: Option<(Recipient<Demand>, Reply<LinkEnded>)>,
    participant: Option<Participant>,
    /// Offers not sent yet. Empty unless the receiver took back the credit that they were made for.
    offers: VecDeque<Offer>,
    /// The number of the drain request that is complete once `offers` are sent.
    drained: Option<u64>,
    /// The offers sent or given back. `written_bytes` is how much of them no longer awaits a write.
    taken: Totals,
    written_bytes: u64,
    sent: Totals,
    /// Deliveries settled in a transaction count as unsettled until the transaction ends.
    unsettled: Unsettled,
    /// Numbers the receiver's drain requests, so that the source's answer to an earlier request
    /// does not complete the current one.
    drains: u64,
    settlements: Vec<(u64, Outcome)>,
    enlisted: Enlisted,
    rollback_timer_runs: bool,
    last_allowance: Allowance,
    exit: Option<Exit>,
}

impl EgressLink {
    pub(crate) fn start(
        context: LinkContext,
        handshake: Handshake,
        open_source: impl FnOnce(SourceLink),
    ) -> Started {
        let status = Arc::clone(&context.status);
        let mut sender = Sender::new(&handshake.ours);
        handshake.theirs.iter().for_each(|theirs| sender.handle_attach(theirs));
        let link = Self {
            context,
            sender,
            handshake: Some(handshake),
            phase: Phase::Opening,
            echo_is_due: false,
            source: None,
            participant: None,
            offers: VecDeque::new(),
            drained: None,
            taken: Totals::default(),
            written_bytes: 0,
            sent: Totals::default(),
            unsettled: Unsettled::default(),
            drains: 0,
            settlements: Vec::new(),
            enlisted: Enlisted::default(),
            rollback_timer_runs: false,
            last_allowance: Allowance::default(),
            exit: None,
        }
        .start();
        let guard = ExitGuard::of((), link.clone().recipient());
        open_source(SourceLink { events: link.clone().recipient(), status, guard });
        let (inputs, written) = (link.clone().recipient(), Some(link.clone().recipient()));
        (LinkAddress { inputs, written }, Child::new(link))
    }

    /// Sends what credit allows, and updates the source. Runs after each actor message.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.unsettled.count(&self.context.connection.services.telemetry);
        self.context.outputs.reserve(self.offers.len());
        while let Some(offer) =
            self.offers.pop_front_if(|_| self.phase == Phase::Open && self.sender.credit() > 0)
        {
            self.send(offer, now);
        }
        if self.handshake.is_none() {
            let is_drained = self.drained.take() == Some(self.drains);
            if is_drained || self.sender.credit() == 0 || self.phase == Phase::Draining {
                self.context.outputs.extend(self.sender.finish_drain());
            }
            if std::mem::take(&mut self.echo_is_due) {
                self.context.outputs.push(self.sender.flow());
            }
        }
        self.context.flush();
        self.publish_status(now);
        if self.phase == Phase::Draining
            && self.unsettled.len() == 0
            && self.written_bytes >= self.taken.bytes
        {
            self.phase = Phase::Closing;
        }

        let is_open = self.phase == Phase::Open;
        match is_open && self.enlisted.rolling_back().next().is_some() {
            true => self.await_rollback(ctx),
            false => self.demand(),
        }
    }

    /// Tells the source of settlements, and of what it may offer.
    fn demand(&mut self) {
        let Some((demands, _)) = &self.source else { return };
        let is_open = self.phase == Phase::Open;
        let allowance = Allowance {
            messages: self.taken.messages + u64::from(self.sender.credit()) * u64::from(is_open),
            bytes: self.written_bytes + UNWRITTEN_BYTES,
            drain: (is_open && self.sender.is_draining()).then_some(self.drains),
        };
        if allowance != self.last_allowance || !self.settlements.is_empty() {
            self.last_allowance = allowance;
            demands.do_send(Demand {
                link: self.context.status.id,
                settlements: std::mem::take(&mut self.settlements),
                allowance,
            });
        }
        if self.phase == Phase::Closing {
            self.source = None;
        }
    }

    /// A client may release messages and give credit right after it asks for a rollback. Both are
    /// withheld from the source until the rollback is done, so that the transaction's messages are
    /// redelivered first. Other outcomes are passed on, since the next commit may need them.
    fn await_rollback(&mut self, ctx: &mut Context<Self>) {
        let is_final = |(_, outcome): &mut (u64, Outcome)| {
            !matches!(
                outcome,
                Outcome::Released | Outcome::Modified { undeliverable_here: false, .. }
            )
        };
        let settlements: Vec<_> = self.settlements.extract_if(.., is_final).collect();
        if let Some((demands, _)) = self.source.as_ref().filter(|_| !settlements.is_empty()) {
            demands.do_send(Demand {
                link: self.context.status.id,
                settlements,
                allowance: self.last_allowance,
            });
        }
        if !std::mem::replace(&mut self.rollback_timer_runs, true) {
            let awaited: Vec<_> = self.enlisted.rolling_back().collect();
            ctx.run_later(ROLLBACK_WAIT, |link, ctx| {
                link.rollback_timer_runs = false;
                awaited.into_iter().for_each(|it| link.enlisted.stop_waiting_for(it));
                link.advance(ctx);
            });
        }
    }

    fn publish_status(&self, now: Instant) {
        let Totals { messages, bytes } = self.sent;
        let mut activity = self.context.status.activity();
        activity.update(messages, bytes, self.sender.credit(), self.unsettled.len(), now);
        let has_unwritten = self.written_bytes < self.taken.bytes;
        activity.unwritten_since = has_unwritten.then(|| activity.unwritten_since.unwrap_or(now));
    }

    fn send(&mut self, offer: Offer, now: Instant) {
        fault::panic_if_wanted("egress-link", &offer.message);
        let (tag, length) = (offer.tag, offer.message.len());
        if let Err(too_large) = self.sender.check_size(length) {
            return self.give_back(&offer, Outcome::rejected(too_large));
        }
        self.taken.add(length);
        let source =
            || Some(Arc::clone(&self.context.status.activity().member.as_ref()?.subscription));
        let tracer = self.context.connection.services.telemetry.tracer.as_ref();
        let span = tracer.and_then(|it| it.delivery(&offer.message, source));
        self.context.outputs.extend(self.sender.send(tag, offer.message));
        self.sent.add(length);
        if self.sender.is_presettled() {
            self.context.connection.services.telemetry.series.count(
                Counted::EgressPresettled,
                1,
                length as u64,
            );
            self.settlements.push((tag, Outcome::Accepted));
            span.into_iter().for_each(MessageSpan::succeed);
        } else {
            self.unsettled.add(tag, length, span, now);
        }
    }

    /// Returns an offer to the source with `outcome`, without sending it.
    fn give_back(&mut self, offer: &Offer, outcome: Outcome) {
        self.taken.add(offer.message.len());
        self.written_bytes += offer.message.len() as u64;
        self.settlements.push((offer.tag, outcome));
    }

    fn handle_input(&mut self, input: LinkInput, guards: &TransactionGuards) {
        match input {
            LinkInput::Attached(theirs) if attach::is_refusal(&theirs) => {}
            LinkInput::Attached(theirs) => {
                self.sender.handle_attach(&theirs);
                self.open();
            }
            LinkInput::Flow(flow) => {
                self.drains += u64::from(flow.drain && !self.sender.is_draining());
                self.echo_is_due |= flow.echo;
                self.sender.handle_flow(flow);
            }
            LinkInput::Properties(properties) => {
                if properties
                    .iter()
                    .any(|(key, value)| key.as_str() == "txn-id" && *value != Value::Null)
                {
                    let why = "transactional acquisition is not offered: settle in the transaction";
                    self.close(Exit::Failed(Condition::NOT_IMPLEMENTED.because(why)));
                }
            }
            LinkInput::Settled { tag, outcome }
                if self.enlisted.note_settled_by_peer(tag, outcome.as_ref()) => {}
            LinkInput::Settled { tag, outcome } => self.settle(tag, self.sender.outcome(outcome)),
            LinkInput::Enlisted { transaction, tag, outcome, unsettled_id } => {
                match guards.get(transaction).filter(|_| self.participant.is_some()) {
                    Some(guard) => {
                        self.enlisted.add(guard, tag, self.sender.outcome(outcome), unsettled_id)
                    }
                    // That transaction will never commit.
                    None if let Some(id) = unsettled_id => {
                        self.context.outputs.push(LinkOutput::Restore { id })
                    }
                    None if self.enlisted.note_settled_by_peer(tag, None) => {}
                    None => self.settle(tag, Outcome::Released),
                }
            }
            LinkInput::EchoWanted if self.handshake.is_some() => {}
            LinkInput::EchoWanted => self.context.outputs.push(self.sender.ask_for_echo()),
            LinkInput::Detached(error) => {
                // Qpid JMS releases its unread prefetch only after our detach, which is too late.
                let releases = self.context.connection.peer.get().is_some_and(|it| it.is_qpid_jms);
                if let Some((_, attachment)) =
                    self.source.as_mut().filter(|_| releases && error.is_none())
                {
                    attachment.amend(|it| it.ended_by = EndedBy::ReleasingClient);
                }
                self.close(Exit::by_peer(error));
            }
            LinkInput::Transfer(_) => {
                let reason = Condition::ILLEGAL_STATE.because("a receiver sent a transfer");
                self.close(Exit::Failed(reason));
            }
        }
    }

    fn settle(&mut self, tag: u64, outcome: Outcome) {
        // The peer's disposition may have crossed with a commit. The commit's outcome stands.
        if self.unsettled.settle(tag, &outcome, &self.context.connection.services.telemetry) {
            self.settlements.push((tag, outcome));
        }
    }

    fn conclude(&mut self, tag: u64, outcome: Outcome, is_committed: bool) {
        match (self.enlisted.remove(tag), is_committed) {
            (at_peer, true) => {
                self.unsettled.settle(tag, &outcome, &self.context.connection.services.telemetry);
                if let AtPeer::Unsettled { id } = at_peer {
                    self.context.outputs.push(LinkOutput::Retire { id, outcome });
                }
            }
            (AtPeer::Settled(own), false) => self.settle(tag, own.unwrap_or(outcome)),
            // The peer still holds the delivery, and may give it another outcome (4.4.4.2).
            (AtPeer::Unsettled { id }, false) => {
                self.context.outputs.push(LinkOutput::Restore { id })
            }
        }
    }

    fn open(&mut self) {
        self.handshake = None;
        self.context.status.attached();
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

impl Drop for EgressLink {
    fn drop(&mut self) {
        self.unsettled.abandon(&self.context.connection.services.telemetry);
    }
}

impl Actor for EgressLink {
    type Context = Context<Self>;
}

impl Handler<InputsReceived> for EgressLink {
    type Result = ();

    fn handle(&mut self, InputsReceived(inputs, guards): InputsReceived, ctx: &mut Context<Self>) {
        self.settlements.reserve(inputs.len());
        inputs.into_iter().for_each(|input| self.handle_input(input, &guards));
        // The group member must get the other settlements before a transaction asks it to prepare.
        self.advance(ctx);
        if let Some(source) = &self.participant {
            self.enlisted.hand_in(&guards, self.context.status.id, source);
        }
        guards.finish();
    }
}

impl Handler<Written> for EgressLink {
    type Result = ();

    fn handle(&mut self, Written(bytes): Written, ctx: &mut Context<Self>) {
        self.written_bytes += bytes as u64;
        self.context.status.activity().unwritten_since = None;
        self.advance(ctx);
    }
}

impl Handler<SourceEvent> for EgressLink {
    type Result = ();

    fn handle(&mut self, event: SourceEvent, ctx: &mut Context<Self>) {
        match event {
            SourceEvent::Started { demands, participant, attachment } => {
                (self.source, self.participant) = (Some((demands, attachment)), participant);
            }
            SourceEvent::Concluded { transaction, settlements, is_committed } => {
                self.enlisted.stop_waiting_for(transaction);
                settlements.into_iter().for_each(|(tag, it)| self.conclude(tag, it, is_committed));
            }
            SourceEvent::Ready => {
                if let Some(handshake) = &self.handshake {
                    self.context.attach(&handshake.ours);
                    if handshake.theirs.is_some() {
                        self.open();
                    }
                }
            }
            SourceEvent::Offered { offers, drained } => {
                fault::panic_if_armed("busy-link");
                self.offers.extend(offers);
                self.drained = drained;
            }
            // Pre-settled messages are committed already, so nobody else will send them.
            SourceEvent::Recalled if self.sender.is_presettled() => {}
            SourceEvent::Recalled => std::mem::take(&mut self.offers)
                .into_iter()
                .for_each(|offer| self.give_back(&offer, Outcome::Released)),
            SourceEvent::Exhausted => self.drain(),
        }
        self.advance(ctx);
    }
}

impl Handler<Stop> for EgressLink {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        match how {
            Stop::Now => self.close(Exit::Clean),
            Stop::DrainBy(deadline) => {
                self.drain();
                ctx.run_later(settling_time(deadline), |link, ctx| {
                    link.close(Exit::Clean);
                    link.advance(ctx);
                });
            }
        }
        self.advance(ctx);
    }
}

/// The source has stopped. If it failed, the peer gets the error even if it had asked to detach.
impl Handler<Exited<()>> for EgressLink {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        // A source that stops unasked has lost its supervisor.
        let was_asked = self.phase == Phase::Closing;
        let exit = if exit == Exit::Clean && !was_asked { Exit::Panicked } else { exit };
        let failure = exit.error_for_peer("Kafka consumer").map(Exit::Failed);
        self.context.exit(failure.or(self.exit.take()).unwrap_or(Exit::Clean), ctx);
    }
}
