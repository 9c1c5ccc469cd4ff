use sluice_model::node::InitialState;

use crate::Site;

#[test]
fn processors_are_inferred_as_slurm_infers_them() {
    // The line, then the sockets, cores and threads that Slurm 22.05 gave it, and whether it complained.
    for (line, shape, warns) in [
        ("", (1, 1, 1), false),
        ("CPUs=8", (8, 1, 1), false),
        ("CPUs=8 CoresPerSocket=2", (4, 2, 1), false),
        ("CPUs=8 ThreadsPerCore=2", (4, 1, 2), false),
        ("Boards=2 CoresPerSocket=4", (2, 4, 1), false),
        ("Boards=2 SocketsPerBoard=2 CoresPerSocket=4", (4, 4, 1), false),
        ("Boards=2 Sockets=4 CoresPerSocket=4", (4, 4, 1), false),
        ("Boards=2 CPUs=16 CoresPerSocket=4", (4, 4, 1), false),
        ("CPUs=8 Sockets=2", (2, 1, 1), true),
        ("CPUs=7 CoresPerSocket=2", (1, 2, 1), true),
        ("CPUs=7 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2", (2, 4, 2), true),
    ] {
        let site = Site::new(&format!("NodeName=n1 {line}"));
        let found = site.usable().nodes[0].hardware;
        assert_eq!((found.sockets, found.cores_per_socket, found.threads_per_core), shape, "{line}");
        assert_eq!(site.problems().len(), usize::from(warns), "{line}");
    }
}

#[test]
fn with_as_many_cpus_as_cores_a_cpu_is_a_core() {
    let config = Site::new("NodeName=n1 CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2").clean();
    assert_eq!((config.nodes[0].hardware.cores(), config.nodes[0].hardware.cpus()), (8, 8));
}

#[test]
fn reserved_cores_are_the_last_of_each_socket_or_those_of_the_listed_cpus() {
    let text = "NodeName=DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2\n\
        NodeName=a CoreSpecCount=3\nNodeName=b CpuSpecList=0,3";
    let reserved: Vec<_> =
        Site::new(text).clean().nodes.iter().map(|node| node.reserved_cores.to_string()).collect();
    assert_eq!(reserved, ["3,6-7", "0-1"]);
}

#[test]
fn defaults_add_up_and_ranges_pair_off() {
    let text = "NodeName=DEFAULT RealMemory=100 Weight=5 Features=old\nNodeName=default Weight=6\n\
        NodeName=n[10,9] NodeAddr=10.0.0.[1-2] Port=[7001-7002] Features=\nNodeName=m1 NodeHostname=box";
    let nodes = Site::new(text).clean().nodes;
    let found: Vec<_> =
        nodes.iter().map(|node| (&*node.name, &*node.hostname, &*node.address, node.port)).collect();
    assert_eq!(
        found,
        [("m1", "box", "box", 6818), ("n9", "n9", "10.0.0.2", 7002), ("n10", "n10", "10.0.0.1", 7001)]
    );
    assert!(nodes.iter().all(|node| node.weight == 6 && node.hardware.memory_mb == 100));
    assert_eq!((nodes[0].features.len(), nodes[1].features.len()), (1, 0));
}

#[test]
fn down_nodes_sets_the_state_and_reason() {
    let nodes =
        Site::new("DownNodes=n1\nDownNodes=n2 State=drain Reason=\"fan #2\"\nNodeName=n[1-3]").clean().nodes;
    let found: Vec<_> = nodes.iter().map(|node| (node.state, node.reason.as_deref())).collect();
    assert_eq!(
        found,
        [(InitialState::Down, None), (InitialState::Drain, Some("fan #2")), (InitialState::Unknown, None)]
    );
}

#[test]
fn impossible_nodes_are_refused() {
    for (line, why) in [
        ("n[0-99999999999]", "names more than"),
        ("n[1-65537]", "at most 65536 nodes"),
        ("n[1-3] NodeAddr=10.0.0.[1-2]", "2 values for 3 nodes"),
        ("n[1-2],n2", "already defined at slurm.conf:1"),
        ("../n", "a name has"),
        ("ALL", "reserved"),
        ("\u{ff4e}1", "in ASCII"),
        ("n Port=70000", "from 1 to 65535"),
        ("n Sockets=8192 CoresPerSocket=8192 ThreadsPerCore=8192", "at most 8192 CPUs"),
        ("n Sockets=0", "from 1 to 8192"),
        ("n RealMemory=99999999999", "too large"),
        ("n RealMemory=10 MemSpecLimit=10", "leaves nothing"),
        ("n CPUs=2 CoreSpecCount=2", "from 0 to 1"),
        ("n CPUs=2 CpuSpecList=2", "numbered 0 to 1"),
        ("n Gres=gpu:a:100,gpu:b:29", "at most 128 GPUs"),
        ("n Gres=gpu:a,gpu:b,gpu:c,gpu:d,gpu:e,gpu:f,gpu:g,gpu:h,gpu:i", "at most 8 types"),
        ("n Features=a&b", "separate features with commas"),
    ] {
        Site::new(&format!("NodeName={line}")).expect(&[&format!("slurm.conf:1: error: ...{why}")]);
    }
}

#[test]
fn ten_thousand_nodes_may_each_have_their_own_lines() {
    let each = |line: fn(u32) -> String| (0..10_000).map(line).collect::<String>();
    let slurm = each(|n| format!("NodeName=n{n} CPUs=64 Gres=gpu:8 Features=rack{}\n", n / 16));
    let gres = each(|n| format!("NodeName=n{n} Name=gpu Type=h100 File=/dev/nvidia[0-7]\n"));
    let config = Site::new(&format!("{slurm}GresTypes=gpu\nPartitionName=p Nodes=ALL"))
        .with("gres.conf", gres)
        .usable();
    assert_eq!(config.partitions[0].nodes.len(), 10_000);
    assert_eq!(config.node("n9999").unwrap().gres[0].to_string(), "gpu:h100:8");
}
