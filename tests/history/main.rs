//! The history checker, and the I/O-free crates judged by it under a virtual clock.
//!
//! `SEEDS=17..18 cargo test --test history -- --nocapture` replays one run, and prints its history.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod checker;
mod group;
mod history;
mod links;
#[path = "../../actors/protocol/tests/protocol/pair.rs"]
#[expect(dead_code, reason = "the protocol tests use the rest")]
mod pair;
mod rules;
mod wire;
mod world;

use std::{num::NonZero, ops::Range, panic::catch_unwind, thread};

use world::World;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return 0..2000 };
    let (first, end) = text.split_once("..").expect("SEEDS is written FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_simulated_run_breaks_a_rule() {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|threads| {
        for core in 0..cores {
            threads.spawn(move || seeds().skip(core).step_by(cores).for_each(simulate));
        }
    });
}

fn simulate(seed: u64) {
    let lines = catch_unwind(|| World::run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    if seeds().nth(1).is_none() {
        println!("{}", lines.join("\n"));
    }
    let mut history = history::History::default();
    lines.iter().for_each(|line| history.add(line).unwrap());
    assert_eq!(checker::judge(history), checker::Findings::new(), "seed {seed}");
}

#[test]
fn a_seed_always_gives_the_same_run_and_runs_meet_every_kind_of_event() {
    let run = || (0..50).flat_map(World::run).collect::<Vec<_>>();
    let lines = run();
    assert_eq!(lines, run());
    for event in ["accepted", "rejected", "returned", "finished", "committed", "fault"] {
        assert!(lines.iter().any(|line| line.split(' ').nth(1) == Some(event)), "{event}");
    }
}
