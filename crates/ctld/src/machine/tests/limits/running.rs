//! Which jobs the limits let start.

use sluice_model::command::JobAction;
use sluice_model::ids::JobId;
use sluice_model::job::JobState;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_sched::Wait;

use super::super::rig::ROOT;
use super::Site;

#[test]
fn the_first_place_that_sets_a_limit_decides() {
    let mut site = Site::new("PartitionName=dev Nodes=ALL QOS=dev");
    site.limit("lab", "MaxTRESPerJob:cpu=1 MaxJobs=1");
    site.qos("dev", "MaxTRESPerJob:cpu=2");
    site.qos("roomy", "MaxTRESPerJob:cpu=4 MaxJobsPerUser=9");
    site.qos("over", "MaxTRESPerJob:cpu=4 MaxJobsPerUser=9 OverPartQOS");
    site.submit("bob", "n=2");
    for options in ["n=4 qos=roomy", "n=4 qos=roomy p=dev", "n=4 qos=over p=dev", "n=1"] {
        site.submit("ann", options);
    }
    assert_eq!(
        site.reasons(),
        ["AssocMaxCpuPerJobLimit", "R", "QOSMaxCpuPerJobLimit", "R", "AssocMaxJobsLimit"]
    );
    site.limit("bob", "MaxTRESPerJob:cpu=2");
    assert_eq!(site.reasons()[0], "R");
}

#[test]
fn a_group_limit_binds_at_every_level_and_scales_with_the_limit_factor() {
    let mut site = Site::new("");
    site.limit("lab", "GrpTRES:gres/gpu=6");
    site.limit("vision", "GrpTRES:gres/gpu=4");
    site.edit_qos("double", |qos| qos.limit_factor = Some(2.0));
    for (user, options) in [
        ("ann", "gpus=4"),
        ("bob", "gpus=1"),
        ("cy", "gpus=3"),
        ("cy", "gpus=2"),
        ("bob", "qos=double gpus=4"),
    ] {
        site.submit(user, options);
    }
    assert_eq!(site.reasons(), ["R", "AssocGrpGRES", "AssocGrpGRES", "R", "R"]);
    site.restart();
    assert_eq!(site.reasons(), ["R", "AssocGrpGRES", "AssocGrpGRES", "R", "R"]);
    site.finish(1);
    site.finish(5);
    assert_eq!(site.reasons(), ["R", "R", "R"]);
}

#[test]
fn a_held_job_has_no_plan_and_is_ahead_of_nobody() {
    for scheduler in ["backfill", "builtin"] {
        let mut site = Site::new(&format!("SchedulerType=sched/{scheduler}"));
        site.limit("ann", "MaxJobs=1");
        for (user, options) in
            [("ann", "t=5"), ("ann", "N=4 exclusive"), ("bob", "t=60"), ("bob", "N=4 exclusive")]
        {
            site.submit(user, options);
        }
        assert_eq!(site.reasons(), ["R", "AssocMaxJobsLimit", "R", "Resources"]);
        assert_eq!(site.rig.machine.snapshot().outlook.planned(JobId(2)), None);
    }
}

#[test]
fn a_plan_goes_when_its_job_comes_to_be_held() {
    let mut site = Site::new("");
    site.limit("ann", "MaxJobs=1");
    for (user, options) in [("bob", "t=10"), ("ann", "N=4 exclusive t=10"), ("bob", "t=60")] {
        site.submit(user, options);
    }
    assert_eq!(site.reasons(), ["R", "Resources", "Priority"]);
    site.submit("ann", "t=5");
    assert_eq!(site.reasons(), ["R", "AssocMaxJobsLimit", "R", "R"]);
}

#[test]
fn assoc_limit_stop_keeps_later_jobs_back_unless_the_first_can_never_start() {
    let mut site = Site::new("SchedulerParameters=assoc_limit_stop");
    site.limit("ann", "GrpTRES:cpu=2");
    for (user, options) in [("ann", "n=3"), ("ann", "n=2"), ("ann", "n=1"), ("bob", "")] {
        site.submit(user, options);
    }
    assert_eq!(site.reasons(), ["AssocGrpCpuLimit", "R", "AssocGrpCpuLimit", "Priority"]);
}

#[test]
fn a_job_is_held_to_what_it_gets() {
    let mut site = Site::new("");
    site.qos("normal", "MaxTRESPerUser:gres/gpu:a100=2");
    site.qos("small", "MaxTRESPerJob:cpu=4 MaxTRESPerJob:node=2");
    for options in ["gpus=2", "gpus=4", "gpus=4", "gpus=1"] {
        site.submit("ann", options);
    }
    site.submit("bob", "qos=small exclusive");
    assert_eq!(site.queue(), ["a1", "h1", "h2", "QOSMaxGRESPerUser", "QOSMaxCpuPerJobLimit"]);
    let range = site.submit("bob", "qos=small N=1-4");
    assert_eq!(site.job(range).running().unwrap().allocated.nodes, 2);
}

#[test]
fn a_limit_on_nodes_counts_each_once() {
    let mut site = Site::new("");
    site.limit("vision", "GrpTRES:node=1");
    for (user, options) in [("ann", "w=h2 n=2"), ("cy", "w=a1 n=6"), ("bob", "n=2"), ("bob", "n=5")] {
        site.submit(user, options);
    }
    assert_eq!(site.queue(), ["h2", "a1", "h2", "AssocGrpNodeLimit"]);
}

#[test]
fn tasks_components_and_suspended_jobs_all_count() {
    let mut site = Site::new("");
    site.qos("normal", "MaxJobsPerUser=2 MaxTRESPerAccount:gres/gpu=8");
    site.submit("ann", "array=1-5 gpus=1");
    let whole = site.submit("bob", "gpus=4 : gpus=3");
    assert_eq!(site.reasons(), ["QOSMaxJobsPerUserLimit", "R", "R", "Resources", "MaxGRESPerAccount"]);
    let snapshot = site.rig.machine.snapshot();
    let Some(Wait::Limit(refusal)) = snapshot.wait_in(&site.job(whole + 1), "main") else { panic!() };
    assert_eq!((refusal.in_use, refusal.asked), (2, 7));
    site.rig.command(ROOT, "1_1", JobAction::Suspend).unwrap();
    site.qos("normal", "MaxTRESPerAccount:gres/gpu=9");
    assert_eq!(site.reasons()[0], "QOSMaxJobsPerUserLimit");
    assert!(site.job(whole).running().is_some());
}

#[test]
fn a_safe_budget_covers_what_is_promised_and_time_min_takes_what_is_left() {
    let mut site = Site::new("AccountingStorageEnforce=safe");
    site.limit("lab", "GrpTRESMins:cpu=100");
    site.edit_qos("dear", |qos| qos.usage_factor = 2.0);
    for options in ["n=2 t=20 qos=dear", "n=2 t=11", "n=2 t=60 time-min=5"] {
        site.submit("ann", options);
    }
    assert_eq!(site.reasons(), ["R", "AssocGrpCPUMinutesLimit", "R"]);
    assert_eq!(site.job(3).running().unwrap().limit, TimeLimit(10));
    site.finish(1);
    assert_eq!(site.reasons(), ["R", "R"]);
}

#[test]
fn without_safe_a_job_ends_when_its_budget_does() {
    let mut site = Site::new("");
    site.limit("vision", "GrpTRESMins:cpu=8");
    site.submit("ann", "n=8 t=10");
    site.submit("cy", "n=8 t=10");
    site.rig.pass(58);
    assert!(site.job(1).running().is_some());
    site.rig.pass(5);
    assert_eq!(site.job(1).ending.as_ref().unwrap().state, JobState::Timeout);
    site.submit("bob", "t=1");
    assert_eq!(site.reasons(), ["R", "AssocGrpCPUMinutesLimit"]);
}

#[test]
fn minutes_left_to_run_go_down_with_time() {
    let mut site = Site::new("PriorityCalcPeriod=1");
    site.qos("normal", "MaxTRESRunMinsPerUser:cpu=12");
    site.submit("ann", "t=10");
    site.submit("ann", "t=3");
    assert_eq!(site.reasons(), ["R", "MaxCpuRunMinsPerUser"]);
    site.rig.pass(125);
    assert_eq!(site.reasons(), ["R", "R"]);
}

#[test]
fn only_so_many_jobs_gain_age_and_the_next_takes_its_turn() {
    let mut site = Site::new("");
    site.limit("ann", "MaxJobsAccrue=1");
    site.submit("bob", "N=4 exclusive");
    (0..3).for_each(|_| _ = site.submit("ann", ""));
    let since = |site: &Site| -> [Option<Timestamp>; 2] {
        [3, 4].map(|id| site.rig.machine.state().standing(&site.job(id)).accruing_since)
    };
    assert_eq!(since(&site), [None, None]);
    site.rig.pass(10);
    site.rig.command(ROOT, "2", JobAction::Cancel).unwrap();
    let freed = site.rig.now;
    site.rig.pass(10);
    site.restart();
    assert_eq!(since(&site), [Some(freed), None]);
}

#[test]
fn some_jobs_have_nothing_kept_free() {
    for terms in ["NoReserve", "MinPrioThreshold=4294967294"] {
        let mut site = Site::new("");
        site.qos("standby", terms);
        for options in ["t=10", "N=4 exclusive qos=standby", "t=60"] {
            site.submit("ann", options);
        }
        assert_eq!(site.reasons(), ["R", "Resources", "R"], "{terms}");
    }
}

#[test]
fn a_relative_qos_has_a_share_of_the_cluster() {
    let mut site = Site::new("");
    site.qos("normal", "Relative GrpTRES:gres/gpu=25");
    site.submit("ann", "gpus=4");
    site.submit("bob", "gpus=1");
    assert_eq!(site.reasons(), ["R", "QOSGrpGRES"]);
}

#[test]
fn a_usage_threshold_holds_those_who_have_had_their_share() {
    let mut site = Site::new("PriorityCalcPeriod=1");
    site.submit("ann", "n=8");
    site.rig.pass(30);
    site.edit_qos("normal", |qos| qos.usage_threshold = Some(0.5));
    site.qos("normal", "EnforceUsageThreshold");
    site.submit("ann", "");
    site.submit("cy", "");
    assert_eq!(site.reasons(), ["R", "QOSUsageThreshold", "R"]);
}

#[test]
fn an_elastic_job_grows_only_as_far_as_its_limits_allow() {
    let mut site = Site::new("");
    site.limit("ann", "GrpTRES:gres/gpu=8");
    site.submit("ann", "N=1-4 gpus=4 elastic");
    site.rig.pass(70);
    assert_eq!(site.rig.queue(), ["1 R a[1-2]"]);
    site.limit("ann", "GrpTRES:gres/gpu=16 MaxTRESPerJob:node=3");
    site.rig.pass(1);
    assert_eq!(site.rig.queue(), ["1 R a[1-2],h1"]);
}
