//! `--mem-bind`: the NUMA nodes that a task's memory comes from.

use std::io;

use sluice_model::binding::{MemoryBind, MemoryBindKind, mask_text};
use sluice_model::index_set::IndexSet;

use super::numa::Domains;
use super::{Described, comma_list, entry};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MemoryPolicy {
    mode: libc::c_int,
    mask: Vec<libc::c_ulong>,
}

impl MemoryPolicy {
    /// Of several nodes that are preferred, the kernel takes the first.
    fn new(nodes: &IndexSet, prefer: bool) -> Self {
        const BITS: u32 = libc::c_ulong::BITS;
        let mut mask = vec![0; (nodes.last().unwrap_or(0) / BITS + 1) as usize];
        nodes.iter().for_each(|node| mask[(node / BITS) as usize] |= 1 << (node % BITS));
        Self { mode: if prefer { libc::MPOL_PREFERRED } else { libc::MPOL_BIND }, mask }
    }

    /// Sets it for the calling thread and what that executes. It allocates nothing, so may follow a fork.
    pub fn apply(&self) -> io::Result<()> {
        let bits = self.mask.len() * libc::c_ulong::BITS as usize + 1;
        // SAFETY: the kernel reads one bit fewer than `bits` from the mask, which has that many.
        let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, self.mode, self.mask.as_ptr(), bits) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

pub(super) fn described(bind: &MemoryBind) -> Option<Described> {
    let is_mask = bind.kind == Some(MemoryBindKind::Mask);
    (*bind != MemoryBind::default()).then(|| Described {
        verbose: bind.verbose,
        prefer: bind.prefer,
        kind: bind.kind.map_or("", MemoryBindKind::name),
        list: comma_list(
            bind.list.iter().map(|set| if is_mask { mask_text(set, 0) } else { set.to_string() }),
        ),
    })
}

/// The policy of the task that runs on `cpus`, and what `verbose` says of it.
pub(super) fn bind(
    bind: &MemoryBind,
    local: usize,
    cpus: Option<&IndexSet>,
    who: &str,
) -> Result<(Option<MemoryPolicy>, Option<String>), String> {
    if bind.kind.is_none() && !bind.verbose {
        return Ok((None, None));
    }
    let domains = Domains::read();
    let (label, nodes) = match bind.kind {
        None => ("NULL", None),
        Some(MemoryBindKind::None) => ("NONE", None),
        Some(MemoryBindKind::Rank) => ("RANK", Some(domains.in_turn(local))),
        Some(MemoryBindKind::Local) => {
            ("LOC", Some(cpus.map_or_else(|| domains.all(), |cpus| domains.around(cpus))))
        }
        Some(MemoryBindKind::Map) => ("MAP", Some(entry(&bind.list, local))),
        Some(MemoryBindKind::Mask) => ("MASK", Some(entry(&bind.list, local))),
    };
    // Without NUMA all memory is equally near.
    let nodes = nodes.filter(|_| !domains.0.is_empty());
    if let Some(nodes) =
        nodes.as_ref().filter(|nodes| nodes.is_empty() || !nodes.difference(&domains.all()).is_empty())
    {
        return Err(format!("--mem-bind names NUMA nodes [{nodes}], and this node has [{}]", domains.all()));
    }
    let line = bind.verbose.then(|| {
        let mask = mask_text(nodes.as_ref().unwrap_or(&domains.all()), 0).to_lowercase();
        let (mode, set) =
            (if bind.prefer { " PREFER " } else { "=" }, if nodes.is_some() { " set" } else { "" });
        format!("mem-bind{mode}{label} - {who}: mask {mask}{set}")
    });
    Ok((nodes.map(|nodes| MemoryPolicy::new(&nodes, bind.prefer)), line))
}
