//! Dead letters that an operator asks for.

use router_protocol::{Outcome, TransactionId};
use router_routing::{Disposal, Guarantee, OnReject, Record, TopicPolicy};

use crate::rig::{Rig, offsets, partition};

fn dead_letter(rig: &mut Rig, offset: i64) -> Result<String, String> {
    let begun = rig.dispatcher.dead_letter(&partition(0), offset, rig.now, rig.unix_ms);
    begun.map(|topic| topic.to_string())
}

fn ticket(rig: &mut Rig) -> u64 {
    match rig.dispatcher.poll_verdict().unwrap().disposal {
        Disposal::DeadLetter { ticket, .. } => ticket,
        other => panic!("{other:?}"),
    }
}

fn commit(rig: &mut Rig) -> i64 {
    rig.commit();
    rig.commits.get(&0).map_or(0, |&(offset, _)| offset)
}

#[test]
fn a_body_that_was_dropped_is_read_again_and_only_the_written_letter_moves_the_commit() {
    let mut rig = Rig::assigned(&[3]);
    rig.memory_limit = 1000;
    let sent = rig.take(1, 3);
    rig.accept(&sent[1..]);
    assert_eq!(dead_letter(&mut rig, 0).as_deref(), Ok("t.dlq"));
    assert!(rig.dispatcher.has_refused_records());
    rig.accept(&sent[..1]);
    assert!(rig.take(1, 10).is_empty());
    let ticket = ticket(&mut rig);
    assert_eq!(commit(&mut rig), 0);
    rig.dispatcher.dead_letter_written(ticket);
    assert_eq!(commit(&mut rig), 3);
}

#[test]
fn the_next_record_of_its_key_goes_to_another_link() {
    let record = Record { key: Some("k".into()), ..Record::default() };
    let mut rig = Rig::queue(vec![record; 2], Guarantee::AtLeastOnce);
    rig.take(1, 1);
    assert!(rig.take(2, 1).is_empty());
    dead_letter(&mut rig, 0).unwrap();
    assert_eq!(offsets(&rig.run()), [1]);
}

#[test]
fn a_record_that_a_transaction_is_committing_is_left_to_it() {
    let (mut rig, transaction) = (Rig::assigned(&[1]), TransactionId::after(0));
    let claims = [(1, vec![(rig.take(1, 1)[0].tag, Outcome::Accepted)])];
    rig.dispatcher.prepare(transaction, &claims, true, &mut Default::default()).unwrap();
    assert!(dead_letter(&mut rig, 0).unwrap_err().contains("committing a transaction"));
    assert_eq!(rig.dispatcher.poll_verdict(), None);
}

#[test]
fn an_operator_gets_a_letter_for_each_record_even_where_rejected_ones_are_skipped() {
    let policy = TopicPolicy { on_reject: OnReject::Skip, ..TopicPolicy::default() };
    let mut rig = Rig::new(&[3], Guarantee::AtLeastOnce, vec![("*", policy)]);
    rig.assign_all();
    rig.take(1, 3);
    for offset in 0..3 {
        dead_letter(&mut rig, offset).unwrap();
        let ticket = ticket(&mut rig);
        rig.dispatcher.dead_letter_written(ticket);
        assert_eq!(commit(&mut rig), offset + 1);
    }
}
