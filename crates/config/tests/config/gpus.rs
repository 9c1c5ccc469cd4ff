use sluice_config::{AutoDetect, GpuEnvironment};
use sluice_model::gres::{Gres, GresRule};

use crate::Site;

fn site(gres: &str, gres_conf: &str) -> Site {
    Site::new(&format!("NodeName=n[1-2] CPUs=8 Gres={gres}\nGresTypes=gpu")).with("gres.conf", gres_conf)
}

#[test]
fn lines_give_each_gpus_files_cores_and_variables() {
    let text = "NodeName=n2 AutoDetect=NVML\nName=gpu Type=a File=/dev/nvidia[0-1] Cores=0-3 Flags=amd_gpu_env\n\
        name=GPU Type=b MultipleFiles=/dev/nvidia2,/dev/nvidia-caps/nvidia-cap[21-22] Flags=no_gpu_env\n\
        Name=gpu Type=c Count=3";
    let lines = site("gpu:a:2(S:0,1),gpu:b,gpu:c:3", text).clean().gres_lines;
    assert_eq!((&lines[0].nodes, lines[0].autodetect), (&Some(vec!["n2".into()]), Some(AutoDetect::Nvml)));
    let gpus: Vec<_> = lines.iter().filter_map(|line| line.gpus.as_ref()).collect();
    let files: Vec<Vec<_>> = gpus.iter().map(|line| line.devices.iter().map(Vec::len).collect()).collect();
    assert_eq!(files, [vec![1, 1], vec![3], vec![0, 0, 0]]);
    assert_eq!(gpus[0].cores.to_string(), "0-3");
    let none = GpuEnvironment::default();
    let environments: Vec<_> = gpus.iter().map(|line| line.environment).collect();
    assert_eq!(environments, [Some(GpuEnvironment { amd: true, ..none }), Some(none), None]);
}

#[test]
fn other_resources_come_in_the_order_of_their_names_with_their_rules() {
    let nodes = "NodeName=n[1-2] CPUs=8 Gres=nic:2,fabric:no_consume:1,MPS:200,gpu:1,scratch:ssd:4G\n\
        GresTypes=gpu,mps,scratch,fabric,nic\nAccountingStorageTRES=gres/mps,GRES/scratch:ssd";
    let lines = "Name=gpu Type=a File=/dev/nvidia0\nNodeName=n2 Name=nic File=/dev/nic[0-1]\n\
        NodeName=n2 Name=scratch Type=ssd Count=4G Flags=CountOnly,explicit";
    let config = Site::new(nodes).with("gres.conf", lines).clean();
    assert_eq!(
        config.nodes[0].gres,
        Gres::parse_list("gpu:a:1,mps:200,scratch:ssd:4G,fabric:1,nic:2").unwrap()
    );
    let rule = |name: &str| GresRule { name: name.into(), ..GresRule::default() };
    let rules = [
        GresRule { one_sharing: true, ..rule("mps") },
        GresRule { explicit: true, ..rule("scratch") },
        GresRule { no_consume: true, ..rule("fabric") },
        GresRule { has_devices: true, ..rule("nic") },
    ];
    assert_eq!((&config.nodes[0].gres_rules[..], &config.nodes[1].gres_rules[..]), (&rules[..3], &rules[..]));
    assert_eq!(config.accounting.tracked_gres, ["gres/gpu", "gres/mps", "gres/scratch:ssd"]);
}

#[test]
fn mistakes_about_other_resources_are_named() {
    for (gres, gres_conf, expected) in [
        ("shard:4", "", "slurm.conf:1: error: ...shard divides GPUs, and the node has none"),
        ("gpu:1,shard:4,mps:100", "", "slurm.conf:1: error: ...not both"),
        ("nic:1", "", "slurm.conf:2: warning: nodes have nic, so GresTypes=nic is assumed"),
        ("", "Name=nic File=/dev/nic0 Count=2", "gres.conf:1: error: Count differs"),
        ("", "Name=scratch Count=4X", "gres.conf:1: error: ...expected a number"),
        ("", "Name=mps Flags=one_sharing,all_sharing", "gres.conf:1: error: one_sharing cannot"),
        ("gpu:2", "Name=gpu File=/dev/nvidia[0-1] Links=-1,2", "gres.conf:1: warning: Links has no effect"),
    ] {
        site(gres, gres_conf).expect(&[expected]);
    }
}

#[test]
fn gres_conf_is_held_against_the_nodes() {
    const TWO: &str = "Name=gpu Type=a File=/dev/nvidia[0-1]";
    site("gpu:8", "AutoDetect=nvml").clean();
    for (gres, gres_conf, expected) in [
        ("gpu:2", "", "slurm.conf:1: warning: on n[1-2], Gres=gpu:2 needs AutoDetect=nvml"),
        (
            "gpu:2",
            "AutoDetect=nvml\nNodeName=n2 AutoDetect=off",
            "slurm.conf:1: warning: on n2, Gres=gpu:2 needs",
        ),
        ("gpu:3", TWO, "slurm.conf:1: warning: ...is more than gres.conf lists, gpu:a:2"),
        ("gpu:b:2", TWO, "slurm.conf:1: warning: ...is more than gres.conf lists, gpu:a:2"),
        ("gpu:1", TWO, "slurm.conf:1: warning: ...is less than gres.conf lists"),
        (
            "",
            "NodeName=n1 Name=gpu Count=2",
            "slurm.conf:1: warning: on n1, ...without Gres= no job can use them",
        ),
        ("gpu:2", "NodeName=n[1-3] Name=gpu Count=2", "gres.conf:1: warning: slurm.conf does not define n3"),
        ("gpu:2", &format!("{TWO} Cores=0-15"), "gres.conf:1: warning: ...Cores goes beyond core 7"),
        ("gpu:4", &format!("{TWO}\n{TWO}"), "gres.conf:2: error: on n[1-2], /dev/nvidia0 is listed twice"),
        ("gpu:2", &format!("{TWO} Count=3"), "gres.conf:1: error: Count differs"),
        ("gpu:2", "Name=gpu Count=100\nName=gpu Count=100", "gres.conf:2: error: ...at most 128 GPUs"),
        ("", "File=/dev/nvidia0", "gres.conf:1: error: this line needs Name=gpu"),
        ("", "Name=gpu File=/dev/nvidia[0-9999]", "gres.conf:1: error: ...expected 1 to 128 files"),
    ] {
        site(gres, gres_conf).expect(&[expected]);
    }
}
