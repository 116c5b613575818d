//! The ways in and out beside a plain upload.

mod clamd_listener;
mod fetching;
mod forwarding;
