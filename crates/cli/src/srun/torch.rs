//! `--torch`: what `torch.distributed` needs in order to start without a launcher. The nodes set the ranks.

use anyhow::Result;
use sluice_model::interactive::RunningJob;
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
