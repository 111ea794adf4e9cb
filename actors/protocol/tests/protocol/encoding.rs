//! The scanner, against serde_amqp's encoder and against hostile bytes.

use proptest::{collection::vec, prelude::*};
use router_protocol::{
    encoding::{Body, Bounds, MAX_DEPTH, Malformed, Sections, scan},
    types::{
        performatives::Performative,
        primitives::{Array, Symbol, Timestamp, Value},
    },
};
use serde_amqp::{described::Described, descriptor::Descriptor, to_vec};

fn value() -> impl Strategy<Value = Value> {
    let simple = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<u8>().prop_map(Value::Ubyte),
        any::<i16>().prop_map(Value::Short),
        any::<u32>().prop_map(Value::Uint),
        (-200..200).prop_map(Value::Int),
        any::<u64>().prop_map(Value::Ulong),
        any::<i64>().prop_map(|ms| Value::Timestamp(Timestamp::from(ms))),
        any::<char>().prop_map(Value::Char),
        ".{0,300}".prop_map(Value::String),
        vec(any::<u8>(), 0..300).prop_map(|bytes| Value::Binary(bytes.into())),
        vec("[a-z]{0,9}", 0..4).prop_map(|names| {
            Value::Array(Array(names.into_iter().map(|it| Value::Symbol(Symbol(it))).collect()))
        }),
    ];
    simple.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::List),
            vec((any::<u32>().prop_map(Value::Uint), inner.clone()), 0..5)
                .prop_map(|pairs| Value::Map(pairs.into_iter().collect())),
            (any::<u64>(), inner).prop_map(|(code, value)| {
                Value::Described(Box::new(Described { descriptor: Descriptor::Code(code), value }))
            }),
        ]
    })
}

fn nested_lists(depth: usize) -> Vec<u8> {
    to_vec(&(1..depth).fold(Value::List(vec![]), |inner, _| Value::List(vec![inner]))).unwrap()
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn any_value_is_found_exactly_and_decodes_to_itself(value in value(), tail in vec(any::<u8>(), 0..9)) {
        let bytes = [to_vec(&value).unwrap(), tail.clone()].concat();
        let (view, rest) = scan(&bytes).unwrap();
        prop_assert_eq!(rest, tail);
        prop_assert_eq!(view.decode::<Value>().unwrap(), value);
    }

    #[test]
    fn a_value_that_is_cut_short_is_refused(value in value(), cut in any::<prop::sample::Index>()) {
        let bytes = to_vec(&value).unwrap();
        prop_assert_eq!(scan(&bytes[..cut.index(bytes.len())]).unwrap_err(), Malformed::Truncated);
    }

    #[test]
    fn damaged_bytes_are_refused_or_decode_without_a_panic(
        value in value(),
        damage in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = to_vec(&value).unwrap();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok((view, rest)) = scan(&bytes) {
            let mut copy = Vec::new();
            view.write_to(&mut copy);
            prop_assert_eq!([&copy, rest].concat(), bytes.clone());
            drop((view.decode::<Value>(), view.decode::<Performative>()));
        }
    }

    #[test]
    fn every_integer_type_reads_as_its_number(number in prop_oneof![any::<i64>(), -300..300_i64]) {
        let read = |bytes: Vec<u8>| scan(&bytes).unwrap().0.integer().unwrap();
        prop_assert_eq!(read(to_vec(&number).unwrap()), number.into());
        prop_assert_eq!(read(to_vec(&(number as i32)).unwrap()), (number as i32).into());
        prop_assert_eq!(read(to_vec(&(number as i16)).unwrap()), (number as i16).into());
        prop_assert_eq!(read(to_vec(&(number as i8)).unwrap()), (number as i8).into());
        prop_assert_eq!(read(to_vec(&(number as u64)).unwrap()), (number as u64).into());
        prop_assert_eq!(read(to_vec(&(number as u32)).unwrap()), (number as u32).into());
        prop_assert_eq!(read(to_vec(&(number as u16)).unwrap()), (number as u16).into());
        prop_assert_eq!(read(to_vec(&(number as u8)).unwrap()), (number as u8).into());
    }
}

#[test]
fn nesting_is_allowed_up_to_the_limit() {
    assert!(scan(&nested_lists(MAX_DEPTH)).is_ok());
    assert_eq!(scan(&nested_lists(MAX_DEPTH + 1)).unwrap_err(), Malformed::TooDeep(MAX_DEPTH));
}

#[test]
fn the_sections_of_a_message_share_its_bounds() {
    let within = |message: &[u8], depth, elements| {
        Sections::scan_within(message, Bounds { depth, elements }).map(drop)
    };
    // A sequence of one array of nulls: two levels, and 1,002 elements in 16 bytes.
    let sequence = b"\x00\x53\x76\xc0\x0b\x01\xf0\x00\x00\x00\x05\x00\x00\x03\xe8\x40";
    assert_eq!(within(sequence, 2, 1002), Ok(()));
    assert_eq!(within(sequence, 1, 1002), Err(Malformed::TooDeep(1)));
    assert_eq!(within(sequence, 2, 1001), Err(Malformed::TooManyElements(1001)));
    assert_eq!(within(&sequence.repeat(2), 2, usize::MAX), Err(Malformed::TooDense));
}

#[test]
fn input_that_would_break_a_decoder_is_refused() {
    let described = [[0x00, 0x44].repeat(2563), vec![0x40]].concat();
    let cases: [(&[u8], _); 8] = [
        (b"\xc1\x05\x02\x40\xa1\x01\xff", Malformed::NotUnicode("string")),
        (b"\x73\x00\x00\xd8\x00", Malformed::NotUnicode("char")),
        (&described, Malformed::TooManyDescriptors),
        (&[0x00; 5000], Malformed::BadDescriptor),
        (b"\xb0\xff\xff\xff\xff", Malformed::Truncated),
        (b"\x00\xb3\x40\x00\x00\x00x", Malformed::Truncated),
        (b"\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40", Malformed::TooDense),
        (b"\xc0\x03\x01\x40\x40", Malformed::WrongSize),
    ];
    for (bytes, problem) in cases {
        assert_eq!(scan(bytes).unwrap_err(), problem);
    }
}

#[test]
fn the_decoder_keeps_its_place_after_arrays_that_it_would_misread() {
    let decoded = |bytes: &[u8]| scan(bytes).unwrap().0.decode::<Value>().unwrap();
    let empty_with_constructor = b"\xc0\x07\x02\xe0\x02\x00\xb0\x50\x07";
    assert_eq!(
        decoded(empty_with_constructor),
        Value::List(vec![Value::Array(Array(vec![])), Value::Ubyte(7)])
    );
    let of_two_lists = b"\xe0\x08\x02\xc0\x02\x01\x41\x02\x01\x42";
    let one = |flag| Value::List(vec![Value::Bool(flag)]);
    assert_eq!(decoded(of_two_lists), Value::List(vec![one(true), one(false)]));
}

#[test]
fn an_array_whose_elements_take_no_bytes_decodes() {
    let (three_times_true, _) = scan(b"\xe0\x02\x03\x41").unwrap();
    assert_eq!(three_times_true.decode(), Ok(Value::List(vec![Value::Bool(true); 3])));
}

#[test]
fn sections_are_found_by_code_or_by_name() {
    let message =
        b"\x00\x53\x70\xc0\x02\x01\x41\x00\xa3\x10amqp:data:binary\xa0\x01a\x00\x53\x75\xa0\x00";
    let sections = Sections::scan(message).unwrap();
    assert_eq!(sections.header.fields::<1>()[0].boolean(), Some(true));
    assert!(matches!(sections.body, Body::Data(b"a", further) if further == [b""]));
}

#[test]
fn a_message_with_ambiguous_or_foreign_sections_is_refused() {
    let cases: [(&[u8], _); 4] = [
        (b"\x00\x53\x77\x40\x00\x53\x77\x40", "two Value sections"),
        (b"\x00\x53\x77\x40\x00\x53\x75\xa0\x00", "mixes kinds"),
        (b"\x00\x53\x75\xa1\x00", "Data section is a string"),
        (b"\x00\x53\x10\x45", "no section"),
    ];
    for (message, words) in cases {
        assert!(Sections::scan(message).unwrap_err().to_string().contains(words), "{words}");
    }
}
