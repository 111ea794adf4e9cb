//! Turns what a session's links send into frames, as fast as the peer's window allows.

use bytes::{BufMut, Bytes, BytesMut};
use serde::Serialize;

use super::{Session, SessionEvent};
use crate::{
    Answer, CloseReason, Condition, LinkFlow, LinkId, LinkOutput, Outcome, Transfer,
    frame::{self, Layer},
    transfer,
    types::{
        definitions::Role,
        performatives::{Attach, Detach, Disposition},
    },
};

/// Output that may have to wait for the peer's window.
#[derive(Debug)]
pub(super) enum Queued {
    Delivery(Outgoing),
    /// A flow's delivery count includes the deliveries before it, so it must not overtake them.
    Flow(LinkFlow),
    Detach,
}

#[derive(Debug)]
pub(super) struct Outgoing {
    tag: u64,
    settled: bool,
    payload: Bytes,
    /// Set when the first frame is written.
    id: Option<u32>,
    written: usize,
}

impl Session {
    /// Reserves room for all frames of `outputs` at once. A growing buffer would be copied many
    /// times.
    pub fn reserve_for(&mut self, outputs: &[LinkOutput]) {
        let size = |output: &LinkOutput| match output {
            LinkOutput::Deliver { payload, .. } => {
                let frames = payload.len() / (self.max_frame_size - transfer::OVERHEAD) + 1;
                payload.len() + frames * transfer::OVERHEAD
            }
            _ => 0,
        };
        if self.windows.outgoing > 0 {
            self.output.reserve(outputs.iter().map(size).sum());
        }
    }

    pub fn handle_link_output(&mut self, link: LinkId, output: LinkOutput) {
        if self.handles.open_mut(link).is_none() {
            return;
        }
        match output {
            LinkOutput::Attach(attach) => self.write_attach(link, *attach),
            LinkOutput::Settle { id, answer, settled } => {
                self.dispositions.add(id, answer, settled);
            }
            _ if self.handles.is_closed_there(link) => {}
            LinkOutput::Retire { id, outcome } => {
                self.unsettled.take(id, id, None, |_, _, _| {});
                self.confirm(id, id, outcome);
            }
            LinkOutput::Restore { id } => self.unsettled.restore(id),
            LinkOutput::Flow(flow) => self.submit(link, Queued::Flow(flow)),
            LinkOutput::Deliver { tag, settled, payload } => {
                let delivery = Outgoing { tag, settled, payload, id: None, written: 0 };
                self.submit(link, Queued::Delivery(delivery));
            }
        }
    }

    /// Detaches a link. If the peer's attach is still unanswered, an attach with a null terminus
    /// goes first (2.6.3). Without a `reason`, deliveries that wait for the window also go first.
    pub fn detach(&mut self, link: LinkId, reason: Option<&CloseReason>) {
        let Some(handle) = self.handles.open_mut(link) else { return };
        if let Some(refusal) = handle.refusal.clone() {
            self.write_attach(link, *refusal);
        }
        match reason {
            None => self.submit(link, Queued::Detach),
            Some(_) => {
                self.discard_queued(link);
                self.write_detach(link, reason);
            }
        }
    }

    /// Makes both termini null in a refusal of this link. Only then does the Event Hubs SDK for Go
    /// wait for the detach that has the reason.
    pub fn refuse_without_termini(&mut self, link: LinkId) {
        if let Some(refusal) = self.handles.open_mut(link).and_then(|it| it.refusal.as_mut()) {
            (refusal.source, refusal.target) = (None, None);
        }
    }

    /// The frames to write, all for one [`crate::Connection::send`].
    pub fn poll_output(&mut self) -> BytesMut {
        self.write_dispositions();
        if self.windows.needs_reopening() && !self.failed {
            self.write_flow(None);
        }
        std::mem::take(&mut self.output)
    }

    fn submit(&mut self, link: LinkId, mut item: Queued) {
        let is_next = match item {
            Queued::Delivery(_) => self.queue.is_empty(),
            _ => self.handles.open_mut(link).is_some_and(|handle| handle.queued == 0),
        };
        if is_next && self.try_write(link, &mut item) {
            return;
        }
        // A peer can ask for any number of echoes, so a new flow replaces the one that is queued.
        if let Queued::Flow(flow) = item
            && let Some((_, Queued::Flow(last))) =
                self.queue.iter_mut().rfind(|(it, _)| *it == link)
        {
            let is_drained = last.drain && flow.link_credit == Some(0);
            *last = LinkFlow { drain: flow.drain || is_drained, ..flow };
        } else if let Some(handle) = self.handles.open_mut(link) {
            handle.queued += 1;
            self.queue.push_back((link, item));
        }
    }

    pub(super) fn serve_queue(&mut self) {
        while let Some((link, mut item)) = self.queue.pop_front() {
            if !self.try_write(link, &mut item) {
                return self.queue.push_front((link, item));
            }
            if let Some(handle) = self.handles.open_mut(link) {
                handle.queued -= 1;
            }
        }
    }

    /// Drops a link's queued output. A queued detach is written at once instead.
    pub(super) fn discard_queued(&mut self, link: LinkId) {
        let Some(handle) = self.handles.open_mut(link) else { return };
        if std::mem::take(&mut handle.queued) > 0 {
            let mut detaching = false;
            self.queue.retain(|(owner, item)| {
                detaching |= *owner == link && matches!(item, Queued::Detach);
                *owner != link
            });
            if detaching {
                self.write_detach(link, None);
            }
            self.serve_queue();
        }
    }

    fn try_write(&mut self, link: LinkId, item: &mut Queued) -> bool {
        match item {
            Queued::Delivery(delivery) => return self.try_write_delivery(link, delivery),
            Queued::Flow(flow) => self.write_flow(Some((link.number, *flow))),
            Queued::Detach => self.write_detach(link, None),
        }
        true
    }

    fn try_write_delivery(&mut self, link: LinkId, delivery: &mut Outgoing) -> bool {
        let &mut Outgoing { tag, settled, .. } = delivery;
        while self.windows.outgoing > 0 {
            let id =
                *delivery.id.get_or_insert_with(|| self.unsettled.assign_id(link, tag, settled));
            let rest = &delivery.payload[delivery.written..];
            let part = &rest[..rest.len().min(self.max_frame_size - transfer::OVERHEAD)];
            let more = part.len() < rest.len();
            frame::write_with(&mut self.output, Layer::Amqp, self.channel, |out| {
                Transfer::write_performative(out, link.number, id, tag, settled, more);
                out.put_slice(part);
            });
            self.windows.sent_transfer();
            delivery.written += part.len();
            if !more {
                match self.events.back_mut() {
                    Some(SessionEvent::Framed(last, bytes)) if *last == link => {
                        *bytes += delivery.written
                    }
                    _ => self.events.push_back(SessionEvent::Framed(link, delivery.written)),
                }
                return true;
            }
        }
        false
    }

    /// Settles deliveries that we sent. The error of a `rejected` outcome is not repeated, because
    /// it may not fit the peer's max-frame-size.
    pub(super) fn confirm(&mut self, first: u32, last: u32, outcome: Outcome) {
        let is_long = matches!(outcome, Outcome::Rejected(_));
        let outcome = if is_long { Outcome::Rejected(None) } else { outcome };
        let (last, state) = (Some(last), Some(Answer::from(outcome).to_state()));
        self.write(&Disposition {
            role: Role::Sender,
            first,
            last,
            settled: true,
            state,
            batchable: false,
        });
    }

    fn write_attach(&mut self, link: LinkId, mut attach: Attach) {
        let Some(handle) = self.handles.open_mut(link) else { return };
        attach.handle = link.number.into();
        if handle.refusal.take().is_none() {
            self.unanswered.insert((attach.name.clone(), attach.role == Role::Sender), link);
        }
        self.write(&attach);
    }

    fn write_detach(&mut self, link: LinkId, reason: Option<&CloseReason>) {
        let Some(handle) = self.handles.open_mut(link) else { return };
        let closed = !handle.peer_only_suspended;
        // Dispositions go first, because the peer would ignore them after the detach.
        self.write_dispositions();
        self.write(&Detach { handle: link.number.into(), closed, error: reason.map(Into::into) });
        self.unsettled.forget(link);
        self.handles.close_here(link);
    }

    fn write_dispositions(&mut self) {
        for range in self.dispositions.drain() {
            self.write_with(|out| range.write(out));
        }
    }

    pub(super) fn write_flow(&mut self, link: Option<(u32, LinkFlow)>) {
        let flow = self.windows.flow(link);
        self.write(&flow);
    }

    pub(super) fn write(&mut self, performative: &impl Serialize) {
        self.write_with(|out| frame::write_performative(out, performative));
    }

    fn write_with(&mut self, performative: impl FnOnce(&mut BytesMut)) {
        if self.failed {
            return;
        }
        let start = self.output.len();
        frame::write_with(&mut self.output, Layer::Amqp, self.channel, performative);
        let (size, max) = (self.output.len() - start, self.max_frame_size);
        if size > max {
            self.output.truncate(start);
            self.fail(Condition::FRAME_SIZE_TOO_SMALL.because(format!(
                "an answer of {size} bytes does not fit the max-frame-size of {max}"
            )));
        }
    }
}
