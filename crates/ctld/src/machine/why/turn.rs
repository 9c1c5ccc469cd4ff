//! Why a job that nothing forbids has not started: the state of the nodes, and the jobs ahead.

use sluice_model::access::Private;
use sluice_model::explanation::{Cause, JobAhead, NodeGroup};
use sluice_model::tres::{GPU, format_megabytes};
use sluice_model::{counted, hostlist};
use sluice_sched::{NodeVerdict, Survey, Wait};

use super::causes::{Inquirer, said};
use crate::state::Job;

const MAX_NAMED_AHEAD: usize = 3;

/// `2 nodes with 16 GPUs, 32 CPUs and 64G of memory`
fn request(job: &Job) -> String {
    let (tres, asked) = (&job.size.tres, &job.spec.resources);
    let options = [
        job.size.whole_nodes.then(|| "--exclusive".to_string()),
        asked.contiguous.then(|| "--contiguous".into()),
        (!asked.reservations.is_empty()).then(|| format!("--reservation={}", asked.reservations.join(","))),
        (!asked.required_nodes.is_empty())
            .then(|| format!("--nodelist={}", hostlist::fold(&asked.required_nodes))),
    ];
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let options = if options.is_empty() { options } else { format!(" ({options})") };
    let gpus = Some(tres.get(GPU)).filter(|gpus| *gpus > 0).map(|gpus| counted(gpus, "GPU"));
    let memory = (tres.memory_mb > 0).then(|| format!("{} of memory", format_megabytes(tres.memory_mb)));
    let mut parts: Vec<_> = [gpus, Some(counted(tres.cpus, "CPU")), memory].into_iter().flatten().collect();
    let last = parts.pop().unwrap_or_default();
    let parts = if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) };
    format!(
        "{} with {parts}{}{options}",
        counted(tres.nodes, "node"),
        if tres.nodes > 1 { " in all" } else { "" }
    )
}

impl Inquirer<'_> {
    pub fn waiting_its_turn(&mut self, job: &Job, partition: &str) -> Cause {
        let (state, now) = (&self.snapshot.state, self.machine.now);
        let (standing, resources) = (state.standing(job), state.queued_resources(job));
        let survey = self.machine.scheduler.survey(&standing, &resources, partition, now).unwrap_or_default();
        let scattered = self.machine.scheduler.scattered(&resources, partition);
        let (jobs_ahead, first_ahead) = self.jobs_ahead(job, partition);
        let with_room = survey.nodes.get(&NodeVerdict::HasRoom).map_or(0, Vec::len) as u64;
        let (needs, sees_nodes) = (request(job), self.may_see(Private::Nodes));
        let mut until = None;
        let text = match scattered {
            _ if survey.fits_now && job.het.is_some() => {
                format!("it needs {needs}, and there is room, but not for all components at once")
            }
            _ if survey.fits_now && state.config.scheduling.backfill => {
                format!("it needs {needs}. There is room now, but it would delay a job ahead")
            }
            _ if survey.fits_now => {
                format!("it needs {needs}. There is room now, but without backfill no job overtakes")
            }
            Some(scattered) if sees_nodes => {
                until = self.machine.switch_wait_ends(job).filter(|end| *end > now);
                scattered.to_string()
            }
            _ if sees_nodes && (1..job.size.tres.get(GPU)).contains(&survey.free_gpus) => {
                format!(
                    "it needs {needs}, and the nodes with room have {} free",
                    counted(survey.free_gpus, "GPU")
                )
            }
            _ => format!("it needs {needs}, and that much is not free"),
        };
        let text = match jobs_ahead {
            0 => text,
            _ => format!("{text}. {}", self.own_priority(job, partition)),
        };
        let mut numbers = vec![("nodes_needed", job.size.tres.nodes)];
        numbers.extend(sees_nodes.then_some(("nodes_with_room", with_room)));
        let nodes = if sees_nodes { self.node_groups(survey) } else { Vec::new() };
        Cause { until, nodes, jobs_ahead, first_ahead, ..said(text, &numbers) }
    }

    /// `Its priority is 620 (QOS 500, fair-share 120)`
    fn own_priority(&self, job: &Job, partition: &str) -> String {
        let (state, outlook) = (&self.snapshot.state, &self.snapshot.outlook);
        let standing = state.standing(job);
        let factors =
            outlook.factors(&standing, &job.size, partition).filter(|_| job.spec.priority.is_none());
        let points = factors.iter().flat_map(|factors| factors.points(&state.config.priority.weights));
        let points = points.chain(factors.as_ref().map(|_| ("nice", -f64::from(job.spec.nice))));
        let terms = points
            .filter(|(_, points)| points.abs() >= 1.0)
            .map(|(name, points)| format!("{name} {points:.0}"));
        let terms = Some(terms.collect::<Vec<_>>().join(", ")).filter(|terms| !terms.is_empty());
        let priority = outlook.priority(&standing, &job.size, partition).unwrap_or(0);
        format!("Its priority is {priority}{}", terms.map(|terms| format!(" ({terms})")).unwrap_or_default())
    }

    fn node_groups(&self, survey: Survey) -> Vec<NodeGroup> {
        let group = |(verdict, nodes): (NodeVerdict, Vec<usize>)| {
            let names: Vec<_> =
                nodes.iter().map(|index| &self.snapshot.state.nodes[*index].spec.name).collect();
            NodeGroup {
                condition: verdict.to_string(),
                count: names.len() as u32,
                names: hostlist::fold(&names),
            }
        };
        survey.nodes.into_iter().map(group).collect()
    }

    /// Those that rank higher and wait for nodes of this partition, in it or in one that overlaps it.
    fn jobs_ahead(&self, job: &Job, partition: &str) -> (u64, Vec<JobAhead>) {
        let (snapshot, state) = (self.snapshot, &self.snapshot.state);
        let Some(own) = snapshot.rank_in(job, partition) else { return Default::default() };
        let rivals = state.overlapping_partitions(partition);
        let rank = |other: &Job| {
            let shared = state.open_partitions(other).filter(|name| rivals.contains(name));
            let ahead = shared
                .filter_map(|name| Some((snapshot.rank_in(other, name).filter(|rank| *rank < own)?, name)));
            let competes = |name| {
                !matches!(
                    snapshot.wait_in(other, name),
                    Some(Wait::Obstacle(_) | Wait::Limit(_) | Wait::UsageThreshold(_))
                )
            };
            ahead.filter(|(_, name)| competes(name)).map(|(rank, _)| rank).min()
        };
        let queued = state.jobs.values().filter(|other| other.is_pending() && other.gate.is_none());
        let (mut count, mut first) = (0, Vec::new());
        for (rank, other) in queued
            .filter(|other| other.leader() != job.leader())
            .filter_map(|other| Some((rank(other)?, other)))
        {
            count += u64::from(other.task_count());
            if state.shows_job(self.asker, other) {
                first.insert(first.partition_point(|(ahead, _)| *ahead < rank), (rank, other));
                first.truncate(MAX_NAMED_AHEAD);
            }
        }
        let named = first.into_iter().map(|(_, other)| JobAhead {
            id: other.id,
            user: other.owner.user.clone(),
            priority: snapshot.priority(other),
            nodes: other.size.tres.nodes as u32,
            expected_start: snapshot.outlook.planned(other.id).map(|plan| plan.start),
        });
        (count, named.collect())
    }
}
