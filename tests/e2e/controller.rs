//! The controller's dealings with the world outside it: programs, groups, files and silent nodes.

use nix::sys::signal::Signal;
use sluice_tests::{ALICE, BOB, Cluster, Test, eventually, is_alive};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        mail_goes_through_mailprog_with_the_name_as_text,
        the_controllers_prolog_and_epilog_surround_the_job,
        a_frozen_nodes_job_runs_elsewhere_and_the_old_one_is_killed_on_its_return,
        allow_groups_closes_a_partition,
        a_whole_node_partition_gives_every_core_and_gpu,
        a_job_on_a_removed_node_is_killed_and_runs_elsewhere,
        a_node_whose_files_differ_is_named,
        a_bad_file_leaves_the_old_configuration_running,
    ]
}

fn mail_goes_through_mailprog_with_the_name_as_text() {
    let mailer =
        "#!/bin/sh\nprintf '%s|%s|%s\\n' \"$1\" \"$2\" \"$3\" >>{etc}/../mail-$SLURM_JOB_MAIL_TYPE\n";
    let cluster = Cluster::setup().conf("MailProg={etc}/mailer").file("mailer", mailer).start();
    cluster.submit("-J $'$(id)\\nBcc: x' --mail-type=FAIL --mail-user=team@example.org --wrap 'exit 4'");
    let mail = format!("sed 's/time 00:00:../time T/' {}", cluster.etc("../mail-*").display());
    cluster.await_output(
        &mail,
        "-s|Slurm Job_id=1 Name=$(id) Bcc: x Failed, Run time T, FAILED, ExitCode 4|team@example.org",
    );
    cluster.refused("sbatch --mail-type=END --mail-user=-X/etc/passwd --wrap true", "mail address");
}

fn the_controllers_prolog_and_epilog_surround_the_job() {
    let hook = "#!/bin/sh\necho $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID $SLURM_JOB_EXIT_CODE2 >>$SLURM_JOB_WORK_DIR/log\n";
    let setup = Cluster::setup().conf("PrologSlurmctld={etc}/hook").conf("EpilogSlurmctld={etc}/hook");
    let cluster = setup.file("hook", hook).start();
    let log = cluster.run("sbatch -Q --wait --wrap 'echo job >>log; exit 2' || cat log");
    assert_eq!(log, "prolog_slurmctld 1\njob\nepilog_slurmctld 1 2:0");
}

fn a_frozen_nodes_job_runs_elsewhere_and_the_old_one_is_killed_on_its_return() {
    let cluster = Cluster::setup().conf("SlurmdTimeout=15").conf("ReturnToService=1").start();
    let job = cluster.submit("--wrap 'echo $$ >$SLURMD_NODENAME; exec sleep 1000'");
    let first = cluster.await_file("n1");
    cluster.signal("noded-n1", Signal::SIGSTOP);
    let second = cluster.await_file("n2");
    assert_eq!(cluster.run("sinfo -h -n n1 -o '%T %E'"), "down* Not responding");

    cluster.signal("noded-n1", Signal::SIGCONT);
    cluster.run("sbatch --wait -w n1 --wrap true");
    assert!(!is_alive(first) && is_alive(second));
    cluster.await_output(&format!("sacct -nPXD -j {job} -o State,NodeList"), "NODE_FAIL|n1\nRUNNING|n2");
}

fn allow_groups_closes_a_partition() {
    let cluster = Cluster::setup()
        .conf("EnforcePartLimits=ALL")
        .conf("PartitionName=team Nodes=n2 AllowGroups=daemon")
        .start();
    let (member, other) = (cluster.as_user(ALICE), cluster.as_user(BOB));
    member.run("sbatch --wait -p team --wrap true");
    other.refused("sbatch -p team --wrap true", "group not permitted");
    let held = other.submit("--hold --wrap true");
    other.refused(&format!("scontrol update job {held} partition=team"), "group not permitted");
    cluster.refused(&format!("scontrol update job {held} partition=team"), "group not permitted");
    assert!(member.run("sinfo -h -o %R").contains("team") && !other.run("sinfo -h -o %R").contains("team"));

    let running = member.submit("-p team --wrap 'sleep 1000'");
    cluster.await_state(running, "RUNNING");
    cluster.run(&format!("scontrol update partition=team AllowGroups=root && scontrol requeue {running}"));
    cluster.run(&format!("scontrol update job {running} StartTime=now"));
    cluster.await_output(&format!("squeue -h -j {running} -o %r | grep -o 'not in group'"), "not in group");
}

fn a_whole_node_partition_gives_every_core_and_gpu() {
    let cluster = Cluster::setup().conf("PartitionName=whole Nodes=n1 OverSubscribe=EXCLUSIVE").start();
    cluster.submit("-p whole --wrap 'echo $SLURM_CPUS_ON_NODE gpu:h100:$SLURM_GPUS_ON_NODE; sleep 1000'");
    assert_eq!(cluster.await_file("slurm-1.out"), cluster.run("sinfo -h -p whole -o '%c %G'"));
    cluster.submit("-w n1 --wrap true");
    assert_eq!(cluster.run("squeue -h -j 2 -o '%T %r'"), "PENDING Resources");
}

fn a_bad_file_leaves_the_old_configuration_running() {
    let mut cluster = Cluster::start();
    cluster.edit(|files| {
        ["MaxArraySize=7", "PartitionName=extra Nodes=n9"].into_iter().for_each(|line| files.set(line))
    });
    cluster.refused("scontrol reconfigure", "slurm.conf:");
    cluster.run("sbatch --wait --array=100 --wrap true");

    cluster.edit(|files| files.set("PartitionName=extra Nodes=n2"));
    cluster.run("scontrol reconfigure && sbatch --wait -p extra --wrap true");
    cluster.refused("sbatch --array=100 --wrap true", "MaxArraySize");
}

fn a_job_on_a_removed_node_is_killed_and_runs_elsewhere() {
    let mut cluster = Cluster::start();
    cluster.submit("--wrap 'echo $$ >$SLURMD_NODENAME; exec sleep 1000'");
    let first = cluster.await_file("n1");
    cluster.edit(|files| files.unset("NodeName=n1"));
    cluster.run("scontrol reconfigure");
    let second = cluster.await_file("n2");
    eventually("the first attempt to end", || (!is_alive(&first)).then_some(()));
    assert!(is_alive(second));
}

fn a_node_whose_files_differ_is_named() {
    let mut cluster = Cluster::start();
    let verdict = "scontrol show config | grep -oP '^HASH_VAL *= \\K.*'";
    cluster.edit(|files| files.set("KillWait=7"));
    cluster.signal("noded-n2", Signal::SIGHUP);
    cluster.await_output(verdict, "Different on n2");
    cluster.run("scontrol reconfigure");
    cluster.await_output(verdict, "Match");
}
