//! Who may preempt whom, and on what terms.

use std::time::Duration;

use sluice_model::accounts::{Accounts, Qos, QosFlag};
use sluice_model::ids::QosId;
use sluice_model::partition::Partition;
use sluice_model::preemption::{PreemptBy, PreemptMode, PreemptionPolicy};

use crate::cluster::PartitionIndex;

/// All of a job that decides its part in preemption, but for its priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Party {
    pub partition: PartitionIndex,
    pub qos: Option<QosId>,
}

/// What a job can expect as a victim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    /// `Cancel`, `Requeue`, `Suspend` or `Off`.
    pub mode: PreemptMode,
    pub grace: Duration,
    /// How long it first runs undisturbed.
    pub exempt: Duration,
}

/// One party's right to preempt another.
#[derive(Debug, Clone, Copy)]
pub struct Right {
    pub terms: Terms,
    /// Only over jobs of a lower priority.
    pub needs_priority: bool,
    /// The victim's tier, or its QOS's priority. The lowest goes first.
    pub standing: u32,
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub policy: &'a PreemptionPolicy,
    pub accounts: &'a Accounts,
    pub partitions: &'a [Partition],
}

impl Rules<'_> {
    fn qos(&self, id: Option<QosId>) -> Option<&Qos> {
        self.accounts.qos(id?)
    }

    pub fn terms(&self, partition: &Partition, qos: Option<QosId>) -> Terms {
        let qos = self.qos(qos);
        let mechanism = |words: &[PreemptMode]| words.iter().copied().find(|word| word.is_mechanism());
        let (own, grace) = match (self.policy.by, qos) {
            (Some(PreemptBy::Qos), Some(qos)) => (mechanism(&qos.preempt_mode), qos.grace_seconds),
            (Some(PreemptBy::Qos), None) | (None, _) => (Some(PreemptMode::Off), 0),
            (Some(PreemptBy::Partition), _) => {
                let off = partition.preempt_mode.contains(&PreemptMode::Off).then_some(PreemptMode::Off);
                (off.or(mechanism(&partition.preempt_mode)), partition.grace_seconds)
            }
        };
        let of_partition = partition.qos.as_ref().and_then(|name| self.accounts.qos_named(name));
        let is_over = qos.is_some_and(|qos| qos.has(QosFlag::OverPartQos));
        let in_order = if is_over { [qos, of_partition] } else { [of_partition, qos] };
        let exempt = in_order.into_iter().flatten().find_map(|qos| qos.preempt_exempt_seconds);
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Terms {
            mode: own.or(mechanism(&self.policy.mode)).unwrap_or(PreemptMode::Off),
            grace: seconds(grace),
            exempt: exempt.map_or(self.policy.exempt_time, seconds),
        }
    }

    pub fn right(&self, preemptor: Party, victim: Party) -> Option<Right> {
        let by = self.policy.by?;
        let (ours, theirs) = (&self.partitions[preemptor.partition], &self.partitions[victim.partition]);
        let has = |words: &[PreemptMode], word| words.contains(&word) || self.policy.mode.contains(&word);
        let (needs_priority, standing, may_suspend) = match by {
            PreemptBy::Partition if ours.priority_tier <= theirs.priority_tier => return None,
            PreemptBy::Partition => (
                has(&theirs.preempt_mode, PreemptMode::Priority),
                theirs.priority_tier,
                theirs.oversubscription.is_some(),
            ),
            PreemptBy::Qos => {
                let (strong, weak) = (self.qos(preemptor.qos)?, self.qos(victim.qos)?);
                let is_within = strong.id == weak.id;
                let is_allowed = match weak.preemptible {
                    Some(false) => false,
                    _ if is_within => has(&weak.preempt_mode, PreemptMode::Within),
                    Some(true) if strong.priority > weak.priority => true,
                    // Or the two would preempt each other without end.
                    _ if strong.preemptible == Some(true) && weak.priority > strong.priority => false,
                    _ => strong.preempts.contains(&weak.name),
                };
                let by_priority =
                    [strong, weak].iter().any(|qos| has(&qos.preempt_mode, PreemptMode::Priority));
                let may_suspend = ours.priority_tier >= theirs.priority_tier;
                is_allowed.then_some((is_within || by_priority, weak.priority, may_suspend))?
            }
        };
        let terms = self.terms(theirs, victim.qos);
        let is_possible = match terms.mode {
            PreemptMode::Off => false,
            PreemptMode::Suspend => may_suspend && self.policy.time_slice.is_some(),
            _ => true,
        };
        is_possible.then_some(Right { terms, needs_priority, standing })
    }
}
