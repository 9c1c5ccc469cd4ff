//! The edits that bring the registry in line with a dump. What the file does not mention stays.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use sluice_model::accounts::edit::{Entity, RegistryEdit, RegistryVerb, Selection, Terms};
use sluice_model::accounts::{Association, NORMAL_QOS, ROOT, Registry};

use super::read::{Dump, Entry};
use super::write;
use crate::sacctmgr::tree::Trees;
use crate::sacctmgr::{conditions, terms};

#[derive(Debug, Default)]
pub struct Plan {
    pub edits: Vec<RegistryEdit>,
    /// The line that each edit comes from. Those of `clean` have none.
    pub lines: Vec<Option<usize>>,
}

/// What an entry is about: its kind and name, and for a user the account and partition.
type Key = (Entity, String, String, String);

fn key(entry: &Entry) -> Key {
    match entry.entity {
        Entity::Cluster => (Entity::Cluster, String::new(), String::new(), String::new()),
        Entity::User => {
            (Entity::User, entry.name.to_lowercase(), entry.parent.clone(), entry.partition.clone())
        }
        entity => (entity, entry.name.clone(), String::new(), String::new()),
    }
}

struct Planner<'a> {
    plan: Plan,
    cluster: &'a str,
    /// What is there, as a dump would give it, so that a line that is the same makes no edit.
    present: HashMap<Key, Entry>,
    /// The accounts and users that have a record, whether or not they are on this cluster.
    records: HashSet<(Entity, String)>,
}

impl Plan {
    /// `clean` first removes the cluster, and the records of these kinds that no other cluster uses.
    pub fn new(dump: &Dump, cluster: &str, trees: &Trees, clean: Option<&[Entity]>) -> Result<Self> {
        let registry = &trees.registry;
        let (text, has_cluster) = match write::text(trees, cluster) {
            Some(text) => (text, true),
            None => (write::qos_lines(trees) + "Cluster - none", false),
        };
        let mut present = Dump::read("the present accounts", &text)?.entries;
        present.retain(|entry| entry.entity == Entity::Qos || (has_cluster && clean.is_none()));
        let accounts = registry.accounts.iter().map(|account| (Entity::Account, account.name.clone()));
        let users = registry.users.iter().map(|user| (Entity::User, user.name.to_lowercase()));
        let mut planner = Planner {
            plan: Self::default(),
            cluster,
            present: present.into_iter().map(|entry| (key(&entry), entry)).collect(),
            records: accounts.chain(users).collect(),
        };
        if let Some(kinds) = clean {
            planner.remove(Entity::Cluster, Vec::from_iter(has_cluster.then(|| cluster.into())));
            for kind in
                [Entity::User, Entity::Account, Entity::Qos].into_iter().filter(|kind| kinds.contains(kind))
            {
                planner.remove(kind, unused_elsewhere(registry, kind, cluster));
            }
        }
        planner.load(dump)?;
        Ok(planner.plan)
    }
}

/// Without those that exist from the start.
fn unused_elsewhere(registry: &Registry, kind: Entity, cluster: &str) -> Vec<String> {
    let (names, built_in): (Vec<_>, _) = match kind {
        Entity::Account => (registry.accounts.iter().map(|account| &account.name).collect(), ROOT),
        Entity::User => (registry.users.iter().map(|user| &user.name).collect(), ROOT),
        _ => (registry.qos.iter().map(|qos| &qos.name).collect(), NORMAL_QOS),
    };
    let mut used = HashSet::new();
    for Association { account, user, qos, .. } in
        registry.associations.iter().filter(|found| found.cluster != cluster)
    {
        match kind {
            Entity::Account => used.extend([account]),
            Entity::User => used.extend(user),
            _ => used.extend(qos.own.iter().flat_map(|own| &own.items).chain(&qos.added)),
        }
    }
    names.into_iter().filter(|name| *name != built_in && !used.contains(name)).cloned().collect()
}

fn named(entity: Entity, names: Vec<String>) -> Selection {
    let mut selection = Selection::default();
    *conditions::own_names(entity, &mut selection) = names;
    selection
}

/// `wanted`, or else nothing if that is what is there.
fn if_new<T: Clone + Default + PartialEq>(wanted: &T, present: &T) -> T {
    if wanted == present { T::default() } else { wanted.clone() }
}

/// The terms of an association, an account or a QOS that would change something.
fn differences(wanted: &Terms, present: &Terms) -> Terms {
    Terms {
        description: if_new(&wanted.description, &present.description),
        organization: if_new(&wanted.organization, &present.organization),
        comment: if_new(&wanted.comment, &present.comment),
        shares: if_new(&wanted.shares, &present.shares),
        default_qos: if_new(&wanted.default_qos, &present.default_qos),
        qos: if_new(&wanted.qos, &present.qos),
        priority: if_new(&wanted.priority, &present.priority),
        limits: wanted.limits.iter().filter(|limit| !present.limits.contains(limit)).cloned().collect(),
        flags: if_new(&wanted.flags, &present.flags),
        preempt_mode: if_new(&wanted.preempt_mode, &present.preempt_mode),
        preempt_exempt_seconds: if_new(&wanted.preempt_exempt_seconds, &present.preempt_exempt_seconds),
        grace_seconds: if_new(&wanted.grace_seconds, &present.grace_seconds),
        usage_factor: if_new(&wanted.usage_factor, &present.usage_factor),
        usage_threshold: if_new(&wanted.usage_threshold, &present.usage_threshold),
        limit_factor: if_new(&wanted.limit_factor, &present.limit_factor),
        ..wanted.clone()
    }
}

impl Planner<'_> {
    fn remove(&mut self, entity: Entity, names: Vec<String>) {
        for name in &names {
            self.records.remove(&(entity, name.to_lowercase()));
            self.present.remove(&(entity, name.clone(), String::new(), String::new()));
        }
        if entity == Entity::Qos {
            // They leave the lists of the QOS that stay.
            self.present.values_mut().for_each(|entry| entry.terms.preempts.clear());
        }
        if !names.is_empty() {
            let (selection, terms) = (named(entity, names), Terms::default());
            self.plan.edits.push(RegistryEdit { verb: RegistryVerb::Remove, entity, selection, terms });
            self.plan.lines.push(None);
        }
    }

    fn push(
        &mut self,
        entry: &Entry,
        verb: RegistryVerb,
        entity: Entity,
        selection: Selection,
        terms: Terms,
    ) {
        if verb == RegistryVerb::Add || terms != Terms::default() {
            self.plan.edits.push(RegistryEdit { verb, entity, selection, terms });
            self.plan.lines.push(Some(entry.line));
        }
    }

    fn on_cluster(&self, entry: &Entry) -> Selection {
        Selection { clusters: vec![self.cluster.into()], ..named(entry.entity, vec![entry.name.clone()]) }
    }

    fn load(&mut self, dump: &Dump) -> Result<()> {
        let of = |entity| dump.entries.iter().filter(move |entry| entry.entity == entity);
        let mut first_lines = HashMap::new();
        for entry in &dump.entries {
            let first = *first_lines.entry(key(entry)).or_insert(entry.line);
            ensure!(
                first == entry.line,
                "{}:{}: {} {} is on line {first} already",
                dump.file,
                entry.line,
                entry.entity,
                entry.name
            );
        }
        // A QOS may preempt one that is further down, and a user's default account may be too.
        of(Entity::Qos).for_each(|entry| self.qos(entry));
        of(Entity::Qos).for_each(|entry| self.preemption(entry));
        dump.entries
            .iter()
            .filter(|entry| entry.entity != Entity::Qos)
            .for_each(|entry| self.association(entry));
        let mut users: HashMap<_, _> = self
            .present
            .drain()
            .filter(|(key, _)| key.0 == Entity::User)
            .map(|(key, entry)| (key.1, entry))
            .collect();
        of(Entity::User).for_each(|entry| self.user(entry, &mut users));
        Ok(())
    }

    fn qos(&mut self, entry: &Entry) {
        let (verb, terms) = match self.present.get(&key(entry)) {
            None => (RegistryVerb::Add, entry.terms.clone()),
            Some(present) => (RegistryVerb::Modify, differences(&entry.terms, &present.terms)),
        };
        let terms = Terms { preempts: Vec::new(), ..terms };
        self.push(entry, verb, Entity::Qos, named(Entity::Qos, vec![entry.name.clone()]), terms);
    }

    fn preemption(&mut self, entry: &Entry) {
        if self.present.get(&key(entry)).is_none_or(|present| present.terms.preempts != entry.terms.preempts)
        {
            let terms = Terms { preempts: entry.terms.preempts.clone(), ..Terms::default() };
            self.push(
                entry,
                RegistryVerb::Modify,
                Entity::Qos,
                named(Entity::Qos, vec![entry.name.clone()]),
                terms,
            );
        }
    }

    /// That of a cluster, an account or a user, with an account's own record.
    fn association(&mut self, entry: &Entry) {
        let Entry { entity, parent, partition, .. } = entry;
        let present = self.present.get(&key(entry)).cloned();
        let new = present
            .as_ref()
            .map_or_else(|| entry.terms.clone(), |present| differences(&entry.terms, &present.terms));
        let (mut selection, mut terms) = (self.on_cluster(entry), terms::of_association(&new));
        if *entity == Entity::User {
            (selection.accounts, selection.partitions) = (vec![parent.clone()], vec![partition.clone()]);
        }
        let is_moved = present.as_ref().is_none_or(|present| present.parent != *parent);
        terms.parent = (*entity == Entity::Account && is_moved).then(|| parent.clone());
        let texts =
            Terms { description: new.description, organization: new.organization, ..Terms::default() };
        let has_record = self.records.contains(&(*entity, entry.name.to_lowercase()));
        // A new cluster comes with the user root.
        let comes_with_cluster =
            key(entry) == (Entity::User, ROOT.into(), ROOT.into(), String::new()) && has_record;
        if present.is_some() || comes_with_cluster {
            self.push(entry, RegistryVerb::Modify, *entity, selection, terms);
        } else if has_record {
            self.push(entry, RegistryVerb::Add, *entity, selection, terms);
        } else {
            let Terms { description, organization, .. } = texts;
            return self.push(
                entry,
                RegistryVerb::Add,
                *entity,
                selection,
                Terms { description, organization, ..terms },
            );
        }
        self.push(entry, RegistryVerb::Modify, *entity, named(*entity, vec![entry.name.clone()]), texts);
    }

    /// What a line says of the user as a whole, unless `users` shows that it is so already.
    fn user(&mut self, entry: &Entry, users: &mut HashMap<String, Entry>) {
        let known = users.entry(entry.name.to_lowercase()).or_insert_with(|| {
            // Their first association became their default.
            let terms = Terms {
                default_account: Some(entry.parent.clone()).filter(|_| entry.name != ROOT),
                ..Terms::default()
            };
            Entry { coordinates: Vec::new(), terms, ..entry.clone() }
        });
        let (was, now) = (&mut known.terms, &entry.terms);
        let wckeys = newly_listed(now.wckeys.iter().chain(&now.default_wckey), &mut was.wckeys);
        let terms = Terms {
            admin_level: newly_set(&now.admin_level, &mut was.admin_level),
            default_account: newly_set(&now.default_account, &mut was.default_account),
            default_wckey: newly_set(&now.default_wckey, &mut was.default_wckey),
            ..Terms::default()
        };
        let accounts = newly_listed(&entry.coordinates, &mut known.coordinates);
        if !wckeys.is_empty() {
            self.push(
                entry,
                RegistryVerb::Add,
                Entity::User,
                self.on_cluster(entry),
                Terms { wckeys, ..Terms::default() },
            );
        }
        self.push(entry, RegistryVerb::Modify, Entity::User, self.on_cluster(entry), terms);
        if !accounts.is_empty() {
            let selection = Selection { accounts, ..named(Entity::User, vec![entry.name.clone()]) };
            self.push(entry, RegistryVerb::Add, Entity::Coordinator, selection, Terms::default());
        }
    }
}

/// As [`if_new`], and takes note of it.
fn newly_set<T: Clone + PartialEq>(wanted: &Option<T>, known: &mut Option<T>) -> Option<T> {
    if_new(wanted, known).inspect(|new| *known = Some(new.clone()))
}

/// Adds to `known` the names that it lacks, and gives those.
fn newly_listed<'a>(wanted: impl IntoIterator<Item = &'a String>, known: &mut Vec<String>) -> Vec<String> {
    let old = known.len();
    for name in wanted {
        if !known.contains(name) {
            known.push(name.clone());
        }
    }
    known[old..].to_vec()
}
