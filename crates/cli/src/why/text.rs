//! An explanation in a few plain lines.

use sluice_model::counted;
use sluice_model::explanation::{Cause, Explanation, JobAhead, NodeGroup, Remedy};
use sluice_model::job::JobState;
use sluice_model::time::{Timestamp, short_form};

use crate::format::{self, timestamp};

/// A longer list of nodes would bury its line.
const MAX_NAMES_BYTES: usize = 40;

pub fn of(explanation: &Explanation, now: Timestamp) -> String {
    let job = &explanation.job;
    let title = format!("Job {} ({})", super::job_name(explanation), job.name);
    let ran = short_form(job.run_seconds);
    // A job that was requeued shows as completing while its last run is cleaned up.
    let is_waiting = !explanation.causes.is_empty()
        && !matches!(job.state, JobState::Running | JobState::Suspended | JobState::Configuring);
    let mut lines = vec![match job.state {
        _ if is_waiting => {
            format!("{title} is waiting: {}.", job.reason.with(&job.reason_suffix))
        }
        JobState::Running => {
            format!("{title} is not waiting: it has been running on {} for {ran}.", job.node_list)
        }
        JobState::Suspended => format!("{title} is suspended on {}, after running for {ran}.", job.node_list),
        JobState::Configuring => format!("{title} has its nodes, and waits for them to be powered up."),
        JobState::Completing => format!("{title} is not waiting: it has ended, and is being cleaned up."),
        state => format!("{title} is not waiting: it has ended as {state}."),
    }];
    lines.extend(explanation.causes.iter().flat_map(|cause| cause_lines(cause, now)));
    if is_waiting {
        lines.push(match explanation.expected_start {
            Some(start) => format!("It should start at {}, or sooner if jobs end early.", moment(start, now)),
            None if !explanation.is_complete => "There was no time to work out when it should start.".into(),
            None => "No start can be foreseen as things stand.".into(),
        });
        lines.extend(explanation.remedies.iter().map(remedy_line));
        match (explanation.remedies.is_empty(), explanation.is_complete) {
            (true, true) => lines.push("No one change to the job would start it now.".into()),
            (_, false) => lines.push("There was no time to try every change to the job.".into()),
            (false, true) => {}
        }
    }
    let mut text = String::new();
    for line in lines {
        format::push_printable(&mut text, &line);
        text.push('\n');
    }
    text
}

fn cause_lines(cause: &Cause, now: Timestamp) -> Vec<String> {
    let place = cause.partition.as_ref().map(|name| format!("in partition {name}, ")).unwrap_or_default();
    let until = cause.until.map(|until| format!(", until {}", moment(until, now))).unwrap_or_default();
    let mut lines = vec![capitalised(&format!("{place}{}{until}.", cause.text))];
    if !cause.nodes.is_empty() {
        let total: u32 = cause.nodes.iter().map(|group| group.count).sum();
        let groups: Vec<_> = cause.nodes.iter().map(node_group).collect();
        lines.push(format!("  Of {}: {}.", counted(total.into(), "node"), groups.join("; ")));
    }
    if cause.jobs_ahead > 0 {
        let mut named: Vec<_> = cause.first_ahead.iter().map(|job| job_ahead(job, now)).collect();
        let others = cause.jobs_ahead.saturating_sub(named.len() as u64);
        named.extend((others > 0 && !named.is_empty()).then(|| format!("and {others} more")));
        let list = if named.is_empty() { String::new() } else { format!(": {}", named.join(", ")) };
        lines.push(format!("  {} ahead{list}.", counted(cause.jobs_ahead, "job")));
    }
    lines
}

fn node_group(NodeGroup { condition, count, names }: &NodeGroup) -> String {
    match names.len() {
        1..=MAX_NAMES_BYTES => format!("{count} {condition} ({names})"),
        _ => format!("{count} {condition}"),
    }
}

fn job_ahead(job: &JobAhead, now: Timestamp) -> String {
    let start =
        job.expected_start.map(|start| format!(", starts in {}", length(start, now))).unwrap_or_default();
    format!(
        "{} ({}, priority {}, {}{start})",
        job.id,
        job.user,
        job.priority,
        counted(job.nodes.into(), "node")
    )
}

fn remedy_line(Remedy { change, command, preempts }: &Remedy) -> String {
    capitalised(&match preempts {
        0 => format!("{change} it would start now: {command}"),
        _ => format!("{change} it would preempt {} and start: {command}", counted((*preempts).into(), "job")),
    })
}

fn moment(time: Timestamp, now: Timestamp) -> String {
    format!("{} (in {})", timestamp(time), length(time, now))
}

fn length(time: Timestamp, now: Timestamp) -> String {
    let seconds = time.since(now).as_secs();
    let minutes = (seconds + 30) / 60;
    match (minutes / (24 * 60), minutes / 60 % 24, minutes % 60) {
        _ if seconds < 90 => format!("{seconds} s"),
        (0, 0, minutes) => format!("{minutes} min"),
        (0, hours, 0) => format!("{hours} h"),
        (0, hours, minutes) => format!("{hours} h {minutes} min"),
        (days, hours, _) => format!("{days} d {hours} h"),
    }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
