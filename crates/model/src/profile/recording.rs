//! Adds samples to a profile.

use std::time::Duration;

use super::{GpuProfile, MAX_POINTS, Metric, NodeProfile, Series, StepUse, Stretch, Tally};
use crate::ids::StepId;
use crate::index_set::IndexSet;
use crate::time::Timestamp;

/// Later steps on a node get no figures of their own.
const MAX_STEPS: usize = 512;
/// Beyond this many idle spells, the oldest are joined, which keeps their length and not their times.
const MAX_SPELLS: usize = 1024;
/// A stall is a drop from the first of these to below the second.
const BUSY_PERCENT: f64 = 50.0;
const STALLED_PERCENT: f64 = 20.0;
/// A longer pause is a phase of the job, such as a checkpoint.
const LONGEST_STALL_SECONDS: f64 = 60.0;

/// When a GPU's time counts as wasted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IdleRule {
    pub under_percent: f64,
    pub longer_than: Duration,
}

/// The time that a sample stands for.
pub type Moment = Stretch;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GpuSample {
    pub values: Vec<(Metric, f64)>,
    pub memory_mb: Option<u64>,
}

pub type HostSample = Vec<(Metric, f64)>;

impl GpuSample {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.values.iter().find(|(own, _)| *own == metric).map(|(_, value)| *value)
    }
}

fn seconds(moment: Moment) -> f64 {
    moment.millis() as f64 / 1000.0
}

fn add_to(all: &mut Vec<Series>, values: &[(Metric, f64)], point: usize, seconds: f64) {
    for &(metric, value) in values.iter().filter(|(_, value)| value.is_finite()) {
        let at = all.iter().position(|series| series.metric == metric.name()).unwrap_or_else(|| {
            all.push(Series { metric: metric.name().into(), ..Series::default() });
            all.len() - 1
        });
        all[at].add(value, point, seconds);
    }
}

impl Series {
    fn add(&mut self, value: f64, point: usize, seconds: f64) {
        self.total.add(value, seconds);
        if point >= self.points.len() {
            self.points.resize(point + 1, f32::NAN);
            self.last_seconds = 0.0;
        }
        // After the clock was set back, samples join the last point.
        let Some(last) = self.points.last_mut() else { return };
        let before = if last.is_nan() { 0.0 } else { f64::from(*last) * self.last_seconds };
        self.last_seconds += seconds;
        *last = ((before + value * seconds) / self.last_seconds) as f32;
    }

    fn halve(&mut self) {
        let mean = |pair: &[f32]| {
            let measured = pair.iter().filter(|point| !point.is_nan());
            measured.clone().sum::<f32>() / measured.count() as f32
        };
        self.last_seconds *= if self.points.len().is_multiple_of(2) { 2.0 } else { 1.0 };
        self.points = self.points.chunks(2).map(mean).collect();
    }
}

fn extend(spells: &mut Vec<Stretch>, more: Stretch) {
    match spells.last_mut().filter(|last| last.until == more.from) {
        Some(last) => last.until = more.until,
        None => spells.push(more),
    }
    if spells.len() > MAX_SPELLS {
        let oldest = spells.remove(0);
        spells[0].from = spells[0].from - Duration::from_millis(oldest.millis());
    }
}

impl GpuProfile {
    /// A time in which the job was suspended, or nothing was measured, neither ends a spell nor adds to it.
    fn note_idleness(&mut self, percent: f64, moment: Moment, rule: IdleRule) {
        if percent >= rule.under_percent {
            self.idle_ms = 0;
            return self.not_yet_wasted.clear();
        }
        self.idle_ms += moment.millis();
        extend(&mut self.not_yet_wasted, moment);
        if Duration::from_millis(self.idle_ms) > rule.longer_than {
            self.not_yet_wasted.drain(..).for_each(|spell| extend(&mut self.wasted, spell));
        }
    }

    fn note_stall(&mut self, percent: f64, seconds: f64) {
        if percent < STALLED_PERCENT {
            self.lull_seconds = self.lull_seconds.map(|lull| lull + seconds);
        } else if percent >= BUSY_PERCENT
            && let Some(lull) = self.lull_seconds.replace(0.0)
            && lull > 0.0
            && lull <= LONGEST_STALL_SECONDS
        {
            self.stalls += 1;
            self.stalled_seconds += lull;
        }
    }
}

impl NodeProfile {
    /// The point that a moment belongs to, once there is room for it.
    fn point_of(&mut self, moment: Moment) -> usize {
        let middle = Timestamp(moment.from.0.midpoint(moment.until.0)).since(self.start).as_millis() as u64;
        self.step_ms = self.step_ms.max(1);
        while middle / self.step_ms >= MAX_POINTS as u64 {
            self.step_ms *= 2;
            self.series_mut().for_each(Series::halve);
        }
        self.until = self.until.max(moment.until);
        (middle / self.step_ms) as usize
    }

    /// `gpus` has a sample for each position on the node, and `steps` the GPUs of each step that runs.
    pub fn record(
        &mut self,
        moment: Moment,
        (host, gpus): (&[(Metric, f64)], &[GpuSample]),
        steps: &[(StepId, Option<IndexSet>)],
        rule: IdleRule,
    ) {
        let seconds = seconds(moment);
        if seconds == 0.0 {
            return;
        }
        let point = self.point_of(moment);
        add_to(&mut self.series, host, point, seconds);
        for own in &mut self.gpus {
            let Some(sample) = gpus.get(own.gpu as usize) else { continue };
            add_to(&mut own.series, &sample.values, point, seconds);
            own.memory_mb = sample.memory_mb.or(own.memory_mb);
            if let Some(watts) = sample.get(Metric::Power).filter(|_| !own.is_shared) {
                *own.joules.get_or_insert(0.0) += watts * seconds;
            }
            if let Some(percent) = sample.get(Metric::Busy) {
                own.note_idleness(percent, moment, rule);
                own.note_stall(percent, seconds);
            }
        }
        steps.iter().for_each(|(step, own)| self.record_step(*step, own.as_ref(), gpus, seconds));
    }

    /// Without `own`, as after a restart of the agent, it has the GPUs that it had before.
    fn record_step(&mut self, step: StepId, own: Option<&IndexSet>, gpus: &[GpuSample], seconds: f64) {
        let is_new = self.steps.iter().all(|known| known.step != step) && self.steps.len() < MAX_STEPS;
        if let Some(own) = own.filter(|own| is_new && !own.is_empty()) {
            let (busy, memory) = (Tally::default(), Tally::default());
            self.steps.push(StepUse { step, gpus: own.clone(), busy, memory, joules: None });
        }
        let Some(used) = self.steps.iter_mut().find(|known| known.step == step) else { return };
        let sum =
            |metric| -> Option<f64> { used.gpus.iter().map(|gpu| gpus.get(gpu as usize)?.get(metric)).sum() };
        let [busy, memory, watts] = [Metric::Busy, Metric::GpuMemory, Metric::Power].map(sum);
        busy.inspect(|percent| used.busy.add(*percent, seconds));
        memory.inspect(|bytes| used.memory.add(*bytes, seconds));
        if let Some(watts) = watts.filter(|_| self.gpus.iter().all(|gpu| !gpu.is_shared)) {
            *used.joules.get_or_insert(0.0) += watts * seconds;
        }
    }

    /// For how long it has used none of its GPUs.
    pub fn idle_seconds(&self) -> u64 {
        self.gpus.iter().map(|gpu| gpu.idle_ms / 1000).min().unwrap_or(0)
    }
}
