//! Accounts, users, associations and QOS.

use sluice_model::{accounts, preemption};

use crate::{pb, wire_enum, wire_message, wire_oneof};

wire_enum!(accounts::LimitName <=> pb::LimitName {
    GrpJobs, GrpJobsAccrue, GrpSubmitJobs, GrpTres, GrpTresMins, GrpTresRunMins, GrpWall, MaxTresPerJob,
    MaxTresMinsPerJob, MaxTresPerNode, MaxWall, MinPrioThreshold, MaxJobs, MaxJobsAccrue, MaxSubmitJobs,
    MaxJobsPerAccount, MaxJobsPerUser, MaxJobsAccruePerAccount, MaxJobsAccruePerUser, MaxSubmitJobsPerAccount,
    MaxSubmitJobsPerUser, MaxTresPerAccount, MaxTresPerUser, MaxTresRunMinsPerAccount, MaxTresRunMinsPerUser,
    MinTresPerJob,
});
wire_message!(accounts::Limit <=> pb::Limit { name, tres, value });
wire_message!(accounts::Limits <=> pb::Limits { entries });

wire_enum!(preemption::PreemptMode <=> pb::PreemptMode {
    Off, Cancel, Requeue, Suspend, Gang, Within, Priority,
});

wire_enum!(accounts::QosFlag <=> pb::QosFlag {
    DenyOnLimit, EnforceUsageThreshold, NoReserve, PartitionMaxNodes, PartitionMinNodes, OverPartQos,
    PartitionTimeLimit, RequiresReservation, NoDecay, UsageFactorSafe, Relative,
});
wire_message!(accounts::Qos <=> pb::Qos {
    id, name, description, priority, flags, limits, preempts, preemptible, preempt_mode,
    preempt_exempt_seconds, grace_seconds, usage_factor, usage_threshold, limit_factor, usage_reset,
});

wire_enum!(accounts::AdminLevel <=> pb::AdminLevel { None, Operator, Administrator });
wire_message!(accounts::Cluster <=> pb::Cluster { name, control_host, control_port, tres, node_list });
wire_message!(accounts::TrackedTres <=> pb::TrackedTres { id, name });
wire_message!(accounts::LastIds <=> pb::LastIds { association, qos, wckey });
wire_message!(accounts::Account <=> pb::Account { name, description, organization, coordinators });
wire_message!(accounts::User <=> pb::User { name, admin_level });
wire_oneof!(accounts::Shares <=> pb::Shares, pb::shares::Kind { Own } bare { Parent });
wire_message!(accounts::QosList <=> pb::QosList { own, added, removed });
wire_message!(accounts::UsageReset <=> pb::UsageReset { serial, raw_usage });
wire_message!(accounts::Association <=> pb::Association {
    id, cluster, account, user, partition, parent, shares, priority, default_qos, qos, limits, is_default,
    comment, usage_reset,
});
wire_message!(accounts::WcKey <=> pb::WcKey { id, name, cluster, user, is_default });
wire_message!(accounts::Registry <=> pb::Registry {
    version, clusters, accounts, users, associations, qos, wckeys, tres, last_ids, store, offboarded,
});
