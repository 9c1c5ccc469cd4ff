//! Limits and priorities as jobs end, come back and change, and as the accounts do.

use sluice_model::command::{JobAction, JobChanges};
use sluice_model::rejection::RejectionKind::AccountingPolicy;
use sluice_model::time::TimeLimit;

use super::super::rig::{ROOT, caller};
use super::Site;

const ANN: u32 = 1000;

#[test]
fn a_job_stops_counting_as_submitted_when_it_ends_and_needs_room_to_come_back() {
    let mut site = Site::new("");
    site.limit("ann", "MaxSubmitJobs=1");
    site.submit("ann", "");
    site.rig.command(ANN, "1", JobAction::Cancel).unwrap();
    site.submit("ann", "");
    let requeue = || JobAction::Requeue(Default::default());
    assert_eq!(site.rig.command(ANN, "1", requeue()), Err(AccountingPolicy));
    site.rig.command(ANN, "2", requeue()).unwrap();
    site.rig.command(ROOT, "1", requeue()).unwrap();
}

#[test]
fn a_second_partition_is_no_way_around_a_limit_on_submitting() {
    let mut site = Site::new("PartitionName=dev Nodes=ALL QOS=dev");
    site.qos("dev", "MaxSubmitJobsPerUser=9");
    site.qos("normal", "MaxSubmitJobsPerUser=1");
    site.submit("ann", "hold");
    assert_eq!(site.refusal("ann", "p=dev,main"), AccountingPolicy);
    site.submit("ann", "p=dev");
}

#[test]
fn submitted_jobs_stay_counted_as_the_accounts_change() {
    let mut site = Site::new("");
    site.limit("lab", "GrpSubmitJobs=2");
    site.submit("cy", "hold array=1-2");
    site.limit("bob", "MaxJobs=5");
    assert_eq!(site.refusal("ann", ""), AccountingPolicy);
    site.association("speech").parent = Some(site.association("root").id);
    site.apply();
    site.submit("ann", "hold array=1-2");
    assert_eq!(site.refusal("ann", ""), AccountingPolicy);
}

#[test]
fn a_user_gets_no_more_time_than_the_qos_allows_by_changing_a_job() {
    let mut site = Site::new("");
    site.qos("normal", "MaxWall=10 MaxJobsPerUser=1");
    (0..2).for_each(|_| _ = site.submit("ann", "t=10"));
    let longer = || JobChanges { time_limit: Some(TimeLimit(11)), ..JobChanges::default() };
    assert!(site.update(ANN, 1, longer()).is_err());
    site.update(ANN, 2, longer()).unwrap();
    site.finish(1);
    assert_eq!(site.reasons(), ["QOSMaxWallDurationPerJobLimit"]);
}

#[test]
fn a_restart_does_not_change_which_jobs_gain_age() {
    let mut site = Site::new("");
    site.limit("ann", "MaxJobsAccrue=1");
    for (user, options) in [("bob", "N=4 exclusive"), ("ann", "hold"), ("ann", "")] {
        site.submit(user, options);
    }
    let submitted = site.rig.now;
    site.rig.command(ANN, "2", JobAction::Release).unwrap();
    site.rig.pass(5);
    site.restart();
    let since = [2, 3].map(|id| site.rig.machine.state().standing(&site.job(id)).accruing_since);
    assert_eq!(since, [None, Some(submitted)]);
}

#[test]
fn a_new_priority_of_a_qos_orders_the_queue_at_once() {
    let mut site = Site::new("PriorityWeightQOS=1000");
    site.qos("urgent", "");
    for qos in ["normal", "normal", "urgent"] {
        site.submit("ann", &format!("N=4 exclusive qos={qos}"));
    }
    assert_eq!(site.reasons(), ["R", "Resources", "Priority"]);
    site.edit_qos("urgent", |qos| qos.priority = 5);
    site.finish(1);
    assert_eq!(site.reasons(), ["Resources", "R"]);
}

#[test]
fn a_job_shows_its_priority_in_each_partition_and_its_billing_with_the_fraction() {
    let mut site = Site::new(
        "PriorityWeightPartition=100\nPartitionName=dev Nodes=ALL PriorityJobFactor=4 TRESBillingWeights=CPU=0.3",
    );
    let id = site.submit("ann", "p=dev,main");
    let view = site.rig.machine.snapshot().job_view(&site.job(id), None, true, site.rig.now);
    let detail = view.detail.unwrap();
    let priorities: Vec<_> = detail.priorities.iter().map(|one| (one.name.as_str(), one.count)).collect();
    assert_eq!(priorities, [("dev", 100), ("main", 25)]);
    assert_eq!(detail.billing_millionths, 300_000);
}

#[test]
fn components_that_pass_a_limit_together_are_refused() {
    let mut site = Site::new("");
    site.qos("normal", "MaxTRESPerUser:gres/gpu=4");
    site.qos("single", "MaxJobsPerUser=1");
    let refusal = site.try_submit("ann", "gpus=3 : gpus=3").unwrap_err();
    assert!(refusal.detail.ends_with("is 4 GPUs, and the job asks for 6 GPUs"), "{refusal:?}");
    assert_eq!(site.refusal("ann", "qos=single : qos=single"), AccountingPolicy);
    site.submit("ann", "gpus=2 : gpus=2");
    assert_eq!(site.reasons(), ["R", "R"]);
}

#[test]
fn accounting_has_the_time_limit_that_a_waiting_job_gets_from_its_qos() {
    let mut site = Site::new("");
    site.qos("normal", "MaxWall=240");
    site.submit("ann", "hold");
    assert_eq!(site.rig.ledger.last().unwrap().spec.time_limit, Some(TimeLimit(240)));
}

#[test]
fn private_usage_leaves_a_qos_its_limits_but_not_their_use() {
    let mut site = Site::new("PrivateData=usage");
    site.qos("normal", "GrpJobs=5");
    site.submit("bob", "");
    let view = site.rig.machine.snapshot().limits_view(&caller(ANN), site.rig.now);
    let of_qos: Vec<_> = view.holders.iter().filter(|holder| holder.qos.is_some()).collect();
    assert!(of_qos.iter().all(|holder| holder.user.is_none()));
    assert!(of_qos[0].limits.iter().any(|limit| limit.bound == Some(5)));
    assert!(of_qos[0].limits.iter().all(|limit| limit.used.is_none()));
}

#[test]
fn a_change_of_qos_is_no_way_around_a_limit_on_submitting() {
    let mut site = Site::new("");
    site.limit("ann", "MaxSubmitJobs=1");
    site.qos("many", "MaxSubmitJobsPerUser=50");
    let to_normal = || JobChanges { qos: Some("normal".into()), ..JobChanges::default() };
    site.submit("ann", "hold qos=many");
    site.update(ANN, 1, to_normal()).unwrap();
    site.submit("ann", "hold qos=many");
    assert_eq!(site.update(ANN, 2, to_normal()), Err(AccountingPolicy));
}

#[test]
fn a_job_is_not_given_less_than_its_least_time() {
    let mut site = Site::new("");
    site.qos("normal", "MaxWall=10");
    site.qos("strict", "MaxWall=10 DenyOnLimit");
    site.submit("ann", "time-min=60");
    assert_eq!(site.reasons(), ["QOSMaxWallDurationPerJobLimit"]);
    assert_eq!(site.refusal("ann", "time-min=60 qos=strict"), AccountingPolicy);
}

#[test]
fn an_unknown_qos_is_no_way_into_a_partition_that_denies_the_default() {
    let mut site = Site::new("AccountingStorageEnforce=limits\nPartitionName=paid Nodes=ALL DenyQos=normal");
    site.submit("ann", "p=paid qos=nosuch");
    assert_eq!(site.reasons(), ["QOSNotAllowed"]);
}

#[test]
fn a_preemptor_that_moves_to_another_association_must_meet_its_limits() {
    let mut site = Site::new("PreemptType=preempt/qos\nPreemptMode=REQUEUE");
    site.edit_qos("normal", |qos| qos.grace_seconds = 120);
    site.edit_qos("high", |qos| qos.preempts = vec!["normal".into()]);
    site.submit("bob", "N=4 exclusive");
    site.submit("ann", "qos=high");
    assert!(site.job(2).earmark.is_some());
    site.join(Some("vision"), "vision", Some("ann"));
    let new = site.registry.associations.last_mut().unwrap();
    (new.partition, new.is_default) = (Some("main".into()), false);
    super::set_limits(&mut new.limits, "MaxJobs=0");
    site.apply();
    assert!(site.job(2).earmark.is_none());
    assert_eq!(site.reasons(), ["R", "AssocMaxJobsLimit"]);
}
