//! Values that a cluster does not hold still for. The conformance cases compare the shapes with Slurm's.

use serde_json::{Value, json};
use sluice_model::accounting::HistoryEntry;
use sluice_model::job::JobState;
use sluice_model::signal::ExitStatus;
use sluice_model::view::{ConfigView, JobView, Setting};

use super::*;
use crate::format::samples;

fn value(document: Document<impl Serialize>) -> Value {
    serde_json::to_value(document.with(&Meta::default())).unwrap()
}

fn listed(job: JobView) -> Value {
    let (cluster, settings) = (samples::cluster(), ConfigView::default());
    value(jobs(&[job], &JobScene::new(&cluster, &settings, Timestamp(0))))["jobs"][0].take()
}

#[test]
fn a_completing_job_says_first_how_it_ended() {
    let mut job = JobView { state: JobState::Completing, ..samples::running(1) };
    let detail = job.detail.as_mut().unwrap();
    (detail.attempt_state, detail.exit) = (JobState::Cancelled, ExitStatus { code: 0, signal: 15 });
    let job = listed(job);
    assert_eq!(job["job_state"], json!(["CANCELLED", "COMPLETING"]));
    assert_eq!(job["exit_code"]["status"], json!(["SIGNALED"]));
    assert_eq!(job["exit_code"]["signal"]["name"], "TERM");
    assert_eq!(job["exit_code"]["return_code"]["set"], false);
}

#[test]
fn a_name_is_kept_whatever_is_in_it() {
    let name = "a \"b\"\n\u{1b}é";
    assert_eq!(listed(JobView { name: name.into(), ..samples::waiting(1) })["name"], name);
}

#[test]
fn history_that_breaks_off_is_not_a_valid_document() {
    let scene = HistoryScene { now: Timestamp(0), cut_to: None, tracked_gres: None, with_steps: true };
    let (entries, mut out) = ([Err::<HistoryEntry, _>("dbd left")].into_iter(), Vec::new());
    let error =
        serde_json::to_writer(&mut out, &history(entries, &scene).with(&Meta::default())).unwrap_err();
    assert_eq!(error.to_string(), "dbd left");
    assert!(serde_json::from_slice::<Value>(&out).is_err());
}

#[test]
fn settings_are_given_their_types() {
    let settings = [
        ("KillWait", "30 sec"),
        ("Prolog[0]", "/a"),
        ("Prolog[1]", "/b"),
        ("SlurmUser", "slurm(64030)"),
        ("DefMemPerNode", "512"),
        ("SlurmctldHost[0]", "head(10.0.0.1)"),
    ];
    let settings = settings.map(|(key, value)| Setting { key: key.into(), value: value.into() }).into();
    let shown = value(config(&ConfigView { settings, ..ConfigView::default() }))["slurm_conf"].take();
    assert_eq!((&shown["KillWait"], &shown["SlurmUserId"]), (&json!(30), &json!(64030)));
    assert_eq!(shown["Prolog"], json!(["/a", "/b"]));
    assert_eq!(shown["DefMemPerNode"]["number"], 512);
    assert_eq!(shown["controllers"], json!([{ "machine": "head", "address": "10.0.0.1" }]));
}

#[test]
fn a_job_has_the_id_of_its_association() {
    assert_eq!(listed(samples::waiting(1))["association_id"], 7);
}
