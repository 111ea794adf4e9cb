//! Judges a connection's output as a strict peer would (2.4 to 2.6).

use std::collections::{HashMap, HashSet};

use router_protocol::{encoding::scan, types::performatives::Performative};

const SASL: u8 = 1;

struct Frame<'a> {
    size: usize,
    layer: u8,
    channel: u16,
    body: &'a [u8],
}

/// The whole frames of a stream that are not empty, without its protocol headers.
fn frames(mut stream: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    let all = std::iter::from_fn(move || {
        while stream.starts_with(b"AMQP") {
            stream = stream.get(8..)?;
        }
        let &[a, b, c, d, offset, layer, high, low] = stream.first_chunk()?;
        let (size, whole) = (u32::from_be_bytes([a, b, c, d]).max(8) as usize, stream);
        stream = stream.get(size..)?;
        let body = whole.get(4 * usize::from(offset)..size)?;
        Some(Frame { size, layer, channel: u16::from_be_bytes([high, low]), body })
    });
    all.filter(|frame| !frame.body.is_empty())
}

pub(super) fn check(heard: &[u8], written: &[u8], is_admitted: bool) {
    let first = frames(heard).find(|frame| frame.layer != SASL);
    let theirs = match first.and_then(|it| scan(it.body).ok()?.0.decode().ok()) {
        Some(Performative::Open(open)) => Some(open),
        _ => None,
    };
    let max_frame_size = theirs.as_ref().map_or(0, |open| open.max_frame_size.0).max(512);

    let (mut is_open, mut is_closed) = (false, false);
    // The handles that we have attached, by channel.
    let mut sessions: HashMap<u16, HashSet<u32>> = HashMap::new();
    for Frame { size, layer, channel, body } in frames(written) {
        assert!(size <= max_frame_size as usize && !is_closed);
        let (value, _) = scan(body).unwrap();
        if layer == SASL {
            assert!(!is_open);
            continue;
        }
        let performative = value.decode().unwrap();
        assert!(is_admitted && is_open != matches!(performative, Performative::Open(_)));
        let is_attached = |handle| sessions[&channel].contains(&handle);
        let is_in_turn = match &performative {
            Performative::Open(_) => !std::mem::replace(&mut is_open, true),
            Performative::Close(_) => !std::mem::replace(&mut is_closed, true),
            Performative::Begin(_) => {
                theirs.as_ref().is_some_and(|open| channel <= open.channel_max.0)
                    && sessions.insert(channel, HashSet::new()).is_none()
            }
            Performative::End(_) => sessions.remove(&channel).is_some(),
            _ if !sessions.contains_key(&channel) => false,
            Performative::Attach(it) => sessions.entry(channel).or_default().insert(it.handle.0),
            Performative::Detach(it) => sessions.entry(channel).or_default().remove(&it.handle.0),
            Performative::Transfer(it) => is_attached(it.handle.0),
            Performative::Flow(it) => it.handle.as_ref().is_none_or(|it| is_attached(it.0)),
            Performative::Disposition(_) => true,
        };
        assert!(is_in_turn, "on channel {channel}: {performative:?}");
    }
}
