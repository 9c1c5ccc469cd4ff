//! MIG on demand, MPS's daemon, turns on GPUs, and AMD's GPUs beside NVIDIA's.

use std::fs;
use std::path::Path;

use sluice_tests::{Cluster, Dgx, Test, need_root};

use crate::agent_confinement::confined;
use crate::gpu_profiles::{profile, seconds_of};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        an_idle_gpu_is_divided_for_mig_jobs_and_made_whole_again,
        small_jobs_do_not_keep_a_gpu_divided_from_one_ahead,
        a_gpu_that_cannot_be_divided_works_on_and_the_next_is_tried,
        the_first_gpu_to_come_free_goes_to_the_mig_job_ahead,
        the_mps_daemon_runs_while_a_job_needs_it,
        each_turn_on_a_gpu_begins_after_the_last_jobs_suspend_command,
        amd_gpus_are_found_confined_and_watched_beside_nvidias,
    ]
}

const MIG: &str = "[mig]\nnodes = \"n1\"\nprofiles = [\"1g.10gb\", \"3g.40gb\"]\n";
const SLEEP: &str = "--wrap 'exec sleep 600'";
const LAYOUT: &str = "sluice gpus | awk 'NR > 1 { print $2 }' | sort | uniq -c | xargs";

/// Starts a job that keeps its GPUs, and returns it with what it sees of them.
fn view(cluster: &Cluster, options: &str, variable: &str) -> (u32, String) {
    let report = format!("echo \"${variable}|$({})\"", cluster.etc("openable").display());
    let job = cluster.submit(&format!("{options} --wrap '{report}; exec sleep 600'"));
    (job, cluster.await_file(&format!("slurm-{job}.out")))
}

fn an_idle_gpu_is_divided_for_mig_jobs_and_made_whole_again() {
    let dgx = Dgx::new(&[]);
    let cluster = confined(dgx.watched(MIG), "ConstrainDevices=yes\n").start();
    let see = |options: &str| view(&cluster, options, "CUDA_VISIBLE_DEVICES");
    let (neighbour, _) = see("--gres=gpu:1");
    let (first, seen) = see("--gres=gpu:3g.40gb:1");
    assert_eq!(seen, "MIG-00000000-0000-0000-0006-000000000009|nvidia1 nvidia-cap2090 nvidia-cap2091");
    cluster.crash("noded-n1");
    cluster.crash("ctld");
    let (second, seen) = see("--gres=gpu:3g.40gb:1");
    assert_eq!(seen, "MIG-00000000-0000-0000-0006-000000000007|nvidia1 nvidia-cap2070 nvidia-cap2071");
    let array = cluster.submit(&format!("--array=1-9 --gres=gpu:1g.10gb:1 {SLEEP}"));
    cluster.await_output(&format!("squeue -h -t R -j {array} | wc -l"), "9");
    assert_eq!(cluster.run(LAYOUT), "14 1g.10gb 2 3g.40gb 5 h100");
    assert_eq!(cluster.run("sluice gpus | grep -c 'part of n1:1$'"), "2");

    // A job that names no type means whole GPUs, though instances are free.
    let whole = cluster.submit(&format!("--gres=gpu:7 {SLEEP}"));
    cluster.await_output("sluice gpus | grep -c repartitioning", "9");
    cluster.run(&format!("scancel {first} {second} {array}"));
    cluster.await_state(whole, "RUNNING");
    assert_eq!(
        (cluster.run(LAYOUT), cluster.run("sinfo -h -o '%t %G'")),
        ("8 h100".into(), "mix gpu:h100:8".into())
    );
    assert_eq!(cluster.run(&format!("sacct -nXPD -j {neighbour} -o State")), "RUNNING");
    cluster.refused("sbatch --gres=gpu:h100:8,gpu:3g.40gb:1 --wrap true", "not available");
    cluster.run("sbatch --hold --gres=gpu:h100:7,gpu:3g.40gb:2 --wrap true");
    cluster.refused("sbatch --gres=gpu:9 --wrap true", "not available");
    cluster.refused("sbatch --gres=gpu:2g.20gb:1 --wrap true", "not available");
}

fn small_jobs_do_not_keep_a_gpu_divided_from_one_ahead() {
    need_root();
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched(MIG).conf("NodeName=n1 Gres=gpu:h100:1").start();
    let (first, _) = view(&cluster, "--gres=gpu:1g.10gb:1", "CUDA_VISIBLE_DEVICES");
    let whole = cluster.submit(&format!("--gres=gpu:1 {SLEEP}"));
    let later = cluster.submit(&format!("--gres=gpu:1g.10gb:1 {SLEEP}"));
    assert_eq!(cluster.run("squeue -h -t PD -o %i | sort | xargs"), format!("{whole} {later}"));
    cluster.run(&format!("scancel {first}"));
    cluster.await_state(whole, "RUNNING");
    cluster.run(&format!("scancel {whole}"));
    cluster.await_state(later, "RUNNING");
}

fn a_gpu_that_cannot_be_divided_works_on_and_the_next_is_tried() {
    need_root();
    let dgx = Dgx::new(&[]);
    dgx.script([0], "in_use 1");
    let cluster = dgx.watched(MIG).start();
    assert!(
        view(&cluster, "--gres=gpu:3g.40gb:2", "CUDA_VISIBLE_DEVICES")
            .1
            .starts_with("MIG-00000000-0000-0000-0006")
    );
    let line = cluster.run("sluice gpus | grep ^n1:0");
    assert!(line.contains(" ok ") && line.contains("another program may have the GPU open"), "{line}");
    assert!(view(&cluster, "--gres=gpu:7", "SLURM_JOB_GPUS").1.starts_with("0,"));
}

fn the_first_gpu_to_come_free_goes_to_the_mig_job_ahead() {
    need_root();
    let dgx = Dgx::new(&[]);
    let cluster = dgx.watched(MIG).conf("NodeName=n1 Gres=gpu:h100:3").start();
    let jobs =
        [30, 20, 40].map(|time| view(&cluster, &format!("--gres=gpu:1 -t {time}"), "SLURM_JOB_GPUS").0);
    let ahead = cluster.submit(&format!("--gres=gpu:1g.10gb:1 {SLEEP}"));
    let behind = cluster.submit(&format!("--gres=gpu:1 {SLEEP}"));
    cluster.await_output("sluice gpus | awk '/repartitioning/ { print $1 }'", "n1:1");
    cluster.run(&format!("scancel {}", jobs[2]));
    cluster.await_state(ahead, "RUNNING");
    assert_eq!(cluster.run("squeue -h -t PD -o %i"), behind.to_string());
}

/// Answers as NVIDIA's does: `-d` starts a daemon, and a command fails if none runs.
const MPS_CONTROL: &str = r#"#!/bin/sh
pipe=$CUDA_MPS_PIPE_DIRECTORY/control
[ ! -e {etc}/broken ] || { echo no driver; exit 1; }
if [ "$1" = -d ]; then
  [ ! -e "$pipe" ] && touch "$pipe" && echo "start $CUDA_VISIBLE_DEVICES" >>{etc}/mps.log
else
  [ -e "$pipe" ] || exit 1
  [ "$(cat)" != quit ] || { rm "$pipe"; echo quit >>{etc}/mps.log; }
fi
"#;

fn the_mps_daemon_runs_while_a_job_needs_it() {
    let dgx = Dgx::new(&[]);
    let setup =
        dgx.watched("[mps]\nnodes = \"n1\"\ncontrol_program = \"{etc}/mps\"\n").file("mps", MPS_CONTROL);
    let cluster = setup.conf("GresTypes=gpu,mps").conf("NodeName=n1 Gres=gpu:h100:8,mps:800").start();
    let log = format!("cat {}", cluster.etc("mps.log").display());
    let (_, seen) = view(&cluster, "--gres=gpu:2", "CUDA_MPS_PIPE_DIRECTORY");
    assert!(seen.starts_with('|'), "{seen}");
    let show =
        "ls $CUDA_MPS_PIPE_DIRECTORY | xargs echo $CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
    let job = cluster.submit(&format!("--gres=mps:30 --wrap '{show}; exec sleep 600'"));
    assert_eq!(cluster.await_file(&format!("slurm-{job}.out")), "0 30 control log");
    cluster.crash("noded-n1");
    assert_eq!(cluster.run(&format!("srun -Q --gres=mps:50 sh -c '{show}'")), "0 50 control log");
    let started = "start GPU-00000000-0000-0000-0000-000000000002";
    assert_eq!(cluster.run(&log), started);
    cluster.run(&format!("scancel {job}"));
    cluster.await_output(&log, &format!("{started}\nquit"));

    fs::write(cluster.etc("broken"), "").unwrap();
    cluster.submit("--gres=mps:30 --wrap 'touch ran'");
    cluster.await_output(
        "sinfo -hR -o %E | grep -o 'cannot start the MPS.*no driver'| cut -c1-20",
        "cannot start the MPS",
    );
    assert!(!cluster.path("ran").exists());
}

fn each_turn_on_a_gpu_begins_after_the_last_jobs_suspend_command() {
    let command = |word: &str| {
        format!(
            "sleep 0.3; echo {word} $SLURM_JOB_ID $(for pid in $SLUICE_GPU_PIDS; do ps -o state=,comm= $pid; done) >>{{etc}}/turns"
        )
    };
    let toml = format!(
        "[gang]\ngpu_partitions = \"main\"\nsuspend_command = '{}'\nresume_command = '{}'\n",
        command("out"),
        command("in")
    );
    let dgx = Dgx::new(&[]);
    // An ordinary file, which a job can have open.
    let device = dgx.root().join("dev/nvidia0");
    fs::remove_file(&device).and_then(|()| fs::write(&device, "")).unwrap();
    let setup = dgx
        .watched(&toml)
        .conf("NodeName=n1 Gres=gpu:h100:1")
        .conf("PreemptMode=GANG")
        .conf("SchedulerTimeSlice=5");
    let cluster = setup.conf("PartitionName=main Nodes=ALL Default=YES OverSubscribe=FORCE:2").start();
    let work = format!("--gres=gpu:1 --wrap 'sleep 600 <{} & echo ready; wait'", device.display());
    let first = cluster.submit(&work);
    cluster.await_file(&format!("slurm-{first}.out"));
    cluster.submit(&work);
    let turns = format!("grep -A3 -m1 '^out 1' {} | sed 's/^in 2.*/in 2/'", cluster.etc("turns").display());
    cluster.await_output(&turns, "out 1 S sleep\nin 2\nout 2 S sleep\nin 1 S sleep");
}

/// Two MI300X behind one CPU node, as KFD and amdgpu show them.
fn add_amd_gpus(root: &Path) {
    let write = |path: String, text: &str| {
        fs::create_dir_all(root.join(&path).parent().unwrap())
            .and_then(|()| fs::write(root.join(path), text))
            .unwrap()
    };
    let nodes = "sys/class/kfd/kfd/topology/nodes";
    write(format!("{nodes}/0/properties"), "cpu_cores_count 96\nsimd_count 0\n");
    for (node, minor) in [(2, 136), (10, 128)] {
        let properties = format!(
            "simd_count 1216\ngfx_target_version 90402\ndrm_render_minor {minor}\nunique_id {}\n",
            7000 + node
        );
        write(format!("{nodes}/{node}/properties"), &properties);
        write(
            format!("{nodes}/{node}/io_links/1/properties"),
            &format!("type 11\nnode_from {node}\nnode_to {}\n", 12 - node),
        );
        for (name, text) in [
            ("product_name", "AMD Instinct MI300X OAM\n"),
            ("gpu_busy_percent", "75\n"),
            ("mem_info_vram_used", "107374182400\n"),
            ("mem_info_vram_total", "206141652992\n"),
            ("hwmon/hwmon3/power1_input", "550000000\n"),
            ("ras/umc_err_count", "ue: 0\nce: 4\n"),
        ] {
            write(format!("sys/class/drm/renderD{minor}/device/{name}"), text);
        }
    }
}

fn amd_gpus_are_found_confined_and_watched_beside_nvidias() {
    let dgx = Dgx::new(&[]);
    add_amd_gpus(dgx.root());
    fs::create_dir(dgx.root().join("dev/dri")).unwrap();
    [128, 136].into_iter().for_each(|minor| dgx.make_device(&format!("dri/renderD{minor}"), minor + 100));
    let gres = "NodeName=n1 AutoDetect=nvml\nNodeName=n2 AutoDetect=rsmi\n";
    let openable = format!(
        "#!/bin/sh\ncd {}/dev/dri\nfor f in *; do LC_ALL=C cat $f 2>&1 | grep -q 'No such device' && echo $f; done | xargs\n",
        dgx.root().display()
    );
    let setup = dgx
        .watched("")
        .conf("NodeName=n2 Gres=gpu:mi300x:2")
        .file("gres.conf", gres)
        .file("openable", &openable);
    let cluster = confined(setup, "ConstrainDevices=yes\n").start();
    let variables = "{ROCR_VISIBLE_DEVICES-none}/${CUDA_VISIBLE_DEVICES-none}";
    let (first, seen) = view(&cluster, "--gres=gpu:mi300x:1", variables);
    assert_eq!(seen, "0/none|renderD136");
    assert_eq!(view(&cluster, "--gres=gpu:mi300x:1", variables).1, "0/none|renderD128");
    assert!(view(&cluster, "--gres=gpu:h100:2", variables).1.starts_with("none/0,1|"));
    profile(&cluster, first, |profile| seconds_of(profile) > 0.0);
    assert_eq!(cluster.run(&format!("sacct -nXP -j {first} -o GPUFrac")), "0.75");
    cluster.await_output(
        "sluice gpus n2 | awk 'NR == 2 { print $2, $5, $6, $7, $8, $9 }'",
        "mi300x 75 100.0 192.0 550 ok",
    );
    fs::write(dgx.root().join("sys/class/drm/renderD136/device/ras/umc_err_count"), "ue: 1\nce: 4\n")
        .unwrap();
    cluster.await_state(first, "PENDING");
    assert_eq!(cluster.run("sluice gpus --unhealthy | awk 'NR > 1 { print $1 }'"), "n2:0");
}
