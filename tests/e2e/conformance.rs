//! Runs each script under tests/conformance/cases on a fresh testbed, and compares what it prints with
//! the answer beside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sluice_tests::{Files, Shell, Test, harness, need_program, need_root, open_folder, program, skip};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/conformance");
const CGROUP_SETTINGS: &[&str] = &["ProctrackType=proctrack/cgroup", "TaskPlugin=task/cgroup"];
const RUN_CASE: &str = "testbed etc bash -c '. /srv/etc/lib.sh; . /srv/etc/case.sh; exit 0'";

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for folder in files_in(&Path::new(ROOT).join("cases")) {
        let kind = folder.file_name().unwrap().to_str().unwrap();
        let cases =
            files_in(&folder).into_iter().filter(|file| file.extension().is_some_and(|end| end == "sh"));
        for case in cases {
            tests.push(test(kind, &case, &[]));
            if kind == "batch" {
                tests.push(test("batch-in-cgroups", &case, CGROUP_SETTINGS));
            }
        }
    }
    tests
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn test(kind: &str, case: &Path, settings: &'static [&str]) -> Test {
    let name = format!("conformance::{kind}::{}", case.file_stem().unwrap().display());
    let case = case.to_owned();
    harness::test(&name, move || check(&case, settings))
}

fn check(case: &Path, settings: &[&str]) {
    need_root();
    need_program("ip");
    let scratch = open_folder();
    configuration(&fs::read_to_string(case).unwrap(), settings).write_to(&scratch.path().join("etc"));
    let shell = Shell::new(scratch.path(), Path::new(ROOT)).with("SLUICE_BIN", program(""));
    let is_client = case.parent().is_some_and(|kind| kind.ends_with("clients"));
    let shell = if is_client { shell.with("TESTBED_PYTHON", python_clients()) } else { shell };
    let outcome = shell.attempt(&format!("{RUN_CASE} >printed"));
    let diff = shell.with("ANSWER", case.with_extension("out")).attempt(r#"diff -u "$ANSWER" printed"#);
    assert!(
        outcome.status == Some(0) && diff.status == Some(0),
        "ended with {:?}\n{}{}\nstandard error:\n{}",
        outcome.status,
        diff.stdout,
        diff.stderr,
        outcome.stderr
    );
}

/// The virtual environment that tests/run makes.
fn python_clients() -> PathBuf {
    let folder = program("../test-tools/python");
    if !folder.join("requirements.txt").exists() {
        skip("needs the Python clients that tests/run installs as root");
    }
    folder
}

/// The testbed's files, changed by the case's `#conf LINE` and `#file NAME LINE`.
fn configuration(script: &str, settings: &[&str]) -> Files {
    let read = |name| fs::read_to_string(Path::new(ROOT).join(name)).unwrap();
    let directives = |prefix| script.lines().filter_map(move |line| line.strip_prefix(prefix));
    let mut files = Files::new(&read("etc/slurm.conf"), &read("etc/gres.conf"));
    settings.iter().copied().chain(directives("#conf ")).for_each(|line| files.set(line));
    let mut texts = BTreeMap::from([("case.sh", script.to_owned()), ("lib.sh", read("lib.sh"))]);
    for directive in directives("#file ") {
        let (name, line) = directive.split_once(' ').unwrap_or((directive, ""));
        texts.entry(name).or_default().extend([line, "\n"]);
    }
    texts.iter().for_each(|(name, text)| files.add(name, text));
    files
}
