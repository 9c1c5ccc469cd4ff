use sluice_config::Config;
use sluice_model::partition::{Partition, PartitionState};
use sluice_model::resources::{Memory, MemoryUnit};
use sluice_model::time::TimeLimit;

use crate::Site;

fn site(lines: &str) -> Site {
    Site::new(&format!(
        "{lines}\nNodeName=n[1-2] Features=big\nNodeName=n[9-10]\nNodeSet=set Feature=big Nodes=n10"
    ))
}

#[test]
fn nodes_come_from_ranges_sets_and_all() {
    let config =
        site("PartitionName=a Nodes=set,n[9,1]\nPartitionName=b Nodes=all\nPartitionName=c Nodes=\"\"")
            .clean();
    let nodes: Vec<_> = config.partitions.iter().map(|partition| partition.nodes.join(" ")).collect();
    assert_eq!(nodes, ["n1 n2 n9 n10", "n1 n2 n9 n10", ""]);
    assert_eq!(config.node_sets[0].nodes, ["n1", "n2", "n10"]);
}

#[test]
fn a_line_overrides_the_default_line() {
    let text = "PartitionName=DEFAULT MaxTime=1-0 DefMemPerCPU=5 AllowGroups=a,b\nPartitionName=p\n\
        PartitionName=q DefMemPerNode=10 AllowGroups=ALL OverSubscribe=exclusive";
    let [p, q] = &site(text).clean().partitions[..] else { panic!() };
    assert_eq!((p.max_time, q.max_time), (TimeLimit(1440), TimeLimit(1440)));
    assert_eq!(p.default_memory, Some(Memory { megabytes: 5, per: MemoryUnit::Cpu }));
    assert_eq!(q.default_memory, Some(Memory { megabytes: 10, per: MemoryUnit::Node }));
    assert_eq!(
        (p.allow_groups.len(), q.allow_groups.len(), p.whole_nodes, q.whole_nodes),
        (2, 0, false, true)
    );
}

#[test]
fn a_weights_suffix_says_how_much_it_is_for() {
    let config = site("PartitionName=p TRESBillingWeights=\"CPU=1.5, Mem=0.25G,GRES/gpu:h100=2K\"").clean();
    let weights: Vec<_> =
        config.partitions[0].billing_weights.iter().map(|term| (&*term.name, term.weight)).collect();
    assert_eq!(weights, [("cpu", 1.5), ("mem", 0.25 / 1024.0), ("gres/gpu:h100", 2.0 / 1024.0)]);
}

#[test]
fn doubtful_partitions_are_reported() {
    let site = site(
        "PartitionName=a Default=YES\nPartitionName=b Default=YES\nPartitionName=c DefaultTime=20 MaxTime=10\n\
        PartitionName=d MaxCPUsPerNode=2 AllowAccounts=ALL",
    );
    site.expect(&[
        "slurm.conf:2: warning: b replaces a as the default partition",
        "slurm.conf:3: warning: DefaultTime is above MaxTime",
        "slurm.conf:4: warning: MaxCPUsPerNode=2 is not supported",
    ]);
    let partitions = site.usable().partitions;
    assert_eq!(
        (partitions[0].is_default, partitions[1].is_default, partitions[2].default_time),
        (false, true, None)
    );
}

#[test]
fn unknown_nodes_and_repeated_names_are_errors() {
    site("PartitionName=a Nodes=n[1-4]\nPartitionName=a\nPartitionName=\nNodeSet=n1 Nodes=n2").expect(&[
        "slurm.conf:1: error: Nodes=n[1-4]: no NodeName or NodeSet line defines n[3-4]",
        "slurm.conf:2: error: partition a is already defined",
        "slurm.conf:3: error: PartitionName=: a name has",
        "slurm.conf:4: error: NodeSet=n1: a node or another set has this name",
    ]);
}

#[test]
fn scontrol_edits_with_the_keys_of_the_file() {
    let config = Config::from_text("NodeName=n[1-4]").unwrap();
    let mut partition = Partition::named("p");
    for (key, value) in [
        ("state", "drain"),
        ("MaxTime", "8:00:00"),
        ("Nodes", "n1"),
        ("Nodes+", "n[2-3]"),
        ("Nodes", "+n4,-n1"),
        ("nodes-", "n3"),
    ] {
        config.edit_partition(&mut partition, key, value).unwrap();
    }
    assert_eq!((partition.state, partition.max_time), (PartitionState::Drain, TimeLimit(480)));
    assert_eq!(partition.nodes, ["n2", "n4"]);

    let before = partition.clone();
    for (key, value, why) in [
        ("MaxTim", "5", "did you mean MaxTime?"),
        ("MaxTime", "long", "expected MINUTES"),
        ("Nodes", "+n1,+n7", "defines n7"),
        ("MaxCPUsPerNode", "2", "not supported"),
        ("Feature", "x", "only in slurm.conf"),
    ] {
        let error = config.edit_partition(&mut partition, key, value).unwrap_err();
        assert!(error.contains(why) && partition == before, "{error}");
    }
}
