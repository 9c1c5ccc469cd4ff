//! What a job's process starts with, and the site's programs around it.

use sluice_tests::{ALICE, BOB, Cluster, Test};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_script_starts_with_no_descriptor_or_signal_state_of_the_agent,
        a_job_cannot_touch_its_supervisor_or_the_spool,
        missing_folders_are_made_for_output_but_not_for_work,
        a_script_that_cannot_start_says_why,
        limits_are_the_submitters_unless_the_site_excepts_them,
        a_cancelled_job_has_kill_wait_to_save_its_work,
        a_notice_reaches_the_error_file,
        usage_counts_every_process_of_the_job,
        task_prolog_and_epilog_run_around_the_script,
        prologs_run_in_reverse_order_on_every_node_before_the_script,
        a_prolog_that_overruns_drains_the_node,
        a_daemon_that_a_prolog_starts_survives,
        a_hang_up_applies_a_new_configuration,
        a_job_and_its_prolog_are_told_its_size,
        the_log_tells_of_a_jobs_start_and_end,
        jobs_and_hooks_do_not_inherit_the_agents_oom_score,
    ]
}

/// What a job writes, once it has ended.
fn output(cluster: &sluice_tests::Shell, arguments: &str) -> String {
    cluster.run(&format!("sbatch -QW -o out {arguments} || echo status $?; cat out; rm out"))
}

fn a_script_starts_with_no_descriptor_or_signal_state_of_the_agent() {
    let cluster = Cluster::start();
    let signals = output(&cluster, "<<<$'#!/bin/sh\\nexec grep -E \"^Sig(Blk|Ign)\" /proc/self/status'");
    assert_eq!(signals, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000");
    // The fourth is the folder that ls is reading.
    assert_eq!(output(&cluster, "--wrap 'exec ls /proc/self/fd'"), "0\n1\n2\n3");
}

fn a_job_cannot_touch_its_supervisor_or_the_spool() {
    let cluster = Cluster::start();
    let attempts = "kill -CONT $PPID|cat /proc/$PPID/environ|cat ${0%/*}/journal|touch ${0%/*}/journal|\
                    touch ${0%/*}/batch.control|touch ${0%/*}/forged|ls ${0%/*}/..";
    let tries: Vec<_> =
        attempts.split('|').map(|attempt| format!("{attempt} 2>/dev/null || echo no")).collect();
    assert_eq!(
        output(&cluster.as_user(ALICE), &format!("--wrap '{}'", tries.join("; "))),
        ["no"; 7].join("\n")
    );

    cluster.as_user(ALICE).submit("--wrap 'echo $0 >script; exec sleep 600'");
    let read = format!("cat {}", cluster.await_file("script"));
    assert!(cluster.as_user(ALICE).run(&read).contains("sleep 600"));
    cluster.as_user(BOB).refused(&read, "Permission denied");
}

fn missing_folders_are_made_for_output_but_not_for_work() {
    let cluster = Cluster::start();
    assert_eq!(cluster.run("sbatch -QW -o logs/%j/out --wrap 'echo made'; cat logs/1/out"), "made");
    let printed = cluster.run("sbatch -QW -D $PWD/absent -o $PWD/out --wrap pwd; cat out");
    assert!(printed.ends_with("No such file or directory: going to /tmp instead\n/tmp"), "{printed}");
}

fn a_script_that_cannot_start_says_why() {
    let cluster = Cluster::start();
    let printed = output(&cluster, "<<<'#!/no/shell'");
    assert!(printed.starts_with("status 2\n") && printed.contains("bad interpreter(/no/shell)"), "{printed}");
    let printed = output(&cluster, "--input=absent --wrap 'echo ran'");
    assert!(printed.ends_with("work/absent: No such file or directory"), "{printed}");
    assert_eq!(cluster.run("sinfo -hR"), "");
}

fn limits_are_the_submitters_unless_the_site_excepts_them() {
    let cluster = Cluster::setup().conf("PropagateResourceLimitsExcept=MEMLOCK").start();
    let limits = |options: &str| {
        let job = "--wrap 'ulimit -Sn; [ $(ulimit -Sl) = $(ulimit -Hl) ] && echo all || ulimit -Sl'";
        cluster.run(&format!("ulimit -Sn 321 -Sl 16; sbatch -QW -o out {options} {job}; cat out"))
    };
    assert_eq!(limits(""), "321\nall");
    assert_eq!(limits("--propagate=MEMLOCK"), format!("{}\n16", cluster.run("ulimit -Hn")));
}

fn a_cancelled_job_has_kill_wait_to_save_its_work() {
    let cluster = Cluster::setup().conf("KillWait=600").start();
    let save = "while [ -e /proc/$$ ]; do sleep 0.01; done; echo saved >checkpoint; exit";
    let job = cluster
        .submit(&format!("--wrap '(trap \"{save}\" TERM; echo >ready; while :; do sleep 0.1; done) & wait'"));
    cluster.await_file("ready");
    cluster.run(&format!("scancel {job}"));
    cluster.await_state(job, "CANCELLED");
    assert_eq!(cluster.run("cat checkpoint"), "saved");
}

fn a_notice_reaches_the_error_file() {
    let cluster = Cluster::start();
    let job = cluster.submit("-e errors --wrap 'echo >ready; exec sleep 600'");
    cluster.await_file("ready");
    cluster.run(&format!("scontrol notify {job} save your work"));
    assert!(cluster.await_file("errors").ends_with("] error: save your work"));
}

fn usage_counts_every_process_of_the_job() {
    let cluster = Cluster::setup().conf("JobAcctGatherType=jobacct_gather/linux").start();
    let job = cluster.submit("--wrap '(dd if=/dev/zero of=/dev/null bs=64M count=1 &) | cat'");
    let field = |name: &str| format!("sacct -nP -j {job}.batch --noconvert -o {name}");
    cluster.await_output(&field("State"), "COMPLETED");
    let peak: u64 = cluster.run(&field("MaxRSS")).trim_end_matches('K').parse().unwrap();
    assert!(peak >= 64 << 10, "{peak}");
}

fn task_prolog_and_epilog_run_around_the_script() {
    let before = "#!/bin/sh\n[ $SLURM_JOB_NAME != refused ] || exit 3\necho 'export A=x y'; echo unset B; echo print hi\n";
    let setup = Cluster::setup().conf("TaskProlog={etc}/before").conf("TaskEpilog={etc}/after");
    let cluster =
        setup.file("before", before).file("after", "#!/bin/sh\necho $SLURM_SCRIPT_CONTEXT >&2\n").start();
    assert_eq!(
        output(&cluster.with("B", "set"), "--wrap 'echo $A ${B-unset}'"),
        "hi\nx y unset\nepilog_task"
    );
    let refused = output(&cluster, "-J refused --wrap 'echo ran'");
    assert!(refused.starts_with("status 3\n[") && refused.contains("] error: TaskProlog"), "{refused}");
}

fn prologs_run_in_reverse_order_on_every_node_before_the_script() {
    let prolog = "#!/bin/sh\necho ${0##*/} >>$SLURM_JOB_WORK_DIR/$SLURMD_NODENAME\n";
    let setup = Cluster::setup().conf("Prolog={etc}/prolog.*").conf("PrologFlags=Alloc,Serial");
    let cluster = setup.file("prolog.1", prolog).file("prolog.2", prolog).start();
    assert_eq!(output(&cluster, "-N2 --wrap 'echo $(cat n1 n2)'"), "prolog.2 prolog.1 prolog.2 prolog.1");
}

fn a_prolog_that_overruns_drains_the_node() {
    let setup = Cluster::setup().conf("Prolog={etc}/prolog").conf("PrologEpilogTimeout=1");
    let cluster = setup.file("prolog", "#!/bin/sh\nexec sleep 600\n").start();
    cluster.submit("-w n1 --wrap true");
    cluster.await_output("sinfo -hR -o '%N %E'", "n1 Prolog error");
    assert!(
        std::fs::read_to_string(cluster.state("log/noded-n1.log")).unwrap().contains("prolog: timed out")
    );
}

fn a_daemon_that_a_prolog_starts_survives() {
    let prolog = "#!/bin/sh\ncd $SLURM_JOB_WORK_DIR\n\
                  setsid sh -c 'echo $$ >daemon; while [ -e daemon ]; do sleep 0.1; done' &\n\
                  until [ -s daemon ]; do sleep 0.01; done\n";
    let cluster = Cluster::setup().conf("Prolog={etc}/prolog").file("prolog", prolog).start();
    cluster.await_state(cluster.submit("--no-requeue --wrap 'kill -KILL $PPID; sleep 600'"), "NODE_FAIL");
    assert!(sluice_tests::is_alive(cluster.await_file("daemon")));
}

fn a_hang_up_applies_a_new_configuration() {
    let mut cluster = Cluster::setup().file("before", "#!/bin/sh\necho print reconfigured\n").start();
    cluster.edit(|files| files.set("TaskProlog={etc}/before"));
    cluster.signal("noded-n1", nix::sys::signal::SIGHUP);
    cluster.await_output("sbatch -QW -w n1 -o out --wrap true; cat out", "reconfigured");
}

fn a_job_and_its_prolog_are_told_its_size() {
    let prolog = "#!/bin/sh\necho $SLURM_JOB_NTASKS >$SLURM_JOB_WORK_DIR/tasks\n";
    let cluster = Cluster::setup().conf("Prolog={etc}/prolog").file("prolog", prolog).start();
    assert_eq!(
        output(&cluster, "-N2 --ntasks-per-node=3 --mem=1G --wrap 'ulimit -m; cat tasks'"),
        "1048576\n6"
    );
}

fn the_log_tells_of_a_jobs_start_and_end() {
    let cluster = Cluster::start();
    output(&cluster, "-w n1 --gres=gpu:1 --wrap 'exit 3'");
    let log = cluster.run(&format!("grep -o 'job 1-0: .*' {}", cluster.state("log/noded-n1.log").display()));
    let owner = cluster.run("echo \"$(id -un) (uid $(id -u))\"");
    assert_eq!(log, format!("job 1-0: starts for {owner} with GPUs 0\njob 1-0: ended with exit code 3"));
}

fn jobs_and_hooks_do_not_inherit_the_agents_oom_score() {
    let hook = "#!/bin/sh\ncat /proc/self/oom_score_adj >>${SLURM_JOB_WORK_DIR:-.}/scores\n";
    let cluster =
        Cluster::setup().conf("Prolog={etc}/hook").conf("TaskEpilog={etc}/hook").file("hook", hook).start();
    // Raising a score needs no privilege. The keeper of steps is already running.
    let agent = cluster.pid("noded-n1");
    cluster.run(&format!(
        "for pid in {agent} $(cat /proc/{agent}/task/*/children); do echo 7 >/proc/$pid/oom_score_adj; done"
    ));
    let script = "-w n1 --wrap 'cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj'";
    assert_eq!(output(&cluster, script), "7\n0");
    assert_eq!(cluster.run("cat scores"), "0\n0");
}
