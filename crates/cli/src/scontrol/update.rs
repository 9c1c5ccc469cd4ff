//! `scontrol update`, `create` and `delete`.

use anyhow::{Context, Result, bail, ensure};
use sluice_model::command::{EditKind, JobAction, NodeChanges, NodeTransition, PartitionEdit, Replacement};
use sluice_model::hostlist;
use sluice_model::view::Setting;
use sluice_rpc::client::Patience;
use sluice_rpc::{ToWire, pb};

use super::keyword::{self, Operator, Pair};
use super::{Control, job_changes, jobs, reservations, resize};
use crate::input;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Entity {
    Step,
    Job,
    Reservation,
    Node,
    Partition,
}

#[rustfmt::skip]
const ENTITIES: &[(&str, Option<Entity>)] = &[
    ("Job|JobId|JobName", Some(Entity::Job)),
    ("NodeName", Some(Entity::Node)),
    ("PartitionName", Some(Entity::Partition)),
    ("StepId", Some(Entity::Step)),
    ("ReservationName", Some(Entity::Reservation)),
    ("SlurmctldDebug", None), ("SuspendExcNodes", None),
    ("SuspendExcParts", None), ("SuspendExcStates", None),
];

fn entity_of(pair: &Pair<'_>) -> Option<Entity> {
    *keyword::find(pair.key, ENTITIES)?.1
}

/// What the words are about. Any key may say so, and a job's keys include `Partition`.
fn entity(words: &[String], pairs: &[Pair<'_>]) -> Result<Entity> {
    let first = words[0].split('=').next().unwrap_or_default();
    if let Some((name, None)) = keyword::find(first, ENTITIES)
        && !pairs.iter().any(|pair| entity_of(pair) == Some(Entity::Job))
    {
        bail!("{name} is not supported by Sluice");
    }
    let bare = keyword::find(first, ENTITIES).and_then(|(_, entity)| *entity);
    let named =
        pairs.iter().filter_map(entity_of).chain(bare.filter(|bare| *bare == Entity::Reservation)).min();
    named.context(
        "No valid entity in the command: it needs JobId, StepId, NodeName, PartitionName or ReservationName",
    )
}

/// `power up NODES`, or `power down [asap|force] NODES`.
pub fn power(control: &mut Control, words: &[String]) -> Result<()> {
    let (manner, rest) = words.split_at(if words.len() > 2 && !words[2].contains('=') { 2 } else { 1 });
    let state = format!("POWER_{}", manner.join("_").to_uppercase());
    ensure!(
        state.parse::<NodeTransition>().is_ok(),
        "expected `power up NODES` or `power down [asap|force] NODES`"
    );
    update(control, &[&[format!("NodeName={}", rest[0]), format!("State={state}")], &rest[1..]].concat())
}

pub fn update(control: &mut Control, words: &[String]) -> Result<()> {
    let pairs = keyword::pairs(words)?;
    match entity(words, &pairs)? {
        Entity::Reservation => reservations::edit(control, &pairs, EditKind::Update),
        Entity::Step => {
            let (filter, changes) = job_changes::read_for_steps(&pairs)?;
            jobs::command(control, filter, JobAction::Update(changes.into()))
        }
        Entity::Job => {
            let (filter, changes) = job_changes::read(&pairs)?;
            let resizes = changes.min_nodes.is_some() || changes.required_nodes.is_some();
            jobs::command(control, filter.clone(), JobAction::Update(changes.into()))?;
            if resizes && !control.has_failed {
                resize::write_scripts(control, &filter.jobs)?;
            }
            Ok(())
        }
        Entity::Node => {
            let changes: pb::NodeChanges = node_changes(&pairs)?.to_wire();
            let reply = control.cluster.call(Patience::Restart, async |mut controller| {
                controller.update_nodes(changes.clone()).await
            });
            reply.map(drop).context("slurm_update error")
        }
        Entity::Partition => edit_partition(control, &pairs, EditKind::Update),
    }
}

pub fn create_or_delete(control: &mut Control, words: &[String], kind: EditKind) -> Result<()> {
    let pairs = keyword::pairs(words)?;
    match entity(words, &pairs)? {
        Entity::Partition => edit_partition(control, &pairs, kind),
        Entity::Reservation => reservations::edit(control, &pairs, kind),
        _ => bail!(
            "Sluice can {kind} only partitions and reservations; for nodes, edit slurm.conf and reconfigure"
        ),
    }
}

fn edit_partition(control: &mut Control, pairs: &[Pair<'_>], kind: EditKind) -> Result<()> {
    let edit: pb::PartitionEdit = partition_edit(pairs, kind)?.to_wire();
    let reply = control
        .cluster
        .call(Patience::Restart, async |mut controller| controller.edit_partition(edit.clone()).await);
    reply.map(drop).with_context(|| format!("cannot {kind} the partition"))
}

/// The controller reads the settings, as it does those of slurm.conf.
fn partition_edit(pairs: &[Pair<'_>], kind: EditKind) -> Result<PartitionEdit> {
    let (names, others): (Vec<&Pair<'_>>, _) =
        pairs.iter().partition(|pair| entity_of(pair) == Some(Entity::Partition));
    let [name] = names[..] else { bail!("name one partition") };
    ensure!(kind != EditKind::Update || !others.is_empty(), "No changes specified");
    ensure!(kind != EditKind::Delete || others.is_empty(), "too many arguments for keyword: delete");
    let settings = others.into_iter().map(|&pair| {
        let pair = if pair.key.eq_ignore_ascii_case("Nodes") { pair.with_sign_moved() } else { pair };
        let sign = match pair.operator {
            Operator::Set => "",
            Operator::Add => "+",
            Operator::Subtract => "-",
        };
        Setting { key: format!("{}{sign}", pair.key), value: pair.value.into() }
    });
    Ok(PartitionEdit { kind, name: name.value.into(), settings: settings.collect() })
}

pub fn set<T>(field: &mut Option<T>, value: impl Into<T>) -> Result<()> {
    *field = Some(value.into());
    Ok(())
}

pub fn replace<T>(field: &mut Option<Replacement<T>>, items: Vec<T>) -> Result<()> {
    set(field, Replacement { items })
}

type NodeKey = fn(&mut NodeChanges, &str) -> Result<()>;

#[rustfmt::skip]
const NODE_KEYS: &[(&str, Option<NodeKey>)] = &[
    ("Node|NodeName", Some(node_names)),
    ("State", Some(|node, text| set(&mut node.state, keyword::supported("node state", text, NODE_STATES)?))),
    ("Reason", Some(|node, text| set(&mut node.reason, text.trim_matches('"')))),
    ("ResumeAfter", Some(|node, text| set(&mut node.resume_after_seconds, text.parse::<u32>()?))),
    ("AvailableFeatures|Features", Some(|node, text| replace(&mut node.available_features, input::names(text)))),
    ("ActiveFeatures", Some(|node, text| replace(&mut node.active_features, input::names(text)))),
    ("Weight", Some(|node, text| set(&mut node.weight, text.parse::<u32>()?))),
    ("Comment", Some(|node, text| set(&mut node.comment, text))),
    ("Extra", Some(|node, text| set(&mut node.extra, text))),
    ("CpuBind", None), ("Gres", None), ("InstanceId", None), ("InstanceType", None), ("Topology", None),
    ("NodeAddr", Some(|node, text| set(&mut node.address, text))),
    ("NodeHostname", Some(|node, text| set(&mut node.hostname, text))),
];

#[rustfmt::skip]
const NODE_STATES: &[(&str, Option<NodeTransition>)] = &[
    ("DOWN", Some(NodeTransition::Down)),
    ("DRAIN|DRAINED|DRAINING", Some(NodeTransition::Drain)),
    ("FAIL|FAILING", Some(NodeTransition::Fail)),
    ("RESUME", Some(NodeTransition::Resume)),
    ("UNDRAIN", Some(NodeTransition::Undrain)),
    ("IDLE", Some(NodeTransition::Idle)),
    ("CANCEL_REBOOT", None), ("FUTURE", None), ("NoResp", None),
    ("POWER_DOWN", Some(NodeTransition::PowerDown)),
    ("POWER_DOWN_ASAP", Some(NodeTransition::PowerDownAsap)),
    ("POWER_DOWN_FORCE", Some(NodeTransition::PowerDownForce)),
    ("POWER_UP", Some(NodeTransition::PowerUp)),
];

fn node_names(node: &mut NodeChanges, text: &str) -> Result<()> {
    node.nodes = hostlist::expand(text)?;
    ensure!(!node.nodes.is_empty(), "it names no node");
    Ok(())
}

fn node_changes(pairs: &[Pair<'_>]) -> Result<NodeChanges> {
    let mut changes = NodeChanges::default();
    for pair in pairs {
        let change = keyword::supported("node parameter", pair.key, NODE_KEYS)?;
        ensure!(pair.operator == Operator::Set, "{} takes =, not += or -=", pair.key);
        change(&mut changes, pair.value).with_context(|| format!("Invalid {} value", pair.key))?;
    }
    ensure!(
        changes != NodeChanges { nodes: changes.nodes.clone(), ..NodeChanges::default() },
        "No changes specified"
    );
    let takes_out =
        matches!(changes.state, Some(NodeTransition::Down | NodeTransition::Drain | NodeTransition::Fail));
    let has_reason = changes.reason.as_ref().is_some_and(|reason| !reason.trim().is_empty());
    ensure!(
        has_reason || !takes_out,
        "You must specify a reason when DOWNING or DRAINING a node: add Reason=TEXT"
    );
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_pairs<T>(line: &str, read: impl Fn(&[String], &[Pair<'_>]) -> Result<T>) -> Result<T> {
        let words = input::words(line)?;
        read(&words, &keyword::pairs(&words)?)
    }

    #[test]
    fn any_key_may_name_the_entity() {
        let cases = [
            ("Partition=dev JobId=2", Entity::Job),
            ("State=DRAIN node=a", Entity::Node),
            ("partition dev Nodes=a", Entity::Partition),
            ("partition PartitionName=new", Entity::Partition),
            ("reservation PartitionName=dev Nodes=a", Entity::Reservation),
            ("ReservationName=a JobId=2", Entity::Job),
        ];
        for (line, expected) in cases {
            assert_eq!(with_pairs(line, entity).unwrap(), expected, "{line}");
        }
        let error = with_pairs("SuspendExcNodes=a", entity).unwrap_err();
        assert_eq!(error.to_string(), "SuspendExcNodes is not supported by Sluice");
    }

    #[test]
    fn taking_a_node_out_needs_a_reason() {
        let read = |line| with_pairs(line, |_, pairs| node_changes(pairs));
        let changes = read("node=a[1-2] state=dra reason='bad fan'").unwrap();
        assert_eq!((changes.nodes.len(), changes.state), (2, Some(NodeTransition::Drain)));
        assert!(read("node=a state=down").is_err() && read("node=a state=drain reason=").is_err());
    }

    #[test]
    fn nodes_can_be_added_to_a_partition_either_way() {
        let edit =
            with_pairs("part=dev Nodes+=a Nodes=-b", |_, pairs| partition_edit(pairs, EditKind::Update))
                .unwrap();
        let settings: Vec<_> = edit.settings.iter().map(|setting| (&*setting.key, &*setting.value)).collect();
        assert_eq!(settings, [("Nodes+", "a"), ("Nodes-", "b")]);
    }
}
