//! The configurations that `sluice up` writes when it is given none.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sluice_noded::Host;

pub struct Sample {
    slurm_conf: String,
    gres_conf: &'static str,
    sluice_toml: Option<&'static str>,
}

const COMMON: &str = "\
SlurmctldHost=localhost
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
JobAcctGatherType=jobacct_gather/linux
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ReturnToService=2
KillWait=5
GresTypes=gpu
";

const DEMO: &str = "\
# Four pretend DGX H100 nodes. Their jobs run on this machine, and their GPUs do not exist.
ClusterName=demo
SlurmdParameters=config_overrides
AccountingStorageTRES=gres/gpu,gres/gpu:h100
DefMemPerCPU=8000
NodeName=DEFAULT Sockets=2 CoresPerSocket=56 ThreadsPerCore=1 RealMemory=2000000 Gres=gpu:h100:8
NodeName=pretend-dgx[1-4] Features=pretend,h100
PartitionName=demo Nodes=ALL Default=YES
";

pub const PRETEND_LOAD: (&str, &str) = ("pretend-load", include_str!("../../../../etc/demo/pretend-load"));

pub fn demo() -> Sample {
    Sample {
        slurm_conf: [DEMO, COMMON].concat(),
        gres_conf: "Name=gpu Type=h100 Count=8\n",
        sluice_toml: Some(include_str!("../../../../etc/demo/sluice.toml")),
    }
}

pub fn one_node(host: &Host) -> Sample {
    let mut counts = BTreeMap::<String, usize>::new();
    for gpu in &host.gpus {
        *counts.entry(gpu.kind.as_ref().map_or("gpu".into(), |kind| format!("gpu:{kind}"))).or_default() += 1;
    }
    let gres: Vec<String> = counts.iter().map(|(name, count)| format!("{name}:{count}")).collect();
    let typed: String =
        counts.keys().filter(|name| *name != "gpu").map(|name| format!(",gres/{name}")).collect();
    let hardware = host.hardware;
    let slurm_conf = format!(
        "# This machine, as one node.\n\
         ClusterName=local\n\
         AccountingStorageTRES=gres/gpu{typed}\n\
         DefMemPerCPU={}\n\
         NodeName={} Sockets={} CoresPerSocket={} ThreadsPerCore={} RealMemory={}{}{}\n\
         PartitionName=local Nodes=ALL Default=YES\n\
         {COMMON}",
        (hardware.memory_mb / u64::from(hardware.cpus().max(1))).max(1),
        host.name,
        hardware.sockets,
        hardware.cores_per_socket,
        hardware.threads_per_core,
        hardware.memory_mb,
        if gres.is_empty() { "" } else { " Gres=" },
        gres.join(","),
    );
    let detect = if host.has_amd_gpus { "AutoDetect=rsmi\n" } else { "AutoDetect=nvml\n" };
    Sample { slurm_conf, gres_conf: if gres.is_empty() { "" } else { detect }, sluice_toml: None }
}

/// The slurm.conf in `folder`. One from an earlier run is kept, since its user may have edited it.
pub fn keep_or_write(folder: &Path, sample: impl FnOnce() -> Result<Sample>) -> Result<PathBuf> {
    let file = folder.join("slurm.conf");
    if !file.exists() {
        let sample = sample()?;
        fs::create_dir_all(folder)
            .and_then(|()| fs::write(folder.join("gres.conf"), sample.gres_conf))
            .and_then(|()| {
                sample.sluice_toml.map_or(Ok(()), |text| fs::write(folder.join("sluice.toml"), text))
            })
            .and_then(|()| fs::write(&file, sample.slurm_conf))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use sluice_config::Source;
    use sluice_model::node::{Gpu, Hardware};

    use super::*;

    /// Its nodes' GRES, once it has loaded with no warning.
    fn gres_of(sample: Sample) -> Vec<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let file = keep_or_write(folder.path(), || Ok(sample)).unwrap();
        let loaded = crate::daemon::load(&Source { file, ..Source::default() }).unwrap();
        assert_eq!(loaded.warnings.iter().map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
        loaded.config.nodes.iter().map(|node| node.gres.iter().map(ToString::to_string).collect()).collect()
    }

    #[test]
    fn every_sample_is_a_clean_configuration() {
        assert_eq!(gres_of(demo()), [["gpu:h100:8"]; 4]);
        let hardware =
            Hardware { sockets: 1, cores_per_socket: 4, threads_per_core: 2, memory_mb: 999, tmp_disk_mb: 0 };
        let mut host = Host { name: "desk".into(), hardware, ..Host::default() };
        assert_eq!(gres_of(one_node(&host)), [[""; 0]]);
        host.gpus = ["l4", "a100", "l4"].map(|kind| Gpu { kind: Some(kind.into()), ..Gpu::default() }).into();
        assert_eq!(gres_of(one_node(&host)), [["gpu:a100:1", "gpu:l4:2"]]);
    }
}
