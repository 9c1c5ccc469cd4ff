//! Hosts on one machine, each with a cable to one switch.
//!
//! A host has its own network, name and mounts. What it writes in `/etc`, `/run`, `/dev/shm` and under
//! `/var/{lib,log,spool}` is its own. It shares the other files, `/tmp` among them, and the process ids.

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{Shell, need_program, need_root};

const SWITCH: &str = "switch";
/// What every host calls its end of the cable.
const INTERFACE: &str = "eth0";
/// A hardware address that no host has.
const NOWHERE: &str = "02:00:00:00:00:00";

/// Holds a host's namespaces until standard input closes, which happens however the test process ends.
/// Then it kills every process on the host.
const KEEPER: &str = r#"
umask 022
hostname "$1"
ip link set dev lo up
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
for folder in /etc /var/lib /var/log /var/spool; do
  own=/run/own$folder
  mkdir -p $own/upper $own/work
  mount -t overlay -o lowerdir=$folder,upperdir=$own/upper,workdir=$own/work overlay $folder
done
rm -f /etc/hosts
printf '127.0.0.1 localhost\n%s' "$2" >/etc/hosts
echo ready
read -r _ || true
for _ in {1..1000}; do
  found=
  for process in /proc/[0-9]*; do
    if [[ $process != /proc/$$ && $process/ns/net -ef /proc/$$/ns/net ]]; then
      kill -KILL "${process#/proc/}" 2>/dev/null && found=yes
    fi
  done
  [[ $found ]] || break
  sleep 0.01
done"#;

/// Where a [`Shell`] runs its commands.
#[derive(Clone, Copy)]
pub struct Host {
    pub(crate) keeper: u32,
    pub address: Ipv4Addr,
}

impl Host {
    /// How the test's own process reaches a file as this host sees it.
    pub fn path(&self, absolute: impl AsRef<Path>) -> PathBuf {
        format!("/proc/{}/root{}", self.keeper, absolute.as_ref().display()).into()
    }
}

pub struct Network {
    /// The first has the address 10.0.0.1, and so on. The switch is the last.
    hosts: Vec<(String, Child)>,
}

impl Network {
    /// Every host knows every other by name. Skips the test without root.
    pub fn new(names: &[&str]) -> Self {
        need_root();
        need_program("ip");
        let table: String =
            names.iter().enumerate().map(|(index, name)| format!("{} {name}\n", address(index))).collect();
        let hosts = names.iter().chain([&SWITCH]).map(|name| (name.to_string(), keeper(name, &table)));
        let mut network = Self { hosts: hosts.collect() };
        for (name, keeper) in &mut network.hosts {
            let mut said = BufReader::new(keeper.stdout.take().unwrap()).lines();
            assert!(said.next().is_some(), "the host {name} did not start");
        }
        network.run(SWITCH, "ip link add name bridge0 up type bridge");
        for name in names {
            let Host { keeper, address } = network.host(name);
            let cable = format!("type veth peer {INTERFACE} netns {keeper}");
            network.run(SWITCH, &format!("ip link add name {name} up master bridge0 {cable}"));
            let plug = format!("ip address add {address}/24 dev {INTERFACE}; ip link set {INTERFACE} up");
            network.run(name, &plug);
        }
        network
    }

    #[track_caller]
    pub fn host(&self, name: &str) -> Host {
        let Some(index) = self.hosts.iter().position(|(known, _)| known == name) else {
            panic!("there is no host {name}")
        };
        Host { keeper: self.hosts[index].1.id(), address: address(index) }
    }

    pub fn address(&self, host: &str) -> Ipv4Addr {
        self.host(host).address
    }

    /// The switch drops the host's packets from now on. Neither end of a connection is told.
    pub fn cut(&self, host: &str) {
        self.run(SWITCH, &format!("ip link set dev {host} nomaster"));
    }

    pub fn mend(&self, host: &str) {
        self.run(SWITCH, &format!("ip link set dev {host} master bridge0"));
    }

    /// The packets between two hosts are lost from now on, and each still reaches every other host.
    pub fn cut_between(&self, one: &str, other: &str) {
        for (from, to) in [(one, other), (other, one)] {
            let entry = format!("{} dev {INTERFACE} lladdr {NOWHERE} nud permanent", self.address(to));
            self.run(from, &format!("ip neighbour replace {entry}"));
        }
    }

    pub fn mend_between(&self, one: &str, other: &str) {
        for (from, to) in [(one, other), (other, one)] {
            self.run(from, &format!("ip neighbour delete {} dev {INTERFACE}", self.address(to)));
        }
    }

    /// From now on, what the host writes under `folder`, such as `/usr`, is its own.
    pub fn make_private(&self, host: &str, folder: &str) {
        let own = format!("/run/own{folder}");
        let layers = format!("lowerdir={folder},upperdir={own}/upper,workdir={own}/work");
        let script =
            format!("mkdir -pm755 {own}/{{upper,work}}; mount -t overlay -o {layers} overlay {folder}");
        self.run(host, &script);
    }

    fn run(&self, host: &str, script: &str) {
        Shell::new(Path::new("/"), Path::new("/usr/sbin")).on(self.host(host)).run(script);
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.hosts.iter_mut().for_each(|(_, keeper)| drop(keeper.stdin.take()));
        self.hosts.iter_mut().for_each(|(_, keeper)| drop(keeper.wait()));
    }
}

fn address(index: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, index as u8 + 1)
}

fn keeper(name: &str, table: &str) -> Child {
    let mut command = Command::new("unshare");
    command.args(["--net", "--uts", "--ipc", "--mount", "bash", "-ec", KEEPER, "keeper", name, table]);
    // In a group of its own, so that it outlasts Ctrl-C and clears up.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}
