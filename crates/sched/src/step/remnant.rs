//! What a step inherits of a job that has lost nodes, or given some back, is no more than is left.

use std::sync::Arc;

use sluice_model::gres::Gres;
use sluice_model::resources::Resources;
use sluice_model::step::StepShape;

use super::Job;
use super::stock::Stock;

/// The job's request and the step's, as if the job had never had more.
pub(super) fn cap(job: &Job<'_>, shape: &StepShape) -> (Resources, StepShape) {
    let (mut of_job, mut shape) = (job.resources.clone(), shape.clone());
    cap_gres(job, &mut of_job.gres_per_job);
    let (asked, shares) = (Arc::make_mut(&mut shape.resources), &job.allocation.shares);
    if shape.inherited.nodes {
        let cap = |nodes: u32| nodes.min(shares.len() as u32);
        (asked.min_nodes, asked.max_nodes) = (asked.min_nodes.map(cap), asked.max_nodes.map(cap));
    }
    if shape.inherited.tasks {
        let left = shares.iter().map(|share| share.tasks.max(1)).fold(0, u32::saturating_add);
        asked.tasks = asked.tasks.map(|tasks| tasks.min(left));
    }
    if shape.inherited.gpus {
        cap_gres(job, &mut asked.gres_per_job);
    }
    (of_job, shape)
}

fn cap_gres(job: &Job<'_>, totals: &mut [Gres]) {
    for gres in totals {
        let shares = job.allocation.shares.iter().zip(&job.nodes).enumerate();
        let on_nodes = shares.map(|(at, (share, node))| Stock::new(*node, share, at, None).count(gres));
        gres.count = on_nodes.fold(0, u64::saturating_add).min(gres.count);
    }
}
