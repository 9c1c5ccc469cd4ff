//! Jobs as limits see them, and limits and licences as clients see them.

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::accounts::QosFlag;
use sluice_model::enforcement::{LicensesView, LimitsInUse, LimitsView};
use sluice_model::partition::Partition;
use sluice_model::reason::Reason;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_sched::limits::{self, Gauge, Submitted};

use super::{Snapshot, State};
use crate::record::JobRecord;

impl State {
    /// For a job that has not ended.
    pub fn submitted(&self, job: &JobRecord, now: Timestamp) -> Submitted {
        let (user, charge) = (job.owner.uid, self.charge(job));
        let partition_qos =
            job.partitions().iter().map(|name| self.rules.subject(user, charge, name).partition_qos);
        let is_eligible = job.is_pending() && job.eligible.is_some_and(|since| since <= now);
        Submitted {
            user,
            charge,
            partition_qos: partition_qos.collect(),
            tasks: job.task_count(),
            accrues: is_eligible.then_some(job.accrues_from != Some(Timestamp::NEVER)),
        }
    }

    /// A warning for each partition whose QOS does not exist, once dbd has said which do.
    pub fn missing_partition_qos(&self) -> Vec<String> {
        let missing = |partition: &Partition| {
            let qos = partition.qos.as_ref().filter(|name| self.accounts.qos_named(name).is_none())?;
            Some(format!(
                "partition {} has QOS={qos}, which does not exist and so limits nothing",
                partition.name
            ))
        };
        self.partitions.iter().filter(|_| self.knows_qos()).filter_map(missing).collect()
    }

    /// The words that Slurm shows in place of the name of a job's gate, if it has any.
    pub(super) fn gate_description(&self, job: &JobRecord, gate: Reason) -> String {
        let is_a_bar = matches!(gate, Reason::PartitionConfig | Reason::QosNotAllowed);
        let partition =
            job.spec.partitions.first().filter(|_| is_a_bar).and_then(|name| self.partition(name));
        partition
            .and_then(|partition| self.bar(job, partition))
            .map(|bar| bar.description(job))
            .unwrap_or_default()
    }

    /// The time limit that a job has, or that its QOS or association gives it in place of its partition's.
    pub fn own_time_limit(&self, job: &JobRecord) -> Option<TimeLimit> {
        if job.spec.time_limit.is_some() || !self.rules.are_in_force() {
            return job.spec.time_limit;
        }
        let charge = self.charge(job);
        let in_partition = |name: &String| {
            let longest = self.rules.longest_default(&self.rules.subject(job.owner.uid, charge, name))?;
            let partition = self.partition(name)?;
            let goes_beyond =
                partition.default_time.is_none() && self.rules.has(charge, QosFlag::PartitionTimeLimit);
            (goes_beyond || longest < partition.default_limit()).then_some(longest)
        };
        let longest = job.spec.partitions.iter().filter_map(in_partition).min()?;
        Some(longest).max(job.spec.time_min)
    }
}

impl Snapshot {
    pub fn licenses_view(&self, now: Timestamp) -> LicensesView {
        LicensesView { licenses: self.outlook.gauge().ledger.license_views(now) }
    }

    pub fn limits_view(&self, caller: &Caller, now: Timestamp) -> LimitsView {
        let state = &self.state;
        let jobs = state.jobs.values().filter(|job| job.ending.is_none());
        let jobs = jobs.map(|job| (job.owner.user.as_str(), state.submitted(job, now), state.running(job)));
        let mut holders = limits::report(
            Gauge { now, ..self.outlook.gauge() },
            &state.config.accounting.tracked_gres,
            jobs,
        );
        holders.retain_mut(|LimitsInUse { user, account, limits, .. }| {
            let concerned = Concerned { uid: None, user: user.as_deref(), account: account.as_deref() };
            let is_shown = [Private::Usage, Private::Users, Private::Accounts]
                .into_iter()
                .all(|kind| state.shows(caller, kind, concerned));
            if !is_shown {
                limits.iter_mut().for_each(|limit| limit.used = None);
            }
            // A QOS's own limits are no secret, and head the lines that the caller may see.
            is_shown || (user.is_none() && account.is_none())
        });
        LimitsView { cluster: state.config.cluster_name.clone(), holders }
    }
}
