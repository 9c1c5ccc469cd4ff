//! Faults of single GPUs, scripted in the NVML stand-in, and the checks and drains of administrators.

use nix::sys::signal::Signal;
use sluice_tests::{ALICE, Cluster, Dgx, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        an_ecc_error_moves_its_job_while_the_other_seven_keep_theirs,
        each_kind_of_fault_takes_out_what_it_must_and_no_more,
        a_job_that_the_fault_crashed_first_is_requeued_too,
        a_fault_while_the_daemons_are_away_is_not_lost,
        no_job_starts_on_a_gpu_that_failed_while_the_controller_was_away,
        a_job_that_keeps_breaking_gpus_is_held,
        a_contained_error_restarts_only_the_job_of_its_mig_instance,
        a_gpu_drained_by_hand_stays_so_through_restarts,
        the_health_check_runs_first_and_then_in_the_states_named,
    ]
}

const UNHEALTHY: &str = "sluice gpus --unhealthy | awk 'NR > 1 { print $1 }' | xargs";
/// Says which GPUs it has, in a file for each attempt.
const HOLD: &str =
    "--wrap 'echo $SLURM_JOB_GPUS >gpus-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}; exec sleep 600'";

fn hold(cluster: &Cluster, options: &str) -> u32 {
    let job = cluster.submit(&format!("{options} {HOLD}"));
    cluster.await_file(&format!("gpus-{job}-0"));
    job
}

fn runs(job: u32) -> String {
    format!("sacct -nXPD -j {job} -o State,SystemComment")
}

fn an_ecc_error_moves_its_job_while_the_other_seven_keep_theirs() {
    let dgx = Dgx::new(&["SHUFFLED"]);
    let gres = "NodeName=n1 AutoDetect=nvml\nNodeName=n2 Name=gpu Type=h100 Count=8\n";
    let cluster = dgx.watched("").conf("NodeName=n2 Weight=9").file("gres.conf", gres).start();
    let jobs = [(); 8].map(|()| hold(&cluster, "--gres=gpu:1"));
    let victim =
        jobs[jobs.iter().position(|job| cluster.await_file(&format!("gpus-{job}-0")) == "3").unwrap()];
    dgx.script([3], "ecc 1");
    cluster.await_file(&format!("gpus-{victim}-1"));
    assert_eq!(cluster.run(&format!("squeue -h -j {victim} -o %N")), "n2");
    let cause = "GPU n1:3 failed: 1 uncorrectable ECC error";
    cluster.await_output(&runs(victim), &format!("NODE_FAIL|{cause}\nRUNNING|"));
    assert!(cluster.await_file(&format!("slurm-{victim}.out")).contains(&format!("RESTARTED: {cause}")));
    assert_eq!(cluster.run("squeue -h -w n1 -t R -O RestartCnt | xargs"), "0 0 0 0 0 0 0");
    assert_eq!(cluster.run("sinfo -h -n n1 -o %t"), "mix");
    let line = cluster.run("sluice gpus n1 | grep n1:3 | xargs");
    assert!(line.ends_with("failed 1 uncorrectable ECC error"), "{line}");

    // A job that needs all eight waits, and is not refused. The same count of errors is no new fault.
    cluster.run("scancel --me");
    let (whole, rest) =
        (cluster.submit(&format!("-w n1 --gres=gpu:8 {HOLD}")), hold(&cluster, "-w n1 --exclusive"));
    assert_eq!(cluster.await_file(&format!("gpus-{rest}-0")), "0,1,2,4,5,6,7");
    assert!(cluster.run(&format!("sluice why {whole}")).contains("GPUs that are out of service"));
    cluster.run(&format!("scancel {rest}; sluice gpus resume n1:3"));
    cluster.await_file(&format!("gpus-{whole}-0"));
    assert_eq!(cluster.run(UNHEALTHY), "");
}

fn each_kind_of_fault_takes_out_what_it_must_and_no_more() {
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched("").start();
    let jobs = [(); 8].map(|()| hold(&cluster, "--gres=gpu:1 --no-requeue"));
    let ends = |gpu: usize, cause: &str| {
        cluster.await_output(&runs(jobs[gpu]), &format!("NODE_FAIL|GPU n1:{gpu} failed: {cause}"))
    };
    [13, 31, 43, 63].into_iter().for_each(|xid| dgx.raise_xid(0, xid, None));
    dgx.raise_xid(1, 94, None);
    ends(1, "XID 94 (contained ECC error)");
    assert_eq!(cluster.run(UNHEALTHY), "");
    dgx.raise_xid(2, 119, None);
    ends(2, "XID 119 (GSP firmware error)");
    dgx.script([3], "links 16");
    ends(3, "2 of its 18 NVLinks went down");
    assert_eq!((cluster.run(UNHEALTHY), cluster.run("sinfo -h -o %t")), ("n1:2 n1:3".into(), "mix".into()));
    assert!(cluster.await_file(&format!("slurm-{}.out", jobs[3])).contains("GPU n1:3 failed: 2 of its 18"));
    dgx.script([4], "lost 1");
    ends(4, "it has vanished from the bus");
    assert_eq!(cluster.run("sinfo -h -o '%t %E'"), "drng GPU n1:4 failed: it has vanished from the bus");
    assert_eq!(cluster.run("squeue -h -t R -o %i | sort | xargs"), "1 6 7 8");
}

fn a_job_that_the_fault_crashed_first_is_requeued_too() {
    let dgx = Dgx::new(&[]);
    // No sample comes in time: only the look that follows a failure can find it.
    let toml = format!("{}[telemetry]\ninterval = 300\n", dgx.sluice_toml());
    let cluster = dgx.cluster().file("sluice.toml", &toml).start();
    let crash =
        format!("[ $SLURM_JOB_GPUS != 0 ] || {{ echo ecc 2 >{}/state/gpu0; exit 1; }}", dgx.root().display());
    let job = cluster.submit(&format!("--gres=gpu:1 --wrap '{crash}'"));
    cluster.await_output(&runs(job), "NODE_FAIL|GPU n1:0 failed: 2 uncorrectable ECC errors\nCOMPLETED|");
    let own_failure = cluster.submit("--gres=gpu:1 --wrap 'exit 1'");
    cluster.await_output(&runs(own_failure), "FAILED|");
}

fn a_fault_while_the_daemons_are_away_is_not_lost() {
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched("").start();
    let jobs = [(); 2].map(|()| hold(&cluster, "--gres=gpu:1"));
    cluster.signal("ctld", Signal::SIGSTOP);
    dgx.raise_xid(0, 48, None);
    cluster
        .await_output(&format!("grep -c 'XID 48' {}", cluster.state("spool/n1/gpu-health").display()), "1");
    cluster.signal("noded-n1", Signal::SIGSTOP);
    dgx.script([1], "ecc 1");
    cluster.crash("ctld");
    cluster.crash("noded-n1");
    cluster.await_output(UNHEALTHY, "n1:0 n1:1");
    for job in jobs {
        assert!(["2", "3"].contains(&&*cluster.await_file(&format!("gpus-{job}-1"))));
    }
}

fn a_contained_error_restarts_only_the_job_of_its_mig_instance() {
    let dgx = Dgx::new(&["MIG"]);
    let cluster = dgx.watched("").conf("NodeName=n1 Gres=gpu:h100:7,gpu:3g.40gb:1,gpu:1g.10gb:2").start();
    let [large, small] = ["3g.40gb", "1g.10gb"].map(|kind| hold(&cluster, &format!("--gres=gpu:{kind}:1")));
    dgx.raise_xid(7, 94, Some(2));
    cluster.await_file(&format!("gpus-{large}-1"));
    assert_eq!(cluster.run(&runs(small)), "RUNNING|");
    dgx.raise_xid(7, 95, Some(2));
    cluster.await_output(UNHEALTHY, "n1:7 n1:8 n1:9");
    [large, small].into_iter().for_each(|job| cluster.await_state(job, "PENDING"));
}

fn a_gpu_drained_by_hand_stays_so_through_restarts() {
    let mut cluster = Cluster::start();
    let holder = hold(&cluster, "-w n1 --gres=gpu:1");
    cluster.run("sluice gpus drain n1:0,3 'n[1-2]:7' --reason 'fan <b>noise'");
    assert_eq!(cluster.await_file(&format!("gpus-{}-0", hold(&cluster, "-w n1 --gres=gpu:5"))), "1,2,4,5,6");
    assert_eq!(cluster.run(&runs(holder)), "RUNNING|");
    cluster.run("scancel --me; scontrol reconfigure");
    cluster.stop();
    cluster.resume();
    assert_eq!(cluster.run(UNHEALTHY), "n1:0 n1:3 n1:7 n2:7");
    assert_eq!(cluster.run("sluice gpus n2 | tail -1 | xargs"), "n2:7 h100 drained fan <b>noise");
    for (words, refusal) in [
        ("drain n1:1 n1:8 --reason x", "n1 has no GPU 8"),
        ("drain n9:0 --reason x", "no node in service is named n9"),
        ("drain n1 --reason x", "write it like dgx01:3"),
        ("drain n1:1 --reason ' '", "a reason is needed"),
    ] {
        cluster.refused(&format!("sluice gpus {words}"), refusal);
    }
    cluster.run("sluice gpus resume n1:0-7");
    assert_eq!(cluster.run(UNHEALTHY), "n2:7");
    cluster.as_user(ALICE).refused("sluice gpus resume n2:7", "only an administrator");
}

fn the_health_check_runs_first_and_then_in_the_states_named() {
    let check = "#!/bin/sh\necho ran >>{etc}/ran-$SLURMD_NODENAME\n\
                 [ ! -e {etc}/broken ] || sluice gpus drain $SLURMD_NODENAME:2 --reason diag\n";
    let setup = Cluster::setup().file("check", check).conf("HealthCheckProgram={etc}/check");
    let cluster = setup.conf("HealthCheckInterval=1").conf("HealthCheckNodeState=MIXED").start();
    let count =
        |node: &str| cluster.run(&format!("wc -l <{}", cluster.etc(&format!("ran-{node}")).display()));
    assert_eq!([count("n1"), count("n2")], ["1", "1"]);
    std::fs::write(cluster.etc("broken"), "").unwrap();
    hold(&cluster, "-w n2");
    cluster.await_output(UNHEALTHY, "n2:2");
    assert_eq!(count("n1"), "1");
}

fn no_job_starts_on_a_gpu_that_failed_while_the_controller_was_away() {
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched("").start();
    cluster.signal("ctld", Signal::SIGSTOP);
    dgx.raise_xid(0, 48, None);
    cluster
        .await_output(&format!("grep -c 'XID 48' {}", cluster.state("spool/n1/gpu-health").display()), "1");
    cluster.signal("noded-n1", Signal::SIGSTOP);
    cluster.crash("ctld");
    let job = cluster.submit(&format!("--gres=gpu:1 --no-requeue {HOLD}"));
    cluster.signal("noded-n1", Signal::SIGCONT);
    assert_eq!(cluster.await_file(&format!("gpus-{job}-0")), "1");
    assert_eq!(cluster.run("scontrol show node n1 | grep -o 'GresDrain.*'"), "GresDrain=gpu:h100:1(IDX:0)");
    cluster.run("sluice gpus drain n1:0 --reason 'ticket 1'; sluice gpus drain n1:0 --reason 'ticket 2'");
    assert!(
        cluster.run("sluice gpus --unhealthy").ends_with("XID 48 (double-bit ECC error); drained: ticket 2")
    );
    let down =
        "sreport -nP -T gres/gpu -t seconds cluster Utilization start=now-1day end=now+1day format=Down";
    cluster.await_output(&format!("[ $({down}) -gt 0 ] && echo counted"), "counted");
}

fn a_job_that_keeps_breaking_gpus_is_held() {
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched("").start();
    let job = hold(&cluster, "--gres=gpu:1");
    for attempt in 0..3 {
        dgx.raise_xid(cluster.await_file(&format!("gpus-{job}-{attempt}")).parse().unwrap(), 119, None);
    }
    cluster.await_output("squeue -h -o '%t %r'", "PD JobHoldMaxRequeue");
    assert_eq!(cluster.run(UNHEALTHY).split(' ').count(), 3);
}
