//! Changes to the registry, and their log.

use sluice_model::accounts::edit;

use crate::{pb, wire_enum, wire_message};

wire_message!(edit::RegistryChange <=> pb::RegistryChange { request, edits, dry_run, if_version });
wire_enum!(edit::RegistryVerb <=> pb::RegistryVerb { Add, Modify, Remove });
wire_enum!(edit::Entity <=> pb::Entity { Cluster, Account, User, Coordinator, Qos, WcKey });
wire_message!(edit::RegistryEdit <=> pb::RegistryEdit { verb, entity, selection, terms });
wire_message!(edit::Selection <=> pb::Selection {
    clusters, accounts, users, partitions, parents, qos, wckeys, ids, descriptions, organizations,
    admin_levels, default_accounts, default_qos,
});
wire_enum!(edit::Operator <=> pb::Operator { Set, Add, Subtract });
wire_message!(edit::LimitChange <=> pb::LimitChange { name, tres, operator, value });
wire_message!(edit::ListChange <=> pb::ListChange { operator, names });
wire_message!(edit::Clearable <=> pb::Clearable { value });
wire_message!(edit::Terms <=> pb::Terms {
    description, organization, new_name, admin_level, default_account, default_wckey, wckeys, parent, comment,
    shares, default_qos, qos, priority, limits, raw_usage, flags, preempts, preempt_mode,
    preempt_exempt_seconds, grace_seconds, usage_factor, usage_threshold, limit_factor,
});
wire_message!(edit::Place <=> pb::Place { cluster, account, user, partition });
wire_message!(edit::EditOutcome <=> pb::EditOutcome { names, associations, notes, wckeys });
wire_message!(edit::RegistryOutcome <=> pb::RegistryOutcome { version, edits, unapplied });
wire_message!(edit::Transaction <=> pb::Transaction {
    id, at, action, actor, target, info, clusters, accounts, users,
});
wire_message!(edit::TransactionQuery <=> pb::TransactionQuery {
    ids, actions, actors, clusters, accounts, users, from, until,
});
wire_message!(edit::TransactionPage <=> pb::TransactionPage { transactions });
