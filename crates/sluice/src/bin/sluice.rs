fn main() -> std::process::ExitCode {
    sluice::program::main()
}
