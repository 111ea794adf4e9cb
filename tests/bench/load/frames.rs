//! As little of an AMQP client as a load needs: one session, written and read frame by frame.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use bytes::{BufMut, BytesMut};
use router_protocol::{
    encoding::{
        View, scan,
        write::{self, Compound},
    },
    types::performatives::Attach,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(crate) const ATTACH: u8 = 0x12;
pub(crate) const FLOW: u8 = 0x13;
pub(crate) const TRANSFER: u8 = 0x14;
pub(crate) const DISPOSITION: u8 = 0x15;
pub(crate) const ACCEPTED: u8 = 0x24;
const OPEN: u8 = 0x10;
const BEGIN: u8 = 0x11;
const DETACH: u8 = 0x16;
const CLOSE: u8 = 0x18;
const SASL_INIT: u8 = 0x41;
const SASL_OUTCOME: u8 = 0x44;

const BUFFER_BYTES: usize = 256 * 1024;
const WIDE: u32 = i32::MAX as u32;
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn number(view: View<'_>) -> u32 {
    view.integer().unwrap_or(0) as u32
}

pub(crate) fn code(view: View<'_>) -> u8 {
    view.described().map_or(0, |(descriptor, _)| number(descriptor) as u8)
}

pub(crate) fn described(out: &mut BytesMut, code: u8) -> Compound<'_> {
    write::descriptor(out, code);
    Compound::list(out)
}

pub(crate) struct Peer {
    socket: TcpStream,
    input: Vec<u8>,
    filled: usize,
    output: BytesMut,
    max_payload: usize,
    frames_received: u32,
    frames_sent: u32,
    /// The frame at which the server's session window ends.
    window_end: u32,
    deliveries: u32,
}

impl Peer {
    pub(crate) fn connect(server: &str, login: Option<&str>) -> Self {
        let socket = TcpStream::connect(server).unwrap();
        socket.set_nodelay(true).unwrap();
        let (input, output) = (vec![0; BUFFER_BYTES], BytesMut::from(&b"AMQP\x03\x01\0\0"[..]));
        let mut peer = Self {
            socket,
            input,
            filled: 0,
            output,
            max_payload: 0,
            frames_received: 0,
            frames_sent: 0,
            window_end: 0,
            deliveries: 0,
        };
        peer.frame(SASL_INIT, &[], |fields| {
            write::symbol(fields.item(), login.map_or("ANONYMOUS", |_| "PLAIN"));
            let response = login.map(|it| format!("\0{}", it.replacen(':', "\0", 1)));
            write::binary(fields.item(), response.unwrap_or_default().as_bytes());
        });
        peer.output[8 + 5] = 1;
        peer.expect(SASL_OUTCOME, 1);
        peer.output.put_slice(b"AMQP\0\x01\0\0");
        peer.frame(OPEN, &[], |fields| {
            write::string(fields.item(), "load");
            write::null(fields.item());
            write::uint(fields.item(), BUFFER_BYTES as u32 / 2);
        });
        peer.frame(BEGIN, &[], |fields| {
            write::null(fields.item());
            [0, WIDE, WIDE].into_iter().for_each(|it| write::uint(fields.item(), it));
        });
        peer.expect(BEGIN, 1);
        peer
    }

    pub(crate) fn attach(&mut self, handle: u32, attach: Attach) {
        let attach = Attach { name: format!("link-{handle}"), handle: handle.into(), ..attach };
        self.framed(|out| write::value(out, &attach));
    }

    pub(crate) fn can_send(&self) -> bool {
        self.output.len() < BUFFER_BYTES && self.frames_sent + 8 < self.window_end
    }

    /// `state` is encoded, or empty. Deliveries are numbered from 0.
    pub(crate) fn send(&mut self, handle: u32, message: &[u8], state: &[u8]) {
        let (id, parts) = (self.deliveries, message.chunks(self.max_payload));
        let count = parts.len();
        for (index, part) in parts.enumerate() {
            self.frame(TRANSFER, part, |fields| {
                [handle, id].into_iter().for_each(|it| write::uint(fields.item(), it));
                write::binary(fields.item(), &id.to_be_bytes());
                write::uint(fields.item(), 0);
                [false, index + 1 < count]
                    .into_iter()
                    .for_each(|it| write::boolean(fields.item(), it));
                if !state.is_empty() {
                    write::null(fields.item());
                    fields.item().put_slice(state);
                }
            });
        }
        self.frames_sent += count as u32;
        self.deliveries += 1;
    }

    pub(crate) fn grant(&mut self, handle: u32, delivery_count: u32, credit: u32) {
        let all =
            [self.frames_received, WIDE, self.frames_sent, WIDE, handle, delivery_count, credit];
        self.frame(FLOW, &[], |fields| {
            all.into_iter().for_each(|it| write::uint(fields.item(), it))
        });
    }

    pub(crate) fn accept(&mut self, first: u32, last: u32) {
        self.frame(DISPOSITION, &[], |fields| {
            write::boolean(fields.item(), true);
            [first, last].into_iter().for_each(|it| write::uint(fields.item(), it));
            write::boolean(fields.item(), true);
            drop(described(fields.item(), ACCEPTED));
        });
    }

    pub(crate) fn close(mut self) {
        self.frame(CLOSE, &[], |_| {});
        self.expect(CLOSE, 1);
    }

    /// Writes what is queued, waits up to `timeout` for input, and passes on each whole frame.
    pub(crate) fn exchange(
        &mut self,
        timeout: Duration,
        mut each: impl FnMut(u8, View<'_>, &[u8]),
    ) {
        self.socket.write_all(&self.output).unwrap();
        self.output.clear();
        let wanted = &mut [PollFd::new(&self.socket, PollFlags::IN)];
        if poll(wanted, Some(&Timespec::try_from(timeout).unwrap())).unwrap() == 0 {
            return assert!(timeout < PATIENCE, "the server says nothing");
        }
        let count = self.socket.read(&mut self.input[self.filled..]).unwrap();
        assert!(count > 0, "the server has gone");
        let mut rest = &self.input[..self.filled + count];
        while let Some(header) = rest.first_chunk::<4>() {
            let size = if header == b"AMQP" { 8 } else { u32::from_be_bytes(*header) as usize };
            let Some((frame, after)) = rest.split_at_checked(size) else { break };
            rest = after;
            if size == 8 {
                continue;
            }
            let (performative, payload) = scan(&frame[8..]).unwrap();
            let field = |index| performative.items().nth(index).unwrap_or_default();
            match code(performative) {
                OPEN => self.max_payload = number(field(2)).min(BUFFER_BYTES as u32) as usize - 128,
                BEGIN => {
                    (self.frames_received, self.window_end) = (number(field(1)), number(field(2)))
                }
                FLOW => self.window_end = number(field(0)).saturating_add(number(field(1))),
                TRANSFER => self.frames_received += 1,
                DETACH => panic!("detached: {}", String::from_utf8_lossy(frame)),
                _ => {}
            }
            each(code(performative), performative, payload);
        }
        let (end, left) = (self.filled + count, rest.len());
        self.input.copy_within(end - left..end, 0);
        self.filled = left;
    }

    /// Passes over all else until `count` such frames have come.
    pub(crate) fn expect(&mut self, wanted: u8, mut count: u64) {
        while count > 0 {
            self.exchange(PATIENCE, |code, _, _| count -= u64::from(code == wanted));
        }
    }

    fn frame(&mut self, code: u8, payload: &[u8], fields: impl FnOnce(&mut Compound<'_>)) {
        self.framed(|out| {
            fields(&mut described(out, code));
            out.put_slice(payload);
        });
    }

    fn framed(&mut self, body: impl FnOnce(&mut BytesMut)) {
        let start = self.output.len();
        self.output.put_slice(&[0, 0, 0, 0, 2, 0, 0, 0]);
        body(&mut self.output);
        let size = (self.output.len() - start) as u32;
        (&mut self.output[start..]).put_u32(size);
    }
}
