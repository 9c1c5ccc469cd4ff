//! The cheapest set of victims that is enough, by branch and bound.

use std::ops::Add;

use sluice_model::ids::JobId;

/// Each field counts only among sets that are equal in those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub victims: u64,
    pub standing: u64,
    /// The work that is lost.
    pub gpu_ms: u64,
    pub cpu_ms: u64,
    /// Jobs that are leaving or suspended anyway.
    pub bystanders: u64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            victims: self.victims + other.victims,
            standing: self.standing.saturating_add(other.standing),
            gpu_ms: self.gpu_ms.saturating_add(other.gpu_ms),
            cpu_ms: self.cpu_ms.saturating_add(other.cpu_ms),
            bystanders: self.bystanders + other.bystanders,
        }
    }
}

impl Cost {
    /// In thousandths, what each of so many nodes bears.
    pub fn spread_over(self, nodes: u64) -> Self {
        let part = |whole: u64| whole.saturating_mul(1000) / nodes.max(1);
        let Self { victims, standing, gpu_ms, cpu_ms, bystanders } = self;
        let [victims, standing, gpu_ms, cpu_ms] = [victims, standing, gpu_ms, cpu_ms].map(part);
        Self { victims, standing, gpu_ms, cpu_ms, bystanders }
    }
}

pub type Item = (JobId, Cost);

pub fn total(items: &[Item]) -> Cost {
    items.iter().fold(Cost::default(), |sum, item| sum + item.1)
}

/// A set that is `enough` and costs less than `bound`: the cheapest, unless `tries` run out, and even then
/// one that needs each of its members. The most useful items should come first.
pub fn cheapest(
    items: &[Item],
    bound: Option<Cost>,
    tries: usize,
    mut enough: impl FnMut(&[Item]) -> bool,
) -> Option<Vec<Item>> {
    if !enough(items) {
        return None;
    }
    let lengths: Vec<_> = (0..items.len()).collect();
    let length = lengths.partition_point(|length| !enough(&items[..*length]));
    let first = without_needless(items[..length].to_vec(), usize::MAX, &mut enough);
    let mut walk = Walk { items, enough, tries, bound: total(&first), best: Some(first), chosen: Vec::new() };
    if let Some(bound) = bound.filter(|bound| *bound <= walk.bound) {
        (walk.bound, walk.best) = (bound, None);
    }
    walk.extend(0, Cost::default());
    walk.best
}

/// Spares each that the others are enough without, from the last on.
pub fn without_needless(
    mut set: Vec<Item>,
    tries: usize,
    mut enough: impl FnMut(&[Item]) -> bool,
) -> Vec<Item> {
    for at in (0..set.len()).rev().take(tries) {
        let spared = set.remove(at);
        if !enough(&set) {
            set.insert(at, spared);
        }
    }
    set
}

struct Walk<'a, F> {
    items: &'a [Item],
    enough: F,
    tries: usize,
    bound: Cost,
    best: Option<Vec<Item>>,
    chosen: Vec<Item>,
}

impl<F: FnMut(&[Item]) -> bool> Walk<'_, F> {
    fn extend(&mut self, from: usize, cost: Cost) {
        for (at, item) in self.items.iter().enumerate().skip(from) {
            let cost = cost + item.1;
            if cost >= self.bound {
                continue;
            }
            if self.tries == 0 || !(self.enough)(&[&self.chosen[..], &self.items[at..]].concat()) {
                return;
            }
            self.tries -= 1;
            self.chosen.push(*item);
            if (self.enough)(&self.chosen) {
                let set = without_needless(self.chosen.clone(), usize::MAX, &mut self.enough);
                (self.bound, self.best) = (total(&set), Some(set));
            } else {
                self.extend(at + 1, cost);
            }
            self.chosen.pop();
        }
    }
}
