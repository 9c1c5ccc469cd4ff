//! Licences, and limits with what is in use under them.

use sluice_model::{enforcement, licenses};

use crate::{pb, wire_message};

wire_message!(licenses::License <=> pb::License { name, count });
wire_message!(licenses::LicenseView <=> pb::LicenseView { name, total, used, reserved });
wire_message!(enforcement::LimitUse <=> pb::LimitUse { name, tres, bound, used });
wire_message!(enforcement::LimitsInUse <=> pb::LimitsInUse { id, qos, account, user, partition, limits });
wire_message!(enforcement::LimitsView <=> pb::LimitsView { cluster, holders });
wire_message!(enforcement::LicensesView <=> pb::LicensesView { licenses });
