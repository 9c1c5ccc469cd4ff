//! Turns a job of a trace into what its user would have asked sbatch for.

use std::cmp::Reverse;
use std::collections::HashSet;

use sluice_config::Config;
use sluice_model::gres::Gres;
use sluice_model::partition::Partition;
use sluice_model::resources::{Memory, MemoryUnit, Resources, Sharing};
use sluice_model::spec::{JobSpec, Submission};
use sluice_model::time::TimeLimit;

use crate::site::{Site, has_memory};
use crate::tally::Tally;
use crate::trace::TraceJob;

pub struct Requests<'a> {
    site: &'a Site,
    has_memory: bool,
    /// One for each partition.
    offers: Vec<Offer<'a>>,
}

/// What a partition's nodes have.
struct Offer<'a> {
    partition: &'a Partition,
    /// The GPUs and CPUs of each node, largest first.
    nodes: Vec<(u32, u32)>,
    gpu_kinds: HashSet<String>,
}

impl<'a> Offer<'a> {
    fn new(partition: &'a Partition, config: &Config) -> Self {
        let (mut nodes, mut gpu_kinds) = (Vec::new(), HashSet::new());
        for node in partition.nodes.iter().filter_map(|name| config.node(name)) {
            let gpus = node.configured_gpus();
            nodes.push((gpus.len() as u32, node.hardware.cpus()));
            gpu_kinds.extend(gpus.into_iter().filter_map(|gpu| gpu.kind));
        }
        nodes.sort_by_key(|node| Reverse(*node));
        Self { partition, nodes, gpu_kinds }
    }

    /// `None` if all of them are too few.
    fn fewest_nodes(&self, gpus: u32, cpus: u32) -> Option<u32> {
        let mut left = (gpus, cpus);
        let last = self.nodes.iter().position(|node| {
            left = (left.0.saturating_sub(node.0), left.1.saturating_sub(node.1));
            left == (0, 0)
        });
        last.map(|last| last as u32 + 1)
    }
}

impl<'a> Requests<'a> {
    pub fn new(site: &'a Site) -> Self {
        let config = &site.config;
        let mut offers: Vec<_> = config.partitions.iter().map(|own| Offer::new(own, config)).collect();
        offers.sort_by_key(|offer| !offer.partition.is_default);
        Self { site, has_memory: has_memory(config), offers }
    }

    pub fn submission(&self, job: &TraceJob, account: &str, remarks: &mut Tally) -> Submission {
        let mut remark = |text: &str| remarks.add(text, &job.id);
        let is_known = |name: &&str| self.offers.iter().any(|offer| offer.partition.name == *name);
        let named = job.partition.iter().flat_map(|names| names.split(','));
        let partitions: Vec<String> = named.filter(is_known).map(Into::into).collect();
        if job.partition.is_some() && partitions.is_empty() {
            remark("the configuration lacks its partition, so it went to the default one");
        }
        let offer = self.offers.iter().find(|offer| Some(&offer.partition.name) == partitions.first());
        let offer = offer.unwrap_or(&self.offers[0]);
        let qos = job.qos.clone().filter(|_| self.site.has_dump);
        if qos.is_none() && job.qos.as_ref().is_some_and(|name| !name.eq_ignore_ascii_case("normal")) {
            remark("there is no QOS but normal without --accounts");
        }
        let resources =
            Resources { memory: self.memory(job, offer, &mut remark), ..shape(job, offer, &mut remark) };
        let minutes = job.limit.map(|limit| limit.as_millis().div_ceil(60_000) as u32);
        let spec = JobSpec {
            name: "replayed".into(),
            work_dir: "/".into(),
            submit_host: offer.partition.alloc_nodes.first().map(Into::into).unwrap_or_default(),
            partitions,
            account: Some(account.into()),
            qos: qos.map(Into::into),
            resources: resources.into(),
            time_limit: minutes.map(TimeLimit),
            ..JobSpec::default()
        };
        Submission { spec, ..Submission::default() }
    }

    fn memory(&self, job: &TraceJob, offer: &Offer<'_>, remark: &mut impl FnMut(&str)) -> Option<Memory> {
        if job.memory.is_some() {
            if self.has_memory {
                return job.memory;
            }
            remark("its memory does not count, since no node has RealMemory");
        }
        let (jobs, partition) = (&self.site.config.jobs, offer.partition);
        let per_gpu = partition.default_memory_per_gpu_mb.or(jobs.default_memory_per_gpu_mb);
        let has_default =
            partition.default_memory.or(jobs.default_memory).is_some() || job.gpus.and(per_gpu).is_some();
        // With no default a job would get all of a node's memory, which the trace gives no cause to think.
        (!has_default || !self.has_memory).then_some(Memory { megabytes: 1, per: MemoryUnit::Node })
    }
}

/// Nodes alone are taken whole, CPUs alone lie anywhere, and GPUs lie on as few nodes as can hold them.
fn shape(job: &TraceJob, offer: &Offer<'_>, remark: &mut impl FnMut(&str)) -> Resources {
    let nodes = job.nodes.or_else(|| offer.fewest_nodes(job.gpus?, job.cpus.unwrap_or(0)));
    let mut resources = Resources {
        min_nodes: nodes,
        max_nodes: nodes,
        tasks: job.cpus.map(|cpus| cpus.max(nodes.unwrap_or(1))),
        // Or `DefCpuPerGPU` would add to the CPUs that the trace gives.
        cpus_per_task: job.cpus.map(|_| 1),
        ..Resources::default()
    };
    let Some(gpus) = job.gpus else {
        resources.sharing = if job.cpus.is_none() { Sharing::Exclusive } else { Sharing::Default };
        return resources;
    };
    let kind = job.gpu_kind.as_deref().filter(|kind| offer.gpu_kinds.contains(*kind));
    if kind.is_none() && job.gpu_kind.is_some() {
        remark("its partition lacks its type of GPU, so it took any");
    }
    let holds_evenly = |count: &u32| {
        gpus % count == 0 && offer.nodes.get(*count as usize - 1).is_some_and(|last| last.0 >= gpus / count)
    };
    match nodes.filter(holds_evenly) {
        Some(count) => resources.gres_per_node = vec![Gres::gpus(kind, (gpus / count).into())],
        None => resources.gres_per_job = vec![Gres::gpus(kind, gpus.into())],
    }
    resources
}
