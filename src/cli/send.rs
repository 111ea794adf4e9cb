//! The `send` command.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, BufRead, Read},
    thread,
    time::{Duration, Instant},
};

use bytes::{Bytes, BytesMut};
use clap::Args;
use router_actors::client;
use router_protocol::{
    Outcome,
    encoding::{
        Section,
        write::{self, Compound},
    },
};
use router_routing::names::{KEY_ANNOTATION, PARTITION_ANNOTATION};
use tokio::sync::{mpsc, oneshot};

use super::{
    peer::{PeerOption, failed},
    say,
};
use crate::{Error, terminal::counted};

/// How many messages may wait for credit.
const QUEUE_LENGTH: usize = 256;

/// No Kafka takes a record this long, and input with no line breaks must not fill the memory.
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Debug, Args)]
pub(super) struct Send {
    /// The topic
    address: String,
    /// The message's text. Without it, each line of standard input is a message
    body: Option<OsString>,
    #[command(flatten)]
    peer: PeerOption,
    /// The record key, which also picks the partition
    #[arg(long)]
    key: Option<String>,
    /// The partition
    #[arg(long, allow_negative_numbers = true)]
    partition: Option<i32>,
    /// An application property; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(String, String)>,
    /// Send BODY this many times, or stop after this many lines
    #[arg(long)]
    count: Option<usize>,
    /// Send at most this many messages a second
    #[arg(long, value_parser = interval)]
    rate: Option<Duration>,
}

impl Send {
    pub(super) async fn run(self) -> Result<(), Error> {
        let (peer, address) = (self.peer.peer()?, self.address.clone());
        let (queue, messages) = mpsc::channel(QUEUE_LENGTH);
        let (report, mut input_result) = oneshot::channel();
        // A thread, because nothing can cancel a read of standard input.
        thread::spawn(move || drop(report.send(self.fill(&queue))));

        let (mut accepted, mut refused) = (0, 0);
        let sent = client::send(&peer, &address, messages, |index, outcome| {
            let why = match outcome {
                Outcome::Accepted => return accepted += 1,
                Outcome::Rejected(Some(reason)) => format!("rejected with {reason}"),
                other => format!("not accepted: {other:?}"),
            };
            refused += 1;
            eprintln!("message {} was {why}", index + 1);
        });
        let sent = sent.await.map_err(failed);
        if sent.is_ok() || accepted > 0 {
            say(&format!("{} accepted", counted(accepted, "message")));
        }
        sent?;
        let problem = match input_result.try_recv() {
            Ok(Err(error)) => format!("cannot read standard input: {error}"),
            Ok(Ok(queued)) if queued == accepted => return Ok(()),
            _ if refused > 0 => format!("{} not accepted", counted(refused, "message")),
            _ => "the peer closed the link before every message was settled".to_owned(),
        };
        Err(Error::Failed(problem))
    }

    /// Queues the messages at the wanted rate, and says how many there were.
    fn fill(self, queue: &mpsc::Sender<Bytes>) -> io::Result<u64> {
        let head = self.sections_before_body();
        let bodies: Box<dyn Iterator<Item = io::Result<Vec<u8>>>> = match self.body {
            Some(body) => {
                let body = body.into_encoded_bytes();
                Box::new(std::iter::repeat_n(body, self.count.unwrap_or(1)).map(Ok))
            }
            None => Box::new(lines(io::stdin().lock()).take(self.count.unwrap_or(usize::MAX))),
        };
        let (mut due, mut queued) = (Instant::now(), 0);
        for body in bodies {
            let (body, mut message) = (body?, head.clone());
            match str::from_utf8(&body) {
                Ok(text) => write::string(Section::Value.start(&mut message), text),
                Err(_) => write::binary(Section::Data.start(&mut message), &body),
            }
            if let Some(interval) = self.rate {
                #[expect(clippy::disallowed_methods, reason = "this thread runs no actor")]
                thread::sleep(due.saturating_duration_since(Instant::now()));
                // Catch up after oversleeping, but not after a long wait for input or credit.
                due = due.max(Instant::now() - Duration::from_millis(10)) + interval;
            }
            queued += 1;
            if queue.blocking_send(message.freeze()).is_err() {
                break;
            }
        }
        Ok(queued)
    }

    fn sections_before_body(&self) -> BytesMut {
        let mut out = BytesMut::new();
        if self.key.is_some() || self.partition.is_some() {
            let mut map = Compound::map(Section::MessageAnnotations.start(&mut out));
            if let Some(key) = &self.key {
                write::symbol(map.item(), KEY_ANNOTATION);
                write::string(map.item(), key);
            }
            if let Some(partition) = self.partition {
                write::symbol(map.item(), PARTITION_ANNOTATION);
                write::int(map.item(), partition);
            }
        }
        if !self.property.is_empty() {
            let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
            for (name, value) in BTreeMap::from_iter(self.property.iter().cloned()) {
                write::string(map.item(), &name);
                write::string(map.item(), &value);
            }
        }
        out
    }
}

/// Lines without their endings, whether LF or CRLF, and without a UTF-8 byte-order mark.
fn lines(mut input: impl BufRead) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    (1..).map_while(move |number: u64| {
        let mut line = Vec::new();
        let problem = match (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Err(error) => return Some(Err(error)),
            Ok(length) if length as u64 == MAX_LINE_BYTES => "is longer than 64 MiB",
            _ if number == 1 && matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                "begins a UTF-16 file; save it as UTF-8"
            }
            _ => {
                if line.pop_if(|last| *last == b'\n').is_some() {
                    line.pop_if(|last| *last == b'\r');
                }
                if number == 1 && line.starts_with("\u{feff}".as_bytes()) {
                    line.drain(..3);
                }
                return Some(Ok(line));
            }
        };
        Some(Err(io::Error::other(format!("line {number} {problem}"))))
    })
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The time between messages at a rate.
fn interval(rate: &str) -> Result<Duration, &'static str> {
    let rate = rate.parse::<f64>().ok().filter(|&rate| rate >= 0.001);
    rate.map(|rate| Duration::from_secs_f64(1.0 / rate))
        .ok_or("it must be a number, at least 0.001")
}
