//! Settles a job's account, QOS and wckey, and what follows from them.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::accounts::{Association, NORMAL_QOS, QosFlag, ROOT};
use sluice_model::gres::{GPU, Gres, is_shared};
use sluice_model::ids::Uid;
use sluice_model::job::Owner;
use sluice_model::partition::Partition;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Resources;
use sluice_model::spec::JobSpec;
use sluice_model::tres::NamedCount;

use super::Machine;

/// For each of some owners of jobs, the partitions that their groups may not use.
pub type ClosedPartitions = HashMap<Arc<Owner>, Vec<String>>;

/// Those of a job's partitions that are among `closed`.
pub(super) fn closed_among(spec: &JobSpec, closed: &[String]) -> Vec<String> {
    spec.partitions.iter().filter(|name| closed.contains(name)).cloned().collect()
}

impl Machine {
    /// Fills in the defaults and checks what is enforced. `before` is the job as it was, if it is being
    /// changed. Returns warnings.
    pub(super) fn entitle(
        &self,
        spec: &mut JobSpec,
        owner: &Owner,
        before: Option<&JobSpec>,
    ) -> Result<Vec<String>, Rejection> {
        let mut warnings = Vec::new();
        if self.state.config.accounting.enabled {
            warnings.extend(self.settle_account(spec, owner)?);
            // As in Slurm, a job may move to an account that lacks its QOS, and then waits.
            if before.is_none_or(|before| before.qos != spec.qos) {
                warnings.extend(self.settle_qos(spec, owner)?);
            }
            if before.is_none_or(|before| before.wckey != spec.wckey) {
                self.settle_wckey(spec, owner)?;
            }
        } else if let Some(qos) = spec.qos.take().filter(|qos| !qos.eq_ignore_ascii_case(NORMAL_QOS)) {
            warnings.push(format!("the cluster keeps no accounts, so the job does not have the QOS {qos}"));
        }
        self.waive_node_limits(spec);
        if before.is_none() {
            self.give_default_gpus(spec);
        }
        if before.is_none_or(|before| before.resources.licenses != spec.resources.licenses) {
            self.check_licenses(&spec.resources)?;
        }
        Ok(warnings)
    }

    fn settle_account(&self, spec: &mut JobSpec, owner: &Owner) -> Result<Option<String>, Rejection> {
        let (state, user) = (&self.state, owner.user.as_str());
        // Root has an account from the start, even before dbd has been heard from.
        let default = state.accounts.default_account(user).or((owner.uid == Uid::ROOT).then_some(ROOT));
        let asked = spec.account.clone();
        spec.account = asked.as_deref().or(default).map(|name| name.to_lowercase().into());
        if let Some(bar) = state.account_bar(user, spec) {
            return Err(bar.rejection());
        }
        let is_its_own = |own: &&Association| Some(own.account.as_str()) == spec.account.as_deref();
        let has_own = |name: &&String| {
            state.accounts.of_user(user).filter(is_its_own).any(|own| own.is_for_partition(name))
        };
        if let Some(name) = spec.partitions.iter().filter(|_| spec.partitions.len() > 1).find(has_own) {
            let why = format!("user {user} has an association for partition {name} alone");
            return Err(RejectionKind::PartitionAssociation.because(why));
        }
        let is_unknown = !state.accounts.of_user(user).any(|own| is_its_own(&own));
        let Some((asked, default)) = asked.zip(state.accounts.default_account(user)).filter(|_| is_unknown)
        else {
            return Ok(None);
        };
        spec.account = Some(default.into());
        Ok(Some(format!("user {user} is not in account {asked}; the job is charged to {default}")))
    }

    fn settle_qos(&self, spec: &mut JobSpec, owner: &Owner) -> Result<Option<String>, Rejection> {
        let (state, user) = (&self.state, owner.user.as_str());
        let qos = spec
            .qos
            .as_deref()
            .unwrap_or_else(|| state.default_qos(state.association(user, spec)))
            .to_lowercase();
        if qos.contains(',') {
            return Err(RejectionKind::InvalidQos.because("a list of several QOS is not supported by Sluice"));
        }
        let is_unknown = state.accounts.qos_named(&qos).is_none() && qos != NORMAL_QOS;
        let warning = is_unknown
            .then(|| format!("there is no QOS named {qos}; the job is treated as if it named none"));
        spec.qos = Some(qos.into());
        if let Some(bar) = state.qos_bar(user, spec) {
            return Err(bar.rejection());
        }
        // Otherwise the name may yet prove good.
        if is_unknown && state.knows_qos() {
            spec.qos = Some(state.default_qos(state.association(user, spec)).into());
        }
        Ok(warning)
    }

    /// As in Slurm, a wckey that the job did not name itself is marked with `*`.
    fn settle_wckey(&self, spec: &mut JobSpec, owner: &Owner) -> Result<(), Rejection> {
        let (config, user) = (&self.state.config, &owner.user);
        if !config.limits.track_wckeys {
            return Ok(());
        }
        let all = self.state.accounts.registry.wckeys.iter();
        let mut own = all.filter(|key| key.user == *user && key.cluster == config.cluster_name);
        let (is_known, missing) = match &spec.wckey {
            Some(name) => {
                (own.any(|key| key.name.eq_ignore_ascii_case(name)), format!("no wckey named {name}"))
            }
            None => {
                spec.wckey = own.find(|key| key.is_default).map(|key| format!("*{}", key.name).into());
                (spec.wckey.is_some(), "no default wckey".into())
            }
        };
        match is_known || !config.limits.enforcement.wckeys {
            true => Ok(()),
            false => Err(RejectionKind::InvalidWcKey.because(format!("user {user} has {missing}"))),
        }
    }

    /// The waivers that the job's QOS gives it, if they are not those that it has.
    pub(super) fn new_waivers(&self, spec: &JobSpec) -> Option<(bool, bool)> {
        let has = |flag| self.state.qos_has(spec, flag);
        let waivers = (has(QosFlag::PartitionMinNodes), has(QosFlag::PartitionMaxNodes));
        (waivers != (spec.resources.waives_min_nodes, spec.resources.waives_max_nodes)).then_some(waivers)
    }

    pub(super) fn waive_node_limits(&self, spec: &mut JobSpec) {
        if let Some(waivers) = self.new_waivers(spec) {
            let resources = Arc::make_mut(&mut spec.resources);
            (resources.waives_min_nodes, resources.waives_max_nodes) = waivers;
        }
    }

    fn give_default_gpus(&self, spec: &mut JobSpec) {
        let (settings, asked) = (&self.state.config.limits, &spec.resources);
        let named = |defaults: &[NamedCount], name: Option<&str>| {
            defaults
                .iter()
                .find(|one| name.is_some_and(|name| name.eq_ignore_ascii_case(&one.name)))
                .map(|one| one.count)
        };
        let default = named(&settings.default_gpus_by_qos, spec.qos.as_deref()).or_else(|| {
            named(&settings.default_gpus_by_partition, spec.partitions.first().map(String::as_str))
        });
        let has_chosen = asked.declines_gpus
            || asked.tasks_per_gpu.is_some()
            || asked.all_gres().any(|gres| gres.name == GPU || is_shared(&gres.name));
        if let Some(count) = default.filter(|count| *count > 0 && !has_chosen) {
            // A job cannot have fewer GPUs than nodes.
            let count = count.max(asked.min_nodes.unwrap_or(1).into());
            Arc::make_mut(&mut spec.resources).gres_per_job.push(Gres {
                name: GPU.into(),
                kind: None,
                count,
            });
        }
    }

    pub(super) fn check_licenses(&self, resources: &Resources) -> Result<(), Rejection> {
        let settings = &self.state.config.limits;
        for wanted in resources.licenses.iter().flat_map(|licenses| &licenses.terms) {
            let (name, count) = (&wanted.name, wanted.count);
            let why =
                match settings.licenses.iter().find(|known| known.name == *name).map(|known| known.count) {
                    None => format!("no licence is named {name}"),
                    Some(0) if settings.allow_zero_licenses => continue,
                    Some(total) if count > total => {
                        format!("there are {total} {name} licences, and the job asks for {count}")
                    }
                    Some(_) => continue,
                };
            return Err(RejectionKind::InvalidLicenses.because(why));
        }
        Ok(())
    }

    /// Refuses a QOS that an edit gives a partition, if there is none of that name.
    pub(super) fn check_partition_qos(&self, edited: &Partition) -> Result<(), Rejection> {
        let named = |one: &Partition| [&one.allow_qos[..], &one.deny_qos, one.qos.as_slice()].concat();
        let before = self.state.partition(&edited.name).map(named).unwrap_or_default();
        let is_unknown = |name: &String| self.state.accounts.qos_named(name).is_none() && name != NORMAL_QOS;
        match named(edited).into_iter().find(|name| !before.contains(name) && is_unknown(name)) {
            Some(name) => Err(RejectionKind::InvalidQos.because(format!("there is no QOS named {name}"))),
            None => Ok(()),
        }
    }

    /// Also for jobs that have started or ended, since they can be requeued.
    pub fn set_closed_partitions(&mut self, closed: &ClosedPartitions) {
        for job in self.state.jobs.clone().values() {
            let now_closed = closed.get(&job.owner).map(|closed| closed_among(&job.spec, closed));
            if let Some(now_closed) = now_closed.filter(|now_closed| *now_closed != job.closed_partitions) {
                self.edit_job(job.id, |job| job.closed_partitions = now_closed);
            }
        }
    }
}
