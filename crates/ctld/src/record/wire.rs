//! The records' stored form.

use bytes::Bytes;
use sluice_rpc::{FromWire, ToWire, WireError, pb, wire_enum, wire_message, wire_oneof};

use super::{
    Answer, ArrayRecord, BlobId, Cleanup, Ending, Header, Hold, JobRecord, LiveStep, MissedSignal,
    NodeRecord, Outage, Power, PowerRequest, Receipt, Run, StepStop,
};

impl ToWire<Bytes> for BlobId {
    fn to_wire(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }
}

impl FromWire<Bytes> for BlobId {
    fn from_wire(wire: Bytes) -> Result<Self, WireError> {
        wire.as_ref().try_into().map(Self).map_err(|_| WireError("a hash has the wrong length".into()))
    }
}

wire_enum!(Hold <=> pb::Hold { User, Administrator, Requeued, SpecialExit, LaunchFailed, TooManyFailures, ReservationDeleted });
wire_message!(MissedSignal <=> pb::MissedSignal { order, nodes });
wire_message!(Run <=> pb::Run {
    partition, start, limit, priority, memory, exclusive_user, allocation, nodes, allocated,
    in_controller_prolog, in_prolog, suspended_at, suspended_ms, was_warned, time_mails_sent, missed_signals,
    prolog_due, next_step, derived_exit, earlier_sizes, had_interactive_step,
    cutoff, eviction, awaits_turn,
    gpu_worth, idle_warned_at, restart_notice, awaits_nodes,
});
wire_message!(Ending <=> pb::Ending { state, reason, exit, at, cancelled_by, failed_node });
wire_message!(Cleanup <=> pb::Cleanup { attempt, cause, allocation, nodes, in_controller_epilog, give_up_at });
wire_message!(JobRecord <=> pb::JobRecord {
    id, created, owner, spec, script, context, array, restarts, launch_failures, submitted, begin, eligible,
    hold, dependency, waited_for, note, run, ending, cleanup, steps, last_exit, het,
    expected_run, deferral_seconds, earmark, last_state, closed_partitions, accrues_from,
    lost_a_gpu, early_gpu_losses,
});
wire_message!(StepStop <=> pb::StepStop { cause, by, at, at_once });
wire_message!(LiveStep <=> pb::LiveStep {
    record, layout, resources, request, key, parts, no_kill, nodes, lost, last_end, stop,
    missed_signals,
});
wire_message!(ArrayRecord <=> pb::ArrayRecord {
    id, shape, indexes, left_queue, last_left_queue, finished, failed, states, least_exit_code, worst_exit,
    has_begun,
});
wire_message!(NodeRecord <=> pb::NodeRecord {
    name, down, drain, fail, invalid, reason, resume_at, available_features, active_features, weight,
    comment, extra, gpus, incarnation, booted, configured_state, address, port,
    gpu_outages, power, power_since, power_request, given_address, given_hostname,
});
wire_oneof!(Answer <=> pb::Answer, pb::answer::Kind { Submitted, Commanded });
wire_message!(Receipt <=> pb::Receipt { number, user, request, at, answer });
wire_message!(Header <=> pb::Header { cluster, store, epoch, next_job, ledger_sequence, partition_edits, last_reservation, usage_since });
wire_enum!(Outage <=> pb::Outage { Ordered, Unresponsive, Rebooted });
wire_enum!(Power <=> pb::Power { Up, Down, Wanted, Resuming, Suspending });
wire_enum!(PowerRequest <=> pb::PowerRequest { WhenIdle, Asap });
