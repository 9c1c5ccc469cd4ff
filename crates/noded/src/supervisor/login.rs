//! A user's login environment, for `--export=NONE` and `--get-user-env`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use sluice_model::spec::MAX_ENVIRONMENT_BYTES;

use crate::descriptors;
use crate::launch::plan::{Account, Environment};

/// Long enough for a home folder that must first be mounted.
pub const TIMEOUT: Duration = Duration::from_secs(120);
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Every shell reads this alike. The marks set the variables apart from what start-up files print.
const COMMAND: &str = "echo sluice-begin; /usr/bin/env -0; echo sluice-end";
const BEGIN: &[u8] = b"sluice-begin\n";
const END: &[u8] = b"\0sluice-end\n";

/// What login(1) sets before it runs the shell.
pub fn basic(account: &Account) -> Environment {
    let mut env = Environment::default();
    env.set("USER", &account.name);
    env.set("LOGNAME", &account.name);
    env.set("PATH", DEFAULT_PATH);
    env.set_bytes(b"HOME", account.home.as_os_str().as_bytes());
    env.set_bytes(b"SHELL", account.shell.as_os_str().as_bytes());
    env
}

/// Runs the user's shell as a login shell. This process must already be the user.
pub fn capture(account: &Account, timeout: Duration) -> io::Result<Environment> {
    let mut name = OsString::from("-");
    name.push(account.shell.file_name().unwrap_or_default());
    let mut command = Command::new(&account.shell);
    command.arg0(name).args(["-c", COMMAND]).env_clear().envs(basic(account).pairs());
    if nix::unistd::access(&account.home, nix::unistd::AccessFlags::X_OK).is_ok() {
        command.current_dir(&account.home);
    }
    let mut shell = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let output = shell.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let listing = read_listing(output, Instant::now() + timeout);
    shell.kill()?;
    shell.wait()?;
    let mut env = Environment::default();
    listing?.split(|byte| *byte == 0).for_each(|entry| env.put(entry));
    env.remove_if(|name| matches!(name, b"_" | b"PWD" | b"OLDPWD" | b"SHLVL"));
    Ok(env)
}

/// Stops at the mark, since a program that the start-up files left running may hold the pipe open.
fn read_listing(mut output: ChildStdout, deadline: Instant) -> io::Result<Vec<u8>> {
    let find = |text: &[u8], mark: &[u8]| text.windows(mark.len()).position(|window| window == mark);
    let (mut text, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
    while text.len() < MAX_ENVIRONMENT_BYTES {
        if !descriptors::wait([output.as_fd()], Some(deadline)) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        match output.read(&mut chunk)? {
            0 => return Err(io::Error::other("the shell exited without listing it")),
            length => text.extend(&chunk[..length]),
        }
        if let Some(end) = find(&text, END)
            && let Some(begin) = find(&text[..end], BEGIN)
        {
            return Ok(text[begin + BEGIN.len()..end].to_vec());
        }
    }
    Err(io::Error::other("the shell printed too much"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture_with(profile: &str, timeout: Duration) -> io::Result<Environment> {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".profile"), profile).unwrap();
        capture(&Account { home: home.path().into(), shell: "/bin/sh".into(), ..Account::default() }, timeout)
    }

    #[test]
    fn a_profile_sets_variables_and_what_it_prints_is_ignored() {
        let env = capture_with("echo GREETING=hello; export MODULES='a\nb'", TIMEOUT).unwrap();
        assert_eq!((env.get("MODULES").unwrap().to_str(), env.get("GREETING")), (Some("a\nb"), None));
    }

    #[test]
    fn a_profile_that_never_ends_times_out() {
        let error = capture_with("while :; do :; done", Duration::from_millis(1)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
