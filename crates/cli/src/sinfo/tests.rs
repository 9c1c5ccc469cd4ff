use sluice_model::node::NodeBaseState::{Allocated, Down, Future, Idle, Mixed};
use sluice_model::node::NodeFlag::{Completing, Drain, Fail, InvalidRegistration, NotResponding};
use sluice_model::view::ClusterView;

use super::*;
use crate::format::samples::{cluster, mask_times, node};

fn sinfo_on(cluster: &ClusterView, arguments: &[&str]) -> String {
    let mut out = Vec::new();
    rows::write(&mut out, &Request::read(&SYNTAX.parse(arguments).unwrap()).unwrap(), cluster).unwrap();
    mask_times(&String::from_utf8(out).unwrap())
}

fn sinfo(arguments: &[&str]) -> String {
    sinfo_on(&cluster(), arguments)
}

#[test]
fn the_plain_listing_groups_each_partition_by_state() {
    let expected = "\
PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST
main*        up   infinite      1   drng n3
main*        up   infinite      1  alloc n1
main*        up   infinite      2   idle n[2,10]
dev          up    4:00:00      1   drng n3
dev          up    4:00:00      1   idle n10
";
    assert_eq!(sinfo(&[]), expected);
}

#[test]
fn nodes_merge_unless_a_shown_field_parts_them() {
    assert_eq!(sinfo(&["-ho%N %m %F %C"]), "n[1-3,10] 8000+ 2/2/0/4 20/32/12/64\n");
    assert_eq!(sinfo(&["-heo%N %m", "-Sm"]), "n10 8000\nn[1-3] 64000\n");
    assert_eq!(sinfo(&["-ho%l %D"]), "infinite 4\n4:00:00 2\n");
    assert_eq!(sinfo(&["-hNo%N/%R"]), "n1/main\nn2/main\nn3/main\nn3/dev\nn10/main\nn10/dev\n");
    assert_eq!(sinfo(&["-hRo%E|%U|%H|%N"]), "bad fan|root(0)|<time>|n3\n");
}

#[test]
fn a_partition_without_nodes_has_a_line_only_where_partitions_are_listed() {
    assert_eq!(sinfo(&["-hnn1", "-o%R %D %t %G"]), "main 1 alloc gpu:h100:2,gpu:l40s:2\ndev 0 n/a (null)\n");
    assert_eq!(sinfo(&["-htdown", "-o%D %t"]), "");
}

#[test]
fn hidden_partitions_and_future_nodes_are_shown_on_request() {
    let mut cluster = cluster();
    cluster.partitions[1].visible = false;
    cluster.nodes[3].state = Future;
    assert_eq!(sinfo_on(&cluster, &["-ho%R %N"]), "main n[1-3]\n");
    assert_eq!(sinfo_on(&cluster, &["-haFo%R %N"]), "main n[1-3,10]\ndev n[3,10]\n");
    assert_eq!(sinfo_on(&cluster, &["-hpdev", "-o%R %N"]), "dev n3\n");
}

#[test]
fn the_preset_columns_grow_to_fit_names() {
    let mut cluster = cluster();
    cluster.partitions[1].partition.name = "interactive".into();
    assert_eq!(
        sinfo_on(&cluster, &["-Nnn10"]),
        "NODELIST   NODES   PARTITION STATE \nn10            1       main* idle  \nn10            1 interactive idle  \n"
    );
}

#[test]
fn states_select_by_any_start_of_their_names() {
    let cases = [
        ("alloc", "n[1,3]"),
        ("MIX,idle", "n[2-3,10]"),
        ("dr", "n3"),
        ("drained", ""),
        ("alloc&~drain", "n1"),
        ("maint", ""),
        ("all", "n[1-3,10]"),
    ];
    for (states, expected) in cases {
        assert_eq!(sinfo(&["-ho%N", "-t", states]).trim(), expected, "{states}");
    }
    for bad in ["sleepy", "~", "idle,mix&drain"] {
        assert!(bad.parse::<state::StateFilter>().is_err(), "{bad}");
    }
}

#[test]
fn flags_change_the_name_of_a_state() {
    let cases = [
        (Down, &[NotResponding][..], "down* down*"),
        (Down, &[Drain], "drained drain"),
        (Idle, &[Completing, Drain, NotResponding], "draining* drng*"),
        (Idle, &[Drain, InvalidRegistration], "inval inval"),
        (Mixed, &[Completing], "completing comp"),
        (Allocated, &[Completing], "allocated+ alloc+"),
        (Allocated, &[Fail], "failing failg"),
    ];
    for (base, flags, expected) in cases {
        let node = node("n1", base, flags);
        assert_eq!(format!("{} {}", state::long_name(&node), state::short_name(&node)), expected);
    }
}
