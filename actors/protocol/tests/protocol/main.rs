//! Tests of the scanner and the state machines, under a virtual clock.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod connection;
mod encoding;
mod link;
mod pair;
mod sequence;
mod session;
mod settlement;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
