//! A step as PMIx describes a job: the attributes that an MPI library reads when it starts.

use std::collections::HashSet;

use sluice_model::index_set::IndexSet;

use super::abi::Attributes;
use super::abi::Value::{Flag, List, Number, Rank, Short, Text};
use crate::mpi::world::World;

/// PMIx tells nodes apart by name, so a node that is in two parts of a step gets a second name.
pub fn host_names(world: &World) -> Vec<String> {
    let mut seen = HashSet::new();
    let names = world.peers.iter().map(|peer| match seen.insert(&peer.node) {
        true => peer.node.clone(),
        false => format!("het{}-{}", peer.part, peer.node),
    });
    names.collect()
}

pub fn server(world: &World, folder: &str) -> Attributes {
    vec![
        ("pmix.srvr.tmpdir", Text(folder.into())),
        ("pmix.sys.tmpdir", Text(folder.into())),
        ("pmix.srv.nspace", Text(format!("{}.servers", world.namespace))),
        ("pmix.srv.rank", Rank(world.own)),
        ("pmix.hname", Text(host_names(world).swap_remove(world.own as usize))),
        ("pmix.nodeid", Number(world.own)),
    ]
}

/// `session` is the folder for the tasks' own files.
pub fn job(world: &World, folder: &str, session: &str) -> Attributes {
    let (hosts, here, parts) = (host_names(world), world.here(), parts(world));
    let ranks_by_node: Vec<_> = world.peers.iter().map(|peer| listed(&peer.ranks)).collect();
    let mut job = vec![
        ("pmix.jobid", Text(world.name.clone())),
        ("pmix.univ.size", Number(world.size())),
        ("pmix.max.size", Number(world.size())),
        ("pmix.job.size", Number(world.size())),
        ("pmix.job.napps", Number(parts.len() as u32)),
        ("pmix.num.nodes", Number(hosts.len() as u32)),
        ("pmix.offset", Rank(0)),
        ("pmix.spawned", Flag(false)),
        ("pmix.nmap", Text(format!("raw:{}", hosts.join(",")))),
        ("pmix.pmap", Text(format!("raw:{}", ranks_by_node.join(";")))),
        ("pmix.lpeers", Text(listed(&here.ranks))),
        ("pmix.lldr", Rank(here.ranks.first().unwrap_or_default())),
        ("pmix.local.size", Number(here.ranks.len())),
        ("pmix.node.size", Number(here.ranks.len())),
        ("pmix.tmpdir", Text(folder.into())),
        ("pmix.nsdir", Text(session.into())),
        ("pmix.tdir.rmclean", Flag(true)),
    ];
    let leader = |part: u32| parts[part as usize].first().unwrap_or_default();
    for (ranks, part) in parts.iter().zip(0..) {
        let application = vec![
            ("pmix.appnum", Number(part)),
            ("pmix.app.size", Number(ranks.len())),
            ("pmix.aldr", Rank(leader(part))),
        ];
        job.push(("pmix.app.arr", List(application)));
    }
    for ((peer, host), node) in world.peers.iter().zip(hosts).zip(0..) {
        for (rank, local) in peer.ranks.iter().zip(0..=u16::MAX) {
            let process = vec![
                ("pmix.rank", Rank(rank)),
                ("pmix.grank", Rank(rank)),
                ("pmix.appnum", Number(peer.part)),
                ("pmix.apprank", Rank(rank - leader(peer.part))),
                ("pmix.lrank", Short(local)),
                ("pmix.nrank", Short(local)),
                ("pmix.nodeid", Number(node)),
                ("pmix.hname", Text(host.clone())),
            ];
            job.push(("pmix.pdata", List(process)));
        }
    }
    job
}

/// The ranks of each part.
fn parts(world: &World) -> Vec<IndexSet> {
    let mut parts = vec![IndexSet::default(); world.peers.last().map_or(0, |last| last.part as usize + 1)];
    for peer in &world.peers {
        parts[peer.part as usize] = parts[peer.part as usize].union(&peer.ranks);
    }
    parts
}

/// Without ranges, which not every reader takes.
fn listed(ranks: &IndexSet) -> String {
    ranks.iter().map(|rank| rank.to_string()).collect::<Vec<_>>().join(",")
}
