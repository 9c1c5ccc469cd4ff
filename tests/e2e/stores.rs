//! `sluice store`, on SQLite and PostgreSQL.

use std::fs;

use sluice_tests::hosts::{DATABASE, Program};
use sluice_tests::{ALICE, Cluster, Hosts, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        both_stores_move_to_postgres_under_a_running_job,
        a_restore_runs_nothing_twice_and_keeps_history_on_sqlite,
        a_restore_runs_nothing_twice_and_keeps_history_on_postgres,
        a_bad_backup_or_a_running_daemon_changes_nothing,
        slurms_accounts_and_history_come_along_as_the_guide_says,
        old_jobs_are_purged_into_an_archive_that_sacct_reads,
    ]
}

const UNTIL_GO: &str = "--wrap 'echo $SLURM_JOB_ID >>began; until [ -e go ]; do sleep 0.1; done'";
const HISTORY: &str = "sacct -anPD -S now-1day -o JobID,State,Start,End,AllocTRES";

fn both_stores_move_to_postgres_under_a_running_job() {
    let mut hosts = Hosts::setup().postgres().build();
    hosts.edit(|files| files.replace("store =", "#store ="));
    hosts.start_all();
    let (head, alice) = (hosts.on("head"), hosts.on("login").as_user(ALICE));
    head.run("sacctmgr -i add account vision");
    alice.submit("-W --gres=gpu:1 --wrap 'srun true'");
    let (running, held) = (alice.submit(UNTIL_GO), alice.submit("-H -o out --wrap 'echo kept'"));
    alice.await_file("began");
    head.await_output(&format!("sacct -anPX -j {running},{held} -o State | xargs"), "RUNNING PENDING");
    let before = head.run(HISTORY);

    head.refused("sluice store move ctld", "first set controller.store");
    hosts.edit(|files| files.replace("#store =", "store ="));
    for program in [Program::Ctld, Program::Dbd] {
        let command = format!("sluice store move {}", program.name());
        head.refused(&command, "first: another");
        hosts.kill("head", program);
        head.refused(program.name(), &format!("run `{command}`"));
        assert!(head.run(&command).contains(&format!("rows to postgres://{DATABASE}/")));
        head.refused(&command, "--replace discards them");
        hosts.start("head", program);
    }
    assert_eq!(head.run(HISTORY), before);
    assert_eq!(head.run("sacctmgr -nP show account vision format=account"), "vision");
    alice.run(&format!("touch go; scontrol release {held}"));
    assert_eq!(alice.await_file("out"), "kept");
    head.await_output("sacct -anPX -o State | xargs", "COMPLETED COMPLETED COMPLETED");
    assert_eq!(alice.await_file("began"), running.to_string());
}

fn a_restore_runs_nothing_twice_and_keeps_history(mut hosts: Hosts) {
    let (head, alice) = (hosts.on("head"), hosts.on("login").as_user(ALICE));
    let first = alice.submit(&format!("-w n1 {UNTIL_GO}"));
    let second = alice.submit(&format!("-w n1 -d afterok:{first} --array=0-1 {UNTIL_GO}"));
    alice.await_file("began");
    head.run("sluice store backup ctld ctld.backup; touch go");
    head.await_output("sacct -anPX -o State | xargs", "COMPLETED COMPLETED COMPLETED");
    head.await_output("squeue -h; rm -f go", "");
    let unknown = alice.submit(&format!("-w n2 {UNTIL_GO}"));
    head.await_output("wc -l <began", "4");
    head.await_output(&format!("sacct -nPX -j {unknown} -o State"), "RUNNING");
    head.run("sluice store backup dbd dbd.backup");

    hosts.kill("head", Program::Ctld);
    head.refused("sluice store restore ctld ctld.backup", "--replace discards them");
    assert!(head.run("sluice store restore ctld ctld.backup --replace").ends_with("after the backup: 2."));
    hosts.start("head", Program::Ctld);
    head.await_output("sinfo -hN -o '%N %T' | tr -d '*' | xargs", "n1 idle n2 drained");
    assert_eq!(
        head.run("squeue -h -S i -o '%i %r' | xargs"),
        format!("{first} JobHeldAdmin {second}_[0-1] JobHeldAdmin")
    );
    let states = |job| format!("sacct -nPXD -j {job} -o State | sort | xargs");
    head.await_output(&states(first), "COMPLETED PENDING");
    head.await_output(&states(unknown), "NODE_FAIL");

    head.run(&format!("scancel {second}; scontrol update NodeName=n2 State=DOWN Reason=restore"));
    head.await_output("scontrol update NodeName=n2 State=RESUME; sinfo -h -o %T", "idle");
    head.run(&format!("touch go; scontrol release {first}"));
    head.await_output(&states(first), "COMPLETED COMPLETED");
    assert_eq!(head.run("wc -l <began"), "5");
    assert!(alice.submit("-W --wrap true") > unknown);

    hosts.kill("head", Program::Dbd);
    head.run("sluice store restore dbd dbd.backup --replace");
    hosts.start("head", Program::Dbd);
    assert_eq!(head.run(&format!("sacct -nPX -j {second} -o State | xargs")), "COMPLETED COMPLETED");
    let last = alice.submit("-W --wrap true");
    head.await_output(&states(last), "COMPLETED");
}

fn a_restore_runs_nothing_twice_and_keeps_history_on_sqlite() {
    a_restore_runs_nothing_twice_and_keeps_history(Hosts::setup().start());
}

fn a_restore_runs_nothing_twice_and_keeps_history_on_postgres() {
    a_restore_runs_nothing_twice_and_keeps_history(Hosts::setup().postgres().start());
}

fn a_bad_backup_or_a_running_daemon_changes_nothing() {
    let mut hosts = Hosts::setup().controllers(&["head", "spare"]).postgres().start();
    let head = hosts.on("head");
    let job = head.submit("-H --wrap true");
    head.run("sluice store backup ctld good; sluice store backup dbd other; head -c 9000 good >cut; echo text >text");
    head.refused("sluice store backup ctld good", "exists already");
    head.as_user(ALICE).refused("sluice store backup ctld mine", "as SlurmUser");
    head.refused("sluice store restore ctld good --replace", "stop ctld first");
    hosts.kill("head", Program::Ctld);
    hosts.on("login").await_state(job, "PENDING");
    head.refused("sluice store restore ctld good --replace", "spare leads");

    hosts.kill("spare", Program::Ctld);
    for file in ["other", "cut", "text"] {
        let restore =
            format!("sluice store restore ctld {file} --replace 2>&1 | grep -c '{file} is no backup'");
        head.await_output(&restore, "1");
    }
    hosts.kill("head", Program::Dbd);
    head.run("sed s/=hosts/=elsewhere/ head/slurm.conf >head/other.conf");
    for (daemon, file) in [("ctld", "good"), ("dbd", "other")] {
        head.refused(
            &format!("sluice store -f head/other.conf restore {daemon} {file} --replace"),
            "ClusterName is elsewhere",
        );
    }
    hosts.start("head", Program::Ctld);
    assert_eq!(head.run("squeue -h -o %r"), "JobHeldUser");
}

fn old_jobs_are_purged_into_an_archive_that_sacct_reads() {
    let cluster = Cluster::start();
    cluster.submit("-W -J old --wrap 'srun true'");
    let waiting = cluster.submit("-H --wrap true");
    let steps = "-anP --allclusters -S 2020-01-01 -s CD -E now -o JobID,JobName,State";
    cluster.await_output(&format!("sacct {steps} | wc -l"), "3");
    let before = cluster.run(&format!("sacct {steps}"));
    let purge = format!("sluice store purge --state {} --older-than", cluster.state("").display());
    assert_eq!(cluster.run(&format!("{purge} 1")), "Removed 0 job records.");
    assert!(cluster.run(&format!("{purge} 0 --archive archive")).starts_with("Removed 1 job records."));
    cluster.refused(&format!("{purge} 0 --archive archive"), "exists already");
    cluster.await_output(&format!("sacct -anP -j 1,{waiting} -o JobID"), &waiting.to_string());

    cluster.run(
        "mkdir -p old/dbd; cp archive old/dbd/dbd.sqlite
         printf '%s\\n' ClusterName=archive SlurmctldHost=localhost NodeName=none ProctrackType=proctrack/linuxproc >old/slurm.conf",
    );
    assert_eq!(
        cluster.run(&format!("sluice up --quiet --config old/slurm.conf --state old -- sacct {steps}")),
        before
    );
}

/// The two files are what Slurm 22.05 wrote for the guide's commands.
fn slurms_accounts_and_history_come_along_as_the_guide_says() {
    let cluster = Cluster::setup()
        .conf("ClusterName=testbed")
        .conf("AccountingStorageTRES=gres/gpu,gres/gpu:h100")
        .start();
    let history = include_str!("../slurm-site/history");
    fs::write(cluster.path("history"), history).unwrap();
    fs::write(cluster.path("accounts.cfg"), include_str!("../slurm-site/accounts.cfg")).unwrap();
    let import = format!("sluice store import --state {}", cluster.state("").display());
    let guide = include_str!("../../docs/moving-from-slurm.md");
    let sacct = guide.lines().find_map(|line| line.strip_suffix(" >history")).unwrap();

    for (edit, complaint) in [
        ("1s/|UID//", "bad:1: the column UID is missing"),
        (
            "13s/|1798692293|/|2026-12-31T04:44:53|/",
            "bad:13: Submit is \"2026-12-31T04:44:53\"; expected seconds",
        ),
        ("15s/|REQUEUED.*//", "bad:15: there are 24 columns, and this row has 10"),
    ] {
        cluster.refused(&format!("sed '{edit}' history >bad; {import} bad"), complaint);
    }
    assert_eq!(cluster.run(&format!("{sacct} | wc -l")), "1");

    cluster
        .run("sacctmgr -i load accounts.cfg; { printf '\\xef\\xbb\\xbf'; sed 's/$/\\r/' history; } >saved");
    for file in ["history", "saved"] {
        let said = "Imported 6 job records, and left out 1 that had not ended. Set FirstJobId above 8, so that no id is used twice.";
        assert_eq!(cluster.run(&format!("{import} {file}")), said);
        let kept = history.lines().filter(|line| !line.starts_with('8') && *line != "lines");
        assert_eq!(Vec::from_iter(cluster.run(sacct).lines()), Vec::from_iter(kept));
    }
    cluster.run(&format!("cat history history >joined; {import} joined"));
    assert_eq!(cluster.run(&format!("{sacct} -nX | wc -l")), "6");
    let report = "sreport -nP -T gres/gpu -t seconds user TopUsage start=2026-12-30 end=2027-01-01 format=login,account,used";
    assert_eq!(cluster.run(&format!("{report} | head -1")), "user1|vision|4");
}
