//! Finds the cluster that a command means.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use super::{Folder, SHARED_ROOT, folder_name, is_private, private_root, real_path};

/// Set in every job, beside `SLURM_CONF`.
const JOB_VARIABLE: &str = "SLUICE_CONF";
const MAX_ANCESTORS: usize = 64;
/// The keys of slurm.conf that say which controller it is about.
const IDENTIFYING_KEYS: [&str; 4] = ["clustername", "slurmctldhost", "controlmachine", "slurmctldport"];

/// The folder of the cluster that `conf_file` describes.
///
/// If no daemon runs from that very file, it may be a copy: a cluster whose file names the same
/// controller will do. If nobody chose the file, the surrounding job's cluster is meant, or failing
/// that, and with no such file, this host's only one.
pub(crate) fn find(conf_file: &Path) -> Option<Folder> {
    if let Some(folder) = serving(conf_file) {
        return Some(folder);
    }
    let was_chosen = ["SLURM_CONF", JOB_VARIABLE]
        .iter()
        .any(|name| env::var_os(name).is_some_and(|value| !value.is_empty()));
    let of_job = conf_of_job().and_then(|file| serving(&file));
    if !was_chosen && (of_job.is_some() || !conf_file.exists()) {
        return of_job.or_else(|| only(all()));
    }
    let wanted = identity(conf_file)?;
    let is_the_same = |folder: &Folder| identity(&folder.conf_file()).as_ref() == Some(&wanted);
    of_job.filter(is_the_same).or_else(|| only(all().filter(is_the_same)))
}

fn roots() -> impl Iterator<Item = PathBuf> {
    iter::once(private_root()).filter(|root| is_private(root)).chain([SHARED_ROOT.into()])
}

/// The folder of the daemons that run from this very file.
pub fn serving(conf_file: &Path) -> Option<Folder> {
    let name = folder_name(&real_path(conf_file));
    roots().map(|root| root.join(&name)).find(|path| path.is_dir()).map(|path| Folder { path })
}

/// The folders on this host, but for those left by a cluster whose files are gone.
fn all() -> impl Iterator<Item = Folder> {
    let folders =
        roots().flat_map(fs::read_dir).flatten().flatten().map(|entry| Folder { path: entry.path() });
    folders.filter(|folder| folder.conf_file().exists())
}

fn only(mut folders: impl Iterator<Item = Folder>) -> Option<Folder> {
    folders.next().filter(|_| folders.next().is_none())
}

/// The job's slurm.conf, from this process's environment or else an ancestor's, as after `env -i`.
fn conf_of_job() -> Option<PathBuf> {
    let parent_of = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    iter::successors(Some(std::process::id()), parent_of).take(MAX_ANCESTORS).find_map(|pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let value = environment
            .split(|byte| *byte == 0)
            .find_map(|entry| entry.strip_prefix(JOB_VARIABLE.as_bytes())?.strip_prefix(b"="))?;
        Some(OsStr::from_bytes(value).into())
    })
}

fn identity(conf_file: &Path) -> Option<Vec<String>> {
    let text = conf_file.is_file().then(|| fs::read(conf_file).ok())??;
    identity_in(&String::from_utf8_lossy(&text))
}

/// The identifying lines, without their spelling; `None` if there are none.
fn identity_in(text: &str) -> Option<Vec<String>> {
    let bare = |line: &str| -> String {
        let content = line.chars().take_while(|c| *c != '#');
        content.filter(|c| c.is_ascii_graphic() && *c != '"').map(|c| c.to_ascii_lowercase()).collect()
    };
    let identifies =
        |line: &String| line.split_once('=').is_some_and(|(key, _)| IDENTIFYING_KEYS.contains(&key));
    let mut lines: Vec<String> = text.lines().map(bare).filter(identifies).collect();
    lines.sort();
    (!lines.is_empty()).then_some(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_the_same_cluster_unless_it_names_another_controller() {
        let original = identity_in("ClusterName=lab\nSlurmctldHost=head\nKillWait=2\n");
        assert_eq!(identity_in("\u{feff}slurmctldhost = head # ours\r\nCLUSTERNAME=lab\r\n"), original);
        assert_ne!(identity_in("ClusterName=lab\nSlurmctldHost=head\nSlurmctldPort=7000\n"), original);
        assert_eq!(identity_in("Include other.conf\n"), None);
    }
}
