//! What srun does with the program's file on its own host: `test_exec` checks it, and `--bcast` copies it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nix::unistd::{AccessFlags, access};
use sluice_model::ids::JobRef;
use sluice_model::launch_settings::LaunchSettings;
use sluice_model::link::TaskLaunch;
use sluice_model::step::StepLayout;

use super::NAME;
use crate::allocation::environment::Environment;
use crate::input;
use crate::options::Options;
use crate::sbcast::{self, Transfer};
use crate::session::Cluster;
use crate::signals::Signals;

const LIBRARY_PATH: &[u8] = b"LD_LIBRARY_PATH";

/// A program to copy. The transfer's destination is a folder if it ends in a slash.
pub struct Broadcast(Transfer);

/// Finds the program if anything needs it on this host.
pub fn prepare(
    options: &Options,
    launch: &TaskLaunch,
    settings: &LaunchSettings,
) -> Result<Option<Broadcast>> {
    let work_dir = Path::new(OsStr::from_bytes(&launch.work_dir));
    let (program, is_list) = (Path::new(&options.operands[0]), options.has("multi-prog"));
    let Some(given) = options.last("bcast") else {
        if (settings.test_executable || std::env::var_os("SLURM_TEST_EXEC").is_some())
            && !is_list
            && launch.context.container.is_none()
        {
            locate(program, work_dir)?;
        }
        return Ok(None);
    };
    ensure!(!is_list, "--bcast cannot be used with --multi-prog");
    let default = format!("{}/", settings.broadcast_folder.as_deref().unwrap_or("."));
    let named = Some(given.text()).filter(|text| !text.is_empty()).unwrap_or(&default);
    let destination = input::absolute(work_dir.join(named))?;
    let destination =
        if named.ends_with('/') { format!("{}/", destination.trim_end_matches('/')) } else { destination };
    let mut transfer = Transfer {
        force: true,
        preserve: true,
        ..Transfer::new(locate(program, work_dir)?, destination, settings)
    };
    transfer.compress = options.read("compress", sbcast::compression)?.unwrap_or(transfer.compress);
    transfer.libraries = options.read("send-libs", sbcast::wanted)?.unwrap_or(transfer.libraries);
    transfer.excluded = options.read("bcast-exclude", sbcast::excluded)?.unwrap_or(transfer.excluded);
    Ok(Some(Broadcast(transfer)))
}

/// On the `PATH` if it is a bare name, and otherwise in the tasks' directory.
fn locate(program: &Path, work_dir: &Path) -> Result<PathBuf> {
    let is_bare = !program.as_os_str().as_bytes().contains(&b'/');
    let search_path = std::env::var_os("PATH").filter(|_| is_bare);
    let folders = search_path.iter().flat_map(std::env::split_paths).chain([PathBuf::new()]);
    let mut files = folders.map(|folder| work_dir.join(folder).join(program));
    let found = files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok());
    found.with_context(|| format!("Can not execute {}: no such executable file", program.display()))
}

impl Broadcast {
    /// Copies it to the step's nodes, and makes the tasks run the copy.
    pub fn send(
        &self,
        cluster: &mut Cluster,
        settings: &LaunchSettings,
        layout: &StepLayout,
        launch: &mut TaskLaunch,
        environment: &mut Environment,
        signals: &Signals,
    ) -> Result<()> {
        let mut transfer = self.0.clone();
        if transfer.destination.ends_with('/') {
            transfer.destination += &format!("slurm_bcast_{}.{}", layout.attempt.job, layout.step);
        }
        transfer.nodes = Some(layout.shares.iter().map(|share| share.share.node.clone()).collect());
        let job = JobRef { id: layout.attempt.job, tasks: None, step: None, component: None };
        sbcast::send(NAME, cluster, settings, &job, &transfer, Some(signals))
            .context("Failed to broadcast the program")?;
        if transfer.libraries {
            let folder = sbcast::library_folder(&transfer.destination).into_bytes();
            let folders: Vec<_> = [folder].into_iter().chain(environment.remove(LIBRARY_PATH)).collect();
            environment.insert(LIBRARY_PATH.into(), folders.join(&b':'));
        }
        launch.context.arguments[0] = Bytes::from(transfer.destination);
        Ok(())
    }
}
