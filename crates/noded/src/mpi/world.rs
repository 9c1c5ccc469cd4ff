//! The ranks of a step and where they are.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use sluice_model::index_set::IndexSet;
use sluice_model::step::{MAX_TASKS, Permit};

/// To MPI each peer is a node, even where two parts of a heterogeneous step share a host.
pub struct Peer {
    pub node: String,
    pub address: String,
    pub ranks: IndexSet,
    /// The part of the step, which MPI calls an application.
    pub part: u32,
}

pub struct World {
    /// `JOB.STEP`
    pub name: String,
    /// Also tells clusters and a job's attempts apart, since MPI libraries name shared files after it.
    pub namespace: String,
    pub peers: Vec<Peer>,
    pub own: u32,
    /// By rank.
    pub peer_of: Vec<u32>,
}

impl World {
    pub fn new(permit: &Permit, own: u32) -> anyhow::Result<Self> {
        let first = permit.parts.first().context("the step has no part")?;
        let name = format!("{}.{}", first.attempt.job, first.step);
        let namespace = format!("sluice.{:x}.{}.{}", permit.store.0, first.attempt, first.step);
        let peers = permit.parts.iter().zip(0..).flat_map(|(layout, part)| {
            let shares = layout.shares.iter();
            shares.map(move |share| Peer {
                node: share.share.node.clone(),
                address: share.address.clone(),
                ranks: share.ranks.clone(),
                part,
            })
        });
        Self::of_peers(name, namespace, peers.collect(), own)
    }

    fn of_peers(name: String, namespace: String, peers: Vec<Peer>, own: u32) -> anyhow::Result<Self> {
        let size: u64 = peers.iter().map(|peer| u64::from(peer.ranks.len())).sum();
        ensure!((own as usize) < peers.len() && size <= MAX_TASKS.into(), "the step's layout is not valid");
        let all = peers.iter().fold(IndexSet::default(), |all, peer| all.union(&peer.ranks));
        ensure!(all == IndexSet::below(size as u32), "the step's ranks are not numbered from 0 without gaps");
        let mut peer_of = vec![0; size as usize];
        for (peer, index) in peers.iter().zip(0..) {
            peer.ranks.iter().for_each(|rank| peer_of[rank as usize] = index);
        }
        Ok(Self { name, namespace, peers, own, peer_of })
    }

    pub fn size(&self) -> u32 {
        self.peer_of.len() as u32
    }

    pub fn here(&self) -> &Peer {
        &self.peers[self.own as usize]
    }

    /// Whether another peer runs on this machine: another part of the step, or another pretend node.
    pub fn shares_host(&self) -> bool {
        let is_loopback = |peer: &Peer| peer.address.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        self.peers.iter().filter(|peer| peer.address == self.here().address || is_loopback(peer)).count() > 1
    }

    pub fn all_peers(&self) -> IndexSet {
        IndexSet::below(self.peers.len() as u32)
    }

    pub fn local_ranks(&self) -> impl Iterator<Item = u32> + '_ {
        self.here().ranks.iter()
    }

    /// A rank's position among this peer's.
    pub fn local_of(&self, rank: u32) -> Option<usize> {
        self.local_ranks().position(|local| local == rank)
    }

    /// Each peer's ranks are given as text, such as `0,2`.
    #[cfg(test)]
    pub fn sample(ranks: &[&str], own: u32) -> Self {
        let peer = |(index, ranks): (usize, &&str)| Peer {
            node: format!("n{index}"),
            address: format!("n{index}"),
            ranks: ranks.parse().unwrap(),
            part: 0,
        };
        Self::of_peers("7.0".into(), "sample".into(), ranks.iter().enumerate().map(peer).collect(), own)
            .unwrap()
    }
}
