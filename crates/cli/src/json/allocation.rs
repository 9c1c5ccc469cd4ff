//! A job's `job_resources`: what it holds of each node, down to the core.

use serde::Serialize;
use sluice_model::allocation::NodeShare;
use sluice_model::node::Hardware;
use sluice_model::resources::Sharing;
use sluice_model::view::JobDetail;

use super::JobScene;
use super::value::{List, Number};

pub fn resources(detail: &JobDetail, scene: &JobScene<'_>) -> impl Serialize {
    let (shares, asked) = (&detail.allocation.shares, &detail.spec.resources);
    // A node that has since left the configuration has no sockets to show.
    let hardware = |share: &NodeShare| scene.hardware.get(share.node.as_str()).copied().unwrap_or_default();
    object! {
        select_type: &scene.select_type,
        nodes: object! {
            count: shares.len(),
            select_type: ["ONE_ROW"],
            list: detail.allocation.node_list(),
            whole: detail.whole_nodes || asked.sharing == Sharing::ExclusiveUser,
            allocation: List(shares.iter().enumerate().map(move |(index, share)| node(index, share, hardware(share)))),
        },
        cpus: detail.allocated.cpus,
        threads_per_core: Number::or_unset(asked.threads_per_core),
    }
}

fn node(index: usize, share: &NodeShare, hardware: Hardware) -> impl Serialize {
    let width = hardware.cores_per_socket;
    let core = move |socket: u32, index: u32| {
        let is_held = share.cores.contains(socket.saturating_mul(width).saturating_add(index));
        object! { index: index, status: [if is_held { "ALLOCATED" } else { "UNALLOCATED" }] }
    };
    let socket = move |socket| object! { index: socket, cores: List((0..width).map(move |index| core(socket, index))) };
    object! {
        index: index,
        name: &share.node,
        cpus: object! { count: share.cpus, used: 0 },
        memory: object! { used: 0, allocated: share.memory_mb },
        sockets: List((0..hardware.sockets).map(socket)),
    }
}
