//! Who speaks for whom, and how commands find their cluster, on separate hosts.

use sluice_tests::hosts::Program;
use sluice_tests::{ALICE, BOB, Hosts, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_login_host_speaks_for_its_users,
        a_compute_node_speaks_only_for_its_jobs_and_itself,
        a_host_with_another_clusters_key_gets_nothing,
        init_is_safe_to_run_again_and_a_daemon_checks_its_key,
        a_controller_without_root_serves_every_user_or_does_not_start,
        a_command_finds_the_cluster_that_its_file_describes_and_no_other,
    ]
}

fn a_login_host_speaks_for_its_users() {
    let hosts = Hosts::setup().start();
    let login = hosts.on("login");
    let job = login.as_user(ALICE).submit("-H -o out --wrap 'id -un'");
    login.as_user(BOB).refused(&format!("scancel {job}"), "permission denied");
    login.as_user(ALICE).run(&format!("scontrol release {job}"));
    assert_eq!(login.await_file("out"), ALICE);
    login.as_user(ALICE).await_output("sacct -nPX -o User,State", &format!("{ALICE}|COMPLETED"));
    login.run("scontrol update NodeName=n2 State=DRAIN Reason=test");
}

fn a_compute_node_speaks_only_for_its_jobs_and_itself() {
    let hosts = Hosts::setup().start();
    let (head, n1) = (hosts.on("head"), hosts.on("n1"));
    // It ends by itself if the test's folder goes.
    let job =
        head.as_user(ALICE).submit("-w n1 --wrap 'echo >running; while [ -e running ]; do sleep 0.1; done'");
    head.await_file("running");
    let bobs = head.as_user(BOB).submit("-H --wrap true");

    assert_eq!(n1.as_user(BOB).run("squeue -h -o %i | sort"), format!("{job}\n{bobs}"));
    let next = n1.as_user(ALICE).submit("-H --wrap true");
    n1.as_user(ALICE).run(&format!("scancel {next}"));
    for (shell, command) in [
        (hosts.on("n2").as_user(ALICE), "sbatch --wrap true".to_owned()),
        (n1.as_user(BOB), "sbatch --wrap true".into()),
        (n1.as_user(BOB), format!("scancel {bobs}")),
        (n1.clone(), "sbatch --wrap true".into()),
        (n1.clone(), format!("sbatch --uid={ALICE} --wrap true")),
        (n1.clone(), format!("scancel {bobs}")),
        (n1.clone(), format!("scontrol write batch_script {bobs} -")),
        (n1.clone(), "scontrol update NodeName=n2 State=DRAIN Reason=test".into()),
        (n1.clone(), "scontrol update NodeName=n[1-2] State=DRAIN Reason=test".into()),
        (n1.clone(), "scontrol reconfigure".into()),
    ] {
        let outcome = shell.attempt(&command);
        assert!(outcome.status != Some(0) && !outcome.stderr.is_empty(), "{command}: {outcome:?}");
    }
    n1.run("scontrol update NodeName=n1 State=DRAIN Reason=test");
    assert_eq!(head.run("sinfo -hR -o %N"), "n1");
    head.run("rm running");
    head.await_output("squeue -h -o %i", &bobs.to_string());
}

fn a_host_with_another_clusters_key_gets_nothing() {
    let mut hosts = Hosts::setup().bare(&["stranger"]).start();
    let stranger = hosts.on("stranger");
    stranger.run("mkdir -p /etc/slurm; cp login/{slurm.conf,sluice.toml} /etc/slurm");
    stranger.run("sed -i s,/login/,/stranger/, /etc/slurm/slurm.conf; sluice init --login login");
    // It trusts both authorities, so the refusal has to come from the controller.
    stranger.run("cat head/keys/ca.crt >>/etc/slurm/keys/ca.crt");
    hosts.start_as("stranger", Program::Noded, &["noded", "-N", "login"]);
    stranger.refused("scontrol ping", "DOWN");
    stranger.refused("scontrol ping", "DOWN");
    stranger.await_output("grep -c 'refused a connection.*key is not from this' head/log/ctld.log", "1");
    assert!(hosts.on("login").run("scontrol ping").contains("UP"));
}

fn init_is_safe_to_run_again_and_a_daemon_checks_its_key() {
    let hosts = Hosts::setup().build();
    let (head, sums) = (hosts.on("head"), "cksum head/keys/{ca*,con*,*n1.pem}");
    let before = head.run(sums);
    let report: serde_json::Value =
        serde_json::from_str(&head.run("sluice init --json --compute n3")).unwrap();
    let new = report["keys"].as_array().unwrap().iter().filter(|key| key["new"] == true);
    assert_eq!(new.map(|key| &key["host"]).collect::<Vec<_>>(), ["n3"]);
    assert_eq!(head.run(sums), before);

    head.refused("chmod 644 head/keys/controller-head.pem; ctld", "mode 600");
    head.refused("noded -N n02", "n02 is no NodeName");
    head.refused("rm head/keys/compute-n2.pem; noded -N n2", "sluice init");
}

fn a_controller_without_root_serves_every_user_or_does_not_start() {
    let mut hosts = Hosts::setup().build();
    let head = hosts.on("head");
    // It leaves the folder of sockets to root, who is SlurmUser.
    hosts.start_as("head", Program::Noded, &["noded", "-N", "n1"]);
    hosts.kill("head", Program::Noded);
    head.run(&format!("sed -i s/^SlurmUser=.*/SlurmUser={ALICE}/ head/slurm.conf"));
    head.run(&format!("rm -r head/spool; chown -R {ALICE} head"));
    for daemon in ["ctld", "dbd"] {
        head.as_user(ALICE).refused(daemon, "cannot write in /run/sluice/");
    }
    hosts.start_as("head", Program::Noded, &["noded", "-N", "n1"]);
    hosts.start_as("head", Program::Ctld, &["setpriv", "--reuid", ALICE, "ctld"]);
    head.as_user(BOB).await_output("sinfo -h -n n1 -o %T", "idle");
}

fn a_command_finds_the_cluster_that_its_file_describes_and_no_other() {
    let mut hosts = Hosts::setup().build();
    let head = hosts.on("head");
    let with_file_in = |folder: &str| head.with("SLURM_CONF", head.path(folder).join("slurm.conf"));
    head.refused("squeue", "no Sluice daemon runs on this host");
    with_file_in("nowhere").refused("squeue", "No such file");
    hosts.start("head", Program::Ctld);

    head.run(
        "mkdir copy other; cp head/slurm.conf copy; sed s/=hosts/=other/ head/slurm.conf >other/slurm.conf",
    );
    assert_eq!(with_file_in("copy").run("sinfo -h -o %N"), "n[1-2]");
    let in_job = head.with("SLUICE_CONF", head.path("head/slurm.conf"));
    assert_eq!(in_job.run("env -i bin/sinfo -h -o %N; true"), "n[1-2]");
    in_job.refused("SLURM_CONF=other/slurm.conf sinfo", "no Sluice daemon runs on this host");
    let named = with_file_in("nowhere").with("SLUICE_SOCKET", hosts.socket("head", Program::Ctld).unwrap());
    assert_eq!(named.run("sinfo -h -o %N"), "n[1-2]");
}
