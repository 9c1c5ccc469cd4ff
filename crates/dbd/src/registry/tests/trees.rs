use sluice_model::accounts::{Charge, Cluster, LimitName, MAX_DEPTH};
use sluice_model::ids::JobId;

use super::{Site, edit};
use crate::registry::{ActiveJob, Context, apply, register};

#[test]
fn a_controller_registers_its_cluster_once() {
    let site = Site::new(&[]);
    assert_eq!((site.at("root").id.0, site.at("root/root").id.0), (1, 2));
    assert_eq!((site.allowed("root/root"), site.default_of("root")), ("normal".into(), Some("root".into())));
    assert!(site.registry.tres.iter().any(|tres| (tres.id, tres.name.as_str()) == (1001, "gres/gpu")));
    let again = Cluster { name: "Alpha".into(), ..Cluster::default() };
    assert_eq!(register(&site.registry, again, &["gres/gpu".into()]).unwrap(), site.registry);
}

#[test]
fn an_account_moves_with_its_users_but_not_beneath_itself() {
    let mut site = Site::new(&["add account A,b", "add account c : parent=a", "add user ann account=c"]);
    assert_eq!(site.registry.accounts[2].organization, "a");
    site.refused("modify account a : parent=c", "cannot be its parent");
    site.refused("modify account root : parent=a", "cannot be its parent");
    site.refused("modify account a : parent=nosuch", "does not exist");
    assert_eq!(site.run("modify account c : parent=a"), Default::default());
    assert_eq!(site.run("modify account c : parent=b").associations.len(), 2);
    let accounts = site.accounts();
    let lineage: Vec<_> = accounts.lineage(site.at("c/ann").id).map(|above| above.account.as_str()).collect();
    assert_eq!(lineage, ["c", "c", "b", "root"]);
}

#[test]
fn the_deepest_user_still_reaches_the_root() {
    let mut site = Site::new(&["add account a1,other", "add account below : parent=other"]);
    let deepest = MAX_DEPTH - 2;
    (2..=deepest).for_each(|level| _ = site.run(&format!("add account a{level} : parent=a{}", level - 1)));
    site.refused(&format!("add account more : parent=a{deepest}"), "deep");
    site.refused(&format!("modify account other : parent=a{}", deepest - 1), "deep");
    site.run(&format!("add user ann account=a{deepest}"));
    assert_eq!(site.allowed(&format!("a{deepest}/ann")), "normal");
}

#[test]
fn a_user_with_associations_always_has_a_default_account() {
    let mut site = Site::new(&["add account a,b,c", "add user Ann account=b,a", "add user bob : default=c"]);
    assert_eq!((site.default_of("ann"), site.default_of("bob")), (Some("b".into()), Some("c".into())));
    site.refused("modify user ann : default=c", "no association");
    site.refused("remove user ann account=b", "default account");
    site.refused("remove account b", "default account");
    site.run("modify user ann : default=a");
    assert!(site.run("remove user ann account=b").names.is_empty());
    assert_eq!(site.run("remove user ann account=a").names, ["ann"]);
    site.run("remove account c");
    assert_eq!(site.default_of("bob"), None);
    site.run("add user bob account=a");
    assert_eq!(site.default_of("bob"), Some("a".into()));
}

#[test]
fn a_default_account_lasts_while_any_of_its_partitions_does() {
    let mut site = Site::new(&["add account a,b", "add user ann account=a,b partition=dev,prod"]);
    assert_eq!(site.run("remove user ann account=a partition=dev").associations.len(), 1);
    assert_eq!(site.default_of("ann"), Some("a".into()));
    site.refused("remove user ann account=a partition=prod", "default account");
}

#[test]
fn a_new_name_takes_all_that_was_the_old_ones() {
    let mut site = Site::new(&[
        "add account a",
        "add user ann,bob account=a wckey=x,y",
        "add coordinator ann account=a",
    ]);
    let id = site.at("a/ann").id;
    site.refused("modify user ann : name=bob", "already");
    site.refused("modify user ann,bob : name=cat", "only one");
    site.context.capitalised.insert("Cat".into());
    site.run("modify user ann : name=Cat");
    assert_eq!((site.at("a/Cat").id, site.default_of("Cat")), (id, Some("a".into())));
    assert_eq!(site.registry.accounts[0].coordinators, ["Cat"]);
    site.run("modify user Cat : defaultwckey=y");
    let defaults = site.registry.wckeys.iter().filter(|wckey| wckey.is_default);
    assert_eq!(Vec::from_iter(defaults.map(|it| (&*it.user, &*it.name))), [("Cat", "y"), ("bob", "x")]);
    site.run("remove user Cat");
    assert_eq!((site.registry.accounts[0].coordinators.len(), site.registry.wckeys.len()), (0, 2));
}

#[test]
fn what_has_jobs_stays_and_an_id_is_not_given_twice() {
    let mut site =
        Site::new(&["add qos high", "add account a", "add account b : parent=a", "add user ann account=b"]);
    let id = site.at("b/ann").id;
    let charge = Charge { association: Some(id), qos: Some(site.registry.qos[1].id) };
    site.context.active = vec![ActiveJob { job: JobId(7), charge }];
    for line in ["remove user ann", "remove account a", "remove qos high", "remove cluster alpha"] {
        site.refused(line, "cancel job(s) before remove: job 7 of user ann in account b");
    }
    site.refused("modify user ann : name=anne", "cancel job(s) before rename: job 7");
    site.context.active.clear();
    site.refused("remove account root", "root");
    site.refused("remove user", "say which");
    site.run("remove user ann");
    site.run("add user ann account=b");
    assert!(site.at("b/ann").id > id);
}

#[test]
fn each_cluster_has_its_own_tree() {
    let mut site = Site::new(&["add account a", "add cluster beta : MaxJobs=5", "add account b"]);
    let outcome = site.run("add user ann account=a,b");
    assert_eq!((outcome.associations.len(), outcome.notes.len()), (3, 1));
    site.refused("add user ann account=a cluster=gamma", "no cluster");
    site.refused("add user bob account=nosuch", "no account");
    site.run("remove cluster beta");
    assert!(site.registry.associations.iter().all(|association| association.cluster == "alpha"));
}

#[test]
fn limits_are_set_raised_lowered_and_lifted() {
    let mut site = Site::new(&["add account a : GrpTRES:cpu=4 GrpTRES:mem=9 MaxJobs=1"]);
    site.run("modify account a : GrpTRES:cpu+=3 GrpTRES:GRES/gpu+=2 GrpTRES:mem-=10 MaxJobs=none");
    let limits = site.at("a").limits;
    let amounts = limits.named(LimitName::GrpTres).map(|limit| (limit.tres.as_str(), limit.value));
    assert_eq!(Vec::from_iter(amounts), [("cpu", 7), ("gres/gpu", 2), ("mem", 0)]);
    assert_eq!(limits.get(LimitName::MaxJobs, ""), None);
    site.refused("modify account a : GrpTRES:gres/tpu=1", "AccountingStorageTRES");
    site.refused("modify account a : MaxJobsPerUser=1", "does not take MaxJobsPerUser");
    site.refused("add account it's", "may not hold");
    site.refused(&format!("add account {}", "x".repeat(256)), "255 bytes");
}

#[test]
fn a_reset_of_usage_reaches_all_beneath_with_a_new_serial() {
    let mut site = Site::new(&["add account a,b", "add user ann account=a,b", "modify account a : usage=0"]);
    let first = site.at("a/ann").usage_reset.unwrap().serial;
    assert_eq!(site.at("b/ann").usage_reset, None);
    site.run("modify user ann account=a : usage=0");
    assert!(site.at("a/ann").usage_reset.unwrap().serial > first);
    site.refused("modify account a : usage=4", "only be set to 0");
}

#[test]
fn the_log_has_slurms_actions() {
    let lines = ["add account a", "add user ann account=a", "modify user ann : MaxJobs=3", "remove user ann"];
    let site = Site::new(&[]);
    let applied = apply(&site.registry, &lines.map(edit), &Context::default()).unwrap();
    let log = applied.log.iter().map(|line| format!("{}|{}|{}", line.action, line.target, line.info));
    let expected = [
        "Add Accounts|a|description='a', organization='a'",
        "Add Associations|id_assoc=3|acct='a', parent_acct='root'",
        "Add Users|ann|",
        "Add Associations|id_assoc=4|acct='a', user='ann'",
        "Modify Associations|(id_assoc=4)|max_jobs=3",
        "Remove Users|name in('ann')|",
    ];
    assert_eq!(Vec::from_iter(log), expected);
    assert_eq!(applied.registry.version, site.registry.version + 1);
}

/// Were an edit to cost the size of the registry, this would not end.
#[test]
fn one_change_loads_twenty_thousand_associations() {
    let accounts = (0..5000).flat_map(|n| {
        [
            format!("add account a{n}"),
            format!("add user u{n},v{n},everywhere account=a{n}"),
            format!("modify user everywhere account=a{n} : shares={n}"),
        ]
    });
    let edits: Vec<_> = accounts.map(|line| edit(&line)).collect();
    let applied = apply(&Site::new(&[]).registry, &edits, &Context::default()).unwrap();
    assert_eq!(applied.registry.associations.len(), 20_002);
}

#[test]
fn a_condition_that_would_be_passed_over_is_refused() {
    let mut site = Site::new(&["add account a,b", "add user ann,bob account=a,b wckey=x"]);
    site.refused("remove account a user=ann", "not selected by User=");
    site.refused("modify account user=ann : MaxJobs=0", "not selected by User=");
    site.refused("modify user wckey=y : MaxJobs=0", "not selected by WCKey=");
    site.refused("remove user wckey=x account=b", "only by name, user and cluster");
    assert_eq!(site.run("remove user ann wckey=x cluster=alpha").wckeys.len(), 1);
}

#[test]
fn a_name_that_a_dump_could_not_carry_is_refused() {
    let mut site = Site::new(&[]);
    site.refused("add account account=a=b", "may not hold '='");
    site.refused("add qos -fast", "may not begin with a sign");
    site.refused("add account a\u{a0}", "space at an end");
}
