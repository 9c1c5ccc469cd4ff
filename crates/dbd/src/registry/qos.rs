//! Qualities of service, and what refers to them.

use std::collections::{BTreeSet, HashSet};

use sluice_model::ParseError;
use sluice_model::access::Action;
use sluice_model::accounts::edit::{EditOutcome, ListChange, Operator, Terms};
use sluice_model::accounts::{NORMAL_QOS, Qos};
use sluice_model::ids::QosId;
use sluice_model::preemption::PreemptMode;

use super::associations::refuse_any;
use super::draft::{Draft, described};
use super::names::{Wanted, check_name};
use super::terms::{self, amount, change_list, whole};
use super::{Editor, Refusable, invalid, log};

pub fn built_in() -> Qos {
    Qos { description: "Normal QOS default".into(), ..Qos::named(QosId(1), NORMAL_QOS) }
}

/// The words of a list, but for those that mean none.
fn parsed<T: std::str::FromStr<Err = ParseError>>(change: &ListChange, none: &[&str]) -> Refusable<Vec<T>> {
    let words = terms::words(change).filter(|word| !none.iter().any(|none| none.eq_ignore_ascii_case(word)));
    words.map(|word| word.parse().map_err(|error: ParseError| invalid(error.to_string()))).collect()
}

/// `Preempt=YES` or `Preempt=No`, which guides write for "may be preempted".
fn preemptible(change: &ListChange, draft: &Draft) -> Option<bool> {
    let [word] = change.names.as_slice() else { return None };
    let is_free = change.operator == Operator::Set && draft.find_qos(word).is_none();
    ["no", "yes"].iter().position(|known| is_free && known.eq_ignore_ascii_case(word)).map(|at| at == 1)
}

fn set_preemption(qos: &mut Qos, terms: &Terms, draft: &Draft, notes: &mut Vec<String>) -> Refusable {
    for change in &terms.preempts {
        if let Some(is_preemptible) = preemptible(change, draft) {
            qos.preemptible = Some(is_preemptible);
            let (word, who) =
                if is_preemptible { ("YES", "any QOS of higher priority") } else { ("No", "no QOS") };
            notes.push(format!("Preempt={word}: {who} may preempt {}", qos.name));
            continue;
        }
        let names = terms::qos_names(change, draft)?;
        if change.operator == Operator::Set && names.is_empty() {
            qos.preemptible = None;
        }
        change_list(&mut qos.preempts, change.operator, names);
    }
    if !terms.preempts.is_empty() {
        check_no_loop(qos, draft)?;
    }
    if let Some(change) = &terms.preempt_mode {
        change_list(&mut qos.preempt_mode, change.operator, parsed(change, &["cluster", "off", "-1"])?);
        let ways = [PreemptMode::Cancel, PreemptMode::Requeue, PreemptMode::Suspend];
        if qos.preempt_mode.iter().filter(|mode| ways.contains(mode)).count() > 1 {
            return Err(invalid("PreemptMode takes only one of CANCEL, REQUEUE and SUSPEND"));
        }
    }
    if let Some(seconds) = terms.preempt_exempt_seconds {
        qos.preempt_exempt_seconds = whole("PreemptExemptTime", seconds)?;
    }
    if let Some(seconds) = terms.grace_seconds {
        qos.grace_seconds = whole("GraceTime", seconds)?.unwrap_or(0);
    }
    Ok(())
}

fn check_no_loop(qos: &Qos, draft: &Draft) -> Refusable {
    let mut seen = HashSet::new();
    for first in &qos.preempts {
        let mut open = vec![first];
        while let Some(name) = open.pop() {
            if *name == qos.name {
                return Err(invalid(format!(
                    "QOS Preemption loop detected: {name} would preempt itself through {first}"
                )));
            }
            if seen.insert(name) {
                open.extend(draft.qos.get(name).into_iter().flat_map(|next| &next.preempts));
            }
        }
    }
    Ok(())
}

fn with_terms(mut qos: Qos, terms: &Terms, draft: &Draft, notes: &mut Vec<String>) -> Refusable<Qos> {
    terms.description.iter().for_each(|text| qos.description.clone_from(text));
    terms::change_limits(&mut qos.limits, &terms.limits, draft)?;
    for change in &terms.flags {
        change_list(&mut qos.flags, change.operator, parsed(change, &["-1"])?);
    }
    if let Some(priority) = terms.priority {
        qos.priority = whole("Priority", priority)?.unwrap_or(0);
    }
    if let Some(factor) = terms.usage_factor {
        qos.usage_factor = amount("UsageFactor", factor)?.unwrap_or(1.0);
    }
    if let Some(threshold) = terms.usage_threshold {
        qos.usage_threshold = amount("UsageThreshold", threshold)?;
    }
    if let Some(factor) = terms.limit_factor {
        qos.limit_factor = amount("LimitFactor", factor)?;
    }
    qos.usage_reset = terms::usage_reset(terms, draft)?.or(qos.usage_reset);
    set_preemption(&mut qos, terms, draft, notes)?;
    Ok(qos)
}

impl Editor<'_> {
    pub(super) fn add_qos(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        self.require(Action::Administer)?;
        let mut outcome = EditOutcome::default();
        for name in wanted.qos.iter() {
            let blank = match self.draft.qos.get(name) {
                Some(qos) if *qos == built_in() && *terms != Terms::default() => {
                    outcome.notes.push(format!(
                        "QOS {name} is built in and was untouched, so it takes these settings"
                    ));
                    built_in()
                }
                Some(_) => continue,
                None => {
                    check_name("QOS", name)?;
                    self.draft.check_room()?;
                    self.draft.rest.last_ids.qos += 1;
                    Qos::named(QosId(self.draft.rest.last_ids.qos), name)
                }
            };
            let qos = with_terms(blank, terms, &self.draft, &mut outcome.notes)?;
            self.draft.qos.insert(name.clone(), qos);
            self.note("Add QOS", name.clone(), log::settings(terms, true));
            outcome.names.push(name.clone());
        }
        Ok(outcome)
    }

    fn wanted_qos(&self, wanted: &Wanted<'_>) -> Vec<Qos> {
        let named = wanted.qos.among(&self.draft.qos).into_iter();
        let is_meant = |qos: &&Qos| {
            wanted.admits_id(qos.id.0) && wanted.descriptions.admits(&qos.description.to_lowercase())
        };
        named.filter(is_meant).cloned().collect()
    }

    pub(super) fn modify_qos(&mut self, wanted: &Wanted<'_>, terms: &Terms) -> Refusable<EditOutcome> {
        self.require(Action::Administer)?;
        let mut outcome = EditOutcome::default();
        for qos in self.wanted_qos(wanted).into_iter().filter(|_| *terms != Terms::default()) {
            let qos = with_terms(qos, terms, &self.draft, &mut outcome.notes)?;
            outcome.names.push(qos.name.clone());
            self.draft.qos.insert(qos.name.clone(), qos);
        }
        if !outcome.names.is_empty() {
            self.note("Modify QOS", log::any_named(&outcome.names), log::settings(terms, true));
        }
        Ok(outcome)
    }

    /// It leaves every list, but is not taken from an association whose default it is.
    pub(super) fn remove_qos(&mut self, wanted: &Wanted<'_>) -> Refusable<EditOutcome> {
        self.require(Action::Administer)?;
        if wanted.qos.is_empty() && wanted.descriptions.is_empty() && wanted.given.ids.is_empty() {
            return Err(invalid("name the QOS to remove"));
        }
        let (ids, names): (Vec<_>, BTreeSet<_>) =
            self.wanted_qos(wanted).into_iter().map(|qos| (qos.id, qos.name)).unzip();
        self.refuse_if_active("remove", |active| active.charge.qos.is_some_and(|id| ids.contains(&id)))?;
        let defaults = self.draft.associations().filter_map(|association| {
            let qos = association.default_qos.as_ref().filter(|qos| names.contains(*qos))?;
            Some(format!("{qos} for {}", described(association)))
        });
        refuse_any("these associations have it as their default QOS; change that first", defaults)?;
        let strike = |list: &mut Vec<String>| list.retain(|name| !names.contains(name));
        for list in self.draft.associations_mut().map(|association| &mut association.qos) {
            list.own.iter_mut().for_each(|own| strike(&mut own.items));
            list.own.take_if(|own| own.items.is_empty());
            strike(&mut list.added);
            strike(&mut list.removed);
        }
        self.draft.qos.retain(|name, _| !names.contains(name));
        self.draft.qos.values_mut().for_each(|qos| strike(&mut qos.preempts));
        for (id, name) in ids.iter().zip(&names) {
            self.note("Remove QOS", format!("id='{id}'"), format!("name='{name}'"));
        }
        Ok(EditOutcome { names: names.into_iter().collect(), ..EditOutcome::default() })
    }
}
