//! Resources that are not GPUs: how many of each type, and which devices if they have any.

use sluice_model::allocation::NodeShare;
use sluice_model::gres::{Gres, GresRule, Portion, is_of_kind};

use crate::demand::Want;
use crate::node::Node;
use crate::offer::Vacancy;

/// Adds what `tasks` tasks want to their share, or with the whole node all that is not kept back.
pub fn add(
    share: &mut NodeShare,
    node: &Node,
    vacancy: &Vacancy,
    wants: &[Want],
    tasks: u32,
    whole_node: bool,
) -> Option<()> {
    let pools = &node.setup.counted;
    let is = |name: &str, flag: fn(&GresRule) -> bool| node.rule(name).is_some_and(flag);
    let mut taken = vec![0; pools.len()];
    for want in wants {
        let mut missing = want.on_node(tasks);
        // As in Slurm, a mere count is all of one type.
        let may_split = is(&want.name, |rule| rule.has_devices);
        for (at, pool) in pools.iter().enumerate() {
            let left = vacancy.counted[at] - taken[at];
            if pool.name == want.name && is_of_kind(&want.kind, &pool.kind) && (may_split || left >= missing)
            {
                let count = missing.min(left);
                (taken[at], missing) = (taken[at] + count, missing - count);
            }
        }
        if missing > 0 {
            return None;
        }
    }
    for (at, pool) in pools.iter().enumerate() {
        let takes_all = whole_node && !is(&pool.name, |rule| rule.explicit);
        let count = if takes_all { vacancy.counted[at] } else { taken[at] };
        if count == 0 {
            continue;
        }
        let count = if is(&pool.name, |rule| rule.no_consume) { 0 } else { count };
        share.gres.push(Gres { count, ..pool.clone() });
        if is(&pool.name, |rule| rule.has_devices) {
            let first: u64 =
                pools[..at].iter().filter(|other| other.name == pool.name).map(|other| other.count).sum();
            let devices = (first..first + pool.count).map(|device| Portion {
                name: pool.name.clone(),
                device: device as u32,
                count: 1,
            });
            let free: Vec<_> = devices
                .filter(|device| !vacancy.taken_devices.contains(device))
                .take(count as usize)
                .collect();
            if free.len() as u64 != count {
                return None;
            }
            share.portions.extend(free);
        }
    }
    Some(())
}
