//! `scontrol show node`

use sluice_model::view::{NodeView, PartitionView};

use super::{Record, Style, time_or};
use crate::format::{Value, census, joined, node as text, timestamp, user_name};

/// Slurm's default `SlurmdPort`, which a record leaves out.
const USUAL_PORT: u32 = 6818;

/// `partitions` are all of the cluster's.
pub fn node(node: &NodeView, partitions: &[PartitionView], style: Style) -> String {
    let mut record = Record::new(style);
    hardware(&mut record, node);
    let (spec, agent) = (&node.spec, node.agent.as_ref());
    record.line().put("State", text::full_state(node)).put("ThreadsPerCore", spec.hardware.threads_per_core);
    record.put("TmpDisk", spec.hardware.tmp_disk_mb).put("Weight", spec.weight);
    record.put("Owner", "N/A").put("MCS_label", "N/A");
    let own = partitions.iter().map(|view| &view.partition).filter(|own| own.nodes.contains(&spec.name));
    let names = joined(own.map(|partition| &partition.name));
    record.line().put_some("Partitions", (!names.is_empty()).then(|| names + " "));
    record.line().put("BootTime", time_or(agent.map(|agent| agent.booted), "None"));
    record.put("SlurmdStartTime", time_or(agent.map(|agent| agent.started), "None"));
    record.line().put("LastBusyTime", time_or(node.last_busy, "Unknown")).put("ResumeAfterTime", "None");
    record.put("SuspendTime", node.suspend_seconds.map_or("INFINITE".into(), |seconds| seconds.to_string()));
    record.line().put("CfgTRES", &node.configured).line().put("AllocTRES", &node.allocated);
    record.line().put("CurrentWatts", 0).put("AveWatts", 0);
    if let Some(reason) = &node.reason {
        let (user, time) = (user_name(reason.by), timestamp(reason.at));
        record.line().put("Reason", format_args!("{} [{user}@{time}]", reason.text));
    }
    record.line().put_some("ReservationName", node.reservation.as_ref());
    record.line().put_some("Comment", node.comment.as_ref()).line().put_some("Extra", node.extra.as_ref());
    record.finish()
}

/// Some values end in a space, as they do in Slurm.
fn hardware(record: &mut Record, node: &NodeView) {
    let (spec, hardware, agent) = (&node.spec, &node.spec.hardware, node.agent.as_ref());
    let reserved_cpus = census::reserved_cpus(spec);
    record.put("NodeName", &spec.name).put_some("Arch", agent.map(|agent| &agent.architecture));
    record.put("CoresPerSocket", format_args!("{} ", hardware.cores_per_socket));
    record.line().put("CPUAlloc", node.allocated.cpus);
    record
        .put("CPUEfctv", hardware.cpus().saturating_sub(reserved_cpus.len()))
        .put("CPUTot", hardware.cpus());
    record.put("CPULoad", format_args!("{:.2}", agent.map_or(0.0, |agent| agent.load.cpu_load)));
    record.line().put("AvailableFeatures", text::features(&spec.features));
    record.line().put("ActiveFeatures", text::features(&node.active_features));
    record.line().put("Gres", text::gres(node));
    if record.style.details || !node.gpus_out.is_empty() {
        record.line().put("GresDrain", text::gres_drained(node));
    }
    if record.style.details {
        record.line().put("GresUsed", text::gres_used(node));
    }
    record.line().put("NodeAddr", &spec.address).put("NodeHostName", &spec.hostname);
    record.put_some("Port", Some(spec.port).filter(|port| ![0, USUAL_PORT].contains(port)));
    record.put_some("Version", agent.map(|agent| &agent.version));
    record.line().put_some("OS", agent.map(|agent| format!("{} ", agent.operating_system)));
    record.line().put("RealMemory", hardware.memory_mb).put("AllocMem", node.allocated.memory_mb);
    record.put("FreeMem", agent.map_or(Value::NOT_APPLICABLE, |agent| agent.load.free_memory_mb.into()));
    record.put("Sockets", hardware.sockets).put("Boards", 1);
    record.line().put_some("CoreSpecCount", Some(spec.reserved_cores.len()).filter(|count| *count > 0));
    record.put_any("CPUSpecList", reserved_cpus);
    record.put_some("MemSpecLimit", Some(spec.reserved_memory_mb).filter(|megabytes| *megabytes > 0));
}

#[cfg(test)]
mod tests {
    use sluice_model::node::{NodeBaseState, NodeFlag};

    use super::*;
    use crate::format::samples::{self, mask_times};

    #[test]
    fn a_draining_node_in_detail() {
        let mut view = samples::node("n3", NodeBaseState::Mixed, &[NodeFlag::Drain]);
        view.gpus[1].cores = "8-15".parse().unwrap();
        view.spec.reserved_cores = 15.into();
        let expected = "\
NodeName=n3 Arch=x86_64 CoresPerSocket=8 \n   CPUAlloc=4 CPUEfctv=15 CPUTot=16 CPULoad=0.50
   AvailableFeatures=(null)
   ActiveFeatures=(null)
   Gres=gpu:h100:2(S:1),gpu:l40s:2
   GresDrain=N/A
   GresUsed=gpu:h100:0(IDX:N/A),gpu:l40s:2(IDX:2-3)
   NodeAddr=n3 NodeHostName=n3 Version=0.1.0
   OS=Linux \n   RealMemory=64000 AllocMem=0 FreeMem=900 Sockets=2 Boards=1
   CoreSpecCount=1 CPUSpecList=15
   State=MIXED+DRAIN ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions=main,dev \n   BootTime=<time> SlurmdStartTime=<time>
   LastBusyTime=Unknown ResumeAfterTime=None SuspendTime=INFINITE
   CfgTRES=cpu=16
   AllocTRES=cpu=4
   CurrentWatts=0 AveWatts=0
   Reason=bad fan [root@<time>]

";
        let record = node(&view, &samples::cluster().partitions, Style { one_line: false, details: true });
        assert_eq!(mask_times(&record), expected);
    }
}
