//! `add`, `modify` and `delete`: says what an edit does, asks, and commits it.

use anyhow::Result;
use nix::unistd::User;
use sluice_model::accounts::edit::{EditOutcome, Entity, RegistryEdit, RegistryVerb, Selection};

use super::{Manager, edit, report};
use crate::session;

pub const CONTINUE: &str = "Are you sure you want to continue?";

pub fn run(manager: &mut Manager, verb: RegistryVerb, words: &[String]) -> Result<()> {
    let edits = [edit::read(verb, words)?];
    let [edit] = &edits;
    if !manager.immediate {
        for doubt in doubts(edit) {
            if !manager.keyboard.agrees(&format!("{doubt}\n{CONTINUE}"))? {
                manager.has_failed |= verb == RegistryVerb::Add;
                return session::print("Aborted\n");
            }
        }
    }
    let outcome = if manager.immediate { manager.commit(&edits, None) } else { manager.try_out(&edits) }?;
    let done = outcome.edits.into_iter().next().unwrap_or_default();
    if changes_nothing(&done) {
        manager.has_failed = true;
        return session::print(report::nothing(edit, &done));
    }
    done.notes.iter().for_each(|note| manager.notice(note));
    session::print(report::outcome(edit, &done))?;
    if !manager.immediate {
        manager.commit_if_agreed(&edits, outcome.version)?;
    }
    Ok(())
}

impl Manager {
    /// Commits edits that were tried out on this version of the registry.
    pub(super) fn commit_if_agreed(&mut self, edits: &[RegistryEdit], version: u64) -> Result<()> {
        match self.keyboard.agrees("Would you like to commit changes?")? {
            true => self.commit(edits, Some(version)).map(drop),
            false => session::print(" Changes Discarded\n"),
        }
    }
}

/// Signs of a slip, to be confirmed first.
fn doubts(edit: &RegistryEdit) -> Vec<String> {
    match (edit.verb, edit.entity) {
        (RegistryVerb::Modify, _) if edit.selection == Selection::default() => {
            vec!["You didn't set any conditions with 'WHERE'.".into()]
        }
        (RegistryVerb::Add, Entity::User) => {
            let unknown = edit.selection.users.iter().filter(|name| !has_uid(name));
            unknown.map(|name| format!("There is no uid for user '{name}'")).collect()
        }
        _ => Vec::new(),
    }
}

pub fn has_uid(user: &str) -> bool {
    [user, &user.to_lowercase()].iter().any(|name| matches!(User::from_name(name), Ok(Some(_))))
}

fn changes_nothing(outcome: &EditOutcome) -> bool {
    outcome.names.is_empty() && outcome.associations.is_empty() && outcome.wckeys.is_empty()
}
