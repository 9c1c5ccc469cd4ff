//! `scontrol show reservation`

use sluice_model::hostlist;
use sluice_model::reservation::{ReservationFlag, ReservationView};

use super::{Record, Style};
use crate::format::{Value, joined, reservation as text, timestamp};

pub fn reservation(view: &ReservationView, style: Style) -> String {
    let (mut record, own) = (Record::new(style), &view.reservation);
    let or_null = |text: String| Value::from(text).or(Value::NULL);
    let flag = |flag: &ReservationFlag| match own.purge_after {
        Some(time) if *flag == ReservationFlag::PurgeWhenIdle => format!("{flag}={time}"),
        _ => flag.to_string(),
    };
    record.put("ReservationName", &own.name).put("StartTime", timestamp(own.start));
    record.put("EndTime", timestamp(own.end)).put("Duration", text::duration(own));
    record.line().put("Nodes", or_null(hostlist::fold(&own.nodes))).put("NodeCnt", own.nodes.len());
    record.put("CoreCnt", view.core_count).put("Features", or_null(joined(&own.features)));
    record
        .put("PartitionName", or_null(joined(&own.partition)))
        .put("Flags", joined(own.flags.iter().map(flag)));
    for part in &own.parts {
        record.line().put("  NodeName", &part.node).put("CoreIDs", &part.cores);
    }
    record.line().put("TRES", or_null(text::tres(&view.tres)));
    record.line().put("AllowedPartitions", or_null(text::guests(&own.partitions)));
    record.put("QOS", or_null(text::guests(&own.qos)));
    record.line().put("Users", or_null(text::guests(&own.users))).put("Groups", or_null(text::groups(own)));
    record
        .put("Accounts", or_null(text::guests(&own.accounts)))
        .put("Licenses", or_null(text::licenses(own)));
    record.put("State", text::state(view)).put("BurstBuffer", Value::NULL);
    record.line().put("MaxStartDelay", or_null(joined(own.max_start_delay)));
    record.line().put_some("Comment", own.comment.as_ref());
    record.finish()
}
