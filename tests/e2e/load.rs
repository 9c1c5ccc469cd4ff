//! `sluice load` at its smallest. It fails by itself if a job is lost or a GPU is given twice.

use serde_json::Value;
use sluice_tests::postgres::Postgres;
use sluice_tests::{Shell, Test, open_folder, programs_for_anyone, tests};

pub fn tests() -> Vec<Test> {
    tests![a_tiny_run_gives_every_figure_at_both_sizes, a_run_on_postgres_leaves_the_database_as_it_was]
}

const TINY: &str = "sluice load --folder . --nodes 40 --jobs 1000 --users 30 --samples 2";

fn a_tiny_run_gives_every_figure_at_both_sizes() {
    let scratch = open_folder();
    let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
    let report: Value = serde_json::from_str(&shell.run(&format!("{TINY} --json"))).unwrap();
    assert_eq!([&report["tenth"]["nodes"], &report["full"]["jobs"]], [4, 1000]);
    let figures = report["figures"].as_object().unwrap();
    assert_eq!(figures.len(), 19);
    for (name, row) in figures {
        assert!(row["tenth"].is_number() && row["full"].is_number(), "{name}: {row}");
        assert_eq!(row["met"].is_boolean(), row["target"].is_string(), "{name}: {row}");
    }
    assert!(!shell.run("ls").contains("sluice-load"));
    shell.refused(&format!("{TINY} --postgres mysql://db/jobs"), "--postgres takes a URL like");
    shell.refused("ulimit -n 500; sluice load", "10000 nodes need a hard limit of");
}

fn a_run_on_postgres_leaves_the_database_as_it_was() {
    let (scratch, server) = (open_folder(), Postgres::start());
    let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
    server.query("CREATE TABLE ctld_jobs (id int); INSERT INTO ctld_jobs VALUES (7)");
    let text = shell.run(&format!("{TINY} --no-tenth --only lives --postgres '{}'", server.url()));
    assert!(text.contains("on PostgreSQL") && text.contains("Job lives a second, empty queue"), "{text}");
    assert!(!text.contains("Submit"), "{text}");
    let tables =
        "SELECT count(*) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')";
    assert_eq!([server.query(tables).trim(), server.query("SELECT id FROM ctld_jobs").trim()], ["1", "7"]);
}
