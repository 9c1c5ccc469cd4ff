use sluice_model::topology::TopologyKind;

use crate::Site;

fn site(plugin: &str, topology: &str) -> Site {
    Site::new(&format!("TopologyPlugin=topology/{plugin}\nNodeName=n[1-6]")).with("topology.conf", topology)
}

/// `name:level:size:count of nodes`
fn outline(site: &Site) -> Vec<String> {
    let topology = site.clean().topology;
    topology
        .domains
        .iter()
        .map(|it| format!("{}:{}:{}:{}", it.name, it.level, it.size, it.nodes.len()))
        .collect()
}

#[test]
fn switches_stack_in_any_order_and_may_share_nodes() {
    let text = "\u{feff}switchname=top SWITCHES=mid,c\r\n# leaves\r\nSwitchName=a1 Nodes=n[1-3] LinkSpeed=400\r\n\
                SwitchName=a2 Nodes=n[3-4]\r\nSwitchName=c Nodes=n[5-6]\r\nSwitchName=mid Switches=a[1-2]";
    let site = site("tree", text);
    assert_eq!(outline(&site), ["top:2:0:6", "a1:0:0:3", "a2:0:0:2", "c:0:0:2", "mid:1:0:4"]);
    let topology = site.usable().topology;
    assert_eq!(topology.address("n3"), ("top.mid.a[1-2].n3".into(), "switch.switch.switch.node".into()));
    assert_eq!(topology.address("n5").0, "top..c.n5");
}

#[test]
fn blocks_are_aggregated_by_their_sizes() {
    let blocks = "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n[3-4]\nBlockName=b3 Nodes=n[5-6]\n";
    assert_eq!(outline(&site("block", blocks))[3..], ["b[1-2]:1:4:4", "b[1-3]:2:8:6", "b3:1:4:2"]);
    let sized = site("block", &format!("{blocks}BlockSizes=2,8"));
    assert_eq!(outline(&sized), ["b1:0:2:2", "b2:0:2:2", "b3:0:2:2", "b[1-3]:1:8:6"]);
    assert_eq!(sized.usable().topology.address("n3"), ("b2.n3".into(), "block.node".into()));
}

#[test]
fn mistakes_name_their_line() {
    let all = "SwitchName=a Nodes=n[1-6]\n";
    for (plugin, text, expected) in [
        ("tree", "SwitchName=a Nodes=n1", "an earlier line has this name"),
        ("tree", "SwitchName=b Switches=z", "no SwitchName line defines z"),
        ("tree", "SwitchName=b Switches=a Nodes=n1", "not both"),
        ("tree", "SwitchName=b Switches=a,c\nSwitchName=c Switches=b", "in a loop"),
        ("tree", "SwitchName=b Nodes=n[1-", "Nodes=n[1-"),
        ("tree", "Nodes=n1", "expected SwitchName="),
        ("tree", "BlockName=b Nodes=n1", "TopologyPlugin=topology/block"),
        ("block", "BlockName=b Nodes=n1", "n1 is in block a already"),
        ("block", "BlockSizes=2,6", "times the one before"),
        ("block", "BlockSizes=0", "BlockSizes=0"),
    ] {
        let first = if plugin == "tree" { all.into() } else { all.replace("Switch", "Block") };
        site(plugin, &(first + text)).expect(&[&format!("topology.conf:2: error: ...{expected}")]);
    }
}

#[test]
fn block_with_switch_lines_names_both_right_spellings() {
    let advice = "TopologyPlugin=topology/tree; topology/block takes BlockName=";
    site("block", "SwitchName=a Nodes=n[1-6]").expect(&[&format!("topology.conf:1: error: ...{advice}")]);
}

#[test]
fn what_has_no_effect_is_a_warning() {
    site("tree", "SwitchName=a Nodes=n[1-7]").expect(&["topology.conf:1: warning: ...defines n7"]);
    site("tree", "SwitchName=a Nodes=n[1-4]").expect(&["slurm.conf:1: warning: ...leaves out n[5-6]"]);
    site("flat", "").with("topology.yaml", "---").expect(&["topology.yaml: warning: ...not supported"]);
    let site = Site::new("TopologyParam=TopologyTree").with("topology.conf", "SwitchName=a Nodes=n1");
    assert_eq!(site.usable().topology.kind, TopologyKind::Flat);
    assert!(site.problems().iter().all(|problem| problem.contains("TopologyPlugin=topology/tree")));
    assert_eq!(site.problems().len(), 2);
}
