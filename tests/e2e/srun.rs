//! srun and sattach: flow of output, signals, the terminal, and failures.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sluice_tests::{Cluster, Test, eventually, is_alive};

const MIB: usize = 1 << 20;
/// Runs until the file `go` exists, after writing its process id to `up.RANK`.
const WAITING_TASK: &str = "echo $$ >up.$SLURM_PROCID; until [ -e go ]; do sleep 0.1; done";

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_gibibyte_reaches_a_slow_reader_intact_in_flat_memory,
        input_waits_for_a_task_that_does_not_read,
        a_blocked_reader_holds_up_no_signal,
        a_closed_pipe_ends_the_step,
        output_that_cannot_be_written_is_a_failure,
        one_interrupt_lists_the_tasks_and_two_end_them,
        a_cancelled_scripts_tasks_get_their_time_to_end,
        output_that_comes_late_in_a_cancellation_is_kept,
        without_the_controller_a_terminated_srun_spares_its_tasks,
        nohup_and_ignored_signals_spare_a_queued_job,
        the_last_line_names_the_rank_that_failed_first,
        a_dead_supervisor_ends_the_step_and_names_its_node,
        a_node_that_is_set_down_is_named,
        a_node_that_cannot_start_its_tasks_ends_the_step,
        a_step_ends_while_the_controller_is_away,
        a_launch_outgrows_the_descriptor_limit_and_passes_it_on,
        torch_gets_a_task_for_each_gpu_and_a_port_of_its_own,
        a_broadcast_program_runs_from_its_copy,
        sattach_gives_input_to_one_task_and_leaves_the_step_running,
    ]
}

/// The most memory that a process has held.
fn peak_bytes(pid: impl std::fmt::Display) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Whether the process sleeps in a write to a full pipe.
fn is_stuck_writing(pid: &str) -> bool {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    let written = read("io");
    std::thread::sleep(std::time::Duration::from_millis(200));
    read("status").contains("State:\tS") && read("io") == written
}

fn a_gibibyte_reaches_a_slow_reader_intact_in_flat_memory() {
    let cluster = Cluster::start();
    // Its length is a prime, so a chunk that is lost, repeated or moved shifts all that follows. It ends
    // a line, so that all of it arrives while the task is still there to be measured.
    let block: Vec<u8> = (0..1_048_582).map(|_| fastrand::u8(..)).chain([b'\n']).collect();
    fs::write(cluster.path("block"), &block).unwrap();
    let task = "echo $PPID >supervisor; cat $(yes block | head -n 1024) & echo $! >writer; wait; \
                until [ -e go ]; do sleep 0.1; done";
    let mut srun = cluster.command("srun").args(["sh", "-c", task]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, writer) = (srun.stdout.take().unwrap(), cluster.await_file("writer"));
    let mut received = vec![0; block.len()];
    for number in 0..1024 {
        if number % 256 == 0 {
            eventually("the task to be held back", || is_stuck_writing(&writer).then_some(()));
        }
        received.chunks_mut(4096).for_each(|piece| output.read_exact(piece).unwrap());
        assert!(received == block, "block {number} differs");
    }
    let peaks = [peak_bytes(srun.id()), peak_bytes(cluster.await_file("supervisor"))];
    assert!(peaks.iter().all(|peak| *peak < 64 * MIB), "srun and the supervisor held {peaks:?} bytes");
    cluster.run("touch go");
    assert_eq!(output.read(&mut received).unwrap(), 0);
    assert!(srun.wait().unwrap().success());
}

fn input_waits_for_a_task_that_does_not_read() {
    let cluster = Cluster::start();
    let script = format!(
        "head -c 100M /dev/zero >data
         srun -N2 sh -c '[ $SLURM_PROCID = 0 ] || {{ {WAITING_TASK}; }}; wc -c' <data >counts &
         echo $! >srun; wait $!"
    );
    let mut shell = cluster.command("bash").args(["-ec", &script]).spawn().unwrap();
    let (srun, _) = (cluster.await_file("srun"), cluster.await_file("up.1"));
    let offset = || -> usize {
        let info = fs::read_to_string(format!("/proc/{srun}/fdinfo/0")).unwrap();
        info.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    eventually("srun to stop reading", || (offset() > 0 && is_stuck_writing(&srun)).then_some(()));
    assert!(offset() < 4 * MIB, "srun read {} bytes ahead", offset());
    cluster.run("touch go");
    assert!(shell.wait().unwrap().success());
    assert_eq!(cluster.await_file("counts"), format!("{0}\n{0}", 100 * MIB));
}

fn a_blocked_reader_holds_up_no_signal() {
    let cluster = Cluster::start();
    let task =
        "trap 'echo got >usr1' USR1; (trap '' USR1; exec yes) & echo $! >writer; while :; do wait; done";
    let (_reader, writer) = std::io::pipe().unwrap();
    let mut command = cluster.command("srun");
    let mut srun =
        command.args(["sh", "-c", task]).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    let (pid, task) = (Pid::from_raw(srun.id() as i32), cluster.await_file("writer"));
    eventually("the task to be held back", || is_stuck_writing(&task).then_some(()));
    kill(pid, Signal::SIGUSR1).unwrap();
    assert_eq!(cluster.await_file("usr1"), "got");
    kill(pid, Signal::SIGTERM).unwrap();
    assert_eq!(eventually("srun to end", || srun.try_wait().unwrap()).code(), Some(137));
    cluster.await_state(1, "FAILED");
    assert!(!is_alive(task));
}

fn a_closed_pipe_ends_the_step() {
    let outcome = Cluster::start().attempt("srun -N2 yes | head -n 1");
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(137), "y"));
}

fn output_that_cannot_be_written_is_a_failure() {
    Cluster::start().refused("ulimit -f 1; srun seq 1000 >log", "so some is lost: File too large");
}

fn one_interrupt_lists_the_tasks_and_two_end_them() {
    let cluster = Cluster::start();
    let (task, said) =
        (format!("trap '' INT; {WAITING_TASK}"), fs::File::create(cluster.path("said")).unwrap());
    let mut srun =
        cluster.command("srun").args(["-v", "-N2", "sh", "-c", &task]).stderr(said).spawn().unwrap();
    let (pid, tasks) =
        (Pid::from_raw(srun.id() as i32), ["up.0", "up.1"].map(|file| cluster.await_file(file)));
    cluster.await_output("grep -c 'tasks started' said", "2");
    kill(pid, Signal::SIGINT).unwrap();
    cluster.await_output("tail -n 1 said", "srun: StepId=1.0 tasks 0-1: running");
    assert!(tasks.iter().all(is_alive));
    eventually("srun to give up", || {
        kill(pid, Signal::SIGINT).unwrap();
        fs::read_to_string(cluster.path("said")).unwrap().contains("forcing job termination").then_some(())
    });
    assert_eq!(srun.wait().unwrap().code(), Some(137));
    eventually("the tasks to end", || (!tasks.iter().any(is_alive)).then_some(()));
    cluster.await_state(1, "CANCELLED");
}

fn a_cancelled_scripts_tasks_get_their_time_to_end() {
    let cluster = Cluster::setup().conf("KillWait=200").start();
    let task =
        format!("trap 'echo got >term.$SLURM_PROCID' TERM; {WAITING_TASK}; echo saved >end.$SLURM_PROCID");
    fs::write(cluster.path("task"), task).unwrap();
    let job = cluster.submit("-N2 -o log --wrap 'srun sh task; true'");
    for file in ["up.0", "up.1"] {
        cluster.await_file(file);
    }
    cluster.run(&format!("scancel {job}"));
    cluster.await_output("cat term.?; grep -c 'Job step aborted' log", "got\ngot\n1");
    cluster.run("touch go");
    assert_eq!(["end.0", "end.1"].map(|file| cluster.await_file(file)), ["saved"; 2]);
}

fn output_that_comes_late_in_a_cancellation_is_kept() {
    let cluster = Cluster::setup().conf("KillWait=200").start();
    // Each pause is longer than srun waits for a reader that has stalled.
    let worker =
        "trap 'sleep 2; echo one; sleep 2; echo two; exit' TERM; echo up >up; while :; do sleep 0.1; done";
    fs::write(cluster.path("worker"), worker).unwrap();
    let job = cluster.submit("-o log --wrap \"srun sh -c 'sh worker; true'; true\"");
    cluster.await_file("up");
    cluster.run(&format!("scancel {job}"));
    cluster.await_output("grep -xE 'one|two' log", "one\ntwo");
}

fn without_the_controller_a_terminated_srun_spares_its_tasks() {
    let cluster = Cluster::setup().conf("KillWait=200").start();
    cluster.run("salloc --no-shell");
    let task = format!("trap 'echo got >term; exit 0' TERM; {WAITING_TASK}");
    let mut srun =
        cluster.command("srun").args(["--jobid=1", "sh", "-c", &task]).stderr(Stdio::null()).spawn().unwrap();
    cluster.await_file("up.0");
    cluster.signal("ctld", Signal::SIGSTOP);
    kill(Pid::from_raw(srun.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(cluster.await_file("term"), "got");
    cluster.signal("ctld", Signal::SIGCONT);
    assert!(srun.wait().unwrap().success());
}

fn nohup_and_ignored_signals_spare_a_queued_job() {
    let cluster = Cluster::start();
    let commands = [("nohup srun", "HUP"), ("nohup salloc", "HUP"), ("srun --ignore-signals=TERM", "TERM")];
    for ((command, signal), job) in commands.into_iter().zip(1..) {
        let script = format!(
            "{command} --hold sh -c 'echo up >up.{job}; until [ -e go.{job} ]; do sleep 0.1; done; exit 4' 2>said.{job} &
             until grep -q queued said.{job}; do sleep 0.1; done; kill -{signal} $!; scontrol release {job}
             until [ -s up.{job} ]; do sleep 0.1; done; kill -{signal} $!; touch go.{job}; wait $!"
        );
        assert_eq!(cluster.attempt(&script).status, Some(4), "{command}");
    }
}

fn the_last_line_names_the_rank_that_failed_first() {
    let task = "[ $SLURM_PROCID = 3 ] || { trap 'echo bye >&2; exit 9' TERM; touch up.$SLURM_PROCID; sleep 300 & wait; }; \
                until [ -e up.0 -a -e up.1 -a -e up.2 ]; do sleep 0.1; done; exit 4";
    let outcome =
        Cluster::start().with("TASK", task).attempt("srun -K -N2 --ntasks-per-node=2 sh -c \"$TASK\"");
    assert_eq!(outcome.status, Some(9));
    assert_eq!(
        outcome.stderr.lines().last(),
        Some("srun: error: rank 3 on n2 failed first: Exited with exit code 4")
    );
}

fn a_dead_supervisor_ends_the_step_and_names_its_node() {
    let cluster = Cluster::start();
    let task = format!(
        "[ $SLURM_PROCID = 0 ] || {{ until [ -s up.0 ]; do sleep 0.1; done; kill -KILL $PPID; }}; {WAITING_TASK}"
    );
    let outcome = cluster.with("TASK", task).attempt("srun -N2 sh -c \"$TASK\"");
    assert_eq!(outcome.status, Some(1));
    assert!(outcome.stderr.lines().last().unwrap().contains("rank 1 on n2 failed first"), "{outcome:?}");
    assert!(!is_alive(cluster.await_file("up.0")));
    cluster.await_output("sinfo -h -o %T", "idle");
}

fn a_node_that_is_set_down_is_named() {
    let script = "srun -N2 sh -c \"$TASK\" & until [ -s up.0 -a -s up.1 ]; do sleep 0.1; done
                  scontrol update NodeName=n2 State=DOWN Reason=test; wait $!";
    let outcome = Cluster::start().with("TASK", WAITING_TASK).attempt(script);
    assert_eq!(outcome.status, Some(1));
    assert_eq!(outcome.stderr.lines().last(), Some("srun: error: rank 1 on n2 failed first: Node failure"));
}

fn a_node_that_cannot_start_its_tasks_ends_the_step() {
    let cluster = Cluster::start();
    let outcome = cluster.attempt("mkdir out-n2; srun -N2 -o out-%N sleep 300");
    assert_eq!(outcome.status, Some(1), "{outcome:?}");
    assert!(outcome.stderr.lines().last().unwrap().contains("rank 1 on n2 failed first"), "{outcome:?}");
    cluster.await_output("sinfo -h -o %T", "idle");
}

fn a_step_ends_while_the_controller_is_away() {
    let cluster = Cluster::start();
    cluster.run("salloc --no-shell -N2");
    let mut command = cluster.command("srun");
    let srun = command.args(["--jobid=1", "sh", "-c", &format!("{WAITING_TASK}; echo done; exit 3")]);
    let srun = srun.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    for file in ["up.0", "up.1"] {
        cluster.await_file(file);
    }
    cluster.signal("ctld", Signal::SIGSTOP);
    cluster.run("touch go");
    let output = srun.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"done\ndone\n"[..]));
    cluster.signal("ctld", Signal::SIGCONT);
    cluster.await_output("sacct -nP -j 1.0 -o State,ExitCode", "FAILED|3:0");
}

fn a_launch_outgrows_the_descriptor_limit_and_passes_it_on() {
    let cluster = Cluster::setup().conf("NodeName=m[1-14]").conf("TreeWidth=3").start();
    let limits = cluster.run("ulimit -Sn 32; srun -N16 sh -c 'ulimit -Sn' | uniq -c");
    assert_eq!(limits.trim(), "16 32");
}

fn torch_gets_a_task_for_each_gpu_and_a_port_of_its_own() {
    let cluster = Cluster::start();
    let shell = cluster
        .with("SHOW", "echo $RANK/$WORLD_SIZE $LOCAL_RANK of $CUDA_VISIBLE_DEVICES")
        .with("MASTER_PORT", "1");
    let expected = "0/4 0 of 0,1\n1/4 1 of 0,1\n2/4 0 of 0,1\n3/4 1 of 0,1";
    for command in [
        "srun -N2 --gres=gpu:2 --torch",
        "salloc -N2 --gres=gpu:2 srun --torch",
        "salloc -N2 --gpus-per-node=2 -c4 srun --torch",
        "salloc -N2 --ntasks-per-node=2 --gpus-per-task=1 srun --torch",
    ] {
        assert_eq!(shell.run(&format!("{command} sh -c \"$SHOW\" | sort")), expected, "{command}");
    }
    let port = shell.run("srun -N2 --torch printenv MASTER_PORT | uniq");
    assert!(port.parse::<u16>().unwrap() > 1024);
    let named =
        shell.run("srun --torch --export=ALL,MASTER_PORT,MASTER_ADDR=n1-ib printenv MASTER_ADDR MASTER_PORT");
    assert_eq!(named, "n1-ib\n1");
}

fn a_broadcast_program_runs_from_its_copy() {
    let cluster = Cluster::start();
    cluster.run("printf '#!/bin/sh\\necho $0 $1' >tool; chmod +x tool; mkdir copies");
    let copy = cluster.path("copies/slurm_bcast_1.0");
    assert_eq!(
        cluster.run("srun -N2 --bcast=copies/ --compress ./tool x | uniq"),
        format!("{} x", copy.display())
    );
    cluster.refused("srun --bcast ./missing", "Can not execute ./missing");
}

fn sattach_gives_input_to_one_task_and_leaves_the_step_running() {
    let cluster = Cluster::start();
    let task = "echo $$ >up.$SLURM_PROCID; while read line; do echo $line; done";
    let mut command = cluster.command("srun");
    let mut srun =
        command.args(["-N2", "sh", "-c", task]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for file in ["up.0", "up.1"] {
        cluster.await_file(file);
    }
    cluster.run(
        "echo one | sattach -l --input-filter=1 1.0 >seen & until [ -s seen ]; do sleep 0.1; done; kill $!",
    );
    assert_eq!(cluster.await_file("seen"), "1: one");
    cluster.refused("sattach --output-filter=2 1.0", "no task 2");
    srun.stdin.take().unwrap().write_all(b"all\n").unwrap();
    assert_eq!(srun.wait_with_output().unwrap().stdout, b"one\nall\nall\n");
}
