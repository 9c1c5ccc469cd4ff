//! Reads the keys of `scontrol create reservation` and `scontrol update reservation`.

use anyhow::{Context, Result, bail, ensure};
use sluice_model::command::Replacement;
use sluice_model::gres::{Gres, parse_count};
use sluice_model::hostlist;
use sluice_model::reservation::{NamesChange, ReservationChanges, ReservationFlag};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::NamedCount;

use super::keyword::{self, Operator, Pair};
use super::update::{replace, set};
use crate::input::{self, Lean};

#[derive(Clone, Copy)]
enum Key {
    Name,
    Plain(fn(&mut ReservationChanges, &str) -> Result<()>),
    /// Takes `+=` and `-=` too.
    Relative(fn(&mut ReservationChanges, Pair<'_>) -> Result<()>),
    Names(fn(&mut ReservationChanges) -> &mut Option<NamesChange>),
}

use Key::{Names, Plain, Relative};

#[rustfmt::skip]
const KEYS: &[(&str, Option<Key>)] = &[
    ("ReservationName", Some(Key::Name)),
    ("StartTime", Some(Plain(|changes, text| set(&mut changes.start, when(text)?)))),
    ("EndTime", Some(Plain(|changes, text| set(&mut changes.end, when(text)?)))),
    ("Duration", Some(Relative(duration))),
    ("Flags", Some(Relative(flags))),
    ("Nodes|NodeList", Some(Relative(nodes))),
    ("NodeCnt|NodeCount", Some(Plain(|changes, text| set(&mut changes.node_count, count(text)?)))),
    ("CoreCnt|CoreCount", Some(Plain(|changes, text| set(&mut changes.cores, count(text)?)))),
    ("CPUCnt|CPUCount", Some(Plain(|changes, text| set(&mut changes.cpus, count(text)?)))),
    ("TRES", Some(Plain(tres))),
    ("TRESPerNode", Some(Plain(|changes, text| tres(changes, text).map(|()| changes.is_per_node = true)))),
    ("PartitionName", Some(Plain(|changes, text| set(&mut changes.partition, text)))),
    ("Features", Some(Plain(features))),
    ("Licenses", Some(Plain(licenses))),
    ("Users", Some(Names(|changes| &mut changes.users))),
    ("Groups", Some(Names(|changes| &mut changes.groups))),
    ("Accounts", Some(Names(|changes| &mut changes.accounts))),
    ("QOS", Some(Names(|changes| &mut changes.qos))),
    ("AllowedPartitions", Some(Names(|changes| &mut changes.partitions))),
    ("Comment", Some(Plain(|changes, text| set(&mut changes.comment, text)))),
    ("MaxStartDelay", Some(Plain(|changes, text| set(&mut changes.max_start_delay, text.parse::<TimeLimit>()?)))),
    ("Skip", Some(Plain(skip))),
    ("BurstBuffer", None), ("Watts", None),
];

/// The reservation's name, which may be empty, and what to change.
pub fn read(pairs: &[Pair<'_>]) -> Result<(String, ReservationChanges)> {
    let (mut name, mut changes) = (String::new(), ReservationChanges::default());
    for &pair in pairs {
        let outcome = match keyword::supported("reservation parameter", pair.key, KEYS)? {
            Key::Name | Plain(_) if pair.operator != Operator::Set => {
                bail!("{} takes =, not += or -=", pair.key)
            }
            Key::Name => {
                name = pair.value.into();
                Ok(())
            }
            Plain(change) => change(&mut changes, pair.value),
            Relative(change) => change(&mut changes, pair),
            Names(list) => {
                names(list(&mut changes), pair, input::items(pair.value), |name| Ok(vec![name.into()]))
            }
        };
        outcome.with_context(|| format!("Invalid {} value", pair.key))?;
    }
    // Accounting folds the case of these.
    for change in [&mut changes.accounts, &mut changes.qos].into_iter().flatten() {
        change.added.iter_mut().chain(&mut change.removed).for_each(|name| *name = name.to_lowercase());
    }
    Ok((name, changes))
}

/// Whole seconds, so that a duration is shown as it was given.
fn when(text: &str) -> Result<Timestamp> {
    Ok(Timestamp::from_seconds(input::date_time(text, Lean::Future)?.seconds()))
}

fn skip(changes: &mut ReservationChanges, text: &str) -> Result<()> {
    changes.skip = text.is_empty() || input::yes_or_no(text)?;
    Ok(())
}

fn count(text: &str) -> Result<u32> {
    let count = parse_count(text).and_then(|count| u32::try_from(count).ok());
    count.filter(|count| *count > 0).context("it must be one number, above zero")
}

fn duration(changes: &mut ReservationChanges, pair: Pair<'_>) -> Result<()> {
    let pair = if pair.value == "-1" { pair } else { pair.with_sign_moved() };
    let length: TimeLimit = pair.value.parse()?;
    let minutes = || i32::try_from(length.0).ok().context("it cannot change by that much");
    match pair.operator {
        Operator::Set => set(&mut changes.duration, length),
        Operator::Add => set(&mut changes.add_minutes, minutes()?),
        Operator::Subtract => set(&mut changes.add_minutes, -minutes()?),
    }
}

/// Whether an item is taken away, and the item without its sign.
fn signed(item: &str, operator: Operator) -> (bool, &str) {
    (item.starts_with('-') || operator == Operator::Subtract, item.strip_prefix(['+', '-']).unwrap_or(item))
}

/// `Flags=` adds to those that there are, as in Slurm.
fn flags(changes: &mut ReservationChanges, pair: Pair<'_>) -> Result<()> {
    let mut table: Vec<_> = ReservationFlag::ALL.iter().map(|flag| (flag.name(), *flag)).collect();
    table.extend([
        ("MAINTENANCE", ReservationFlag::Maintenance),
        ("LICENSE_ONLY", ReservationFlag::AnyNodes),
        ("STATIC_ALLOC", ReservationFlag::Static),
    ]);
    for item in input::items(pair.value) {
        let (is_removed, item) = signed(item, pair.operator);
        let (word, time) = item.split_once('=').map_or((item, None), |(word, time)| (word, Some(time)));
        let flag = keyword::find(word, &table).map_or_else(|| word.parse(), |(_, flag)| Ok(*flag))?;
        ensure!(time.is_none() || flag == ReservationFlag::PurgeWhenIdle, "{flag} takes no value");
        changes.purge_after = time.map(str::parse).transpose()?.or(changes.purge_after);
        if is_removed { &mut changes.removed_flags } else { &mut changes.added_flags }.push(flag);
    }
    Ok(())
}

/// A list replaces the old one unless the key or an item has a sign.
fn names<'a>(
    change: &mut Option<NamesChange>,
    pair: Pair<'_>,
    items: impl Iterator<Item = &'a str>,
    expand: impl Fn(&str) -> Result<Vec<String>>,
) -> Result<()> {
    let items: Vec<_> = items.filter(|item| !item.is_empty()).collect();
    if pair.operator == Operator::Set && !items.iter().any(|item| item.starts_with(['+', '-'])) {
        *change = Some(NamesChange { replaces: true, ..NamesChange::default() });
    }
    let change = change.get_or_insert_default();
    for item in items {
        let (is_removed, item) = signed(item, pair.operator);
        let list = if is_removed { &mut change.removed } else { &mut change.added };
        list.extend(expand(item)?);
        ensure!(list.len() <= hostlist::MAX_HOSTS, "it lists more than {} names", hostlist::MAX_HOSTS);
    }
    Ok(())
}

fn nodes(changes: &mut ReservationChanges, pair: Pair<'_>) -> Result<()> {
    names(&mut changes.nodes, pair, hostlist::split_outside_brackets(pair.value), |item| {
        Ok(hostlist::expand(item)?)
    })
}

fn features(changes: &mut ReservationChanges, text: &str) -> Result<()> {
    replace(&mut changes.features, if text.is_empty() { Vec::new() } else { vec![text.parse()?] })
}

const TRES_PREFIX: &str = "license/";

fn licenses(changes: &mut ReservationChanges, text: &str) -> Result<()> {
    let license = |item: &str| {
        let (name, amount) = item.split_once([':', '=']).unwrap_or((item, "1"));
        Ok(NamedCount { name: name.into(), count: count(amount)?.into() })
    };
    replace(&mut changes.licenses, input::items(text).map(license).collect::<Result<_>>()?)
}

fn tres(changes: &mut ReservationChanges, text: &str) -> Result<()> {
    for item in input::items(text) {
        let (name, amount) = item.split_once('=').with_context(|| format!("{item} is not NAME=COUNT"))?;
        let (amount, folded) = (count(amount)?, name.to_ascii_lowercase());
        match folded.split_once(':').map_or((&*folded, None), |(name, kind)| (name, Some(kind))) {
            ("cpu", None) => changes.cpus = Some(amount),
            ("node", None) => changes.node_count = Some(amount),
            ("gres/gpu", kind) => {
                let kind = kind.map(|kind| &name[name.len() - kind.len()..]);
                let earlier = changes.gpus.replace(Gres::gpus(kind, amount.into()));
                ensure!(
                    earlier.is_none(),
                    "more than one type of GPU in a reservation is not supported by Sluice"
                );
            }
            _ if folded.starts_with(TRES_PREFIX) => {
                let license = NamedCount { name: name[TRES_PREFIX.len()..].into(), count: amount.into() };
                changes.licenses.get_or_insert(Replacement { items: Vec::new() }).items.push(license);
            }
            _ => bail!(
                "reserving {name} is not supported by Sluice, which reserves cpu, node, gres/gpu and licences"
            ),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(line: &str) -> Result<ReservationChanges> {
        Ok(read(&keyword::pairs(&input::words(line)?)?)?.1)
    }

    #[test]
    fn signs_may_stand_on_the_key_or_on_each_name() {
        let listed = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
        let read = changes("res=a Nodes=+n1,-n[2-3] Users-=ann,bo Accounts=Lab QOS=").unwrap();
        let nodes = NamesChange { replaces: false, added: listed(&["n1"]), removed: listed(&["n2", "n3"]) };
        assert_eq!(read.nodes, Some(nodes));
        assert_eq!(read.users, changes("res=a Users=-ann,-bo").unwrap().users);
        assert_eq!(
            read.accounts,
            Some(NamesChange { replaces: true, added: listed(&["lab"]), removed: Vec::new() })
        );
        assert_eq!(read.qos, Some(NamesChange { replaces: true, ..NamesChange::default() }));
    }

    #[test]
    fn flags_may_be_shortened_and_purge_comp_takes_a_time() {
        use ReservationFlag::{Daily, Maintenance, NoHoldAfter, PurgeWhenIdle, Replace};
        let read =
            changes("res=a Flags=mainten,replace,no_hold_jobs_after,purge_comp=1:30,-daily Skip").unwrap();
        assert_eq!(read.added_flags, [Maintenance, Replace, NoHoldAfter, PurgeWhenIdle]);
        assert_eq!(
            (read.removed_flags, read.purge_after, read.skip),
            (vec![Daily], Some(TimeLimit(2)), true)
        );
    }

    #[test]
    fn what_cannot_be_reserved_is_refused_by_name() {
        for (words, named) in
            [("TRES=mem=2G", "mem"), ("BurstBuffer=1G", "BurstBuffer"), ("Flags=week", "week")]
        {
            let error = format!("{:#}", changes(&format!("res=a {words}")).unwrap_err());
            assert!(error.contains(named), "{error}");
        }
    }
}
