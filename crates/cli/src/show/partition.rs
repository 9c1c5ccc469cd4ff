//! `scontrol show partition`

use sluice_model::hostlist;
use sluice_model::resources::{Memory, MemoryUnit};
use sluice_model::view::PartitionView;

use super::{Record, Style};
use crate::format::{Value, joined, partition as text};

const UNLIMITED: Value = Value::word("UNLIMITED");
const NONE: Value = Value::word("NONE");

pub fn partition(view: &PartitionView, style: Style) -> String {
    let partition = &view.partition;
    let all_if_empty = |text: String| Value::from(text).or("ALL".into());
    let mut record = Record::new(style);
    record.put("PartitionName", &partition.name);
    record.line().put("AllowGroups", all_if_empty(joined(&partition.allow_groups)));
    for ([allow, deny], allowed, denied) in [
        (["AllowAccounts", "DenyAccounts"], &partition.allow_accounts, &partition.deny_accounts),
        (["AllowQos", "DenyQos"], &partition.allow_qos, &partition.deny_qos),
    ] {
        match allowed.is_empty() && !denied.is_empty() {
            true => record.put(deny, joined(denied)),
            false => record.put(allow, all_if_empty(joined(allowed))),
        };
    }
    record.line().put("AllocNodes", all_if_empty(hostlist::fold(&partition.alloc_nodes)));
    record
        .put("Default", yes_or_no(partition.is_default))
        .put("QoS", partition.qos.as_deref().unwrap_or("N/A"));
    record.line().put("DefaultTime", partition.default_time.map_or(NONE, Value::shown));
    record.put("DisableRootJobs", yes_or_no(partition.disable_root_jobs == Some(true)));
    record
        .put("Exclusive", text::exclusive(partition))
        .put("GraceTime", partition.grace_seconds)
        .put("Hidden", yes_or_no(partition.hidden));
    record.line().put("MaxNodes", partition.max_nodes.map_or(UNLIMITED, Value::from));
    record.put("MaxTime", partition.max_time).put("MinNodes", partition.min_nodes);
    record.put("LLN", yes_or_no(partition.least_loaded));
    record.put("MaxCPUsPerNode", UNLIMITED).put("MaxCPUsPerSocket", UNLIMITED);
    record.line().put("Nodes", Value::from(hostlist::fold_sorted(&partition.nodes)).or(Value::NULL));
    record.line().put("PriorityJobFactor", partition.priority_job_factor);
    record.put("PriorityTier", partition.priority_tier).put("RootOnly", yes_or_no(partition.root_only));
    record
        .put("ReqResv", yes_or_no(partition.requires_reservation))
        .put("OverSubscribe", text::oversubscribe(partition));
    let overrun = partition.over_time_limit.map(|limit| limit.minutes().map_or(UNLIMITED, Value::from));
    record.line().put("OverTimeLimit", overrun.unwrap_or(NONE));
    record.put("PreemptMode", text::preempt_mode(partition));
    record.line().put("State", partition.state).put("TotalCPUs", view.total.cpus);
    record.put("TotalNodes", partition.nodes.len()).put("SelectTypeParameters", NONE);
    record.line().put("JobDefaults", Value::from(text::job_defaults(partition)).or(Value::NULL)).line();
    put_memory(&mut record, "DefMemPer", partition.default_memory);
    put_memory(&mut record, "MaxMemPer", partition.max_memory);
    record.line().put("TRES", Value::shown(&view.total).or(Value::NULL));
    record.line().put_any("TRESBillingWeights", text::billing_weights(partition));
    record.finish()
}

fn yes_or_no(flag: bool) -> &'static str {
    if flag { "YES" } else { "NO" }
}

fn put_memory(record: &mut Record, stem: &str, memory: Option<Memory>) {
    let unit = if memory.is_some_and(|memory| memory.per == MemoryUnit::Cpu) { "CPU" } else { "Node" };
    let megabytes = memory.map(|memory| memory.megabytes).filter(|megabytes| *megabytes > 0);
    record.put(&format!("{stem}{unit}"), megabytes.map_or(UNLIMITED, Value::from));
}

#[cfg(test)]
mod tests {
    use sluice_model::partition::TresWeight;

    use super::*;
    use crate::format::samples;

    #[test]
    fn a_partition_with_limits() {
        let mut view = samples::cluster().partitions.remove(1);
        view.partition.allow_groups = vec!["lab".into(), "ops".into()];
        view.partition.default_memory = Some(Memory { megabytes: 100, per: MemoryUnit::Cpu });
        view.partition.default_cpus_per_gpu = Some(2);
        view.partition.billing_weights = vec![TresWeight { name: "mem".into(), weight: 0.25 / 1024.0 }];
        let expected = "\
PartitionName=dev
   AllowGroups=lab,ops AllowAccounts=ALL AllowQos=ALL
   AllocNodes=ALL Default=NO QoS=N/A
   DefaultTime=NONE DisableRootJobs=NO Exclusive=NO GraceTime=0 Hidden=NO
   MaxNodes=UNLIMITED MaxTime=04:00:00 MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED MaxCPUsPerSocket=UNLIMITED
   Nodes=n[3,10]
   PriorityJobFactor=1 PriorityTier=5 RootOnly=NO ReqResv=NO OverSubscribe=NO
   OverTimeLimit=NONE PreemptMode=OFF
   State=UP TotalCPUs=32 TotalNodes=2 SelectTypeParameters=NONE
   JobDefaults=DefCpuPerGPU=2
   DefMemPerCPU=100 MaxMemPerNode=UNLIMITED
   TRES=cpu=32
   TRESBillingWeights=Mem=0.25G

";
        assert_eq!(partition(&view, Style::default()), expected);
    }
}
