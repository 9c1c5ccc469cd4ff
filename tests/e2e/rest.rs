//! The REST API.

use sluice_tests::web::{run_script, tool, with_site};
use sluice_tests::{Cluster, Test, need_root, tests};

pub fn tests() -> Vec<Test> {
    tests![a_client_of_slurmrestd_works_unchanged, schemathesis_finds_no_server_error]
}

fn a_client_of_slurmrestd_works_unchanged() {
    need_root();
    run_script(&Cluster::start(), "client.py");
}

/// As an administrator, whom fewer checks stop. The partition is down, so that no generated script runs.
fn schemathesis_finds_no_server_error() {
    need_root();
    let cluster = Cluster::setup().conf("PartitionName=main Nodes=ALL Default=YES State=DOWN").start();
    cluster.submit("--wrap true");
    let token = cluster.run("scontrol token | cut -d= -f2");
    let examples = std::env::var("SLUICE_TEST_EXAMPLES").unwrap_or_else(|_| "5".into());
    let mut command = cluster.command(tool("schemathesis"));
    command.args(["run", &with_site(&cluster).run("echo $SITE/openapi.json"), "--checks=not_a_server_error"]);
    command.args(["--phases=fuzzing", "--generation-deterministic", "--suppress-health-check=all"]);
    command.args(["--max-examples", &examples, "--header", &format!("X-SLURM-USER-TOKEN: {token}")]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    cluster.run(&format!(
        "curl -sSf -H 'X-SLURM-USER-TOKEN: {token}' {}",
        with_site(&cluster).run("echo $SITE/slurm/v0.0.45/ping")
    ));
}
