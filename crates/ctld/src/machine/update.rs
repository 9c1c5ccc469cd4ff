//! `scontrol update job` and `scontrol top`.

use std::sync::Arc;

use sluice_model::access::{Action, Caller};
use sluice_model::agent::TerminationCause;
use sluice_model::command::{JobChanges, Replacement};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::resources::Resources;
use sluice_model::spec::JobSpec;
use sluice_model::spec::Text;
use sluice_model::time::TimeLimit;

use super::Machine;
use super::admission::check_form;
use super::entitlement::closed_among;
use crate::record::Hold;
use crate::state::Job;

fn set<T: Clone>(value: &mut T, new: &Option<T>) {
    new.iter().for_each(|new| value.clone_from(new));
}

fn set_some<T: Copy>(value: &mut Option<T>, new: Option<T>) {
    *value = new.or(*value);
}

fn set_text(value: &mut Option<Text>, new: &Option<String>) {
    set(value, &new.as_ref().map(|new| Some(Text::from(new)).filter(|new| !new.is_empty())));
}

fn set_list<T: Clone>(value: &mut Vec<T>, new: &Option<Replacement<T>>) {
    new.iter().for_each(|new| value.clone_from(&new.items));
}

/// Whether the pattern of one of its files has `%x`, with or without a width.
fn has_name_in_a_path(spec: &JobSpec) -> bool {
    let patterns = [&spec.stdin, &spec.stdout, &spec.stderr].into_iter().flatten();
    let mut fields = patterns.flat_map(|pattern| pattern.split('%').skip(1));
    fields.any(|field| field.trim_start_matches(|letter: char| letter.is_ascii_digit()).starts_with('x'))
}

/// What may change while a job runs.
fn change_labels(spec: &mut JobSpec, changes: &JobChanges) {
    set(&mut spec.name, &changes.name);
    set(&mut spec.nice, &changes.nice);
    set(&mut spec.site_factor, &changes.site_factor);
    set_text(&mut spec.comment, &changes.comment);
    set_text(&mut spec.admin_comment, &changes.admin_comment);
    set_text(&mut spec.mail_user, &changes.mail_user);
    set_list(&mut spec.mail_events, &changes.mail_events);
    set_some(&mut spec.requeue, changes.requeue);
    set_some(&mut spec.priority, changes.priority.filter(|priority| *priority > 0));
}

/// What may change only while it waits.
fn change_request(spec: &mut JobSpec, changes: &JobChanges) {
    set_text(&mut spec.account, &changes.account);
    set_text(&mut spec.qos, &changes.qos);
    set_text(&mut spec.wckey, &changes.wckey);
    set_list(&mut spec.partitions, &changes.partitions);
    set_some(&mut spec.time_min, changes.time_min);
    set_some(&mut spec.deadline, changes.deadline);
    set(&mut spec.work_dir, &changes.work_dir.as_ref().map(Text::from));
    set_text(&mut spec.stdin, &changes.stdin);
    set_text(&mut spec.stdout, &changes.stdout);
    set_text(&mut spec.stderr, &changes.stderr);
    change_resources(Arc::make_mut(&mut spec.resources), changes);
}

fn change_resources(resources: &mut Resources, changes: &JobChanges) {
    set_some(&mut resources.cpus_per_task, changes.cpus_per_task);
    let tasks_for_cpus = changes.cpus.map(|cpus| cpus.div_ceil(resources.cpus_per_task.unwrap_or(1).max(1)));
    set_some(&mut resources.tasks, changes.tasks.or(tasks_for_cpus));
    if let Some(nodes) = changes.min_nodes {
        (resources.min_nodes, resources.max_nodes) = (Some(nodes), changes.max_nodes);
        // Or the nodes without a task would be dropped again.
        resources.tasks = resources.tasks.map(|tasks| tasks.max(nodes));
    }
    set_some(&mut resources.tasks_per_node, changes.tasks_per_node);
    set_some(&mut resources.min_cpus_per_node, changes.min_cpus_per_node);
    set_some(&mut resources.memory, changes.memory);
    set(&mut resources.tmp_disk_mb, &changes.tmp_disk_mb);
    set(&mut resources.sharing, &changes.sharing);
    super::switches::change_switches(resources, changes);
    set(&mut resources.contiguous, &changes.contiguous);
    set_list(&mut resources.gres_per_node, &changes.gres_per_node);
    set_list(&mut resources.gres_per_job, &changes.gres_per_job);
    set_list(&mut resources.gres_per_task, &changes.gres_per_task);
    set_list(&mut resources.reservations, &changes.reservations);
    set_list(&mut resources.required_nodes, &changes.required_nodes);
    set_list(&mut resources.excluded_nodes, &changes.excluded_nodes);
    set(
        &mut resources.licenses,
        &changes.licenses.as_ref().map(|new| new.items.first().cloned().map(Box::new)),
    );
    for (constraint, new) in
        [(&mut resources.constraint, &changes.constraint), (&mut resources.prefer, &changes.prefer)]
    {
        set(constraint, &new.as_ref().map(|new| new.items.first().cloned().map(Box::new)));
    }
}

impl Machine {
    /// Applies all of the changes or none.
    pub(super) fn update(
        &mut self,
        caller: &Caller,
        closed: &[String],
        job: &Job,
        changes: &JobChanges,
    ) -> Result<(), Rejection> {
        if job.ending.is_some() {
            return Err(RejectionKind::AlreadyFinished.into());
        }
        let mut record = job.record.clone();
        let mut spec = JobSpec::clone(&job.spec);
        let kept = self.kept_nodes(job, changes)?;
        // A job that shrinks still asks for its first size, should it be requeued.
        let mut asked = changes.clone();
        if kept.is_some() {
            (asked.min_nodes, asked.required_nodes) = (None, None);
        }
        if !job.is_pending() {
            asked.licenses = None;
        }
        change_request(&mut spec, &asked);
        if !job.is_pending() && (spec != *job.spec || changes.begin.is_some() || changes.dependency.is_some())
        {
            return Err(RejectionKind::JobNotPending.into());
        }
        change_labels(&mut spec, changes);
        if let Some(limit) = self.new_limit(caller, job, changes)? {
            spec.time_limit = Some(limit);
            spec.time_min = spec.time_min.map(|least| least.min(limit));
            if let Some(run) = &mut record.run {
                run.was_warned &= limit <= run.limit;
                run.limit = limit;
            }
        }
        check_form(&spec)?;
        if job.is_pending() {
            super::elastic::check_form(&spec)?;
        }
        self.check_privileges(caller, &spec, &job.spec)?;
        // The files are opened as the owner, so choosing them is acting as the owner.
        let sets_a_path = [&changes.work_dir, &changes.stdin, &changes.stdout, &changes.stderr]
            .iter()
            .any(|path| path.is_some());
        let renames_a_file = spec.name != job.spec.name && has_name_in_a_path(&spec);
        if (sets_a_path || renames_a_file)
            && caller.uid != job.owner.uid
            && !self.may(caller, Action::SubmitAs(job.owner.uid))
        {
            return Err(RejectionKind::AccessDenied.because(
                "only the job's owner or root may change its files, or a name that they hold as %x",
            ));
        }
        let names = |spec: &JobSpec| [&spec.account, &spec.qos, &spec.wckey].map(Clone::clone);
        if spec.resources != job.spec.resources
            || spec.partitions != job.spec.partitions
            || names(&spec) != names(&job.spec)
        {
            self.admit(&mut spec, &job.owner, closed, job.hold.is_some(), Some(&job.spec))?;
            if spec.partitions != job.spec.partitions {
                record.closed_partitions = closed_among(&spec, closed);
            }
        }
        if let Some(priority) = changes.priority {
            self.check_hold(caller, job)?;
            let hold = if self.may(caller, Action::OverrideJob) { Hold::Administrator } else { Hold::User };
            if priority > 0 && job.hold.is_some() {
                return Err(RejectionKind::InvalidRequest.because("the job is held; release it first"));
            }
            record.hold = (priority == 0).then_some(hold);
        }
        if let Some(dependency) = &changes.dependency {
            record.dependency = self.admit_dependency(dependency.clone(), Some(job))?;
        }
        if changes.begin.is_some() {
            (record.begin, record.eligible) = (changes.begin, None);
        }
        let array = job.array.as_ref().map(|part| (part.array, part.throttle));
        if changes.array_throttle.is_some() && array.is_none() {
            return Err(RejectionKind::InvalidArray.because("the job is not an array"));
        }
        if let Some(kept) = kept.as_ref().filter(|_| spec.resources.is_elastic) {
            // Or it would grow again.
            let range = Arc::make_mut(&mut spec.resources);
            (range.min_nodes, range.max_nodes) =
                (range.min_nodes.min(Some(kept.len())), changes.max_nodes.max(Some(kept.len())));
        }
        record.spec = spec.into();
        self.check_changed_limits(caller, job, &mut record, changes)?;
        self.put_job(record);
        if let Some((job, kept)) = self.job(job.id).zip(kept) {
            self.shrink(&job, kept, TerminationCause::Superseded);
        }
        let throttle = changes.array_throttle.map(|throttle| Some(throttle).filter(|throttle| *throttle > 0));
        if let Some(((array, _), throttle)) = array.zip(throttle).filter(|((_, old), new)| old != new) {
            self.set_throttle(array, throttle);
        }
        self.unsettled.push_back(job.id);
        self.settle();
        Ok(())
    }

    fn new_limit(
        &self,
        caller: &Caller,
        job: &Job,
        changes: &JobChanges,
    ) -> Result<Option<TimeLimit>, Rejection> {
        let invalid = |why: &str| RejectionKind::InvalidTimeLimit.because(why);
        let old = self.state.time_limit(job);
        let minutes = match (changes.time_limit, changes.add_minutes, changes.end) {
            (Some(TimeLimit(0) | TimeLimit::UNLIMITED), ..) => i64::from(u32::MAX),
            (Some(limit), ..) => limit.0.into(),
            (None, Some(more), _) => {
                i64::from(old.minutes().ok_or_else(|| invalid("the job has no limit to change"))?)
                    + i64::from(more)
            }
            (None, None, Some(end)) => {
                let run = job.running().ok_or(RejectionKind::JobNotRunning)?;
                end.whole_seconds_since(run.time_after(Default::default())).div_ceil(60) as i64
            }
            (None, None, None) => return Ok(None),
        };
        let limit = u32::try_from(minutes).ok().filter(|minutes| *minutes > 0).map(TimeLimit);
        let limit = limit.ok_or_else(|| invalid("the limit must be at least a minute"))?;
        if limit > old && !self.may(caller, Action::OverrideJob) {
            if !job.is_pending() {
                return Err(
                    RejectionKind::AccessDenied.because("only an administrator may extend a running job")
                );
            }
            let names = changes.partitions.as_ref().map_or(job.partitions(), |new| &new.items);
            let most = names
                .iter()
                .filter_map(|name| self.state.partition(name))
                .map(|partition| partition.max_time)
                .max();
            if let Some(most) = most.filter(|most| {
                limit > *most
                    && !self.state.qos_has(&job.spec, sluice_model::accounts::QosFlag::PartitionTimeLimit)
            }) {
                return Err(invalid(&format!("the partition allows {most}")));
            }
        }
        Ok(Some(limit))
    }

    /// An administrator's job moves up. A user's other jobs move down, so that nobody else is overtaken.
    pub(super) fn top(&mut self, caller: &Caller, job: &Job) -> Result<(), Rejection> {
        let is_administrator = self.may(caller, Action::OverrideJob);
        if !is_administrator && !self.state.config.jobs.users_may_top {
            return Err(RejectionKind::AccessDenied.because("SchedulerParameters lacks enable_user_top"));
        }
        if !job.is_pending() || job.hold.is_some() {
            return Err(
                RejectionKind::JobNotPending.because("only a job that is waiting its turn can be moved")
            );
        }
        let snapshot = self.snapshot();
        let own = snapshot.priority(job);
        let is_rival = |other: &&Arc<Job>| {
            other.id != job.id
                && other.is_pending()
                && other.owner.uid == job.owner.uid
                && other.partitions() == job.partitions()
        };
        let leads = snapshot.state.jobs.values().filter(is_rival).filter_map(|other| {
            Some((
                other.id,
                i32::try_from(snapshot.priority(other).checked_sub(own)?)
                    .unwrap_or(i32::MAX)
                    .saturating_add(1),
            ))
        });
        let mut moves: Vec<_> = leads.collect();
        if is_administrator {
            // From the floor of 1, the nice value that sank it there has to go as well.
            let sunk = if own == 1 { job.spec.nice.max(0).saturating_add(1) } else { 0 };
            moves = moves
                .iter()
                .map(|lead| lead.1)
                .max()
                .map(|lead| (job.id, -lead.saturating_add(sunk)))
                .into_iter()
                .collect();
        } else if own == 1 && !moves.is_empty() {
            return Err(RejectionKind::Disabled
                .because("the job has the lowest priority, so no job can be put behind it"));
        }
        for (id, nicer) in moves {
            self.edit_job(id, |job| Arc::make_mut(&mut job.spec).nice = job.spec.nice.saturating_add(nicer));
        }
        Ok(())
    }
}
