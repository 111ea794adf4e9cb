//! A simulated sender and receiver, each with the router's half of its link.
//!
//! The router's half joins the I/O-free crates as the link actors do.

use std::{collections::VecDeque, sync::Arc};

use bytes::BytesMut;
use router_protocol::{
    Delivery, LinkInput, Outcome, Receiver, Sender, attach,
    encoding::{Body, Section, Sections, write},
    types::{
        definitions::Role,
        messaging::{Source, Target},
    },
};
use router_routing::{
    Addressed, Addresser, Allowed, Dispatcher, LinkKey, Offer, Partitioner, Record, SendAddress,
    SendRules, Spread, Subscription,
    names::{OFFSET_ANNOTATION, PARTITION_ANNOTATION},
};

use crate::{
    history::{Id, RecordId},
    wire::Wire,
    world::{PARTITIONS, Stage},
};

/// The message that a body stands for.
pub(crate) fn id_in(body: &[u8]) -> Id {
    str::from_utf8(body).unwrap().trim_end().parse().unwrap()
}

fn record_in(message: &Sections<'_>) -> RecordId {
    let Body::Data(body, _) = message.body else { panic!("a data section came back as another") };
    let [partition, offset] = [PARTITION_ANNOTATION, OFFSET_ANNOTATION].map(|name| {
        let found = message.annotations.pairs().find(|(key, _)| key.text() == Some(name));
        found.unwrap().1.integer().unwrap()
    });
    RecordId { message: id_in(body), partition: partition as i32, offset: offset as i64 }
}

fn deliveries(inputs: Vec<LinkInput>, receiver: &mut Receiver) -> Vec<Delivery> {
    let whole = |input| match input {
        LinkInput::Transfer(transfer) => receiver.handle_transfer(transfer).unwrap(),
        _ => None,
    };
    inputs.into_iter().filter_map(whole).collect()
}

fn outcomes(inputs: Vec<LinkInput>, sender: &mut Sender) -> Vec<(u64, Outcome)> {
    let mut settled = Vec::new();
    for input in inputs {
        match input {
            LinkInput::Flow(flow) => sender.handle_flow(flow),
            LinkInput::Settled { tag, outcome } => settled.push((tag, sender.outcome(outcome))),
            _ => {}
        }
    }
    settled
}

/// A record on its way to a partition, and the delivery that waits for it.
pub(crate) struct Write {
    pub(crate) link: u32,
    pub(crate) delivery: u32,
    pub(crate) record: Record,
}

pub(crate) struct Sending {
    pub(crate) link: u32,
    pub(crate) wire: Wire,
    sender: Sender,
    pub(crate) sent: u32,
    pub(crate) unsettled: u32,
    receiver: Receiver,
    addresser: Addresser,
    partitioner: Partitioner,
}

impl Sending {
    pub(crate) fn new(link: u32, stage: &mut Stage) -> Self {
        let target = Target::builder().address("t").build();
        let mut theirs = attach::request("sender", Role::Sender, Source::default(), target);
        theirs.initial_delivery_count = Some(u32::MAX - stage.random.u32(..8));
        let (sender, mut receiver) =
            (Sender::new(&theirs), Receiver::new(&attach::answer(&theirs), &theirs, u64::MAX));
        let mut wire = Wire::new(&theirs, &mut stage.random);
        wire.router_sends(receiver.grant(stage.random.u32(1..8)));
        let addresser =
            Addresser::new(SendAddress::parse("t").ok(), Arc::default(), SendRules::default());
        let partitioner = Partitioner::new(Spread::RoundRobin, stage.random.u32(..));
        Self { link, wire, sender, sent: 0, unsettled: 0, receiver, addresser, partitioner }
    }

    /// Some messages span several frames.
    pub(crate) fn send(&mut self, stage: &mut Stage) {
        let (id, mut message) = (Id { link: self.link, number: self.sent }, BytesMut::new());
        let width = if stage.random.u8(..5) == 0 { 600 } else { 0 };
        write::binary(
            Section::Data.start(&mut message),
            format!("{:width$}", id.to_string()).as_bytes(),
        );
        if let Some(delivery) = self.sender.send(self.sent.into(), message.freeze()) {
            stage.note(format_args!("sent t {id}"));
            self.wire.client_sends(delivery);
            (self.sent, self.unsettled) = (self.sent + 1, self.unsettled + 1);
        }
    }

    /// Both halves take what the wire has brought.
    pub(crate) fn advance(&mut self, stage: &mut Stage, writes: &mut [VecDeque<Write>]) {
        for Delivery { id, message, .. } in
            deliveries(self.wire.router_inputs(), &mut self.receiver)
        {
            let Addressed { placement, record, .. } =
                self.addresser.address(&message.unwrap(), &Default::default()).unwrap().addressed;
            let partition = self.partitioner.choose(placement, &record, PARTITIONS as i32) as usize;
            writes[partition].push_back(Write { link: self.link, delivery: id, record });
        }
        for (number, outcome) in outcomes(self.wire.client_inputs(), &mut self.sender) {
            let fate = if outcome == Outcome::Accepted { "accepted" } else { "rejected" };
            stage.note(format_args!("{fate} t {}.{number}", self.link));
            self.unsettled -= 1;
        }
    }

    pub(crate) fn settle(&mut self, delivery: u32, outcome: Outcome) {
        self.wire.router_sends(self.receiver.settle(delivery, outcome));
        self.wire.router_sends(self.receiver.grant(self.receiver.credit() + 1));
    }
}

pub(crate) struct Receiving {
    pub(crate) link: LinkKey,
    pub(crate) wire: Wire,
    receiver: Receiver,
    unsettled: Vec<(u32, RecordId)>,
    sender: Sender,
    pub(crate) sent: u64,
    /// Offers that the client has not been seen to get.
    pub(crate) on_their_way: usize,
}

pub(crate) fn subscription(stage: &Stage) -> Arc<Subscription> {
    Arc::new(Subscription::read(&mut source(stage), &Default::default()).unwrap())
}

fn source(stage: &Stage) -> Source {
    Source::builder()
        .address(if stage.is_queue { "t/group.id/g?mode=queue" } else { "t/group.id/g" })
        .build()
}

impl Receiving {
    pub(crate) fn new(link: LinkKey, dispatcher: &mut Dispatcher, stage: &mut Stage) -> Self {
        let theirs = attach::request("receiver", Role::Receiver, source(stage), Target::default());
        let ours = attach::answer(&theirs);
        let mut receiver = Receiver::new(&theirs, &ours, u64::MAX);
        let mut wire = Wire::new(&theirs, &mut stage.random);
        wire.client_sends(receiver.grant(stage.random.u32(1..8)));
        dispatcher.add_link(link, subscription(stage), None);
        Self {
            link,
            wire,
            receiver,
            unsettled: Vec::new(),
            sender: Sender::new(&ours),
            sent: 0,
            on_their_way: 0,
        }
    }

    /// Both halves take what the wire has brought.
    pub(crate) fn advance(&mut self, dispatcher: &mut Dispatcher, stage: &mut Stage) {
        for (tag, outcome) in outcomes(self.wire.router_inputs(), &mut self.sender) {
            dispatcher.settle(self.link, tag, outcome, stage.now(), 0);
        }
        let messages = self.sent + u64::from(self.sender.credit());
        dispatcher.allow(self.link, Allowed { messages, bytes: u64::MAX });
        for delivery in deliveries(self.wire.client_inputs(), &mut self.receiver) {
            let message = delivery.message.unwrap();
            let record = record_in(&Sections::scan(&message).unwrap());
            stage.note(format_args!("delivered t g {record}"));
            self.unsettled.push((delivery.id, record));
            self.on_their_way -= 1;
        }
    }

    pub(crate) fn send(&mut self, offer: Offer) {
        self.wire.router_sends(self.sender.send(offer.tag, offer.message).unwrap());
        self.sent += 1;
        self.on_their_way += 1;
    }

    /// The client settles any one of its messages. A rejected one is finished by its dead letter.
    pub(crate) fn settle(&mut self, outcome: Outcome, stage: &mut Stage) {
        let Some(index) = stage.random.choice(0..self.unsettled.len()) else { return };
        let (delivery, id) = self.unsettled.swap_remove(index);
        match outcome {
            Outcome::Accepted => stage.note(format_args!("finished t g {id}")),
            Outcome::Rejected(_) => {}
            _ => stage.note(format_args!("returned t g {id}")),
        }
        self.wire.client_sends(self.receiver.settle(delivery, outcome));
        self.wire.client_sends(self.receiver.grant(self.receiver.credit() + 1));
    }
}
