#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sluice_ctld::rules::run_helper_if_asked();
    sluice::daemon::ctld()
}
