//! One node's future: what it will have free, and the particular things that planned jobs are to have.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::allocation::NodeShare;
use sluice_model::index_set::IndexSet;
use sluice_model::time::Timestamp;

use crate::amount::Amount;
use crate::node::{Node, NodeIndex};
use crate::offer::{Claim, Offer, Vacancy, shared_gpus};
use crate::placement::Part;

/// How soon something overdue is expected: a job past its limit, or a node that is away.
pub const SOON: Duration = Duration::from_secs(1);
/// How long a job without a limit is taken to run.
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub fn ending(until: Timestamp, now: Timestamp) -> Timestamp {
    until.clamp(now + SOON, now + YEAR)
}

#[derive(Clone, Copy)]
pub struct Step {
    /// It lasts until the next.
    pub from: Timestamp,
    pub free: Amount,
    /// A bit for each GPU that is in use for shards or MPS.
    shared: u128,
}

pub struct Profile {
    steps: Vec<Step>,
    /// The shares that were picked for planned jobs.
    pins: Vec<(Range<Timestamp>, Arc<NodeShare>)>,
    /// The start of the first job planned on the node.
    pub first_planned: Timestamp,
}

/// The profiles that have been made, by node.
#[derive(Default)]
pub struct Profiles(Vec<Option<Profile>>);

impl Profiles {
    pub fn get(&self, index: NodeIndex) -> Option<&Profile> {
        self.0.get(index)?.as_ref()
    }

    pub fn get_mut(&mut self, index: NodeIndex) -> Option<&mut Profile> {
        self.0.get_mut(index)?.as_mut()
    }

    pub fn values(&self) -> impl Iterator<Item = &Profile> {
        self.0.iter().flatten()
    }

    /// Makes it if there is none.
    pub fn of(&mut self, index: NodeIndex, node: &Node, now: Timestamp) -> &mut Profile {
        if self.0.len() <= index {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index].get_or_insert_with(|| Profile::of(node, now))
    }
}

impl Step {
    /// Whether a job could have part of the GPU without taking it from one that is to have it whole.
    fn may_share(&self, node: &Node, gpu: u32) -> bool {
        node.slot_of(gpu).is_some_and(|slot| self.shared >> gpu & 1 == 1 || self.free.gpus[slot] > 0)
    }

    fn take(&mut self, node: &Node, amount: &Amount, shared: impl Iterator<Item = u32>) {
        self.free = self.free.less(amount);
        for gpu in shared {
            if let Some(slot) = node.slot_of(gpu).filter(|_| self.shared >> gpu & 1 == 0) {
                self.shared |= 1 << gpu;
                self.free.gpus[slot] = self.free.gpus[slot].saturating_sub(1);
            }
        }
    }
}

impl Profile {
    pub fn of(node: &Node, now: Timestamp) -> Self {
        let mut endings: Vec<_> =
            node.holdings.iter().map(|holding| (ending(holding.until, now), holding)).collect();
        endings.sort_by_key(|(until, _)| Reverse(*until));
        let mut steps: Vec<Step> = Vec::with_capacity(endings.len() + 1);
        let mut step = Step { from: now, free: node.total, shared: 0 };
        let (mut cores, mut gpus) = (IndexSet::default(), IndexSet::default());
        for (until, holding) in endings {
            if steps.last().is_none_or(|last| last.from != until) {
                steps.push(Step { from: until, ..step });
            }
            // One that is withheld is not in the total, and does not come back.
            let held = holding.gpus.difference(&node.setup.withheld_gpus);
            let mut amount = node.amount(&holding.cores, &held, holding.memory_mb);
            if node.is_oversubscribed {
                // What several have is free when the last of them ends.
                let own = (holding.cores.difference(&cores), held.difference(&gpus));
                amount = node.amount(&own.0, &own.1, holding.memory_mb);
                (cores, gpus) = (cores.union(&own.0), gpus.union(&own.1));
            }
            let shared =
                shared_gpus(&holding.portions).filter(|gpu| !node.setup.withheld_gpus.contains(*gpu));
            step.take(node, &amount, shared);
        }
        steps.push(step);
        steps.reverse();
        Self { steps, pins: Vec::new(), first_planned: Timestamp::NEVER }
    }

    fn step_at(&self, time: Timestamp) -> usize {
        self.steps.partition_point(|step| step.from <= time).saturating_sub(1)
    }

    /// The step that `time` falls in, and those after it.
    pub fn steps_from(&self, time: Timestamp) -> &[Step] {
        &self.steps[self.step_at(time)..]
    }

    fn steps_during(&self, span: &Range<Timestamp>) -> impl Iterator<Item = &Step> {
        let (steps, end) = (self.steps_from(span.start), span.end);
        steps[..1].iter().chain(steps[1..].iter().take_while(move |step| step.from < end))
    }

    pub fn least_during(&self, span: &Range<Timestamp>) -> Amount {
        let amounts = self.steps_during(span).map(|step| step.free);
        amounts.reduce(|least, free| least.least(&free)).unwrap_or_default()
    }

    fn pins_during(&self, span: &Range<Timestamp>) -> impl Iterator<Item = Claim<'_>> {
        let (start, end) = (span.start, span.end);
        let pins = self.pins.iter().filter(move |(during, _)| during.start < end && start < during.end);
        pins.map(|(during, share)| Claim::of_share(during.clone(), share))
    }

    pub fn has_pins(&self) -> bool {
        !self.pins.is_empty()
    }

    pub fn is_pinned_during(&self, span: &Range<Timestamp>) -> bool {
        self.pins_during(span).next().is_some()
    }

    /// Exactly which of `amount` are free throughout `span`, beside the holdings that last past `after`.
    pub fn exact_offer(
        &self,
        node: &Node,
        amount: Amount,
        span: &Range<Timestamp>,
        after: Timestamp,
    ) -> Offer {
        let made = self.steps[0].from;
        let holdings = node.holdings.iter().map(|holding| (ending(holding.until, made), holding));
        let held = holdings
            .filter(|(until, _)| *until > after)
            .map(|(until, holding)| Claim::of_holding(made..until.max(span.start + SOON), holding));
        let mut vacancy = Vacancy::around(node, &held.chain(self.pins_during(span)).collect::<Vec<_>>());
        for divisible in &mut vacancy.divisible {
            if !self.steps_during(span).all(|step| step.may_share(node, divisible.gpu)) {
                divisible.left = 0;
            }
        }
        Offer::exact(node, amount, vacancy)
    }

    fn split_at(&mut self, time: Timestamp) -> usize {
        let at = self.step_at(time);
        if self.steps[at].from >= time {
            return at;
        }
        self.steps.insert(at + 1, Step { from: time, ..self.steps[at] });
        at + 1
    }

    pub fn take(&mut self, node: &Node, part: &Part, span: &Range<Timestamp>) {
        let (from, to) = (self.split_at(span.start), self.split_at(span.end));
        let portions = part.share.as_ref().map_or(&[][..], |share| &share.portions);
        self.steps[from..to].iter_mut().for_each(|step| step.take(node, &part.amount, shared_gpus(portions)));
    }

    pub fn reserve(&mut self, node: &Node, part: &Part, span: &Range<Timestamp>) {
        self.take(node, part, span);
        self.pins.extend(part.share.clone().map(|share| (span.clone(), share)));
        self.first_planned = self.first_planned.min(span.start);
    }
}
