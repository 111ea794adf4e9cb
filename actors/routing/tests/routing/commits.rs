//! When a commit is due, what it holds, and what a transaction commits.

use std::collections::BTreeSet;

use router_protocol::{CloseReason, Condition, Outcome, TransactionId};
use router_routing::{
    Commit, CommitNote, CountRun, DeliveryCounts, EndedBy, Guarantee, LinkSettlements, Membership,
    Preparation, Protocol, Record, StartOrigin, StartPosition, TopicId,
};

use crate::{
    fetched,
    rig::{Rig, Sent, offsets, partition},
    subscription,
};

const FIRST: u64 = 0;

fn places(commits: &[Commit]) -> Vec<(i32, i64)> {
    commits.iter().map(|it| (it.partition.index, it.offset)).collect()
}

fn claims(sent: &[Sent], outcome: &Outcome) -> Vec<LinkSettlements> {
    sent.iter().map(|it| (it.link, vec![(it.tag, outcome.clone())])).collect()
}

/// For a transaction that accepts these deliveries, and sends.
fn prepare(rig: &mut Rig, number: u64, sent: &[Sent]) -> Result<Preparation, CloseReason> {
    let claims = claims(sent, &Outcome::Accepted);
    rig.dispatcher.prepare(TransactionId::after(number), &claims, true, &mut BTreeSet::new())
}

fn ready(preparation: Result<Preparation, CloseReason>) -> Vec<Commit> {
    let Ok(Preparation::Ready(commits)) = preparation else { panic!("{preparation:?}") };
    commits
}

/// The group takes all partitions away at once, and may give them back.
fn suspend(rig: &mut Rig) {
    let all = rig.dispatcher.assigned_partitions();
    let mut membership = Membership::default();
    membership.revoked(all, true, Protocol::Eager, &mut rig.dispatcher, rig.now);
    membership.advance(Default::default(), &mut rig.dispatcher, rig.now);
}

const AT_MOST_ONCE: [&str; 2] = ["t/group.id/g", "queue://t"];

/// With two records.
fn at_most_once(address: &str) -> Rig {
    let (subscription, log) = (subscription(address).unwrap(), vec![Record::default(); 2]);
    Rig::reading(subscription, vec![log], Guarantee::AtMostOnce, Vec::new())
}

fn run(offsets: std::ops::Range<i64>, deliveries: u32) -> CountRun {
    CountRun { offsets, counts: DeliveryCounts { deliveries, failures: deliveries } }
}

#[test]
fn a_commit_is_due_once_and_then_stands() {
    let mut rig = Rig::assigned(&[2, 0]);
    assert_eq!((rig.dispatcher.due_commits(), rig.dispatcher.standing_commits()), (vec![], vec![]));
    let sent = rig.take(1, 2);
    assert_eq!(places(&rig.dispatcher.due_commits()), [(0, 0)]);
    rig.commit();
    rig.accept(&sent[..1]);
    assert_eq!(places(&rig.dispatcher.standing_commits()), [(0, 0)]);
    assert_eq!(places(&rig.dispatcher.present_commits()), [(0, 1), (1, 0)]);
    let departure = rig.dispatcher.remove_link(1, 1, EndedBy::Router);
    assert!(rig.dispatcher.has_due_commit_after(&departure));
    rig.commit();
    assert!(!rig.dispatcher.has_due_commit_after(&departure));
    rig.restart();
    assert_eq!(places(&rig.dispatcher.standing_commits()), [(0, 1)]);
    assert_eq!(rig.dispatcher.due_commits(), []);
}

#[test]
fn a_link_that_only_looks_commits_nothing_even_in_a_transaction() {
    let (browser, log) =
        (subscription("t/group.id/g?commit=false").unwrap(), vec![Record::default()]);
    let mut rig = Rig::reading(browser, vec![log], Guarantee::AtLeastOnce, Vec::new());
    let sent = rig.take(1, 1);
    assert_eq!(ready(prepare(&mut rig, FIRST, &sent)), []);
    rig.accept(&sent);
    assert_eq!(rig.dispatcher.due_commits(), []);
}

#[test]
fn the_answer_to_a_commit_from_before_a_partition_was_lost_clears_nothing() {
    let mut rig = Rig::new(&[3], Guarantee::AtMostOnce, Vec::new());
    rig.assign_all();
    rig.take(1, 3);
    let stale = rig.dispatcher.due_commits();
    rig.assign_all();
    rig.run();
    rig.dispatcher.committed(&stale);
    assert!(rig.run().is_empty());
    rig.commit();
    assert!(!rig.run().is_empty());
}

#[test]
fn a_transaction_that_sends_has_its_partitions_to_itself() {
    let mut rig = Rig::assigned(&[2, 1]);
    let sent = rig.take(1, 3);
    let commits = ready(prepare(&mut rig, FIRST, &sent[..1]));
    assert_eq!(places(&commits), [(0, 1)]);
    assert_eq!(places(&rig.dispatcher.due_commits()), [(1, 0)]);
    assert!(rig.dispatcher.is_in_transaction());
    assert!(rig.dispatcher.is_link_in_transaction(1) && !rig.dispatcher.is_link_in_transaction(2));

    // The second waits for partition 0, and the third for its turn in partition 1.
    let mut awaited = BTreeSet::new();
    for (number, own) in [(1, &sent[1..]), (2, &sent[2..])] {
        let (id, claims) = (TransactionId::after(number), claims(own, &Outcome::Accepted));
        assert_eq!(
            rig.dispatcher.prepare(id, &claims, true, &mut awaited),
            Ok(Preparation::Blocked)
        );
    }
    assert_eq!(rig.dispatcher.conclude(1, TransactionId::after(FIRST)), commits);
    assert!(!rig.dispatcher.is_in_transaction() && !rig.dispatcher.is_link_in_transaction(1));
}

#[test]
fn a_transaction_commits_only_what_it_accepts_and_only_if_it_sends() {
    for (outcome, sends) in [(Outcome::Released, true), (Outcome::Accepted, false)] {
        let mut rig = Rig::assigned(&[1]);
        let (id, claims) = (TransactionId::after(FIRST), claims(&rig.take(1, 1), &outcome));
        assert_eq!(ready(rig.dispatcher.prepare(id, &claims, sends, &mut BTreeSet::new())), []);
    }
}

#[test]
fn a_transaction_that_sends_cannot_pass_an_unfinished_record_of_a_partition() {
    let mut rig = Rig::assigned(&[2]);
    let sent = rig.take(1, 2);
    let refusal = prepare(&mut rig, FIRST, &sent[1..]).unwrap_err();
    assert!(refusal.description.contains("accepts offset 1 of t[0] while offset 0 is not"));
    assert_eq!(places(&ready(prepare(&mut rig, 1, &sent))), [(0, 2)]);
}

#[test]
fn a_transaction_waits_while_its_partition_may_come_back_and_fails_once_it_has_gone() {
    let mut rig = Rig::assigned(&[1]);
    let claims = claims(&rig.take(1, 1), &Outcome::Accepted);
    assert_eq!(rig.dispatcher.confirm(&claims), Ok(true));
    suspend(&mut rig);
    assert_eq!(rig.dispatcher.confirm(&claims), Ok(false));
    assert_eq!((rig.dispatcher.whole_commits(), rig.dispatcher.due_commits()), (vec![], vec![]));
    rig.dispatcher.assign(Vec::new());
    assert_eq!(rig.dispatcher.confirm(&claims).unwrap_err().condition, Condition::ROLLED_BACK);
}

#[test]
fn a_handover_waits_only_for_a_transaction_in_its_own_partitions() {
    for (revoked, sends, waits) in [(0, true, true), (1, true, false), (1, false, true)] {
        let mut rig = Rig::assigned(&[1, 0]);
        let (id, claims) =
            (TransactionId::after(FIRST), claims(&rig.take(1, 1), &Outcome::Accepted));
        ready(rig.dispatcher.prepare(id, &claims, sends, &mut BTreeSet::new()));
        let (mut membership, protocol) = (Membership::default(), Protocol::Consumer);
        membership.revoked(vec![partition(revoked)], false, protocol, &mut rig.dispatcher, rig.now);
        let later = rig.now + std::time::Duration::from_millis(2100);
        membership.advance(Default::default(), &mut rig.dispatcher, later);
        assert_eq!(membership.poll_effect().is_none(), waits, "{revoked}, {sends}");
    }
}

#[test]
fn an_ack_map_shrinks_to_what_kafka_takes_and_a_transaction_waits_for_room() {
    let mut rig = Rig::queue(vec![Record::default(); 400], Guarantee::AtLeastOnce);
    let sent = rig.take(1, 400);
    let odd = Vec::from_iter(sent.iter().skip(1).step_by(2).cloned());
    (0..6).for_each(|_| rig.dispatcher.halve_notes());
    // 64 bytes hold the fixed part, and 96 bits: two for each run.
    assert_eq!(prepare(&mut rig, FIRST, &odd), Ok(Preparation::Blocked));
    rig.accept(&odd);
    let [commit] = &rig.dispatcher.due_commits()[..] else { panic!("one is due") };
    assert_eq!(commit.note.finished, (0..48).map(|it| 2 * it + 1..2 * it + 2).collect());
    assert!(commit.metadata().len() <= 64);
    // What a transaction accepts is listed in any case, at the cost of other runs.
    let [commit] = &ready(prepare(&mut rig, 1, &sent[300..301]))[..] else { panic!("it has one") };
    assert!(commit.note.finished.contains(&300) && commit.metadata().len() <= 64);
}

#[test]
fn counts_that_a_member_has_inherited_stay_in_its_commits_until_their_records_are_finished() {
    let mut rig = Rig::new(&[9], Guarantee::AtLeastOnce, Vec::new());
    let counts = vec![run(0..2, 1), run(2..3, 2), run(4..8, 2)];
    rig.commits.insert(0, (0, CommitNote { counts: counts.clone(), ..CommitNote::default() }));
    rig.assign_all();
    for offset in 0..9 {
        assert_eq!(rig.dispatcher.whole_commits()[0].note.counts, counts, "before {offset}");
        rig.dispatcher.take(fetched(0, offset, Record::default()), rig.now);
    }
    rig.positions.clear();
    let sent = rig.take(1, 9);
    rig.accept(&sent[..5]);
    assert_eq!(rig.dispatcher.whole_commits()[0].note.counts, [run(5..8, 2)]);
}

#[test]
fn a_partition_that_comes_back_goes_on_only_if_no_other_member_has_had_a_part_in_it() {
    let listing = |run| CommitNote { finished: [run].into_iter().collect(), ..Default::default() };
    let renamed = CommitNote { topic_id: Some(TopicId([1; 16])), ..CommitNote::default() };
    for (offset, note, goes_on) in [
        (1, CommitNote::default(), true),
        // This member's own commits, whose answers were lost.
        (2, CommitNote::default(), true),
        (2, listing(3..4), true),
        (0, CommitNote::default(), false),
        (3, CommitNote::default(), false),
        (1, listing(3..5), false),
        (1, renamed, false),
    ] {
        let mut rig = Rig::queue(vec![Record::default(); 5], Guarantee::AtLeastOnce);
        let sent = rig.take(1, 5);
        rig.accept(&sent[..1]);
        rig.commit();
        rig.accept(&[sent[1].clone(), sent[3].clone()]);
        suspend(&mut rig);
        rig.commits.insert(0, (offset, note.clone()));
        rig.assign_all();
        assert_eq!(rig.dispatcher.delivery(1, sent[4].tag).is_some(), goes_on, "{offset} {note:?}");
        assert_eq!(places(&rig.dispatcher.standing_commits()), [(0, offset)]);
    }
}

#[test]
fn a_chosen_start_waits_through_a_rebalance_until_the_group_has_it() {
    for (origin, expected) in [(StartOrigin::Chosen, vec![]), (StartOrigin::Committed, vec![1])] {
        let mut rig = Rig::new(&[2], Guarantee::AtLeastOnce, Vec::new());
        let chosen = StartPosition { offset: 1, origin: StartOrigin::Chosen, ..rig.place(0) };
        rig.dispatcher.assign(vec![chosen.clone()]);
        suspend(&mut rig);
        rig.positions = rig.dispatcher.assign(vec![StartPosition { origin, ..chosen }]);
        assert_eq!(offsets(&rig.take(1, 1)), expected);
    }
}

#[test]
fn at_most_once_a_record_waits_for_a_commit_that_was_made_after_its_turn_came() {
    for address in AT_MOST_ONCE {
        let mut rig = at_most_once(address);
        rig.take(1, 1);
        let early = rig.dispatcher.due_commits();
        rig.take(1, 1);
        rig.store(&early);
        assert_eq!(offsets(&rig.run()), [0], "{address}");
        rig.commit();
        assert_eq!(rig.dispatcher.due_commits(), [], "{address}");
        assert_eq!(offsets(&rig.run()), [1], "{address}");
    }
}

#[test]
fn at_most_once_a_partition_that_comes_back_commits_again_and_sends_what_it_had_not() {
    for address in AT_MOST_ONCE {
        let mut rig = at_most_once(address);
        rig.take(1, 1);
        rig.commit();
        suspend(&mut rig);
        rig.assign_all();
        assert!(rig.run().is_empty(), "{address}");
        rig.commit();
        assert_eq!(offsets(&rig.run()), [0], "{address}");
        assert_eq!(rig.dispatcher.due_commits(), [], "{address}");
    }
}

#[test]
fn at_most_once_a_handover_gives_back_what_was_committed_and_never_sent() {
    for address in AT_MOST_ONCE {
        let mut rig = at_most_once(address);
        for _ in 0..2 {
            rig.take(1, 1);
            rig.commit();
        }
        assert_eq!(rig.commits[&0].0, 2, "{address}");
        let (all, protocol) = (vec![partition(0)], Protocol::Consumer);
        Membership::default().revoked(all, false, protocol, &mut rig.dispatcher, rig.now);
        assert_eq!(places(&rig.dispatcher.due_commits()), [(0, 1)], "{address}");
    }
}

#[test]
fn a_report_names_the_first_unfinished_record_only_while_there_is_one() {
    let mut rig = Rig::assigned(&[2]);
    for (sent, expected) in rig.take(1, 2).chunks(1).zip([Some(1), None]) {
        rig.accept(sent);
        let [progress] = &rig.dispatcher.report(Some(1)).partitions[..] else {
            panic!("it has one")
        };
        assert_eq!((progress.position, progress.first_unfinished), (2, expected));
    }
}

#[test]
fn a_partition_receivers_commit_lists_no_record_above_it() {
    let mut rig = Rig::assigned(&[3]);
    let sent = rig.take(1, 3);
    rig.accept(&sent[1..]);
    assert_eq!(rig.dispatcher.whole_commits()[0].note, CommitNote::default());
}

#[test]
fn what_was_finished_in_the_part_of_a_log_that_is_cut_off_is_forgotten() {
    let mut rig = Rig::queue(vec![Record::default(); 5], Guarantee::AtLeastOnce);
    let sent = rig.take(1, 5);
    rig.accept(&sent[2..]);
    rig.dispatcher.reached_end(&partition(0), 3);
    assert!(rig.dispatcher.whole_commits()[0].note.finished.iter().eq([&(2..3)]));
}

#[test]
fn inherited_counts_end_with_their_last_record() {
    let mut rig = Rig::new(&[2], Guarantee::AtLeastOnce, Vec::new());
    rig.commits.insert(0, (0, CommitNote { counts: vec![run(0..2, 1)], ..CommitNote::default() }));
    rig.assign_all();
    let sent = rig.take(1, 2);
    rig.accept(&sent);
    assert_eq!(rig.dispatcher.whole_commits()[0].note, CommitNote::default());
}

#[test]
fn a_queue_takes_no_new_record_once_its_ack_map_is_nearly_full() {
    let mut rig = Rig::queue(vec![Record::default(); 1000], Guarantee::AtLeastOnce);
    (0..5).for_each(|_| rig.dispatcher.halve_notes());
    let sent = rig.take(1, 600);
    rig.accept(&Vec::from_iter(sent.iter().skip(1).step_by(2).cloned()));
    assert!(rig.take(1, 1).is_empty());
    rig.accept(&sent);
    assert_eq!(offsets(&rig.run()), [600]);
}

#[test]
fn an_ack_map_that_was_full_is_empty_once_the_commit_has_passed_it() {
    let mut rig = Rig::queue(vec![Record::default(); 100], Guarantee::AtLeastOnce);
    (0..7).for_each(|_| rig.dispatcher.halve_notes());
    let sent = rig.take(1, 2);
    rig.accept(&sent[1..]);
    assert!(rig.take(1, 1).is_empty());
    rig.accept(&sent[..1]);
    assert_eq!(offsets(&rig.run()), [2]);
}

#[test]
fn a_transaction_whose_ack_map_fits_to_the_byte_goes_ahead() {
    let bytes_for = |count| {
        let mut rig = Rig::queue(vec![Record::default(); 400], Guarantee::AtLeastOnce);
        let sent = rig.take(1, 400);
        let odd = Vec::from_iter(sent.iter().skip(1).step_by(2).take(count).cloned());
        (0..6).for_each(|_| rig.dispatcher.halve_notes());
        match prepare(&mut rig, FIRST, &odd).unwrap() {
            Preparation::Ready(commits) => Some(commits[0].metadata().len()),
            Preparation::Blocked => None,
        }
    };
    assert_eq!((140..170).step_by(2).map_while(bytes_for).last(), Some(64));
}

#[test]
fn the_counts_of_the_highest_offsets_are_left_out_of_a_commit_that_has_no_room_for_them() {
    let mut rig = Rig::new(&[0], Guarantee::AtLeastOnce, Vec::new());
    let counts = Vec::from_iter((0..100).map(|it| run(2 * it..2 * it + 1, 1)));
    rig.commits.insert(0, (0, CommitNote { counts: counts.clone(), ..CommitNote::default() }));
    rig.assign_all();
    (0..6).for_each(|_| rig.dispatcher.halve_notes());
    let [commit] = &rig.dispatcher.present_commits()[..] else { panic!("it has one") };
    // 64 bytes hold the fixed part, and 96 bits: 8 for the first run, and 5 for each further one.
    assert_eq!(commit.note.counts, counts[..18]);
}
