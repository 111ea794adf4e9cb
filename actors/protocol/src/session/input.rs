//! What a session does with the peer's frames.

use super::{Handle, Session, SessionEvent};
use crate::{
    Annotations, CloseReason, Condition, Limit, LinkFlow, LinkId, LinkInput, Outcome, SessionFrame,
    TransactionId, attach,
    types::{
        definitions::Role,
        performatives::{Attach, Detach, Disposition, Flow},
    },
};

impl Session {
    pub fn handle_frame(&mut self, frame: SessionFrame) {
        let transaction = frame.transaction();
        if self.failed {
            return self.events.extend(transaction.map(SessionEvent::TransactionWorkLost));
        }
        let handled = match frame {
            SessionFrame::Attach(attach) => self.handle_attach(attach),
            SessionFrame::Flow(flow) => self.handle_flow(*flow),
            SessionFrame::Transfer(transfer) => self
                .windows
                .received_transfer()
                .and_then(|()| self.forward(transfer.handle, LinkInput::Transfer(transfer))),
            SessionFrame::Disposition(disposition, annotations) => {
                return self.handle_disposition(*disposition, annotations, transaction);
            }
            SessionFrame::Detach(detach) => self.handle_detach(*detach),
        };
        if let Err(reason) = handled {
            self.events.extend(transaction.map(SessionEvent::TransactionWorkLost));
            self.fail(reason);
        }
    }

    fn handle_attach(&mut self, attach: Box<Attach>) -> Result<(), CloseReason> {
        let handle = attach.handle.0;
        let max = self.our_handle_max.min(self.peer_handle_max);
        let over_limit = || {
            Limit::SessionLinks
                .exceeded(format!("a link with handle {handle} passes the handle-max of {max}"))
        };
        if handle > self.our_handle_max {
            return Err(over_limit());
        }
        if self.handles.by_peer_number(handle).is_some() {
            return Err(Condition::HANDLE_IN_USE.because(format!("handle {handle} is in use")));
        }
        let we_send = attach.role == Role::Receiver;
        if let Some(link) = self.unanswered.remove(&(attach.name.clone(), we_send)) {
            self.handles.bind(handle, link);
            return self.forward(handle, LinkInput::Attached(attach));
        }
        let refusal = Some(Box::new(attach::refusal(&attach)));
        let link = self.handles.insert(max, Handle { refusal, ..Handle::default() });
        let link = link.ok_or_else(over_limit)?;
        self.handles.bind(handle, link);
        self.events.push_back(SessionEvent::Attached(link, attach));
        Ok(())
    }

    fn handle_flow(&mut self, flow: Flow) -> Result<(), CloseReason> {
        self.windows.received_flow(&flow);
        self.serve_queue();
        match &flow.handle {
            Some(handle) => {
                if let Some(properties) = flow.properties {
                    self.forward(handle.0, LinkInput::Properties(Box::new(properties)))?;
                }
                let Flow { delivery_count, link_credit, drain, echo, .. } = flow;
                let state = LinkFlow { delivery_count, link_credit, drain, echo };
                return self.forward(handle.0, LinkInput::Flow(state));
            }
            None if flow.echo => self.write_flow(None),
            None => {}
        }
        Ok(())
    }

    fn handle_disposition(
        &mut self,
        disposition: Disposition,
        annotations: Option<Annotations>,
        transaction: Option<TransactionId>,
    ) {
        let outcome = disposition.state.clone().and_then(|it| Outcome::from_state(it, annotations));
        // We keep no state for deliveries that we received, so a sender's disposition is ignored.
        if disposition.role == Role::Sender || !(disposition.settled || outcome.is_some()) {
            return;
        }
        let (first, last) = (disposition.first, disposition.last.unwrap_or(disposition.first));
        // After a rollback the receiver still has unsettled deliveries (4.4.4.2), so only a commit
        // settles them.
        let stay = transaction.is_some() && !disposition.settled;
        let before = self.events.len();
        let lacks_some =
            self.unsettled.take(first, last, transaction.filter(|_| stay), |id, link, tag| {
                let input = match transaction {
                    None => LinkInput::Settled { tag, outcome: outcome.clone() },
                    Some(transaction) => LinkInput::Enlisted {
                        transaction,
                        tag,
                        outcome: outcome.clone(),
                        unsettled_id: stay.then_some(id),
                    },
                };
                self.events.push_back(SessionEvent::Input(link, input));
            });
        // A receiver in mode `second` waits for us to settle (2.6.12).
        let awaits_us = !disposition.settled && !stay && self.events.len() > before;
        if let Some(outcome) = outcome.filter(|_| awaits_us) {
            self.confirm(first, last, outcome);
        }
        self.events
            .extend(transaction.filter(|_| lacks_some).map(SessionEvent::TransactionWorkLost));
    }

    fn handle_detach(&mut self, detach: Detach) -> Result<(), CloseReason> {
        let link = self.link_with(detach.handle.0)?;
        if let Some(handle) = self.handles.open_mut(link) {
            handle.peer_only_suspended = !detach.closed;
        }
        self.forward(detach.handle.0, LinkInput::Detached(detach.error.map(Into::into)))?;
        self.discard_queued(link);
        self.handles.close_there(detach.handle.0);
        Ok(())
    }

    /// Passes `input` to its link. If we have detached the link, the input crossed our detach on
    /// the wire, and is dropped.
    fn forward(&mut self, handle: u32, input: LinkInput) -> Result<(), CloseReason> {
        let link = self.link_with(handle)?;
        match self.handles.open_mut(link) {
            Some(_) => self.events.push_back(SessionEvent::Input(link, input)),
            None => self.events.extend(input.transaction().map(SessionEvent::TransactionWorkLost)),
        }
        Ok(())
    }

    fn link_with(&self, handle: u32) -> Result<LinkId, CloseReason> {
        self.handles.by_peer_number(handle).ok_or_else(|| {
            Condition::UNATTACHED_HANDLE.because(format!("handle {handle} has no link"))
        })
    }
}
