//! Which limit or licence holds a waiting job, as readers are told.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_model::accounts::Charge;
use sluice_model::ids::{JobId, Uid};
use sluice_model::resources::Resources;
use sluice_model::time::TimeLimit;

use super::refusal::LimitRefusal;
use super::verdict::{Gauge, Request};
use crate::cluster::PartitionIndex;
use crate::demand::Size;
use crate::outlook::{Outlook, Wait};
use crate::priority::Standing;
use crate::queue::{ShapeKey, least_limit};
use crate::timeline::span;

/// The refusals that only a pass can find, since they depend on where a job would go.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    /// Each holds the jobs with that time limit or a longer one.
    pub classes: HashMap<(ShapeKey, Uid, Charge), (TimeLimit, LimitRefusal)>,
    pub components: HashMap<JobId, LimitRefusal>,
}

impl Outlook {
    pub fn gauge(&self) -> Gauge<'_> {
        Gauge { ledger: &self.ledger, usage: &self.usage, now: self.as_of }
    }

    pub(crate) fn hold(
        &self,
        job: &Standing,
        resources: &Arc<Resources>,
        size: &Size,
        partition: PartitionIndex,
    ) -> Option<Wait<'static>> {
        let refusal =
            self.ledger.rules.are_in_force().then(|| self.refusal(job, resources, size, partition)).flatten();
        let shortage = || {
            let span = span(self.as_of, least_limit(job, partition, &self.priorities));
            self.ledger.free_licenses(resources, &span).err().map(Wait::Licenses)
        };
        refusal
            .map(Wait::Limit)
            .or_else(|| self.ledger.below_threshold(job.charge).map(Wait::UsageThreshold))
            .or_else(shortage)
    }

    fn refusal(
        &self,
        job: &Standing,
        resources: &Arc<Resources>,
        size: &Size,
        partition: PartitionIndex,
    ) -> Option<LimitRefusal> {
        let rules = &self.ledger.rules;
        let subject = rules.subject(job.user, job.charge, &self.priorities.partitions[partition].name);
        // As in Slurm, `--time-min` does not get a job under `MaxWall`.
        let limit =
            Some(self.priorities.limit(job, partition)).filter(|full| rules.is_too_long(&subject, *full));
        let limit = limit.unwrap_or_else(|| least_limit(job, partition, &self.priorities));
        let found = || {
            let classes = Some(&self.findings.classes).filter(|classes| !classes.is_empty());
            let of_class =
                classes.and_then(|all| all.get(&((resources.clone(), partition), job.user, job.charge)));
            let of_class = of_class.filter(|(seen, _)| limit >= *seen).map(|(_, refusal)| refusal);
            of_class.or_else(|| self.findings.components.get(&job.job)).cloned()
        };
        self.gauge().refusal(&Request { subject, tres: &size.tres, limit, nodes: None }).or_else(found)
    }
}
