//! The keys of priority, fair-share and billing.

use sluice_model::priority::{BillingRule, FairShareRule, PriorityPolicy, Weights};
use sluice_model::time::TimeLimit;

use crate::fields::Fields;
use crate::policy::tres_weights;
use crate::values::{self, number, parsed, within, yes_or_no};

pub(crate) fn read(global: &Fields) -> PriorityPolicy {
    let flags = global.words("PriorityFlags");
    let normalizes = |flag: &str| !flags.has(flag) && !flags.has("NO_NORMAL_ALL");
    let half_life = |text: &str| Ok(parsed::<TimeLimit>(text)?.duration().filter(|length| !length.is_zero()));
    let fair_share = if flags.has("DEPTH_OBLIVIOUS") {
        FairShareRule::DepthOblivious
    } else if flags.has("NO_FAIR_TREE") {
        FairShareRule::Classic
    } else {
        FairShareRule::FairTree
    };
    let billing = match (flags.has("MAX_TRES_GRES"), flags.has("MAX_TRES")) {
        (true, _) => BillingRule::DearestAndGres,
        (false, true) => BillingRule::Dearest,
        (false, false) => BillingRule::Sum,
    };
    PriorityPolicy {
        multifactor: global.is("PriorityType", "priority/multifactor"),
        weights: Weights {
            age: global.value("PriorityWeightAge", number),
            association: global.value("PriorityWeightAssoc", number),
            fair_share: global.value("PriorityWeightFairShare", number),
            job_size: global.value("PriorityWeightJobSize", number),
            partition: global.value("PriorityWeightPartition", number),
            qos: global.value("PriorityWeightQOS", number),
            tres: tres_weights(global, "PriorityWeightTRES").unwrap_or_default(),
        },
        max_age: global.value("PriorityMaxAge", values::period),
        calculation_period: global.value("PriorityCalcPeriod", values::period),
        half_life: global.value("PriorityDecayHalfLife", half_life),
        reset_period: global.value("PriorityUsageResetPeriod", parsed),
        fair_share,
        dampening: global.value("FairShareDampeningFactor", within(1..=65_535)),
        billing,
        favor_small: global.value("PriorityFavorSmall", yes_or_no),
        small_relative_to_time: flags.has("SMALL_RELATIVE_TO_TIME"),
        accrue_always: flags.has("ACCRUE_ALWAYS"),
        normalize_association: normalizes("NO_NORMAL_ASSOC"),
        normalize_partition: normalizes("NO_NORMAL_PART"),
        normalize_qos: normalizes("NO_NORMAL_QOS"),
        normalize_tres: normalizes("NO_NORMAL_TRES"),
    }
}
