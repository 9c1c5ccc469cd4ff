//! squeue

pub const OPTIONS: &[crate::options::OptionSpec] = &[];

pub fn main(_arguments: Vec<std::ffi::OsString>) -> std::process::ExitCode {
    eprintln!("squeue: not built yet");
    std::process::ExitCode::FAILURE
}
