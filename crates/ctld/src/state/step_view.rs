//! The steps that have not ended, as `squeue --steps` lists them.

use std::sync::Arc;

use sluice_model::accounting::StepRecord;
use sluice_model::ids::JobId;
use sluice_model::resources::Resources;
use sluice_model::step::{StepPage, StepView};
use sluice_model::time::Timestamp;
use sluice_model::view::JobFilter;

use super::{Job, Sight, Snapshot};

const PAGE: usize = 256;

impl Snapshot {
    /// Every step of the jobs that match.
    pub fn step_pages(
        self: Arc<Self>,
        filter: JobFilter,
        sight: Sight,
        now: Timestamp,
    ) -> impl Iterator<Item = StepPage> {
        let selected = self.state.select(&filter).into_iter().map(|selected| &self.state.jobs[&selected.id]);
        let jobs: Vec<JobId> = selected
            .filter(|job| job.is_active() && sight.includes(&self.state, job))
            .map(|job| job.id)
            .collect();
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
            resources: Default::default(),
            ports: Default::default(),
        };
        let own = job.steps.iter().map(|record| view(record, job.running().map(|run| run.seconds_by(now))));
        let of_srun = self.state.steps_of(job.id).map(|step| {
            let record = step.opening_record();
            StepView {
                resources: with_inherited_gres(&step.resources, &job.spec.resources, &record),
                ports: step.layout.ports.clone(),
                ..view(&record, job.running().map(|run| step.seconds_by(run, now)))
            }
        });
        own.chain(of_srun).collect()
    }
}

/// A step that has generic resources without naming any is shown as asking for its job's.
fn with_inherited_gres(asked: &Arc<Resources>, of_job: &Resources, step: &StepRecord) -> Arc<Resources> {
    let lists = [&asked.gres_per_node, &asked.gres_per_job, &asked.gres_per_task, &asked.gres_per_socket];
    if step.allocated.named.is_empty() || lists.iter().any(|list| !list.is_empty()) {
        return asked.clone();
    }
    let (gres_per_node, gres_per_job) = (of_job.gres_per_node.clone(), of_job.gres_per_job.clone());
    Arc::new(Resources { gres_per_node, gres_per_job, ..Resources::clone(asked) })
}
