//! The shared libraries that a program needs, as ldd finds them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Those that are not beneath an `excluded` folder.
pub fn of(program: &Path, excluded: &[String]) -> Result<Vec<PathBuf>> {
    let output = Command::new("ldd").arg(Path::new(".").join(program)).stderr(Stdio::null()).output();
    let output = output.context("cannot run ldd")?;
    ensure!(output.status.success(), "ldd does not take it for a dynamic program");
    Ok(listed(&String::from_utf8_lossy(&output.stdout), excluded))
}

fn listed(listing: &str, excluded: &[String]) -> Vec<PathBuf> {
    let paths = listing.lines().filter_map(|line| {
        let (names, _address) = line.trim().rsplit_once(" (0x")?;
        Some(names.split_once(" => ").map_or(names, |(_, path)| path)).filter(|path| path.contains('/'))
    });
    let is_wanted = |path: &PathBuf| !excluded.iter().any(|folder| path.starts_with(folder));
    paths.map(PathBuf::from).filter(is_wanted).collect()
}

#[test]
fn libraries_with_a_file_outside_the_excluded_folders_are_listed() {
    let listing = "\tlinux-vdso.so.1 (0x00007ffd)\n\tlibnccl.so.2 => /opt/my lib/libnccl.so.2 (0x00007f01)\n\
                   \tlibgone.so => not found\n\tlibc.so.6 => /lib/libc.so.6 (0x00007f02)\n\
                   \t/lib64/ld-linux-x86-64.so.2 (0x00007f03)\n";
    let expected = ["/opt/my lib/libnccl.so.2", "/lib64/ld-linux-x86-64.so.2"].map(PathBuf::from);
    assert_eq!(listed(listing, &["/lib".into()]), expected);
}
