//! `PartitionName=` lines, and the same settings from scontrol.

use std::collections::HashSet;

use sluice_model::hostlist::split_outside_brackets;
use sluice_model::partition::Partition;

use crate::fields::Fields;
use crate::node_names::{NameBudget, NodeNames, in_name_order};
use crate::nodes::{self, AddedFeatures};
use crate::problems::{Place, Report};
use crate::syntax::{Entry, Line};
use crate::values::{self, Parsed, is_any_of, parsed, within, yes_or_no};
use crate::{Config, keys, policy};

const MAX_PARTITIONS: usize = 4096;
const MAX_GROUPS: usize = 1024;

/// The partitions, and the features that they give their nodes.
pub(crate) fn read(
    lines: Vec<Line>,
    names: &NodeNames,
    report: &Report,
) -> (Vec<Partition>, Vec<AddedFeatures>) {
    let mut defaults = (Partition::named(""), Vec::new());
    let (mut partitions, mut added) = (Vec::<Partition>::new(), Vec::new());
    for (index, line) in lines.into_iter().enumerate() {
        let fields = Fields::new(&keys::PARTITION, line, report);
        let inherited = defaults.0.nodes.len() + defaults.0.alloc_nodes.len();
        let has_room = fields.given("PartitionName", |_| match index {
            ..MAX_PARTITIONS => names.budget.spend(inherited),
            _ => Err(format!("there are more than {MAX_PARTITIONS} partition lines")),
        });
        let Some(()) = has_room else { break };
        let (mut partition, mut features) = defaults.clone();
        apply(&mut partition, &fields, names);
        fields.set("Feature", &mut features, nodes::features);
        let Some(name) = fields.given("PartitionName", values::name) else { continue };
        if name.eq_ignore_ascii_case("default") {
            defaults = (partition, features);
            continue;
        }
        partition.name = name;
        check(&mut partition, &mut partitions, &fields);
        if !features.is_empty() {
            added.push(AddedFeatures { nodes: partition.nodes.clone(), features });
        }
        partitions.push(partition);
    }
    (partitions, added)
}

fn check(partition: &mut Partition, earlier: &mut [Partition], fields: &Fields) {
    let name = &partition.name;
    let warn = |message: String| fields.warn("PartitionName", message);
    for other in earlier {
        if other.name == *name {
            fields.error("PartitionName", format!("partition {name} is already defined"));
        } else if other.is_default && partition.is_default {
            other.is_default = false;
            warn(format!("{name} replaces {} as the default partition", other.name));
        }
    }
    if partition.default_limit() > partition.max_time {
        warn("DefaultTime is above MaxTime and has no effect".into());
        partition.default_time = None;
    }
    if partition.max_nodes.is_some_and(|most| most < partition.min_nodes) {
        warn(format!("MinNodes is above MaxNodes, so no job in {name} can start"));
    }
}

/// Changes what the fields mention and leaves the rest.
fn apply(partition: &mut Partition, fields: &Fields, names: &NodeNames) {
    let unless_none = |text: &str| !is_any_of(text, &["", "none"]);
    fields.set("Nodes", &mut partition.nodes, |text| names.resolve(text));
    fields.set("Default", &mut partition.is_default, yes_or_no);
    fields.set("State", &mut partition.state, parsed);
    fields.set("Hidden", &mut partition.hidden, yes_or_no);
    fields.set("SuspendTime", &mut partition.suspend_time, |text| crate::power::suspend_time(text).map(Some));
    fields.set("ResumeTimeout", &mut partition.resume_timeout, |text| values::number(text).map(Some));
    fields.set("SuspendTimeout", &mut partition.suspend_timeout, |text| values::number(text).map(Some));
    fields.set("ReqResv", &mut partition.requires_reservation, yes_or_no);
    fields.set("RootOnly", &mut partition.root_only, yes_or_no);
    fields.set("DisableRootJobs", &mut partition.disable_root_jobs, |text| yes_or_no(text).map(Some));
    fields.set("AllowGroups", &mut partition.allow_groups, |text| unless_all(text, groups));
    fields.set("AllowAccounts", &mut partition.allow_accounts, |text| unless_all(text, lower_case));
    fields.set("DenyAccounts", &mut partition.deny_accounts, lower_case);
    fields.set("AllowQos", &mut partition.allow_qos, |text| unless_all(text, lower_case));
    fields.set("DenyQos", &mut partition.deny_qos, lower_case);
    fields.set("QOS", &mut partition.qos, |text| {
        (!is_any_of(text, &["", "N/A"])).then(|| values::name(&text.to_lowercase())).transpose()
    });
    fields.set("AllocNodes", &mut partition.alloc_nodes, |text| {
        unless_all(text, |list| names.budget.expand(list))
    });
    fields.set("MaxTime", &mut partition.max_time, parsed);
    fields.set("DefaultTime", &mut partition.default_time, |text| {
        unless_none(text).then(|| parsed(text)).transpose()
    });
    fields.set("OverTimeLimit", &mut partition.over_time_limit, |text| {
        unless_none(text).then(|| policy::over_time(text)).transpose()
    });
    fields.set("MinNodes", &mut partition.min_nodes, values::number);
    fields.set("MaxNodes", &mut partition.max_nodes, values::or_unlimited(values::number));
    if let Some(mode) = fields.text("Exclusive") {
        (partition.whole_nodes, partition.exclusive_user) = (mode == "NODE", mode == "USER");
    }
    if fields.has("OverSubscribe") {
        partition.whole_nodes = fields.is("OverSubscribe", "EXCLUSIVE") || fields.is("Exclusive", "NODE");
    }
    fields.set("OverSubscribe", &mut partition.oversubscription, crate::preemption::oversubscription);
    fields.set("PreemptMode", &mut partition.preempt_mode, crate::preemption::partition_mode);
    fields.set("GraceTime", &mut partition.grace_seconds, values::number);
    fields.set("ExclusiveUser", &mut partition.exclusive_user, yes_or_no);
    fields.set("LLN", &mut partition.least_loaded, yes_or_no);
    for (key, priority) in [
        ("PriorityJobFactor", &mut partition.priority_job_factor),
        ("PriorityTier", &mut partition.priority_tier),
    ] {
        fields.set("Priority", priority, within(0..=65_533));
        fields.set(key, priority, within(0..=65_533));
    }
    partition.default_memory = policy::memory(fields, "DefMem").unwrap_or(partition.default_memory);
    partition.max_memory = policy::memory(fields, "MaxMem").unwrap_or(partition.max_memory);
    fields.set("DefCpuPerGPU", &mut partition.default_cpus_per_gpu, policy::cpus_per_gpu);
    fields.set("DefMemPerGPU", &mut partition.default_memory_per_gpu_mb, values::memory_limit);
    if let Some(weights) = policy::tres_weights(fields, "TRESBillingWeights") {
        partition.billing_weights = weights;
    }
}

fn unless_all(text: &str, parse: impl Fn(&str) -> Parsed<Vec<String>>) -> Parsed<Vec<String>> {
    if text.eq_ignore_ascii_case("all") { Ok(Vec::new()) } else { parse(text) }
}

fn lower_case(text: &str) -> Parsed<Vec<String>> {
    groups(&text.to_lowercase())
}

fn groups(text: &str) -> Parsed<Vec<String>> {
    if text.len() > 64 * MAX_GROUPS || values::items(text).count() > MAX_GROUPS {
        return Err(format!("the list has more than {MAX_GROUPS} names or {} bytes", 64 * MAX_GROUPS));
    }
    Ok(values::items(text).map(Into::into).collect())
}

impl Config {
    /// Applies one `KEY=VALUE` of `scontrol update PartitionName=...`. The keys `Nodes+` and `Nodes-`
    /// add and remove nodes, as `Nodes=+a,-b` does. What would be a warning in slurm.conf is an error
    /// here, and an error changes nothing.
    pub fn edit_partition(&self, partition: &mut Partition, key: &str, value: &str) -> Result<(), String> {
        let budget = NameBudget::default();
        let names = NodeNames::new(&self.nodes, &self.node_sets, &budget);
        let node_changes = match key.to_ascii_lowercase().as_str() {
            "nodes+" => vec![format!("+{value}")],
            "nodes-" => vec![format!("-{value}")],
            "nodes" if value.starts_with(['+', '-']) => {
                split_outside_brackets(value).map(Into::into).collect()
            }
            "partitionname" | "feature" | "features" => {
                return Err(format!("{key} can be set only in slurm.conf"));
            }
            _ => Vec::new(),
        };
        let mut edited = partition.clone();
        if node_changes.is_empty() {
            let report = Report::default();
            let fields =
                Fields::new(&keys::PARTITION, [Entry::new(key, value, &Place::file(&self.file))], &report);
            apply(&mut edited, &fields, &names);
            if let Some(problem) = report.problems().into_iter().next() {
                return Err(problem.message);
            }
        }
        for change in node_changes {
            budget.spend(edited.nodes.len())?;
            edited.nodes = change_nodes(edited.nodes, &change, &names)?;
        }
        *partition = edited;
        Ok(())
    }
}

fn change_nodes(mut nodes: Vec<String>, change: &str, names: &NodeNames) -> Parsed<Vec<String>> {
    match change.split_at_checked(1) {
        Some(("+", list)) => nodes.extend(names.resolve(list)?),
        Some(("-", list)) => {
            let removed: HashSet<_> = names.resolve(list)?.into_iter().collect();
            nodes.retain(|node| !removed.contains(node));
        }
        _ => return Err("Nodes: put + or - before every item, or before none".into()),
    }
    Ok(in_name_order(nodes))
}
