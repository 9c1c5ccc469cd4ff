//! Finds the cgroup that the agent runs in, and makes its own beneath it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::unistd::Pid;
use sluice_config::{CgroupVersion, Config};
use sluice_model::node::NodeSpec;

use super::{Cgroups, Controller, MemoryLimit, Shelter, device_filter, write};
use crate::processes;

/// In version 2 a cgroup that hands controllers down may hold no process, so the agent moves here.
pub(super) const AGENT_LEAF: &str = "sluice-agent";

impl Cgroups {
    /// `None` if the configuration has no use for cgroups.
    pub fn set_up(config: &Config, node: &NodeSpec, name: &str) -> anyhow::Result<Option<Self>> {
        let (agent, settings) = (&config.agent, &config.cgroup);
        if !agent.track_with_cgroup && !agent.confine_with_cgroup {
            return Ok(None);
        }
        let limits = [
            (Controller::Devices, settings.constrain_devices),
            (Controller::Memory, settings.constrain_memory || settings.constrain_swap),
            (Controller::Cpuset, settings.constrain_cores),
        ];
        let limits = limits.into_iter().filter(|(_, wanted)| *wanted && agent.confine_with_cgroup);
        let wanted: Vec<_> =
            [Controller::Freezer].into_iter().chain(limits.map(|(limit, _)| limit)).collect();
        let shelter = Shelter::find()?;
        let own = match &shelter {
            Some(shelter) => shelter.memberships.clone(),
            None => fs::read_to_string("/proc/self/cgroup")?,
        };
        let base = locate(settings.version, &wanted, &fs::read_to_string("/proc/self/mountinfo")?, &own)?;
        if base.unified {
            base.claim_unified(shelter.is_some())?;
        }
        let cgroups = base.beneath(name);
        let made = cgroups.make(true).map_err(Into::into).and_then(|()| cgroups.check_limits(config, node));
        if made.is_err() {
            super::remove_if_unused(&cgroups.folders());
        }
        made.map(|()| Some(cgroups))
    }

    fn claim_unified(&self, is_shelter: bool) -> anyhow::Result<()> {
        for controller in [Controller::Memory, Controller::Cpuset] {
            let (Some(folder), name) = (self.folder(controller), controller.name()) else { continue };
            let available = fs::read_to_string(folder.join("cgroup.controllers"))?;
            let is_available = available.split_whitespace().any(|listed| listed == name);
            ensure!(is_available, "{} has no {name} controller", folder.display());
            // The root is exempt from the rule against processes, and alone has no type.
            if folder.join("cgroup.type").exists() {
                step_aside(folder, is_shelter)?;
            }
        }
        self.delegate().context("the agent needs a cgroup to itself (with systemd, Delegate=yes)")
    }

    /// Fails now, rather than at the first job, if the kernel lacks something that was asked for.
    fn check_limits(&self, config: &Config, node: &NodeSpec) -> anyhow::Result<()> {
        if self.unified && self.folder(Controller::Devices).is_some() {
            device_filter::load(&[])?;
        }
        let Some(folder) = self.folder(Controller::Memory) else { return Ok(()) };
        let swap_file = if self.unified { "memory.swap.max" } else { "memory.memsw.limit_in_bytes" };
        let counts_swap = folder.join(swap_file).exists();
        ensure!(counts_swap || !config.cgroup.constrain_swap, "ConstrainSwapSpace needs swap accounting");
        if self.unified && config.cgroup.swappiness.is_some() {
            tracing::warn!("MemorySwappiness has no effect: cgroup version 2 has no such setting");
        }
        // Jobs together leave MemSpecLimit to the system, whatever each is allowed.
        let bytes = match node.reserved_memory_mb {
            0 => u64::MAX >> 1,
            reserved => node.hardware.memory_mb.saturating_sub(reserved).saturating_mul(1 << 20),
        };
        Ok(self.limit_memory(&MemoryLimit { bytes, swap_bytes: None, swappiness: None })?)
    }
}

/// Moves the agent, and those of its helpers and jobs that share its cgroup, into a leaf. Whatever is in
/// a shelter is there for the agent's sake, and moves too.
fn step_aside(base: &Path, is_shelter: bool) -> anyhow::Result<()> {
    let leaf = base.join(AGENT_LEAF);
    fs::create_dir_all(&leaf).with_context(|| leaf.display().to_string())?;
    let residents = fs::read_to_string(base.join("cgroup.procs"))?;
    let ours = [Pid::this()].into_iter().chain(processes::descendants(|_| false));
    let ours: Vec<_> = ours.map(|pid| pid.to_string()).collect();
    for pid in residents.lines().filter(|pid| is_shelter || ours.iter().any(|own| own == pid)) {
        // One that has ended cannot be moved, and one that stays makes the next step fail.
        let _ = write(&leaf, "cgroup.procs", pid);
    }
    Ok(())
}

/// The folders of this process's cgroups, given `/proc/self/mountinfo` and `/proc/self/cgroup`.
fn locate(version: CgroupVersion, wanted: &[Controller], mounts: &str, own: &str) -> anyhow::Result<Cgroups> {
    let unified = match version {
        CgroupVersion::Disabled => bail!("cgroup.conf has CgroupPlugin=disabled"),
        CgroupVersion::V1 => false,
        CgroupVersion::V2 => true,
        // A controller belongs to one version only, and on a hybrid host that is the first.
        CgroupVersion::Detect => own_folder(Some(Controller::Freezer.name()), mounts, own).is_none(),
    };
    let find = |controller: &Controller| {
        let folder = match unified {
            true => own_folder(None, mounts, own).context("cgroup version 2 is not mounted")?,
            false => own_folder(Some(controller.name()), mounts, own)
                .with_context(|| format!("the version 1 {} controller is not mounted", controller.name()))?,
        };
        let base = folder.parent().filter(|_| folder.ends_with(AGENT_LEAF)).unwrap_or(&folder);
        Ok((*controller, base.to_owned()))
    };
    Ok(Cgroups { unified, folders: wanted.iter().map(find).collect::<anyhow::Result<_>>()? })
}

/// In the version 1 hierarchy that has `controller`, or without one in version 2's.
pub(super) fn own_folder(controller: Option<&str>, mounts: &str, own: &str) -> Option<PathBuf> {
    let lists = |list: &str| list.split(',').any(|item| item == controller.unwrap_or(""));
    let mut memberships = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, path) = memberships.find(|(controllers, _)| lists(controllers))?;
    mounts.lines().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mount, filesystem): (Vec<_>, Vec<_>) =
            (mount.split(' ').collect(), filesystem.split(' ').collect());
        let matches = match (controller, &filesystem[..]) {
            (None, ["cgroup2", ..]) => true,
            (Some(_), ["cgroup", _, options]) => lists(options),
            _ => false,
        };
        // A container may have only a part of the hierarchy mounted.
        let within = Path::new(path).strip_prefix(mount.get(3)?).ok().filter(|_| matches)?;
        Some(Path::new(mount.get(4)?).iter().chain(within).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIFIED: &str = "46 36 0:42 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";
    const HYBRID: &str = "40 36 0:36 /pod /cg/memory rw - cgroup cgroup rw,memory\n\
                          42 36 0:38 / /cg/freezer rw - cgroup cgroup rw,devices,freezer\n\
                          46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n";
    const IN_HYBRID: &str = "6:devices,freezer:/\n4:memory:/pod/agent\n0::/unit\n";

    fn folders(version: CgroupVersion, mounts: &str, own: &str) -> anyhow::Result<Vec<PathBuf>> {
        let found =
            locate(version, &[Controller::Freezer, Controller::Devices, Controller::Memory], mounts, own)?;
        Ok(found.folders().into_iter().map(Into::into).collect())
    }

    #[test]
    fn a_hybrid_host_uses_version_1_unless_told_otherwise() {
        let expected = ["/cg/freezer", "/cg/memory/agent"].map(PathBuf::from);
        assert_eq!(folders(CgroupVersion::Detect, HYBRID, IN_HYBRID).unwrap(), expected);
        assert_eq!(folders(CgroupVersion::V2, HYBRID, IN_HYBRID).unwrap(), [Path::new("/cg/unified/unit")]);
    }

    #[test]
    fn an_agent_that_has_stepped_aside_finds_the_same_cgroup_again() {
        for own in ["0::/noded.service\n", "0::/noded.service/sluice-agent\n"] {
            let expected = Path::new("/sys/fs/cgroup/noded.service");
            assert_eq!(folders(CgroupVersion::Detect, UNIFIED, own).unwrap(), [expected]);
        }
    }

    #[test]
    fn a_version_that_is_asked_for_and_missing_is_an_error() {
        let error = folders(CgroupVersion::V1, UNIFIED, "0::/\n").unwrap_err();
        assert_eq!(error.to_string(), "the version 1 freezer controller is not mounted");
    }
}
