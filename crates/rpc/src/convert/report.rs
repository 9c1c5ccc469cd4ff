//! Usage summed over a period.

use sluice_model::report;

use crate::{pb, wire_message};

wire_message!(report::CapacityRecord <=> pb::CapacityRecord { at, configured, down, planned_down, rents });
wire_message!(report::Rent <=> pb::Rent { price_millionths, amount });
wire_message!(report::UsageQuery <=> pb::UsageQuery {
    clusters, from, until, filter, groups, by_qos, by_wckey, by_cpus, with_waiting,
});
wire_message!(report::UsageKey <=> pb::UsageKey { cluster, uid, user, account, qos, wckey, cpus });
wire_message!(report::UsageRow <=> pb::UsageRow { key, jobs, used });
wire_message!(report::ClusterUsage <=> pb::ClusterUsage {
    cluster, size, reported, down, planned_down, planned, overcommitted, rents,
});
wire_message!(report::UsagePage <=> pb::UsagePage { rows, clusters });
