//! Why a job waits.

use sluice_model::explanation;

use crate::{pb, wire_message};

wire_message!(explanation::Explanation <=> pb::Explanation {
    job, causes, expected_start, remedies, is_complete,
});
wire_message!(explanation::Cause <=> pb::Cause {
    reason, partition, text, numbers, until, nodes, jobs_ahead, first_ahead,
});
wire_message!(explanation::NodeGroup <=> pb::NodeGroup { condition, count, names });
wire_message!(explanation::JobAhead <=> pb::JobAhead { id, user, priority, nodes, expected_start });
wire_message!(explanation::Remedy <=> pb::Remedy { change, command, preempts });
