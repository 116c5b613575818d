//! The `cordon` command. It translates between the outside and the actors, and holds no rules.

mod allocator;
mod clamd_listener;
mod cli;
mod config;
mod dashboard;
mod http;
mod server;
mod telemetry;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run()
}
