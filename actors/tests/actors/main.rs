//! The real actors and the real store, in simulated time, among simulated engines and receivers.

#![allow(clippy::unwrap_used)]

mod audit;
mod courier;
mod fairness;
mod scenarios;
mod simulation;
mod world;
