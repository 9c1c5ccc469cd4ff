//! The ways to a test cluster's console and REST API.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Shell, need_program, program, skip};

pub const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/web");

/// For a server that must be told its port: no other test has this loopback address.
pub fn own_address() -> SocketAddr {
    ([127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255)], 6389).into()
}

/// One of the Python programs that tests/run installs.
pub fn tool(name: &str) -> PathBuf {
    let tool = program("../test-tools/web/bin").join(name);
    if tool.exists() {
        tool
    } else {
        skip("needs what tests/web/requirements.txt names, which tests/run installs")
    }
}

/// A shell in which `$SITE` is the console's address.
pub fn with_site(shell: &Shell) -> Shell {
    need_program("curl");
    let link = shell.run("sluice web link");
    shell.with("SITE", link.split_once("/sign-in").unwrap().0)
}

/// Runs a script of tests/web, which fails by an assertion of its own.
pub fn run_script(shell: &Shell, name: &str) {
    let mut command = with_site(shell).command("timeout");
    command.arg("300").arg(tool("python")).arg("-B").arg(format!("{FILES}/{name}"));
    let output = command.output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&said));
}
