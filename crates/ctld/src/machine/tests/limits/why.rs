//! `sluice why`, on a site with limits.

use sluice_model::explanation::Explanation;
use sluice_model::gres::Gres;
use sluice_model::reservation::ReservationChanges;

use super::*;
use crate::machine::Question;

const ANN: u32 = 1000;

impl Site {
    fn try_why(&mut self, asker: u32, job: &str) -> Result<Explanation, Rejection> {
        self.queue();
        let (state, asker) = (self.rig.machine.state(), caller(asker));
        let subject = state.subject_of(&asker, &job.parse().unwrap())?;
        let owner = caller(state.jobs[&subject.id].owner.uid.0);
        let question = Question { asker, subject, owner, closed: Vec::new() };
        let before = self.rig.queue();
        let explanation = self.rig.machine.inquiry().explain(&question, || true);
        assert_eq!(self.rig.queue(), before);
        explanation
    }

    fn why(&mut self, job: &str) -> Explanation {
        self.try_why(ANN, job).unwrap()
    }

    fn minutes_to_start(&self, explanation: &Explanation) -> Option<u64> {
        explanation.expected_start.map(|start| start.since(self.rig.now).as_secs().div_ceil(60))
    }
}

fn changes(explanation: &Explanation) -> Vec<&str> {
    explanation.remedies.iter().map(|remedy| remedy.change.as_str()).collect()
}

/// Bob runs on three nodes for 200 minutes, and waits for all four.
fn with_a_gap(settings: &str) -> Site {
    let mut site = Site::new(settings);
    site.submit("bob", "N=3 exclusive t=200");
    site.submit("bob", "N=4 exclusive t=60");
    site
}

#[test]
fn the_limit_that_it_offers_starts_the_job_and_the_next_longer_one_does_not() {
    let mut site = with_a_gap("");
    let job = site.submit("ann", "t=600");
    let why = site.why("3");
    let cause = &why.causes[0];
    assert!(cause.text.contains("would delay a job ahead"), "{why:?}");
    assert_eq!((cause.jobs_ahead, cause.first_ahead[0].id), (1, JobId(2)));
    let groups: Vec<_> = cause.nodes.iter().map(|group| (group.count, group.condition.as_str())).collect();
    assert_eq!(groups, [(1, "with room"), (3, "with too few CPUs free")]);
    assert_eq!(site.minutes_to_start(&why), Some(260));
    assert_eq!(changes(&why), ["with --time=3:15:00"]);
    assert_eq!(why.remedies[0].command, "scontrol update JobId=3 TimeLimit=3:15:00");
    for (minutes, reason) in [(210, "Priority"), (195, "R")] {
        site.submit("ann", &format!("t={minutes}"));
        assert_eq!(site.reasons().last().unwrap(), reason);
    }
    assert!(site.job(job).is_pending());
}

#[test]
fn a_limit_comes_with_its_numbers_the_time_it_frees_and_a_way_round() {
    let mut site = Site::new("");
    site.qos("spare", "");
    site.limit("lab", "MaxWall=1000");
    site.qos("normal", "GrpTRES:gres/gpu=5");
    site.submit("cy", "gpus=2 t=30");
    site.submit("ann", "gpus=4 t=10");
    let why = site.why("2");
    assert_eq!(why.causes[0].reason, "QOSGrpGRES");
    assert_eq!(
        why.causes[0].text,
        "GrpTRES on QOS normal is 5 GPUs, with 2 GPUs in use, and the job asks for 4 GPUs"
    );
    assert_eq!(site.minutes_to_start(&why), Some(30));
    assert_eq!(changes(&why), ["with --gres=gpu:3", "with --qos=spare"]);
}

#[test]
fn a_job_below_a_minimum_is_offered_more_and_has_no_start() {
    let mut site = Site::new("");
    site.qos("normal", "MinTRESPerJob:gres/gpu=3");
    site.submit("ann", "gpus=1 t=10");
    let why = site.why("1");
    assert_eq!((changes(&why), why.expected_start), (vec!["with --gres=gpu:3"], None));
}

#[test]
fn holds_dependencies_arrays_and_components_are_explained() {
    let mut site = Site::new("");
    site.submit("ann", "N=3 exclusive t=20");
    site.submit("ann", "hold t=10");
    assert_eq!(site.why("2").remedies[0].command, "scontrol release 2");
    let dependent = site.submit("ann", "hold t=10");
    let dependency = Some("afterok:1".parse().unwrap());
    site.update(ANN, dependent, JobChanges { dependency, ..JobChanges::default() }).unwrap();
    site.rig.command(ANN, "3", JobAction::Release).unwrap();
    let why = site.why("3");
    assert_eq!(why.causes[0].text, "it waits for job 1 to succeed (it is RUNNING)");
    assert_eq!(site.minutes_to_start(&why), Some(20));

    site.submit("ann", "array=1-3 N=2 exclusive t=10");
    assert_eq!(site.why("4_1").remedies[0].command, "scontrol update JobId=4_1 NumNodes=1-1");
    let last = site.why("4_3");
    assert_eq!(site.minutes_to_start(&last), Some(30));
    let leader = site.submit("ann", "exclusive t=10 : exclusive t=10");
    assert_eq!(site.why(&leader.to_string()).causes.len(), 2);
    assert!(site.why("1").causes.is_empty());
}

#[test]
fn private_data_hides_other_jobs_their_usage_and_the_nodes() {
    let mut site = with_a_gap("PrivateData=jobs,usage,nodes");
    site.submit("ann", "t=600");
    assert_eq!(site.try_why(ANN, "2").unwrap_err().kind, RejectionKind::InvalidJobId);
    let (own, roots) = (site.why("3"), site.try_why(0, "3").unwrap());
    let seen = |why: &Explanation| {
        (why.causes[0].jobs_ahead, why.causes[0].first_ahead.len(), why.causes[0].nodes.len())
    };
    assert_eq!((seen(&own), seen(&roots)), ((1, 0, 0), (1, 1, 2)));

    site.limit("lab", "GrpTRES:cpu=24");
    let names =
        |why: Explanation| why.causes[0].numbers.iter().map(|number| number.name.clone()).collect::<Vec<_>>();
    assert_eq!(names(site.why("3")), ["limit", "asked"]);
    assert_eq!(names(site.try_why(0, "3").unwrap()), ["limit", "in_use", "asked"]);
}

#[test]
fn a_change_that_would_preempt_says_so_and_preempts_nothing() {
    let mut site = Site::new("PreemptType=preempt/qos\nPreemptMode=REQUEUE");
    site.edit_qos("urgent", |qos| qos.preempts = vec!["normal".into()]);
    site.submit("bob", "N=4 exclusive t=60");
    site.submit("ann", "t=10");
    let why = site.why("2");
    assert_eq!((changes(&why), why.remedies[0].preempts), (vec!["with --qos=urgent"], 1));
    assert_eq!(site.reasons(), ["R", "Resources"]);
}

#[test]
fn private_users_keep_their_limits_and_their_other_qos_to_themselves() {
    let mut site = Site::new("PrivateData=users");
    site.qos("spare", "");
    site.qos("normal", "MaxJobsPerUser=0");
    site.submit("ann", "t=10");
    let (own, anothers) = (site.why("1"), site.try_why(ANN + 1, "1").unwrap());
    assert_eq!((changes(&own), changes(&anothers)), (vec!["with --qos=spare"], vec![]));
    assert!(own.causes[0].text.contains("MaxJobsPerUser") && anothers.causes[0].numbers.is_empty());
}

#[test]
fn exempt_time_and_grace_time_are_named_and_counted_in_the_start() {
    let mut site = Site::new("PreemptType=preempt/qos\nPreemptMode=REQUEUE\nPreemptExemptTime=5");
    site.edit_qos("normal", |qos| qos.grace_seconds = 120);
    site.edit_qos("urgent", |qos| qos.preempts = vec!["normal".into()]);
    site.submit("bob", "N=4 exclusive t=600");
    site.submit("ann", "qos=urgent t=10");
    let why = site.why("2");
    assert!(why.causes[1].text.contains("exempt"), "{why:?}");
    assert_eq!(site.minutes_to_start(&why), Some(7));
    site.rig.pass(300);
    assert_eq!(
        site.why("2").causes[0].text,
        "room is kept for it, and it waits for 1 preempted job to leave: 1"
    );
    assert!(site.why("1").causes[0].text.contains("is requeued after its grace time"));
}

#[test]
fn a_job_whose_reservation_is_full_is_told_so() {
    use super::super::reservations::{create, names, terms};
    let mut site = Site::new("");
    let gpus = Some(Gres::gpus(None, 2));
    let changes = ReservationChanges {
        nodes: names("a1"),
        users: names("ann"),
        gpus,
        ..terms(&site.rig, 0, 3600, &[])
    };
    create(&mut site.rig, "half", changes).unwrap();
    (0..2).for_each(|_| _ = site.submit("ann", "t=5 gpus=2 reservation=half"));
    let cause = &site.why("2").causes[0];
    assert!(cause.text.contains("--reservation=half"), "{cause:?}");
    let groups: Vec<_> = cause.nodes.iter().map(|group| (group.count, group.condition.as_str())).collect();
    assert_eq!(groups, [(1, "with too few GPUs free"), (3, "outside its reservation")]);
}
