//! The decoder process for this crate's tests. The server uses its own binary instead.

fn main() -> std::process::ExitCode {
    cordon_engines::run_worker()
}
