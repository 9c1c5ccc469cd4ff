//! `--torch`: what `torch.distributed` needs in order to start without a launcher. The nodes set the ranks.

use anyhow::Result;
use sluice_model::gres::GPU;
use sluice_model::hostlist;
use sluice_model::interactive::RunningJob;
use sluice_model::resources::Resources;
use sluice_model::step::Permit;

use super::inherited::{drop_inherited, imply, is_typed};
use super::{shape, variables};
use crate::allocation::environment::{self, Environment};
use crate::allocation::resources::gpu_count;
use crate::options::Options;

pub const PORT_VARIABLE: &str = "MASTER_PORT";
const ADDRESS_VARIABLE: &str = "MASTER_ADDR";

/// Whether the task count is left for [`count_tasks`] to choose.
pub fn lacks_count(options: &Options) -> bool {
    let counts = ["ntasks", "ntasks-per-node", "ntasks-per-gpu", "gpus-per-task", "multi-prog", "nodefile"];
    options.has("torch") && options.last_of(&counts).is_none()
}

fn names_gpus(asked: &Resources) -> bool {
    asked.declines_gpus || asked.all_gres().any(|gres| gres.name == GPU && gres.count > 0)
}

/// How many GPUs to take on each node, if they came with the job's whole nodes and the step has not chosen its
/// own. A step has those only if it asks.
pub fn unasked_gpus(options: &Options, asked: &Resources, job: &RunningJob) -> Option<u64> {
    let has_chosen = options.has("gres") || names_gpus(asked) || names_gpus(&job.spec.resources);
    let fewest = job.allocation.shares.iter().map(|share| u64::from(share.gpus.len())).min();
    fewest.filter(|count| *count > 0 && !has_chosen)
}

/// Has a step inside `job` ask for its [`unasked_gpus`].
pub fn claim_gpus(options: &mut Options, job: &RunningJob) -> Result<()> {
    match unasked_gpus(options, &shape::asked(options, &mut Vec::new())?, job) {
        Some(count) => imply(options, &[&format!("--gpus-per-node={count}")]),
        None => Ok(()),
    }
}

/// One task for each GPU, if there are GPUs. `job` is the allocation that srun was run in.
pub fn count_tasks(options: &mut Options, job: Option<&RunningJob>) -> Result<()> {
    let asked = shape::asked(options, &mut Vec::new())?;
    let asks_for_gpus = gpu_count(&asked.gres_per_node) > 0 || gpu_count(&asked.gres_per_job) > 0;
    let shares = || job.iter().flat_map(|job| &job.allocation.shares);
    let inherits_gpus = !options.has("gres") && shares().any(|share| !share.gpus.is_empty());
    if !asked.gres_per_task.is_empty() || !(asks_for_gpus || inherits_gpus) {
        return Ok(());
    }
    // A job written for one launcher on each node holds that launcher's CPUs, which the tasks now share.
    let lacks_cpus = |each: u32| shares().any(|share| share.cpus < share.gpus.len().saturating_mul(each));
    if !is_typed(options, "cpus-per-task") && lacks_cpus(asked.cpus_per_task.unwrap_or(1)) {
        drop_inherited(options, &["cpus-per-task", "tres-per-task"]);
        if lacks_cpus(1) {
            imply(options, &["--overcommit"])?;
        }
    }
    imply(options, &["--ntasks-per-gpu=1"])
}

/// Keeps a new job from filling its first node with ranks for which that node has no GPUs.
pub fn spread_ranks(job: &mut Resources) {
    let (Some(tasks), Some(nodes @ 2..)) = (job.tasks, job.min_nodes) else { return };
    let follows_from_gpus = !job.gres_per_task.is_empty() && !job.gres_per_node.is_empty();
    if follows_from_gpus || job.tasks_per_node.or(job.tasks_per_gpu).is_some() {
        return;
    }
    if job.gres_per_task.is_empty() && gpu_count(&job.gres_per_job) == u64::from(tasks) {
        // A total of GPUs may fall unevenly, and the ranks must follow it.
        job.tasks_per_gpu = Some(1);
    } else {
        job.tasks_per_node = Some(tasks.div_ceil(nodes));
    }
}

/// A warning, if `LOCAL_RANK` will name GPUs that are not there.
pub fn crowding(permit: &Permit) -> Option<String> {
    let shares = permit.peers().map(|(_, share)| share);
    let crowded: Vec<_> = shares.filter(|it| (1..it.ranks.len()).contains(&it.share.gpus.len())).collect();
    let (ranks, gpus) = crowded.first().map(|it| (it.ranks.len(), it.share.gpus.len()))?;
    let nodes: Vec<_> = crowded.iter().map(|it| &it.share.node).collect();
    Some(format!(
        "--torch: more ranks than GPUs on {} ({ranks} for {gpus} on {}), so not every LOCAL_RANK names a GPU; \
         see --ntasks-per-node",
        hostlist::fold(&nodes),
        nodes[0]
    ))
}

/// Points the tasks at rank 0's node. An inherited address or port may be another step's, so only those that
/// `--export` names are kept. Says whether a port must still be found.
pub fn set_master(environment: &mut Environment, options: &Options, permit: &Permit) -> bool {
    let items = options.value("export").unwrap_or_default().split(',');
    let list: Vec<_> = items.filter(|item| !item.trim().eq_ignore_ascii_case("ALL")).collect();
    let mut named = environment::export(&list.join(","), environment::ours()).environment;
    let master = permit.peers().find(|(_, share)| share.ranks.contains(0));
    variables::set(environment, master.map(|(_, share)| (ADDRESS_VARIABLE, share.address.clone())));
    environment.remove(PORT_VARIABLE.as_bytes());
    environment.extend(
        [ADDRESS_VARIABLE, PORT_VARIABLE].iter().filter_map(|name| named.remove_entry(name.as_bytes())),
    );
    !environment.contains_key(PORT_VARIABLE.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::super::table::SYNTAX;
    use super::*;

    #[test]
    fn ranks_are_spread_unless_something_else_places_them() {
        let cases = [
            ("-N2 -n8 --gres=gpu:4 -c2", (Some(4), None)),
            ("-N2 -n7", (Some(4), None)),
            ("-N2 -n8 -G8", (None, Some(1))),
            ("-N2 -n8 --ntasks-per-node=6", (Some(6), None)),
            ("-n8 --gres=gpu:4", (None, None)),
        ];
        for (typed, expected) in cases {
            let mut job = shape::asked(&SYNTAX.parse(typed.split(' ')).unwrap(), &mut Vec::new()).unwrap();
            spread_ranks(&mut job);
            assert_eq!((job.tasks_per_node, job.tasks_per_gpu), expected, "{typed}");
        }
    }
}
