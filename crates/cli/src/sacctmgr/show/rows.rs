//! Picks the records that a `show` asks for.

use std::collections::{BTreeSet, HashMap, HashSet};

use sluice_model::accounts::edit::{Selection, Transaction};
use sluice_model::accounts::{Account, Cluster, Qos, ROOT, TrackedTres, User, WcKey};

use super::request::{Flag, Request, allows, allows_value};
use crate::sacctmgr::change::has_uid;
use crate::sacctmgr::tree::{Placed, Trees};

/// What one line is about. A field of a record that it lacks is blank.
#[derive(Clone, Default)]
pub struct Row<'a> {
    pub cluster: Option<&'a Cluster>,
    pub account: Option<&'a Account>,
    pub user: Option<&'a User>,
    pub placed: Option<Placed<'a>>,
    pub qos: Option<&'a Qos>,
    pub wckey: Option<&'a WcKey>,
    pub tres: Option<&'a TrackedTres>,
    pub transaction: Option<&'a Transaction>,
    pub problem: &'static str,
    /// An account's coordinators, or a coordinator's accounts.
    pub coordination: BTreeSet<&'a str>,
    pub default_account: &'a str,
    pub default_wckey: &'a str,
    /// How far `tree` indents it.
    pub depth: usize,
}

fn is_selected(placed: &Placed, request: &Request) -> bool {
    let Placed { association, tree } = *placed;
    let Selection { clusters, accounts, users, partitions, parents, qos, ids, default_qos, .. } =
        &request.selection;
    let reach = if request.has(Flag::WithSubAccounts) { usize::MAX } else { 1 };
    allows(clusters, &association.cluster)
        && allows(users, association.user.as_deref().unwrap_or_default())
        && tree.lineage(association.id).take(reach).any(|above| allows(accounts, &above.account))
        && allows(partitions, association.partition.as_deref().unwrap_or_default())
        && allows(parents, placed.parent_name().unwrap_or_default())
        && allows(default_qos, association.default_qos.as_deref().unwrap_or_default())
        && allows_value(ids, association.id.0)
        && (qos.is_empty() || tree.allowed_qos(association.id).iter().any(|name| allows(qos, name)))
        && (association.is_default || !request.has(Flag::OnlyDefaults))
}

fn selected<'a>(trees: &'a Trees, request: &Request) -> impl Iterator<Item = Placed<'a>> {
    trees.in_order().into_iter().filter(|placed| is_selected(placed, request))
}

pub fn associations<'a>(trees: &'a Trees, request: &Request) -> Vec<Row<'a>> {
    let mut depths = HashMap::new();
    let row = |placed: Placed<'a>| {
        let above = placed.association.parent.and_then(|parent| depths.get(&parent));
        let depth = above.map_or(0, |depth| depth + usize::from(request.has(Flag::Tree)));
        depths.insert(placed.association.id, depth);
        Row { placed: Some(placed), depth, ..Row::default() }
    };
    selected(trees, request).map(row).collect()
}

/// With `WithAssoc`, each row once for each of its associations, or once alone if it has none.
fn with_associations<'a>(
    rows: impl Iterator<Item = (&'a str, Row<'a>)>,
    trees: &'a Trees,
    request: &Request,
    owner: fn(&Placed<'a>) -> Option<&'a str>,
) -> Vec<Row<'a>> {
    let mut owned: HashMap<_, Vec<_>> = HashMap::new();
    if request.has(Flag::WithAssociations) {
        selected(trees, request)
            .for_each(|placed| owned.entry(owner(&placed)).or_default().push(Some(placed)));
    }
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|(name, _)| *name);
    let repeated = rows.into_iter().flat_map(|(name, row)| {
        let associations = owned.remove(&Some(name)).unwrap_or_else(|| vec![None]);
        associations.into_iter().map(move |placed| Row { placed, ..row.clone() })
    });
    repeated.collect()
}

/// Each account and coordinator, those of the accounts above it included, if `WithCoord` asks.
fn coordination<'a>(trees: &'a Trees, request: &Request) -> BTreeSet<(&'a str, &'a str)> {
    let mut pairs = BTreeSet::new();
    for account in trees.registry.accounts.iter().filter(|_| request.has(Flag::WithCoordinators)) {
        for user in &account.coordinators {
            pairs.insert((account.name.as_str(), user.as_str()));
            for tree in trees.all() {
                let mut open = Vec::from_iter(tree.of_account(&account.name));
                while let Some(above) = open.pop() {
                    pairs.insert((&above.account, user));
                    open.extend(tree.children(above.id).filter(|below| below.user.is_none()));
                }
            }
        }
    }
    pairs
}

fn partners<'a>(pairs: &BTreeSet<(&'a str, &'a str)>, name: &'a str) -> BTreeSet<&'a str> {
    pairs.range((name, "")..).take_while(|(first, _)| *first == name).map(|(_, second)| *second).collect()
}

pub fn accounts<'a>(trees: &'a Trees, request: &Request) -> Vec<Row<'a>> {
    let (selection, coordinators) = (&request.selection, coordination(trees, request));
    let wanted = trees.registry.accounts.iter().filter(|account| {
        allows(&selection.accounts, &account.name)
            && allows(&selection.descriptions, &account.description)
            && allows(&selection.organizations, &account.organization)
    });
    let rows = wanted.map(|account| {
        let coordination = partners(&coordinators, &account.name);
        (account.name.as_str(), Row { account: Some(account), coordination, ..Row::default() })
    });
    with_associations(rows, trees, request, |placed| Some(&placed.association.account))
}

/// Defaults are those on the cluster that was asked for, or else on this one, or else on any.
pub fn users<'a>(trees: &'a Trees, request: &Request, local: &str) -> Vec<Row<'a>> {
    let (selection, wckeys) = (&request.selection, &trees.registry.wckeys);
    let home = selection.clusters.first().map_or(local, String::as_str);
    let coordinated =
        coordination(trees, request).into_iter().map(|(account, user)| (user, account)).collect();
    let mut defaults: Vec<_> = wckeys.iter().filter(|wckey| wckey.is_default).collect();
    defaults.sort_by_key(|wckey| wckey.cluster == home);
    let default_wckeys: HashMap<_, _> =
        defaults.iter().map(|wckey| (&wckey.user, wckey.name.as_str())).collect();
    let row = |user: &'a User| {
        let mut places = trees.of_cluster(home).into_iter().chain(trees.all());
        Row {
            user: Some(user),
            coordination: partners(&coordinated, &user.name),
            default_account: places.find_map(|tree| tree.default_account(&user.name)).unwrap_or_default(),
            default_wckey: default_wckeys.get(&user.name).copied().unwrap_or_default(),
            ..Row::default()
        }
    };
    let has_wckey = |user: &User| {
        wckeys.iter().any(|wckey| wckey.user == user.name && allows(&selection.wckeys, &wckey.name))
    };
    let wanted = trees.registry.users.iter().filter(|user| {
        allows(&selection.users, &user.name)
            && allows_value(&selection.admin_levels, user.admin_level)
            && (selection.wckeys.is_empty() || has_wckey(user))
    });
    let rows = wanted.map(|user| (user.name.as_str(), row(user)));
    let rows = rows.filter(|(_, row)| allows(&selection.default_accounts, row.default_account));
    with_associations(rows, trees, request, |placed| placed.association.user.as_deref())
}

pub fn clusters<'a>(trees: &'a Trees, request: &Request) -> Vec<Row<'a>> {
    let mut clusters: Vec<_> = trees.registry.clusters.iter().collect();
    clusters.retain(|cluster| allows(&request.selection.clusters, &cluster.name));
    clusters.sort_by_key(|cluster| &cluster.name);
    let root = |name| {
        trees.of_cluster(name).and_then(|tree| Some(Placed { association: tree.of_account(ROOT)?, tree }))
    };
    clusters
        .into_iter()
        .map(|cluster| Row { cluster: Some(cluster), placed: root(&cluster.name), ..Row::default() })
        .collect()
}

/// In the order of their making, or of their names if they were asked for by name.
pub fn qos<'a>(trees: &'a Trees, request: &Request) -> Vec<Row<'a>> {
    let Selection { qos: names, ids, descriptions, .. } = &request.selection;
    let mut wanted: Vec<_> = trees.registry.qos.iter().collect();
    wanted.retain(|qos| {
        allows(names, &qos.name) && allows_value(ids, qos.id.0) && allows(descriptions, &qos.description)
    });
    wanted.sort_by_key(|qos| ((!names.is_empty()).then_some(&qos.name), qos.id));
    wanted.into_iter().map(|qos| Row { qos: Some(qos), ..Row::default() }).collect()
}

pub fn wckeys<'a>(trees: &'a Trees, request: &Request) -> Vec<Row<'a>> {
    let Selection { wckeys, clusters, users, ids, .. } = &request.selection;
    let mut wanted: Vec<_> = trees.registry.wckeys.iter().collect();
    wanted.retain(|wckey| {
        allows(wckeys, &wckey.name)
            && allows(clusters, &wckey.cluster)
            && allows(users, &wckey.user)
            && allows_value(ids, wckey.id)
            && (wckey.is_default || !request.has(Flag::OnlyDefaults))
    });
    wanted.sort_by_key(|wckey| (&wckey.cluster, &wckey.name, &wckey.user));
    wanted.into_iter().map(|wckey| Row { wckey: Some(wckey), ..Row::default() }).collect()
}

pub fn problems<'a>(trees: &'a Trees, request: &Request) -> Vec<Row<'a>> {
    let (registry, selection) = (&trees.registry, &request.selection);
    let placed: HashSet<_> = registry.associations.iter().map(|association| &association.account).collect();
    let unplaced = registry
        .accounts
        .iter()
        .filter(|account| !placed.contains(&account.name) && allows(&selection.accounts, &account.name));
    let unplaced = unplaced.map(|account| Row {
        account: Some(account),
        problem: "Account has no Associations",
        ..Row::default()
    });
    let empty = selected(trees, request).filter(|Placed { association, tree }| {
        association.user.is_none() && tree.children(association.id).all(|below| below.user.is_none())
    });
    let empty =
        empty.map(|placed| Row { placed: Some(placed), problem: "Account has no users", ..Row::default() });
    let users =
        registry.users.iter().filter(|user| allows(&selection.users, &user.name)).filter_map(|user| {
            let problem = match trees.all().any(|tree| tree.of_user(&user.name).next().is_some()) {
                _ if !has_uid(&user.name) => "User does not have a uid",
                false => "User has no Associations",
                true => return None,
            };
            Some(Row { user: Some(user), problem, ..Row::default() })
        });
    unplaced.chain(empty).chain(users).collect()
}
