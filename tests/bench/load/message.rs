//! What is sent.

use bytes::BytesMut;
use router_protocol::{
    encoding::{
        Section,
        write::{self, Compound},
    },
    types::primitives::Timestamp,
};

use crate::Options;

pub(crate) fn body(options: &Options) -> Vec<u8> {
    let mut dice = fastrand::Rng::with_seed(1);
    (0..options.size).map(|_| dice.alphanumeric() as u8).collect()
}

/// A body that is timed ends with the time at which it was due.
pub(crate) fn set_stamp(body: &mut [u8], stamp: u64) {
    *body.last_chunk_mut().unwrap() = stamp.to_be_bytes();
}

pub(crate) fn stamp(body: &[u8]) -> u64 {
    u64::from_be_bytes(*body.last_chunk().unwrap())
}

pub(crate) fn encoded(options: &Options) -> BytesMut {
    let mut out = BytesMut::new();
    if options.typical {
        write::boolean(Compound::list(Section::Header.start(&mut out)).item(), true);
        let mut fields = Compound::list(Section::Properties.start(&mut out));
        write::string(fields.item(), "ID:7c9e6679-7425-40de-944b-e07fc1f90ae7:1:1:1-42");
        (0..2).for_each(|_| write::null(fields.item()));
        write::string(fields.item(), "payment");
        write::null(fields.item());
        write::string(fields.item(), "order-2048-0815");
        write::symbol(fields.item(), "application/json");
        (0..2).for_each(|_| write::null(fields.item()));
        write::value(fields.item(), &Timestamp::from(1_790_000_000_123));
        drop(fields);
        let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
        for text in ["region", "eu-west", "tenant", "billing", "attempt"] {
            write::string(map.item(), text);
        }
        write::int(map.item(), 1);
        write::string(map.item(), "amount");
        write::long(map.item(), 129_900);
    }
    write::binary(Section::Data.start(&mut out), &body(options));
    out
}
