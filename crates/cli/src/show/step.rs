//! `scontrol show step`

use sluice_model::step::StepView;
use sluice_model::time::TimeLimit;

use super::{Record, Style};
use crate::format::{Value, job, step as text, timestamp};

pub fn step(view: &StepView, style: Style) -> String {
    let (step, asked, origin) = (&view.record, &view.resources, view.record.origin.as_ref());
    let mut record = Record::new(style);
    record.put("StepId", text::id(view)).put("UserId", view.uid).put("StartTime", timestamp(step.start));
    record.put("TimeLimit", step.time_limit.unwrap_or(TimeLimit::UNLIMITED));
    record.line().put("State", step.state).put("Partition", &view.partition).put("NodeList", &step.node_list);
    record.line().put("Nodes", step.allocated.nodes).put("CPUs", text::cpus(step)).put("Tasks", step.tasks);
    record.put("Name", &step.name).put("Network", Value::NULL);
    record.line().put("TRES", Value::from(text::held_tres(step)).or(Value::NULL));
    record.line().put("ResvPorts", Value::shown(&view.ports).or(Value::NULL));
    record.line().put("CPUFreqReq", "Default");
    record.put_some("Dist", step.distribution.map(|_| text::distribution(step)));
    let (host, pid) = origin.map_or((Value::NULL, 0), |origin| (Value::word(&origin.host), origin.pid));
    record.line().put("SrunHost:Pid", format_args!("{host}:{pid}"));
    record.line().put_any("CpusPerTres", job::cpus_per_tres(asked));
    record.line().put_any("MemPerTres", job::memory_per_tres(asked));
    record.line().put_any("TresBind", job::tres_binding(asked));
    record.line().put_any("TresPerStep", text::tres_per_step(view));
    record.line().put_any("TresPerNode", job::gres_request(&asked.gres_per_node));
    record.line().put_any("TresPerSocket", job::gres_request(&asked.gres_per_socket));
    record.line().put_any("TresPerTask", job::tres_per_task(asked));
    record.finish()
}
