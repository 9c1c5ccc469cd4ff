use sluice_model::access::{Private, Witness};
use sluice_model::accounts::LimitName;
use sluice_model::ids::Uid;

use super::{Site, edit, user};
use crate::registry::{Context, apply, clearance, visible};

const DENIED: &str = "permission denied";

/// `lead` coordinates `lab`, which has `team` beneath it.
fn site(caller: &str) -> Site {
    let site = Site::new(&[
        "add qos high,low",
        "add account lab : MaxJobs=10 qos=normal,low priority=5",
        "add account team : parent=lab",
        "add account other",
        "add user lead account=lab : qos+=high",
        "add user ann account=other,team wckey=x,y",
        "add user op account=team : level=operator",
        "add user boss account=team : level=admin",
        "add coordinator lead account=lab",
    ]);
    Site { context: user(caller), ..site }
}

#[track_caller]
fn check(caller: &str, allowed: &[&str], denied: &[&str]) {
    allowed.iter().for_each(|line| assert_ne!(site(caller).run(line), Default::default(), "{line}"));
    denied.iter().for_each(|line| site(caller).refused(line, DENIED));
}

#[test]
fn a_user_changes_only_their_own_defaults() {
    let denied = [
        "modify user lead : default=lab",
        "modify user : default=team",
        "modify user account=nosuch : default=team",
        "modify user ann : MaxJobs=99",
        "modify user ann : level=admin",
        "add user ann wckey=z",
        "add account mine",
        "remove user nosuch",
    ];
    check("ann", &["modify user ann : default=team", "modify user ann : defaultwckey=y"], &denied);
}

#[test]
fn a_coordinator_stays_within_the_account_and_its_terms() {
    let allowed = [
        "add account sub : parent=team",
        "add user new account=team : MaxJobs=10 qos=low",
        "modify user ann account=team : shares=100 GrpTRES:cpu=999",
        "modify account team : MaxJobs=5 priority=5",
        "add coordinator ann account=team",
        "remove user ann account=team",
    ];
    let denied = [
        "add account top",
        "add user new account=other",
        "add user new account=team : level=operator",
        "add user new account=team : MaxJobs=11",
        "modify user ann account=team : MaxJobs=11",
        "modify user ann account=team : qos+=high",
        "modify user lead account=lab : priority=6",
        "modify user ann : MaxJobs=1",
        "modify user ann : default=team",
        "modify account lab : MaxJobs=5",
        "modify account team : parent=other",
        "modify account other : parent=team",
        "modify account team : description=mine",
        "modify account team : usage=0",
        "add coordinator lead account=other",
        "remove user ann",
        "remove user boss",
        "remove user op account=team",
        "remove account team",
        "modify qos low : MaxWall=1",
    ];
    check("lead", &allowed, &denied);
}

#[test]
fn a_coordinator_cannot_adopt_an_account_on_another_cluster() {
    let mut site = Site { context: Context::default(), ..site("") };
    site.run("add cluster beta");
    site.run("add account lab cluster=beta");
    site.context = user("lead");
    site.refused("add account other cluster=beta : parent=lab", DENIED);
}

#[test]
fn a_coordinator_cannot_adopt_an_account_that_has_left_the_tree() {
    let mut site = Site { context: Context::default(), ..site("") };
    site.run("add account old : parent=other");
    site.run("remove account old cluster=alpha");
    site.context = user("lead");
    site.refused("add account old : parent=lab", DENIED);
}

#[test]
fn only_those_who_manage_something_make_several_edits_at_once() {
    let twice = |caller, line| {
        let site = site(caller);
        apply(&site.registry, &[edit(line), edit(line)], &site.context).is_ok()
    };
    assert!(!twice("ann", "modify user ann : default=team"));
    assert!(twice("lead", "modify account team : MaxJobs=5"));
}

#[test]
fn an_operator_manages_accounts_but_not_qos_clusters_or_administrators() {
    let allowed = [
        "add account new",
        "add user new account=lab : level=operator MaxJobs=99",
        "modify cluster alpha : MaxJobs=100",
        "modify user ann : name=anne",
    ];
    let denied = [
        "add qos new",
        "remove qos low",
        "add cluster beta",
        "add user new account=lab : level=admin",
        "modify user op : level=admin",
        "modify user boss : name=friend",
        "remove user boss",
    ];
    check("op", &allowed, &denied);
    check("boss", &denied, &[]);
}

#[test]
fn no_rank_counts_on_a_compute_node() {
    for context in [Context::default(), user("boss"), user("lead")] {
        let mut site = Site { context, ..site("") };
        site.context.caller.witness = Witness::ComputeNode { node: "n1".into(), has_job: false };
        site.refused("add user new account=team", "use a login host");
    }
}

#[test]
fn private_data_leaves_a_user_their_own_records_with_what_they_inherit() {
    let seen_by = |name| {
        let (mut site, private) = (site(name), [Private::Accounts, Private::Users]);
        let (clusters, caller) = ([site.accounts()], &mut site.context.caller);
        caller.clearance = clearance(name, &clusters);
        site.registry =
            visible(&site.registry, &clusters, |kind, record| caller.sees(kind, record, &private, Uid::ROOT));
        site
    };
    let counts = |Site { registry, .. }: &Site| {
        [registry.accounts.len(), registry.users.len(), registry.associations.len(), registry.wckeys.len()]
    };
    let ann = seen_by("ann");
    assert_eq!(counts(&ann), [0, 1, 2, 2]);
    assert_eq!(ann.at("team/ann").limits.get(LimitName::MaxJobs, ""), Some(10));
    assert_eq!(ann.allowed("team/ann"), "low,normal");
    assert_eq!(counts(&seen_by("lead")), [2, 1, 6, 0]);
    assert_eq!(seen_by("op").registry, site("op").registry);
}
