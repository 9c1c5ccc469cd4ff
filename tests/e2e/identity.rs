//! Signing in by LDAP and OIDC, `sluice users`, and the audit log.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use sluice_tests::web::{own_address, run_script, tool, with_site};
use sluice_tests::{ALICE, BOB, Cluster, Directory, Test, eventually, need_root, tests};

pub fn tests() -> Vec<Test> {
    tests![
        the_directory_gives_passwords_and_roles,
        a_provider_vouches_for_a_user_and_their_groups,
        accounts_follow_the_directorys_groups,
        one_step_shuts_a_user_out,
        acts_and_refusals_of_the_commands_are_audited,
    ]
}

pub fn site_with_directory() -> (Cluster, Directory) {
    let directory = Directory::start(&[
        ("vision-team", &[ALICE, BOB]),
        ("speech-team", &[BOB]),
        ("operators", &["bin", "root"]),
        ("admins", &["games"]),
        ("leads", &["sys"]),
        ("guests", &["visitor"]),
    ]);
    let toml = directory.sluice_toml()
        + "[roles]\nuser = ['vision-team']\nadmin = ['admins']\noperator = ['operators']\ncoordinator = ['leads=vision']\nviewer = ['guests']\n\
           [users]\naccounts = ['vision-team=vision', 'speech-team=speech']\n";
    (Cluster::setup().file("sluice.toml", &toml).start(), directory)
}

fn the_directory_gives_passwords_and_roles() {
    need_root();
    let (cluster, _directory) = site_with_directory();
    run_script(&cluster, "passwords.py");
}

struct Provider(Child);

impl Drop for Provider {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn a_provider_vouches_for_a_user_and_their_groups() {
    need_root();
    let (address, mut command) = (own_address(), Command::new("setpriv"));
    command
        .arg("--pdeathsig=KILL")
        .arg(tool("oidc-provider-mock"))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.args([format!("--host={}", address.ip()), format!("--port={}", address.port())]);
    let (_provider, issuer) = (Provider(command.spawn().unwrap()), format!("http://{address}"));
    let toml = format!(
        "[oidc]\nissuer = '{issuer}'\nclient_id = 'sluice'\nclient_secret_file = 'secret'\n[roles]\nadmin = ['admins']\n"
    );
    let cluster = Cluster::setup().file("sluice.toml", &toml).file("secret", "shared\n").start();
    eventually("the provider", || TcpStream::connect(address).ok());
    run_script(&cluster.with("ISSUER", issuer), "provider.py");
}

fn accounts_follow_the_directorys_groups() {
    let (cluster, directory) = site_with_directory();
    let members = || {
        cluster.run(
            "sacctmgr -nP show assoc account=vision,speech format=account,user | grep -v '|$' | sort | xargs",
        )
    };
    assert!(cluster.run("sluice users sync --dry-run").contains("would add daemon to vision"));
    assert_eq!(cluster.run("sacctmgr -nP show account format=account"), "root");
    cluster.run("sluice users sync");
    assert_eq!(members(), "speech|nobody vision|daemon vision|nobody");
    assert_eq!(cluster.run("sluice users sync"), "Nothing to change");

    directory.change(
        "dn: cn=vision-team,dc=test\nchangetype: modify\ndelete: member\nmember: uid=nobody,dc=test\n",
    );
    assert_eq!(cluster.run("sluice users sync"), "remove nobody from vision");
    directory.change("dn: cn=speech-team,dc=test\nchangetype: delete\n");
    cluster.refused("sluice users sync", "no group speech-team");
    drop(directory);
    cluster.refused("sluice users sync", "cannot reach");
    assert_eq!(members(), "speech|nobody vision|daemon");
}

fn one_step_shuts_a_user_out() {
    need_root();
    let cluster = Cluster::start();
    let alice = with_site(&cluster).as_user(ALICE);
    let alice = alice.with("SLURM_JWT", alice.run("scontrol token | cut -d= -f2"));
    let ping = r#"curl -s -o /dev/null -w '%{http_code}' -H "X-SLURM-USER-TOKEN: $SLURM_JWT" "$SITE/slurm/v0.0.45/ping""#;
    let jobs = ["--wrap 'sleep 600'", "-H --wrap true"].map(|job| alice.submit(job));
    let other = cluster.as_user(BOB).submit("-H --wrap true");
    cluster.await_state(jobs[0], "RUNNING");
    assert_eq!(alice.run(ping), "200");
    alice.refused("sluice users offboard nobody", "administrator");

    assert!(cluster.run("sluice users offboard daemon").contains("1 token revoked"));
    for job in jobs {
        cluster.await_state(job, "CANCELLED");
    }
    cluster.await_state(other, "PENDING");
    assert_eq!(alice.run(ping), "401");
    assert_eq!(cluster.run("sluice users offboarded"), ALICE);
    assert!(cluster.run("sluice audit --refused -u daemon | grep Offboard").contains(BOB));
    cluster.crash("ctld");
    alice.refused("sbatch --wrap true", "offboarded");
    alice.refused("scontrol token", "offboarded");

    cluster.run("sluice users reinstate daemon");
    alice.submit("--wrap true");
    assert_eq!(alice.run(ping), "401");
}

fn acts_and_refusals_of_the_commands_are_audited() {
    need_root();
    let cluster = Cluster::start();
    let job = cluster.as_user(ALICE).submit("-H --wrap true");
    cluster.as_user(BOB).refused(&format!("scancel {job}"), "denied");
    cluster.as_user(BOB).refused("sluice audit", "operator");
    cluster.run("scontrol update node=n1 state=drain reason=cables; sacctmgr -i add account vision");
    cluster.run(&format!("scancel {job}"));
    cluster.crash("dbd");
    for (filter, words) in [
        ("-u root", "cables"),
        ("-u root", "Add Accounts.*vision"),
        ("-u root", "1 of daemon"),
        ("-u nobody --refused", "Cancel"),
    ] {
        cluster.await_output(&format!("sluice audit {filter} | grep -c '{words}'"), "1");
    }
    assert!(!cluster.run("sluice audit").contains("Submit"), "a user's own work is no administrative act");
}
