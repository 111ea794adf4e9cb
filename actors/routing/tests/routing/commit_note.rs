//! The text in a commit's metadata. Version 1 is stored by users, so its cases never change.

use proptest::prelude::*;
use router_routing::{CommitNote, CountRun, DeliveryCounts, MAX_NOTE_BYTES, StoredCommit, TopicId};

const ID: TopicId = TopicId(*b"\xfb\xff0123456789abcd");

fn bare() -> CommitNote {
    CommitNote { topic_id: Some(ID), ..CommitNote::default() }
}

#[test]
fn version_1_has_this_text() {
    let text = "1;t=-_8wMTIzNDU2Nzg5YWJjZA\0";
    assert_eq!(bare().write(2, 17), text);
    assert_eq!(CommitNote::read(text, 0, 0), bare());
    assert_eq!(CommitNote::default().write(2, 17), "");
}

#[test]
fn version_1_has_this_text_for_an_ack_map() {
    let run = |offsets, deliveries, failures| CountRun {
        offsets,
        counts: DeliveryCounts { deliveries, failures },
    };
    let finished = [18..20, 21..1020].into_iter().collect();
    let note =
        CommitNote { finished, counts: vec![run(17..18, 3, 3), run(20..21, 3, 3)], ..bare() };
    let text = "1;t=-_8wMTIzNDU2Nzg5YWJjZA;a=dQB87ykeG3JkZQ\0";
    assert_eq!(note.write(2, 17), text);
    assert_eq!(CommitNote::read(text, 2, 17), note);
}

#[test]
fn an_unknown_field_is_passed_over() {
    assert_eq!(CommitNote::read("1;x=y;t=-_8wMTIzNDU2Nzg5YWJjZA;z", 0, 0), bare());
}

#[test]
fn the_metadata_of_another_client_leaves_its_commit_valid() {
    for text in ["", "1", "1;t=short", "1;a=", "AQAAAYz", "2;t=-_8wMTIzNDU2Nzg5YWJjZA"] {
        assert_eq!(CommitNote::read(text, 0, 0), CommitNote::default(), "{text}");
    }
}

#[test]
fn a_commit_is_outdated_only_by_another_id() {
    assert!(bare().is_outdated(Some(TopicId([1; 16]))));
    assert!(!bare().is_outdated(Some(ID)));
    assert!(!bare().is_outdated(None));
}

/// An offset, and a note for it.
fn notes() -> impl Strategy<Value = (i64, CommitNote)> {
    let length = || prop_oneof![1..4i64, 1..1i64 << 40];
    let finished = prop::collection::vec((length(), length()), 1..40);
    let counts = prop::collection::vec((0..3i64, length(), 0..3u32, any::<u32>()), 0..10);
    (0..1i64 << 50, finished, counts).prop_map(|(offset, finished, counts)| {
        let (mut note, mut end) = (bare(), offset);
        for (gap, length) in finished {
            end += gap + length;
            note.finished.insert(end - length..end);
        }
        end = offset;
        for (gap, length, deliveries, failures) in counts {
            end += gap + length;
            let counts = DeliveryCounts { deliveries, failures: failures * (deliveries / 2) };
            note.counts.push(CountRun { offsets: end - length..end, counts });
        }
        (offset, note)
    })
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn an_ack_map_comes_back_as_it_was((offset, note) in notes()) {
        prop_assert_eq!(CommitNote::read(&note.write(3, offset), 3, offset), note);
    }

    #[test]
    fn a_map_that_is_cut_changed_or_moved_lists_nothing(
        (offset, note) in notes(),
        at: prop::sample::Index,
        moved in -1000..1000i64,
    ) {
        let text = note.write(3, offset);
        let lists_nothing = |text: &str, partition, offset| {
            let read = CommitNote::read(text, partition, offset);
            read.finished.is_empty() && read.counts.is_empty()
        };
        for length in 0..text.len() - 1 {
            prop_assert!(lists_nothing(&text[..length], 3, offset));
        }
        let (mut changed, at) = (text.clone(), at.index(text.len() - 1));
        changed.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
        prop_assert!(lists_nothing(&changed, 3, offset));
        prop_assert!(lists_nothing(&text, 4, offset));
        prop_assert_eq!(lists_nothing(&text, 3, offset + moved), moved != 0);
    }
}

#[test]
fn a_stored_commit_tells_what_is_finished_and_moves_past_it() {
    let counts = DeliveryCounts { deliveries: 3, failures: 1 };
    let note = CommitNote { counts: vec![CountRun { offsets: 6..8, counts }], ..bare() };
    let mut stored = StoredCommit { offset: 5, note };
    stored.finish(7..9);
    stored.finish(20..20);
    assert_eq!(stored.unfinished(&(0..12)), [5..7, 9..12]);
    assert_eq!(stored.unfinished(&(8..10)), [const { 9..10 }; 1]);
    assert_eq!([0..4, 6..12].map(|it| stored.count_unfinished(&it)), [0, 4]);
    assert_eq!([4, 5, 7, 9].map(|it| stored.is_finished(it)), [true, false, true, false]);
    assert_eq!([5, 6].map(|it| stored.deliveries(it)), [0, 3]);
    stored.finish(5..6);
    stored.note.finished.remove(7..8);
    stored.finish(6..7);
    let read = CommitNote::read(&stored.note.write(0, 7), 0, 7);
    assert_eq!(read.counts, [CountRun { offsets: 7..8, counts }]);
    stored.finish(7..8);
    assert_eq!(stored.note.counts, []);
    assert_eq!((stored.offset, stored.note.finished.is_empty()), (9, true));
}

#[test]
fn a_commit_that_has_room_takes_any_further_run() {
    let mut stored = StoredCommit { offset: 0, note: bare() };
    let with_runs = |count| (0..count).map(|it| 2 * it + 1..2 * it + 2).collect();
    stored.note.finished = with_runs(12_016);
    assert!(!stored.has_room());
    stored.note.finished = with_runs(12_015);
    assert!(stored.has_room());
    stored.finish(1 << 62..i64::MAX);
    assert!(stored.note.write(0, 0).len() <= MAX_NOTE_BYTES);
}
