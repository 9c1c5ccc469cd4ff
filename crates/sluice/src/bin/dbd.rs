fn main() -> std::process::ExitCode {
    sluice::daemon::dbd()
}
