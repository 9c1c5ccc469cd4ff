//! Who gets in at a node's port, tried with permits that the test signs itself.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use sluice_model::access::Role;
use sluice_model::allocation::NodeShare;
use sluice_model::ids::{AttemptId, JobId, StepId, StoreId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::link::{FileHeader, FromNode, TaskLaunch, ToNode};
use sluice_model::spec::ProcessContext;
use sluice_model::step::{Permit, Purpose, StepLayout, StepShare};
use sluice_model::time::Timestamp;
use sluice_rpc::keys::Credentials;
use sluice_rpc::link::{Dialer, Notary, StepKey};
use sluice_tests::{Cluster, Test, eventually, need_program};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_permit_is_good_for_its_own_cluster_job_user_and_node_only,
        a_permit_is_good_once_even_across_a_restart_of_the_agent,
        strangers_are_turned_away_and_hold_nobody_up,
        a_broadcast_outlives_the_agent_but_not_its_job,
    ]
}

/// A cluster in which job 1 holds one core of n1.
struct Site(Cluster);

impl Site {
    fn start() -> Self {
        let cluster = Cluster::start();
        cluster.run("salloc --no-shell -w n1; srun --jobid=1 true");
        Self(cluster)
    }

    fn address(&self) -> String {
        need_program("ss");
        self.0.run(&format!("ss -Hltnp | awk '/pid={},/ {{print $4}}'", self.0.pid("noded-n1")))
    }

    /// For step 1.7.
    fn dialer(&self, signer: &Cluster, change: impl FnOnce(&mut Permit)) -> Dialer {
        let identity = std::fs::read(self.0.state("spool/n1/identity.json")).unwrap();
        let store =
            serde_json::from_slice::<serde_json::Value>(&identity).unwrap()["store"].as_u64().unwrap();
        let share = NodeShare { node: "n1".into(), cpus: 1, tasks: 1, ..NodeShare::default() };
        let layout = StepLayout {
            attempt: AttemptId { job: JobId(1), number: 0 },
            step: StepId::Numbered(7),
            kind: Default::default(),
            shares: vec![StepShare { share, ranks: IndexSet::below(1), ..StepShare::default() }],
            cpus_per_task: 1,
            threads_per_core: None,
            distribution: Default::default(),
            ports: IndexSet::default(),
        };
        let key = StepKey::generate().unwrap();
        let mut permit = Permit {
            store: StoreId(store),
            purpose: Purpose::Launch,
            user: Uid(nix::unistd::geteuid().as_raw()),
            key: key.public(),
            expires: (SystemTime::now() + Duration::from_secs(3600)).into(),
            parts: vec![layout],
        };
        change(&mut permit);
        let keys = Credentials::load(&signer.state("keys"), Role::Controller, "localhost").unwrap();
        Dialer::new(key, Notary::new(&keys).ticket(&permit, Vec::new()).unwrap()).unwrap()
    }

    /// Asks for a task that adds a line to the file `ran`. The error is the node's reason.
    fn launch(&self, dialer: &Dialer) -> Result<(), String> {
        let mut link = dialer.open(TcpStream::connect(self.address()).unwrap(), 0).unwrap();
        let arguments = ["/bin/sh", "-c", "echo ran >>ran"].map(Into::into).into();
        link.send(&ToNode::Launch(Box::new(TaskLaunch {
            context: ProcessContext { arguments, ..ProcessContext::default() },
            work_dir: self.0.path("").display().to_string().into(),
            ..TaskLaunch::default()
        })));
        eventually("an answer", || match link.flush().and_then(|()| link.receive()) {
            Ok(mut messages) => match messages.pop()? {
                FromNode::Done => Some(Ok(())),
                FromNode::Failed(why) => Some(Err(why)),
                _ => None,
            },
            Err(error) => Some(Err(error.to_string())),
        })
    }
}

fn a_permit_is_good_for_its_own_cluster_job_user_and_node_only() {
    let site = Site::start();
    let refused = |signer: &Cluster, change: fn(&mut Permit), words: &str| {
        let why = site.launch(&site.dialer(signer, change)).unwrap_err();
        assert!(why.contains(words), "{why}");
    };
    refused(&Cluster::start(), |_| {}, "not from this cluster's controller");
    refused(&site.0, |permit| permit.store.0 ^= 1, "a controller that this node does not follow");
    refused(&site.0, |permit| permit.user.0 += 1, "job 1 is not a job of uid");
    refused(&site.0, |permit| permit.expires = Timestamp(1), "has expired");
    refused(&site.0, |permit| permit.parts[0].shares[0].share.node = "n2".into(), "not for node n1");
    refused(&site.0, |permit| permit.parts[0].shares[0].share.gpus = IndexSet::below(1), "more of this node");
    refused(&site.0, |permit| permit.purpose = Purpose::Attach, "step 1.7 is not running");
    assert!(!site.0.path("ran").exists());
    assert_eq!(site.launch(&site.dialer(&site.0, |_| {})), Ok(()));
}

fn a_permit_is_good_once_even_across_a_restart_of_the_agent() {
    let site = Site::start();
    let (dialer, address) = (site.dialer(&site.0, |_| {}), site.address());
    let spent = Err("step 1.7 has already been started or ended here".into());
    assert_eq!([site.launch(&dialer), site.launch(&dialer)], [Ok(()), spent.clone()]);
    site.0.crash("noded-n1");
    assert_eq!(site.launch(&dialer), spent);
    assert_eq!((site.0.run("cat ran"), site.address()), ("ran".into(), address));
}

fn strangers_are_turned_away_and_hold_nobody_up() {
    let site = Site::start();
    let address = site.address();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    let mut browser = TcpStream::connect(&address).unwrap();
    browser.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    browser.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("only the commands of a Sluice cluster"), "{answer}");
    let _silent: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert_eq!(site.0.run("srun --jobid=1 echo served"), "served");
}

fn a_broadcast_outlives_the_agent_but_not_its_job() {
    let site = Site::start();
    let dialer = site.dialer(&site.0, |permit| permit.purpose = Purpose::Broadcast);
    let mut link = dialer.open(TcpStream::connect(site.address()).unwrap(), 0).unwrap();
    let mut send = |name: &str| {
        let path = site.0.path(name).display().to_string();
        link.send(&ToNode::File(FileHeader { path, mode: 0o600, ..FileHeader::default() }));
        link.send(&ToNode::FileEnd);
        eventually("an answer", || {
            link.flush().and_then(|()| link.receive()).map(|mut all| all.pop()).transpose()
        })
    };
    assert_eq!(send("before").unwrap(), FromNode::FileWritten);
    site.0.crash("noded-n1");
    assert_eq!(send("after").unwrap(), FromNode::FileWritten);
    site.0.run("scancel 1");
    site.0.await_output("sinfo -hn n1 -o %T", "idle");
    assert!(send("late").is_err() && !site.0.path("late").exists());
}
