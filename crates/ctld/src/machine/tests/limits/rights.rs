//! What coordinators may do to jobs, and what a command tells of a hidden one.

use sluice_model::accounts::Account;
use sluice_model::command::JobCommand;
use sluice_model::ids::JobRef;

use super::*;

#[test]
fn a_coordinator_cannot_choose_a_file_of_the_owners_by_renaming_the_job() {
    let mut site = Site::new("");
    let coordinators = vec!["bob".into()];
    site.registry.accounts.push(Account { name: "vision".into(), coordinators, ..Account::default() });
    site.apply();
    let mut bob = caller(1001);
    bob.clearance = sluice_model::access::Clearance::of("bob", &site.rig.machine.state().accounts);
    let rename =
        JobAction::Update(JobChanges { name: Some("../.bashrc".into()), ..Default::default() }.into());
    for (pattern, is_allowed) in [("%j.out", true), ("%x", false), ("%j/%4x", false)] {
        let job = site.submit("ann", "hold");
        site.update(1000, job, JobChanges { stdout: Some(pattern.into()), ..Default::default() }).unwrap();
        let outcome = site.rig.call(|machine| machine.act(&bob, &[], JobId(job), &rename));
        assert_eq!(outcome.is_ok(), is_allowed, "{pattern}");
        assert_eq!(site.rig.command(1000, &job.to_string(), rename.clone()), Ok(()));
    }
}

#[test]
fn the_refusal_for_a_hidden_job_does_not_depend_on_the_filter() {
    let mut site = Site::new("PrivateData=jobs");
    let job = JobRef::from(JobId(site.submit("ann", "hold")));
    for account in ["vision", "speech"] {
        let mut command =
            JobCommand { request: RequestId(1 << 40), filter: Default::default(), action: JobAction::Cancel };
        (command.filter.jobs, command.filter.accounts) = (vec![job.clone()], vec![account.into()]);
        let failures =
            site.rig.call(|machine| machine.command(&caller(1002), &Default::default(), &command)).failures;
        let kinds = Vec::from_iter(failures.iter().map(|failure| failure.rejection.kind));
        assert_eq!(kinds, [RejectionKind::AccessDenied], "{account}");
    }
}

#[test]
fn an_association_is_for_its_partition_in_any_case() {
    let mut site = Site::new("PartitionName=GPU Nodes=ALL");
    site.association("ann").partition = Some("gpu".into());
    site.apply();
    let job = site.submit("ann", "p=GPU");
    let charge = site.rig.machine.state().charge(&site.job(job));
    assert_eq!(charge.association, Some(site.association("ann").id));
}

#[test]
fn a_trial_submission_names_no_hidden_victim() {
    for (private, victims) in [("", 1), ("PrivateData=jobs", 0)] {
        let mut site = Site::new(&format!("PreemptType=preempt/qos\nPreemptMode=REQUEUE\n{private}"));
        site.edit_qos("high", |qos| qos.preempts = vec!["normal".into()]);
        site.submit("bob", "N=4 exclusive t=100");
        let owner = Owner { uid: Uid(1000), user: "ann".into(), ..Owner::default() };
        let ann = Applicant::new(caller(1000), owner.into());
        let forecast = site.rig.call(|machine| machine.test_submit(&ann, submission("qos=high t=5")));
        assert_eq!(forecast.unwrap().victims.len(), victims, "{private}");
    }
}
