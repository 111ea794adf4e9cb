//! The sink of a coordinator link: declares and discharges transactions (4.2, 4.3).

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use actix::{AsyncContext, Context, Handler, Recipient};
use router_protocol::{Answer, CloseReason, Condition, Control, Outcome, TransactionId};

use super::{Arrival, ConnectionContext, IngressLink, Sink, SinkEvent};
use crate::{
    messages::{Discharged, Failure, Ticket, TransactionGuard, Work},
    runtime::Reply,
};

/// A declare or a discharge that has not been answered.
struct Request {
    ticket: Ticket,
    answer: Option<SinkEvent>,
    /// Holds a discharge back until earlier ones are done, so that messages keep their order.
    turn: Option<TransactionGuard>,
}

impl Request {
    fn answered(ticket: Ticket, answer: Answer) -> Self {
        Self { ticket, answer: Some(SinkEvent::Answered(ticket, answer)), turn: None }
    }
}

pub(super) struct Coordinator {
    connection: Arc<ConnectionContext>,
    link: Recipient<Discharged>,
    /// The open transactions that this link declared. They are rolled back if the link ends.
    open: BTreeSet<TransactionId>,
    /// Requests are answered in order, because JMS declares its next transaction right after a
    /// commit, without waiting.
    requests: VecDeque<Request>,
    is_announced: bool,
}

impl Coordinator {
    pub(super) fn open(
        connection: &Arc<ConnectionContext>,
        ctx: &mut Context<IngressLink<Self>>,
    ) -> Self {
        Self {
            connection: Arc::clone(connection),
            link: ctx.address().recipient(),
            open: BTreeSet::new(),
            requests: VecDeque::new(),
            is_announced: false,
        }
    }

    fn obey(&mut self, ticket: Ticket, message: Arrival) -> Result<Request, CloseReason> {
        let ConnectionContext { services, transactions, .. } = &*self.connection;
        let message = message.map_err(|lost| lost.reason)?;
        let (id, is_commit) = match Control::read(&message, services.limits.bounds())? {
            Control::Declare => {
                let id = transactions
                    .declare(services, self.connection.tenant().cloned())
                    .inspect_err(|full| services.telemetry.limit_met(full.limit))?;
                self.open.insert(id);
                return Ok(Request::answered(ticket, Answer::Declared(id)));
            }
            Control::Commit(id) => (id, true),
            Control::RollBack(id) => (id, false),
        };
        let enlistment = self.open.take(&id).and_then(|id| transactions.remove(id));
        let turn = TransactionGuard::of(&enlistment.ok_or_else(TransactionId::unknown)?);
        let lost = Condition::INTERNAL_ERROR
            .because("the router's transaction failed, and its result is not known");
        let reply = Reply::new(self.link.clone(), Discharged(ticket, Err(Failure::Unknown(lost))));
        turn.hand_in(Work::Discharge { is_commit, principal: self.connection.principal(), reply });
        Ok(Request { ticket, answer: None, turn: Some(turn) })
    }
}

impl Sink for Coordinator {
    fn put(&mut self, ticket: Ticket, message: Arrival, _: Instant) {
        let request = self
            .obey(ticket, message)
            .unwrap_or_else(|why| Request::answered(ticket, Outcome::rejected(why).into()));
        self.requests.push_back(request);
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
        let ready = (!std::mem::replace(&mut self.is_announced, true)).then_some(SinkEvent::Ready);
        let answers =
            std::iter::from_fn(|| self.requests.pop_front_if(|it| it.answer.is_some())?.answer);
        let events: Vec<_> = ready.into_iter().chain(answers).collect();
        // Let the next discharge proceed, unless a commit's result is unknown. In that case the
        // link ends, and the remaining transactions roll back.
        if !events.iter().any(|it| matches!(it, SinkEvent::Failed(_))) {
            self.requests
                .front_mut()
                .and_then(|it| it.turn.take())
                .into_iter()
                .for_each(TransactionGuard::finish);
        }
        events
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.open.iter().for_each(|&id| drop(self.connection.transactions.remove(id)));
    }
}

impl Handler<Discharged> for IngressLink<Coordinator> {
    type Result = ();

    fn handle(&mut self, Discharged(ticket, result): Discharged, ctx: &mut Context<Self>) {
        let event = match result {
            Ok(()) => SinkEvent::Answered(ticket, Outcome::Accepted.into()),
            Err(Failure::RolledBack(cause)) => {
                SinkEvent::Answered(ticket, Outcome::rejected(rollback(cause)).into())
            }
            // Either outcome could be wrong, so the link ends with the discharge unsettled.
            Err(Failure::Unknown(reason)) => SinkEvent::Failed(reason),
        };
        if let Some(request) = self.sink.requests.iter_mut().find(|it| it.ticket == ticket) {
            request.answer = Some(event);
        }
        self.advance(ctx);
    }
}

/// The error for a failed commit. Clients recognise a rollback by its condition, so every cause
/// except a time-out gets `amqp:transaction:rollback` (4.5.8).
fn rollback(cause: CloseReason) -> CloseReason {
    let is_late = cause.condition == Condition::TRANSACTION_TIMEOUT;
    let condition = if is_late { cause.condition } else { Condition::ROLLED_BACK };
    condition.because(format!("the transaction was rolled back: {}", cause.description))
}
