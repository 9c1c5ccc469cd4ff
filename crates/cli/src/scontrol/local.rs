//! The commands about the node that scontrol runs on: its jobs, steps and processes.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::hostlist;
use sluice_model::ids::JobRef;
use sluice_model::step::StepView;
use sluice_model::view::{JobFilter, JobQuery};

use super::{Control, jobs};
use crate::format::listing::node_name;
use crate::format::{self, date_line};
use crate::json::{self, Process};
use crate::{input, session, sstat};

/// The node that is named, or else this one, and the steps on it.
fn steps_on(control: &mut Control, node: Option<&String>) -> Result<(String, Vec<StepView>)> {
    let asked = node.cloned().or_else(|| std::env::var("SLURMD_NODENAME").ok());
    let node = node_name(&control.cluster.view()?, asked.as_deref().unwrap_or("localhost"));
    let node = if asked.is_some() { node? } else { node.ok().context("this host is not a compute node")? };
    let filter = JobFilter { nodes: vec![node.clone()], ..JobFilter::default() };
    let mut steps = control.cluster.steps(&JobQuery { filter, all_partitions: true, detail: false })?;
    steps.retain(|step| hostlist::expand(&step.record.node_list).is_ok_and(|nodes| nodes.contains(&node)));
    Ok((node, steps))
}

fn at_most(count: usize, words: &[String], keyword: &str) -> Result<()> {
    ensure!(words.len() <= count, "too many arguments for keyword: {keyword}");
    Ok(())
}

pub fn list_jobs(control: &mut Control, words: &[String]) -> Result<()> {
    at_most(1, words, "listjobs")?;
    let mut jobs =
        Vec::from_iter(steps_on(control, words.first())?.1.iter().map(|step| step.record.attempt.job));
    jobs.dedup();
    if control.json {
        return control.printer()?.print(json::jobs_on_node(&jobs));
    }
    session::print(jobs.iter().fold("JOBID\n".to_owned(), |text, job| text + &format!("{job:<8}\n")))
}

pub fn list_steps(control: &mut Control, words: &[String]) -> Result<()> {
    at_most(1, words, "liststeps")?;
    let (_, steps) = steps_on(control, words.first())?;
    if control.json {
        return control.printer()?.print(json::steps_on_node(&steps));
    }
    let lines = steps
        .iter()
        .map(|step| format!("{:<8} {:8}\n", step.record.attempt.job, step.record.step.to_string()));
    session::print("JOBID    STEPID  \n".to_owned() + &String::from_iter(lines))
}

/// Of the steps that are named, or else of all that the caller may look into.
fn processes(control: &mut Control, named: &[JobRef], node: Option<&String>) -> Result<Vec<Process>> {
    let (node, mut steps) = steps_on(control, node)?;
    steps.retain(|step| named.is_empty() || named.iter().any(|named| format::step::is_named(step, named)));
    if let ([job, ..], []) = (named, &steps[..]) {
        bail!("There are no steps for job {job} on node {node}");
    }
    let (settings, mut processes) = (control.cluster.launch_settings()?, Vec::new());
    for step in steps {
        let (job, id) = (step.record.attempt.job, step.record.step);
        let measured =
            sstat::measure(&mut control.cluster, &settings, &step.record, Some(&node)).and_then(|reports| {
                let pids = reports.into_iter().next().map(|report| report.measurement).transpose();
                Ok(pids.map_err(anyhow::Error::msg)?.unwrap_or_default().pids)
            });
        match measured {
            Ok(pids) => {
                processes.extend(with_ranks(pids).map(|(pid, ranks)| Process { pid, job, step: id, ranks }))
            }
            Err(_) if named.is_empty() && step.uid != input::me() => {}
            Err(why) => control.fail(format_args!("cannot list the processes of step {job}.{id}: {why:#}")),
        }
    }
    Ok(processes)
}

/// A task is the first process with its ranks whose parent is outside the step.
fn with_ranks(mut pids: Vec<u32>) -> impl Iterator<Item = (u32, Option<(u32, u32)>)> {
    pids.sort_unstable();
    let (members, mut seen) = (HashSet::<u32>::from_iter(pids.iter().copied()), HashSet::new());
    pids.into_iter().map(move |pid| {
        let is_topmost = parent(pid).is_some_and(|parent| !members.contains(&parent));
        (pid, is_topmost.then(|| ranks(pid)).flatten().filter(|ranks| seen.insert(*ranks)))
    })
}

fn parent(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    number_after(&status, b'\n', "PPid:")
}

/// Its rank on the node, and in the step.
fn ranks(pid: u32) -> Option<(u32, u32)> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    number_after(&environment, 0, "SLURM_LOCALID=").zip(number_after(&environment, 0, "SLURM_PROCID="))
}

fn number_after(entries: &[u8], separator: u8, key: &str) -> Option<u32> {
    let value =
        entries.split(|byte| *byte == separator).find_map(|entry| entry.strip_prefix(key.as_bytes()))?;
    str::from_utf8(value).ok()?.trim().parse().ok()
}

/// `[JOB[.STEP]|*] [NODE]`
pub fn list_pids(control: &mut Control, words: &[String]) -> Result<()> {
    at_most(2, words, "listpids")?;
    let named = words.first().filter(|word| *word != "*").map(|word| jobs::references(word)).transpose()?;
    let processes = processes(control, &named.unwrap_or_default(), words.get(1))?;
    if control.json {
        return control.printer()?.print(json::processes(&processes));
    }
    let lines = processes.iter().map(|Process { pid, job, step, ranks }| {
        let [local, global] = ranks.map_or(["-", "-"].map(String::from), |(local, global)| {
            [local, global].map(|rank| rank.to_string())
        });
        format!("{pid:<8} {job:<8} {:8} {local:7} {global:9}\n", step.to_string())
    });
    session::print("PID      JOBID    STEPID   LOCALID GLOBALID\n".to_owned() + &String::from_iter(lines))
}

pub fn pid_info(control: &mut Control, words: &[String]) -> Result<()> {
    at_most(1, words, "pidinfo")?;
    let pid: u32 = words[0].parse().ok().with_context(|| format!("Invalid pid {}", words[0]))?;
    let process = processes(control, &[], None)?.into_iter().find(|process| process.pid == pid);
    let Process { job, step, .. } = process.context("Failed to locate job for requested pid")?;
    let filter = JobFilter { jobs: vec![job.into()], ..JobFilter::default() };
    let views = control.cluster.jobs(&JobQuery { filter, all_partitions: true, detail: false })?;
    session::print(match views.iter().find(|view| view.id == job).and_then(format::job::end) {
        Some(end) => format!(
            "Slurm JobId={job}.{step} ends at {}\nJob remaining time is {} seconds\n",
            date_line(end),
            end.whole_seconds_since(format::now())
        ),
        None => format!("Slurm JobId={job}.{step} has no time limit\n"),
    })
}
