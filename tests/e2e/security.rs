//! What one user cannot do to another, or to the cluster.

use std::os::unix::net::UnixStream;

use sluice_rpc::local::{Daemon, Folder};
use sluice_tests::{ALICE, BOB, Cluster, Shell, Test, need_root, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_user_cannot_submit_as_another,
        a_user_cannot_cancel_or_alter_anothers_job,
        a_user_cannot_administer,
        a_nodes_root_reaches_only_roots_jobs_on_that_node,
        a_user_cannot_read_anothers_script_or_environment,
        a_job_writes_only_where_its_user_can,
        keys_databases_and_logs_are_private,
        oversized_requests_are_refused,
        one_users_idle_connections_do_not_lock_out_another,
    ]
}

const DENIED: &str = "permission denied";

fn two_users() -> (Cluster, Shell, Shell) {
    need_root();
    let cluster = Cluster::start();
    let (alice, bob) = (cluster.as_user(ALICE), cluster.as_user(BOB));
    (cluster, alice, bob)
}

fn a_user_cannot_submit_as_another() {
    let (cluster, _, bob) = two_users();
    for option in [format!("--uid={ALICE}"), "--uid=0".into(), "--gid=0".into()] {
        let outcome = bob.attempt(&format!("sbatch {option} --wrap id"));
        assert!(outcome.status != Some(0) && !outcome.stderr.is_empty(), "{option}: {outcome:?}");
    }
    assert_eq!(cluster.run("squeue -h -t all"), "");

    let posing = bob.with("USER", "root").with("LOGNAME", "root").with("SLURM_JOB_UID", "0");
    posing.submit("-W -o out --wrap 'id -un; id -G'");
    assert_eq!(bob.await_file("out"), bob.run(&format!("id -un; id -G {BOB}")));
}

fn a_user_cannot_cancel_or_alter_anothers_job() {
    let (cluster, alice, bob) = two_users();
    let (running, held) = (alice.submit("--wrap 'sleep 1000'"), alice.submit("-H --wrap true"));
    cluster.await_state(running, "RUNNING");
    let view = "squeue -h -o '%i %j %T %r %l %y %k'";
    let before = cluster.run(view);
    for command in [
        format!("scancel {running}"),
        format!("scancel -s KILL -f {running}"),
        format!("scancel {held}"),
        format!("scontrol requeue {running}"),
        format!("scontrol suspend {running}"),
        format!("scontrol notify {running} hello"),
        format!("scontrol hold {running}"),
        format!("scontrol release {held}"),
        format!("scontrol update JobId={held} Name=mine Comment=mine"),
        format!("scontrol update JobId={running} TimeLimit=1"),
    ] {
        let outcome = bob.attempt(&command);
        assert!(outcome.status != Some(0) && !outcome.stderr.is_empty(), "{command}: {outcome:?}");
    }
    bob.attempt(&format!("scancel -u {ALICE}; scancel -p main"));
    assert_eq!(cluster.run(view), before);
    alice.run(&format!("scancel {running} {held}"));
    cluster.await_output(view, "");
}

fn a_nodes_root_reaches_only_roots_jobs_on_that_node() {
    need_root();
    let cluster = Cluster::start();
    cluster.run("salloc --no-shell -w n1; salloc --no-shell -w n2");
    cluster.as_user(ALICE).run("salloc --no-shell -w n1");
    let sockets = Folder::create(&cluster.etc("slurm.conf")).unwrap();
    let on_n1 = cluster.with("SLUICE_SOCKET", sockets.socket(Daemon::Agent("n1")));
    assert_eq!(on_n1.run("srun --jobid=1 printenv SLURMD_NODENAME"), "n1");
    on_n1.run("scontrol update JobId=1 Comment=mine");
    for job in [2, 3] {
        on_n1.refused(&format!("srun --jobid={job} true"), DENIED);
        on_n1.refused(&format!("sbcast --jobid={job} /bin/true $PWD/copy"), DENIED);
        on_n1.refused(&format!("scancel {job}"), DENIED);
    }
    on_n1.refused("salloc --no-shell", DENIED);
    on_n1.run("scancel 1");
}

fn a_user_cannot_administer() {
    let (cluster, _, bob) = two_users();
    for command in [
        "update NodeName=n1 State=DRAIN Reason=x",
        "update PartitionName=main State=DOWN",
        "reconfigure",
        "shutdown",
    ] {
        bob.refused(&format!("scontrol {command}"), "only an administrator");
    }
    assert_eq!(cluster.run("sinfo -h -o '%a %T'"), "up idle");
}

fn a_user_cannot_read_anothers_script_or_environment() {
    const SECRET: &str = "hunter2-hunter2";
    let (cluster, alice, bob) = two_users();
    alice.run(&format!("umask 077; printf '#!/bin/sh\\n# {SECRET}\\necho $$ >pid\\nsleep 1000\\n' >job.sh"));
    let job = alice.with("TOKEN", SECRET).submit("job.sh");
    let pid = alice.await_file("pid");
    cluster.await_output("sacct -nPX -o State", "RUNNING");

    let fetch = format!("scontrol write batch_script {job} -");
    assert!(alice.run(&fetch).contains(SECRET));
    bob.refused(&fetch, DENIED);
    let views = format!(
        "scontrol -dd show job {job}; squeue -o %all; sacct -a -o ALL; sacct -j {job} --batch-script || true; \
         sacct -j {job} --env-vars || true"
    );
    assert!(!bob.run(&views).contains(SECRET));

    // Root lists the files, since a folder that cannot be listed may still be entered.
    let state = cluster.state("");
    let holders = cluster.run(&format!("grep -rlF --exclude-dir=bin {SECRET} {}", state.display()));
    for file in holders.lines().chain([format!("/proc/{pid}/environ").as_str()]) {
        bob.refused(&format!("cat {file}"), "Permission denied");
    }
}

fn a_job_writes_only_where_its_user_can() {
    let (cluster, _, bob) = two_users();
    cluster.run("mkdir closed; echo kept >closed/file; (umask 077; echo secret >private)");
    bob.run(
        "mkdir own; ln -s ../closed/file own/old; ln -s ../closed/new own/new; ln -s ../closed own/folder",
    );
    for option in [
        "-o closed/file",
        "-o closed/new",
        "-e closed/new",
        "-o own/old",
        "-o own/new",
        "-o own/folder/x",
        "-i private",
    ] {
        let job = bob.submit(&format!("{option} --wrap 'cat; echo written; echo written >&2'"));
        cluster.await_state(job, "FAILED");
    }
    bob.attempt("sbatch -W -o closed/made/out --wrap true");
    assert_eq!(cluster.run("ls closed; cat closed/file; stat -c %U closed/file"), "file\nkept\nroot");
    assert_eq!(cluster.attempt("grep -l secret slurm-*").stdout, "");
}

fn keys_databases_and_logs_are_private() {
    let (cluster, alice, bob) = two_users();
    alice.submit("-W --wrap true");
    let shell = cluster.with("STATE", cluster.state(""));
    let files = shell.run("find $STATE/{keys,ctld,dbd,log} -type f ! -name ca.crt");
    assert!(files.contains("keys/ca.key") && files.contains("log/ctld.log"));
    files.lines().for_each(|file| bob.refused(&format!("cat {file}"), "Permission denied"));
    let writable = bob.with("STATE", cluster.state("")).attempt("find $STATE ! -type l -writable");
    assert_eq!(writable.stdout, "");
}

fn oversized_requests_are_refused() {
    let cluster = Cluster::start();
    cluster.run("{ echo '#!/bin/sh'; head -c 100000000 /dev/zero | tr '\\0' '#'; } >huge.sh");
    cluster.run("head -c 6000000 huge.sh >large.sh");
    cluster.run("for n in $(seq 70); do printf 'V%s=%0100000d\\0' $n 0; done >huge.env");
    for (arguments, cause) in [
        ("huge.sh", "larger than the limit"),
        ("large.sh", "max_script_size"),
        ("</dev/zero", "larger than the limit"),
        ("--export-file=huge.env --wrap true", "larger than the limit"),
        ("--array=0-99999999999 --wrap true", "array"),
        ("--array=0-3999999 --wrap true", "array"),
        ("-w 'n[0-99999999999]' --wrap true", "host"),
        ("-x 'n[0-9999]x[0-9999]y[0-9999]' --wrap true", "host"),
    ] {
        cluster.refused(&format!("sbatch {arguments}"), cause);
    }
    assert_eq!(cluster.submit("-W --wrap true"), 1);
}

fn one_users_idle_connections_do_not_lock_out_another() {
    const DESCRIPTORS: usize = 256;
    need_root();
    let cluster = Cluster::setup().descriptors(DESCRIPTORS).start();
    let socket = Folder::create(&cluster.etc("slurm.conf")).unwrap().socket(Daemon::Controller);
    let _idle: Vec<_> = (0..DESCRIPTORS).map(|_| UnixStream::connect(&socket).unwrap()).collect();
    cluster.as_user(BOB).submit("-W --wrap true");
}
