//! The keys and words of preemption.

use super::reasons::FEWEST_VICTIMS;
use super::{Key, extension, honoured, not_needed, unsupported};

pub const TYPES: &[Key] =
    &[honoured("preempt/none"), honoured("preempt/partition_prio"), honoured("preempt/qos")];

pub const PARAMETERS: &[Key] = &[
    honoured("min_exempt_priority"),
    honoured("reclaim_licenses"),
    not_needed("reorder_count", FEWEST_VICTIMS),
    honoured("send_user_signal"),
    not_needed("strict_order", FEWEST_VICTIMS),
    unsupported("suspend_grace_time", "a job is stopped at once, without SIGTSTP"),
    honoured("youngest_first"),
];

pub const GANG_SCHED_TYPE: Key =
    extension("GangSchedType", "without a `PreemptType`: `preempt/partition_prio` and `PreemptMode=REQUEUE`")
        .one_of(&[extension("preempt", "the only value")])
        .hidden();

pub const SEND_USER_SIGNAL: Key = extension(
    "send_user_signal",
    "sets `PreemptParameters=send_user_signal`, and names the signal for victims without `--signal`",
)
.hidden();
