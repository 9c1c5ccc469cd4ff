//! Steps of srun on a node: their confinement, their output, and the death of whatever they depend on.

use sluice_tests::{ALICE, Cluster, Dgx, Test, eventually, is_alive, need_program, need_root};

use crate::agent_confinement::{STRAY, confined};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_step_opens_only_its_own_gpus_and_each_task_all_of_them,
        a_step_over_its_own_memory_dies_and_its_job_goes_on,
        oom_kill_step_ends_the_other_tasks_too,
        no_process_outlives_its_step_without_cgroups,
        no_process_outlives_its_step_in_a_cgroup,
        a_step_keeps_its_output_status_and_visitors_across_the_agents_death,
        steps_that_are_over_leave_nothing_in_the_spool,
        a_stopped_srun_does_not_keep_a_cancelled_jobs_node,
        a_reader_that_starts_after_the_tasks_end_loses_nothing,
        an_sattach_that_stalls_does_not_stall_the_step,
        a_tasks_files_and_streams_are_its_users,
        labelled_files_get_whole_lines_and_the_notice_of_cancellation,
        a_file_that_never_opens_does_not_outlast_a_cancellation,
        unbuffered_output_is_a_terminal_that_changes_no_byte,
        a_task_can_wait_for_its_children,
        a_signal_outranks_an_exit_code_on_one_node,
        a_program_in_the_path_that_may_not_be_run_is_named,
        a_shell_on_a_terminal_is_hung_up_when_its_srun_dies,
        a_suspended_jobs_steps_stop,
        a_full_disk_loses_labelled_output_but_no_task,
        tasks_that_lose_their_srun_have_kill_wait_until_scancel,
        files_that_sbcast_keeps_in_memory_count_against_their_job,
        input_that_no_task_took_goes_with_its_sattach,
    ]
}

const AWAIT_GO: &str = "until [ -e go ]; do sleep 0.01; done";

fn a_step_opens_only_its_own_gpus_and_each_task_all_of_them() {
    need_root();
    let dgx = Dgx::new(&[]);
    let cluster = confined(dgx.cluster(), "ConstrainDevices=yes\n").start();
    let openable = cluster.etc("openable");
    let step =
        |options: &str| format!("srun {options} {} | xargs -L1 sh -c \"echo \\$#\" -", openable.display());
    let steps = [step("-n2 --gpus-per-task=1"), step("-n1 --gres=gpu:1"), step("-n1 --gres=none")];
    std::fs::write(cluster.path("job"), format!("#!/bin/sh\n{}\n", steps.join("\n"))).unwrap();
    assert_eq!(cluster.run("sbatch -QW -n2 --gres=gpu:4 -o out job >/dev/null; cat out"), "2\n2\n1\n0");
}

const FILL: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1";

fn with_memory_limits() -> Cluster {
    confined(Cluster::setup(), "ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n").start()
}

fn a_step_over_its_own_memory_dies_and_its_job_goes_on() {
    let cluster = with_memory_limits();
    let job = cluster.submit(&format!("--mem=400 -o out --wrap 'srun --mem=50 {FILL}; srun {FILL}'"));
    cluster.await_output(&format!("sacct -nP -j {job}.0,{job}.1 -o State"), "OUT_OF_MEMORY\nCOMPLETED");
    assert!(cluster.run("cat out").contains(&format!("Detected 1 oom_kill event in StepId={job}.0")));
}

fn oom_kill_step_ends_the_other_tasks_too() {
    let script = format!("[ $SLURM_PROCID = 0 ] || {FILL}; sleep 600");
    with_memory_limits()
        .refused(&format!("srun -N1 -n2 --mem=50 --oom-kill-step sh -c '{script}'"), "oom_kill event");
}

fn no_process_outlives_its_step(cluster: &Cluster) {
    cluster.run("salloc --no-shell -w n1");
    let endings = [
        ("exit", "COMPLETED"),
        ("scancel 1.$SLURM_STEP_ID", "CANCELLED"),
        ("kill -KILL $(cat srun)", "CANCELLED"),
        // A task's parent is its supervisor.
        ("kill -KILL $PPID", "CANCELLED"),
    ];
    for (step, (ending, state)) in endings.into_iter().enumerate() {
        cluster.attempt(&format!(
            "rm -f stray; echo $$ >srun; exec srun --jobid=1 sh -c '{STRAY}; {ending}; sleep 600'"
        ));
        cluster.await_output(&format!("sacct -nP -j 1.{step} -o State | cut -d' ' -f1"), state);
        assert!(!is_alive(cluster.await_file("stray")), "after {ending}");
    }
    assert_eq!(cluster.run("srun --jobid=1 echo again; sinfo -hR"), "again");
}

fn no_process_outlives_its_step_without_cgroups() {
    no_process_outlives_its_step(&Cluster::start());
}

fn no_process_outlives_its_step_in_a_cgroup() {
    no_process_outlives_its_step(&confined(Cluster::setup(), "").start());
}

fn a_step_keeps_its_output_status_and_visitors_across_the_agents_death() {
    let cluster = Cluster::setup().conf("JobAcctGatherType=jobacct_gather/linux").start();
    cluster
        .submit(&format!("-w n1 -o out --wrap 'srun sh -c \"echo before; {AWAIT_GO}; echo after; exit 5\"'"));
    cluster.await_file("out");
    cluster.crash("noded-n1");
    assert_eq!(cluster.run("sstat -anP -j 1 -o JobID,NTasks | sort"), "1.0|1\n1.batch|1");
    cluster.attempt("sattach 1.0 >seen & until [ -s seen ]; do sleep 0.01; done; touch go; wait");
    cluster.await_output("sacct -nP -j 1.0 -o State,ExitCode", "FAILED|5:0");
    assert_eq!(cluster.run("head -qn2 out seen"), "before\nafter\nbefore\nafter");
}

fn steps_that_are_over_leave_nothing_in_the_spool() {
    let cluster = Cluster::start();
    cluster.run("salloc --no-shell -w n1; for n in $(seq 20); do srun --jobid=1 true; done");
    cluster.await_output(
        &format!("ls {} | xargs", cluster.state("spool/n1/jobs/1-0").display()),
        "journal spent",
    );
}

fn a_stopped_srun_does_not_keep_a_cancelled_jobs_node() {
    Cluster::start().run(
        "srun -w n1 sh -c 'echo >ready; exec yes' >/dev/null 2>&1 & trap \"kill -KILL $!\" EXIT
         until [ -e ready ]; do sleep 0.01; done; kill -STOP $!; scancel 1
         until [ $(sinfo -hn n1 -o %T) = idle ]; do sleep 0.05; done",
    );
}

fn a_reader_that_starts_after_the_tasks_end_loses_nothing() {
    // The window holds about half of this, and the tasks' pipes the rest.
    let tasks = "srun -N1 -n16 sh -c 'head -c 60000 /dev/zero; touch done.$SLURM_PROCID'";
    let reader = "until [ $(ls | wc -l) = 16 ]; do sleep 0.01; done; wc -c";
    assert_eq!(Cluster::start().run(&format!("{tasks} | ({reader})")), "960000");
}

fn an_sattach_that_stalls_does_not_stall_the_step() {
    let cluster = Cluster::start();
    let task = format!("echo >ready; echo up; {AWAIT_GO}; head -c 50000000 /dev/zero");
    let printed = cluster.run(&format!(
        "srun sh -c '{task}' | wc -c & step=$!; until [ -e ready ]; do sleep 0.01; done
         sattach 1.0 >seen 2>&1 & trap \"kill -KILL $!\" EXIT
         until [ -s seen ]; do sleep 0.01; done; kill -STOP $!; touch go; wait $step"
    ));
    assert_eq!(printed, "50000003");
}

fn a_tasks_files_and_streams_are_its_users() {
    let cluster = Cluster::start();
    let alice = cluster.as_user(ALICE);
    assert_eq!(alice.run("echo in | srun sh -c 'cat /dev/stdin >/dev/stdout'"), "in");
    assert_eq!(alice.run("srun -l -o out%t echo a; stat -c %U out0"), ALICE);
    cluster.run("echo secret >private0; chmod 600 private0");
    for option in ["-o", "-l -o", "-i"] {
        alice.refused(&format!("srun {option} private%t cat"), "private0: Permission denied");
    }
    assert_eq!(cluster.run("cat private0; sinfo -hR"), "secret");
}

fn labelled_files_get_whole_lines_and_the_notice_of_cancellation() {
    let cluster = Cluster::start();
    let lines = cluster.run(
        "srun -N1 -n2 -l -o out%n sh -c 'yes line | head -n 20000; printf end'; sort out0 | uniq -c | xargs",
    );
    assert_eq!(lines, "1 0: end 20000 0: line 1 1: end 20000 1: line");
    cluster.attempt("srun -w n1 -l -o out%n sh -c 'echo last; scancel $SLURM_JOB_ID; sleep 600'");
    let written = cluster.run("cat out0");
    assert!(written.contains("0: last") && written.contains("*** STEP 2.0 ON n1 CANCELLED AT"), "{written}");
}

fn a_file_that_never_opens_does_not_outlast_a_cancellation() {
    let cluster = Cluster::start();
    let control = cluster.state("spool/n1/jobs/1-0/0.journal");
    cluster.run(&format!(
        "mkfifo out1; srun -w n1 -n2 -o out%t touch ran 2>/dev/null &
         until [ -e {} -a -e out0 ]; do sleep 0.01; done; scancel 1; wait",
        control.display()
    ));
    cluster.await_state(1, "CANCELLED");
    assert!(!cluster.path("ran").exists());
}

fn unbuffered_output_is_a_terminal_that_changes_no_byte() {
    Cluster::start()
        .run("head -c 300000 /dev/urandom >data; srun -u sh -c '[ -t 1 ] && cat data' | cmp - data");
}

fn a_task_can_wait_for_its_children() {
    let task = "(while [ -e /proc/$$ ]; do sleep 0.01; done; sleep 0.2; echo child) & exit 3";
    let outcome = Cluster::start().attempt(&format!("srun --wait-for-children sh -c '{task}'"));
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(3), "child"));
}

fn a_signal_outranks_an_exit_code_on_one_node() {
    let cluster = Cluster::start();
    cluster.attempt("srun -N1 -n2 sh -c '[ $SLURM_PROCID = 1 ] || exit 3; kill -USR1 $$'");
    cluster.await_output("sacct -nP -j 1.0 -o ExitCode", "0:10");
}

fn a_program_in_the_path_that_may_not_be_run_is_named() {
    let script = "mkdir tools; touch tools/tool; PATH=$PATH:$PWD/tools srun tool";
    Cluster::start().refused(script, "tools/tool: Permission denied");
}

fn a_shell_on_a_terminal_is_hung_up_when_its_srun_dies() {
    need_program("script");
    let cluster = Cluster::setup().conf("KillWait=600").start();
    let task =
        "trap '' TERM; trap 'echo HUP >got; exit' HUP; kill -KILL $(cat srun); while :; do sleep 0.01; done";
    std::fs::write(cluster.path("task"), task).unwrap();
    cluster.attempt("script -qc 'echo $$ >srun; exec srun --pty sh task' typescript");
    assert_eq!(cluster.await_file("got"), "HUP");
}

fn a_suspended_jobs_steps_stop() {
    let cluster = Cluster::start();
    cluster.submit("--wrap \"srun sh -c 'echo \\$\\$ >pid; exec sleep 600'\"");
    let pid = cluster.await_file("pid");
    for (order, state) in [("suspend", "T"), ("resume", "S")] {
        cluster.run(&format!("scontrol {order} 1"));
        cluster.await_output(&format!("cut -d' ' -f3 /proc/{pid}/stat"), state);
    }
    cluster.run("scancel 1");
    eventually("the task's end", || (!is_alive(&pid)).then_some(()));
}

fn a_full_disk_loses_labelled_output_but_no_task() {
    let outcome = Cluster::start().attempt("ln -s /dev/full out0; srun -w n1 -l -o out%t seq 500000");
    assert_eq!((outcome.status, outcome.stderr.lines().count()), (Some(0), 1), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("output of task 0 is lost") && outcome.stderr.contains("No space left"));
}

fn tasks_that_lose_their_srun_have_kill_wait_until_scancel() {
    let cluster = Cluster::setup().conf("KillWait=600").start();
    let task = "exec 2>/dev/null; trap 'echo TERM >got' TERM; trap 'echo alive >answer' USR1
                kill -KILL $(cat srun); while [ -e task ]; do sleep 0.01; done";
    std::fs::write(cluster.path("task"), task).unwrap();
    cluster.attempt("salloc --no-shell -w n1; echo $$ >srun; exec srun --jobid=1 sh task");
    cluster.await_file("got");
    // This follows the controller's order to end the step.
    cluster.run("scancel -s USR1 1.0");
    cluster.await_file("answer");
    cluster.run("scancel 1.0");
    cluster.await_output("sacct -nP -j 1.0 -o ExitCode", "0:9");
}

fn input_that_no_task_took_goes_with_its_sattach() {
    let cluster = Cluster::setup().conf("JobAcctGatherType=jobacct_gather/linux").start();
    let task = format!("echo >ready; {AWAIT_GO}; wc -c");
    // sattach has sent more than a pipe holds once it has taken this much.
    let counted = cluster.run(&format!(
        "mkfifo feed; ({AWAIT_GO}) | srun sh -c '{task}' & step=$!; until [ -e ready ]; do sleep 0.01; done
         for n in 1 2 3 4; do
             sattach 1.0 <feed >/dev/null & head -c 300000 /dev/zero >feed; kill -KILL $!; wait $! || :
         done 2>/dev/null
         sstat -j 1.0 >/dev/null; touch go; wait $step"
    ));
    assert!(counted.parse::<u32>().unwrap() < 200_000, "{counted}");
}

fn files_that_sbcast_keeps_in_memory_count_against_their_job() {
    let (cluster, memory) = (with_memory_limits(), tempfile::tempdir_in("/dev/shm").unwrap());
    let send = |name: &str| format!("sbcast -j1 {name} {}/{name}", memory.path().display());
    cluster.run("salloc --no-shell -w n1 --mem=50; truncate -s 1M small; truncate -s 100M large");
    cluster.refused(&send("large"), "cannot copy to n1");
    cluster.run(&send("small"));
    cluster.await_output(&format!("ls {}", cluster.state("spool/n1/jobs/1-0").display()), "journal");
}
