//! What the targets share: the layout of an input, and the making of AMQP values.

use bytes::{BufMut, BytesMut};
use router_protocol::{
    CloseReason,
    encoding::{
        Malformed, View, scan,
        write::{self, Compound},
    },
};

/// Stands between the parts of an input. Unlike a length, it survives an insertion.
pub(crate) const MARK: &[u8] = b"||";

/// How many elements the scanner lets a frame or message have beyond one for each byte.
pub(crate) const FREE_ELEMENTS: usize = 1024;

pub(crate) fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(MARK.len()).position(|it| it == MARK);
        rest = end.map(|end| &bytes[end + MARK.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// The first `N` bytes, which are zero where there are none, and the rest.
pub(crate) fn head<const N: usize>(bytes: &[u8]) -> ([u8; N], &[u8]) {
    let first = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    (first, bytes.get(N..).unwrap_or_default())
}

/// Moves up to `count` values from `bytes` into a list or map, and returns the rest. So a mutation
/// can change the length of a field without having to get the size around it right.
pub(crate) fn fill<'a>(mut compound: Compound<'_>, count: usize, mut bytes: &'a [u8]) -> &'a [u8] {
    for _ in 0..count {
        let Ok((value, rest)) = scan(bytes) else { break };
        value.write_to(compound.item());
        bytes = rest;
    }
    bytes
}

/// A described list of the values in `fields`.
pub(crate) fn composite(code: u8, fields: &[u8]) -> Vec<u8> {
    let mut out = BytesMut::new();
    write::descriptor(&mut out, code);
    let rest = fill(Compound::list(&mut out), usize::MAX, fields);
    out.put_slice(rest);
    out.into()
}

/// A frame with `field_count` of the values in `fields`, and the rest as its payload.
pub(crate) fn frame(channel: u8, code: u8, field_count: u8, fields: &[u8]) -> BytesMut {
    let is_sasl = code >= 0x40;
    let mut out = BytesMut::from(&[0, 0, 0, 0, 2, is_sasl.into(), 0, channel][..]);
    write::descriptor(&mut out, code);
    let payload = fill(Compound::list(&mut out), field_count.into(), fields);
    out.put_slice(payload);
    let size = out.len() as u32;
    (&mut out[..]).put_u32(size);
    out
}

pub(crate) fn string(text: &str) -> Vec<u8> {
    let mut out = BytesMut::new();
    write::string(&mut out, text);
    out.into()
}

pub(crate) fn symbol(text: &str) -> Vec<u8> {
    let mut out = BytesMut::new();
    write::symbol(&mut out, text);
    out.into()
}

pub(crate) fn encoded(value: View<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    value.write_to(&mut out);
    out
}

/// One value of every type, and the arrays that decoders get wrong.
pub(crate) const VALUES: [&[u8]; 30] = [
    b"\x40",
    b"\x56\x01",
    b"\x50\x07",
    b"\x60\x01\x00",
    b"\x43",
    b"\x80\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x51\xff",
    b"\x61\x80\x00",
    b"\x54\xfe",
    b"\x81\x80\x00\x00\x00\x00\x00\x00\x00",
    b"\x72\x7f\xc0\x00\x01",
    b"\x82\x3f\xb9\x99\x99\x99\x99\x99\x9a",
    b"\x74\x31\x80\x04\xd2",
    b"\x84\xb1\xa0\x00\x00\x00\x00\x00\x0f",
    b"\x940123456789abcdef",
    b"\x73\x00\x00\x00\xe9",
    b"\x83\x00\x00\x01\x9b\x00\x00\x00\x00",
    b"\x980123456789abcdef",
    b"\xa0\x02\xff\x00",
    b"\xb1\x00\x00\x00\x03\"\xc3\xa9",
    b"\xa3\x01s",
    b"\x00\xa3\x01d\x00\x53\x01\x40",
    b"\x45",
    b"\xc0\x06\x02\x41\xc0\x02\x01\x42",
    b"\xc1\x08\x04\x54\x01\x40\xa1\x011\x45",
    b"\xd1\x00\x00\x00\x08\x00\x00\x00\x02\xa1\x01k\x44",
    b"\xe0\x02\x00\xb0",
    b"\xe0\x08\x02\xc0\x02\x01\x41\x02\x01\x42",
    b"\xe0\x07\x02\x00\x53\x01\x50\x01\x02",
    b"\xf0\x00\x00\x00\x05\x00\x00\x00\x20\x40",
];

/// `None` for what is well formed but too dense. A part of a message can be that, when other parts
/// had the bytes that paid for its elements.
#[track_caller]
pub(crate) fn unless_too_dense<T>(scanned: Result<T, Malformed>) -> Option<T> {
    (!matches!(scanned, Err(Malformed::TooDense))).then_some(scanned).map(Result::unwrap)
}

/// A refusal is one printable line, and fits the smallest frame that a peer may ask for.
#[track_caller]
pub(crate) fn check_refusal(reason: &CloseReason) {
    assert!(!reason.description.contains(char::is_control), "{reason:?}");
    assert!(reason.condition.as_str().len() + reason.description.len() <= 470, "{reason:?}");
}

/// A problem in a file is one printable line that names the file, and no line that the file lacks.
#[track_caller]
pub(crate) fn check_problem(problem: &str, file: &str, lines: usize) {
    assert!(!problem.contains(char::is_control), "{problem:?}");
    let place = problem.strip_prefix(file).and_then(|rest| rest.strip_prefix(':'));
    let place = place.unwrap_or_else(|| panic!("{problem:?} does not name the file"));
    if !place.starts_with(' ') {
        let line: usize = place.split(':').next().unwrap().parse().unwrap();
        assert!((1..=lines).contains(&line), "{problem:?}");
    }
}
