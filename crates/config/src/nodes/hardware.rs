//! A node's processors and memory, worked out from whichever of them its line gives.

use sluice_model::index_set::IndexSet;
use sluice_model::node::{Hardware, MAX_CPUS_PER_NODE};

use crate::fields::Fields;
use crate::values::{self, within};

/// The hardware, and the cores and megabytes that are kept from jobs.
pub(super) fn read(fields: &Fields) -> (Hardware, IndexSet, u64) {
    let hardware = Hardware {
        memory_mb: fields.value("RealMemory", values::megabytes),
        tmp_disk_mb: fields.value("TmpDisk", values::megabytes),
        ..processors(fields)
    };
    let reserved_memory = fields.value("MemSpecLimit", |text| match values::megabytes(text)? {
        reserved if reserved == 0 || reserved < hardware.memory_mb => Ok(reserved),
        _ => Err(format!("it leaves nothing of RealMemory={}", hardware.memory_mb)),
    });
    (hardware, reserved_cores(fields, &hardware), reserved_memory)
}

fn processors(fields: &Fields) -> Hardware {
    let count = || within(1..=MAX_CPUS_PER_NODE);
    let [boards, cores_per_socket, threads_per_core] =
        ["Boards", "CoresPerSocket", "ThreadsPerCore"].map(|key| fields.value(key, count()));
    let [cpus, sockets, sockets_per_board] =
        ["CPUs", "Sockets", "SocketsPerBoard"].map(|key| fields.given(key, count()));
    let sockets = match (sockets_per_board.map(|each| each * boards), sockets) {
        (Some(on_boards), Some(sockets)) if on_boards != sockets => {
            fields.warn("Sockets", "Sockets has no effect beside SocketsPerBoard");
            on_boards
        }
        (Some(sockets), _) | (None, Some(sockets)) => sockets,
        (None, None) => {
            let per_socket = cores_per_socket * threads_per_core;
            cpus.filter(|cpus| cpus % per_socket == 0).map_or(boards, |cpus| cpus / per_socket)
        }
    };
    let described = Hardware { sockets, cores_per_socket, threads_per_core, ..Hardware::default() };
    if described.cpus() > MAX_CPUS_PER_NODE {
        fields.error("NodeName", format!("a node has at most {MAX_CPUS_PER_NODE} CPUs"));
        return Hardware { sockets: 1, cores_per_socket: 1, threads_per_core: 1, ..described };
    }
    match cpus {
        None => described,
        Some(cpus) if cpus == described.cpus() => described,
        Some(cpus) if cpus == described.cores() => Hardware { threads_per_core: 1, ..described },
        Some(cpus) => {
            let shape = format!(
                "Sockets={sockets} CoresPerSocket={cores_per_socket} ThreadsPerCore={threads_per_core}"
            );
            fields.warn(
                "CPUs",
                format!("CPUs={cpus} does not fit {shape}: {} CPUs are used", described.cpus()),
            );
            described
        }
    }
}

fn reserved_cores(fields: &Fields, hardware: &Hardware) -> IndexSet {
    let Hardware { sockets, cores_per_socket, threads_per_core, .. } = *hardware;
    if fields.has("CoreSpecCount") && fields.has("CpuSpecList") {
        fields.error("CpuSpecList", "CpuSpecList cannot be combined with CoreSpecCount");
    }
    let listed = fields.given("CpuSpecList", |text| {
        let cpus: IndexSet = values::parsed(text)?;
        if cpus.last() >= Some(hardware.cpus()) {
            return Err(format!("the node's CPUs are numbered 0 to {}", hardware.cpus() - 1));
        }
        let cores: IndexSet = cpus.iter().map(|cpu| cpu / threads_per_core).collect();
        if cores.len() == hardware.cores() { Err("it leaves no core for jobs".into()) } else { Ok(cores) }
    });
    // As in Slurm: the last core of the last socket, then of the socket before, and so round.
    let from_the_end = |taken: u32| (sockets - taken % sockets) * cores_per_socket - 1 - taken / sockets;
    let count = fields.value("CoreSpecCount", within(0..=hardware.cores() - 1));
    listed.unwrap_or_else(|| (0..count).map(from_the_end).collect())
}
