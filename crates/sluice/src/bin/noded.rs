fn main() -> std::process::ExitCode {
    sluice_noded::run_helper_if_asked();
    sluice::daemon::noded()
}
