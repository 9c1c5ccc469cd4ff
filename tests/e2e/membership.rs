//! Hosts that join with a token, follow the controller's configuration, renew their keys and are revoked.

use sluice_tests::hosts::{HostsSetup, Program};
use sluice_tests::{ALICE, Hosts, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_node_joins_and_follows_the_configuration,
        a_token_works_once_for_its_own_hosts_and_only_administrators_make_one,
        a_certificate_is_renewed_under_a_running_agent,
        a_revoked_host_is_shut_out_until_it_joins_again,
        a_standby_joins_and_then_admits_and_refuses_hosts_itself,
    ]
}

/// `new` is in slurm.conf, and has nothing but the programs.
fn with_new_node() -> HostsSetup {
    Hosts::setup()
        .bare(&["new", "other"])
        .conf("NodeName=new")
        .conf("PartitionName=main Nodes=n1,n2 Default=YES")
        .conf("PartitionName=late Nodes=new")
        .alike()
}

fn start(setup: HostsSetup) -> Hosts {
    let mut hosts = setup.build();
    hosts.start_daemons();
    hosts.on("login").await_output("sinfo -h -p main -o %T", "idle");
    hosts
}

fn join(hosts: &Hosts, inviter: &str, host: &str, options: &str) -> String {
    let token = hosts.on(inviter).run(&format!("sluice invite {options} {host}"));
    hosts.on(host).run(&format!("echo {token} | sluice join"))
}

fn bring_in_new(hosts: &mut Hosts) {
    assert!(join(hosts, "login", "new", "").starts_with("new has joined hosts, as compute."));
    hosts.start("new", Program::Noded);
    hosts.on("login").await_output("sinfo -h -p late -o %T", "idle");
}

fn a_node_joins_and_follows_the_configuration() {
    let mut hosts = start(with_new_node());
    bring_in_new(&mut hosts);
    let (login, new) = (hosts.on("login"), hosts.on("new"));
    assert_eq!(login.as_user(ALICE).run("srun -p late hostname"), "new");
    assert_eq!(new.run("ls /etc/slurm/keys | xargs"), "ca.crt compute-new.pem");

    hosts.edit(|files| files.set("KillWait=7"));
    login.run("scontrol reconfigure");
    new.await_output("grep -c KillWait=7 /etc/slurm/slurm.conf", "1");

    hosts.kill("new", Program::Noded);
    hosts.edit(|files| files.set("KillWait=8"));
    login.run("scontrol reconfigure");
    hosts.start("new", Program::Noded);
    new.await_output("grep -c KillWait=8 /etc/slurm/slurm.conf", "1");
    login.await_output("scontrol show config | grep HASH_VAL | xargs", "HASH_VAL = Match");
}

fn a_token_works_once_for_its_own_hosts_and_only_administrators_make_one() {
    let hosts = start(with_new_node());
    let (login, new, other) = (hosts.on("login"), hosts.on("new"), hosts.on("other"));
    for command in ["sluice invite new", "sluice revoke n2", "sluice hosts"] {
        login.as_user(ALICE).refused(command, "only root and SlurmUser");
        hosts.on("n1").refused(command, "only root and SlurmUser");
    }
    login.refused("sluice invite other", "give --login");
    login.refused("sluice invite --valid 8-0 new", "up to 7 days");

    let brief = login.run("sluice invite --valid 0:0:1 new");
    login.await_output("sluice hosts | awk '/^new/ { print $3 }'", "lapsed");
    new.refused(&format!("sluice join {brief}"), "has expired");

    let token = login.run("sluice invite new");
    other.refused(&format!("sluice join {token}"), "other cannot join");
    new.refused(&format!("sluice join {}", &token[..60]), "the token is damaged");
    new.as_user(ALICE).refused(&format!("sluice join {token}"), "cannot write");
    new.run(&format!("sluice join {token}"));
    other.refused(&format!("sluice join -N new {token}"), "was used");
    assert_eq!(login.run("sluice hosts | awk '{ print $1, $2, $3 }'"), "HOST ROLE STATE\nnew compute joined");
}

fn a_certificate_is_renewed_under_a_running_agent() {
    // Due after ten seconds.
    let mut hosts = start(with_new_node().toml("tls", "lifetime = '0:0:30'"));
    bring_in_new(&mut hosts);
    let (login, new, sum) = (hosts.on("login"), hosts.on("new"), "cksum /etc/slurm/keys/compute-new.pem");
    let until = "sluice hosts | awk '/^new/ { print $5 }'";
    let (first, first_end) = (new.run(sum), login.run(until));
    hosts.edit(|files| files.replace("0:0:30", "1-0"));
    login.run("scontrol reconfigure");
    new.await_output(&format!("[[ $({sum}) != '{first}' ]] && echo renewed"), "renewed");
    assert!(login.run(until) > first_end);
    login.await_output(&format!("(( $(date +%s) > $(date -d {first_end} +%s) )) && echo past"), "past");

    hosts.crash("head", Program::Ctld);
    assert_eq!(login.as_user(ALICE).run("srun -p late hostname"), "new");
}

fn a_revoked_host_is_shut_out_until_it_joins_again() {
    let mut hosts = start(with_new_node());
    bring_in_new(&mut hosts);
    let (head, login) = (hosts.on("head"), hosts.on("login"));
    head.refused("sluice revoke head", "cannot revoke its own key");
    // One key came by a token, and one was copied by hand.
    head.run("sluice revoke new; sluice revoke --login login");
    for shell in [&hosts.on("new"), &login] {
        for command in ["squeue", "sacct"] {
            shell.await_output(&format!("{command} 2>&1 | grep -c 'is revoked'"), "1");
        }
    }
    head.run("rm head/keys/revoked");
    hosts.crash("head", Program::Ctld);
    login.await_output("squeue 2>&1 | grep -c 'is revoked'", "1");

    head.refused("sluice invite --login new,login", "different roles");
    for host in ["new", "login"] {
        join(&hosts, "head", host, "--login");
    }
    login.await_output("sinfo -h -p late -o %T", "idle");
    assert_eq!(login.as_user(ALICE).run("srun -p late hostname"), "new");
}

fn a_standby_joins_and_then_admits_and_refuses_hosts_itself() {
    let mut hosts = with_new_node().postgres().build();
    hosts.edit(|files| files.append("SlurmctldHost=other"));
    hosts.start_daemons();
    hosts.on("login").refused("sluice invite other", "from a controller's host");
    assert!(
        join(&hosts, "head", "other", "").ends_with("is this host's own to keep current.\nNow start ctld.")
    );
    hosts.start("other", Program::Ctld);
    let login = hosts.on("login");
    login.run("sluice revoke n2; scontrol takeover");
    hosts.kill("head", Program::Ctld);
    bring_in_new(&mut hosts);
    assert_eq!(login.as_user(ALICE).run("srun -p late hostname"), "new");
    hosts.on("n2").await_output("squeue 2>&1 | grep -c 'is revoked'", "1");

    // A revoked controller leaves the lease to those whom the nodes will hear.
    login.run("sluice revoke head");
    hosts.kill("other", Program::Ctld);
    hosts.start("head", Program::Ctld);
    hosts.on("head").await_output("grep -cm1 'its certificate is revoked' /var/log/sluice/ctld.log", "1");
    hosts.start("other", Program::Ctld);
    login.await_output("sinfo -h -p late -o %T", "idle");
}
