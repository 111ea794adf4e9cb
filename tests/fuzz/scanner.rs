//! Fuzzes the scanner, and all that trusts it: views, the decoder, sections and JSON text.
//!
//! The input is an encoded value, or a message.

use bytes::BytesMut;
use router_protocol::{
    encoding::{Bounds, Kind, MAX_DEPTH, Malformed, Scanner, Sections, View, scan, write},
    types::{performatives::Performative, primitives::Value},
};
use router_routing::format::write_json;

use crate::support::{FREE_ELEMENTS, VALUES, composite, encoded, unless_too_dense};

/// The most JSON for a byte or a free element: a control character, or `false,`.
const JSON_GROWTH: usize = 6;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let message = [
        &composite(0x70, b"\x41")[..],
        b"\x00\x53\x72\xc1\x05\x02\xa3\x01k\x40",
        &composite(0x73, b"\xa1\x02id"),
        b"\x00\xa3\x10amqp:data:binary\xa0\x01a\x00\x53\x75\xa0\x00",
    ];
    let deep = (1..MAX_DEPTH).fold(vec![0x45], |inner, _| composite(1, &inner));
    let whole = [message.concat(), deep, composite(0x76, &VALUES.concat()).repeat(2)];
    VALUES.map(Vec::from).into_iter().chain(whole).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    check_sections(input);
    let Ok((value, rest)) = scan(input) else { return false };
    let own = &input[..input.len() - rest.len()];
    assert_eq!(encoded(value), own);
    assert_eq!(scan(&own[..own.len() - 1]).err(), Some(Malformed::Truncated));

    let Bounds { depth, elements } = walk(value);
    assert!(depth <= MAX_DEPTH && elements <= FREE_ELEMENTS + own.len());
    let within = |depth, elements| Scanner::new(Bounds { depth, elements }).scan(own).err();
    assert_eq!(within(depth, elements), None);
    assert_eq!(within(depth, elements - 1), Some(Malformed::TooManyElements(elements - 1)));
    if depth > 1 {
        assert_eq!(within(depth - 1, elements), Some(Malformed::TooDeep(depth - 1)));
    }

    let mut json = Vec::new();
    write_json(&mut json, value).unwrap();
    assert!(json.len() <= JSON_GROWTH * (FREE_ELEMENTS + own.len()));
    assert!(str::from_utf8(&json).is_ok());
    serde_json::from_slice::<serde::de::IgnoredAny>(&json).unwrap();

    match value.decode() {
        Ok(decoded) => check_decoded(value, &decoded),
        // A decoder that has lost its place mostly ends in an error.
        Err(why) => assert!(has_odd_boolean(value), "{why}"),
    }
    drop(value.decode::<Performative>());
    true
}

/// Visits all of a value, and returns the narrowest bounds that it fits.
fn walk(value: View<'_>) -> Bounds {
    match value.kind() {
        Kind::String | Kind::Symbol => assert!(value.text().is_some()),
        Kind::Char => assert!(value.character().is_some()),
        kind if kind.is_compound() => assert_eq!(value.items().count(), stated_count(value)),
        _ => {}
    }
    let alone = Bounds { depth: value.kind().is_compound().into(), elements: 1 };
    value.items().map(walk).fold(alone, |all, item| Bounds {
        depth: all.depth.max(item.depth + 1),
        elements: all.elements + item.elements,
    })
}

fn stated_count(mut compound: View<'_>) -> usize {
    while let Some((_, inner)) = compound.described() {
        compound = inner;
    }
    match encoded(compound)[..] {
        [0xc0 | 0xc1 | 0xe0, _, count, ..] => count.into(),
        [_, _, _, _, _, a, b, c, d, ..] => u32::from_be_bytes([a, b, c, d]) as usize,
        _ => 0,
    }
}

/// The scanner takes any byte but zero for true, and the decoder only one.
fn has_odd_boolean(value: View<'_>) -> bool {
    (value.kind() == Kind::Boolean && matches!(value.content(), [2..=255]))
        || value.items().any(has_odd_boolean)
}

/// A decoder that sees other values than the scanner did is reading unchecked bytes.
fn check_decoded(value: View<'_>, decoded: &Value) {
    let check_items = |all: &[Value]| {
        assert_eq!(all.len(), value.items().count());
        value.items().zip(all).for_each(|(item, decoded)| check_decoded(item, decoded));
    };
    match decoded {
        Value::Described(it) => check_decoded(value.described().unwrap().1, &it.value),
        Value::List(all) => check_items(all),
        Value::Array(all) => check_items(all),
        // Of keys that are equal, the decoder keeps one.
        Value::Map(map) if map.len() < value.pairs().count() => {}
        Value::Map(map) => check_items(&Vec::from_iter(
            map.iter().flat_map(|(key, value)| [key.clone(), value.clone()]),
        )),
        simple => {
            let mut again = BytesMut::new();
            write::value(&mut again, simple);
            let again = scan(&again).unwrap().0;
            assert_eq!(again.kind(), value.kind());
            assert_eq!((again.integer(), again.boolean()), (value.integer(), value.boolean()));
            if value.integer().is_none() && value.boolean().is_none() {
                assert_eq!(again.content(), value.content());
            }
        }
    }
}

fn check_sections(message: &[u8]) {
    let head = |length| outline(&Sections::scan_head(&message[..length]));
    let (half, all) = (head(message.len() / 2), head(message.len()));
    let Ok(sections) = Sections::scan(message) else { return };
    assert_eq!(outline(&sections), all);
    for (half, all) in half.iter().zip(&all) {
        assert!(half == &encoded(View::NULL) || all.starts_with(half));
    }
    let [.., body] = all;
    if let Some(alone) = unless_too_dense(Sections::scan(&body)) {
        assert_eq!(outline(&alone).last(), Some(&body));
    }
}

/// Each section's bytes, with the body last.
fn outline(sections: &Sections<'_>) -> [Vec<u8>; 6] {
    let Sections { header, annotations, properties, application_properties, footer, .. } =
        *sections;
    let mut body = BytesMut::new();
    sections.body.write_to(&mut body);
    let [a, b, c, d, e] =
        [header, annotations, properties, application_properties, footer].map(encoded);
    [a, b, c, d, e, body.into()]
}
