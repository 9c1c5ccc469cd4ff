//! Distribution, binding and the statistics of tasks.

use sluice_model::{binding, distribution, statistics};

use crate::{pb, wire_enum, wire_message};

wire_enum!(binding::CpuBindKind <=> pb::CpuBindKind {
    None, Rank, Threads, Cores, Sockets, Domains, MapCpus, MaskCpus, RankDomains, MapDomains, MaskDomains,
});
wire_message!(binding::CpuBind <=> pb::CpuBind { kind, list, verbose });
wire_enum!(binding::GpuBindKind <=> pb::GpuBindKind { None, Closest, Map, Mask, PerTask, Single });
wire_message!(binding::GpuBind <=> pb::GpuBind { kind, count, list, verbose });
wire_enum!(binding::MemoryBindKind <=> pb::MemoryBindKind { None, Rank, Local, Map, Mask });
wire_message!(binding::MemoryBind <=> pb::MemoryBind { kind, list, prefer, verbose });

wire_enum!(distribution::NodeOrder <=> pb::NodeOrder { Block, Cyclic, Plane, Arbitrary });
wire_enum!(distribution::CpuOrder <=> pb::CpuOrder { Block, Cyclic, FullyCyclic });
wire_message!(distribution::Distribution <=> pb::Distribution { nodes, plane_size, sockets, cores, pack });

wire_message!(statistics::Extreme <=> pb::Extreme { value, rank, node });
wire_message!(statistics::Spread <=> pb::Spread { total, most, least });
wire_message!(statistics::TaskStatistics <=> pb::TaskStatistics {
    tasks, cpu_us, resident_bytes, virtual_bytes, major_faults, read_bytes, written_bytes,
});
