//! What `set` may give to a cluster, account, user or QOS.

use anyhow::{Context, Result, anyhow, bail, ensure};
use sluice_model::accounts::edit::{Clearable, Entity, ListChange, Operator, Terms};
use sluice_model::accounts::{AdminLevel, QosFlag, Shares};
use sluice_model::preemption::PreemptMode;
use sluice_model::time::parse_seconds;

use super::limits::{self, clears, count};
use super::word::{self, Pair};
use crate::input::field_list::abbreviates;

/// How dumps and JSON write `Fairshare=parent`.
pub const PARENT_SHARES: u32 = i32::MAX as u32;

#[derive(Clone, Copy)]
enum Setter {
    Value(fn(&mut Terms, &str) -> Result<()>),
    /// Takes `+=` and `-=` too.
    List(fn(&mut Terms, Pair) -> Result<()>),
    Refused(&'static str),
}

use Setter::{List, Refused, Value};

type Keys = &'static [(&'static str, Setter)];

const DESCRIPTION: (&str, Setter) =
    ("Des.cription", Value(|terms, text| put(&mut terms.description, text.to_lowercase())));
const PRIORITY: (&str, Setter) = ("Pri.ority", Value(|terms, text| put(&mut terms.priority, whole(text)?)));
const RAW_USAGE: (&str, Setter) =
    ("RawU.sage", Value(|terms, text| put(&mut terms.raw_usage, number(text)?)));
const NO_FEDERATIONS: Setter = Refused("federations are not supported by Sluice");

#[rustfmt::skip]
const OF_CLUSTER: Keys = &[
    ("Fed.eration|FedS.tate|Fea.tures", NO_FEDERATIONS),
    ("Cla.ssification", Refused("it is not supported by Sluice")),
];

#[rustfmt::skip]
const OF_ACCOUNT: Keys = &[
    DESCRIPTION,
    ("O.rganization", Value(|terms, text| put(&mut terms.organization, text.to_lowercase()))),
    ("Pa.rent|ParentN.ame", Value(|terms, text| put(&mut terms.parent, name(text)?))),
    ("Fl.ags", Refused("an account's flags are not supported by Sluice; use `sacctmgr add coordinator`")),
];

#[rustfmt::skip]
const OF_USER: Keys = &[
    ("Ad.minLevel", Value(|terms, text| put(&mut terms.admin_level, admin_level(text)?))),
    ("DefaultA.ccount|DefaultAcct", Value(|terms, text| put(&mut terms.default_account, name(text)?))),
    ("DefaultW.CKey", Value(|terms, text| put(&mut terms.default_wckey, text.to_lowercase()))),
    ("Ne.wName", Value(|terms, text| put(&mut terms.new_name, name(text).map(|_| text.into())?))),
];

#[rustfmt::skip]
const OF_ASSOCIATION: Keys = &[
    PRIORITY,
    RAW_USAGE,
    ("Com.ment", Value(|terms, text| put(&mut terms.comment, text.to_lowercase()))),
    ("DefaultQ.OS|DefQOS", Value(|terms, text| put(&mut terms.default_qos, if clears(text) { String::new() } else { text.to_lowercase() }))),
    ("F.airshare|S.hares", Value(|terms, text| put(&mut terms.shares, shares(text)?))),
    ("Q.OSLevel", List(|terms, pair| append(&mut terms.qos, list_changes(pair)?))),
];

#[rustfmt::skip]
const OF_QOS: Keys = &[
    DESCRIPTION,
    PRIORITY,
    RAW_USAGE,
    ("Fl.ags", List(|terms, pair| append(&mut terms.flags, flag_changes(pair)?))),
    ("Gra.ceTime", Value(|terms, text| put(&mut terms.grace_seconds, grace(text)?))),
    ("L.imitFactor", Value(|terms, text| put(&mut terms.limit_factor, factor(text)?))),
    ("Pree.mpt", List(|terms, pair| append(&mut terms.preempts, list_changes(pair)?))),
    ("PreemptE.xemptTime", Value(|terms, text| put(&mut terms.preempt_exempt_seconds, seconds(text)?))),
    ("PreemptM.ode", Value(|terms, text| put(&mut terms.preempt_mode, preempt_mode(text)?))),
    ("UsageF.actor|ChargeFactor", Value(|terms, text| put(&mut terms.usage_factor, factor(text)?))),
    ("UsageT.hreshold", Value(|terms, text| put(&mut terms.usage_threshold, factor(text)?))),
    ("Fa.irshare|Sh.ares", Refused("a QOS has no shares; set Fairshare= on an account or user")),
];

/// Adds a word to `terms`, and says whether its key is one that `entity` has.
pub fn read(entity: Entity, pair: Pair, terms: &mut Terms) -> Result<bool> {
    let tables: &[Keys] = match entity {
        Entity::Cluster => &[OF_ASSOCIATION, OF_CLUSTER],
        Entity::Account => &[OF_ASSOCIATION, OF_ACCOUNT],
        Entity::User => &[OF_ASSOCIATION, OF_USER],
        Entity::Qos => &[OF_QOS],
        Entity::Coordinator | Entity::WcKey => return Ok(false),
    };
    let Some((spellings, setter)) = tables.iter().copied().flatten().find(|(key, _)| word::is(pair.key, key))
    else {
        let changes = limits::read(pair, entity == Entity::Qos)?;
        return Ok(changes.map(|changes| terms.limits.extend(changes)).is_some());
    };
    let outcome = match setter {
        Value(set) => set(terms, pair.assigned()?),
        List(change) => change(terms, pair),
        Refused(why) => bail!("cannot set {}: {why}", pair.key),
    };
    outcome.with_context(|| format!("Invalid value for {} ({})", word::in_full(spellings), pair.value))?;
    Ok(true)
}

/// The part of `terms` that goes to associations, rather than to the account or user itself.
pub fn of_association(terms: &Terms) -> Terms {
    Terms {
        description: None,
        organization: None,
        new_name: None,
        admin_level: None,
        default_account: None,
        default_wckey: None,
        wckeys: Vec::new(),
        ..terms.clone()
    }
}

fn put<T>(place: &mut Option<T>, value: T) -> Result<()> {
    *place = Some(value);
    Ok(())
}

fn append(list: &mut Vec<ListChange>, changes: Vec<ListChange>) -> Result<()> {
    list.extend(changes);
    Ok(())
}

fn name(text: &str) -> Result<String> {
    ensure!(!text.is_empty() && !text.contains(','), "expected one name");
    Ok(text.to_lowercase())
}

pub fn admin_level(text: &str) -> Result<AdminLevel> {
    let levels = [
        ("N.one", AdminLevel::None),
        ("O.perator", AdminLevel::Operator),
        ("A.dministrator|S.uperUser", AdminLevel::Administrator),
    ];
    word::find(text, &levels).context("expected None, Operator or Administrator")
}

fn shares(text: &str) -> Result<Shares> {
    if text.eq_ignore_ascii_case("parent") {
        return Ok(Shares::Parent);
    }
    Ok(match count(text).map_err(|_| anyhow!("expected a whole number, parent or -1"))? {
        None => Shares::default(),
        Some(PARENT_SHARES) => Shares::Parent,
        Some(shares) => Shares::Own(shares),
    })
}

fn whole(text: &str) -> Result<Clearable> {
    Ok(Clearable { value: count(text)?.map(f64::from) })
}

fn number(text: &str) -> Result<f64> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .context("expected a number of 0 or more")
}

/// Guides write `0.3x`.
fn factor(text: &str) -> Result<Clearable> {
    let text = text.strip_suffix(['x', 'X']).unwrap_or(text);
    Ok(Clearable { value: (!clears(text)).then(|| number(text)).transpose()? })
}

/// A length of time, where a lone number is minutes.
fn seconds(text: &str) -> Result<Clearable> {
    let length = || u32::try_from(parse_seconds(text)?).context("it is too long");
    Ok(Clearable { value: (!clears(text)).then(length).transpose()?.map(f64::from) })
}

/// Seconds, or the `00:00:30` that is shown.
fn grace(text: &str) -> Result<Clearable> {
    if text.contains(':') { seconds(text) } else { whole(text) }
}

/// `=a,b` replaces a list; `+=a`, `-=a` and `=+a,-b` change it.
fn list_changes(pair: Pair) -> Result<Vec<ListChange>> {
    let mut changes: Vec<ListChange> = Vec::new();
    for item in word::names(&if clears(pair.value) { String::new() } else { pair.value.to_lowercase() }) {
        let (operator, name) = match item.split_at_checked(1) {
            Some(("+", name)) => (Operator::Add, name),
            Some(("-", name)) => (Operator::Subtract, name),
            _ => (pair.operator, item.as_str()),
        };
        match changes.iter_mut().find(|change| change.operator == operator) {
            Some(change) => change.names.push(name.into()),
            None => changes.push(ListChange { operator, names: vec![name.into()] }),
        }
    }
    if changes.is_empty() {
        ensure!(pair.operator == Operator::Set, "{} needs a name", pair.operator);
        changes.push(ListChange { operator: Operator::Set, names: Vec::new() });
    }
    changes.sort_by_key(|change| change.operator);
    Ok(changes)
}

fn flag_changes(pair: Pair) -> Result<Vec<ListChange>> {
    let mut changes = list_changes(pair)?;
    for name in changes.iter_mut().flat_map(|change| &mut change.names) {
        let fitting: Vec<_> = QosFlag::ALL.iter().filter(|flag| abbreviates(name, flag.name())).collect();
        *name = match fitting[..] {
            [flag] => flag.to_string(),
            _ => name.parse::<QosFlag>()?.to_string(),
        };
    }
    Ok(changes)
}

fn preempt_mode(text: &str) -> Result<ListChange> {
    let words = word::names(text);
    let own = words.iter().filter(|mode| !word::is(mode, "cluster|off") && !clears(mode));
    let modes = own.map(|mode| mode.parse()).collect::<Result<Vec<PreemptMode>, _>>()?;
    let actions = [PreemptMode::Cancel, PreemptMode::Requeue, PreemptMode::Suspend];
    ensure!(
        actions.iter().filter(|action| modes.contains(action)).count() <= 1,
        "give only one of cancel, requeue and suspend"
    );
    Ok(ListChange { operator: Operator::Set, names: modes.iter().map(ToString::to_string).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(entity: Entity, words: &str) -> Result<Terms> {
        let mut terms = Terms::default();
        for word in words.split(' ') {
            ensure!(read(entity, Pair::read(word).unwrap(), &mut terms)?, "unknown");
        }
        Ok(terms)
    }

    fn change(operator: Operator, names: &str) -> ListChange {
        ListChange { operator, names: word::names(names) }
    }

    #[test]
    fn lists_are_replaced_or_changed() {
        let qos = |word| terms(Entity::User, word).unwrap().qos;
        assert_eq!(qos("qos=A,b"), [change(Operator::Set, "a,b")]);
        assert_eq!(qos("qoslevel-=a"), [change(Operator::Subtract, "a")]);
        assert_eq!(qos("qos=-a,+b,-c"), [change(Operator::Add, "b"), change(Operator::Subtract, "a,c")]);
        assert_eq!(qos("qos=''"), [change(Operator::Set, "")]);
        assert_eq!(terms(Entity::Qos, "flags=deny,nod").unwrap().flags[0].names, ["DenyOnLimit", "NoDecay"]);
        assert_eq!(terms(Entity::Qos, "flags=-1").unwrap().flags, [change(Operator::Set, "")]);
    }

    #[test]
    fn a_charge_factor_is_a_usage_factor() {
        for word in ["ChargeFactor=0.3", "UsageFactor=0.3x", "chargefactor=0.3X"] {
            assert_eq!(terms(Entity::Qos, word).unwrap().usage_factor, Some(Clearable { value: Some(0.3) }));
        }
    }

    #[test]
    fn shares_on_a_qos_are_pointed_to_accounts() {
        let refusal = terms(Entity::Qos, "FairShare=100").unwrap_err().to_string();
        assert!(refusal.contains("Fairshare= on an account or user"), "{refusal}");
    }

    #[test]
    fn bad_values_are_refused() {
        let words = "usagefactor=nan usagefactor=inf priority=high priority+=1 flags=no flags+= rawusage=-1 \
            preemptmode=cancel,requeue preemptmode=kill gracetime=1.5 preemptexempttime=999999-0";
        for word in words.split(' ') {
            assert!(terms(Entity::Qos, word).is_err(), "{word}");
        }
    }
}
