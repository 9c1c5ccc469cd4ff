//! Which hosts a cluster has, and its configuration.

use std::collections::BTreeMap;

use super::{DATABASE, Hosts, Program};
use crate::network::Network;
use crate::postgres::Postgres;
use crate::{Files, Shell, open_folder, programs_for_anyone};

const SLURM_CONF: &str = "\
ClusterName=hosts
SlurmUser=root
AccountingStorageType=accounting_storage/slurmdbd
StateSaveLocation={etc}/state
SlurmdSpoolDir={etc}/spool
SlurmctldPidFile={etc}/log/ctld.pid
SlurmdPidFile={etc}/log/noded.pid
SlurmctldLogFile={etc}/log/ctld.log
SlurmdLogFile={etc}/log/noded.log
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
KillWait=1
GresTypes=gpu
DefMemPerCPU=100
NodeName=DEFAULT CPUs=4 RealMemory=4000 Gres=gpu:2
";

/// At first: ctld and dbd on `head`, the nodes `n1` and `n2` with 4 cores and 2 pretend GPUs each, and
/// the login host `login`.
pub struct HostsSetup {
    controllers: Vec<&'static str>,
    accounting: &'static str,
    nodes: Vec<&'static str>,
    logins: Vec<&'static str>,
    bare: Vec<&'static str>,
    has_postgres: bool,
    lines: Vec<String>,
    /// The lines of each table of sluice.toml.
    tables: BTreeMap<&'static str, String>,
    others: Vec<(String, String)>,
}

impl HostsSetup {
    pub(super) fn new() -> Self {
        let setup = Self {
            controllers: vec!["head"],
            accounting: "head",
            nodes: vec!["n1", "n2"],
            logins: vec!["login"],
            bare: Vec::new(),
            has_postgres: false,
            lines: Vec::new(),
            tables: BTreeMap::new(),
            others: Vec::new(),
        };
        setup
            .toml("tls", "keys = 'keys'")
            .toml("accounting", "state_dir = 'dbd'\npid_file = 'log/dbd.pid'\nlog_file = 'log/dbd.log'")
    }

    /// A `SlurmctldHost` line for each. The first has the cluster's authority.
    pub fn controllers(self, hosts: &[&'static str]) -> Self {
        Self { controllers: hosts.into(), ..self }
    }

    /// The host of dbd.
    pub fn accounting(self, host: &'static str) -> Self {
        Self { accounting: host, ..self }
    }

    pub fn nodes(self, hosts: &[&'static str]) -> Self {
        Self { nodes: hosts.into(), ..self }
    }

    pub fn logins(self, hosts: &[&'static str]) -> Self {
        Self { logins: hosts.into(), ..self }
    }

    /// Hosts with the programs and nothing else: no configuration, key or `SLURM_CONF`.
    pub fn bare(self, hosts: &[&'static str]) -> Self {
        Self { bare: hosts.into(), ..self }
    }

    /// Both stores are on PostgreSQL, on the host [`DATABASE`].
    pub fn postgres(self) -> Self {
        Self { has_postgres: true, ..self }
    }

    /// Replaces the line of slurm.conf with the same key (or node, or partition), or adds this one.
    pub fn conf(mut self, line: &str) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Every host has the very same slurm.conf, whose paths lead to the host's own `/var` and `/run`.
    pub fn alike(self) -> Self {
        let paths = [
            "StateSaveLocation=/var/spool/ctld",
            "SlurmdSpoolDir=/var/spool/noded",
            "SlurmctldPidFile=/run/ctld.pid",
            "SlurmdPidFile=/run/noded.pid",
            "SlurmctldLogFile=/var/log/sluice/ctld.log",
            "SlurmdLogFile=/var/log/sluice/noded.log",
        ];
        paths.into_iter().fold(self, Self::conf)
    }

    /// Adds a line to a table of sluice.toml.
    pub fn toml(mut self, table: &'static str, line: &str) -> Self {
        self.tables.entry(table).or_default().push_str(&format!("{line}\n"));
        self
    }

    /// A file beside each host's slurm.conf. `{etc}` in any file stands for their folder.
    pub fn file(mut self, name: &str, text: &str) -> Self {
        self.others.push((name.into(), text.into()));
        self
    }

    /// Returns once every daemon runs and every node is idle.
    pub fn start(self) -> Hosts {
        let mut hosts = self.build();
        hosts.start_all();
        hosts
    }

    /// Every host has its files and keys. Only PostgreSQL runs.
    pub fn build(mut self) -> Hosts {
        let plan = self.plan();
        let mut names = Vec::new();
        let with_daemons = self.controllers.iter().copied().chain(plan.iter().map(|(host, _)| *host));
        for name in with_daemons.chain(self.bare.clone()).chain(self.has_postgres.then_some(DATABASE)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let network = Network::new(&names);
        let postgres = self.has_postgres.then(|| Postgres::start_on(network.host(DATABASE)));
        if let Some(server) = &postgres {
            for store in ["controller", "accounting"] {
                server.query(&format!("CREATE DATABASE {store}"));
                self = self.toml(store, &format!("store = 'postgres://sluice@{DATABASE}/{store}'"));
            }
        }
        let scratch = open_folder();
        let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
        let shell = shell.with("PATH", shell.run("sluice link bin >/dev/null; echo $PWD/bin:$PATH"));
        let files = self.files(&network);
        let hosts = Hosts { running: Vec::new(), plan, files, shell, postgres, network, _scratch: scratch };
        hosts.write_files();
        self.hand_out_keys(&hosts);
        hosts
    }

    /// The daemons, in the order in which they start.
    fn plan(&self) -> Vec<(&'static str, Program)> {
        let controllers = self.controllers.iter().map(|host| (*host, Program::Ctld));
        let agents = self.nodes.iter().chain(&self.logins).map(|host| (*host, Program::Noded));
        [(self.accounting, Program::Dbd)].into_iter().chain(controllers).chain(agents).collect()
    }

    fn files(&self, network: &Network) -> Files {
        let mut text = format!("{SLURM_CONF}AccountingStorageHost={}\n", self.accounting);
        for host in &self.controllers {
            text += &format!("SlurmctldHost={host}({})\n", network.address(host));
        }
        for host in &self.nodes {
            text += &format!("NodeName={host} NodeAddr={}\n", network.address(host));
        }
        let mut files = Files::new(&(text + "PartitionName=main Nodes=ALL Default=YES"), "");
        self.lines.iter().for_each(|line| files.set(line));
        let tables = self.tables.iter().map(|(table, lines)| format!("[{table}]\n{lines}"));
        files.add("sluice.toml", &tables.collect::<String>());
        self.others.iter().for_each(|(name, text)| files.add(name, text));
        files
    }

    /// The first controller keeps every key, and each other host gets only its own.
    fn hand_out_keys(&self, hosts: &Hosts) {
        let head = self.controllers[0];
        let logins: String = self.logins.iter().map(|host| format!(" --login {host}")).collect();
        let mut script = format!("sluice init{logins}");
        for host in hosts.configured().into_iter().filter(|host| *host != head) {
            script += &format!("; mkdir {host}/keys; cp -p {head}/keys/{{ca.crt,*-{host}.pem}} {host}/keys");
        }
        hosts.on(head).run(&script);
    }
}
