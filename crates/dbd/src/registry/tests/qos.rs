use sluice_model::accounts::{LimitName, QosFlag};

use super::{Site, edit};
use crate::registry::{Context, apply};

#[test]
fn additions_and_removals_follow_the_parents_list_and_an_own_list_does_not() {
    let mut site = Site::new(&[
        "add qos high,low,mid",
        "add account a : qos=high,low",
        "add user more account=a : qos+=mid",
        "add user less account=a : qos-=low",
        "add user own account=a : qos=high",
    ]);
    assert_eq!(site.run("modify account a : qos+=normal").associations.len(), 3);
    let lists = |site: &Site| ["a/more", "a/less", "a/own"].map(|place| site.allowed(place));
    assert_eq!(lists(&site), ["high,low,mid,normal", "high,normal", "high"]);
    site.run("modify user more : qos=");
    site.run("modify user less : qos+=low");
    site.run("modify user own : qos-=high");
    assert_eq!(lists(&site), ["high,low,normal", "high,low,normal", "low,normal"]);
    site.refused("modify user own : qos+=nosuch", "no QOS \"nosuch\"");
}

#[test]
fn a_default_qos_stays_within_reach_of_all_who_inherit_it() {
    let mut site = Site::new(&[
        "add qos high,low",
        "add account a : qos=high,low defaultqos=high",
        "add user ann account=a : qos=high",
    ]);
    site.refused("add user bob account=a : qos=low", "high for user bob");
    site.refused("modify account a : qos-=high", "high for account a");
    site.refused("modify account a : defaultqos=low", "low for user ann");
    site.refused("remove qos high", "default QOS");
    let mended = ["modify account a : defaultqos=low", "modify user ann : qos+=low"].map(edit);
    assert!(apply(&site.registry, &mended, &Context::default()).is_ok());
}

#[test]
fn a_removed_qos_leaves_every_list() {
    let mut site = Site::new(&[
        "add qos low",
        "add qos high : preempt=low",
        "add account a : qos=low",
        "add user ann account=a : qos+=low,high",
        "remove qos low",
        "add qos low",
    ]);
    assert_eq!([site.allowed("a"), site.allowed("a/ann")], ["normal", "high,normal"]);
    assert!(site.registry.qos.iter().all(|qos| qos.preempts.is_empty()));
    assert_eq!(site.registry.qos[2].id.0, 4);
    site.refused("remove qos cluster=alpha", "name the QOS");
}

#[test]
fn preemption_has_no_loops() {
    let mut site = Site::new(&["add qos low", "add qos mid : preempt=low", "add qos high : preempt=mid"]);
    site.refused("modify qos low : preempt+=high", "loop");
    site.refused("modify qos low : preempt=low", "loop");
    site.run("modify qos mid : preempt-=low");
    site.run("modify qos low : preempt+=high");
}

#[test]
fn yes_and_no_say_whether_it_may_be_preempted_unless_a_qos_has_that_name() {
    let mut site = Site::new(&["add qos prod : preempt=No"]);
    assert_eq!(
        site.run("add qos low : preempt=YES").notes,
        ["Preempt=YES: any QOS of higher priority may preempt low"]
    );
    let marks = |site: &Site| Vec::from_iter(site.registry.qos.iter().map(|qos| qos.preemptible));
    assert_eq!(marks(&site), [None, Some(false), Some(true)]);
    site.run("modify qos low : preempt=");
    site.run("add qos yes");
    site.run("modify qos low : preempt=YES");
    assert_eq!((marks(&site)[2], &site.registry.qos[2].preempts), (None, &vec!["yes".into()]));
}

#[test]
fn normal_can_be_added_once_while_it_is_untouched() {
    let mut site = Site::new(&[]);
    assert!(site.run("add qos normal").names.is_empty());
    assert_eq!(site.run("add qos Normal : MaxWall=60 flags=nodecay").names, ["normal"]);
    assert!(site.run("add qos normal : MaxWall=5").names.is_empty());
    let [normal] = site.registry.qos.as_slice() else { panic!() };
    assert_eq!((normal.id.0, normal.limits.get(LimitName::MaxWall, "")), (1, Some(60)));
    assert!(normal.has(QosFlag::NoDecay));
}
