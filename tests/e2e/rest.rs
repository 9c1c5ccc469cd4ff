//! The REST API.

use sluice_tests::web::{run_script, tool, with_site};
use sluice_tests::{Cluster, Test, need_root, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_client_of_slurmrestd_works_unchanged,
        schemathesis_finds_no_server_error,
        a_bill_that_lacks_a_rate_arrives_whole
    ]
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

fn a_bill_that_lacks_a_rate_arrives_whole() {
    let cluster = Cluster::setup().file("sluice.toml", "[chargeback]\nrates = ['a100=1.00']\n").start();
    cluster.run("srun --gpus=1 sleep 1.1");
    cluster.await_output("sacct -nXP -o state", "COMPLETED");
    let period = "--from=now-1days --until=now+1days";
    cluster.refused(&format!("sluice report bill {period}"), "leaves out h100");
    let bill = with_site(&cluster).run(
        r#"curl -sSf -H "X-SLURM-USER-TOKEN: $(scontrol token | cut -d= -f2)" \
           "$SITE/sluice/v1/report/bill/csv?from=now-1days&until=now%2B1days""#,
    );
    assert!(bill.contains("h100"), "{bill}");
}
