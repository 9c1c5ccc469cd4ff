//! Spellings from public how-to guides that Slurm rejects or reads differently.

use std::time::Duration;

use crate::{Site, shown};

#[test]
fn removed_and_invented_select_values_are_aliases() {
    let config = Site::new("SelectType=select/cons_res\nSelectTypeParameters=CR_GPU").clean();
    assert_eq!(config.scheduling, Site::new("").clean().scheduling);
    assert_eq!(shown(&config, "SelectType"), "select/cons_tres");
    assert_eq!(shown(&config, "SelectTypeParameters"), "CR_CORE_MEMORY");
}

#[test]
fn bare_gpu_is_a_trackable_resource() {
    let config = Site::new("AccountingStorageTRES=gpu,gpu:h100").clean();
    assert_eq!(config.accounting.tracked_gres, ["gres/gpu", "gres/gpu:h100"]);
}

#[test]
fn gpu_launches_can_be_limited() {
    assert_eq!(
        Site::new("SchedulerParameters=max_gpu_job_launch=8").clean().scheduling.max_gpu_launches,
        Some(8)
    );
}

#[test]
fn a_second_parameters_line_replaces_the_first() {
    let site =
        Site::new("SchedulerParameters=bf_window=60\nSchedulerParameters=bf_continue,bf_resolution=500");
    site.expect(&[
        "slurm.conf:2: warning: ...replaces the one at slurm.conf:1; write one comma-separated line",
    ]);
    assert_eq!(site.usable().scheduling, Site::new("").clean().scheduling);
}

#[test]
fn slurms_meaning_wins() {
    let config = Site::new("PriorityCalcPeriod=60\nMessageTimeout=60\nPrologFlags=Contain").clean();
    assert_eq!(config.priority.calculation_period, Duration::from_secs(3600));
    assert!(config.agent.prolog_flags.contain && config.agent.prolog_flags.alloc);
}

#[test]
fn a_partition_gives_its_nodes_features_and_takes_one_priority_for_both() {
    let config =
        Site::new("NodeName=n[1-2] Features=a\nPartitionName=p Nodes=n2 Feature=rocm Priority=10").clean();
    assert_eq!(config.nodes.iter().map(|node| node.features.join(",")).collect::<Vec<_>>(), ["a", "a,rocm"]);
    assert_eq!((config.partitions[0].priority_job_factor, config.partitions[0].priority_tier), (10, 10));
}

#[test]
fn untyped_gpus_keep_the_type_of_gres_conf() {
    let site = Site::new("GresTypes=gpu\nNodeName=n Gres=gpu:8");
    let config = site.with("gres.conf", "Name=gpu Type=h100 File=/dev/nvidia[0-7]").clean();
    assert_eq!(config.nodes[0].gres[0].to_string(), "gpu:h100:8");
}

#[test]
fn capability_files_count_as_gpus_with_a_warning() {
    let site = Site::new("GresTypes=gpu\nNodeName=n Gres=gpu:56")
        .with("gres.conf", "Name=gpu File=/dev/nvidia-caps/nvidia-cap[0-55]");
    let config =
        site.expect(&["gres.conf:1: warning: ...use AutoDetect=nvml, or one MultipleFiles="]).usable();
    assert_eq!(config.gres_lines[0].gpus.as_ref().unwrap().devices.len(), 56);
}

#[test]
fn the_rest_are_warnings_that_name_what_was_meant() {
    for (line, advice) in [
        ("SchedulerParameters=bf_max_time=86400", "bf_window, in minutes"),
        ("TopologyParam=TopologyTree", "TopologyPlugin=topology/tree"),
        ("TopologyPlugin=topology/block", "flat"),
    ] {
        Site::new(line).expect(&[&format!("slurm.conf:1: warning: ...{advice}")]);
    }
}
