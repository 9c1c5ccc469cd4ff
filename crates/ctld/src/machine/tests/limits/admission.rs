//! What is settled, and what is refused, when a job is submitted or changed.

use sluice_model::accounts::WcKey;
use sluice_model::command::JobChanges;
use sluice_model::rejection::RejectionKind::*;
use sluice_model::time::TimeLimit;

use super::Site;

const ANN: u32 = 1000;

#[test]
fn a_job_waits_while_its_account_or_qos_is_withdrawn() {
    let mut site = Site::new("");
    site.qos("high", "");
    site.submit("cy", "N=4 exclusive");
    site.submit("ann", "qos=HIGH");
    site.submit("bob", "");
    site.association("ann").qos.removed = vec!["high".into()];
    site.association("bob").user = Some("eve".into());
    site.apply();
    site.finish(1);
    assert_eq!(site.reasons(), ["InvalidQOS", "InvalidAccount"]);
    assert_eq!([site.refusal("ann", "qos=high"), site.refusal("bob", "")], [InvalidQos, InvalidAccount]);
    site.update(ANN, 2, JobChanges { qos: Some(String::new()), ..JobChanges::default() }).unwrap();
    site.association("eve").user = Some("bob".into());
    site.apply();
    assert_eq!(site.reasons(), ["R", "R"]);
}

#[test]
fn an_unenforced_account_or_qos_is_no_way_around_a_limit() {
    let mut site = Site::new("AccountingStorageEnforce=limits");
    site.qos("normal", "GrpJobs=0");
    site.submit("ann", "qos=made-up");
    assert_eq!(site.reasons(), ["QOSGrpJobsLimit"]);
    assert_eq!(site.refusal("ann", "qos=normal,made-up"), InvalidQos);

    let mut site = Site::new("AccountingStorageEnforce=none");
    site.qos("normal", "GrpJobs=0");
    site.submit("ann", "account=speech");
    assert_eq!(site.reasons(), ["R"]);
    assert_eq!(site.job(1).spec.account.as_deref(), Some("vision"));
}

#[test]
fn submitted_jobs_are_counted_through_changes_and_restarts() {
    let mut site = Site::new("");
    site.qos("few", "MaxSubmitJobsPerUser=3");
    site.submit("ann", "qos=few array=1-2 hold");
    let other = site.submit("ann", "hold");
    let refusal = site.try_submit("ann", "qos=few : qos=few").unwrap_err();
    assert_eq!(
        refusal.detail,
        "QOSMaxSubmitJobPerUserLimit: MaxSubmitJobsPerUser on QOS few is 3 jobs, with 2 jobs queued or running, \
         and this would add 2"
    );
    site.submit("ann", "qos=few hold");
    site.restart();
    let to_few = JobChanges { qos: Some("few".into()), ..JobChanges::default() };
    assert_eq!(site.update(ANN, other, to_few), Err(AccountingPolicy));
    site.update(ANN, 1, JobChanges { tasks: Some(2), ..JobChanges::default() }).unwrap();
}

#[test]
fn deny_on_limit_refuses_only_what_could_never_start() {
    let mut site = Site::new("");
    site.qos("normal", "DenyOnLimit MaxTRESMinsPerJob:cpu=100 GrpJobs=0");
    site.limit("lab", "GrpTRES:gres/gpu=2");
    for options in ["gpus=3", "n=2 t=51"] {
        assert_eq!(site.refusal("ann", options), AccountingPolicy, "{options}");
    }
    site.submit("ann", "n=2 gpus=2");
    assert_eq!(site.job(1).spec.time_limit, Some(TimeLimit(50)));
    let longer = JobChanges { time_limit: Some(TimeLimit(51)), ..JobChanges::default() };
    assert_eq!(site.update(ANN, 1, longer), Err(AccountingPolicy));
}

#[test]
fn a_partitions_lists_hold_a_job_or_refuse_it() {
    let partitions = "PartitionName=staff Nodes=ALL AllowGroups=staff\n\
                      PartitionName=eyes Nodes=ALL AllowAccounts=vision\n\
                      PartitionName=outside Nodes=ALL DenyAccounts=lab\n\
                      PartitionName=fast Nodes=ALL AllowQos=high";
    let barred = ["p=staff", "p=eyes", "p=outside", "p=fast"];
    let mut site = Site::new(partitions);
    barred.iter().for_each(|options| _ = site.submit("cy", options));
    site.submit("cy", "p=staff,main");
    site.submit("ann", "p=eyes");
    assert_eq!(
        site.reasons(),
        ["PartitionConfig", "PartitionConfig", "PartitionConfig", "QOSNotAllowed", "R", "R"]
    );

    let mut site = Site::new(&format!("EnforcePartLimits=ANY\n{partitions}"));
    let refusals = barred.map(|options| site.refusal("cy", options));
    assert_eq!(refusals, [GroupNotPermitted, InvalidAccount, InvalidAccount, InvalidQos]);
}

#[test]
fn a_qos_may_lift_the_limits_of_a_partition() {
    let mut site = Site::new("PartitionName=dev Nodes=ALL MaxTime=60 MaxNodes=1");
    site.qos("long", "PartitionTimeLimit PartitionMaxNodes MaxWall=600");
    for options in ["t=90", "N=2", "t=90 N=2 qos=long", "qos=long"] {
        site.submit("ann", &format!("p=dev {options}"));
    }
    assert_eq!(site.reasons(), ["PartitionTimeLimit", "PartitionNodeLimit", "R", "R"]);
    assert_eq!([3, 4].map(|id| site.job(id).running().unwrap().limit), [TimeLimit(90), TimeLimit(600)]);
}

#[test]
fn wckeys_are_checked_and_a_default_is_marked() {
    let mut site = Site::new("AccountingStorageEnforce=wckeys");
    let key =
        WcKey { id: 1, name: "llm".into(), cluster: "cluster".into(), user: "ann".into(), is_default: true };
    site.registry.wckeys.push(key);
    site.apply();
    site.submit("ann", "");
    assert_eq!(site.job(1).spec.wckey.as_deref(), Some("*llm"));
    assert_eq!([site.refusal("ann", "wckey=other"), site.refusal("bob", "")], [InvalidWcKey; 2]);
}

#[test]
fn nojobs_and_nosteps_keep_records_out_of_accounting() {
    for (word, has_jobs, has_steps) in
        [("none", true, true), ("nosteps", true, false), ("nojobs", false, false)]
    {
        let mut site = Site::new(&format!("AccountingStorageEnforce={word}"));
        site.submit("ann", "");
        site.finish(1);
        assert_eq!(
            (!site.rig.ledger.is_empty(), !site.rig.step_ledger.is_empty()),
            (has_jobs, has_steps),
            "{word}"
        );
    }
}

#[test]
fn a_job_that_asks_for_no_gpus_gets_the_default_of_its_qos_or_partition() {
    let mut site = Site::new("");
    site.qos("big", "");
    let mut config = (*site.rig.machine.state().config).clone();
    let count = |name: &str, count| vec![sluice_model::tres::NamedCount { name: name.into(), count }];
    (config.limits.default_gpus_by_partition, config.limits.default_gpus_by_qos) =
        (count("main", 1), count("big", 4));
    site.rig.call(|machine| machine.reconfigure(&super::caller(0), config.into())).unwrap();
    let gpus = ["", "qos=big", "gpus=2", "no-gpus", "N=2"].map(|options| {
        let id = site.submit("ann", options);
        site.job(id).running().unwrap().allocated.get("gres/gpu")
    });
    assert_eq!(gpus, [1, 4, 2, 0, 2]);
}
