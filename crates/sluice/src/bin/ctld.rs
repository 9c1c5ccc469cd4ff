fn main() -> std::process::ExitCode {
    sluice::daemon::ctld()
}
