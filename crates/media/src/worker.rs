pub fn run_worker() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
