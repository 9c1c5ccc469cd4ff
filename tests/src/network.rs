//! Hosts on one machine: each is a network namespace, with a cable to a switch that is another.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{need_program, need_root};

const SWITCH: &str = "switch";
/// What every host calls its end of the cable.
pub const INTERFACE: &str = "eth0";

pub struct Network {
    prefix: String,
    /// The first has the address 10.0.0.1, and so on.
    hosts: Vec<&'static str>,
}

impl Network {
    /// Skips the test without root.
    pub fn new(hosts: &[&'static str]) -> Self {
        need_root();
        need_program("ip");
        let network = Self { prefix: format!("sluice-test-{:08x}", fastrand::u32(..)), hosts: hosts.into() };
        network.add(SWITCH);
        network.ip(SWITCH, "link add name bridge0 up type bridge");
        for host in hosts {
            network.add(host);
            let peer = network.name(host);
            network.ip(
                SWITCH,
                &format!("link add name {host} up master bridge0 type veth peer {INTERFACE} netns {peer}"),
            );
            network.ip(host, &format!("address add {}/24 dev {INTERFACE}", network.address(host)));
            network.ip(host, &format!("link set dev {INTERFACE} up"));
        }
        network
    }

    pub fn address(&self, host: &str) -> Ipv4Addr {
        let position = self.hosts.iter().position(|known| *known == host).expect("a host of this network");
        Ipv4Addr::new(10, 0, 0, position as u8 + 1)
    }

    /// For [`crate::Shell::in_network`]; `None` if there is no such host.
    pub fn namespace(&self, host: &str) -> Option<PathBuf> {
        self.hosts.contains(&host).then(|| Path::new("/run/netns").join(self.name(host)))
    }

    /// The switch drops the host's packets from now on. Neither end of a connection is told.
    pub fn cut(&self, host: &str) {
        self.ip(SWITCH, &format!("link set dev {host} nomaster"));
    }

    pub fn mend(&self, host: &str) {
        self.ip(SWITCH, &format!("link set dev {host} master bridge0"));
    }

    fn name(&self, host: &str) -> String {
        format!("{}-{host}", self.prefix)
    }

    fn add(&self, host: &str) {
        assert!(ip(&format!("netns add {}", self.name(host))));
        self.ip(host, "link set dev lo up");
    }

    fn ip(&self, host: &str, words: &str) {
        assert!(ip(&format!("-n {} {words}", self.name(host))), "ip {words} failed on {host}");
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in self.hosts.iter().chain([&SWITCH]) {
            ip(&format!("netns delete {}", self.name(host)));
        }
    }
}

fn ip(words: &str) -> bool {
    Command::new("ip").args(words.split(' ')).status().is_ok_and(|status| status.success())
}
