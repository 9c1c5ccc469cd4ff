//! What `where` may ask of each kind of record.

use anyhow::{Context, Result};
use sluice_model::accounts::edit::{Entity, Selection};

use super::terms::admin_level;
use super::word::{self, Pair};
use crate::input;

#[derive(Clone, Copy)]
pub enum Condition {
    Names(fn(&mut Selection) -> &mut Vec<String>),
    /// These keep their case, which dbd folds unless a login has it.
    Users,
    Ids,
    AdminLevels,
}

use Condition::{AdminLevels, Ids, Names, Users};

pub type Keys = &'static [(&'static str, Condition)];

const CLUSTERS: Condition = Names(|selection| &mut selection.clusters);
const ACCOUNTS: Condition = Names(|selection| &mut selection.accounts);
const QOS: Condition = Names(|selection| &mut selection.qos);
const DESCRIPTIONS: Condition = Names(|selection| &mut selection.descriptions);
const WCKEYS: Condition = Names(|selection| &mut selection.wckeys);

// The first key of each table is the one that a bare word is a value of.
pub const OF_ASSOCIATION: Keys = &[
    ("I.Ds|Ass.ociations", Ids),
    ("A.ccounts|Acct.s", ACCOUNTS),
    ("C.lusters", CLUSTERS),
    ("U.sers", Users),
    ("Part.itions", Names(|selection| &mut selection.partitions)),
    ("Pare.nts|ParentN.ame", Names(|selection| &mut selection.parents)),
    ("Q.OSLevel", QOS),
    ("DefaultQ.OS|DefQOS", Names(|selection| &mut selection.default_qos)),
];
const OF_CLUSTER: Keys = &[("N.ames|Cl.usters", CLUSTERS)];
const OF_ACCOUNT: Keys = &[
    ("N.ames", ACCOUNTS),
    ("D.escriptions", DESCRIPTIONS),
    ("O.rganizations", Names(|selection| &mut selection.organizations)),
];
const OF_USER: Keys = &[
    ("N.ames", Users),
    ("Ad.minLevel", AdminLevels),
    ("DefaultA.ccount|DefaultAcct", Names(|selection| &mut selection.default_accounts)),
    ("W.CKeys", WCKEYS),
];
const OF_COORDINATOR: Keys = &[("N.ames|U.sers", Users), ("A.ccounts|Acct.s", ACCOUNTS)];
const OF_QOS: Keys = &[("N.ames|Q.OSLevel", QOS), ("D.escriptions", DESCRIPTIONS), ("I.Ds", Ids)];
const OF_WCKEY: Keys =
    &[("N.ames|W.CKeys", WCKEYS), ("C.lusters", CLUSTERS), ("U.sers", Users), ("I.Ds", Ids)];

pub fn keys_of(entity: Entity) -> &'static [Keys] {
    match entity {
        Entity::Cluster => &[OF_CLUSTER],
        Entity::Account => &[OF_ACCOUNT, OF_ASSOCIATION],
        Entity::User => &[OF_USER, OF_ASSOCIATION],
        Entity::Coordinator => &[OF_COORDINATOR],
        Entity::Qos => &[OF_QOS],
        Entity::WcKey => &[OF_WCKEY],
    }
}

/// Adds a word to `selection`, and says whether its key is in `tables`.
pub fn read(tables: &[Keys], word: &str, selection: &mut Selection) -> Result<bool> {
    let (condition, text) = match Pair::read(word) {
        None => (tables[0][0].1, word),
        Some(pair) => match tables.iter().find_map(|keys| word::find(pair.key, keys)) {
            Some(condition) => (condition, pair.assigned()?),
            None => return Ok(false),
        },
    };
    let values = word::wanted(&text.to_lowercase());
    match condition {
        Names(list) => list(selection).extend(values),
        Users => selection.users.extend(word::wanted(text)),
        Ids => selection.ids.extend(ids::<u32>(text)?),
        AdminLevels => {
            for level in values {
                selection.admin_levels.push(
                    admin_level(&level).with_context(|| format!("Invalid value for AdminLevel ({level})"))?,
                );
            }
        }
    }
    Ok(true)
}

pub fn ids<T: std::str::FromStr>(text: &str) -> Result<Vec<T>> {
    let ids = input::list(text).ok().filter(|ids| !ids.is_empty());
    ids.with_context(|| {
        format!("Invalid value for ID ({text}): expected numbers; give a name with its key, as in User=NAME")
    })
}

/// The list that holds the names of `entity` itself.
pub fn own_names(entity: Entity, selection: &mut Selection) -> &mut Vec<String> {
    match entity {
        Entity::Cluster => &mut selection.clusters,
        Entity::Account => &mut selection.accounts,
        Entity::User | Entity::Coordinator => &mut selection.users,
        Entity::Qos => &mut selection.qos,
        Entity::WcKey => &mut selection.wckeys,
    }
}

/// Whether it asks anything of an account's or a user's associations.
pub fn is_about_associations(entity: Entity, selection: &Selection) -> bool {
    let other = if entity == Entity::User { &selection.accounts } else { &selection.users };
    let Selection { clusters, partitions, parents, qos, default_qos, ids, .. } = selection;
    !ids.is_empty()
        || [other, clusters, partitions, parents, qos, default_qos].iter().any(|list| !list.is_empty())
}
