//! Squashfs files, through squashfs-tools. The kernel is never given a user's file system to read.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use super::Settings;
use crate::stage::root::Root;

pub const MAGIC: [u8; 4] = *b"hsqs";
/// Of unsquashfs, when it could not make some files: devices, which are not wanted.
const PARTLY_DONE: i32 = 2;

fn run(
    program: &str,
    command: impl FnOnce(&mut Command) -> &mut Command,
    allowed: &[i32],
) -> Result<Vec<u8>> {
    let mut tool = Command::new(program);
    tool.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let output = command(&mut tool).output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("this node lacks {program}, which is in the package squashfs-tools"),
        _ => anyhow!("cannot run {program}: {error}"),
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    let last = said
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map_or_else(|| output.status.to_string(), Into::into);
    ensure!(output.status.code().is_some_and(|code| allowed.contains(&code)), "{program}: {last}");
    Ok(output.stdout)
}

/// Left to themselves, the tools take all of the node's processors, and more memory than a job may have.
fn processors() -> String {
    std::thread::available_parallelism().map_or(1, usize::from).min(16).to_string()
}

/// By its listing, whose lines begin `MODE OWNER SIZE`.
pub fn unpacked_size(file: &str) -> Result<u64> {
    let listing = run("unsquashfs", |tool| tool.arg("-lln").arg(file), &[0])?;
    let size = |line: &str| line.split_whitespace().nth(2)?.parse::<u64>().ok();
    Ok(String::from_utf8_lossy(&listing).lines().filter_map(size).fold(0, u64::saturating_add))
}

pub fn unpack(file: &str, root: &Path) -> Result<Settings> {
    let options = [
        "-no-progress",
        "-no-xattrs",
        "-data-queue",
        "32",
        "-frag-queue",
        "32",
        "-processors",
        &processors(),
    ];
    run("unsquashfs", |tool| tool.args(options).arg("-dest").arg(root).arg(file), &[0, PARTLY_DONE])?;
    super::layer::tame(root)?;
    Ok(Settings::from_enroot(&Root::new(root)?))
}

/// `left_out` are relative to `root`.
pub fn pack(root: &Path, file: &Path, left_out: &[PathBuf]) -> Result<()> {
    let options = [
        "-noappend",
        "-no-progress",
        "-no-xattrs",
        "-all-root",
        "-exit-on-error",
        "-comp",
        "zstd",
        "-Xcompression-level",
        "3",
        "-mem",
        "128M",
    ];
    let left_out = left_out.iter().map(|path| root.join(path));
    run(
        "mksquashfs",
        |tool| {
            tool.args([root, file]).args(options).args(["-processors", &processors(), "-e"]).args(left_out)
        },
        &[0],
    )
    .map(drop)
}
