//! Single GPUs as clients see them, and what a job's parts of them are worth.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::allocation::Allocation;
use sluice_model::counted;
use sluice_model::gpu::{GpuHealth, GpuHolder, GpuPage, GpuQuery, GpuView, GpuWorth, Readings};
use sluice_model::gres::is_shared;
use sluice_model::node::Gpu;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::time::{Timestamp, long_form};
use sluice_model::tres::GPU;
use sluice_model::waste::TeamWaste;

use super::{Job, Node, Snapshot, State};

const NODES_A_PAGE: usize = 64;
/// Readings are shown for this long, or for three samples.
const READINGS_LAST: Duration = Duration::from_secs(45);

/// `7 days`
pub fn period_text(period: Duration) -> String {
    match period.as_secs() {
        seconds if seconds.is_multiple_of(86_400) => counted(seconds / 86_400, "day"),
        seconds => long_form(seconds),
    }
}

fn holder(job: &Job, now: Timestamp) -> GpuHolder {
    let label = job.array.as_ref().map(ToString::to_string).or(job.het.map(|het| het.to_string()));
    GpuHolder {
        job: job.id,
        label: label.unwrap_or_else(|| job.id.to_string()),
        user: job.owner.user.clone(),
        name: job.spec.name.clone(),
        run_seconds: job.run.as_ref().map_or(0, |run| run.seconds_by(now)),
        is_suspended: job.running().is_some_and(|run| run.suspended_at.is_some()),
    }
}

impl Snapshot {
    pub fn gpu_pages(
        self: Arc<Self>,
        caller: Caller,
        query: &GpuQuery,
        now: Timestamp,
    ) -> Result<impl Iterator<Item = GpuPage> + use<>, Rejection> {
        if !self.state.shows(&caller, Private::Nodes, Concerned::default()) {
            return Err(RejectionKind::AccessDenied.because("PrivateData hides the nodes"));
        }
        let index = |name: &String| {
            let unknown =
                || RejectionKind::InvalidNodeName.because(format!("no node in service is named {name}"));
            self.state.node_indexes.get(name).copied().ok_or_else(unknown)
        };
        let named = query.nodes.iter().map(index).collect::<Result<BTreeSet<_>, _>>()?;
        let nodes =
            Vec::from_iter((0..self.state.nodes.len()).filter(|at| named.is_empty() || named.contains(at)));
        Ok((0..nodes.len()).step_by(NODES_A_PAGE).map(move |first| {
            let nodes = nodes[first..].iter().take(NODES_A_PAGE).map(|index| &self.state.nodes[*index]);
            GpuPage { gpus: nodes.flat_map(|node| self.state.gpu_views(node, &caller, now)).collect() }
        }))
    }
}

impl State {
    pub fn readings_of<'a>(&self, node: &'a Node, now: Timestamp) -> Option<&'a Readings> {
        let (at, readings) = node.readings.as_ref().filter(|_| node.is_connected)?;
        (now.since(*at) <= READINGS_LAST.max(3 * self.config.gpus.sample_interval)).then_some(readings)
    }

    /// Those of its present layout, and any whole one that has none.
    fn gpu_views(&self, node: &Node, caller: &Caller, now: Timestamp) -> Vec<GpuView> {
        let (gpus, record, readings) = (node.gpus(), &node.record, self.readings_of(node, now));
        let held: Vec<_> = self.shares_on(node).map(|(job, share)| (job, share.visible_gpus())).collect();
        let closed = node.closed_for_repartitioning();
        let view = |(position, gpu): (u32, &Gpu)| {
            let holders = || held.iter().filter(|(_, own)| own.contains(position)).map(|(job, _)| job);
            let (health, reason) = match node.outage(position, gpu) {
                Some(outage) if outage.is_fault => (GpuHealth::Failed, Some(outage.reason.clone())),
                Some(outage) => (GpuHealth::Drained, Some(outage.reason.clone())),
                None if record.down.is_some() || node.is_silent => {
                    (GpuHealth::NodeDown, record.reason.clone())
                }
                None if record.drain || record.fail => (GpuHealth::NodeDrained, record.reason.clone()),
                None if closed.contains(position) => (GpuHealth::Repartitioning, None),
                None => (GpuHealth::Ok, node.fixed_layout(gpu).cloned()),
            };
            GpuView {
                node: node.spec.name.clone(),
                gpu: position,
                kind: gpu.kind.clone(),
                uuid: gpu.uuid.clone(),
                card: gpu.instance.as_ref().map(|instance| {
                    let whole = gpus.iter().position(|own| own.uuid.as_ref() == Some(&instance.card));
                    whole.map_or_else(|| instance.card.clone(), |at| format!("{}:{at}", node.spec.name))
                }),
                is_held: holders().next().is_some(),
                holders: holders()
                    .filter(|job| self.shows_job(caller, job))
                    .map(|job| holder(job, now))
                    .collect(),
                reading: readings
                    .and_then(|all| all.gpus.iter().find(|reading| reading.gpu == position))
                    .copied(),
                health,
                reason,
            }
        };
        let is_bare = |whole: &Gpu| gpus.iter().all(|gpu| gpu.is_absent || gpu.card() != whole.card());
        let shown =
            (0..).zip(&gpus).filter(|(_, gpu)| !gpu.is_absent || (gpu.instance.is_none() && is_bare(gpu)));
        shown.map(view).collect()
    }

    pub fn gpu_worth(&self, allocation: &Allocation) -> Vec<GpuWorth> {
        let mut all: Vec<GpuWorth> = Vec::new();
        for share in allocation.shares.iter().filter(|share| !share.gres.is_empty()) {
            let Some(node) = self.node_named(&share.node) else { continue };
            let worth = |name: &str, position: u32, divided_into: fn(&Gpu, &str) -> u32| {
                let gpu = node.record.gpus.get(position as usize)?;
                let (card_kind, parts, whole) = match gpu.instance.as_deref() {
                    Some(own) => (own.card_kind.clone(), own.slices, own.card_slices),
                    None => (gpu.kind.clone(), 1, 1),
                };
                let tres = gpu.kind.as_ref().map_or_else(|| name.into(), |kind| format!("{name}:{kind}"));
                let whole = whole.saturating_mul(divided_into(gpu, name)).max(1);
                (whole > 1 || name != GPU).then_some(GpuWorth { tres, card_kind, parts, whole })
            };
            let instances = share.gpus.iter().filter_map(|position| worth(GPU, position, |_, _| 1));
            let portions =
                share.portions.iter().filter(|portion| is_shared(&portion.name)).filter_map(|portion| {
                    worth(&format!("gres/{}", portion.name), portion.device, |gpu, name| {
                        gpu.capacity(&name["gres/".len()..])
                    })
                });
            for worth in instances.chain(portions) {
                if all.iter().all(|known| known.tres != worth.tres) {
                    all.push(worth);
                }
            }
        }
        all
    }

    /// The part of its priority that a team loses, if any.
    pub fn cut_for(&self, team: &TeamWaste) -> Option<f64> {
        let cut = self.config.waste.priority_cut?;
        let recent = team.percents.get(..cut.periods as usize)?;
        recent.iter().all(|percent| *percent > cut.over_percent).then_some(cut.percent / 100.0)
    }

    /// Why a job's priority is cut, in words for `sluice why`.
    pub fn cut_text(&self, job: &Job) -> Option<String> {
        let account = job.spec.account.as_deref().filter(|_| job.spec.priority.is_none())?;
        let team = self.waste.teams.iter().find(|team| team.account == account)?;
        let cut = self.cut_for(team).and(self.config.waste.priority_cut)?;
        let percents: Vec<_> = team.percents.iter().rev().map(|percent| format!("{percent:.0}%")).collect();
        Some(format!(
            "its priority is cut by {}%, as account {account} wasted {} of its GPU time in the last {} of {}; \
             the cut is lifted once one is at most {}%",
            cut.percent,
            percents.join(" and "),
            counted(cut.periods.into(), "period"),
            period_text(cut.period),
            cut.over_percent
        ))
    }
}
