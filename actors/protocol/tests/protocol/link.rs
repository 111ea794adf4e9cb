//! Credit, drain and reassembly.

use bytes::Bytes;
use router_protocol::{Condition, LinkFlow, LinkOutput, Receiver, Sender, Transfer, attach};

use crate::pair::sender_attach;

fn receiver(credit: u32) -> Receiver {
    let theirs = sender_attach("link");
    let mut receiver = Receiver::new(&attach::answer(&theirs), &theirs, 4);
    receiver.grant(credit);
    receiver
}

fn part(id: u32, payload: &'static str, more: bool) -> Transfer {
    Transfer { delivery_id: Some(id), payload: payload.into(), more, ..Transfer::default() }
}

fn flow(delivery_count: u32, link_credit: u32, drain: bool) -> LinkFlow {
    LinkFlow {
        delivery_count: Some(delivery_count),
        link_credit: Some(link_credit),
        drain,
        echo: false,
    }
}

#[test]
fn a_drain_uses_up_only_the_credit_that_is_left() {
    let mut sender = Sender::new(&sender_attach("link"));
    sender.handle_flow(flow(0, 5, true));
    assert!(sender.send(0, Bytes::new()).is_some());
    assert!(matches!(sender.finish_drain(), Some(LinkOutput::Flow(it)) if it == flow(5, 0, true)));
    assert!(sender.send(1, Bytes::new()).is_none() && sender.finish_drain().is_none());
}

#[test]
fn credit_counts_the_deliveries_that_the_receiver_has_not_seen() {
    let mut sender = Sender::new(&sender_attach("link"));
    sender.handle_flow(flow(0, u32::MAX, false));
    (0..3).for_each(|tag| assert!(sender.send(tag, Bytes::new()).is_some()));
    assert_eq!(sender.credit(), u32::MAX - 3);
    sender.handle_flow(flow(1, 5, false));
    assert_eq!(sender.credit(), 3);
    sender.handle_flow(flow(1, 0, false));
    assert_eq!(sender.credit(), 0);
}

#[test]
fn an_aborted_delivery_vanishes_but_costs_its_credit() {
    let mut receiver = receiver(2);
    assert_eq!(receiver.handle_transfer(part(0, "ab", true)), Ok(None));
    assert_eq!(
        receiver.handle_transfer(Transfer { aborted: true, ..Transfer::default() }),
        Ok(None)
    );
    let delivery = receiver.handle_transfer(part(1, "cd", false)).unwrap().unwrap();
    assert_eq!((delivery.id, delivery.message, receiver.credit()), (1, Ok("cd".into()), 0));
}

#[test]
fn a_message_over_the_limit_fails_alone() {
    let mut receiver = receiver(2);
    let mut whole = |id, last| {
        assert_eq!(receiver.handle_transfer(part(id, "abc", true)), Ok(None));
        receiver.handle_transfer(part(id, last, false)).unwrap().unwrap().message
    };
    let discarded = whole(0, "de").unwrap_err();
    assert_eq!(discarded.reason.condition, Condition::MESSAGE_SIZE_EXCEEDED);
    assert_eq!((discarded.size, &discarded.head[..]), (5, &b"abcde"[..]));
    assert_eq!(whole(1, "d"), Ok("abcd".into()));
}

#[test]
fn deliveries_under_withdrawn_credit_are_taken_but_no_more() {
    let mut receiver = receiver(1);
    receiver.grant(0);
    assert!(receiver.handle_transfer(part(0, "a", false)).unwrap().is_some());
    let error = receiver.handle_transfer(part(1, "a", false)).unwrap_err();
    assert_eq!(error.condition, Condition::TRANSFER_LIMIT_EXCEEDED);
}
