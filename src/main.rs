//! The `cordon` command. It translates between the outside and the actors, and holds no rules.

mod allocator;
mod cli;
mod config;
mod dashboard;
mod http;
mod listeners;
mod plain_words;
mod server;
mod telemetry;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run()
}
