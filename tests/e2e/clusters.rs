//! Two clusters that share a dbd: `test`, under `sluice up`, and `west`, whose daemons the test runs itself.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use sluice_tests::{ALICE, BOB, Cluster, Test, need_program, program, tests};

pub fn tests() -> Vec<Test> {
    tests![
        commands_reach_the_cluster_that_they_name,
        users_are_themselves_on_the_other_cluster,
        the_web_api_lists_the_clusters_and_reaches_each,
    ]
}

const WEST_CONF: &str = "\
ClusterName=west
SlurmctldHost=localhost
AccountingStorageType=accounting_storage/slurmdbd
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
DefMemPerCPU=100
NodeName=w1 CPUs=32 RealMemory=64000
PartitionName=far Nodes=ALL Default=YES
";

struct West(Vec<Child>);

impl Drop for West {
    fn drop(&mut self) {
        for daemon in self.0.iter_mut().rev() {
            _ = kill(Pid::from_raw(daemon.id().cast_signed()), Signal::SIGTERM);
            _ = daemon.wait();
        }
    }
}

/// Jobs outlive their agent, so those on `west` must end by themselves.
fn start() -> (Cluster, West) {
    let home = Cluster::start();
    let folder = home.path("west");
    home.run(&format!(
        "mkdir west; mkdir -m700 west/keys; cp -p {}/ca.* west/keys",
        home.state("keys").display()
    ));
    fs::write(folder.join("slurm.conf"), WEST_CONF).unwrap();
    fs::write(folder.join("sluice.toml"), "[tls]\nkeys = 'keys'\n").unwrap();
    let shell = home.with("SLURM_CONF", folder.join("slurm.conf"));
    shell.run("sluice init");

    let arguments = fs::read_to_string(format!("/proc/{}/cmdline", home.pid("dbd"))).unwrap();
    let accounting = arguments.split('\0').find(|word| word.starts_with("--accounting-address=")).unwrap();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let controller = format!("--controller-address={}", listeners[0].local_addr().unwrap());
    let mut west = West(Vec::new());
    for ((name, node), listener) in [("ctld", None), ("noded", Some("--node=w1"))].into_iter().zip(listeners)
    {
        let mut daemon = shell.command(program(name));
        daemon.args(node).args(["--listen-on-stdin", &controller, accounting, "--state"]).arg(&folder);
        let log = File::create(home.state(&format!("log/west-{name}.log"))).unwrap();
        west.0.push(daemon.stdin(OwnedFd::from(listener)).stderr(log).spawn().unwrap());
    }
    home.await_output("sinfo -M west -h -o '%N %t'", "w1 idle");
    (home, west)
}

fn commands_reach_the_cluster_that_they_name() {
    let (home, _west) = start();
    assert_eq!(
        home.run("sinfo -M all -o %N"),
        "CLUSTER: test\nNODELIST\nn[1-2]\n\nCLUSTER: west\nNODELIST\nw1"
    );
    assert_eq!(home.run("sbatch -H -J near --wrap true"), "Submitted batch job 1");
    assert_eq!(home.run("sbatch -M west -H -J far --wrap true"), "Submitted batch job 1 on cluster west");
    assert_eq!(home.run("squeue -M west,test -h -o '%j %P' | xargs"), "far far near main");
    assert_eq!(home.run("SLURM_CLUSTERS=west squeue -h -o %j"), "far");
    home.run("scancel -M west 1");
    assert_eq!(home.run("squeue -M all -h -o %j"), "near");

    // Only `west` has a node that large.
    let job = "-c 32 -J wide -o wide.out --wrap 'echo $SLURM_CLUSTER_NAME $(srun printenv SLURMD_NODENAME)'";
    assert_eq!(home.run(&format!("sbatch --parsable -M test,west {job}")), "2;west");
    assert_eq!(home.await_file("wide.out"), "west w1");
    assert_eq!(home.run("srun -M west -J step printenv SLURMD_NODENAME"), "w1");
    let history = |option| {
        format!("sacct {option} -j 1,2,3 -nXP -o Cluster,JobName,State | cut -d' ' -f1 | sort | xargs")
    };
    let (near, far) = ("test|near|PENDING", "west|far|CANCELLED west|step|COMPLETED west|wide|COMPLETED");
    home.await_output(&history("-M all"), &format!("{near} {far}"));
    assert_eq!([home.run(&history("")), home.run(&history("-M west"))], [near, far]);

    for command in ["sinfo -M east", "squeue -M west,east", "scancel -M east 1", "sbatch -M east --wrap true"]
    {
        home.refused(command, "No cluster 'east' known: there are test, west");
    }
    assert_eq!(home.run("squeue -h -o %j"), "near");
}

fn users_are_themselves_on_the_other_cluster() {
    let (home, _west) = start();
    let (alice, bob) = (home.as_user(ALICE), home.as_user(BOB));
    alice.run("sbatch -M west -H -o who.out --wrap 'id -un'");
    bob.refused("scancel -M west 1", "Access/permission denied");
    bob.refused("scontrol -M west update NodeName=w1 State=DRAIN Reason=none", "only an administrator");
    alice.run("scontrol -M west release 1");
    assert_eq!(alice.await_file("who.out"), ALICE);
    home.await_output("sacct -M west -anXP -o User,State", &format!("{ALICE}|COMPLETED"));
}

fn the_web_api_lists_the_clusters_and_reaches_each() {
    need_program("curl");
    let (home, _west) = start();
    let token = home.run("scontrol token | cut -d= -f2");
    let shell = home.with("URL", home.run("sluice web link | cut -d/ -f1-3")).with("TOKEN", token);
    let call = |request: &str| -> Value {
        let headers = "-H \"X-SLURM-USER-TOKEN: $TOKEN\" -H 'Content-Type: application/json'";
        serde_json::from_str(&shell.run(&format!("curl -sS {headers} $URL/{request}"))).unwrap()
    };
    let session = call("sluice/v1/session");
    assert_eq!((&session["cluster"], &session["clusters"]), (&json!("test"), &json!(["test", "west"])));
    assert_eq!(call("sluice/v1/cluster?cluster=west")["nodes"][0]["name"], "w1");
    assert_eq!(call("sluice/v1/cluster")["nodes"][0]["name"], "n1");

    home.submit("-H -J near --wrap true");
    let job = json!({ "job": {
        "name": "far", "hold": true, "script": "#!/bin/sh\ntrue", "environment": ["PATH=/bin"],
        "current_working_directory": home.path(""),
    } });
    let submitted = call(&format!("slurm/v0.0.45/job/submit?cluster=west -d '{job}'"));
    assert_eq!(submitted["job_id"], 1, "{submitted}");
    for (query, name) in [("", "near"), ("?cluster=test", "near"), ("?cluster=west", "far")] {
        for route in ["slurm/v0.0.45/job/1", "sluice/v1/jobs"] {
            assert_eq!(call(&format!("{route}{query}"))["jobs"][0]["name"], name, "{route}{query}");
        }
    }
    call("slurm/v0.0.45/job/1?cluster=west -X DELETE");
    assert_eq!(home.run("squeue -M all -h -o %j"), "near");
    let refusal = call("slurm/v0.0.45/jobs?cluster=east");
    assert_eq!(refusal["errors"][0]["description"], "No cluster 'east' known: there are test, west");
}
