//! A registry to edit, in a few words for each edit.

mod qos;
mod rights;
mod trees;

use std::sync::Arc;

use sluice_model::access::{Caller, Witness};
use sluice_model::accounts::edit::{
    Clearable, EditOutcome, Entity, LimitChange, ListChange, Operator, RegistryEdit, RegistryVerb, Selection,
    Terms,
};
use sluice_model::accounts::{Accounts, Association, Cluster, Registry, Shares};
use sluice_model::ids::{Gid, StoreId, Uid};
use sluice_model::rejection::Rejection;

use super::{Context, apply, initial, register};

/// `add user ann account=a : qos+=high MaxJobs=2`, where the terms follow the colon.
pub fn edit(line: &str) -> RegistryEdit {
    let (head, tail) = line.split_once(" : ").unwrap_or((line, ""));
    let mut words = head.split(' ');
    let verb: RegistryVerb = words.next().unwrap().parse().unwrap();
    let entity: Entity = words.next().unwrap().parse().unwrap();
    let mut selection = Selection::default();
    for word in words {
        let (key, names) = word.split_once('=').unwrap_or((entity.name(), word));
        *match key {
            "cluster" => &mut selection.clusters,
            "account" => &mut selection.accounts,
            "user" | "coordinator" => &mut selection.users,
            "partition" => &mut selection.partitions,
            "wckey" => &mut selection.wckeys,
            "qos" => &mut selection.qos,
            _ => panic!("{key}"),
        } = list(names);
    }
    let mut terms = Terms::default();
    tail.split_whitespace().for_each(|word| term(&mut terms, word));
    RegistryEdit { verb, entity, selection, terms }
}

fn list(names: &str) -> Vec<String> {
    names.split(',').map(String::from).collect()
}

fn term(terms: &mut Terms, word: &str) {
    let (left, value) = word.split_once('=').unwrap();
    let key = left.trim_end_matches(['+', '-']);
    let operator: Operator = format!("{}=", &left[key.len()..]).parse().unwrap();
    let (text, change) = (Some(value.to_string()), ListChange { operator, names: list(value) });
    match key {
        "parent" => terms.parent = text,
        "name" => terms.new_name = text,
        "default" => terms.default_account = text,
        "defaultqos" => terms.default_qos = text,
        "defaultwckey" => terms.default_wckey = text,
        "description" => terms.description = text,
        "level" => terms.admin_level = value.parse().ok(),
        "shares" => terms.shares = value.parse().ok().map(Shares::Own),
        "priority" => terms.priority = Some(Clearable { value: value.parse().ok() }),
        "usage" => terms.raw_usage = value.parse().ok(),
        "qos" => terms.qos.push(change),
        "preempt" => terms.preempts.push(change),
        "flags" => terms.flags.push(change),
        _ => {
            let (name, tres) = key.split_once(':').unwrap_or((key, ""));
            let (name, value) = (name.parse().unwrap(), value.parse().ok());
            terms.limits.push(LimitChange { name, tres: tres.into(), operator, value });
        }
    }
}

pub fn user(name: &str) -> Context {
    let mut caller = Caller::new(Uid(1000), Gid(1000), Witness::Trusted);
    caller.clearance.user = name.into();
    Context { caller, ..Context::default() }
}

struct Site {
    registry: Registry,
    context: Context,
}

impl Site {
    /// The cluster `alpha`, after these edits by root.
    fn new(lines: &[&str]) -> Self {
        let cluster = Cluster { name: "alpha".into(), ..Cluster::default() };
        let registry = register(&initial(StoreId(1)), cluster, &["gres/gpu".into()]).unwrap();
        let mut site = Self { registry, context: Context::default() };
        lines.iter().for_each(|line| _ = site.run(line));
        site
    }

    fn attempt(&mut self, line: &str) -> Result<EditOutcome, Rejection> {
        let mut applied = apply(&self.registry, &[edit(line)], &self.context)?;
        self.registry = applied.registry;
        Ok(applied.outcomes.remove(0))
    }

    #[track_caller]
    fn run(&mut self, line: &str) -> EditOutcome {
        self.attempt(line).unwrap_or_else(|rejection| panic!("{line}: {rejection}"))
    }

    #[track_caller]
    fn refused(&mut self, line: &str, words: &str) {
        let refusal = self.attempt(line).expect_err(line).to_string();
        assert!(refusal.contains(words), "{line}: {refusal}");
    }

    fn accounts(&self) -> Accounts {
        Accounts::new(Arc::new(self.registry.clone()), "alpha")
    }

    /// `account` or `account/user`.
    #[track_caller]
    fn at(&self, place: &str) -> Association {
        let accounts = self.accounts();
        let found = match place.split_once('/') {
            Some((account, user)) => accounts.find(user, account, None),
            None => accounts.of_account(place),
        };
        found.unwrap().clone()
    }

    fn allowed(&self, place: &str) -> String {
        Vec::from_iter(self.accounts().allowed_qos(self.at(place).id)).join(",")
    }

    fn default_of(&self, user: &str) -> Option<String> {
        self.accounts().default_account(user).map(String::from)
    }
}
