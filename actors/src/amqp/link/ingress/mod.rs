//! The ingress link actor: receives deliveries, and settles each once its sink has stored it.

mod held;
mod outcomes;
mod spans;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use actix::{Actor, AsyncContext, Context, Handler};
use router_protocol::{
    CloseReason, Condition, Delivery, Limit, LinkInput, Receiver, TransactionId, attach,
    types::{definitions::SenderSettleMode, performatives::Attach},
};
use router_routing::names::ERROR_TO_KAFKA;

use self::held::{Arrived, Held};
use super::{
    Handshake, LinkContext, Sink, SinkEvent, Started, settling_time,
    window::{InFlight, Window},
};
use crate::{
    amqp::link::ConnectionRole,
    messages::{InputsReceived, LinkAddress, Ticket, TransactionGuard, TransactionGuards, Work},
    runtime::{Child, Exit, Permit, Stop, Totals, fault},
    telemetry::{Counted, MessageSpan},
};

/// Partitions acknowledge in any order. An outcome waits up to this long for earlier deliveries, so
/// that one disposition covers them all.
const MERGE_DELAY: Duration = Duration::from_millis(20);

/// How long the answer to a peer's detach or close waits for messages that are in flight.
const PARTING_TIMEOUT: Duration = Duration::from_secs(3);

/// How many times an incomplete delivery is checked within `transfer_timeout`.
const TRANSFER_CHECKS: u32 = 4;

/// While a send rate throttles the connection, `transfer_timeout` is this many times as long.
const PACED_PATIENCE: u32 = 30;

/// An ingress link's limits on credit and message size.
#[derive(Debug, Clone, Copy)]
pub(crate) struct IngressLimits {
    pub(crate) credit: usize,
    /// A larger message is discarded as it arrives.
    pub(crate) message_size: usize,
}

pub(crate) struct IngressLink<S> {
    context: LinkContext,
    pub(crate) sink: S,
    /// `None` once both attach frames have been exchanged.
    handshake: Option<Handshake>,
    receiver: Option<Receiver>,
    message_size: u64,
    /// False if the sender listed the outcomes that it supports, and `rejected` is not among them.
    may_reject: bool,
    window: Window,
    /// The deliveries that wait for a schema, if any do.
    held: Option<Box<Held>>,
    spans: BTreeMap<Ticket, Vec<MessageSpan>>,
    /// Whether a limit has left the sender without credit.
    is_starved: bool,
    received: Totals,
    /// The memory permit for the partly received delivery.
    assembling: Permit,
    /// Keeps the partly received delivery's transaction from committing without it.
    partial_guard: Option<TransactionGuard>,
    transfer_timer_runs: bool,
    merge_timer_runs: bool,
    /// Set once the link is to end, which it does when nothing is in flight.
    ending: Option<Exit>,
    /// Whether to let a delivery that has begun arrive in full.
    is_draining: bool,
}

impl<S: Sink> IngressLink<S> {
    pub(crate) fn start(
        context: LinkContext,
        handshake: Handshake,
        ingress_limits: IngressLimits,
        sink: impl FnOnce(&mut Context<Self>) -> S,
    ) -> Started {
        let window =
            Window::new(ingress_limits.credit, context.connection.services.limits.link_memory);
        let message_size = ingress_limits.message_size as u64;
        let link = Self::create(|ctx| Self {
            assembling: context.connection.assembly_budget.permit(0),
            context,
            sink: sink(ctx),
            receiver: handshake.theirs.as_ref().map(|it| {
                Receiver::new(&handshake.ours, it, message_size).taking_batches(S::TAKES_BATCHES)
            }),
            may_reject: handshake.theirs.is_none() || attach::allows_rejection(&handshake.ours),
            handshake: Some(handshake),
            message_size,
            window,
            held: None,
            spans: BTreeMap::new(),
            is_starved: false,
            partial_guard: None,
            transfer_timer_runs: false,
            received: Totals::default(),
            merge_timer_runs: false,
            ending: None,
            is_draining: false,
        });
        (LinkAddress { inputs: link.clone().recipient(), written: None }, Child::new(link))
    }

    /// Handles the sink's events, settles deliveries and tops up credit. Runs after actor messages.
    pub(crate) fn advance(&mut self, ctx: &mut Context<Self>) {
        let mut failure = None;
        for event in self.sink.flush() {
            let handled = self.handle_sink_event(event);
            failure = failure.or(handled.err());
        }
        self.report_accepted(failure.is_some());
        if let Some(reason) = failure {
            self.sink.wind_up();
            return self.context.exit(Exit::Failed(reason), ctx);
        }
        let is_mid_delivery = self.partial_id().is_some();
        let is_quiet = self.sink.is_abandoned()
            || (self.window.is_empty() && !(self.is_draining && is_mid_delivery));
        if is_quiet && (self.ending.is_some() || self.sink.capacity() == 0) {
            return self.context.exit(self.ending.take().unwrap_or(Exit::Clean), ctx);
        }
        self.top_up_credit();
        self.watch_held(ctx);
        if self.window.holds_back() && !std::mem::replace(&mut self.merge_timer_runs, true) {
            ctx.run_later(MERGE_DELAY, |link, _| {
                link.merge_timer_runs = false;
                link.report_accepted(true);
                link.flush();
            });
        }
        // No time-out in the client role: a broker may be slow with a huge message, and
        // that delays nobody else.
        if !self.transfer_timer_runs && self.context.connection.role == ConnectionRole::Server {
            self.watch_transfer(Duration::ZERO, ctx);
        }
        self.flush();
    }

    fn partial_id(&self) -> Option<u32> {
        self.receiver.as_ref()?.partial_id()
    }

    /// Ends the link if a delivery stays incomplete for `transfer_timeout`, since it holds memory
    /// that others need. `late` is the time counted so far.
    fn watch_transfer(&mut self, late: Duration, ctx: &mut Context<Self>) {
        let (watched, timeout) =
            (self.partial_id(), self.context.connection.services.limits.transfer_timeout);
        self.transfer_timer_runs = watched.is_some();
        let Some(id) = watched else { return };
        if late >= timeout {
            let reason = format!("delivery {id} has not ended after {timeout:?}");
            self.end(Stop::Now, Exit::Failed(Limit::TransferTimeout.exceeded(reason)), ctx);
            return self.advance(ctx);
        }
        let step = timeout / TRANSFER_CHECKS;
        ctx.run_later(step, move |link, ctx| {
            // The count restarts if the router has stopped reading: the sender is not at fault.
            let is_late = link.partial_id() == watched && link.context.connection.budget.room() > 0;
            let step = if link.context.status.is_paced(Instant::now()) {
                step / PACED_PATIENCE
            } else {
                step
            };
            link.watch_transfer(if is_late { late + step } else { Duration::ZERO }, ctx);
        });
    }

    fn flush(&mut self) {
        self.context.flush();
        let Totals { messages, bytes } = self.received;
        let credit = self.receiver.as_ref().map_or(0, Receiver::credit);
        let mut activity = self.context.status.activity();
        activity.update(messages, bytes, credit, self.window.unsettled(), Instant::now());
        activity.in_flight_since = self.window.waiting().next().map(|oldest| oldest.arrived);
    }

    /// Frees the memory that a burst left behind.
    pub(crate) fn shrink(&mut self) {
        self.window.shrink();
    }

    fn top_up_credit(&mut self) {
        let (Some(receiver), None, None) = (&mut self.receiver, &self.handshake, &self.ending)
        else {
            return;
        };
        let due = self.window.top_up(receiver.credit());
        let is_starved = due.is_none() && receiver.credit() == 0;
        if !std::mem::replace(&mut self.is_starved, is_starved) && is_starved {
            self.context.connection.services.telemetry.limit_met(Some(self.window.span().1));
        }
        let capacity = self.sink.capacity().saturating_sub(receiver.partial_id().is_some().into());
        let credit = due.unwrap_or(0).min(capacity);
        self.context.outputs.extend((credit > receiver.credit()).then(|| receiver.grant(credit)));
    }

    fn handle_input(
        &mut self,
        input: LinkInput,
        guards: &TransactionGuards,
        arrived: Instant,
        ctx: &mut Context<Self>,
    ) -> Result<(), CloseReason> {
        match (input, &mut self.receiver) {
            (LinkInput::Attached(theirs), _) => self.handle_answer(&theirs)?,
            (LinkInput::Properties(properties), _) => self.sink.notice(&properties),
            (LinkInput::Detached(error), _) => self.end(Stop::Now, Exit::by_peer(error), ctx),
            // Before our attach there is nothing to echo, and our first flow follows it anyway.
            (LinkInput::Flow(flow), Some(receiver)) if self.handshake.is_none() => {
                self.context.outputs.extend(receiver.handle_flow(flow));
            }
            (LinkInput::EchoWanted, Some(receiver)) if self.handshake.is_none() => {
                self.context.outputs.push(receiver.ask_for_echo());
            }
            (LinkInput::Transfer(transfer), Some(receiver)) => {
                if let Some(id) = transfer.transaction.filter(|_| self.partial_guard.is_none()) {
                    self.partial_guard = guards.get(id).map(TransactionGuard::split);
                }
                if let Some(guard) = self.partial_guard.as_ref().filter(|_| transfer.resume) {
                    let why =
                        "one of its deliveries was resumed, and the router keeps none to resume";
                    guard.hand_in(Work::Failed(Condition::ROLLED_BACK.because(why)));
                }
                let delivery = receiver.handle_transfer(transfer)?;
                if receiver.partial_id().is_some()
                    && let Some(limit) =
                        self.context.connection.assembly_budget.used_up(Limit::ConnectionMemory)
                {
                    self.context.connection.held_back(limit, arrived);
                    receiver.discard_partial(limit);
                }
                self.assembling.resize(receiver.buffered());
                match delivery {
                    Some(delivery) => self.take(delivery, arrived)?,
                    // The delivery was aborted or resumed. Its sender expects no outcome.
                    None if receiver.partial_id().is_none() => {
                        self.partial_guard.take().into_iter().for_each(TransactionGuard::finish)
                    }
                    None => {}
                }
            }
            (LinkInput::Transfer(_), None) => {
                return Err(Condition::ILLEGAL_STATE.because("a transfer came on a refused link"));
            }
            (
                LinkInput::Flow(_)
                | LinkInput::EchoWanted
                | LinkInput::Settled { .. }
                | LinkInput::Enlisted { .. },
                _,
            ) => {}
        }
        Ok(())
    }

    fn take(&mut self, delivery: Delivery, arrived: Instant) -> Result<(), CloseReason> {
        let Delivery { id, tag, settled, transaction, is_batch, message } = delivery;
        let bytes = message.as_deref().unwrap_or_default();
        fault::panic_if_wanted("ingress-link", bytes);
        self.received.add(bytes.len());
        let (size, open) = (bytes.len(), self.partial_guard.as_ref().map(TransactionGuard::id));
        let ticket =
            self.window.push(InFlight { id, tag, settled, transaction: open, size, arrived });
        self.start_spans(ticket, bytes, is_batch);
        let guard = self.partial_guard.take();
        if guard.is_none()
            && transaction.is_some()
            && self.context.connection.role == ConnectionRole::Server
        {
            return self.handle_sink_event(SinkEvent::Refused(ticket, TransactionId::unknown()));
        }
        self.put_or_hold(Arrived { ticket, message, guard, is_batch }, arrived);
        Ok(())
    }

    fn handle_answer(&mut self, theirs: &Attach) -> Result<(), CloseReason> {
        let Some(handshake) = self.handshake.take_if(|_| !attach::is_refusal(theirs)) else {
            return Ok(());
        };
        if theirs.snd_settle_mode == SenderSettleMode::Settled {
            return Err(Condition::PRECONDITION_FAILED.because(
                "the peer would forget each message as it sends it, so some could be lost",
            ));
        }
        self.sink.attached(theirs)?;
        self.receiver = Some(Receiver::new(&handshake.ours, theirs, self.message_size));
        self.context.status.attached();
        Ok(())
    }

    fn end(&mut self, how: Stop, exit: Exit, ctx: &mut Context<Self>) {
        self.ending.get_or_insert(exit);
        self.sink.wind_up();
        self.is_draining = how != Stop::Now;
        let patience = match how {
            Stop::DrainBy(deadline) => deadline.saturating_duration_since(Instant::now()),
            Stop::Now => PARTING_TIMEOUT,
        };
        if let (Some(receiver), None, true) =
            (&mut self.receiver, &self.handshake, self.is_draining)
        {
            self.context.outputs.push(receiver.grant(0));
        }
        ctx.run_later(patience, |link, ctx| {
            link.report_accepted(true);
            // A sender of pre-settled messages would take a clean end for success.
            let exit = match link.window.unsettled() {
                0 => link.ending.take().unwrap_or(Exit::Clean),
                count => Exit::Failed(ERROR_TO_KAFKA.because(format!(
                    "the link ended with {count} messages whose result is not known"
                ))),
            };
            link.context.exit(exit, ctx);
        });
    }
}

impl<S> Drop for IngressLink<S> {
    fn drop(&mut self) {
        let mut left = Totals::default();
        self.window.waiting().for_each(|delivery| left.add(delivery.size));
        self.context.connection.services.telemetry.series.count(
            Counted::IngressUnsettled,
            left.messages,
            left.bytes,
        );
    }
}

impl<S: Sink> Actor for IngressLink<S> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.advance(ctx);
    }
}

impl<S: Sink> Handler<InputsReceived> for IngressLink<S> {
    type Result = ();

    fn handle(&mut self, InputsReceived(inputs, guards): InputsReceived, ctx: &mut Context<Self>) {
        if matches!(self.ending, Some(Exit::Failed(_))) {
            return;
        }
        let now = Instant::now();
        // Deliveries before a protocol violation are in flight, and are settled before the detach.
        match inputs.into_iter().try_for_each(|it| self.handle_input(it, &guards, now, ctx)) {
            Ok(()) => guards.finish(),
            Err(violation) => self.end(Stop::Now, Exit::Failed(violation), ctx),
        }
        self.advance(ctx);
    }
}

impl<S: Sink> Handler<Stop> for IngressLink<S> {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        let stop = move |link: &mut Self, ctx: &mut Context<Self>| {
            link.end(how, Exit::Clean, ctx);
            link.advance(ctx);
        };
        match how {
            // Keep the link open for a while: a transacted client must still send and commit in
            // order to settle the messages that it has received.
            Stop::DrainBy(deadline) if self.context.connection.transactions.has_been_used() => {
                ctx.run_later(settling_time(deadline), stop);
            }
            _ => stop(self, ctx),
        }
    }
}
