//! A stored message's time to live and expiry time, in the two formats that keep them.

use router_protocol::{Outcome, encoding::Sections};
use router_routing::{Disposal, Record, TopicPolicy, bridge::mq::MqMessage, format::Format};

use crate::rig::Rig;

const UNDELIVERABLE: Outcome =
    Outcome::Modified { delivery_failed: true, undeliverable_here: true, annotations: None };

/// The same message in each format, written at 1000 ms.
fn rigs(ttl: u32, expiry_time: i64) -> [Rig; 2] {
    let headers =
        [("amqp.ttl", ttl.to_string()), ("amqp.absolute-expiry-time", expiry_time.to_string())]
            .into();
    let encoded = [
        &b"\x00\x53\x70\xc0\x08\x03\x40\x40\x70"[..],
        &ttl.to_be_bytes(),
        b"\x00\x53\x73\xc0\x12\x09\x40\x40\x40\x40\x40\x40\x40\x40\x83",
        &expiry_time.to_be_bytes(),
    ];
    [
        (Format::Headers, Record { headers, ..Record::default() }),
        (Format::Amqp, Record { value: Some(encoded.concat().into()), ..Record::default() }),
    ]
    .map(|(format, record)| {
        let rules = vec![("*", TopicPolicy { format, ..TopicPolicy::default() })];
        Rig::with_record(record, rules)
    })
}

#[test]
fn a_delivered_ttl_is_what_the_records_age_leaves_and_never_becomes_zero() {
    for (stored, unix_ms, left) in [
        (500, 1000, 500),
        (500, 1200, 300),
        (500, 1500, 1),
        (500, i64::MAX, 1),
        (500, 400, 500),
        (0, 9000, 0),
    ] {
        for mut rig in rigs(stored, 0) {
            rig.unix_ms = unix_ms;
            let message = rig.take(1, 1).remove(0).message;
            let [_, _, ttl] = Sections::scan(&message).unwrap().header.fields();
            assert_eq!(ttl.integer(), Some(left), "{stored} ms at {unix_ms}");
        }
    }
}

#[test]
fn only_an_expired_message_that_is_undeliverable_is_skipped() {
    for (ttl, expiry_time, outcome, unix_ms, is_skipped) in [
        (500, 0, UNDELIVERABLE, 1500, true),
        (500, 0, UNDELIVERABLE, 1499, false),
        (500, 0, Outcome::Rejected(None), 1500, false),
        (0, 2000, UNDELIVERABLE, 2000, true),
        (0, 2000, UNDELIVERABLE, 1999, false),
        (0, 0, UNDELIVERABLE, 9000, false),
    ] {
        for mut rig in rigs(ttl, expiry_time) {
            let sent = rig.take(1, 1).remove(0);
            rig.unix_ms = unix_ms;
            rig.settle(&sent, outcome.clone());
            let verdict = rig.dispatcher.poll_verdict().unwrap();
            match is_skipped {
                true => assert_eq!(verdict.disposal, Disposal::Expired),
                false => assert!(matches!(verdict.disposal, Disposal::DeadLetter { .. })),
            }
        }
    }
}

#[test]
fn ibm_mq_keeps_a_message_whose_ttl_is_zero() {
    let expiry = |ttl: u8| {
        let header = vec![0, 0x53, 0x70, 0xc0, 5, 3, 0x40, 0x40, 0x52, ttl];
        MqMessage::from_amqp(&header.into()).unwrap().descriptor.Expiry
    };
    // In tenths of a second, and -1 for none.
    assert_eq!([0, 1, 101].map(expiry), [-1, 1, 2]);
}
