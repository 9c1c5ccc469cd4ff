//! Nodes that are started on demand. The programs note their orders, and the test plays the cloud that obeys them.

use sluice_tests::hosts::{HostsSetup, Program};
use sluice_tests::{Cluster, Hosts, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        the_cheapest_node_is_started_used_stopped_and_paid_for,
        a_node_that_never_comes_up_sends_its_job_back_to_the_queue,
        a_heterogeneous_job_waits_as_one,
        an_administrator_starts_and_stops_nodes,
        sluice_up_plays_the_cloud_and_runs_none_of_the_sites_programs,
    ]
}

const STATES: &str = "sinfo -hN -o '%N %t' | uniq | xargs";
const ORDERS: &str = "touch head/orders; cat head/orders | xargs";
const PROGRAMS: [(&str, &str); 3] =
    [("ResumeProgram", "resume"), ("SuspendProgram", "suspend"), ("ResumeFailProgram", "fail")];

fn script(name: &str) -> String {
    format!(
        "#!/bin/sh\n[ -z \"$SLURM_RESUME_FILE\" ] || cp $SLURM_RESUME_FILE {{etc}}/jobs.json\necho {name} $1 >>{{etc}}/orders\n"
    )
}

/// `n1` is the site's own. `c1` costs 2.00 a second, and `c2` half of that.
fn cloud() -> HostsSetup {
    let setup = Hosts::setup()
        .nodes(&["n1", "c1", "c2"])
        .conf("NodeName=c1 State=CLOUD")
        .conf("NodeName=c2 State=CLOUD");
    let setup = setup
        .conf("SuspendTimeout=1")
        .conf("SuspendExcNodes=n1")
        .toml("cloud", "prices = ['c1=7200', 'c2 = 3600']");
    PROGRAMS.into_iter().fold(setup, |setup, (key, name)| {
        setup.conf(&format!("{key}={{etc}}/{name}")).file(name, &script(name))
    })
}

fn start(setup: HostsSetup) -> Hosts {
    let mut hosts = setup.build();
    for (host, program) in [("head", Program::Dbd), ("head", Program::Ctld), ("n1", Program::Noded)] {
        hosts.start(host, program);
    }
    hosts.on("head").await_output(STATES, "c1 idle~ c2 idle~ n1 idle");
    hosts
}

fn the_cheapest_node_is_started_used_stopped_and_paid_for() {
    let mut hosts = start(cloud().conf("SuspendTime=3").conf("ResumeTimeout=600"));
    let head = hosts.on("head");
    head.await_state(head.submit("--gres=gpu:2 --wrap 'exec sleep 600'"), "RUNNING");
    assert_eq!(head.run(ORDERS), "");

    let job = head.submit("--gres=gpu:2 --wrap 'srun printenv SLURMD_NODENAME'");
    head.await_output(ORDERS, "resume c2");
    assert!(head.run("cat head/jobs.json").contains(&format!("\"job_id\":{job},")));
    hosts.crash("head", Program::Ctld);
    head.await_output(STATES, "c1 idle~ c2 mix# n1 mix");
    assert_eq!(head.run("squeue -h -t CF -o '%i %T %N'"), format!("{job} CONFIGURING c2"));
    head.run("sleep 2");
    let booted: u64 = head.run("date +%s").parse().unwrap();
    hosts.start("c2", Program::Noded);
    assert_eq!(head.await_file(&format!("slurm-{job}.out")), "c2");
    head.await_output(&format!("sacct -nXPD -j {job} -o State"), "COMPLETED");
    let started = head.run(&format!("SLURM_TIME_FORMAT=%s sacct -nXP -j {job} -o Start"));
    assert!(started.parse::<u64>().unwrap() >= booted);

    head.await_output(ORDERS, "resume c2 suspend c2");
    hosts.kill("c2", Program::Noded);
    head.await_output("sinfo -hN -n c2 -o %t | grep -c '[~%]'", "1");
    // An agent that outlives SuspendTimeout registers again, and is stopped again.
    head.await_output(STATES, "c1 idle~ c2 idle~ n1 mix");
    let report = "sluice report cloud -S now-1hour --format csv | sed -n 2p | tr -d '\\r'";
    let line = head.run(report);
    let [nodes, price, seconds, _, amount] = line.split(',').collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    assert_eq!((nodes, price, amount), ("c2", "3600.00", &*format!("{seconds}.00")));
    assert!(seconds.parse::<u32>().unwrap() >= 5, "{line}");

    // The next machine of that name is no reboot of the last.
    head.run("rm -r c2/spool");
    let again = head.submit("-w c2 --wrap true");
    head.await_state(again, "CONFIGURING");
    hosts.start("c2", Program::Noded);
    head.await_output(&format!("sacct -nXPD -j {again} -o State"), "COMPLETED");
}

fn a_node_that_never_comes_up_sends_its_job_back_to_the_queue() {
    let setup = cloud().conf("SuspendTime=600").conf("ResumeTimeout=2");
    let mut hosts = start(setup.conf("PartitionName=patient Nodes=c1 ResumeTimeout=600"));
    let head = hosts.on("head");
    let job = head.submit("-N2 --no-requeue --wrap 'echo $SLURM_JOB_NODELIST'");
    head.await_output(ORDERS.replace("xargs", "sort | xargs").as_str(), "fail c2 resume c1 resume c2");
    assert_eq!(head.run("sinfo -hN -p main -n c2 -o '%t %E'"), "down~ ResumeTimeout reached");
    hosts.start("c1", Program::Noded);
    assert_eq!(head.await_file(&format!("slurm-{job}.out")), "c1,n1");
    head.await_output(
        &format!("sacct -nXPD -j {job} -o State,FailedNode | xargs"),
        "NODE_FAIL|c2 COMPLETED|",
    );

    head.run("scontrol update NodeName=c2 State=RESUME");
    head.refused("srun -w c2 true", "NODE_FAIL before it could be used");
}

fn a_heterogeneous_job_waits_as_one() {
    let mut hosts = start(cloud().conf("SuspendTime=600").conf("ResumeTimeout=600"));
    let head = hosts.on("head");
    let job = head
        .submit("-w n1 : -N2 -w c1,c2 --wrap 'srun --het-group=1 printenv SLURMD_NODENAME | sort | xargs'");
    assert_eq!(head.run("squeue -h -o %t | xargs"), "CF CF");
    hosts.start("c1", Program::Noded);
    hosts.start("c2", Program::Noded);
    assert_eq!(head.await_file(&format!("slurm-{job}.out")), "c1 c2");
}

fn an_administrator_starts_and_stops_nodes() {
    let mut hosts = start(
        cloud()
            .conf("SuspendTime=600")
            .conf("ResumeTimeout=600")
            .conf("ResumeRate=1")
            .conf("NodeName=c1 State=CLOUD NodeAddr=nowhere.invalid"),
    );
    let head = hosts.on("head");
    head.run("scontrol power up 'c[1-2]'");
    head.await_output(ORDERS, "resume c1");
    let cancelled = head.submit("-w c2 --wrap true");
    head.run(&format!("scancel {cancelled}"));
    assert_eq!(head.run("squeue -h"), "");

    head.run(&format!("scontrol update NodeName=c1 NodeAddr={}", hosts.network.address("c1")));
    hosts.start("c1", Program::Noded);
    assert_eq!(head.run("srun -Q -w c1 printenv SLURMD_NODENAME"), "c1");
    let job = head.submit("-w c1 --no-requeue --wrap 'echo started; exec sleep 600'");
    head.await_file(&format!("slurm-{job}.out"));
    head.run("scontrol power down asap c1");
    assert_eq!(head.run(STATES), "c1 drng! c2 idle# n1 idle");
    head.run("scontrol update NodeName=c1 State=POWER_DOWN_FORCE");
    head.await_output(ORDERS, "resume c1 suspend c1");
    hosts.kill("c1", Program::Noded);
    head.await_output(&format!("sacct -nXP -j {job} -o State"), "NODE_FAIL");
    head.refused("scontrol power sideways c1", "power up NODES");
}

fn sluice_up_plays_the_cloud_and_runs_none_of_the_sites_programs() {
    let setup = Cluster::setup()
        .conf("NodeName=n2 State=CLOUD")
        .conf("SuspendTime=2")
        .conf("SuspendTimeout=1")
        .conf("SuspendExcNodes=n[1-2]:1");
    let cluster = PROGRAMS
        .into_iter()
        .fold(setup, |setup, (key, name)| {
            setup.conf(&format!("{key}={{etc}}/{name}")).file(name, &script(name))
        })
        .start();
    assert_eq!(cluster.run(STATES), "n1 idle n2 idle~");
    assert_eq!(cluster.run("srun -Q -N2 printenv SLURMD_NODENAME | sort | xargs"), "n1 n2");
    cluster.await_output("sinfo -hN -o %t | sort | xargs", "idle idle~");
    assert!(!cluster.etc("orders").exists());
}
