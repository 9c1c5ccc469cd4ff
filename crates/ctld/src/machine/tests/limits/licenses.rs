//! Licences.

use sluice_model::command::{JobAction, JobChanges, Replacement, RequeueRequest};
use sluice_model::rejection::RejectionKind;

use super::super::rig::{ROOT, attempt};
use super::Site;

const LICENSES: &str = "Licenses=nim:3,scratch:2";

#[test]
fn a_job_takes_all_of_a_list_or_the_first_free_alternative() {
    let mut site = Site::new(LICENSES);
    for options in ["L=nim:2,scratch", "L=nim:2|scratch", "L=nim:2|scratch", "L=nim : L=nim"] {
        site.submit("ann", options);
    }
    site.restart();
    assert_eq!(site.reasons()[..3], ["R", "R", "Licenses"]);
    assert!(site.job(4).is_pending());
    assert_eq!(site.job(2).running().unwrap().allocated.get("license/scratch"), 1);
    assert_eq!(
        ["L=nim:4", "L=other"].map(|options| site.refusal("ann", options)),
        [RejectionKind::InvalidLicenses; 2]
    );
}

#[test]
fn licences_come_back_only_when_no_process_is_left() {
    for action in [JobAction::Cancel, JobAction::Requeue(RequeueRequest { hold: true, ..Default::default() })]
    {
        let mut site = Site::new(LICENSES);
        site.submit("ann", "L=nim:3 w=a1");
        site.submit("ann", "L=nim");
        site.rig.command(ROOT, "1", action).unwrap();
        assert_eq!(site.reasons().last().unwrap(), "Licenses");
        site.restart();
        assert_eq!(site.reasons().last().unwrap(), "Licenses");
        site.rig.release("a1", attempt(1, 0));
        assert_eq!(site.reasons().last().unwrap(), "R");
    }
}

#[test]
fn bf_licenses_keeps_them_for_the_job_that_needs_many() {
    for (parameters, long_one) in [("", "R"), ("SchedulerParameters=bf_licenses", "Priority")] {
        let mut site = Site::new(&format!("{LICENSES}\n{parameters}"));
        for options in ["L=nim t=10", "L=nim:3 t=10", "L=nim t=60", "L=nim t=5", "t=60"] {
            site.submit("ann", options);
        }
        assert_eq!(site.reasons(), ["R", "Licenses", long_one, "R", "R"]);
    }
}

#[test]
fn licences_are_a_tres_and_an_administrator_may_change_a_running_jobs() {
    let mut site = Site::new(LICENSES);
    site.limit("vision", "GrpTRES:license/nim=2");
    site.submit("ann", "L=nim:2");
    site.submit("bob", "L=nim");
    assert_eq!(site.reasons(), ["R", "AssocGrpLicense"]);
    let fewer = || JobChanges {
        licenses: Some(Replacement { items: vec!["nim".parse().unwrap()] }),
        ..JobChanges::default()
    };
    assert_eq!(site.update(1000, 1, fewer()), Err(RejectionKind::AccessDenied));
    site.update(ROOT, 1, fewer()).unwrap();
    assert_eq!(site.reasons(), ["R", "R"]);
}
