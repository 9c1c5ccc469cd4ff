//! The records of `scontrol show`. Each function returns a whole record, with the newline or blank
//! line that ends it.

use sluice_model::view::{ConfigView, JobView, NodeView, PartitionView};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    /// `--oneliner`
    pub one_line: bool,
    /// `--details`
    pub details: bool,
}

/// The job must have been asked for with its detail.
pub fn job(job: &JobView, _style: Style) -> String {
    format!("JobId={}\n", job.id)
}

/// `partitions` are all of the cluster's.
pub fn node(node: &NodeView, _partitions: &[PartitionView], _style: Style) -> String {
    format!("NodeName={}\n", node.spec.name)
}

pub fn partition(view: &PartitionView, _style: Style) -> String {
    format!("PartitionName={}\n", view.partition.name)
}

pub fn config(config: &ConfigView) -> String {
    format!("Configuration data as of {}\n", crate::format::timestamp(config.loaded))
}
