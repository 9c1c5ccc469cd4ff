//! Slurm's commands inside a container, so that a script there can start steps.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{OWN_FOLDER, bind};
use crate::stage::mounts::READ_ONLY;
use crate::stage::root::Root;

const COMMANDS: [&str; 8] = ["sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sstat"];

pub struct HostFiles {
    /// `sluice`, which is installed beside the agent.
    program: Option<PathBuf>,
    /// The agent's own, which are the same. An image's may be too old, or another C library altogether.
    libraries: BTreeSet<PathBuf>,
    /// slurm.conf, and the folder of the daemons' sockets.
    ways: BTreeSet<PathBuf>,
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl HostFiles {
    pub fn find(conf_file: &Path) -> Self {
        let program = std::env::current_exe().ok().map(|agent| agent.with_file_name("sluice"));
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let mapped = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        let sockets = sluice_rpc::local::serving(conf_file).map(|folder| folder.path().to_owned());
        Self {
            program,
            libraries: mapped.filter(|path| name_of(path).contains(".so")).map(PathBuf::from).collect(),
            ways: [Some(conf_file.into()), conf_file.canonicalize().ok(), sockets]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    /// Those that the user can reach.
    pub fn ways_to_the_cluster(&self) -> impl Iterator<Item = &Path> {
        self.ways.iter().map(PathBuf::as_path).filter(|path| path.exists())
    }

    /// Returns the folder that has them, unless the user cannot reach the program.
    pub fn add_commands(&self, root: &Root) -> Result<Option<String>> {
        let loader = self.libraries.iter().map(|path| name_of(path)).find(|name| name.starts_with("ld-"));
        let Some((program, loader)) = self.program.as_ref().filter(|program| program.exists()).zip(loader)
        else {
            return Ok(None);
        };
        let (lib, bin) = (format!("{OWN_FOLDER}/lib"), format!("{OWN_FOLDER}/bin"));
        for file in self.libraries.iter().chain([program]) {
            bind(root, file, Path::new(&lib).join(name_of(file)), READ_ONLY)?;
        }
        let mut script = root.create(format!("{bin}/sluice").as_ref())?;
        writeln!(script, "#!/bin/sh\n[ \"${{0##*/}}\" = sluice ] || set -- \"${{0##*/}}\" \"$@\"")?;
        writeln!(script, "exec {lib}/{loader} --library-path {lib} {lib}/sluice \"$@\"")?;
        script.set_permissions(Permissions::from_mode(0o755))?;
        COMMANDS.iter().try_for_each(|name| root.link(&Path::new(&bin).join(name), "sluice".as_ref()))?;
        Ok(Some(bin))
    }
}
