//! A queue's competing links, over a model of Kafka.

use std::collections::{BTreeMap, BTreeSet};

use router_protocol::{Outcome, TransactionId};
use router_routing::{BlockageCause, Disposal, Guarantee, LinkSettlements, Preparation};

use crate::rig::{Rig, Sent, offsets, record};

fn plain(count: i64) -> Rig {
    Rig::queue((0..count).map(|_| record(None, 0, 10)), Guarantee::AtLeastOnce)
}

fn keyed(keys: impl IntoIterator<Item = i64>, size: usize) -> Rig {
    Rig::queue(keys.into_iter().map(|key| record(Some(key), 0, size)), Guarantee::AtLeastOnce)
}

fn places(sent: &[Sent]) -> Vec<(u64, i64)> {
    let mut places = Vec::from_iter(sent.iter().map(|it| (it.link, it.offset)));
    places.sort_by_key(|&(_, offset)| offset);
    places
}

/// Accepts all that `link` can get, apart from the offsets that it `holds`. Returns those.
fn accept_all_but(rig: &mut Rig, link: u64, holds: impl Fn(i64) -> bool) -> Vec<Sent> {
    let mut held = Vec::new();
    while let sent @ [_, ..] = &rig.take(link, 100)[..] {
        let (kept, done): (Vec<_>, Vec<_>) = sent.iter().cloned().partition(|it| holds(it.offset));
        rig.accept(&done);
        held.extend(kept);
    }
    held
}

fn prepare(rig: &mut Rig, number: u64, sent: &[Sent]) -> Preparation {
    let claim = |it: &Sent| -> LinkSettlements { (it.link, vec![(it.tag, Outcome::Accepted)]) };
    let claims = Vec::from_iter(sent.iter().map(claim));
    let id = TransactionId::after(number);
    rig.dispatcher.prepare(id, &claims, true, &mut BTreeSet::new()).unwrap()
}

#[test]
fn links_take_turns_by_their_credit() {
    let mut rig = plain(7);
    [(1, 1), (2, 9), (3, 9)].into_iter().for_each(|(link, credit)| rig.grant(link, credit));
    assert_eq!(places(&rig.run()), [(1, 0), (2, 1), (3, 2), (2, 3), (3, 4), (2, 5), (3, 6)]);
}

#[test]
fn a_key_stays_with_its_link_until_that_has_settled_all_of_it() {
    let mut rig = keyed([1, 1, 1, 2, 1], 10);
    rig.grant(1, 2);
    let sent = rig.take(2, 9);
    assert_eq!(places(&sent), [(1, 0), (1, 1), (2, 3)]);
    rig.accept(&sent[..1]);
    assert!(rig.run().is_empty());
    rig.accept(&sent[1..2]);
    assert_eq!(places(&rig.run()), [(2, 2), (2, 4)]);
}

#[test]
fn a_record_that_waits_holds_only_its_key() {
    let mut rig = keyed([1, 1, 2], 10);
    for _ in 0..2 {
        let sent = rig.take(1, 1);
        assert_eq!(offsets(&sent), [0]);
        rig.settle(&sent[0], Outcome::FAILED);
    }
    assert_eq!(offsets(&rig.take(1, 3)), [2]);
    let again = rig.wait(25);
    assert_eq!((offsets(&again), again[0].count), (vec![0, 1], 2));
}

#[test]
fn a_released_prefetch_never_waits_but_a_record_that_one_link_keeps_releasing_does() {
    let mut rig = plain(2);
    for link in 1..5 {
        let sent = rig.take(link, 2);
        assert_eq!(offsets(&sent), [0, 1]);
        sent.iter().for_each(|it| rig.settle(it, Outcome::Released));
        rig.detach(link);
    }
    for wanted in [0, 0, 1] {
        let sent = rig.take(5, 1);
        assert_eq!(offsets(&sent), [wanted]);
        rig.settle(&sent[0], Outcome::Released);
    }
    rig.detach(5);
    assert_eq!(offsets(&rig.take(6, 2)), [0, 1]);
}

#[test]
fn forty_megabytes_behind_a_held_key_stop_no_other_key_and_come_later_in_order() {
    let mut rig = keyed((0..4000).map(|it| i64::from(it == 3999)), 10_000);
    let held = rig.take(1, 1);
    let other = rig.take(2, 1);
    assert_eq!(offsets(&other), [3999]);
    assert!(rig.dispatcher.weight() < 3 << 20, "{}", rig.dispatcher.weight());
    rig.accept(&held);
    assert!(offsets(&rig.take(1, 9000)).into_iter().eq(1..3999));
}

#[test]
fn a_successor_gets_only_what_was_not_finished_with_its_counts() {
    let mut rig = plain(10_000);
    let held = accept_all_but(&mut rig, 1, |offset| offset % 50 == 0);
    rig.detach(1);
    rig.commit();
    rig.restart();
    let again = rig.take(1, 10_000);
    assert_eq!((offsets(&again), held.len()), (offsets(&held), 200));
    assert!(again.iter().all(|it| it.count == 1));
}

#[test]
fn one_held_record_never_fills_the_ack_map() {
    let mut rig = plain(30_000);
    accept_all_but(&mut rig, 1, |offset| offset == 3);
    rig.commit();
    assert_eq!(rig.commits[&0].1.finished.first(), Some(&(4..30_000)));
    rig.restart();
    rig.logs[0].push(record(None, 0, 10));
    assert_eq!(offsets(&rig.take(1, 9)), [3, 30_000]);
}

/// `docs/queues.md` has these figures.
#[test]
fn a_full_ack_map_names_its_record_and_sends_no_more_until_that_is_finished() {
    for (every, reach) in [(2, 18_100), (10, 22_600), (50, 75_500)] {
        let mut rig = plain(reach + 1000);
        let held = accept_all_but(&mut rig, 1, |offset| offset % every == 0);
        let last = held[held.len() - 1].offset;
        assert!((reach - 200..reach + 200).contains(&last), "{every}: {last}");
        let blockage = rig.dispatcher.report(None).blockage.unwrap();
        assert_eq!(
            (blockage.cause, blockage.offset, blockage.link),
            (BlockageCause::AckMapFull, 0, Some(1))
        );
        rig.commit();
        assert_eq!(rig.commits[&0].1.finished.len(), held.len());
        rig.accept(&held[..500]);
        assert!(!rig.run().is_empty());
    }
}

#[test]
fn transactions_commit_in_any_order_one_at_a_time_and_each_keeps_the_last_ones_records() {
    let mut rig = plain(4);
    let sent = rig.take(1, 4);
    for (number, index) in [3, 1].into_iter().enumerate() {
        let own = &sent[index..=index];
        let Preparation::Ready(commits) = prepare(&mut rig, number as u64, own) else { panic!() };
        assert_eq!(prepare(&mut rig, 9, &sent[..1]), Preparation::Blocked);
        assert!(rig.dispatcher.due_commits().is_empty());
        rig.dispatcher.conclude(1, TransactionId::after(number as u64));
        rig.store(&commits);
        rig.accept(own);
    }
    rig.restart();
    assert_eq!(offsets(&rig.take(1, 4)), [0, 2]);
}

#[test]
fn a_map_that_overflows_leaves_out_plain_accepts_and_never_a_transactions() {
    let mut rig = plain(40_000);
    (1..=4).for_each(|link| rig.grant(link, 10_000));
    let mut sent = rig.run();
    sent.sort_by_key(|it| it.offset);
    let last = &sent[39_999..];
    let Preparation::Ready(commits) = prepare(&mut rig, 0, last) else { panic!() };
    rig.dispatcher.conclude(last[0].link, TransactionId::after(0));
    rig.store(&commits);
    rig.accept(&Vec::from_iter(sent.iter().filter(|it| it.offset % 2 == 1).cloned()));
    rig.commit();
    let finished = &rig.commits[&0].1.finished;
    assert!(
        finished.contains(&39_999) && finished.contains(&20_001) && !finished.contains(&30_001)
    );
    assert!(finished.iter().all(|run| run.start % 2 == 1 && run.end == run.start + 1));
}

#[test]
fn an_expired_record_is_counted_and_not_delivered() {
    let mut rig = plain(3);
    rig.logs[0][1].headers.add("amqp.ttl", "5");
    rig.unix_ms = 1005;
    assert_eq!(offsets(&rig.take(1, 9)), [0, 2]);
    assert_eq!(rig.dispatcher.poll_verdict().unwrap().disposal, Disposal::Expired);
}

#[test]
fn at_most_once_a_record_is_in_the_commit_before_it_is_sent() {
    let mut rig = Rig::queue(vec![record(None, 0, 10); 9], Guarantee::AtMostOnce);
    let mut sent = rig.take(1, 3);
    while sent.len() < 3 {
        rig.commit();
        sent.extend(rig.run());
        assert!(sent.iter().all(|it| it.offset < rig.commits[&0].0));
    }
    rig.commit();
    assert_eq!((offsets(&sent), rig.commits[&0].0), (vec![0, 1, 2], 3));
}

#[test]
fn a_selector_goes_past_what_nobody_takes_and_a_later_one_finds_that() {
    let log = (0..100_001).map(|it| record(None, i64::from(it == 100_000), 100));
    let mut rig = Rig::queue(log, Guarantee::AtLeastOnce);
    rig.attach(1, Some("kind = 'k1'"));
    let reply = rig.take(1, 9);
    assert_eq!(offsets(&reply), [100_000]);
    assert!(rig.dispatcher.weight() < 1 << 20);
    rig.accept(&reply);
    rig.commit();
    assert_eq!((rig.commits[&0].0, rig.commits[&0].1.finished.len()), (0, 1));
    rig.attach(2, Some("kind = 'k0'"));
    rig.grant(2, 5000);
    let sent = [rig.run(), rig.wait(50)].concat();
    assert!(offsets(&sent).into_iter().eq(0..5000));
}

#[test]
fn records_that_nobody_takes_fill_the_ack_map_only_until_they_expire() {
    let log = (0..4000).map(|offset| {
        let mut record = record(None, offset % 2, 10);
        if offset % 2 == 0 {
            record.headers.add("amqp.ttl", "5000");
        }
        record
    });
    let mut rig = Rig::queue(log, Guarantee::AtLeastOnce);
    (0..3).for_each(|_| rig.dispatcher.halve_notes());
    rig.attach(1, Some("kind = 'k1'"));
    let mut taken = 0;
    for round in 0..20 {
        let mut sent = rig.wait(if round < 2 { 0 } else { 10_000 });
        sent.extend(rig.take(1, 500));
        while !sent.is_empty() {
            rig.accept(&sent);
            rig.commit();
            taken += sent.len();
            sent = rig.take(1, 500);
        }
        if round == 1 {
            assert!((500..2000).contains(&taken), "{taken}");
            rig.unix_ms += 60_000;
        }
    }
    assert_eq!(taken, 2000);
}

#[test]
fn at_most_once_a_selector_commits_only_what_it_takes() {
    let mut rig = Rig::queue((0..6).map(|it| record(None, it % 2, 10)), Guarantee::AtMostOnce);
    rig.attach(1, Some("kind = 'k1'"));
    let mut sent = rig.take(1, 9);
    for _ in 0..4 {
        rig.commit();
        sent.extend(rig.run());
    }
    let (offset, note) = &rig.commits[&0];
    assert_eq!((offsets(&sent), *offset), (vec![1, 3, 5], 0));
    assert_eq!(Vec::from_iter(note.finished.iter().cloned()), [1..2, 3..4, 5..6]);
}

/// Links with and without selectors come, go and settle as they like, and the member is killed.
#[test]
fn no_run_loses_a_record_shares_a_key_or_repeats_what_a_commit_lists() {
    for seed in 60..100 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let kinds =
            Vec::from_iter((0..150).map(|_| (dice.bool().then(|| dice.i64(0..4)), dice.i64(0..3))));
        let log = kinds.iter().map(|&(key, kind)| record(key, kind, 20_000));
        let mut rig = Rig::queue(log, Guarantee::AtLeastOnce);
        rig.memory_limit = if dice.bool() { usize::MAX } else { 300_000 };
        let (mut links, mut last_link) = (BTreeMap::new(), 0);
        let (mut held, mut accepted) = (Vec::<Sent>::new(), BTreeSet::new());
        let mut stored = BTreeSet::new();
        for step in 0..1200 {
            let is_calm = step >= 500;
            let link = dice.choice(Vec::from_iter(links.keys().copied())).unwrap_or(0);
            match dice.u8(0..40) {
                _ if step == 500 || links.len() < 3 => {
                    let wanted = Some(dice.i64(0..3)).filter(|_| !is_calm && dice.bool());
                    last_link += 1;
                    rig.attach(last_link, wanted.map(|it| format!("kind = 'k{it}'")).as_deref());
                    links.insert(last_link, wanted);
                }
                0..2 if !is_calm => {
                    rig.detach(link);
                    links.remove(&link);
                    held.retain(|it| it.link != link);
                }
                2 if !is_calm && dice.u8(..4) == 0 => {
                    rig.restart();
                    (accepted, links, held) = (stored.clone(), BTreeMap::new(), Vec::new());
                }
                3..8 => {
                    rig.commit();
                    stored.clone_from(&accepted);
                }
                8..18 => rig.grant(link, dice.u64(1..5)),
                _ if held.is_empty() => {}
                18..21 if !is_calm => {
                    rig.settle(&held.remove(dice.usize(..held.len())), Outcome::Released)
                }
                _ => {
                    let sent = held.remove(dice.usize(..held.len()));
                    accepted.insert(sent.offset);
                    rig.accept(&[sent]);
                }
            }
            for sent in rig.wait(30) {
                let of = |offset: i64| kinds[offset as usize];
                let (key, kind) = of(sent.offset);
                assert!(links[&sent.link].is_none_or(|it| it == kind), "seed {seed}");
                assert!(!accepted.contains(&sent.offset), "seed {seed}");
                assert!(held.iter().all(|it| it.offset != sent.offset), "seed {seed}");
                let shares = |it: &Sent| it.link != sent.link && of(it.offset).0 == key;
                assert!(key.is_none() || !held.iter().any(shares), "seed {seed}");
                let is_waiting =
                    |at| !accepted.contains(&at) && held.iter().all(|it| it.offset != at);
                let overtakes = (0..sent.offset).any(|at| of(at) == (key, kind) && is_waiting(at));
                assert!(key.is_none() || !overtakes, "seed {seed}");
                held.push(sent);
            }
        }
        rig.commit();
        assert_eq!((accepted.len(), rig.commits[&0].0), (150, 150), "seed {seed}");
    }
}
