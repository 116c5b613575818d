//! A decoder process on its own, for this crate's tests. The server is its own decoder.

fn main() -> std::process::ExitCode {
    cordon_media::run_worker()
}
