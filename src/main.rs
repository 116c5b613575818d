//! The `cordon` command. It translates between the outside and the actors, and holds no rules.

mod cli;
mod config;
mod dashboard;
mod http;
mod server;
mod telemetry;

use std::process::ExitCode;

// glibc's allocator is slow to free across threads, which every message between actors does.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run()
}
