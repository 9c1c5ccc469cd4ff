//! What holds a waiting job, in plain words and as far as the asker may know.

use sluice_model::access::{Caller, Concerned, Private};
use sluice_model::counted;
use sluice_model::dependency::{Condition, DependencyKind};
use sluice_model::explanation::Cause;
use sluice_model::ids::JobId;
use sluice_model::partition::{Partition, PartitionState};
use sluice_model::reason::Reason;
use sluice_model::tres::NamedCount;
use sluice_sched::limits::{LimitRefusal, Setter};
use sluice_sched::{Barrier, Obstacle, Wait};

use super::super::Machine;
use super::sees_terms;
use crate::record::Hold;
use crate::state::{Job, Snapshot, reason_for};

/// How many victims, or conditions of a dependency, are spelled out.
const MAX_NAMED: usize = 5;

pub struct Inquirer<'a> {
    pub snapshot: &'a Snapshot,
    /// A twin, whose scheduler can be asked about nodes.
    pub machine: &'a mut Machine,
    pub asker: &'a Caller,
}

pub fn said(text: impl ToString, numbers: &[(&str, u64)]) -> Cause {
    let numbers = numbers.iter().map(|&(name, count)| NamedCount { name: name.into(), count }).collect();
    Cause { text: text.to_string(), numbers, ..Cause::default() }
}

impl Inquirer<'_> {
    pub fn may_see(&self, kind: Private) -> bool {
        self.snapshot.state.shows(self.asker, kind, Concerned::default())
    }

    /// A heterogeneous job has the causes of each component, since none starts without the others.
    pub fn causes(&mut self, job: &Job) -> Vec<Cause> {
        let components = self.snapshot.state.components(job);
        let is_gated = components.clone().any(|component| component.gate.is_some());
        let mut causes = Vec::new();
        for component in components.filter(|component| component.gate.is_some() == is_gated) {
            let (reason, words) = self.snapshot.reason(component);
            let reason = reason.with(&words).into_owned();
            let own = self.gate(component).map(|cause| vec![Cause { reason, ..cause }]);
            let mut own = own.unwrap_or_else(|| self.in_partitions(component));
            if let Some(het) = component.het {
                own.iter_mut().for_each(|cause| cause.text = format!("for component {het}, {}", cause.text));
            }
            causes.extend(own);
        }
        causes
    }

    /// What keeps a job out of every queue, unless its partitions do.
    fn gate(&self, job: &Job) -> Option<Cause> {
        let state = &self.snapshot.state;
        Some(match job.gate? {
            _ if let Some(hold) = job.hold => held(job, hold),
            Reason::Dependency | Reason::DependencyNeverSatisfied => self.dependency(job),
            Reason::BeginTime => {
                Cause { until: job.begin, ..said("it may not start before its begin time", &[]) }
            }
            Reason::None => said("its last run is still being cleaned up", &[]),
            Reason::JobArrayTaskLimit => {
                let most = job.array.as_ref().and_then(|part| part.throttle).unwrap_or(0);
                said(format!("its array may run {most} at a time, and does"), &[("limit", most.into())])
            }
            Reason::Reservation => match state
                .reservations_of(job)
                .min_by_key(|reservation| reservation.start)
            {
                Some(first) => {
                    let until = Some(first.times(self.machine.now).0);
                    Cause { until, ..said(format!("it waits for reservation {} to begin", first.name), &[]) }
                }
                None => said("it may no longer use the reservation that it names", &[]),
            },
            _ => return None,
        })
    }

    fn dependency(&self, job: &Job) -> Cause {
        let state = &self.snapshot.state;
        let words = |condition: &Condition| {
            let other = state.first_record(condition.job).filter(|other| state.shows_job(self.asker, other));
            let now = other
                .filter(|other| other.array.is_none())
                .map(|other| format!(" (it is {})", other.state()))
                .unwrap_or_default();
            let name =
                condition.task.map_or(condition.job.to_string(), |task| format!("{}_{task}", condition.job));
            let event = match condition.kind {
                DependencyKind::Singleton => {
                    return format!("its owner's earlier jobs named {} to end", job.spec.name);
                }
                DependencyKind::After if condition.delay_minutes > 0 => {
                    format!("have started {} min ago", condition.delay_minutes)
                }
                DependencyKind::After => "start".into(),
                DependencyKind::AfterAny => "end".into(),
                DependencyKind::AfterOk => "succeed".into(),
                DependencyKind::AfterNotOk => "fail".into(),
                DependencyKind::AfterCorr => "succeed in the task of the same index".into(),
            };
            format!(
                "job {name} to {event}{}{now}",
                if condition.failed { ", which it never will" } else { "" }
            )
        };
        let (conditions, joint) =
            (&job.dependency.conditions, if job.dependency.any { ", or " } else { ", and " });
        let mut awaited: Vec<_> = conditions.iter().collect();
        awaited.sort_by_key(|condition| !condition.failed);
        let mut awaited: Vec<_> = awaited.into_iter().take(MAX_NAMED).map(words).collect();
        awaited
            .extend((conditions.len() > MAX_NAMED).then(|| format!("{} more", conditions.len() - MAX_NAMED)));
        said(format!("it waits for {}", awaited.join(joint)), &[("conditions", conditions.len() as u64)])
    }

    fn in_partitions(&mut self, job: &Job) -> Vec<Cause> {
        let state = &self.snapshot.state;
        let in_partition = |name: &String| {
            let cause = match (state.partition(name), state.partition_gate(job, name)) {
                (Some(partition), Some(reason)) => {
                    Cause { reason: reason.to_string(), ..self.shut_out(job, partition) }
                }
                (Some(_), None) => self.in_queue(job, name),
                (None, _) => Cause {
                    reason: Reason::PartitionConfig.to_string(),
                    ..said("the partition no longer exists", &[])
                },
            };
            Cause { partition: Some(name.clone()), ..cause }
        };
        job.spec.partitions.iter().map(in_partition).collect()
    }

    fn shut_out(&self, job: &Job, partition: &Partition) -> Cause {
        let asked = job.spec.time_min.or(job.spec.time_limit).unwrap_or(partition.max_time);
        match (self.snapshot.state.bar(job, partition), partition.state) {
            (_, state @ (PartitionState::Down | PartitionState::Inactive)) => {
                said(format!("no job starts, since the partition is {state}"), &[])
            }
            (Some(bar), _) => said(bar, &[]),
            (None, _) => said(
                format!("a job may run for {}, and this one asks for {asked}", partition.max_time),
                &[("limit", partition.max_time.0.into()), ("asked", asked.0.into())],
            ),
        }
    }

    fn in_queue(&mut self, job: &Job, partition: &str) -> Cause {
        let snapshot = self.snapshot;
        let wait = snapshot.wait_in(job, partition).unwrap_or(Wait::Resources);
        let cause = match &wait {
            Wait::Resources | Wait::Priority { .. } => self.waiting_its_turn(job, partition),
            Wait::Preempting(preempting) => self.preempting(&preempting.victims),
            Wait::Obstacle(obstacle) => self.obstacle(obstacle),
            Wait::Reserved(barrier) => self.barrier(barrier),
            Wait::Limit(refusal) => self.limit(job, refusal),
            Wait::UsageThreshold(threshold) => said(threshold, &[]),
            Wait::Licenses(shortage) => {
                let numbers =
                    [("limit", shortage.total), ("in_use", shortage.in_use), ("asked", shortage.asked)];
                said(shortage, &numbers.map(|(name, count)| (name, count.into())))
            }
        };
        let (reason, words) = reason_for(&wait);
        Cause { reason: reason.with(&words).into_owned(), ..cause }
    }

    fn preempting(&self, victims: &[JobId]) -> Cause {
        let state = &self.snapshot.state;
        let staying: Vec<_> = victims
            .iter()
            .filter_map(|id| state.jobs.get(id))
            .filter(|job| job.occupation().is_some())
            .collect();
        let shown = staying.iter().filter(|job| state.shows_job(self.asker, job)).take(MAX_NAMED);
        let names = shown.map(|job| listed_as(job)).collect::<Vec<_>>().join(", ");
        let (count, colon) = (staying.len() as u64, if names.is_empty() { "" } else { ": " });
        let text = format!(
            "room is kept for it, and it waits for {} to leave{colon}{names}",
            counted(count, "preempted job")
        );
        said(text, &[("victims", count)])
    }

    fn obstacle(&self, obstacle: &Obstacle) -> Cause {
        match obstacle {
            _ if !self.may_see(Private::Nodes) => said("the nodes that are in service cannot hold it", &[]),
            Obstacle::NodeLimit { asked, max, .. } => {
                said(obstacle, &[("limit", (*max).into()), ("asked", (*asked).into())])
            }
            Obstacle::TooManyCpus { asked, in_partition } => {
                said(obstacle, &[("limit", *in_partition), ("asked", *asked)])
            }
            _ => said(obstacle, &[]),
        }
    }

    fn barrier(&self, barrier: &Barrier) -> Cause {
        let (now, longest) = (self.machine.now, barrier.longest_limit(self.machine.now));
        if !self.may_see(Private::Reservations) {
            return said("it needs nodes that are reserved before it would end", &[]);
        }
        let text = match barrier.start > now {
            true => format!("{barrier}, and only {longest} is left before that"),
            false => barrier.to_string(),
        };
        let until = barrier.lead.is_none().then_some(barrier.end);
        Cause { until, ..said(text, &[("minutes_left", longest.0.into())]) }
    }

    fn limit(&self, job: &Job, refusal: &LimitRefusal) -> Cause {
        let of_job = Concerned { uid: Some(job.owner.uid), user: None, account: job.spec.account.as_deref() };
        if !sees_terms(&self.snapshot.state, self.asker, of_job) {
            return said("a limit of its QOS or account holds it", &[]);
        }
        let is_per = |whom| refusal.limit.name().ends_with(whom);
        let concerned = match &*refusal.set_on {
            Setter::Association { account, user } => {
                Concerned { uid: None, user: user.as_deref(), account: Some(account) }
            }
            Setter::Qos(_) => Concerned {
                uid: is_per("PerUser").then_some(job.owner.uid),
                user: None,
                account: job.spec.account.as_deref().filter(|_| is_per("PerAccount")),
            },
        };
        let (bound, asked) = (("limit", refusal.bound), ("asked", refusal.asked));
        if refusal.in_use == 0 || self.snapshot.state.shows(self.asker, Private::Usage, concerned) {
            return said(refusal, &[bound, ("in_use", refusal.in_use), asked]);
        }
        let unshared = LimitRefusal { in_use: 0, ..refusal.clone() };
        said(format!("{unshared}; too little of it is left"), &[bound, asked])
    }
}

/// As squeue names it.
fn listed_as(job: &Job) -> String {
    job.array
        .as_ref()
        .map(ToString::to_string)
        .or(job.het.map(|het| het.to_string()))
        .unwrap_or(job.id.to_string())
}

/// What has happened to a job that has started, if it is not simply running.
pub fn interruption(job: &Job) -> Option<Cause> {
    let run = job.running()?;
    let cause = match (run.eviction, run.suspended_at) {
        (Some(eviction), _) => {
            let fate = if eviction.requeue && job.may_be_requeued() { "requeued" } else { "ended" };
            Cause {
                until: Some(eviction.until),
                ..said(format!("it is being preempted, and is {fate} after its grace time"), &[])
            }
        }
        (None, Some(_)) if run.awaits_turn => {
            said("other jobs have its cores, and it resumes by itself in its turn", &[])
        }
        (None, Some(_)) => {
            said("an operator or coordinator suspended it, and only scontrol resume resumes it", &[])
        }
        (None, None) => return None,
    };
    Some(Cause { reason: Reason::None.to_string(), ..cause })
}

fn held(job: &Job, hold: Hold) -> Cause {
    let text = match hold {
        Hold::User => "it is held, and its owner may release it",
        Hold::Administrator => "an administrator holds it, and only one may release it",
        Hold::Requeued => "it was requeued and held",
        Hold::SpecialExit => "it was requeued and held for its exit code",
        Hold::LaunchFailed => "it could not be launched, and was held",
        Hold::TooManyFailures => "it failed to launch as often as MaxBatchRequeue allows, and was held",
        Hold::ReservationDeleted => "it was held when its reservation ended or was deleted",
    };
    said(job.note.as_ref().map_or(text.into(), |note| format!("{text}: {note}")), &[])
}
