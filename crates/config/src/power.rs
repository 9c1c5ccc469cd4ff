//! Slurm's power saving: the programs that start and stop nodes, and what the nodes cost while they run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use sluice_model::hostlist::split_outside_brackets;
use sluice_model::node::{InitialState, NodeFlag, NodeSpec};
use sluice_model::partition::Partition;

use crate::fields::Fields;
use crate::node_names::NodeNames;
use crate::values::{self, Parsed, absolute_path, is_any_of};

/// `SuspendTime=INFINITE` on a partition, which outweighs the cluster's.
pub const NEVER: u32 = u32::MAX;
const SPARABLE: [NodeFlag; 7] = {
    use NodeFlag::*;
    [Cloud, Drain, Fail, InvalidRegistration, Maintenance, NotResponding, Reserved]
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PowerSaving {
    /// Not under `sluice up`, whose nodes are not the machines that the programs would act on.
    pub runs_programs: bool,
    pub resume_program: PathBuf,
    pub resume_fail_program: Option<PathBuf>,
    pub suspend_program: PathBuf,
    /// Nodes a minute; `None` is any number.
    pub resume_rate: Option<u32>,
    pub suspend_rate: Option<u32>,
    /// For a node none of whose partitions has its own.
    pub times: PowerTimes,
    pub spared_nodes: Vec<SparedNodes>,
    pub spared_partitions: Vec<String>,
    pub spared_flags: Vec<NodeFlag>,
    pub spares_down_nodes: bool,
    /// A node that is stopped is no longer down or drained.
    pub idles_on_suspend: bool,
    /// Of an hour of each node that has one, in millionths.
    pub prices: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PowerTimes {
    /// How long a node stays up with no job; `None` is for ever.
    pub idle: Option<Duration>,
    pub resume: Duration,
    pub suspend: Duration,
}

/// A term of `SuspendExcNodes`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SparedNodes {
    pub nodes: Vec<String>,
    /// Only so many of them that are in service; `None` is all.
    pub count: Option<u32>,
}

impl SparedNodes {
    pub fn has(&self, node: &str) -> bool {
        self.nodes.binary_search_by(|own| own.as_str().cmp(node)).is_ok()
    }
}

impl PowerSaving {
    /// Of each time, the longest that any of a node's partitions sets.
    pub fn times_in<'a>(&self, partitions: impl Iterator<Item = &'a Partition> + Clone) -> PowerTimes {
        let longest = |own: fn(&Partition) -> Option<u32>| partitions.clone().filter_map(own).max();
        let time = |seconds: u32| Duration::from_secs(seconds.into());
        PowerTimes {
            idle: longest(|own| own.suspend_time)
                .map_or(self.times.idle, |idle| (idle != NEVER).then(|| time(idle))),
            resume: longest(|own| own.resume_timeout).map_or(self.times.resume, time),
            suspend: longest(|own| own.suspend_timeout).map_or(self.times.suspend, time),
        }
    }
}

pub(crate) fn suspend_time(text: &str) -> Parsed<u32> {
    if is_any_of(text, &["infinite", "unlimited", "none", "-1"]) { Ok(NEVER) } else { values::number(text) }
}

/// As in Slurm, it takes both programs, and a `SuspendTime` somewhere.
pub(crate) fn read(
    global: &Fields,
    toml: &Fields,
    (nodes, names): (&[NodeSpec], &NodeNames),
    partitions: &[Partition],
    source: &crate::Source,
) -> Option<PowerSaving> {
    let idle = Some(global.value("SuspendTime", suspend_time)).filter(|idle| *idle != NEVER);
    let has_time =
        idle.is_some() || partitions.iter().any(|own| own.suspend_time.is_some_and(|idle| idle != NEVER));
    let programs = ["ResumeProgram", "SuspendProgram"].map(|key| global.given(key, absolute_path));
    let ([Some(resume_program), Some(suspend_program)], true) = (programs, has_time) else {
        let needs = "power saving needs ResumeProgram, SuspendProgram and a SuspendTime";
        let keys = [(global, "ResumeProgram"), (global, "SuspendProgram"), (toml, "cloud.prices")];
        for (fields, key) in keys.into_iter().chain(idle.map(|_| (global, "SuspendTime"))) {
            fields.warn(key, format!("{key} has no effect: {needs}"));
        }
        if let Some(node) = nodes.iter().find(|node| node.state == InitialState::Cloud) {
            global.warn(
                "ClusterName",
                format!("{} has State=CLOUD, and will not be started: {needs}", node.name),
            );
        }
        return None;
    };
    if !global.has("ResumeFailProgram") && nodes.iter().any(|node| node.state == InitialState::Cloud) {
        global.warn(
            "ResumeProgram",
            "without ResumeFailProgram, nothing stops a machine that starts and never registers",
        );
    }
    let partition = |name: &str| match partitions.iter().any(|own| own.name == name) {
        true => Ok(name.to_owned()),
        false => Err(format!("no partition is named {name}")),
    };
    let (states, rate) = (global.words("SuspendExcStates"), |key| {
        Some(global.value(key, values::number)).filter(|rate| *rate > 0)
    });
    Some(PowerSaving {
        runs_programs: source.state.is_none(),
        resume_program,
        suspend_program,
        resume_fail_program: global.given("ResumeFailProgram", absolute_path),
        resume_rate: rate("ResumeRate"),
        suspend_rate: rate("SuspendRate"),
        times: PowerTimes {
            idle: idle.map(|seconds| Duration::from_secs(seconds.into())),
            resume: global.value("ResumeTimeout", values::seconds),
            suspend: global.value("SuspendTimeout", values::seconds),
        },
        spared_nodes: global.value("SuspendExcNodes", |text| spared_nodes(text, names)),
        spared_partitions: global
            .value("SuspendExcParts", |text| values::items(text).map(partition).collect()),
        spared_flags: SPARABLE.into_iter().filter(|flag| states.has(flag.name())).collect(),
        spares_down_nodes: states.has("DOWN"),
        idles_on_suspend: global.words("SlurmctldParameters").has("idle_on_node_suspend"),
        prices: toml.value("cloud.prices", |text| prices(text, names)),
    })
}

/// In `a,b[1-9]:4,c` the count is of all the nodes since the last count.
fn spared_nodes(text: &str, names: &NodeNames) -> Parsed<Vec<SparedNodes>> {
    let (mut terms, mut nodes) = (Vec::new(), Vec::new());
    for item in split_outside_brackets(text) {
        let (list, count) = item.split_once(':').map_or((item, None), |(list, count)| (list, Some(count)));
        nodes.extend(names.resolve(list)?);
        if let Some(count) = count.map(values::number).transpose()? {
            terms.push(SparedNodes { nodes: std::mem::take(&mut nodes), count: Some(count) });
        }
    }
    terms.extend((!nodes.is_empty()).then_some(SparedNodes { nodes, count: None }));
    terms.iter_mut().for_each(|term| term.nodes.sort());
    Ok(terms)
}

fn prices(text: &str, names: &NodeNames) -> Parsed<BTreeMap<String, u64>> {
    let mut prices = BTreeMap::new();
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    for item in split_outside_brackets(&text) {
        let malformed = || format!("expected a price like `cloud[1-8]=32.77`, not `{item}`");
        let (list, amount) = item.split_once('=').ok_or_else(malformed)?;
        let price = crate::rates::millionths(amount).ok_or_else(malformed)?;
        for node in names.resolve(list)? {
            if prices.insert(node.clone(), price).is_some() {
                return Err(format!("{node} has two prices"));
            }
        }
    }
    Ok(prices)
}
