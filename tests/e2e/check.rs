//! `sluice check` and `sluice compatibility`.

use std::fs;

use serde_json::{Value, json};
use sluice_tests::{Shell, Test, open_folder, programs_for_anyone, tests};
use tempfile::TempDir;

pub fn tests() -> Vec<Test> {
    tests![
        warnings_alone_do_not_fail_a_check,
        programs_and_groups_that_this_host_lacks_are_warnings,
        errors_in_all_files_are_listed_by_line,
        the_compatibility_tables_come_as_json,
    ]
}

/// A shell without a cluster, in a folder with a slurm.conf that starts with these lines.
fn beside(lines: &str) -> (Shell, TempDir) {
    let scratch = open_folder();
    let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
    let rest = "ClusterName=c\nSlurmctldHost=head\nNodeName=n[1-2]\nPartitionName=p Nodes=ALL\n";
    fs::write(shell.path("slurm.conf"), format!("{lines}\n{rest}")).unwrap();
    (shell, scratch)
}

fn warnings_alone_do_not_fail_a_check() {
    let (shell, _scratch) = beside("RebootProgram=/bin/off");
    for command in ["sluice check slurm.conf", "sluice check .", "SLURM_CONF=slurm.conf sluice check"] {
        let output = shell.run(command);
        assert!(
            output.contains("slurm.conf:1: warning: RebootProgram=/bin/off is not supported"),
            "{output}"
        );
        assert!(output.contains("2 nodes, 0 GPUs, 1 partition, 0 errors, 1 warning"), "{output}");
    }
}

fn programs_and_groups_that_this_host_lacks_are_warnings() {
    let (shell, _scratch) = beside("");
    let output = shell.run(
        r#"mkdir hooks; touch hooks/plain
           printf '%s\n' Prolog=/bin/sh "Prolog=$PWD/none/*" "Epilog=$PWD/hooks/*" TaskProlog=/no/such \
             MailProg=/ 'PartitionName=q Nodes=ALL AllowGroups=root,no-such-group,77' >>slurm.conf
           sluice check . | sed "s|$PWD/||g""#,
    );
    for expected in [
        "slurm.conf:8: warning: Epilog: hooks/plain is not an executable file",
        "slurm.conf:9: warning: TaskProlog: /no/such does not exist",
        "slurm.conf:10: warning: MailProg: / is not an executable file",
        "slurm.conf:11: warning: AllowGroups: this host knows no group no-such-group",
        "0 errors, 4 warnings",
    ] {
        assert!(output.contains(expected), "{output}");
    }
}

fn errors_in_all_files_are_listed_by_line() {
    let (shell, _scratch) = beside("RebootProgram=/bin/off\nKilWait=3");
    fs::write(shell.path("cgroup.conf"), "ConstrainCores=perhaps\n").unwrap();
    let output = shell.run("sluice check --json cgroup.conf >findings || echo status $?");
    assert_eq!(output.trim(), "status 1");

    let findings: Value = serde_json::from_slice(&fs::read(shell.path("findings")).unwrap()).unwrap();
    let brief = |problem: &Value| {
        json!([problem["file"].as_str().unwrap().rsplit('/').next(), problem["line"], problem["severity"]])
    };
    let problems: Value = findings["problems"].as_array().unwrap().iter().map(brief).collect();
    assert_eq!(
        problems,
        json!([["cgroup.conf", 1, "error"], ["slurm.conf", 1, "warning"], ["slurm.conf", 2, "error"]])
    );
    assert_eq!((&findings["errors"], &findings["cluster"]), (&json!(2), &Value::Null));
}

fn the_compatibility_tables_come_as_json() {
    let (shell, _scratch) = beside("");
    let tables: Value = serde_json::from_str(&shell.run("sluice compatibility --json")).unwrap();
    let items = tables["configuration"][0]["items"].as_array().unwrap();
    let class =
        |name: &str| items.iter().find(|item| item["name"] == name).unwrap()["class"].as_str().unwrap();
    assert_eq!(
        ["KillWait", "AuthType", "RebootProgram"].map(class),
        ["honoured", "not_needed", "unsupported"]
    );
}
