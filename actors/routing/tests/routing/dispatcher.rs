//! Which link gets which record, and what is committed.

use std::collections::{BTreeMap, BTreeSet};

use router_protocol::Outcome;
use router_routing::{
    Disposal, EndedBy, Guarantee, OnReject, Record, StartOrigin, StartPosition, TopicPolicy,
    format::Format,
};

use crate::{
    fetched,
    rig::{Rig, Sent, offsets, partition},
};

fn loads(rig: &Rig, links: &[u64]) -> Vec<usize> {
    links.iter().map(|&link| rig.dispatcher.report(Some(link)).partitions.len()).collect()
}

#[test]
fn partitions_are_lent_evenly_and_the_rest_stand_by() {
    let mut rig = Rig::assigned(&[0; 5]);
    for link in 1..=2 {
        rig.take(link, 1);
    }
    assert_eq!(loads(&rig, &[1, 2]), [3, 2]);
    for link in 3..=7 {
        rig.take(link, 1);
    }
    assert_eq!(loads(&rig, &[1, 2, 3, 4, 5, 6, 7]), [1, 1, 1, 1, 1, 0, 0]);
    rig.detach(2);
    rig.run();
    assert_eq!(loads(&rig, &[1, 3, 6, 7]), [1, 1, 1, 0]);
}

#[test]
fn a_partition_moves_once_its_records_are_settled_and_nothing_is_repeated() {
    let mut rig = Rig::assigned(&[2, 2]);
    let first = rig.take(1, 100);
    assert!(rig.take(2, 100).is_empty());
    rig.logs.iter_mut().for_each(|log| log.push(Record::default()));
    let [stays] = &rig.run()[..] else { panic!("only the partition that stays may send") };
    rig.accept(&first);
    let [moved] = &rig.run()[..] else { panic!("the other sends once it has moved") };
    assert_eq!((stays.link, stays.offset, moved.link, moved.offset), (1, 2, 2, 2));
}

#[test]
fn a_link_that_settles_in_batches_waits_two_seconds_at_most_for_a_move() {
    let mut rig = Rig::assigned(&[1, 1]);
    let mut batch = rig.take(1, 100);
    rig.take(2, 100);
    rig.logs.iter_mut().for_each(|log| log.push(Record::default()));
    batch.extend(rig.wait(1999));
    assert_eq!(batch.len(), 3);
    batch.extend(rig.wait(1));
    assert!(batch.len() == 4 && batch.iter().all(|it| it.link == 1));
    rig.accept(&batch);
    assert_eq!(loads(&rig, &[1, 2]), [1, 1]);
}

#[test]
fn a_record_that_keeps_coming_back_waits_longer_each_time_and_holds_only_its_partition() {
    let mut rig = Rig::assigned(&[5000, 3]);
    let mut sent = rig.take(1, 1).remove(0);
    rig.settle(&sent, Outcome::Released);
    sent = rig.take(1, 1).remove(0);
    rig.settle(&sent, Outcome::Released);
    assert!(rig.take(1, 4).iter().map(|it| it.partition).eq([1, 1, 1]));
    assert!(rig.dispatcher.weight() < 2 << 20);
    for wait in [25, 50, 100, 200, 400, 800, 1600, 2000, 2000] {
        assert!(rig.wait(wait - 1).is_empty());
        sent = rig.wait(1).remove(0);
        assert_eq!((sent.partition, sent.offset, sent.count), (0, 0, 0));
        rig.settle(&sent, Outcome::Released);
        rig.grant(1, 1);
    }
}

#[test]
fn counts_survive_links_and_members_and_only_the_oldest_record_is_dead_lettered() {
    let mut rig = Rig::assigned(&[3]);
    for link in 0..10 {
        let sent = rig.take(link, 3);
        assert!(sent.len() == 3 && sent.iter().all(|it| it.count == i128::from(link)));
        rig.detach(link);
        rig.commit();
        if link % 2 == 1 {
            rig.restart();
        }
    }
    assert_eq!(offsets(&rig.take(10, 3)), [1, 2]);
    let verdict = rig.dispatcher.poll_verdict().unwrap();
    assert!(
        verdict.place == "t[0] offset 0" && matches!(verdict.disposal, Disposal::DeadLetter { .. })
    );
}

#[test]
fn an_offer_that_its_link_never_sent_is_not_counted() {
    let mut rig = Rig::assigned(&[2]);
    rig.take(1, 2);
    rig.dispatcher.remove_link(1, 1, EndedBy::Client);
    assert!(rig.take(2, 2).iter().map(|it| it.count).eq([1, 0]));
}

#[test]
fn a_link_that_the_router_ends_counts_toward_no_dead_letter() {
    let mut rig = Rig::assigned(&[1]);
    for link in 0..20 {
        assert_eq!(rig.take(link, 1)[0].count, i128::from(link));
        rig.dispatcher.remove_link(link, 1, EndedBy::Router);
    }
}

#[test]
fn a_paused_partition_is_resumed_when_all_that_waited_is_skipped() {
    let policy =
        TopicPolicy { format: Format::Amqp, on_reject: OnReject::Skip, ..TopicPolicy::default() };
    let mut rig = Rig::new(&[3000, 0], Guarantee::AtLeastOnce, vec![("*", policy)]);
    rig.assign_all();
    rig.grant(1, 0);
    rig.take(2, 1);
    assert!(!rig.positions.contains_key(&partition(0)));
    rig.take(1, 1);
    rig.commit();
    assert_eq!(rig.commits[&0].0, 3000);
}

#[test]
fn reading_waits_for_a_fast_link_and_fetches_nothing_twice() {
    let mut rig = Rig::assigned(&[3000, 1]);
    rig.grant(1, 200);
    let mut sent = rig.take(2, 1);
    while sent.len() < 3001 {
        assert!(rig.positions.contains_key(&partition(0)));
        rig.grant(1, 200);
        let more = rig.wait(2);
        assert!(!more.is_empty());
        sent.extend(more);
    }
}

#[test]
fn reading_soon_stops_waiting_for_a_link_of_middling_speed() {
    let mut rig = Rig::assigned(&[30_000, 1]);
    rig.grant(1, 200);
    rig.take(2, 1);
    let mut rounds = (0..3).flat_map(|_| {
        rig.grant(1, 200);
        rig.wait(15)
    });
    assert!(rounds.any(|it| it.partition == 1));
}

#[test]
fn after_one_wait_in_vain_slow_links_hold_up_no_other() {
    let mut rig = Rig::assigned(&[3000, 3000, 1]);
    (1..=2).for_each(|link| rig.grant(link, 1));
    assert!(rig.take(3, 1).iter().map(|it| it.partition).eq([0]));
    assert!(rig.wait(20).iter().map(|it| it.partition).eq([1, 2]));
    assert!(rig.positions.keys().eq([&partition(2)]));
}

#[test]
fn links_without_credit_take_half_of_the_memory_at_most() {
    let mut rig = Rig::assigned(&[20; 200]);
    rig.memory_limit = 100_000;
    (0..199).for_each(|link| rig.grant(link, 0));
    assert_eq!(rig.take(199, 20).len(), 20);
    assert!(rig.dispatcher.weight() < 60_000);
    assert_eq!(offsets(&rig.take(150, 20)), Vec::from_iter(0..20));
}

#[test]
fn at_most_once_commits_no_further_ahead_than_the_links_credit() {
    let mut rig = Rig::new(&[50; 3], Guarantee::AtMostOnce, Vec::new());
    rig.assign_all();
    rig.grant(1, 10);
    for index in 0..3 {
        (0..50).for_each(|offset| {
            _ = rig.dispatcher.take(fetched(index, offset, Record::default()), rig.now)
        });
        rig.positions.insert(partition(index), 50);
    }
    (0..3).for_each(|_| drop(rig.take(1, 0)));
    rig.commit();
    assert_eq!((rig.commits.values().map(|it| it.0).sum::<i64>(), rig.run().len()), (10, 10));
}

#[test]
fn the_counts_in_a_commit_fit_kafkas_limit_however_scattered_they_are() {
    let mut rig = Rig::assigned(&[2000]);
    rig.take(1, 2000).iter().step_by(2).for_each(|it| rig.settle(it, Outcome::FAILED));
    let [commit] = &rig.dispatcher.due_commits()[..] else { panic!("the counts are due") };
    assert!(commit.note.counts[0].offsets == (0..1) && commit.metadata().len() <= 4096);
}

#[test]
fn short_of_memory_every_link_gets_its_credit_and_bodies_are_fetched_again() {
    let mut rig = Rig::assigned(&[1000; 4]);
    rig.memory_limit = 2 << 20;
    (0..4).for_each(|link| rig.grant(link, 1000));
    let sent = rig.run();
    assert!(sent.len() == 4000 && rig.dispatcher.weight() < rig.memory_limit);
    let (released, rejected) = (&sent[3500], &sent[3700]);
    rig.settle(released, Outcome::Released);
    rig.settle(rejected, Outcome::Rejected(None));
    assert_eq!(rig.dispatcher.poll_verdict(), None);
    assert_eq!(rig.take(released.link, 5).remove(0).message, released.message);
    let Disposal::DeadLetter { letter, .. } = rig.dispatcher.poll_verdict().unwrap().disposal
    else {
        panic!("it was rejected");
    };
    assert_eq!(letter.record.value, rig.logs[0][0].value);
}

#[test]
fn a_chosen_start_is_committed_before_anything_is_sent() {
    let mut rig = Rig::new(&[9], Guarantee::AtLeastOnce, Vec::new());
    rig.positions = rig.dispatcher.assign(vec![StartPosition {
        offset: 7,
        origin: StartOrigin::Chosen,
        ..rig.place(0)
    }]);
    assert!(rig.take(1, 5).is_empty() && rig.dispatcher.take_awaits_commit());
    rig.commit();
    assert_eq!((rig.commits[&0].0, offsets(&rig.run())), (7, vec![7, 8]));
}

/// Links come, go and settle at random, and the member is at times replaced.
fn run_at_random(seed: u64, guarantee: Guarantee) {
    const LENGTH: usize = 30;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::new(&[LENGTH; 3], guarantee, Vec::new());
    rig.memory_limit = *random.choice(&[1, 40_000, usize::MAX]).unwrap();
    rig.assign_all();
    let (mut unsettled, mut links) = (Vec::<Sent>::new(), vec![0, 1, 2]);
    let (mut accepted, mut delivered) = (BTreeSet::new(), BTreeSet::new());
    for step in 0..600 {
        let (is_calm, at) = (step >= 200, random.usize(..links.len()));
        match random.u8(..if is_calm { 14 } else { 20 }) {
            0..4 => rig.grant(links[at], random.u64(1..6)),
            4..7 => rig.commit(),
            7..14 => {
                for sent in unsettled.extract_if(.., |_| random.bool()) {
                    accepted.insert((sent.partition, sent.offset));
                    rig.settle(&sent, Outcome::Accepted);
                }
            }
            14..17 if guarantee == Guarantee::AtLeastOnce && !unsettled.is_empty() => {
                rig.settle(
                    &unsettled.swap_remove(random.usize(..unsettled.len())),
                    Outcome::Released,
                );
            }
            17..19 => {
                rig.detach(links[at]);
                unsettled.retain(|it| it.link != links[at]);
                links[at] = 3 + step;
            }
            19 if seed.is_multiple_of(2) => {
                rig.restart();
                unsettled.clear();
                accepted.retain(|(index, offset)| {
                    rig.commits.get(index).is_some_and(|it| *offset < it.0)
                });
            }
            _ => {}
        }
        for sent in rig.wait(100) {
            let place = (sent.partition, sent.offset);
            let is_first = delivered.insert(place);
            assert!(!accepted.contains(&place), "seed {seed}: {place:?} came after its outcome");
            if guarantee == Guarantee::AtMostOnce {
                assert!(is_first && sent.offset < rig.commits[&sent.partition].0, "seed {seed}");
            }
            let is_shared = |it: &Sent| it.partition == sent.partition && it.link != sent.link;
            assert!(!unsettled.iter().any(is_shared), "seed {seed}: two links share a partition");
            unsettled.push(sent);
        }
        for (&index, &(commit, _)) in
            rig.commits.iter().filter(|_| guarantee == Guarantee::AtLeastOnce)
        {
            assert!((0..commit).all(|it| accepted.contains(&(index, it))), "seed {seed}");
        }
    }
    let commits = BTreeMap::from_iter(rig.commits.iter().map(|(&index, it)| (index, it.0)));
    assert_eq!(commits, (0..3).map(|it| (it, LENGTH as i64)).collect(), "seed {seed}");
}

#[test]
fn a_commit_never_passes_an_unfinished_record_and_catches_up_in_the_end() {
    (0..150).for_each(|seed| run_at_random(seed, Guarantee::AtLeastOnce));
}

#[test]
fn at_most_once_sends_nothing_before_its_commit_and_nothing_twice() {
    (0..150).for_each(|seed| run_at_random(seed, Guarantee::AtMostOnce));
}
