//! Stands in for a session actor, its link supervisor and its links.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Bytes, BytesMut};
use router_protocol::{
    CloseReason, Condition, Delivery, Limit, LinkId, LinkInput, LinkOutput, Outcome, Receiver,
    Sender, Session, SessionEvent, SessionFrame, SessionStart, attach,
    types::{
        definitions::Role,
        messaging::{Source, Target},
        performatives::Attach,
    },
};
use router_routing::Subscription;

const MAX_MESSAGE_SIZE: usize = 64;
const FIRST_CREDIT: u32 = 2;

/// What all the links of a connection have done.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) received: usize,
    pub(super) settled: usize,
    pub(super) sent_bytes: usize,
    next_tag: u64,
}

enum Link {
    /// We sent this attach, and it has no answer yet.
    Asked(Box<Attach>),
    /// With the most deliveries that our grants so far allow.
    Receiving(Receiver, u32),
    /// With the tags of its unsettled deliveries.
    Sending(Sender, BTreeSet<u64>),
}

pub(super) struct SessionOwner {
    machine: Session,
    links: BTreeMap<LinkId, Link>,
}

impl SessionOwner {
    pub(super) fn new(start: SessionStart) -> Self {
        Self { machine: Session::new(start), links: BTreeMap::new() }
    }

    pub(super) fn hear(&mut self, frame: SessionFrame) {
        self.machine.handle_frame(frame);
    }

    /// Returns the frames to write, and why the session must end.
    pub(super) fn serve_links(&mut self, tally: &mut Tally) -> (BytesMut, Option<CloseReason>) {
        let (mut frames, mut failure) = (self.machine.poll_output(), None);
        while let Some(event) = self.machine.poll_event() {
            match event {
                SessionEvent::Attached(id, theirs) => self.answer(id, &theirs),
                SessionEvent::Input(id, LinkInput::Detached(_)) => self.detach(id, None),
                SessionEvent::Input(id, input) => {
                    if let Err(reason) = self.handle_input(id, input, tally) {
                        self.detach(id, Some(&reason));
                    }
                }
                SessionEvent::Framed(..) | SessionEvent::TransactionWorkLost(_) => {}
                SessionEvent::Failed(reason) => assert!(failure.replace(reason).is_none()),
            }
            frames.unsplit(self.machine.poll_output());
        }
        (frames, failure)
    }

    pub(super) fn attach(&mut self, role: Role) {
        let Some(id) = self.machine.open_link() else { return };
        let ours = Box::new(attach::request("ours", role, Source::default(), Target::default()));
        self.machine.handle_link_output(id, LinkOutput::Attach(ours.clone()));
        self.links.insert(id, Link::Asked(ours));
    }

    pub(super) fn grant(&mut self, place: u8, credit: u32) {
        if let Some((&id, Link::Receiving(receiver, allowed))) = at(&mut self.links, place) {
            *allowed = credit.max(*allowed);
            self.machine.handle_link_output(id, receiver.grant(credit));
        }
    }

    pub(super) fn shed(&mut self, place: u8, limit: Limit) {
        if let Some((_, Link::Receiving(receiver, _))) = at(&mut self.links, place) {
            receiver.discard_partial(limit);
        }
    }

    pub(super) fn send(&mut self, place: u8, size: usize, tally: &mut Tally) {
        if let Some((&id, Link::Sending(sender, unsettled))) = at(&mut self.links, place)
            && sender.check_size(size).is_ok()
            && let Some(delivery) = sender.send(tally.next_tag, Bytes::from(vec![0; size]))
        {
            unsettled.extend((!sender.is_presettled()).then_some(tally.next_tag));
            tally.next_tag += 1;
            tally.sent_bytes += size;
            self.machine.handle_link_output(id, delivery);
        }
    }

    pub(super) fn detach_at(&mut self, place: u8, reason: Option<&CloseReason>) {
        if let Some((&id, _)) = at(&mut self.links, place) {
            self.detach(id, reason);
        }
    }

    fn detach(&mut self, id: LinkId, reason: Option<&CloseReason>) {
        if self.links.remove(&id).is_some() {
            self.machine.detach(id, reason);
        }
    }

    fn answer(&mut self, id: LinkId, theirs: &Attach) {
        let mut ours = Box::new(attach::answer(theirs));
        if ours.role == Role::Sender
            && let Err(reason) =
                Subscription::read(ours.source.get_or_insert_default(), &Default::default())
        {
            return self.machine.detach(id, Some(&reason));
        }
        self.machine.handle_link_output(id, LinkOutput::Attach(ours.clone()));
        assert!(!self.links.contains_key(&id));
        self.open(id, &ours, theirs);
    }

    fn open(&mut self, id: LinkId, ours: &Attach, theirs: &Attach) {
        let link = if ours.role == Role::Sender {
            let mut sender = Sender::new(ours);
            sender.handle_attach(theirs);
            Link::Sending(sender, BTreeSet::new())
        } else {
            let mut receiver = Receiver::new(ours, theirs, MAX_MESSAGE_SIZE as u64);
            self.machine.handle_link_output(id, receiver.grant(FIRST_CREDIT));
            Link::Receiving(receiver, FIRST_CREDIT)
        };
        self.links.insert(id, link);
    }

    fn handle_input(
        &mut self,
        id: LinkId,
        input: LinkInput,
        tally: &mut Tally,
    ) -> Result<(), CloseReason> {
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        let output = match (link, input) {
            (Link::Asked(_), LinkInput::Attached(theirs)) if attach::is_refusal(&theirs) => None,
            (Link::Asked(ours), LinkInput::Attached(theirs)) => {
                assert!(ours.name == theirs.name && ours.role != theirs.role);
                let ours = ours.clone();
                self.open(id, &ours, &theirs);
                None
            }
            (_, LinkInput::Attached(_)) => panic!("a link is answered twice"),
            (Link::Receiving(receiver, _), LinkInput::Flow(flow)) => receiver.handle_flow(flow),
            (Link::Receiving(receiver, allowed), LinkInput::Transfer(transfer)) => {
                let begins = receiver.partial_id().is_none();
                let delivery = receiver.handle_transfer(transfer)?;
                *allowed = allowed.checked_sub(begins.into()).expect("a delivery without credit");
                delivery.and_then(|delivery| receive(receiver, delivery, tally))
            }
            (_, LinkInput::Transfer(_)) => return Err(Condition::ILLEGAL_STATE.because("no")),
            (Link::Sending(sender, _), LinkInput::Flow(flow)) => {
                let before = sender.credit();
                sender.handle_flow(flow);
                assert!(sender.credit() <= flow.link_credit.unwrap_or(before));
                sender.finish_drain().or_else(|| flow.echo.then(|| sender.flow()))
            }
            (
                Link::Sending(_, unsettled),
                LinkInput::Settled { tag, .. }
                | LinkInput::Enlisted { tag, unsettled_id: None, .. },
            ) => {
                assert!(unsettled.remove(&tag), "a delivery is settled twice, or on another link");
                tally.settled += 1;
                None
            }
            (_, LinkInput::Settled { .. }) => panic!("a link that sent nothing has a settlement"),
            _ => None,
        };
        output.into_iter().for_each(|output| self.machine.handle_link_output(id, output));
        Ok(())
    }
}

fn at(links: &mut BTreeMap<LinkId, Link>, place: u8) -> Option<(&LinkId, &mut Link)> {
    links.iter_mut().nth(place.into())
}

fn receive(receiver: &Receiver, delivery: Delivery, tally: &mut Tally) -> Option<LinkOutput> {
    let outcome = match delivery.message {
        Ok(message) => {
            assert!(message.len() <= MAX_MESSAGE_SIZE);
            tally.received += 1;
            Outcome::Accepted
        }
        Err(lost) => Outcome::rejected(lost.reason),
    };
    (!delivery.settled).then(|| receiver.settle(delivery.id, outcome))
}
