//! A cluster to replay a trace on.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use sluice_config::{Config, Loaded};
use sluice_model::accounts::Registry;
use sluice_model::ids::JobId;
use sluice_model::time::TimeLimit;

use crate::accounts;
use crate::trace::TraceJob;

pub struct Site {
    /// What the report calls it.
    pub name: String,
    pub config: Arc<Config>,
    /// Before the trace's users are added.
    pub registry: Registry,
    /// Whether the registry comes from `--accounts`.
    pub has_dump: bool,
}

impl Site {
    pub fn load(given: &Path, dump: Option<&Path>) -> Result<Self> {
        let file = if given.is_dir() { given.join("slurm.conf") } else { given.into() };
        let Loaded { mut config, warnings } = Config::load_without_daemons(&file)
            .map_err(|problems| anyhow!("{} cannot be used:\n{problems}", file.display()))?;
        for warning in warnings {
            let _ = writeln!(io::stderr(), "{warning}");
        }
        if config.nodes.is_empty() || config.partitions.is_empty() {
            bail!("{} needs a NodeName line and a PartitionName line", file.display());
        }
        adapt(&mut config);
        config.accounting.enabled |= dump.is_some();
        let registry = accounts::load(&config, dump)?;
        Ok(Self {
            name: given.display().to_string(),
            config: config.into(),
            registry,
            has_dump: dump.is_some(),
        })
    }

    /// If no job can have a limit, every planned start is beyond any window, and nothing is kept free for
    /// it. Making no plans then changes no start, and is many times faster.
    pub fn config_for(&self, jobs: &[TraceJob]) -> Arc<Config> {
        let (config, registry) = (&self.config, &self.registry);
        let limits = registry.qos.iter().map(|qos| &qos.limits);
        let mut limits = limits.chain(registry.associations.iter().map(|association| &association.limits));
        let has_no_ends = jobs.iter().all(|job| job.limit.is_none())
            && config.partitions.iter().all(|partition| partition.default_limit() == TimeLimit::UNLIMITED)
            && limits.all(|limits| limits.entries.is_empty())
            && config.preemption.by.is_none()
            && !config.scheduling.learns_run_times;
        let mut config = config.clone();
        if has_no_ends {
            Arc::make_mut(&mut config).scheduling.backfill_depth = 0;
        }
        config
    }
}

/// Sets aside what protects a real controller, and is no part of a policy.
fn adapt(config: &mut Config) {
    let jobs = &mut config.jobs;
    // Users who found the queue full would have tried again.
    (jobs.max_count, jobs.first_id, jobs.max_id) = (u32::MAX, JobId(1), JobId(u32::MAX / 2));
    jobs.keep_ended = Some(Duration::ZERO);
    config.scheduling.memory_is_consumed &= has_memory(config);
    if !config.partitions.iter().any(|partition| partition.is_default) {
        config.partitions[0].is_default = true;
    }
}

/// Without `RealMemory` a node has one megabyte.
pub fn has_memory(config: &Config) -> bool {
    config.nodes.iter().any(|node| node.hardware.memory_mb > 1)
}
