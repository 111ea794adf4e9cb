//! The fuzz targets, run here on their seeds alone. `tests/fuzz/run` fuzzes them.
//!
//! A target's `check` panics if a property does not hold, and says whether the input got all the
//! way through. Every seed must, or the fuzzer would start from the shallows.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod ack_map;
mod address;
mod avro;
mod config;
mod connection;
mod hubs;
mod listener;
mod mq;
mod properties;
mod routing;
mod scanner;
mod selector;
mod stored;
mod support;

macro_rules! tests {
    ($($name:ident: $target:ident,)+) => {$(
        #[test]
        fn $name() {
            for seed in $target::seeds() {
                assert!($target::check(&seed), "{}", seed.escape_ascii());
            }
        }
    )+};
}

tests! {
    the_scanner_seeds_scan: scanner,
    the_connection_seeds_move_a_message_each_way: connection,
    the_address_seeds_are_allowed: address,
    the_ack_map_seeds_list_records: ack_map,
    the_selector_seeds_parse: selector,
    the_avro_seeds_fit_their_schema: avro,
    the_mq_seeds_lose_their_header: mq,
    the_hubs_seeds_are_requests_or_batches: hubs,
    the_stored_seeds_come_back_equal: stored,
    the_routing_seeds_parse: routing,
    the_config_seeds_are_valid: config,
    the_listener_seeds_are_answered: listener,
    the_properties_seeds_are_valid: properties,
}
