//! What each outcome, and the end of a link, does to a record.

use bytes::BytesMut;
use router_protocol::{
    Annotations, Condition, Outcome,
    encoding::{Sections, scan, write},
};
use router_routing::{
    Disposal, EndedBy, Guarantee, OnReject, Record, Subscription, TopicPolicy, Verdict,
    bridge::{BodyForm, Broker, OnRefusal, Outbound},
    dead_letter::{self, Cause},
};

use crate::{
    fetched,
    rig::{Rig, Sent, offsets, partition},
    subscription,
};

const REJECTED: Outcome = Outcome::Rejected(None);
const UNDELIVERABLE: Outcome =
    Outcome::Modified { delivery_failed: false, undeliverable_here: true, annotations: None };

fn counts(sent: &[Sent]) -> Vec<i128> {
    sent.iter().map(|it| it.count).collect()
}

fn reading(subscription: Subscription, log: Vec<Record>, policy: TopicPolicy) -> Rig {
    Rig::reading(subscription, vec![log], Guarantee::AtLeastOnce, vec![("*", policy)])
}

fn partitions() -> Subscription {
    subscription("t/group.id/g").unwrap()
}

fn bridge(on_refusal: OnRefusal) -> Subscription {
    let (broker, allowed_orders) = (Broker::GENERIC, Default::default());
    let outbound = Outbound { broker, on_refusal, allowed_orders, body: BodyForm::AsSent };
    Subscription { outbound: Some(outbound), ..partitions() }
}

/// What is decided about the only record of a log, and whether it is then finished.
fn fate(
    subscription: Subscription,
    record: &Record,
    policy: TopicPolicy,
    outcome: Outcome,
) -> (&'static str, bool) {
    let mut rig = reading(subscription, vec![record.clone()], policy);
    let sent = rig.take(1, 1).remove(0);
    rig.unix_ms = 5000;
    rig.settle(&sent, outcome);
    let name = match rig.dispatcher.poll_verdict().map(|it| it.disposal) {
        Some(Disposal::DeadLetter { .. }) => "dead letter",
        Some(Disposal::Skipped) => "skipped",
        Some(Disposal::Expired) => "expired",
        Some(Disposal::Detach(_)) => "detach",
        Some(Disposal::Kept) => "kept",
        None => "given back",
    };
    (name, rig.dispatcher.whole_commits()[0].offset == 1)
}

fn ticket(rig: &mut Rig) -> u64 {
    match rig.dispatcher.poll_verdict() {
        Some(Verdict { disposal: Disposal::DeadLetter { ticket, .. }, .. }) => ticket,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_refused_record_is_finished_only_where_the_policy_lets_it_go() {
    let with = |on_reject| TopicPolicy { on_reject, ..TopicPolicy::default() };
    let browser = || subscription("t/group.id/g?commit=false").unwrap();
    for (subscription, on_reject, expected) in [
        (partitions(), OnReject::DeadLetter, ("dead letter", false)),
        (partitions(), OnReject::Skip, ("skipped", true)),
        (partitions(), OnReject::Detach, ("detach", false)),
        (browser(), OnReject::DeadLetter, ("skipped", true)),
        (browser(), OnReject::Detach, ("detach", false)),
        (bridge(OnRefusal::DeadLetter), OnReject::Skip, ("dead letter", false)),
        (bridge(OnRefusal::Retry), OnReject::Skip, ("kept", false)),
    ] {
        for outcome in [REJECTED, UNDELIVERABLE] {
            let found = fate(subscription.clone(), &Record::default(), with(on_reject), outcome);
            assert_eq!(found, expected, "{on_reject:?} for {subscription:?}");
        }
    }
}

#[test]
fn a_bridge_keeps_what_a_full_broker_rejects_and_what_is_a_dead_letter_already() {
    let (bridge, policy) = (|| bridge(OnRefusal::DeadLetter), TopicPolicy::default);
    let full = Outcome::rejected(Condition::RESOURCE_LIMIT_EXCEEDED.because("it is full"));
    assert_eq!(fate(bridge(), &Record::default(), policy(), full), ("given back", false));
    let letter = dead_letter::copy(&fetched(0, 0, Record::default()), "g", &Cause::Operator);
    let into_itself = TopicPolicy { dead_letter: "t".parse().unwrap(), ..policy() };
    assert_eq!(fate(bridge(), &letter, into_itself, REJECTED), ("kept", false));
}

#[test]
fn a_record_that_a_client_finds_expired_gets_no_dead_letter() {
    let record = Record { headers: [("amqp.ttl", "5")].into(), ..Record::default() };
    let fate = |subscription, outcome| fate(subscription, &record, Default::default(), outcome);
    assert_eq!(fate(partitions(), UNDELIVERABLE), ("expired", true));
    assert_eq!(fate(partitions(), REJECTED), ("dead letter", false));
    assert_eq!(fate(bridge(OnRefusal::DeadLetter), UNDELIVERABLE), ("dead letter", false));
}

#[test]
fn a_link_that_is_to_be_detached_for_a_record_gets_no_more() {
    for (on_reject, expected) in [(OnReject::Detach, vec![]), (OnReject::Skip, vec![1])] {
        let policy = TopicPolicy { on_reject, ..TopicPolicy::default() };
        let mut rig = reading(partitions(), vec![Record::default(); 2], policy);
        let sent = rig.take(1, 1).remove(0);
        rig.settle(&sent, REJECTED);
        assert_eq!(offsets(&rig.take(1, 5)), expected);
    }
}

#[test]
fn each_dead_letter_holds_the_commit_and_its_link_until_it_is_written() {
    let mut rig = Rig::assigned(&[2, 0]);
    rig.grant(1, 2);
    let sent = rig.take(2, 2);
    let (link, other) = (sent[0].link, 3 - sent[0].link);
    assert!(!rig.dispatcher.is_disposing_for(link));
    let [first, second] = [0, 1].map(|at| {
        rig.settle(&sent[at], REJECTED);
        ticket(&mut rig)
    });
    let Rig { dispatcher, .. } = &mut rig;
    assert!(dispatcher.is_disposing_for(link) && !dispatcher.is_disposing_for(other));
    let holds = [Some(link), Some(other), None].map(|it| dispatcher.is_dead_letter_of(it, first));
    assert_eq!(holds, [true, false, false]);
    let [left, other_left] = [link, other].map(|it| dispatcher.remove_link(it, 2, EndedBy::Client));
    assert!(dispatcher.is_disposing_after(&left) && !dispatcher.is_disposing_after(&other_left));
    assert!(!dispatcher.is_dead_letter_of(None, first));
    for (ticket, offset, commit) in [(second, 1, 0), (first, 0, 2)] {
        assert_eq!(dispatcher.dead_letter_record(ticket), Some(&(partition(0), offset)));
        dispatcher.dead_letter_written(ticket);
        assert_eq!(dispatcher.whole_commits()[0].offset, commit);
    }
    assert!(!dispatcher.is_disposing_after(&left));
}

#[test]
fn a_queues_dead_letter_is_that_of_every_link() {
    let mut rig = Rig::queue([Record::default()], Guarantee::AtLeastOnce);
    let sent = rig.take(1, 1).remove(0);
    rig.settle(&sent, REJECTED);
    let ticket = ticket(&mut rig);
    assert!(rig.dispatcher.is_dead_letter_of(None, ticket));
}

#[test]
fn a_refused_record_without_its_body_waits_for_it() {
    let mut rig = Rig::assigned(&[1]);
    rig.memory_limit = 1;
    let sent = rig.take(1, 1).remove(0);
    assert!(!rig.dispatcher.has_refused_records());
    rig.settle(&sent, REJECTED);
    assert!(rig.dispatcher.has_refused_records() && rig.dispatcher.is_disposing_for(1));
    rig.run();
    ticket(&mut rig);
    assert!(!rig.dispatcher.has_refused_records());
}

#[test]
fn only_failed_deliveries_lead_to_a_dead_letter() {
    let policy = TopicPolicy { max_deliveries: 3, ..TopicPolicy::default() };
    let mut rig = reading(partitions(), vec![Record::default()], policy);
    rig.grant(1, 100);
    let (failed, released) = (Outcome::FAILED, Outcome::Released);
    for (outcome, count) in [(&failed, 0), (&released, 1), (&failed, 1), (&failed, 2)] {
        assert_eq!(rig.dispatcher.poll_verdict(), None);
        let sent = rig.wait(2000).remove(0);
        assert_eq!(sent.count, count);
        rig.settle(&sent, outcome.clone());
    }
    let Verdict { cause, place, .. } = rig.dispatcher.poll_verdict().unwrap();
    assert_eq!((cause, &*place), (Cause::MaxDeliveries, "t[0] offset 0"));
}

#[test]
fn in_a_queue_a_record_waits_longer_after_each_failure_whichever_link_has_it() {
    let mut rig = Rig::queue([Record::default()], Guarantee::AtLeastOnce);
    let mut sent = rig.take(0, 1).remove(0);
    for (link, wait) in (1..).zip([0, 25, 50, 100]) {
        rig.settle(&sent, Outcome::FAILED);
        rig.grant(link, 1);
        assert!(wait == 0 || rig.wait(wait - 1).is_empty());
        sent = rig.wait(wait.min(1)).remove(0);
    }
}

#[test]
fn in_a_queue_only_a_record_that_one_link_releases_again_and_again_waits() {
    let mut rig = Rig::queue([Record::default()], Guarantee::AtLeastOnce);
    let mut sent = rig.take(1, 1).remove(0);
    for (link, wait) in [(2, 0), (1, 0), (1, 0), (1, 25), (1, 50), (2, 100), (2, 0)] {
        rig.settle(&sent, Outcome::Released);
        rig.grant(link, 1);
        assert!(wait == 0 || rig.wait(wait - 1).is_empty());
        sent = rig.wait(wait.min(1)).remove(0);
    }
}

/// A client that rolls back fails what its application has seen, and releases its prefetch.
#[test]
fn in_a_queue_a_record_that_is_released_behind_a_failed_one_never_waits() {
    let mut rig = Rig::queue(vec![Record::default(); 5], Guarantee::AtLeastOnce);
    let sent = rig.take(1, 5);
    let mut last = sent[4].clone();
    for failed in &sent[..4] {
        rig.settle(failed, Outcome::FAILED);
        rig.settle(&last, Outcome::Released);
        last = rig.take(1, 2).pop().unwrap();
        assert_eq!(last.offset, 4);
    }
}

#[test]
fn the_end_of_a_link_counts_as_a_delivery_only_if_its_application_may_have_seen_the_record() {
    for (subscription, ended_by, rolls_back, expected) in [
        (partitions(), EndedBy::Client, false, [(1, 1), (1, 0)]),
        (partitions(), EndedBy::Client, true, [(1, 1), (1, 1)]),
        (partitions(), EndedBy::ReleasingClient, false, [(0, 0), (0, 0)]),
        (partitions(), EndedBy::ReleasingClient, true, [(0, 0), (1, 1)]),
        (bridge(OnRefusal::Retry), EndedBy::Client, false, [(0, 0), (0, 0)]),
    ] {
        let mut rig = reading(subscription, vec![Record::default(); 2], TopicPolicy::default());
        let sent = rig.take(1, 2);
        rig.dispatcher.roll_back(1, rolls_back.then_some(sent[1].tag).into_iter());
        rig.dispatcher.remove_link(1, 2, ended_by);
        let runs = rig.dispatcher.whole_commits().remove(0).note.counts;
        let of = |offset| runs.iter().find(|it| it.offsets.contains(&offset)).map(|it| it.counts);
        let found = [0, 1].map(|it| of(it).map_or((0, 0), |it| (it.deliveries, it.failures)));
        assert_eq!(found, expected, "{ended_by:?}, {rolls_back}");
        assert_eq!(counts(&rig.take(2, 2)), expected.map(|(count, _)| i128::from(count)));
    }
}

/// A release that adds one annotation, whose map takes this many bytes.
fn annotating(name: &str, size: usize) -> Outcome {
    let encoded = |length| {
        let mut out = BytesMut::new();
        let mut map = write::Compound::map(&mut out);
        write::symbol(map.item(), name);
        write::binary(map.item(), &vec![0; length]);
        drop(map);
        out
    };
    let map = encoded(size - (encoded(1000).len() - 1000));
    let annotations = Annotations::of(scan(&map).unwrap().0);
    Outcome::Modified { delivery_failed: false, undeliverable_here: false, annotations }
}

#[test]
fn the_annotations_of_an_outcome_come_back_until_those_of_a_link_take_four_mebibytes() {
    let mut rig = Rig::assigned(&[2]);
    let mut sent = rig.take(1, 2);
    for _ in 0..2 {
        rig.settle(&sent[0], annotating("first", 3 << 20));
        rig.settle(&sent[1], annotating("second", 1 << 20));
        rig.grant(1, 2);
        sent = rig.wait(100);
        assert_eq!(rig.dispatcher.poll_verdict(), None);
        let annotations = Sections::scan(&sent[1].message).unwrap().annotations;
        assert!(annotations.pairs().any(|(key, _)| key.text() == Some("second")));
    }
    rig.settle(&sent[1], annotating("second", (1 << 20) + 1));
    assert!(matches!(rig.dispatcher.poll_verdict().unwrap().disposal, Disposal::Detach(_)));
}

#[test]
fn a_record_that_has_come_back_goes_before_those_of_other_partitions() {
    let mut rig = Rig::assigned(&[0, 0]);
    rig.dispatcher.take(fetched(0, 0, Record::default()), rig.now);
    let mut sent = rig.take(1, 1).remove(0);
    rig.dispatcher.take(fetched(1, 0, Record::default()), rig.now);
    // The partitions take turns at being first, so this meets both orders.
    for _ in 0..3 {
        rig.settle(&sent, Outcome::Released);
        rig.grant(1, 1);
        sent = rig.wait(2000).remove(0);
        assert_eq!(sent.partition, 0);
    }
}
