//! The ways in and out beside a plain upload.

mod avatar_example;
mod buckets;
mod fetching;
mod forwarding;
