//! A job's generic resources, gathered from its several options by name and type.

use sluice_model::gres::{GPU, Gres, GresFlag, GresPolicy, MAX_GPU_KINDS_PER_NODE, is_shared};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Resources;

/// The GPUs of one type that a job wants. If `per_job` is set, the others are zero.
#[derive(Debug, Default)]
pub struct GpuWant {
    /// `None` takes any.
    pub kind: Option<String>,
    pub per_node: u32,
    pub per_socket: u32,
    pub per_task: u32,
    pub per_job: u32,
}

/// Any resource but whole GPUs.
#[derive(Debug, Default)]
pub struct Want {
    pub name: String,
    pub kind: Option<String>,
    pub per_node: u64,
    pub per_task: u64,
}

/// Shards or MPS.
#[derive(Debug)]
pub struct SharedWant {
    pub want: Want,
    pub may_span_gpus: bool,
    pub one_task_per_gpu: bool,
    pub least_loaded: bool,
}

#[derive(Debug)]
pub struct Wants {
    /// Typed ones first, so that a want for any type takes what they leave.
    pub gpus: Vec<GpuWant>,
    pub shared: Option<SharedWant>,
    pub counted: Vec<Want>,
    /// enforce-binding
    pub bound: bool,
    pub topology_fit: bool,
}

impl Want {
    pub fn on_node(&self, tasks: u32) -> u64 {
        self.per_node.max(self.per_task.saturating_mul(tasks.into()))
    }
}

pub fn bad_gres(why: impl Into<String>) -> Rejection {
    RejectionKind::InvalidGres.because(why)
}

impl Wants {
    pub fn new(resources: &Resources, policy: &GresPolicy) -> Result<Self, Rejection> {
        let has = |flag| resources.gres_flags.contains(&flag);
        let (gpus, others) = (gpu_wants(resources)?, other_wants(resources, policy)?);
        let (mut shared, counted): (Vec<_>, _) = others.into_iter().partition(|want| is_shared(&want.name));
        if shared.len() + usize::from(!gpus.is_empty()) > 1 {
            return Err(bad_gres("a job may have whole GPUs, or shards of one type, or MPS of one type"));
        }
        if has(GresFlag::OneTaskPerSharing) && !policy.multiple_sharing {
            return Err(bad_gres("one-task-per-sharing needs SelectTypeParameters=MULTIPLE_SHARING_GRES_PJ"));
        }
        let apart = has(GresFlag::OneTaskPerSharing)
            || (policy.one_task_per_sharing && !has(GresFlag::MultipleTasksPerSharing));
        let shared = shared.pop().map(|want| SharedWant {
            may_span_gpus: policy.multiple_sharing,
            one_task_per_gpu: apart && policy.multiple_sharing && want.per_task > 0,
            least_loaded: policy.least_loaded_sharing,
            want,
        });
        let binds =
            has(GresFlag::EnforceBinding) || (policy.enforce_binding && !has(GresFlag::DisableBinding));
        let bound = binds && (!gpus.is_empty() || shared.is_some());
        Ok(Self {
            topology_fit: has(GresFlag::TopologyFit) && !gpus.is_empty(),
            gpus,
            shared,
            counted,
            bound,
        })
    }

    /// All but whole GPUs.
    pub fn others(&self) -> impl Iterator<Item = &Want> {
        self.shared.iter().map(|shared| &shared.want).chain(&self.counted)
    }

    /// For each resource asked for by the task: that count, and the count for each node or else zero.
    pub fn by_task(&self) -> impl Iterator<Item = (u64, u64)> {
        let gpus = self.gpus.iter().map(|want| (want.per_task.into(), want.per_node.into()));
        gpus.chain(self.others().map(|want| (want.per_task, want.per_node))).filter(|counts| counts.0 > 0)
    }
}

fn gpu_wants(resources: &Resources) -> Result<Vec<GpuWant>, Rejection> {
    type Field = fn(&mut GpuWant) -> &mut u32;
    let lists: [(&[Gres], Field); 4] = [
        (&resources.gres_per_node, |want| &mut want.per_node),
        (&resources.gres_per_socket, |want| &mut want.per_socket),
        (&resources.gres_per_task, |want| &mut want.per_task),
        (&resources.gres_per_job, |want| &mut want.per_job),
    ];
    let mut wants: Vec<GpuWant> = Vec::new();
    for (list, field) in lists {
        for gres in list.iter().filter(|gres| gres.count > 0 && gres.name == GPU) {
            let at = wants.iter().position(|want| want.kind == gres.kind).unwrap_or_else(|| {
                wants.push(GpuWant { kind: gres.kind.clone(), ..GpuWant::default() });
                wants.len() - 1
            });
            *field(&mut wants[at]) =
                gres.count.try_into().map_err(|_| bad_gres(format!("{gres} is too many")))?;
            if wants.len() > MAX_GPU_KINDS_PER_NODE {
                return Err(bad_gres(format!("a job may name at most {MAX_GPU_KINDS_PER_NODE} GPU types")));
            }
        }
    }
    wants.sort_by_key(|want| want.kind.is_none());
    Ok(wants)
}

fn other_wants(resources: &Resources, policy: &GresPolicy) -> Result<Vec<Want>, Rejection> {
    let is_other = |gres: &&Gres| gres.count > 0 && gres.name != GPU;
    if let Some(gres) = resources.gres_per_job.iter().chain(&resources.gres_per_socket).find(is_other) {
        return Err(bad_gres(format!("{} is counted for each node or task only", gres.name)));
    }
    type Field = fn(&mut Want) -> &mut u64;
    let lists: [(&[Gres], Field); 2] = [
        (&resources.gres_per_node, |want| &mut want.per_node),
        (&resources.gres_per_task, |want| &mut want.per_task),
    ];
    let mut wants: Vec<Want> = Vec::new();
    for (list, field) in lists {
        for Gres { name, kind, count } in list.iter().filter(is_other) {
            if !policy.names.contains(name) {
                return Err(bad_gres(format!("no node has the resource {name}")));
            }
            let at =
                wants.iter().position(|want| want.name == *name && want.kind == *kind).unwrap_or_else(|| {
                    wants.push(Want { name: name.clone(), kind: kind.clone(), ..Want::default() });
                    wants.len() - 1
                });
            *field(&mut wants[at]) = *count;
        }
    }
    wants.sort_by_key(|want| want.kind.is_none());
    Ok(wants)
}
