//! Jobs' profiles and diagnoses, from scripted GPUs and real processes.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;
use sluice_tests::{ALICE, BOB, Cluster, Dgx, Shell, Test, eventually, open_folder, program};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        each_pattern_of_the_gpus_gets_its_diagnosis_and_a_healthy_job_none,
        starved_gpus_are_put_down_to_cpus_storage_or_the_network,
        sacct_and_seff_give_what_was_measured_and_blanks_for_the_rest,
        a_profile_outlives_its_agent_and_waits_for_dbd,
        a_mig_instance_is_measured_by_its_counters_alone,
        private_data_hides_profiles_and_who_holds_a_gpu,
        the_demo_shows_every_pattern_on_pretend_load,
    ]
}

const HEALTHY: &str = "busy 95 sm 88 tensor 50 memory 70000 watts 600";
const STARVED: &str = "busy 30 memory 70000";
const SLEEP: &str = "--wrap 'exec sleep 600'";

/// Once the job's profile is as the test needs it.
pub fn profile(shell: &Shell, job: u32, is_ready: impl Fn(&Value) -> bool) -> Value {
    let read = || serde_json::from_str(&shell.attempt(&format!("sluice profile --json {job}")).stdout).ok();
    eventually("a profile", || read().filter(&is_ready))
}

pub fn seconds_of(profile: &Value) -> f64 {
    let node = &profile["nodes"][0];
    node["until_ms"]
        .as_f64()
        .zip(node["start_ms"].as_f64())
        .map_or(0.0, |(until, start)| (until - start) / 1000.0)
}

fn patterns(profile: &Value) -> Option<Vec<&str>> {
    profile["diagnosis"].as_array()?.iter().map(|finding| finding["pattern"].as_str()).collect()
}

/// Its evidence, once the job has that diagnosis and no other.
#[track_caller]
fn diagnosed(cluster: &Cluster, job: u32, pattern: &str) -> String {
    let found = profile(cluster, job, |profile| patterns(profile).is_some_and(|all| all == [pattern]));
    found["diagnosis"][0]["evidence"].as_str().unwrap().into()
}

fn each_pattern_of_the_gpus_gets_its_diagnosis_and_a_healthy_job_none() {
    let dgx = Dgx::new(&[]);
    dgx.script([0, 1, 2], HEALTHY);
    dgx.script([3], "busy 90 sm 45 memory 70000");
    dgx.script([4], "busy 100 stall_ms 1600 memory 70000");
    dgx.script([5], "busy 90 memory 6000");
    dgx.script([6], HEALTHY);
    let cluster = dgx.watched("").start();
    let [uneven, stalled, small, healthy, unused] =
        [4, 1, 1, 1, 1].map(|gpus| cluster.submit(&format!("--gres=gpu:{gpus} -J '<i>x' {SLEEP}")));
    assert_eq!(
        diagnosed(&cluster, uneven, "straggling-rank"),
        "n1:3 was 45% active, and the other 3 about 88%."
    );
    assert!(diagnosed(&cluster, stalled, "data-loading-stalls").contains("fell idle"));
    assert_eq!(
        diagnosed(&cluster, small, "gpu-memory-underused"),
        "No GPU held more than 5.9 GiB of its 79.6 GiB (7%)."
    );
    assert_eq!(diagnosed(&cluster, unused, "gpus-never-used"), "1 of 1 never reached 5% busy: n1:7.");
    let found = profile(&cluster, healthy, |profile| patterns(profile).is_some());
    assert_eq!(patterns(&found).unwrap(), [""; 0]);
    let series = &found["nodes"][0]["gpus"][0]["series"];
    let means = ["gpu_busy_percent", "tensor_active_percent", "nvlink_bytes_per_second"]
        .map(|name| series[name]["mean"].as_f64().unwrap().round());
    assert_eq!(means, [95.0, 50.0, 19_000.0 * 1_048_576.0]);
    // With other jobs on the node, the network's bytes are nobody's in particular.
    assert!(found["nodes"][0]["series"]["network_in_bytes_per_second"].is_null());

    let text = cluster.run(&format!("sluice profile {uneven}"));
    assert!(
        ["One rank straggles", "n1:3", "████", "Tensor cores"].iter().all(|words| text.contains(words)),
        "{text}"
    );
    let page = cluster.run(&format!("sluice profile {uneven} --html -"));
    assert!(
        page.contains("<svg")
            && page.contains("&lt;i&gt;x")
            && !page.contains("<i>")
            && !page.contains("src=")
    );
    let top: Value = serde_json::from_str(&cluster.run("sluice top --json")).unwrap();
    assert_eq!((&top["total"]["held"], top["jobs"].as_array().unwrap().len()), (&8.into(), 5));
    assert!(top["nodes"][0]["gpus"].as_str().unwrap().ends_with("██▁"), "{top}");
}

fn starved_gpus_are_put_down_to_cpus_storage_or_the_network() {
    let dgx = Dgx::new(&["NO_COUNTERS"]);
    dgx.script(0..8, STARVED);
    let port = dgx.root().join("sys/class/infiniband/mlx5_0/ports/1");
    fs::create_dir_all(port.join("counters")).unwrap();
    for (name, text) in [
        ("state", "4: ACTIVE"),
        ("rate", "400 Gb/sec (4X NDR)"),
        ("counters/port_rcv_data", "0"),
        ("counters/port_xmit_data", "0"),
    ] {
        fs::write(port.join(name), text).unwrap();
    }
    let cluster = dgx.watched("").start();
    let run = |script: &str, has_it: &dyn Fn(&Value) -> bool| {
        let job = cluster.submit(&format!("--gres=gpu:1 -c1 --wrap '{script}'"));
        let found = profile(&cluster, job, |profile| patterns(profile).is_some() && has_it(profile));
        cluster.run(&format!("scancel {job}"));
        cluster.await_state(job, "CANCELLED");
        found
    };
    // Words of four bytes, at 45 GB/s.
    let send = "t=$(date +%s%N); while sleep 0.05; do echo $((($(date +%s%N) - t) / 4 * 45)) >new; mv new port_xmit_data; done";
    let is = |profile: &Value, pattern| patterns(profile).unwrap().contains(&pattern);
    let found = run(&format!("cd {}/counters; {send}", port.display()), &|own| is(own, "network-bound"));
    assert!(
        found["diagnosis"][0]["evidence"].as_str().unwrap().contains("the network of n1 carried"),
        "{found}"
    );
    // How much CPU and disk a job gets depends on the machine, so the finding must follow what was measured.
    let mean =
        |profile: &Value, name: &str| profile["nodes"][0]["series"][name]["mean"].as_f64().unwrap_or(0.0);
    let found = run("while :; do :; done & while :; do :; done", &|own| mean(own, "cpus_busy") > 0.1);
    assert_eq!(is(&found, "cpu-bound"), mean(&found, "cpus_busy") >= 0.85, "{found}");
    let file = dgx.root().join("data");
    let write = format!(
        "while :; do dd if=/dev/zero of={} bs=4M count=16 oflag=dsync 2>/dev/null; done",
        file.display()
    );
    let found = run(&write, &|own| mean(own, "disk_write_bytes_per_second") > 1e6);
    let traffic = mean(&found, "disk_write_bytes_per_second") + mean(&found, "disk_read_bytes_per_second");
    let is_slowed = mean(&found, "disk_wait_percent") >= 30.0 || traffic >= f64::from(200 << 20);
    assert_eq!(is(&found, "io-bound"), is_slowed, "{found}");
}

fn sacct_and_seff_give_what_was_measured_and_blanks_for_the_rest() {
    let dgx = Dgx::new(&[]);
    dgx.script([0], "busy 80 memory 1024 watts 500");
    dgx.script([1], "busy 40 memory 3072 watts 300");
    let cluster = dgx.watched("").conf("JobAcctGatherType=jobacct_gather/linux").start();
    let job = cluster
        .submit("--gres=gpu:2 --wrap 'srun --gres=gpu:1 sh -c \"until [ -e end ]; do sleep 0.1; done\"'");
    profile(&cluster, job, |profile| seconds_of(profile) > 3.0);
    cluster.run("touch end");
    let found = profile(&cluster, job, |profile| profile["nodes"][0]["is_final"] == true);
    cluster.await_output(
        &format!("sacct -nP -j {job} -o JobID,State,GPUFrac"),
        "1|COMPLETED|0.60\n1.batch|COMPLETED|0.60\n1.0|COMPLETED|0.80",
    );
    let usage = cluster.run(&format!("sacct -nP -j {job} -o TRESUsageInAve | grep -o 'gres/[^,]*' | xargs"));
    assert_eq!(usage, "gres/gpumem=4G gres/gpuutil=120 gres/gpumem=1G gres/gpuutil=80");
    let joules: f64 = cluster.run(&format!("sacct -nXP -j {job} -o ConsumedEnergyRaw")).parse().unwrap();
    let points = found["nodes"][0]["gpus"][0]["series"]["power_watts"]["points"].as_array().unwrap().len();
    assert!(
        points >= 10 && joules > 400.0 * seconds_of(&found) && joules < 820.0 * seconds_of(&found),
        "{joules} {found}"
    );
    let seff = cluster.run(&format!("seff {job}"));
    for words in [
        "State: COMPLETED (exit code 0)",
        "CPU Efficiency: ",
        "Memory Utilized: ",
        "GPU Efficiency: 60.00% of",
    ] {
        assert!(seff.contains(words), "{seff}");
    }
    let plain = cluster.submit("--wait --wrap 'sleep 0.5'");
    assert_eq!(cluster.run(&format!("sacct -nXP -j {plain} -o GPUFrac,ConsumedEnergyRaw")), "|");
    assert!(!cluster.run(&format!("seff {plain}")).contains("GPU"));
    cluster.refused("seff 99", "Job not found");
    cluster.refused(&format!("sluice profile {}", cluster.submit("--hold --wrap true")), "job");
}

fn a_profile_outlives_its_agent_and_waits_for_dbd() {
    let dgx = Dgx::new(&[]);
    dgx.script([0], "busy 100");
    let cluster = dgx.watched("").start();
    let job = cluster.submit(&format!("--gres=gpu:1 {SLEEP}"));
    let before = seconds_of(&profile(&cluster, job, |profile| seconds_of(profile) > 1.0));
    cluster.signal("noded-n1", Signal::SIGSTOP);
    dgx.script([0], "busy 10");
    cluster.crash("noded-n1");
    let busy = |profile: &Value| profile["nodes"][0]["gpus"][0]["series"]["gpu_busy_percent"].clone();
    profile(&cluster, job, |profile| busy(profile)["mean"].as_f64() < Some(90.0));
    cluster.signal("dbd", Signal::SIGSTOP);
    cluster.run(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    cluster.crash("noded-n1");
    cluster.crash("dbd");
    let found = profile(&cluster, job, |profile| profile["nodes"][0]["is_final"] == true);
    assert!(busy(&found)["peak"] == 100.0 && seconds_of(&found) > before, "{found}");
    cluster.await_output(&format!("ls {}", cluster.state("spool/n1/profiles").display()), "");
}

fn a_mig_instance_is_measured_by_its_counters_alone() {
    let dgx = Dgx::new(&["MIG"]);
    dgx.script([7], "busy 70 tensor 20 memory 30000");
    let cluster = dgx.watched("").conf("NodeName=n1 Gres=gpu:h100:7,gpu:3g.40gb:1,gpu:1g.10gb:2").start();
    let job = cluster.submit(&format!("--gres=gpu:3g.40gb:1 {SLEEP}"));
    let gpu = profile(&cluster, job, |profile| seconds_of(profile) > 1.0)["nodes"][0]["gpus"][0].clone();
    assert_eq!(
        [&gpu["series"]["tensor_active_percent"]["peak"], &gpu["memory_mb"]],
        [&Value::from(20.0), &40_448.into()]
    );
    assert!(gpu["series"]["power_watts"].is_null() && gpu["series"]["nvlink_bytes_per_second"].is_null());
    assert_eq!(cluster.run(&format!("sacct -nXP -j {job} -o GPUFrac,ConsumedEnergyRaw")), "0.70|");
}

fn private_data_hides_profiles_and_who_holds_a_gpu() {
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched("").conf("PrivateData=jobs").start();
    let (alice, bob) = (cluster.as_user(ALICE), cluster.as_user(BOB));
    let job = alice.submit(&format!("--gres=gpu:1 {SLEEP}"));
    profile(&alice, job, |profile| seconds_of(profile) > 0.0);
    bob.refused(&format!("sluice profile {job}"), "no job");
    assert_eq!(bob.run("sluice gpus | awk 'NR == 2 { print $3 }'"), "(private)");
    assert!(!bob.run("sluice top; sluice gpus --json; sluice report --by job").contains(ALICE));
}

fn the_demo_shows_every_pattern_on_pretend_load() {
    let folder = open_folder();
    let script = r#"pretend-load >/dev/null
        shows() { until "${@:2}" | grep -q "$1"; do sleep 0.5; done; }
        shows 'Nothing held' sluice profile 1; shows 'straggles' sluice profile 2; shows 'Network-bound' sluice profile 3
        shows 'Stalled on data' sluice profile 4; shows 'CPU-bound' sluice profile 5; shows 'I/O-bound' sluice profile 6
        shows 'memory underused' sluice profile 7; shows 'never used' sluice profile 8
        shows 'failed *XID 48' sluice gpus; shows '3g.40gb *10 ' sluice gpus; shows on-a-mig-slice sluice top
        shows forgotten-notebook sluice report waste; shows '3/7' sluice report bill; echo shown"#;
    fs::write(folder.path().join("tour"), script).unwrap();
    let mut up = Shell::new(folder.path(), &program("")).command("timeout");
    let output =
        up.args(["150", "sluice", "up", "-q", "--demo", "--", "bash", "-ex", "tour"]).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        output.stdout,
        b"shown\n",
        "{}",
        &log[log.floor_char_boundary(log.len().saturating_sub(600))..]
    );
}
