//! The real actors and the real store, in simulated time, among simulated engines, receivers and storage.

#![allow(clippy::unwrap_used)]

mod audit;
mod buckets;
mod fairness;
mod object_store;
mod scenarios;
mod simulation;
mod transfer_client;
mod world;
