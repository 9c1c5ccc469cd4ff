//! Removes what was thrown out of a cache.
//!
//! A user chooses how deep their tree is, may change it meanwhile, and may have moved others' files into it. So
//! coreutils empty it, with that user's rights.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Each is an entry, or an entry's `data`. What is left is tried again the next time.
pub fn remove(trees: impl IntoIterator<Item = PathBuf>) {
    let own = nix::unistd::geteuid();
    for tree in trees {
        let of_user = |path: PathBuf| {
            let found = path.symlink_metadata().ok()?;
            (!own.is_root() || found.uid() != 0).then_some((path, found))
        };
        let is_clear = match of_user(tree.clone()).or_else(|| of_user(tree.join("data"))) {
            Some((folder, found)) => {
                // It cannot remove the folder itself, whose parent is the agent's.
                run(&["chmod", "-R", "u+rwX"], &folder, Some(&found));
                run(&["rm", "-rf", "--one-file-system"], &folder, Some(&found));
                std::fs::remove_dir(&folder).is_ok()
            }
            None => true,
        };
        if is_clear && tree.exists() {
            run(&["rm", "-rf", "--one-file-system"], &tree, None);
        }
    }
}

fn run(words: &[&str], tree: &Path, as_owner_of: Option<&Metadata>) {
    let mut command = Command::new(words[0]);
    if let Some(found) = as_owner_of.filter(|_| nix::unistd::geteuid().is_root()) {
        command.uid(found.uid()).gid(found.gid());
    }
    let _ = command.args(&words[1..]).arg(tree).current_dir("/").stderr(Stdio::null()).status();
}
