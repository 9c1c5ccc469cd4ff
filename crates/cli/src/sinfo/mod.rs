//! sinfo

pub const OPTIONS: &[crate::options::OptionSpec] = &[];

pub fn main(_arguments: Vec<std::ffi::OsString>) -> std::process::ExitCode {
    eprintln!("sinfo: not built yet");
    std::process::ExitCode::FAILURE
}
