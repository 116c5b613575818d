//! The rules, as tables and as properties. Every run draws the same cases.

#![allow(clippy::unwrap_used)]

mod content_type;
mod coverage;
mod delivery;
mod destination;
mod fair_queue;
mod lifecycle;
mod metadata;
mod moves;
mod periods;
mod verdicts;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
