//! A node's state as sinfo names, orders, counts and selects it.

use std::str::FromStr;

use sluice_model::ParseError;
use sluice_model::node::NodeBaseState::{self, Allocated, Down, Future, Idle, Mixed, Unknown};
use sluice_model::node::NodeFlag::{
    Cloud, Completing, Drain, Fail, InvalidRegistration, Maintenance, NotResponding, PowerDown, PoweredDown,
    PoweringDown, PoweringUp, Reserved,
};
use sluice_model::view::NodeView;

use crate::format::Value;
use crate::format::census::{has, is_busy};

/// The long name and the short one.
fn names(node: &NodeView) -> [&'static str; 2] {
    match node.state {
        _ if has(node, InvalidRegistration) => ["inval", "inval"],
        Idle | Unknown if has(node, Maintenance) && !has(node, Drain) => ["maint", "maint"],
        _ if has(node, Drain) && is_busy(node) => ["draining", "drng"],
        _ if has(node, Drain) => ["drained", "drain"],
        _ if has(node, Fail) && is_busy(node) => ["failing", "failg"],
        _ if has(node, Fail) => ["fail", "fail"],
        Down => ["down", "down"],
        Allocated if has(node, Completing) => ["allocated+", "alloc+"],
        Allocated => ["allocated", "alloc"],
        _ if has(node, Completing) => ["completing", "comp"],
        Idle if has(node, Reserved) && !has(node, NotResponding) => ["reserved", "resv"],
        Idle => ["idle", "idle"],
        Mixed => ["mixed", "mix"],
        Future => ["future", "futr"],
        Unknown => ["unknown", "unk"],
    }
}

pub fn long_name(node: &NodeView) -> Value<'static> {
    marked(node, names(node)[0])
}

pub fn short_name(node: &NodeView) -> Value<'static> {
    marked(node, names(node)[1])
}

fn marked(node: &NodeView, name: &'static str) -> Value<'static> {
    let mark = match name {
        "inval" => None,
        _ if has(node, Maintenance) && name != "maint" => Some('$'),
        _ if has(node, PoweringUp) => Some('#'),
        _ if has(node, PoweringDown) => Some('%'),
        _ if has(node, PoweredDown) => Some('~'),
        _ if has(node, PowerDown) => Some('!'),
        _ => has(node, NotResponding).then_some('*'),
    };
    mark.map_or(name.into(), |mark| format!("{}{mark}", name.trim_end_matches('+')).into())
}

/// Slurm's order, in which any flag outweighs the base state.
pub fn rank(node: &NodeView) -> Value<'static> {
    const BASES: [NodeBaseState; 6] = [Unknown, Down, Idle, Allocated, Mixed, Future];
    let flags = [
        PowerDown,
        PoweringDown,
        Maintenance,
        PoweringUp,
        Fail,
        PoweredDown,
        NotResponding,
        Completing,
        Drain,
        Cloud,
        InvalidRegistration,
        Reserved,
    ];
    let flags = flags.into_iter().fold(0, |bits, flag| bits << 1 | u32::from(has(node, flag)));
    (flags << 3 | BASES.iter().take_while(|base| **base != node.state).count() as u32).into()
}

type Test = fn(&NodeView) -> bool;

/// The words of `--states`. Each may be shortened, and the first that fits is meant.
const WORDS: &[(&str, Test)] = &[
    ("unknown", |node| node.state == Unknown),
    ("down", |node| node.state == Down),
    ("idle", |node| node.state == Idle),
    ("allocated", |node| matches!(node.state, Allocated | Mixed)),
    ("mixed", |node| node.state == Mixed),
    ("future futr", |node| node.state == Future),
    ("drain", |node| has(node, Drain)),
    ("drained", |node| has(node, Drain) && !is_busy(node)),
    ("draining drng", |node| has(node, Drain) && is_busy(node)),
    ("no_respond not_responding", |node| has(node, NotResponding)),
    ("completing", |node| has(node, Completing)),
    ("fail", |node| has(node, Fail)),
    ("failing failg", |node| has(node, Fail) && is_busy(node)),
    ("invalid_reg", |node| has(node, InvalidRegistration)),
    ("maintenance", |node| has(node, Maintenance)),
    ("reserved resv", |node| has(node, Reserved)),
    ("cloud", |node| has(node, Cloud)),
    ("power_down", |node| has(node, PowerDown)),
    ("powered_down", |node| has(node, PoweredDown)),
    ("powering_down", |node| has(node, PoweringDown)),
    ("powering_up", |node| has(node, PoweringUp)),
    (NEVER_SEEN, |_| false),
];

/// Slurm's states that no node in Sluice is ever in.
const NEVER_SEEN: &str = "blocked dynamic_future dynamic_norm error external npc perfctrs planned \
                          plnd power_up reboot^ reboot_issued \
                          reboot_requested";

/// The value of `--states`.
pub struct StateFilter {
    /// Each with the result that it must give.
    tests: Vec<(Test, bool)>,
    needs_all: bool,
}

impl StateFilter {
    pub fn passes(&self, node: &NodeView) -> bool {
        let mut results = self.tests.iter().map(|(test, wanted)| test(node) == *wanted);
        if self.needs_all { results.all(|passed| passed) } else { results.any(|passed| passed) }
    }
}

impl FromStr for StateFilter {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let needs_all = text.contains(['&', '+']);
        if needs_all && text.contains(',') {
            return Err(ParseError::new("node states", text, "join them with either , or &"));
        }
        let words = text.split([',', '&', '+']).map(str::trim).filter(|word| !word.is_empty());
        let tests = words.map(|word| match word.strip_prefix('~') {
            Some(negated) => Ok((test_for(negated)?, false)),
            None => Ok((test_for(word)?, true)),
        });
        Ok(Self { tests: tests.collect::<Result<_, _>>()?, needs_all })
    }
}

fn test_for(word: &str) -> Result<Test, ParseError> {
    let start = word.to_ascii_lowercase();
    if start == "all" {
        return Ok(|_| true);
    }
    let fits =
        |spellings: &str| !start.is_empty() && spellings.split(' ').any(|name| name.starts_with(&start));
    WORDS.iter().find(|(spellings, _)| fits(spellings)).map(|(_, test)| *test).ok_or_else(|| {
        let known =
            WORDS.iter().filter(|entry| entry.0 != NEVER_SEEN).filter_map(|entry| entry.0.split(' ').next());
        ParseError::new(
            "node state",
            word,
            format!("expected one of {}", known.collect::<Vec<_>>().join(", ")),
        )
    })
}
