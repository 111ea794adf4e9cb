//! Scripts in which a message goes each way, after each kind of login.

use super::{
    CLIENT, HAS_CERTIFICATE, HAS_PASSWORD, IDS_ABOUT_TO_WRAP, READS_TO_THE_END, SMALL_FRAMES,
    script::{ATTACH, BEGIN, BYTES, DETACH, FRAME, GRANT, READ_ALL, SEND, WAIT},
};
use crate::support::{MARK, composite, string, symbol};

const NULL: &[u8] = b"\x40";
const YES: &[u8] = b"\x41";
const NO: &[u8] = b"\x42";
const ZERO: &[u8] = b"\x43";
const ONE: &[u8] = b"\x52\x01";
const TWO: &[u8] = b"\x52\x02";
const MANY: &[u8] = b"\x52\x64";
const MAP: &[u8] = b"\xc1\x06\x02\xa3\x01k\x54\x01";
const SYMBOLS: &[u8] = b"\xe0\x06\x02\xa3\x01a\x01b";

fn frame(code: u8, fields: &[&[u8]]) -> Vec<u8> {
    [&[FRAME, 0, code, fields.len() as u8], &fields.concat()[..]].concat()
}

fn header(protocol: u8) -> Vec<u8> {
    [&[BYTES], &b"AMQP"[..], &[protocol, 1, 0, 0]].concat()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let ok = b"\xa0\x02ok";
    let offer = b"\xe0\x1b\x03\xa3\x05PLAIN\x08EXTERNAL\x09ANONYMOUS";
    let as_client = vec![frame(0x40, &[offer]), frame(0x44, &[b"\x50\x00"])];
    let plain = vec![frame(0x41, &[&symbol("PLAIN"), ok, &string("host")])];
    let scram = vec![frame(0x41, &[&symbol("SCRAM-SHA-256")]), frame(0x43, &[ok])];
    let logins = [
        (0, Vec::new()),
        (SMALL_FRAMES, plain),
        (IDS_ABOUT_TO_WRAP, scram),
        (CLIENT, as_client.clone()),
        (CLIENT | HAS_PASSWORD | IDS_ABOUT_TO_WRAP, as_client.clone()),
        (CLIENT | HAS_CERTIFICATE | SMALL_FRAMES, as_client),
    ];
    let seed = |(bits, sasl): (u8, Vec<Vec<u8>>)| {
        let first = Vec::from_iter((!sasl.is_empty()).then(|| header(3)));
        let steps = [first, sasl, opening(bits & CLIENT != 0), traffic(bits)].concat();
        [vec![bits | READS_TO_THE_END], steps.join(MARK)].concat()
    };
    logins.map(seed).into()
}

/// Leaves a link from the peer with handle 0, and one to the peer with handle 1.
fn opening(we_begin: bool) -> Vec<Vec<u8>> {
    let address = string("t/group.id/g");
    let key = symbol("enmasse:partition-filter:uint");
    let filters = [&[0xc1, key.len() as u8 + 3, 2], &key[..], ONE].concat();
    let terminus = [&address[..], ZERO, &symbol("never"), ZERO, NO, MAP].concat();
    let modified = composite(0x27, &[YES, NO, MAP].concat());
    let source = [&terminus[..], &symbol("copy"), &filters, &modified, SYMBOLS, SYMBOLS];
    let source = composite(0x28, &source.concat());
    let target = composite(0x29, &[&terminus, SYMBOLS].concat());
    let attach = |handle, role| {
        let (name, modes): (_, &[u8]) = (string("ours"), b"\x50\x02");
        let ends = [&name[..], handle, role, modes, b"\x50\x01", &source, &target];
        frame(0x12, &[&ends[..], &[NULL, NO, ZERO, b"\x44", SYMBOLS, SYMBOLS, MAP]].concat())
    };
    let ours = |step: Vec<u8>| if we_begin { step } else { vec![READ_ALL] };
    let remote_channel = if we_begin { b"\x60\x00\x00" } else { NULL };
    vec![
        header(0),
        frame(0x10, &[&string("peer"), NULL, b"\x70\x00\x00\x02\x00", b"\x60\x00\x02", MANY]),
        ours(vec![BEGIN]),
        frame(0x11, &[remote_channel, ZERO, ONE, MANY, MANY]),
        ours(vec![ATTACH, 0, 0, 1]),
        ours(vec![ATTACH, 0, 0, 0]),
        attach(ZERO, NO),
        attach(ONE, YES),
    ]
}

fn traffic(bits: u8) -> Vec<Vec<u8>> {
    let first: &[u8] = if bits & IDS_ABOUT_TO_WRAP != 0 { b"\x70\xff\xff\xff\xfe" } else { ZERO };
    let transfer = |id, more| {
        [frame(0x14, &[ZERO, id, b"\xa0\x01t", ZERO, NO, more]), b"\x00\x53\x77\x40".into()]
            .concat()
    };
    let flow = |window, drain| {
        frame(0x13, &[first, window, ZERO, MANY, ONE, ZERO, MANY, NULL, drain, YES, MAP])
    };
    let error = composite(0x1d, &[&symbol("amqp:not-found")[..], &string("why"), MAP].concat());
    vec![
        transfer(ZERO, NO),
        transfer(ONE, YES),
        transfer(NULL, NO),
        vec![GRANT, 0, 0, 1],
        flow(ONE, NO),
        vec![SEND, 0, 1, 100],
        vec![SEND, 0, 1, 1],
        flow(MANY, YES),
        frame(0x15, &[YES, first, TWO, NO, &composite(0x25, &error)]),
        vec![READ_ALL],
        vec![WAIT, 10],
        vec![DETACH, 0, 0, 1],
        frame(0x16, &[ZERO, YES]),
        frame(0x16, &[ONE, NO, &error]),
        frame(0x17, &[&error]),
        frame(0x18, &[]),
    ]
}
