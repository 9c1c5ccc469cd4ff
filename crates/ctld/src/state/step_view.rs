//! The steps that have not ended, as `squeue --steps` lists them.

use std::sync::Arc;

use sluice_model::accounting::StepRecord;
use sluice_model::ids::JobId;
use sluice_model::step::{StepPage, StepView};
use sluice_model::time::Timestamp;
use sluice_model::view::JobFilter;

use super::{Job, Snapshot};

const PAGE: usize = 256;

impl Snapshot {
    /// Every step of the jobs that match. A job that is only in the `unseen` partitions must be named.
    pub fn step_pages(
        self: Arc<Self>,
        filter: JobFilter,
        unseen: Vec<String>,
        now: Timestamp,
    ) -> impl Iterator<Item = StepPage> {
        let is_seen =
            |job: &Job| !filter.jobs.is_empty() || !job.partitions().iter().all(|name| unseen.contains(name));
        let selected = self.state.select(&filter).into_iter().map(|selected| &self.state.jobs[&selected.id]);
        let jobs: Vec<JobId> =
            selected.filter(|job| job.is_active() && is_seen(job)).map(|job| job.id).collect();
        let mut views = jobs.into_iter().flat_map(move |id| self.step_views(&self.state.jobs[&id], now));
        std::iter::from_fn(move || {
            let steps: Vec<_> = views.by_ref().take(PAGE).collect();
            (!steps.is_empty()).then_some(StepPage { steps })
        })
    }

    fn step_views(&self, job: &Job, now: Timestamp) -> Vec<StepView> {
        let view = |record: &StepRecord, run_seconds: Option<u64>| StepView {
            record: StepRecord { allocated: self.tracked(record.allocated.clone()), ..record.clone() },
            array: job.array.as_deref().cloned(),
            het: job.het,
            uid: job.owner.uid,
            user: job.owner.user.clone(),
            partition: job.partitions().join(","),
            run_seconds: run_seconds.unwrap_or(now.whole_seconds_since(record.start)),
            resources: job.spec.resources.clone(),
            ports: Default::default(),
        };
        let own = job.steps.iter().map(|record| view(record, job.running().map(|run| run.seconds_by(now))));
        let of_srun = self.state.steps_of(job.id).map(|step| StepView {
            resources: step.resources.clone(),
            ports: step.layout.ports.clone(),
            ..view(&step.opening_record(), job.running().map(|run| step.seconds_by(run, now)))
        });
        own.chain(of_srun).collect()
    }
}
