//! What a disposition does to deliveries that were sent, in and out of transactions.

use bytes::Bytes;
use router_protocol::{
    Answer, Condition, LinkId, LinkInput, LinkOutput, Outcome, SessionEvent, TransactionId,
    encoding::{scan, write},
    types::{definitions::Role, messaging, performatives::Disposition},
};

use crate::pair::{Pair, sender_attach, settings};

/// The client has sent deliveries 0 to 5, in turn on two links. Their ids are their tags.
struct Sent {
    pair: Pair,
    links: [(LinkId, LinkId); 2],
}

impl Sent {
    fn new() -> Self {
        let mut pair = Pair::new(settings());
        let links = ["even", "odd"].map(|name| pair.attach(&sender_attach(name)));
        for tag in 0..6 {
            let delivery = LinkOutput::Deliver { tag, settled: false, payload: Bytes::new() };
            pair.client.session().handle_link_output(links[tag as usize % 2].0, delivery);
        }
        pair.settle_down();
        Self { pair, links }
    }

    /// What the client's session makes of the server's answer to these deliveries.
    fn answer(&mut self, ids: &[u32], answer: &Answer, settled: bool) -> Vec<SessionEvent> {
        self.pair.client.events.clear();
        for &id in ids {
            let output = LinkOutput::Settle { id, answer: answer.clone(), settled };
            self.pair.server.session().handle_link_output(self.links[0].1, output);
        }
        self.pair.settle_down();
        std::mem::take(&mut self.pair.client.events)
    }

    /// The tags that an accept reaches, in the transaction of this number if there is one, and
    /// whether that transaction must fail.
    fn accept(&mut self, ids: &[u32], transaction: Option<u64>) -> (Vec<u64>, bool) {
        let provisional =
            |number| Answer::Provisional(TransactionId::after(number), Outcome::Accepted);
        let answer = transaction.map_or(Outcome::Accepted.into(), provisional);
        let (mut tags, mut has_lost_work) = (Vec::new(), false);
        for event in self.answer(ids, &answer, transaction.is_none()) {
            match event {
                SessionEvent::Input(
                    _,
                    LinkInput::Settled { tag, .. } | LinkInput::Enlisted { tag, .. },
                ) => tags.push(tag),
                SessionEvent::TransactionWorkLost(_) => has_lost_work = true,
                other => panic!("{other:?}"),
            }
        }
        (tags, has_lost_work)
    }
}

#[test]
fn every_outcome_arrives_as_it_was_sent() {
    let undeliverable =
        Outcome::Modified { delivery_failed: false, undeliverable_here: true, annotations: None };
    let rejected = Outcome::rejected(Condition::NOT_FOUND.because("no such account"));
    for sent in [Outcome::Accepted, Outcome::Released, Outcome::FAILED, undeliverable, rejected] {
        let events = Sent::new().answer(&[2], &sent.clone().into(), true);
        let [SessionEvent::Input(_, LinkInput::Settled { tag: 2, outcome })] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!((outcome, sent.annotations()), (&Some(sent.clone()), &[][..]));
    }
}

#[test]
fn a_modified_outcome_brings_its_annotations_unless_there_are_none() {
    for keys in [vec![], vec!["x-opt-why"]] {
        let map = keys.iter().map(|&key| (key.into(), 1.into())).collect();
        let state = Some(messaging::DeliveryState::Modified(messaging::Modified {
            delivery_failed: None,
            undeliverable_here: None,
            message_annotations: Some(map),
        }));
        let role = Role::Receiver;
        let mut body = bytes::BytesMut::new();
        write::value(
            &mut body,
            &Disposition { role, first: 0, last: None, settled: true, state, batchable: false },
        );
        let frame = [&(body.len() as u32 + 8).to_be_bytes(), &[2, 0, 0, 0], &body[..]].concat();
        let Pair { mut client, now, .. } = Sent::new().pair;
        client.connection.handle_input(&frame, now);
        client.advance();
        let [(_, LinkInput::Settled { outcome: Some(outcome), .. })] = &client.take_inputs()[..]
        else {
            panic!("it settles one")
        };
        let found = scan(outcome.annotations())
            .ok()
            .map(|(map, _)| Vec::from_iter(map.pairs().filter_map(|(key, _)| key.text())));
        assert_eq!(found, Some(keys).filter(|it| !it.is_empty()));
    }
}

#[test]
fn a_delivery_is_in_one_transaction_at_a_time() {
    let mut sent = Sent::new();
    assert_eq!(sent.accept(&[1, 2], Some(0)), (vec![1, 2], false));
    assert_eq!(sent.accept(&[1, 2, 3], Some(0)), (vec![3], false));
    assert_eq!(sent.accept(&[3, 4], Some(1)), (vec![4], true));
    assert_eq!(sent.accept(&[0], Some(1)), (vec![0], false));
    // A rollback frees it for the next.
    sent.pair.client.session().handle_link_output(sent.links[1].0, LinkOutput::Restore { id: 3 });
    assert_eq!(sent.accept(&[3], Some(2)), (vec![3], false));
    assert_eq!(sent.accept(&[1], None), (vec![1], false));
    assert_eq!(sent.accept(&[1], None), (vec![], false));
}

#[test]
fn a_transaction_fails_if_it_settles_a_delivery_whose_link_has_ended() {
    for (ids, expected) in [
        (&[0][..], (vec![0], false)),
        (&[2], (vec![2], false)),
        (&[1], (vec![], true)),
        (&[0, 1], (vec![0], true)),
        (&[4, 5], (vec![4], true)),
        (&[6], (vec![], false)),
    ] {
        let mut sent = Sent::new();
        sent.accept(&[5], Some(9));
        sent.pair.client.session().detach(sent.links[1].0, None);
        assert_eq!(sent.accept(ids, Some(0)), expected, "{ids:?}");
    }
    let mut sent = Sent::new();
    sent.pair.client.session().detach(sent.links[1].0, None);
    assert_eq!(sent.accept(&[5], Some(0)), (vec![], true));
}

#[test]
fn neighbours_share_a_disposition_only_if_both_are_settled_or_neither_is() {
    let Sent { mut pair, links } = Sent::new();
    let answer = Answer::Provisional(TransactionId::after(0), Outcome::Accepted);
    for (id, settled) in [(0, true), (1, false)] {
        let output = LinkOutput::Settle { id, answer: answer.clone(), settled };
        pair.server.session().handle_link_output(links[0].1, output);
    }
    pair.settle_down();
    let unsettled_id = |(_, input)| match input {
        LinkInput::Enlisted { unsettled_id, .. } => unsettled_id,
        other => panic!("{other:?}"),
    };
    assert!(pair.client.take_inputs().into_iter().map(unsettled_id).eq([None, Some(1)]));
}
