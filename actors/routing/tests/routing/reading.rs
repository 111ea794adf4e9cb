//! Where a partition is read, and what happens when Kafka's log has gaps or is cut.

use router_protocol::Outcome;
use router_routing::{CommitNote, EndedBy, Guarantee, Record, StartOrigin, StartPosition};

use crate::{
    fetched,
    rig::{Rig, offsets, partition, record},
    subscription,
};

/// A queue whose records have these kinds, from offset 1 on. The record at offset 0 is so large
/// that no later one is kept in memory unless a link wants it.
fn queue_of(kinds: impl IntoIterator<Item = i64>) -> Rig {
    let rest = kinds.into_iter().map(|kind| record(None, kind, 1));
    Rig::queue([record(None, 9, 300_000)].into_iter().chain(rest), Guarantee::AtLeastOnce)
}

fn gaps(rig: &mut Rig) -> Vec<(i64, i64)> {
    rig.dispatcher.take_gaps().iter().map(|it| (it.from, it.to)).collect()
}

/// Kafka loses the records from `offset` on, and then stores and delivers `new` there.
fn cut(rig: &mut Rig, offset: i64, new: Record) {
    rig.logs[0].splice(offset as usize.., [new.clone()]);
    rig.dispatcher.take(fetched(0, offset, new), rig.now);
    rig.positions.insert(partition(0), offset + 1);
}

#[test]
fn a_gap_in_the_offsets_is_reported_and_committed_past() {
    let mut rig = Rig::assigned(&[6]);
    rig.compacted.extend([2, 3]);
    let sent = rig.take(1, 9);
    assert_eq!((offsets(&sent), gaps(&mut rig)), (vec![0, 1, 4, 5], vec![(2, 4)]));
    rig.accept(&sent);
    rig.commit();
    assert_eq!((rig.commits[&0].0, rig.seeks), (6, vec![]));
}

#[test]
fn a_record_that_is_gone_when_it_is_fetched_again_is_reported_and_passed() {
    let mut rig = Rig::assigned(&[3]);
    rig.memory_limit = 1;
    let sent = rig.take(1, 2);
    rig.settle(&sent[0], Outcome::Released);
    rig.accept(&sent[1..]);
    rig.compacted.extend([0, 1]);
    assert_eq!(offsets(&rig.take(1, 5)), [2]);
    assert_eq!((gaps(&mut rig), rig.seeks), (vec![(0, 2)], vec![0]));
}

#[test]
fn a_queues_record_that_is_gone_no_longer_holds_its_key() {
    let mut rig = Rig::queue(vec![record(Some(1), 0, 1); 3], Guarantee::AtLeastOnce);
    rig.memory_limit = 1;
    let sent = rig.take(1, 2);
    sent.iter().for_each(|it| rig.settle(it, Outcome::Released));
    rig.compacted.insert(0);
    assert_eq!(offsets(&rig.take(1, 5)), [1, 2]);
}

#[test]
fn after_a_log_is_cut_only_the_new_record_at_an_offset_finishes_it() {
    let mut rig = Rig::assigned(&[3]);
    let old = rig.take(1, 9);
    cut(&mut rig, 1, Record::default());
    let new = rig.run();
    assert_eq!((offsets(&new), gaps(&mut rig)), (vec![1], vec![(3, 1)]));
    rig.accept(&old);
    rig.commit();
    assert!(rig.dispatcher.take_went_back() && rig.commits[&0].0 == 1);
    rig.accept(&new);
    rig.commit();
    assert_eq!(rig.commits[&0].0, 2);
}

#[test]
fn a_log_that_is_cut_before_a_chosen_start_sends_nothing_until_the_commit() {
    let mut rig = Rig::new(&[7], Guarantee::AtLeastOnce, Vec::new());
    let start = StartPosition { offset: 7, origin: StartOrigin::Chosen, ..rig.place(0) };
    rig.positions = rig.dispatcher.assign(vec![start]);
    rig.grant(1, 5);
    cut(&mut rig, 3, Record::default());
    assert!(rig.run().is_empty());
    rig.commit();
    assert_eq!((rig.commits[&0].0, offsets(&rig.run())), (3, vec![3]));
}

#[test]
fn at_most_once_gives_back_an_unsent_record_at_an_offset_that_the_log_had_before_it_was_cut() {
    let mut rig = Rig::new(&[3], Guarantee::AtMostOnce, Vec::new());
    rig.assign_all();
    rig.take(1, 9);
    rig.commit();
    assert_eq!(offsets(&rig.run()), [0, 1, 2]);
    cut(&mut rig, 1, Record::default());
    assert!(rig.run().is_empty());
    rig.commit();
    assert_eq!(rig.commits[&0].0, 2);
    rig.detach(1);
    rig.commit();
    assert_eq!(rig.commits[&0].0, 1);
}

#[test]
fn a_selector_finds_a_new_record_where_it_has_searched_before_the_log_was_cut() {
    let mut rig = queue_of([0; 9]);
    rig.attach(1, Some("kind = 'k1'"));
    assert!(rig.take(1, 9).is_empty());
    cut(&mut rig, 5, record(None, 1, 1));
    assert_eq!(offsets(&rig.wait(50)), [5]);
}

#[test]
fn a_second_search_neither_repeats_nor_finishes_a_record_that_another_link_holds() {
    for is_compacted in [false, true] {
        let mut rig = queue_of([0, 1, 1, 0]);
        rig.attach(1, Some("kind = 'k1'"));
        assert_eq!(offsets(&rig.take(1, 9)), [2, 3]);
        rig.compacted.extend([2, 3].into_iter().filter(|_| is_compacted));
        rig.attach(2, Some("kind <> 'k9'"));
        let sent = [rig.take(2, 9), rig.wait(50)].concat();
        assert_eq!(offsets(&sent), [1, 4]);
        rig.accept(&sent);
        rig.commit();
        assert_eq!(Vec::from_iter(rig.commits[&0].1.finished.iter().cloned()), [1..2, 4..5]);
    }
}

#[test]
fn records_that_no_link_wants_any_more_leave_memory_and_are_found_again() {
    let mut rig = Rig::queue(vec![record(None, 0, 1); 4200], Guarantee::AtLeastOnce);
    rig.take(1, 4200);
    rig.attach(2, Some("kind = 'k1'"));
    rig.dispatcher.remove_link(1, 4200, EndedBy::ReleasingClient);
    assert!([rig.take(2, 1), rig.wait(50)].concat().is_empty());
    assert_eq!(rig.dispatcher.weight(), 0);
    assert_eq!(offsets(&[rig.take(3, 2), rig.wait(50)].concat()), [0, 1]);
}

#[test]
fn a_successor_seeks_past_finished_records_only_if_they_are_many() {
    for (end, seeks) in [(10_006, vec![]), (10_007, vec![10_007])] {
        let log = vec![Record::default(); end as usize + 1];
        let mut rig = Rig::queue(log, Guarantee::AtLeastOnce);
        rig.compacted.extend(9..end);
        let finished = std::iter::once(6..end).collect();
        rig.commits.insert(0, (5, CommitNote { finished, ..CommitNote::default() }));
        rig.restart();
        assert_eq!((offsets(&rig.take(1, 9)), rig.seeks), (vec![5, end], seeks));
    }
}

#[test]
fn a_search_seeks_back_to_the_end_only_if_that_is_far() {
    for (length, seeks) in [(5_000, vec![2]), (12_000, vec![2, 12_001])] {
        let mut rig = queue_of((1..=length).map(|offset| i64::from(offset == 1)));
        rig.compacted.extend(9..length);
        rig.attach(1, Some("kind = 'k1'"));
        assert_eq!(offsets(&rig.take(1, 9)), [1]);
        rig.attach(2, Some("kind = 'k0'"));
        assert_eq!(offsets(&[rig.take(2, 1), rig.wait(50)].concat()), [2]);
        assert_eq!(rig.seeks, seeks);
    }
}

#[test]
fn one_seek_fetches_the_bodies_of_records_that_are_near_each_other() {
    for (far, seeks) in [(5_000, vec![2, 5_002]), (12_000, vec![2, 12_000, 12_002])] {
        let log = vec![Record::default(); far as usize + 2];
        let partitions = subscription("t/group.id/g").unwrap();
        let mut rig = Rig::reading(partitions, vec![log], Guarantee::AtLeastOnce, vec![]);
        rig.compacted.extend(4..far);
        rig.memory_limit = 1;
        let sent = rig.take(1, 6);
        [&sent[2], &sent[4]].into_iter().for_each(|it| rig.settle(it, Outcome::Released));
        assert_eq!((offsets(&rig.take(1, 3)), rig.seeks), (vec![2, far], seeks));
    }
}

#[test]
fn a_partition_whose_buffer_is_full_is_still_read_for_the_body_of_its_next_record() {
    let mut rig = Rig::assigned(&[2000]);
    rig.memory_limit = 1;
    let sent = rig.take(1, 1).remove(0);
    rig.memory_limit = usize::MAX;
    rig.run();
    for offset in 1..2000 {
        rig.dispatcher.take(fetched(0, offset, rig.logs[0][0].clone()), rig.now);
    }
    rig.positions.insert(partition(0), 2000);
    rig.settle(&sent, Outcome::Released);
    assert_eq!(offsets(&rig.take(1, 2)), [0, 1]);
}

#[test]
fn at_most_once_commits_neither_past_a_links_credit_nor_past_its_end() {
    for (credit, end, expected) in [(3, 9, 5), (9, 4, 4)] {
        let mut rig = Rig::new(&[9], Guarantee::AtMostOnce, Vec::new());
        rig.assign_all();
        rig.ends = Some([(partition(0), end)].into());
        rig.grant(1, credit);
        for offset in 0..9 {
            rig.dispatcher.take(fetched(0, offset, Record::default()), rig.now);
        }
        rig.positions.insert(partition(0), 9);
        [0, 0, 2].into_iter().for_each(|more| assert!(rig.take(1, more).is_empty()));
        rig.commit();
        assert_eq!((rig.commits[&0].0, rig.run().len() as i64), (expected, expected));
    }
}
