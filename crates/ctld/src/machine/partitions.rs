//! Partitions that scontrol has created, changed or deleted since the configuration was read.

use sluice_config::Config;
use sluice_model::access::{Action, Caller};
use sluice_model::command::{EditKind, PartitionEdit};
use sluice_model::partition::Partition;
use sluice_model::rejection::{Rejection, RejectionKind};

use super::Machine;
use super::admission::check_length;

/// The most edits kept between two reconfigurations.
const MAX_EDITS: usize = 10_000;

/// The configured partitions with the edits applied. One that no longer fits the configuration is passed over.
pub(super) fn edited(config: &Config, edits: &[PartitionEdit]) -> Vec<Partition> {
    let mut partitions = config.partitions.clone();
    for edit in edits {
        let _ = apply(&mut partitions, edit, config);
    }
    partitions
}

fn apply(partitions: &mut Vec<Partition>, edit: &PartitionEdit, config: &Config) -> Result<(), Rejection> {
    let refuse =
        |why: &str| RejectionKind::InvalidPartition.because(format!("partition {} {why}", edit.name));
    let is_a_name = !edit.name.is_empty()
        && !edit.name.eq_ignore_ascii_case("default")
        && !edit.name.contains([',', ' ']);
    let at = partitions.iter().position(|partition| partition.name == edit.name);
    let mut partition = match (edit.kind, at) {
        (EditKind::Create, None) if is_a_name => Partition { min_nodes: 1, ..Partition::named(&edit.name) },
        (EditKind::Create, None) => return Err(refuse("cannot have that name")),
        (EditKind::Create, Some(_)) => return Err(refuse("exists already")),
        (_, None) => return Err(refuse("does not exist")),
        (EditKind::Update, Some(at)) => partitions[at].clone(),
        (EditKind::Delete, Some(at)) => {
            partitions.remove(at);
            return Ok(());
        }
    };
    for setting in &edit.settings {
        let applied = config.edit_partition(&mut partition, &setting.key, &setting.value);
        applied.map_err(|why| RejectionKind::InvalidConfiguration.because(why))?;
    }
    if partition.is_default {
        partitions.iter_mut().for_each(|other| other.is_default = false);
    }
    match at {
        Some(at) => partitions[at] = partition,
        None => partitions.push(partition),
    }
    Ok(())
}

impl Machine {
    pub fn edit_partition(&mut self, caller: &Caller, edit: PartitionEdit) -> Result<(), Rejection> {
        self.check(caller, Action::Administer)?;
        check_length("a partition's name", &edit.name)?;
        let mut edited = self.state.partitions.to_vec();
        apply(&mut edited, &edit, &self.state.config)?;
        edited
            .iter()
            .filter(|one| one.name == edit.name)
            .try_for_each(|one| self.check_partition_qos(one))?;
        let mut users = self
            .state
            .jobs
            .values()
            .filter(|job| job.finished().is_none() && job.partitions().contains(&edit.name));
        if let Some(job) = users.next().filter(|_| edit.kind == EditKind::Delete) {
            return Err(RejectionKind::PartitionInUse.because(format!("job {} has not ended", job.id)));
        }
        let edits = &mut self.state.header.partition_edits;
        // A script that opens and closes a partition every night must not pile up edits.
        let keys = |edit: &PartitionEdit| {
            edit.settings.iter().map(|setting| setting.key.to_lowercase()).collect::<Vec<_>>()
        };
        let replaces = edit.kind == EditKind::Update
            && !keys(&edit).iter().any(|key| key.ends_with(['+', '-']) || key == "default");
        edits.retain(|old| {
            !(replaces && old.kind == edit.kind && old.name == edit.name && keys(old) == keys(&edit))
        });
        if edits.len() >= MAX_EDITS {
            let why =
                format!("{MAX_EDITS} changes to partitions are kept; put them in slurm.conf and reconfigure");
            return Err(RejectionKind::QueueFull.because(why));
        }
        edits.push(edit);
        self.changes.header = true;
        self.rebuild(self.state.config.clone());
        Ok(())
    }
}
