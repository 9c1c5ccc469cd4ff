//! The controller's counters.

use sluice_model::diagnostics;

use crate::{pb, wire_message};

wire_message!(diagnostics::Series <=> pb::Series { last, most, total });
wire_message!(diagnostics::Cycles <=> pb::Cycles {
    count, last_at, microseconds, depth, queue_length, cut_short,
});
wire_message!(diagnostics::JobCounts <=> pb::JobCounts {
    submitted, started, completed, cancelled, failed, backfilled, backfilled_components,
});
wire_message!(diagnostics::CallCount <=> pb::CallCount { count, microseconds });
wire_message!(diagnostics::CallsOfKind <=> pb::CallsOfKind { name, id, calls });
wire_message!(diagnostics::CallsOfUser <=> pb::CallsOfUser { uid, calls });
wire_message!(diagnostics::Diagnostics <=> pb::Diagnostics {
    now, since, calls_in_progress, queued_messages, undelivered_commits, pending_jobs, running_jobs, jobs,
    backfilled_since_boot, scheduling, planning, clock_microseconds, by_kind, by_user,
});
