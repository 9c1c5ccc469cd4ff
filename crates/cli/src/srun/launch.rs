//! Runs a step that has been given its resources, between srun's own prolog and epilog.

use anyhow::{Context, Result, ensure};
use sluice_model::link::{Route, TaskLaunch};
use sluice_model::step::{Permit, StepLayout};
use sluice_rpc::link::Dialer;

use super::hooks::Hook;
use super::part::Part;
use super::policy::Policy;
use super::step::{Outcome, Prepared, Sources, Step};
use super::streams::{self, Ends, Placed};
use super::{NAME, torch, variables};
use crate::allocation::environment::Environment;
use crate::console::{Console, UserTerminal};
use crate::links::Links;
use crate::session::{self, Cluster};

/// One part, ready for its nodes.
struct Ready {
    environment: Environment,
    launch: TaskLaunch,
    ends: Ends,
    needs_port: bool,
}

/// `StepId=7.0`
pub fn title(permit: &Permit) -> String {
    let first = permit.parts.first();
    first.map(|part| format!("StepId={}.{}", part.attempt.job, part.step)).unwrap_or_default()
}

pub fn run(
    cluster: &mut Cluster,
    parts: &[Part],
    policy: &Policy,
    dialer: Dialer,
    terminal: Option<UserTerminal>,
    sources: Sources<'_>,
) -> Result<Outcome> {
    let (permit, jobs) = (dialer.permit(), &dialer.ticket().jobs);
    ensure!(
        [permit.parts.len(), jobs.len()] == [parts.len(); 2],
        "the controller did not grant every part of the step"
    );
    let warns = parts.iter().any(|part| part.launch.torch) && !policy.quiet;
    if let Some(warning) = warns.then(|| torch::crowding(permit)).flatten() {
        session::note(format_args!("{NAME}: warning: {warning}"));
    }
    let (mut ready, mut launches) = (Vec::new(), Vec::new());
    for ((part, layout), job) in parts.iter().zip(&permit.parts).zip(jobs) {
        let mut environment = variables::for_tasks(part, permit, jobs, sources.held.is_some())?;
        let needs_port = part.launch.torch && torch::set_master(&mut environment, &part.options, permit);
        let mut launch = part.launch.clone();
        if let Some(broadcast) = &part.broadcast {
            broadcast.send(
                cluster,
                &policy.settings,
                layout,
                &mut launch,
                &mut environment,
                sources.signals,
            )?;
        }
        launch.context.environment = variables::entries(&environment, &launch.context.arguments)?;
        let ends =
            open(part, Placed { layout, job, tasks: permit.task_count() }, terminal.as_ref(), &mut launch)?;
        launches.extend(for_each_node(part, layout, &launch)?);
        ready.push(Ready { environment, launch, ends, needs_port });
    }
    let environment =
        std::mem::take(&mut ready.first_mut().context("the step was given no nodes")?.environment);
    let prepared = Prepared { launches, needs_port: ready.iter().any(|part| part.needs_port), terminal };
    let outcome = Hook::Prolog.run(&parts[0].options, &policy.settings, &environment).and_then(|has_run| {
        // A prolog or a copy may outlast the ticket.
        let is_stale = has_run || parts.iter().any(|part| part.broadcast.is_some());
        let dialer = if is_stale {
            cluster.renew(dialer).context("the step can no longer be launched")?
        } else {
            dialer
        };
        let (title, links) = (title(dialer.permit()), Links::new(dialer, &policy.settings)?);
        let console = connect(&links, ready)?;
        Step::start(policy, title, links, console, prepared).follow(sources)
    });
    if let Err(failure) = Hook::Epilog.run(&parts[0].options, &policy.settings, &environment) {
        session::error(NAME, format_args!("{failure:#}"));
    }
    outcome
}

fn open(
    part: &Part,
    placed: Placed<'_>,
    terminal: Option<&UserTerminal>,
    launch: &mut TaskLaunch,
) -> Result<Ends> {
    match terminal {
        Some(terminal) => streams::join_terminal(&part.options, terminal, launch),
        None => placed.open(&part.options, launch),
    }
}

fn for_each_node(part: &Part, layout: &StepLayout, launch: &TaskLaunch) -> Result<Vec<TaskLaunch>> {
    let for_node = |ranks| {
        let commands =
            part.programs.as_ref().map(|programs| programs.commands(ranks, &launch.context.arguments[1..]));
        Ok(TaskLaunch { commands: commands.transpose()?.unwrap_or_default(), ..launch.clone() })
    };
    layout.shares.iter().map(|share| for_node(share.ranks.iter())).collect()
}

fn connect(links: &Links, ready: Vec<Ready>) -> Result<Console> {
    let (mut console, mut numbers) = (Console::new(links)?, 0..);
    for (Ready { launch, ends, .. }, layout) in ready.into_iter().zip(&links.permit().parts) {
        let peers: Vec<_> = layout.shares.iter().zip(&mut numbers).collect();
        let all: Vec<_> = peers.iter().map(|(_, peer)| *peer).collect();
        console.connect_output(&all, ends.output, ends.error, launch.label)?;
        let readers = peers.iter().filter(|(share, _)| match launch.input {
            Route::Rank(rank) => share.ranks.contains(rank),
            _ => true,
        });
        if let Some(file) = ends.input {
            console.connect_input(readers.map(|(_, peer)| *peer).collect(), file)?;
        }
    }
    Ok(console)
}
