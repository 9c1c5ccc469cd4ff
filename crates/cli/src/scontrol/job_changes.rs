//! The keys of `scontrol update JobId=` and `StepId=`.

use anyhow::{Context, Result, ensure};
use sluice_model::command::JobChanges;
use sluice_model::constraint::Constraint;
use sluice_model::gres::Gres;
use sluice_model::ids::StepId;
use sluice_model::resources::{Memory, MemoryUnit, Sharing};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::tres::parse_megabytes;
use sluice_model::view::JobFilter;

use super::jobs;
use super::keyword::{self, Operator, Pair};
use super::update::{replace, set};
use crate::allocation::resources::network;
use crate::input::{self, Lean};

#[derive(Clone, Copy)]
enum Key {
    JobId,
    UserId,
    TimeLimit,
    Plain(fn(&mut JobChanges, &str) -> Result<()>),
}

use Key::Plain;

#[rustfmt::skip]
const KEYS: &[(&str, Option<Key>)] = &[
    ("Job|JobId", Some(Key::JobId)),
    ("UserId", Some(Key::UserId)),
    ("TimeLimit", Some(Key::TimeLimit)),
    ("JobName|Name", Some(Plain(|job, text| set(&mut job.name, text)))),
    ("Comment", Some(Plain(|job, text| set(&mut job.comment, text)))),
    ("AdminComment", Some(Plain(|job, text| set(&mut job.admin_comment, text)))),
    ("Account", Some(Plain(|job, text| set(&mut job.account, text)))),
    ("QOS", Some(Plain(|job, text| set(&mut job.qos, text)))),
    ("WCKey", Some(Plain(|job, text| set(&mut job.wckey, text)))),
    ("Partition", Some(Plain(|job, text| replace(&mut job.partitions, input::names(text))))),
    ("ReservationName", Some(Plain(|job, text| replace(&mut job.reservations, input::names(text))))),
    ("TimeMin", Some(Plain(|job, text| set(&mut job.time_min, text.parse::<TimeLimit>()?)))),
    ("StartTime|EligibleTime", Some(Plain(|job, text| set(&mut job.begin, when(text)?)))),
    ("EndTime", Some(Plain(|job, text| set(&mut job.end, when(text)?)))),
    ("Deadline", Some(Plain(|job, text| set(&mut job.deadline, when(text)?)))),
    ("Dependency", Some(Plain(dependency))),
    ("Nice", Some(Plain(|job, text| set(&mut job.nice, input::nice(text)?)))),
    ("SiteFactor", Some(Plain(|job, text| set(&mut job.site_factor, text.parse::<i32>()?)))),
    ("Priority", Some(Plain(|job, text| set(&mut job.priority, input::priority(text)?)))),
    ("Requeue", Some(Plain(|job, text| set(&mut job.requeue, input::yes_or_no(text)?)))),
    ("ArrayTaskThrottle", Some(Plain(|job, text| set(&mut job.array_throttle, text.parse::<u32>()?)))),
    ("MailType", Some(Plain(|job, text| replace(&mut job.mail_events, input::mail_events(text)?)))),
    ("MailUser", Some(Plain(|job, text| set(&mut job.mail_user, text)))),
    ("WorkDir", Some(Plain(|job, text| set(&mut job.work_dir, input::absolute(text)?)))),
    ("StdIn", Some(Plain(|job, text| set(&mut job.stdin, text)))),
    ("StdOut", Some(Plain(|job, text| set(&mut job.stdout, text)))),
    ("StdErr", Some(Plain(|job, text| set(&mut job.stderr, text)))),
    ("NumNodes|ReqNodes", Some(Plain(node_count))),
    ("NumTasks|ReqProcs", Some(Plain(|job, text| set(&mut job.tasks, input::count(text)?)))),
    ("NumCPUs", Some(Plain(cpu_count))),
    ("TasksPerNode", Some(Plain(|job, text| set(&mut job.tasks_per_node, input::count(text)?)))),
    ("CPUsPerTask", Some(Plain(|job, text| set(&mut job.cpus_per_task, input::count(text)?)))),
    ("MinCPUsNode", Some(Plain(|job, text| set(&mut job.min_cpus_per_node, input::count(text)?)))),
    ("MinMemoryNode", Some(Plain(|job, text| set(&mut job.memory, memory(text, MemoryUnit::Node)?)))),
    ("MinMemoryCPU", Some(Plain(|job, text| set(&mut job.memory, memory(text, MemoryUnit::Cpu)?)))),
    ("MinTmpDiskNode", Some(Plain(|job, text| set(&mut job.tmp_disk_mb, parse_megabytes(text)?)))),
    ("Gres|TresPerNode", Some(Plain(|job, text| replace(&mut job.gres_per_node, gres(text)?)))),
    ("TresPerJob", Some(Plain(|job, text| replace(&mut job.gres_per_job, gres(text)?)))),
    ("TresPerTask", Some(Plain(|job, text| replace(&mut job.gres_per_task, gres(text)?)))),
    ("OverSubscribe|Shared", Some(Plain(sharing))),
    ("Contiguous", Some(Plain(|job, text| set(&mut job.contiguous, input::yes_or_no(text)?)))),
    ("Switches", Some(Plain(switches))),
    ("wait-for-switch", Some(Plain(|job, text| set(&mut job.switch_wait_seconds, text.parse::<u32>()?)))),
    ("Licenses", Some(Plain(licenses))),
    ("Features", Some(Plain(|job, text| replace(&mut job.constraint, features(text)?)))),
    ("Prefer", Some(Plain(|job, text| replace(&mut job.prefer, features(text)?)))),
    ("ReqNodeList|NodeList", Some(Plain(|job, text| replace(&mut job.required_nodes, input::hosts(text)?)))),
    ("ExcNodeList", Some(Plain(|job, text| replace(&mut job.excluded_nodes, input::hosts(text)?)))),
    ("BurstBuffer", None), ("Clusters", None), ("ClusterFeatures", None), ("CoreSpec", None),
    ("CpusPerTres", None), ("DelayBoot", None), ("Extra", None), ("MCSLabel", None),
    ("MemPerTres", None), ("Reboot", None), ("ReqCores", None), ("ReqSockets", None),
    ("ReqThreads", None), ("ResetAccrueTime", None),
    ("ThreadSpec", None), ("TresBind", None), ("TresFreq", None),
    ("TresPerSocket", None),
];

/// The jobs to change, and how. Without `JobId`, `JobName` selects the jobs.
pub fn read(pairs: &[Pair<'_>]) -> Result<(JobFilter, JobChanges)> {
    let (mut filter, mut changes) = (JobFilter::default(), JobChanges::default());
    for &pair in pairs {
        let key = keyword::supported("job parameter", pair.key, KEYS)?;
        let is_relative = pair.operator != Operator::Set;
        ensure!(!is_relative || matches!(key, Key::TimeLimit), "{} takes =, not += or -=", pair.key);
        let outcome = match key {
            Key::JobId => jobs::references(pair.value).map(|jobs| filter.jobs.extend(jobs)),
            Key::UserId => input::user(pair.value).map(|user| filter.users.push(user)).map_err(Into::into),
            Key::TimeLimit => time_limit(&mut changes, pair),
            Plain(change) => change(&mut changes, pair.value),
        };
        outcome.with_context(|| format!("Invalid {} value", pair.key))?;
    }
    if filter.jobs.is_empty() {
        filter.names.push(changes.name.take().context("JobId or JobName must say which jobs to change")?);
    }
    ensure!(changes != JobChanges::default(), "No changes specified");
    Ok((filter, changes))
}

/// The steps to change, and their new time limit.
pub fn read_for_steps(pairs: &[Pair<'_>]) -> Result<(JobFilter, JobChanges)> {
    let (mut filter, mut changes) = (JobFilter::default(), JobChanges::default());
    for &pair in pairs {
        let keys = &[("StepId", Some(true)), ("TimeLimit", Some(false))];
        if keyword::supported("step parameter", pair.key, keys)? {
            ensure!(pair.operator == Operator::Set, "{} takes =, not += or -=", pair.key);
            filter.jobs.extend(jobs::references(pair.value)?);
        } else {
            time_limit(&mut changes, pair).context("Invalid TimeLimit value")?;
        }
    }
    // Otherwise it would be the job's limit that changed.
    let are_steps = filter.jobs.iter().all(|job| job.step.is_some_and(|step| step != StepId::Batch));
    ensure!(are_steps && !filter.jobs.is_empty(), "StepId must name a step of srun, such as 7.0");
    ensure!(changes != JobChanges::default(), "No changes specified");
    Ok((filter, changes))
}

fn time_limit(job: &mut JobChanges, pair: Pair<'_>) -> Result<()> {
    let Pair { operator, value, .. } = pair.with_sign_moved();
    let sign = match operator {
        Operator::Set => return set(&mut job.time_limit, input::time_limit(value)?),
        Operator::Add => 1,
        Operator::Subtract => -1,
    };
    let minutes = value.parse::<TimeLimit>()?.minutes().context("a change must be a length of time")?;
    set(&mut job.add_minutes, sign * i32::try_from(minutes)?)
}

fn when(text: &str) -> Result<Timestamp> {
    Ok(input::date_time(text, Lean::Future)?)
}

fn dependency(job: &mut JobChanges, text: &str) -> Result<()> {
    job.dependency = Some(text.parse()?);
    Ok(())
}

fn licenses(job: &mut JobChanges, text: &str) -> Result<()> {
    replace(&mut job.licenses, Vec::from_iter((!text.is_empty()).then(|| text.parse()).transpose()?))
}

fn node_count(job: &mut JobChanges, text: &str) -> Result<()> {
    let (least, most) = input::node_range(text)?;
    (job.min_nodes, job.max_nodes) = (Some(least), Some(most));
    Ok(())
}

/// `scontrol show job` writes a fixed count as `4-4`.
fn cpu_count(job: &mut JobChanges, text: &str) -> Result<()> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    ensure!(least == most, "a range of CPUs is not supported by Sluice");
    set(&mut job.cpus, input::count(least)?)
}

fn memory(text: &str, per: MemoryUnit) -> Result<Memory> {
    Ok(Memory { megabytes: parse_megabytes(text)?, per })
}

fn gres(text: &str) -> Result<Vec<Gres>> {
    Ok(Gres::parse_list(text)?.into_iter().filter(|gres| gres.count > 0).collect())
}

fn switches(job: &mut JobChanges, text: &str) -> Result<()> {
    let (count, wait) = if text == "0" { (0, None) } else { network::switches(text)? };
    job.switch_wait_seconds = wait.or(job.switch_wait_seconds);
    set(&mut job.switches, count)
}

fn sharing(job: &mut JobChanges, text: &str) -> Result<()> {
    set(&mut job.sharing, if input::yes_or_no(text)? { Sharing::Oversubscribe } else { Sharing::Exclusive })
}

fn features(text: &str) -> Result<Vec<Constraint>> {
    Ok(if text.is_empty() { Vec::new() } else { vec![text.parse()?] })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(line: &str) -> Result<(JobFilter, JobChanges)> {
        read(&keyword::pairs(&input::words(line)?)?)
    }

    #[test]
    fn keys_may_be_abbreviated_and_cleared() {
        let (filter, job) =
            changes("job 7,8_2 part=dev numnodes=2-4 dep= Features= nice JobName=new").unwrap();
        assert_eq!((filter.jobs.len(), filter.names.len()), (2, 0));
        assert_eq!((job.min_nodes, job.max_nodes, job.nice), (Some(2), Some(4), Some(100)));
        assert_eq!(job.constraint.unwrap().items, []);
        assert!(job.dependency.unwrap().is_empty());
        assert_eq!(job.name.as_deref(), Some("new"));
    }

    #[test]
    fn a_limit_can_be_set_or_moved() {
        let moved = ["+=30", "=+30", "-=1:00:00", "=30"]
            .map(|form| changes(&format!("job=1 TimeLimit{form}")).unwrap().1.add_minutes);
        assert_eq!(moved, [Some(30), Some(30), Some(-60), None]);
    }

    #[test]
    fn a_name_selects_when_no_id_does() {
        let (filter, job) = changes("JobName=old Comment=x").unwrap();
        assert_eq!((filter.names, job.name), (vec!["old".to_owned()], None));
        for bad in [
            "JobId= JobName=old Comment=x",
            "Comment=x",
            "job=1",
            "job=1 Time=5",
            "job=1 Nice+=1",
            "job=1 Extra=a",
        ] {
            assert!(changes(bad).is_err(), "{bad}");
        }
    }
}
