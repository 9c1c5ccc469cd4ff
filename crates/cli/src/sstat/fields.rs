//! Every field that `--format` can name.

use sluice_model::accounting::StepRecord;
use sluice_model::statistics::TaskStatistics;

use self::Value::{Absent, Held, Id, List, Nodes, One, Pids, Tasks};
use crate::format::units::Units;
use crate::format::usage::Measure::{self, Cpu, DiskRead, DiskWrite, Memory, Pages, VirtualMemory};
use crate::format::usage::Summary::{
    self, Average, Least, LeastNode, LeastTask, Most, MostNode, MostTask, Total,
};
use crate::format::usage::{INWARD, OUTWARD, StepUsage};
use crate::format::{self, Align};

pub const DEFAULT: &str = "JobID,AllocTRES,MaxVMSize,MaxVMSizeNode,MaxVMSizeTask,AveVMSize,MaxRSS,MaxRSSNode,
    MaxRSSTask,AveRSS,MaxPages,MaxPagesNode,MaxPagesTask,AvePages,MinCPU,MinCPUNode,
    MinCPUTask,AveCPU,NTasks,AveCPUFreq,ReqCPUFreqMin,ReqCPUFreqMax,ReqCPUFreqGov,
    ConsumedEnergy,MaxDiskRead,MaxDiskReadNode,MaxDiskReadTask,AveDiskRead,MaxDiskWrite,
    MaxDiskWriteNode,MaxDiskWriteTask,AveDiskWrite,TRESUsageInAve,TRESUsageInMax,
    TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,
    TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,
    TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";
pub const WITH_PIDS: &str = "JobID,Nodelist,Pids";

/// A step, or its part of one node.
pub struct Line<'a> {
    pub id: &'a str,
    pub step: &'a StepRecord,
    pub nodes: &'a str,
    pub statistics: TaskStatistics,
    pub pids: Vec<u32>,
    pub units: Units,
}

pub struct Field {
    pub name: &'static str,
    pub width: usize,
    value: Value,
}

#[derive(Clone, Copy)]
enum Value {
    Id,
    Held,
    Nodes,
    Tasks,
    Pids,
    One(Measure, Summary),
    List(&'static [(&'static str, Measure)], Summary),
    /// Sluice does not gather it. The text is what Slurm shows when it does not either.
    Absent(&'static str),
}

impl Field {
    pub fn align(&self) -> Align {
        if matches!(self.value, Id) { Align::Left } else { Align::Right }
    }

    pub fn text(&self, line: &Line<'_>) -> String {
        let usage =
            StepUsage { statistics: line.statistics, node_list: &line.step.node_list, units: line.units };
        match self.value {
            Id => line.id.into(),
            Held => format::step::held_tres(line.step),
            Nodes => line.nodes.into(),
            Tasks if line.statistics.tasks == 0 => line.step.tasks.to_string(),
            Tasks => line.statistics.tasks.to_string(),
            Pids => format::joined(line.pids.iter().map(u32::to_string)),
            // Unlike sacct, sstat counts what was read and written in bytes.
            One(measure @ (DiskRead | DiskWrite), summary) => {
                StepUsage { units: Units::Fixed(0), ..usage }.one(measure, summary).unwrap_or_default()
            }
            One(measure, summary) => usage.one(measure, summary).unwrap_or_default(),
            List(measures, summary) => usage.list(measures, summary),
            Absent(text) => text.into(),
        }
    }
}

/// In Slurm's order, which decides what an abbreviation means.
pub const FIELDS: &[Field] = &[
    Field { name: "AllocTRES", width: 10, value: Held },
    Field { name: "AveCPU", width: 10, value: One(Cpu, Average) },
    Field { name: "AveCPUFreq", width: 10, value: Absent("") },
    Field { name: "AveDiskRead", width: 12, value: One(DiskRead, Average) },
    Field { name: "AveDiskWrite", width: 12, value: One(DiskWrite, Average) },
    Field { name: "AvePages", width: 10, value: One(Pages, Average) },
    Field { name: "AveRSS", width: 10, value: One(Memory, Average) },
    Field { name: "AveVMSize", width: 10, value: One(VirtualMemory, Average) },
    Field { name: "ConsumedEnergy", width: 14, value: Absent("0") },
    Field { name: "ConsumedEnergyRaw", width: 17, value: Absent("0") },
    Field { name: "JobID", width: 12, value: Id },
    Field { name: "MaxDiskRead", width: 12, value: One(DiskRead, Most) },
    Field { name: "MaxDiskReadNode", width: 15, value: One(DiskRead, MostNode) },
    Field { name: "MaxDiskReadTask", width: 15, value: One(DiskRead, MostTask) },
    Field { name: "MaxDiskWrite", width: 12, value: One(DiskWrite, Most) },
    Field { name: "MaxDiskWriteNode", width: 16, value: One(DiskWrite, MostNode) },
    Field { name: "MaxDiskWriteTask", width: 16, value: One(DiskWrite, MostTask) },
    Field { name: "MaxPages", width: 8, value: One(Pages, Most) },
    Field { name: "MaxPagesNode", width: 12, value: One(Pages, MostNode) },
    Field { name: "MaxPagesTask", width: 14, value: One(Pages, MostTask) },
    Field { name: "MaxRSS", width: 10, value: One(Memory, Most) },
    Field { name: "MaxRSSNode", width: 10, value: One(Memory, MostNode) },
    Field { name: "MaxRSSTask", width: 10, value: One(Memory, MostTask) },
    Field { name: "MaxVMSize", width: 10, value: One(VirtualMemory, Most) },
    Field { name: "MaxVMSizeNode", width: 14, value: One(VirtualMemory, MostNode) },
    Field { name: "MaxVMSizeTask", width: 14, value: One(VirtualMemory, MostTask) },
    Field { name: "MinCPU", width: 10, value: One(Cpu, Least) },
    Field { name: "MinCPUNode", width: 10, value: One(Cpu, LeastNode) },
    Field { name: "MinCPUTask", width: 10, value: One(Cpu, LeastTask) },
    Field { name: "Nodelist", width: 20, value: Nodes },
    Field { name: "NTasks", width: 8, value: Tasks },
    Field { name: "Pids", width: 20, value: Pids },
    Field { name: "ReqCPUFreq", width: 10, value: Absent("Unknown") },
    Field { name: "ReqCPUFreqMin", width: 13, value: Absent("Unknown") },
    Field { name: "ReqCPUFreqMax", width: 13, value: Absent("Unknown") },
    Field { name: "ReqCPUFreqGov", width: 13, value: Absent("Unknown") },
    Field { name: "SLUID", width: 14, value: Absent("") },
    Field { name: "TRESUsageInAve", width: 14, value: List(INWARD, Average) },
    Field { name: "TRESUsageInMax", width: 14, value: List(INWARD, Most) },
    Field { name: "TRESUsageInMaxNode", width: 18, value: List(INWARD, MostNode) },
    Field { name: "TRESUsageInMaxTask", width: 18, value: List(INWARD, MostTask) },
    Field { name: "TRESUsageInMin", width: 14, value: List(INWARD, Least) },
    Field { name: "TRESUsageInMinNode", width: 18, value: List(INWARD, LeastNode) },
    Field { name: "TRESUsageInMinTask", width: 18, value: List(INWARD, LeastTask) },
    Field { name: "TRESUsageInTot", width: 14, value: List(INWARD, Total) },
    Field { name: "TRESUsageOutAve", width: 15, value: List(OUTWARD, Average) },
    Field { name: "TRESUsageOutMax", width: 15, value: List(OUTWARD, Most) },
    Field { name: "TRESUsageOutMaxNode", width: 19, value: List(OUTWARD, MostNode) },
    Field { name: "TRESUsageOutMaxTask", width: 19, value: List(OUTWARD, MostTask) },
    Field { name: "TRESUsageOutMin", width: 15, value: List(OUTWARD, Least) },
    Field { name: "TRESUsageOutMinNode", width: 19, value: List(OUTWARD, LeastNode) },
    Field { name: "TRESUsageOutMinTask", width: 19, value: List(OUTWARD, LeastTask) },
    Field { name: "TRESUsageOutTot", width: 15, value: List(OUTWARD, Total) },
];
