//! Tests of addresses, the stored format, placement and offset tracking.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod access;
mod address;
mod avro;
mod commit_note;
mod commits;
mod dead_letters;
mod dispatcher;
mod expiry;
mod fanout;
mod format;
mod hub_resolver;
mod membership;
mod operator;
mod original_formats;
mod outcomes;
mod partitioner;
mod queue;
mod reading;
mod resolver;
mod rig;
mod schedule;
mod selector;
mod sending;

use proptest::test_runner::{Config, RngSeed};
use router_protocol::{CloseReason, types::messaging::Source};
use router_routing::{Fetched, Record, Subscription, Topic};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn subscription(address: &str) -> Result<Subscription, CloseReason> {
    Subscription::read(&mut Source::builder().address(address).build(), &Default::default())
}

fn fetched(partition: i32, offset: i64, record: Record) -> Fetched {
    Fetched {
        schemas: Default::default(),
        partition: Topic::new("t").unwrap().at(partition),
        offset,
        timestamp: Some(1000),
        record,
    }
}
