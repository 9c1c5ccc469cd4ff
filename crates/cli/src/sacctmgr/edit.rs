//! Turns the words of `add`, `modify` and `delete` into an edit.

use anyhow::{Result, bail, ensure};
use sluice_model::accounts::edit::{Entity, RegistryEdit, RegistryVerb, Selection, Terms};

use super::word::{self, Pair};
use super::{conditions, terms};

const ENTITIES: &[(&str, Option<Entity>)] = &[
    ("A.ccounts|Acct.s", Some(Entity::Account)),
    ("Cl.usters", Some(Entity::Cluster)),
    ("Co.ordinators|Coords", Some(Entity::Coordinator)),
    ("Q.OS", Some(Entity::Qos)),
    ("U.sers", Some(Entity::User)),
    ("F.ederation|Federations", None),
    ("J.ob|Jobs", None),
    ("R.esource|Resources", None),
];

pub fn read(verb: RegistryVerb, words: &[String]) -> Result<RegistryEdit> {
    let (typed, words) = words.split_first().map_or(("", words), |(first, rest)| (first, rest));
    let entity = match (word::find_supported(typed, ENTITIES)?, verb) {
        (Some(Entity::Coordinator) | None, RegistryVerb::Modify) => {
            bail!("No valid entity in modify command: expected Account, Cluster, QOS or User")
        }
        (Some(entity), _) => entity,
        (None, _) => {
            bail!("No valid entity in the command: expected Account, Cluster, Coordinator, QOS or User")
        }
    };
    let mut edit = RegistryEdit { verb, entity, selection: Selection::default(), terms: Terms::default() };
    match verb {
        RegistryVerb::Add => read_addition(&mut edit, words)?,
        RegistryVerb::Modify | RegistryVerb::Remove => read_clauses(&mut edit, words)?,
    }
    check(&mut edit)?;
    Ok(edit)
}

/// Names, places and settings, in any order.
fn read_addition(edit: &mut RegistryEdit, words: &[String]) -> Result<()> {
    let places = match edit.entity {
        Entity::Cluster => "N.ames|Cl.usters",
        Entity::Account => "N.ames|A.ccounts|Acct.s|Cl.usters",
        Entity::User => "N.ames|U.sers|A.ccounts|Acct.s|Cl.usters|Part.itions",
        Entity::Coordinator => "N.ames|U.sers|A.ccounts|Acct.s",
        Entity::Qos | Entity::WcKey => "N.ames",
    };
    for word in words.iter().filter(|word| !word::is(word, "where|set")) {
        let is_known = match Pair::read(word) {
            Some(pair) if edit.entity == Entity::User && word::is(pair.key, "W.CKeys") => {
                edit.terms.wckeys.extend(word::names(pair.assigned()?));
                true
            }
            Some(pair) if !word::is(pair.key, places) => terms::read(edit.entity, pair, &mut edit.terms)?,
            _ => conditions::read(conditions::keys_of(edit.entity), word, &mut edit.selection)?,
        };
        ensure!(is_known, "Unknown option: {word}; `sacctmgr help` lists them");
    }
    let Selection { clusters, accounts, users, qos, .. } = &mut edit.selection;
    for names in [clusters, &mut *accounts, users, qos] {
        names.retain(|name| !name.is_empty());
    }
    accounts.extend(edit.terms.default_account.clone().filter(|default| !accounts.contains(default)));
    Ok(())
}

/// Conditions come first, or after `where`; settings come after `set`.
fn read_clauses(edit: &mut RegistryEdit, words: &[String]) -> Result<()> {
    let mut is_setting = false;
    for word in words {
        if word::is(word, "where|set") {
            is_setting = word::is(word, "set");
            ensure!(!is_setting || edit.verb == RegistryVerb::Modify, "only modify takes 'set'");
        } else if is_setting {
            let known = Pair::read(word).map(|pair| terms::read(edit.entity, pair, &mut edit.terms));
            ensure!(known.transpose()? == Some(true), "Unknown option: {word}; put conditions after 'where'");
        } else {
            let is_known = conditions::read(conditions::keys_of(edit.entity), word, &mut edit.selection)?;
            let hint = if edit.verb == RegistryVerb::Modify { "; put new values after 'set'" } else { "" };
            ensure!(is_known, "Unknown condition: {word}{hint}");
        }
    }
    Ok(())
}

fn check(RegistryEdit { verb, entity, selection, terms }: &mut RegistryEdit) -> Result<()> {
    match (*verb, *entity) {
        (RegistryVerb::Add, Entity::Coordinator) => {
            ensure!(!selection.users.is_empty(), "You need to specify a user list here, with Names=");
            ensure!(
                !selection.accounts.is_empty(),
                "You need to specify an account list here, with Account="
            );
        }
        (RegistryVerb::Add, _) => {
            ensure!(!conditions::own_names(*entity, selection).is_empty(), "Need name of {entity} to add.");
            let has_place =
                !selection.accounts.is_empty() || !terms.wckeys.is_empty() || terms.default_wckey.is_some();
            ensure!(*entity != Entity::User || has_place, "Need name of account or wckey to add.");
        }
        (RegistryVerb::Modify, _) => {
            ensure!(*terms != Terms::default(), "You didn't give me anything to set")
        }
        (RegistryVerb::Remove, _) => {
            ensure!(*selection != Selection::default(), "No conditions given to remove, not executing.");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(verb: RegistryVerb, line: &str) -> Result<RegistryEdit> {
        read(verb, &crate::input::words(line).unwrap())
    }

    #[test]
    fn where_and_set_come_in_any_order() {
        let modify = |line| edit(RegistryVerb::Modify, line).unwrap();
        let plain = modify("user alice account=vision set qos=high");
        assert_eq!(
            (&plain.selection.users, &plain.selection.accounts),
            (&vec!["alice".into()], &vec!["vision".into()])
        );
        assert!(plain.selection.qos.is_empty() && plain.terms.qos.len() == 1);
        assert_eq!(modify("USERS SET QOS=High WHERE Name=alice acct=Vision"), plain);
        assert_eq!(modify("u where user=alice set qos=high where a=vision"), plain);
    }

    #[test]
    fn a_default_account_is_joined() {
        let added = edit(RegistryVerb::Add, "user alice account=a defaultaccount=b").unwrap();
        assert_eq!(added.selection.accounts, ["a", "b"]);
    }

    #[test]
    fn an_empty_name_does_not_select_everyone() {
        for line in ["user name=", "user ''"] {
            assert_eq!(edit(RegistryVerb::Remove, line).unwrap().selection.users, [""]);
        }
    }

    #[test]
    fn incomplete_commands_are_refused() {
        use RegistryVerb::{Add, Modify, Remove};
        for (verb, line, expected) in [
            (Add, "", "No valid entity"),
            (Add, "account name=", "Need name of account"),
            (Add, "user alice", "Need name of account or wckey"),
            (Add, "qos a NoSuchLimit=1", "Unknown option: NoSuchLimit=1"),
            (Add, "federation f", "Federation is not supported"),
            (Modify, "user alice", "anything to set"),
            (Modify, "user alice maxjobs=3", "Unknown condition"),
            (Modify, "user alice set account=a", "Unknown option"),
            (Remove, "user where", "No conditions"),
        ] {
            let refusal = edit(verb, line).unwrap_err().to_string();
            assert!(refusal.contains(expected), "{line}: {refusal}");
        }
    }
}
