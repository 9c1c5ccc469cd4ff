//! GPUs found through the NVML stand-in, how jobs are told of them, and the hardware check.

use sluice_tests::{BOB, Cluster, Dgx, Shell, Test, need_root, open_folder, program, programs_for_anyone};

use crate::agent_confinement::confined;

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        unconfined_jobs_get_ordinals_and_not_minors,
        version_1_confines_a_job_to_its_gpus,
        version_2_confines_a_job_to_its_gpus,
        a_mig_job_opens_its_parent_and_its_own_capabilities,
        gpus_beyond_the_configured_count_are_denied_to_all,
        bridged_gpus_are_given_together,
        a_gpu_that_has_lost_its_switches_is_given_last,
        jobs_with_shards_are_confined_to_the_gpu_that_they_share,
        a_node_with_too_few_shards_is_drained,
        a_node_that_has_lost_a_gpu_is_drained,
        a_node_without_nvml_is_drained,
        a_device_file_that_is_missing_is_no_gpu,
        the_hardware_check_passes_on_sound_hardware,
        the_hardware_check_fails_if_a_job_sees_what_it_was_not_given,
        the_hardware_check_says_what_it_lacks,
        a_gpu_that_gres_conf_leaves_out_is_denied_to_all,
        a_node_whose_gpus_are_renumbered_beneath_a_job_takes_no_work,
        jobs_carry_on_while_nvml_hangs,
    ]
}

/// Starts a job that keeps its GPUs, and returns what it sees of them.
fn view(cluster: &Cluster, options: &str) -> String {
    let openable = cluster.etc("openable");
    let report = format!("echo \"$CUDA_VISIBLE_DEVICES|$SLURM_JOB_GPUS|$({})\"", openable.display());
    let job = cluster.submit(&format!("{options} --wrap '{report}; exec sleep 600'"));
    cluster.await_file(&format!("slurm-{job}.out"))
}

fn unconfined_jobs_get_ordinals_and_not_minors() {
    let dgx = Dgx::new(&["SHUFFLED"]);
    let cluster = dgx.cluster().conf("NodeName=n1 Gres=gpu:8").start();
    assert!(view(&cluster, "--gres=gpu:h100:2").starts_with("0,1|0,1|"));
    assert!(view(&cluster, "--gres=gpu:3").starts_with("2,3,4|2,3,4|"));
}

fn confines_a_job_to_its_gpus(plugin: &str) {
    let dgx = Dgx::new(&["SHUFFLED"]);
    let cluster = confined(dgx.cluster(), &format!("CgroupPlugin={plugin}\nConstrainDevices=yes\n")).start();
    assert_eq!(view(&cluster, "--gres=gpu:h100:2"), "0,1|0,1|nvidia2 nvidia3");
    assert_eq!(view(&cluster, "--gres=gpu:h100:3"), "0,1,2|2,3,4|nvidia0 nvidia1 nvidia7");
    assert_eq!(view(&cluster, ""), "||");
}

fn bridged_gpus_are_given_together() {
    let dgx = Dgx::new(&["SHUFFLED", "BRIDGED"]);
    let cluster = dgx.cluster().conf("NodeName=n1 Gres=gpu:8").start();
    assert!(view(&cluster, "--gpus=2").starts_with("0,2|"));
    assert!(view(&cluster, "--gpus=2").starts_with("1,3|"));
}

fn a_gpu_that_has_lost_its_switches_is_given_last() {
    let dgx = Dgx::new(&["UNLINKED=1"]);
    let cluster = dgx.cluster().conf("NodeName=n1 Gres=gpu:8").start();
    assert!(view(&cluster, "--gpus=7").starts_with("0,2,3,4,5,6,7|"));
}

fn jobs_with_shards_are_confined_to_the_gpu_that_they_share() {
    let dgx = Dgx::new(&["SHUFFLED"]);
    let setup = dgx.cluster().conf("GresTypes=gpu,shard").conf("NodeName=n1 Gres=gpu:8,shard:32");
    let cluster = confined(setup, "ConstrainDevices=yes\n").start();
    assert_eq!(view(&cluster, "--gres=gpu:1"), "0|0|nvidia3");
    assert_eq!(view(&cluster, "--gres=shard:3"), "0|1|nvidia2");
    assert_eq!(view(&cluster, "--gres=shard:1"), "0|1|nvidia2");
}

fn a_node_with_too_few_shards_is_drained() {
    let dgx = Dgx::new(&[]);
    let setup = dgx.cluster().conf("GresTypes=gpu,shard").conf("NodeName=n1 Gres=gpu:8,shard:32");
    let cluster = setup.file("gres.conf", "AutoDetect=nvml\nName=shard Count=16\n").start();
    let reason = cluster.run("sinfo -h -n n1 -o %E");
    assert!(reason.contains("gres/shard count reported lower than configured (16 < 32)"), "{reason}");
}

/// A host may have both versions, or either alone.
fn mounted(plugin: &'static str, filesystem: &str) -> &'static str {
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap();
    if !mounts.contains(&format!(" - {filesystem} ")) {
        sluice_tests::skip(format!("needs {plugin} mounted"));
    }
    plugin
}

fn version_1_confines_a_job_to_its_gpus() {
    confines_a_job_to_its_gpus(mounted("cgroup/v1", "cgroup"));
}

fn version_2_confines_a_job_to_its_gpus() {
    confines_a_job_to_its_gpus(mounted("cgroup/v2", "cgroup2"));
}

fn a_mig_job_opens_its_parent_and_its_own_capabilities() {
    let dgx = Dgx::new(&["SHUFFLED", "MIG"]);
    let setup = dgx.cluster().conf("NodeName=n1 Gres=gpu:h100:7,gpu:3g.40gb:1,gpu:1g.10gb:2");
    let cluster = confined(setup, "ConstrainDevices=yes\n").start();
    let uuid = |kind, number| format!("{kind}-00000000-0000-0000-0000-00000000000{number}");
    let seen =
        ["1g.10gb", "1g.10gb", "3g.40gb", "h100"].map(|kind| view(&cluster, &format!("--gpus={kind}:1")));
    let expected = [
        format!("{}|8|nvidia4 nvidia-cap90 nvidia-cap91", uuid("MIG", 9)),
        format!("{}|9|nvidia4 nvidia-cap70 nvidia-cap71", uuid("MIG", 7)),
        format!("{}|7|nvidia4 nvidia-cap20 nvidia-cap21", uuid("MIG", 2)),
        format!("{}|0|nvidia3", uuid("GPU", 0)),
    ];
    assert_eq!(seen, expected);
}

fn gpus_beyond_the_configured_count_are_denied_to_all() {
    let dgx = Dgx::new(&[]);
    let cluster =
        confined(dgx.cluster().conf("NodeName=n1 Gres=gpu:h100:2"), "ConstrainDevices=yes\n").start();
    assert_eq!(view(&cluster, "--gres=gpu:2"), "0,1|0,1|nvidia0 nvidia1");
    cluster.refused("sbatch --gres=gpu:3 --wrap true", "not available");
}

#[track_caller]
fn assert_drained(cluster: &Cluster, words: &[&str]) {
    let shown = cluster.run("scontrol show node n1");
    assert!(shown.contains("DRAIN") && words.iter().all(|word| shown.contains(word)), "{shown}");
}

fn a_node_that_has_lost_a_gpu_is_drained() {
    let dgx = Dgx::new(&["LOST=3"]);
    assert_drained(&dgx.cluster().start(), &["gpu", "7 < 8"]);
}

fn a_node_without_nvml_is_drained() {
    let setup = Cluster::setup().file("gres.conf", "AutoDetect=nvml\n");
    let cluster = setup.file("sluice.toml", "[gpu]\nnvml_library = \"{etc}/absent.so\"\n").start();
    assert_drained(&cluster, &["cannot load NVML", "absent.so"]);
}

/// A gres.conf that lists these minors.
fn files(dgx: &Dgx, minors: &str) -> String {
    format!("Name=gpu Type=h100 File={}/dev/nvidia[{minors}]\n", dgx.root().display())
}

fn a_device_file_that_is_missing_is_no_gpu() {
    let dgx = Dgx::new(&[]);
    assert_drained(&Cluster::setup().file("gres.conf", &files(&dgx, "2-9")).start(), &["6 < 8"]);
}

fn hardware_check(dgx: &Dgx) -> String {
    let (nvml, cuda, root) = (dgx.nvml(), dgx.cuda(), dgx.root());
    format!("sluice hardware-check --nvml-library {nvml:?} --cuda-library {cuda:?} --driver-root {root:?}")
}

fn the_hardware_check_passes_on_sound_hardware() {
    need_root();
    let (dgx, folder) = (Dgx::new(&["SHUFFLED"]), open_folder());
    let printed = Shell::new(folder.path(), &program("")).run(&format!("{} --json", hardware_check(&dgx)));
    let findings: serde_json::Value = serde_json::from_str(&printed).unwrap();
    let checks = findings["checks"].as_array().unwrap();
    let passed: Vec<_> =
        checks.iter().filter(|check| check["passed"] == true).map(|check| &check["name"]).collect();
    assert_eq!(passed, ["discovery", "health", "binding", "confinement", "telemetry"]);
    assert_eq!(findings["gpus"][7]["type"], "h100");
}

fn the_hardware_check_fails_if_a_job_sees_what_it_was_not_given() {
    need_root();
    let (dgx, folder) = (Dgx::new(&["LEAKY"]), open_folder());
    let shell = Shell::new(folder.path(), &program(""));
    shell.refused(&hardware_check(&dgx), "FAILED confinement: a job that asked for no GPU ran a kernel");
}

fn the_hardware_check_says_what_it_lacks() {
    let (dgx, folder) = (Dgx::new(&[]), open_folder());
    let shell = Shell::new(folder.path(), &programs_for_anyone(folder.path()));
    shell.refused("sluice hardware-check --nvml-library ./absent.so", "needs an NVIDIA GPU and its driver");
    let unprivileged = if nix::unistd::geteuid().is_root() { shell.as_user(BOB) } else { shell };
    unprivileged.refused(&hardware_check(&dgx), "needs root");
}

fn a_gpu_that_gres_conf_leaves_out_is_denied_to_all() {
    let dgx = Dgx::new(&[]);
    let setup = dgx.cluster().conf("NodeName=n1 Gres=gpu:h100:4").file("gres.conf", &files(&dgx, "4-7"));
    let cluster = confined(setup, "ConstrainDevices=yes\n").start();
    assert_eq!(view(&cluster, "--gres=gpu:1"), "0|0|nvidia4");
}

fn a_node_whose_gpus_are_renumbered_beneath_a_job_takes_no_work() {
    let dgx = Dgx::new(&[]);
    let setup = dgx.cluster().conf("NodeName=n1 Gres=gpu:h100:2").file("gres.conf", &files(&dgx, "1-2"));
    let epilog = "#!/bin/sh\necho \"[$CUDA_VISIBLE_DEVICES]\" >$SLURM_JOB_WORK_DIR/cleaned\n";
    let mut cluster = setup.conf("Epilog={etc}/epilog").file("epilog", epilog).start();
    view(&cluster, "--gres=gpu:1");
    cluster.edit(|conf| conf.add("gres.conf", &files(&dgx, "0-1")));
    cluster.run("scontrol reconfigure");
    cluster.await_output("sinfo -hR -o %E", "GPUs changed while job 1 holds them; reconfigure after it ends");
    cluster.crash("noded-n1");
    cluster.run("scancel 1");
    assert_eq!(cluster.await_file("cleaned"), "[]");
    cluster.await_state(1, "CANCELLED");
    cluster.run("scontrol reconfigure");
    cluster.await_output("scontrol update NodeName=n1 State=RESUME && echo resumed", "resumed");
    assert!(view(&cluster, "--gres=gpu:2").starts_with("0,1|0,1|"));
}

fn jobs_carry_on_while_nvml_hangs() {
    let dgx = Dgx::new(&[]);
    let cluster = dgx.cluster().start();
    let job = cluster.submit("--gres=gpu:1 --wrap 'echo >ready; until [ -e go ]; do sleep 0.01; done'");
    cluster.await_file("ready");
    let hang = dgx.root().join("hang").display().to_string();
    cluster.run(&format!("touch {hang}; scontrol reconfigure"));
    cluster.await_output(&format!("cat {hang}"), "waiting");
    cluster.run("touch go");
    cluster.await_state(job, "COMPLETED");
    cluster.run(&format!("rm {hang}; sbatch -W --gres=gpu:8 --wrap true"));
}
