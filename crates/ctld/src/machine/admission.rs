//! Checks a job's options, when it is submitted and when they are changed.

use std::collections::HashSet;
use std::sync::Arc;

use sluice_config::EnforcePartitionLimits;
use sluice_model::access::{Action, Caller};
use sluice_model::accounts::QosFlag;
use sluice_model::dataset::MAX_PER_JOB;
use sluice_model::ids::Uid;
use sluice_model::job::Owner;
use sluice_model::partition::{Partition, PartitionState};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Resources;
use sluice_model::signal::Signal;
use sluice_model::spec::{JobSpec, MAX_TEXT_BYTES, MailEvent};
use sluice_model::tres::MAX_MEGABYTES;
use sluice_sched::Obstacle;

use super::Machine;
use crate::state::Bar;

const MAX_PARTITIONS: usize = 256;
const MAX_GRES_TERMS: usize = 32;

pub(super) fn check_length(what: &str, text: &str) -> Result<(), Rejection> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(RejectionKind::TooLarge.because(format!("{what} is longer than {MAX_TEXT_BYTES} bytes")));
    }
    if text.contains('\0') {
        return Err(RejectionKind::InvalidRequest.because(format!("{what} holds a NUL byte")));
    }
    Ok(())
}

/// The bounds on what a job or step asks for.
pub(super) fn check_resources(resources: &Resources) -> Result<(), Rejection> {
    if resources.all_gres().count().max(resources.gres_flags.len()) > MAX_GRES_TERMS {
        return Err(RejectionKind::InvalidRequest.because("the list of generic resources is too long"));
    }
    let mut names = resources.all_gres().flat_map(|gres| [Some(&gres.name), gres.kind.as_ref()]).flatten();
    names.try_for_each(|name| check_length("a resource's name", name))?;
    if resources.datasets.len() > MAX_PER_JOB {
        return Err(RejectionKind::InvalidDataset.because(format!("a job may have {MAX_PER_JOB} datasets")));
    }
    resources
        .datasets
        .iter()
        .try_for_each(|wanted| check_length("a dataset's name and path", &wanted.to_string()))?;
    if resources.memory.is_some_and(|memory| memory.megabytes > MAX_MEGABYTES) {
        return Err(RejectionKind::InvalidMemory.because("no node has that much"));
    }
    Ok(())
}

/// The checks that need no knowledge of the cluster.
pub(super) fn check_form(spec: &JobSpec) -> Result<(), Rejection> {
    check_resources(&spec.resources)?;
    let texts = [
        ("the job name", Some(spec.name.as_str())),
        ("the working directory", Some(spec.work_dir.as_str())),
        ("the command line", Some(spec.submit_line.as_str())),
        ("the submitting host's name", Some(spec.submit_host.as_str())),
        ("the script's path", spec.command.as_deref()),
        ("the container's image", spec.image.as_deref()),
        ("the account", spec.account.as_deref()),
        ("the QOS", spec.qos.as_deref()),
        ("the wckey", spec.wckey.as_deref()),
        ("the comment", spec.comment.as_deref()),
        ("the administrator's comment", spec.admin_comment.as_deref()),
        ("the mail address", spec.mail_user.as_deref()),
        ("the input file", spec.stdin.as_deref()),
        ("the output file", spec.stdout.as_deref()),
        ("the error file", spec.stderr.as_deref()),
    ];
    texts.into_iter().try_for_each(|(what, text)| text.map_or(Ok(()), |text| check_length(what, text)))?;

    let invalid = |why: &str| Err(RejectionKind::InvalidRequest.because(why));
    if spec.partitions.len() > MAX_PARTITIONS || spec.mail_events.len() > 4 * MailEvent::ALL.len() {
        return invalid("a list of partitions or mail types is too long");
    }
    if !spec.work_dir.starts_with('/') {
        return invalid("the working directory must be an absolute path");
    }
    // MailProg gets the address as an argument.
    if spec
        .mail_user
        .as_ref()
        .is_some_and(|address| address.starts_with('-') || address.contains(char::is_control))
    {
        return invalid("the mail address may not start with - or hold control characters");
    }
    if spec.warning.is_some_and(|warning| !(1..=Signal::HIGHEST.0).contains(&warning.signal.0)) {
        return invalid("the warning signal does not exist");
    }
    if spec.time_min.zip(spec.time_limit).is_some_and(|(least, limit)| least > limit) {
        return Err(RejectionKind::InvalidTimeLimit.because("--time-min is longer than the time limit"));
    }
    Ok(())
}

/// How a job stands with one of its partitions.
enum Fit {
    Fits,
    /// It would wait until it, or the partition, is changed.
    BeyondLimits(Rejection),
    Never(Rejection),
}

impl Machine {
    /// The options that only an administrator may set, given what they were.
    pub(super) fn check_privileges(
        &self,
        caller: &Caller,
        spec: &JobSpec,
        before: &JobSpec,
    ) -> Result<(), Rejection> {
        let raised = [
            ("make a job's nice value negative", Action::OverrideJob, spec.nice < before.nice.min(0)),
            ("set a job's priority", Action::OverrideJob, spec.priority != before.priority),
            ("set SiteFactor", Action::Administer, spec.site_factor != before.site_factor),
            ("set AdminComment", Action::Administer, spec.admin_comment != before.admin_comment),
        ];
        match raised.into_iter().find(|(_, action, is_raised)| *is_raised && !self.may(caller, *action)) {
            Some((what, ..)) => {
                Err(RejectionKind::AccessDenied.because(format!("only an administrator may {what}")))
            }
            None => Ok(()),
        }
    }

    /// Checks that a job can run, dropping those of its partitions that it can never use. `closed` names
    /// the partitions that its owner's groups may not use, and `before` is the job as it was, if it is
    /// being changed. Returns warnings.
    pub(super) fn admit(
        &mut self,
        spec: &mut JobSpec,
        owner: &Owner,
        closed: &[String],
        is_held: bool,
        before: Option<&JobSpec>,
    ) -> Result<Vec<String>, Rejection> {
        if spec.partitions.is_empty() {
            spec.partitions.extend(self.partition_of_reservation(spec));
        }
        if spec.partitions.is_empty() {
            let default = self.state.partitions.iter().find(|partition| partition.is_default);
            spec.partitions.push(default.ok_or(RejectionKind::NoDefaultPartition)?.name.clone());
        }
        if let Some(name) = spec.partitions.iter().find(|name| self.state.partition(name).is_none()) {
            return Err(RejectionKind::InvalidPartition.because(format!("no partition is named {name}")));
        }
        let mut warnings = self.entitle(spec, owner, before)?;
        self.admit_to_reservations(spec, owner)?;
        self.check_node_lists(&mut spec.resources)?;
        self.check_features(&spec.resources)?;
        let enforcement = self.state.config.jobs.enforce_partition_limits;
        let partitions = self.state.partitions.clone();
        let (mut kept, mut limits, mut refusal) = (Vec::new(), Vec::new(), None);
        for partition in
            spec.partitions.iter().filter_map(|name| partitions.iter().find(|one| one.name == *name))
        {
            let name = &partition.name;
            match self
                .check_access(partition, spec, owner)
                .map_or_else(Fit::Never, |()| self.fit(spec, partition, closed, is_held))
            {
                _ if kept.contains(name) => continue,
                Fit::Never(why) | Fit::BeyondLimits(why) if enforcement == EnforcePartitionLimits::All => {
                    return Err(why);
                }
                Fit::Never(why) => {
                    refusal.get_or_insert(why);
                    continue;
                }
                Fit::BeyondLimits(why) => limits.push(why),
                Fit::Fits => {}
            }
            kept.push(name.clone());
        }
        if let Some(refusal) = refusal.filter(|_| kept.is_empty()) {
            return Err(refusal);
        }
        let must_wait = limits.len() == kept.len();
        spec.partitions = kept;
        match limits.into_iter().next().filter(|_| must_wait) {
            Some(why) if enforcement == EnforcePartitionLimits::Any => Err(why),
            limit => {
                warnings.extend(limit.map(|why| format!("the job cannot start as it is: {}", why.detail)));
                Ok(warnings)
            }
        }
    }

    /// Leaves each list with known nodes, once each, which bounds what the scheduler keeps of a request.
    fn check_node_lists(&self, resources: &mut Arc<Resources>) -> Result<(), Rejection> {
        if resources.required_nodes.is_empty() && resources.excluded_nodes.is_empty() {
            return Ok(());
        }
        let resources = Arc::make_mut(resources);
        for list in [&mut resources.required_nodes, &mut resources.excluded_nodes] {
            if let Some(name) = list.iter().find(|name| self.state.config.node(name).is_none()) {
                return Err(RejectionKind::InvalidNodeName.because(format!("no node is named {name}")));
            }
            let mut seen = HashSet::new();
            list.retain(|name| seen.insert(name.clone()));
            list.shrink_to_fit();
        }
        Ok(())
    }

    fn check_features(&self, resources: &Resources) -> Result<(), Rejection> {
        let mut named = [&resources.constraint, &resources.prefer]
            .into_iter()
            .flatten()
            .flat_map(|constraint| constraint.features());
        let exists = |feature: &str| {
            self.state.nodes.iter().any(|node| node.available_features().iter().any(|known| known == feature))
        };
        match named.find(|feature| !exists(feature)) {
            Some(feature) => {
                Err(RejectionKind::InvalidFeature.because(format!("no node has the feature {feature}")))
            }
            None => Ok(()),
        }
    }

    fn check_access(&self, partition: &Partition, spec: &JobSpec, owner: &Owner) -> Result<(), Rejection> {
        let name = &partition.name;
        let is_root = owner.uid == Uid::ROOT;
        let short = |host: &'_ str| host.split('.').next().map(str::to_owned);
        let (kind, why) = if matches!(partition.state, PartitionState::Drain | PartitionState::Inactive) {
            (RejectionKind::PartitionUnavailable, format!("partition {name} is {}", partition.state))
        } else if let Some(bar) = Bar::without_reservation(spec, partition) {
            return Err(bar.rejection());
        } else if partition.root_only && !is_root {
            (RejectionKind::AccessDenied, format!("partition {name} is for root only"))
        } else if is_root && partition.disable_root_jobs.unwrap_or(self.state.config.jobs.disable_root_jobs) {
            (RejectionKind::InvalidUser, format!("partition {name} takes no jobs from root"))
        } else if !partition.alloc_nodes.is_empty()
            && !partition.alloc_nodes.iter().any(|host| short(host) == short(&spec.submit_host))
        {
            (
                RejectionKind::AccessDenied,
                format!("partition {name} takes no jobs from host {}", spec.submit_host),
            )
        } else {
            return Ok(());
        };
        Err(kind.because(why))
    }

    fn fit(&mut self, spec: &JobSpec, partition: &Partition, closed: &[String], is_held: bool) -> Fit {
        let obstacle =
            self.scheduler.assess(&spec.resources, &partition.name).and_then(|assessed| assessed.obstacle);
        // As in Slurm, a held job may ask for more than any node has, since it can be changed before its release.
        let may_wait = |obstacle: &Obstacle| {
            obstacle.is_partition_limit() || (is_held && matches!(obstacle, Obstacle::NeverFits { .. }))
        };
        match obstacle.and_then(|obstacle| Some((obstacle.rejection(&partition.name)?, may_wait(&obstacle))))
        {
            Some((why, true)) => Fit::BeyondLimits(why),
            Some((why, false)) => Fit::Never(why),
            None if let Some(bar) = self.state.partition_bar(spec, closed, partition) => {
                Fit::BeyondLimits(bar.rejection())
            }
            None if self.state.qos_has(spec, QosFlag::PartitionTimeLimit) => Fit::Fits,
            None => match spec.time_min.or(spec.time_limit).filter(|least| *least > partition.max_time) {
                Some(least) => Fit::BeyondLimits(RejectionKind::InvalidTimeLimit.because(format!(
                    "in partition {}, a job may run for {}, and this one asks for {least}",
                    partition.name, partition.max_time
                ))),
                None => Fit::Fits,
            },
        }
    }
}
