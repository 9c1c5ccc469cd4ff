//! Priority, fair-share and usage.

use sluice_model::{priority, usage};

use crate::{pb, wire_message, wire_oneof};

wire_oneof!(usage::Bearer <=> pb::Bearer, pb::bearer::Kind { Association, Qos });
wire_message!(usage::TresAmount <=> pb::TresAmount { name, amount });
wire_message!(usage::Amounts <=> pb::Amounts { raw, wall, tres });
wire_message!(usage::UsageRecord <=> pb::UsageRecord { bearer, as_of, used, rate, reset_serial, cleared_at });
wire_message!(priority::Weights <=> pb::Weights {
    age, association, fair_share, job_size, partition, qos, tres,
});
wire_message!(priority::Factors <=> pb::Factors {
    age, association, fair_share, job_size, partition, qos, tres,
    waste_cut,
});
wire_message!(priority::PriorityView <=> pb::PriorityView {
    job, uid, user, account, qos, partition, priority, factors, site_factor, nice,
});
wire_message!(priority::PriorityPage <=> pb::PriorityPage { weights, tres_weights, jobs, cuts_for_waste });
wire_message!(priority::ShareQuery <=> pb::ShareQuery { accounts, users, all_users });
wire_message!(priority::FairShare <=> pb::FairShare {
    shares, raw_usage, usage, effective_usage, level, factor,
});
wire_message!(priority::ShareView <=> pb::ShareView {
    id, account, parent, user, partition, shares, standing, budget_minutes, used_seconds, promised_seconds,
});
wire_message!(priority::SharePage <=> pb::SharePage { cluster, is_fair_tree, tres, shares });
