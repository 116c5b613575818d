//! The ways in and out beside a plain upload.

mod avatar_example;
mod buckets;
mod clamd_listener;
mod fetching;
mod forwarding;
