//! What the controller has acknowledged, it keeps: through crashes, lost replies and a failing database.

use std::collections::BTreeSet;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::{fs, io, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sluice_rpc::local::{Daemon, Folder};
use sluice_tests::postgres::Postgres;
use sluice_tests::{Cluster, Test, eventually, need_program, need_root};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        a_submit_is_synced_before_it_is_answered,
        a_submit_whose_reply_is_lost_makes_one_job,
        every_job_runs_once_though_every_daemon_keeps_crashing,
        every_step_runs_once_and_alone_though_the_controller_keeps_stopping,
        an_empty_state_folder_kills_no_job,
        on_postgres_an_outage_refuses_submits_and_loses_nothing,
        on_postgres_steps_outlast_failed_commits_and_a_crash,
    ]
}

fn a_submit_is_synced_before_it_is_answered() {
    // Attaching to a process that is not one's own child takes root on most systems.
    need_root();
    let strace = need_program("strace");
    let cluster = Cluster::start();
    let calls = "trace=read,recvfrom,recvmsg,write,writev,sendto,sendmsg,pwrite64,fsync,fdatasync";
    let ctld = cluster.pid("ctld");
    let mut tracer = cluster.command(strace);
    tracer
        .args(["-f", "-y", "-s", "65536", "-e", calls, "-o", "trace", "-p", &ctld.to_string()])
        .stderr(Stdio::null());
    let mut tracer = tracer.spawn().unwrap();
    cluster.await_output(&format!("cat /proc/{ctld}/task/*/status | grep -c 'TracerPid:.0$'"), "0");

    // The unknown QOS is in the request, in the stored answer and in the reply's warning.
    const MARK: &str = "follow-this-job";
    cluster.run(&format!("sbatch --hold --qos={MARK} --wrap true"));
    kill(Pid::from_raw(tracer.id() as i32), Signal::SIGINT).unwrap();
    tracer.wait().unwrap();

    let trace = fs::read_to_string(cluster.path("trace")).unwrap();
    let lines: Vec<_> = trace.lines().collect();
    let first_after = |from: usize, what: &str, test: &dyn Fn(&str) -> bool| {
        from + lines[from..]
            .iter()
            .position(|line| test(line))
            .unwrap_or_else(|| panic!("no {what} in\n{trace}"))
    };
    let request = first_after(0, "request", &|line| line.contains(MARK));
    let written =
        first_after(request, "write", &|line| line.contains(MARK) && line.contains("ctld.sqlite-wal>"));
    let sync =
        first_after(written, "sync", &|line| line.contains("sync(") && line.contains("ctld.sqlite-wal>"));
    let synced = first_after(sync, "end of the sync", &|line| line.contains("sync") && line.ends_with("= 0"));
    let reply = first_after(request + 1, "reply", &|line| line.contains(MARK) && line.contains("<socket:"));
    assert!(synced < reply, "the reply left before the sync ended:\n{trace}");
}

fn copy(mut from: UnixStream, mut to: UnixStream) {
    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
}

fn a_submit_whose_reply_is_lost_makes_one_job() {
    let cluster = Cluster::start();
    let controller = Folder::create(&cluster.etc("slurm.conf")).unwrap().socket(Daemon::Controller);
    let proxy = UnixListener::bind(cluster.path("proxy")).unwrap();
    let shell = cluster.with("SLUICE_SOCKET", cluster.path("proxy"));
    let sbatch = thread::spawn(move || shell.submit("--hold --wrap true"));

    let (client, _) = proxy.accept().unwrap();
    copy(client.try_clone().unwrap(), UnixStream::connect(&controller).unwrap());
    cluster.await_output("squeue -h -o %i", "1");
    cluster.crash("ctld");
    cluster.run("squeue");
    client.shutdown(Shutdown::Both).unwrap();

    let (client, server) = (proxy.accept().unwrap().0, UnixStream::connect(&controller).unwrap());
    copy(client.try_clone().unwrap(), server.try_clone().unwrap());
    copy(server, client);
    assert_eq!(sbatch.join().unwrap(), 1);
    assert_eq!(cluster.run("squeue -h -o %i"), "1");
}

fn every_job_runs_once_though_every_daemon_keeps_crashing() {
    const JOBS: u32 = 120;
    let cluster = Cluster::start();
    let job = "-o /dev/null --gres=gpu:1 --wrap 'echo $SLURM_JOB_ID >>ran; sleep 0.05'";
    let shell = sluice_tests::Shell::clone(&cluster);
    let submitter = thread::spawn(move || (0..JOBS).map(|_| shell.submit(job)).collect::<BTreeSet<_>>());
    let ran = || fs::read_to_string(cluster.path("ran")).unwrap_or_default();
    for (round, daemon) in ["ctld", "noded-n1", "dbd", "ctld", "noded-n1", "ctld"].into_iter().enumerate() {
        eventually("more jobs to run", || (ran().lines().count() > 15 * round).then_some(()));
        cluster.crash(daemon);
    }

    assert_eq!(submitter.join().unwrap(), (1..=JOBS).collect());
    cluster.await_output(
        "sacct -nPD -S now-1hour -o State | uniq -c | xargs",
        &format!("{} COMPLETED", 2 * JOBS),
    );
    let mut ran: Vec<u32> = ran().lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, (1..=JOBS).collect::<Vec<_>>());
}

fn every_step_runs_once_and_alone_though_the_controller_keeps_stopping() {
    const STEPS: usize = 60;
    let cluster = Cluster::start();
    // Two steps with the same GPU would make the same folder.
    let task = "mkdir gpu$SLURM_STEP_GPUS && echo $1 >>ran && sleep 0.1 && rmdir gpu$SLURM_STEP_GPUS";
    let srun = format!("srun -Q --exact -n1 --gres=gpu:1 sh -c '{task}' sh $number");
    fs::write(cluster.path("session"), format!("for number in $(seq {STEPS}); do {srun} & done; wait"))
        .unwrap();
    let shell = sluice_tests::Shell::clone(&cluster);
    let salloc = thread::spawn(move || shell.run("salloc -N1 -n4 --gres=gpu:2 sh session"));
    let ran = || fs::read_to_string(cluster.path("ran")).unwrap_or_default();
    for (round, signal) in
        [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL, Signal::SIGTERM].into_iter().enumerate()
    {
        eventually("more steps to run", || (ran().lines().count() > 10 * round).then_some(()));
        let old = cluster.pid("ctld");
        kill(old, signal).unwrap();
        eventually("a restart", || (cluster.pid("ctld") != old).then_some(()));
    }

    salloc.join().unwrap();
    cluster.await_output("sacct -nP -j 1 -o State | uniq -c | xargs", &format!("{} COMPLETED", STEPS + 1));
    let mut ran: Vec<usize> = ran().lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, (1..=STEPS).collect::<Vec<_>>());
}

fn on_postgres_an_outage_refuses_submits_and_loses_nothing() {
    let mut server = Postgres::start();
    let cluster = Cluster::setup()
        .file("sluice.toml", &format!("[controller]\nstore = \"{}\"\n", server.url()))
        .start();
    let running =
        cluster.submit("--wrap 'echo up; until [ -e go ]; do sleep 0.1; done; echo done >done; exit 3'");
    let waiting = cluster.submit(&format!("-d afternotok:{running} --wrap 'echo after'"));
    cluster.await_file("slurm-1.out");

    server.stop();
    cluster.refused("sbatch --wrap true", "I/O error");
    cluster.run("touch go");
    cluster.await_file("done");
    assert_eq!(cluster.run("squeue -h -S i -o %T"), "RUNNING\nPENDING");

    server.resume();
    cluster.await_state(waiting, "COMPLETED");
    cluster.crash("ctld");
    assert_eq!(
        cluster.run("squeue -h -t all -S i -O state:10,exit_code: | xargs"),
        "FAILED 3:0 COMPLETED 0:0"
    );
}

fn on_postgres_steps_outlast_failed_commits_and_a_crash() {
    let mut server = Postgres::start();
    let cluster = Cluster::setup()
        .file("sluice.toml", &format!("[controller]\nstore = \"{}\"\n", server.url()))
        .start();
    let task = |name| format!("sh -c 'echo >{name}.up; until [ -e {name}.go ]; do sleep 0.1; done'");
    let steps = format!("srun {}; echo $? >first.end; srun {}", task("first"), task("second"));
    fs::write(cluster.path("steps"), steps).unwrap();
    cluster.run("(salloc -N2 sh steps; echo $? >status) >said 2>&1 &");
    cluster.await_file("first.up");

    server.stop();
    cluster.refused("sbatch --wrap true", "I/O error");
    cluster.run("touch first.go");
    assert_eq!(cluster.await_file("first.end"), "0");
    server.resume();
    cluster.await_file("second.up");
    cluster.crash("ctld");
    cluster.run("touch second.go");
    assert_eq!(cluster.await_file("status"), "0");
    cluster.await_output("sacct -nP -j 1 -o JobID,State | xargs", "1|COMPLETED 1.0|COMPLETED 1.1|COMPLETED");
}

fn an_empty_state_folder_kills_no_job() {
    let cluster = Cluster::start();
    let job = cluster.submit("--wrap 'echo >>starts; until [ -e go ]; do sleep 0.1; done'");
    cluster.await_file("starts");
    let (state, away) = (cluster.state("ctld"), cluster.state("away"));
    fs::rename(&state, &away).unwrap();
    cluster.crash("ctld");
    cluster
        .await_output("sinfo -h -n n1 -o %E | grep -o 'check StateSaveLocation'", "check StateSaveLocation");

    fs::remove_dir_all(&state).and_then(|()| fs::rename(&away, &state)).unwrap();
    cluster.crash("ctld");
    cluster.run("touch go");
    cluster.await_state(job, "COMPLETED");
    assert_eq!(cluster.run("wc -l <starts"), "1");
}
