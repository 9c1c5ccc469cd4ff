//! Follows a step from its launch until its last output is written, in one poll loop that no file can block.

mod ending;
mod interrupts;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use sluice_model::agent::TerminationCause;
use sluice_model::interactive::JobNews;
use sluice_model::launch_settings::Mpi;
use sluice_model::link::{TaskLaunch, ToNode};
use sluice_model::step::StepNews;

use self::ending::Ending;
use super::NAME;
use super::exchange::Exchange;
use super::policy::Policy;
use super::tasks::{self, Fate, Tasks};
use crate::allocation::feed::Feed;
use crate::allocation::hold::Held;
use crate::console::{Console, UserTerminal};
use crate::links::Links;
use crate::signals::Signals;

/// Tasks that end within this time of each other share a line, which comes after their last output.
const TELL_DELAY: Duration = Duration::from_millis(100);
/// How long the controller gets to store the step's end, once the nodes are done.
const END_WAIT: Duration = Duration::from_secs(5);

/// All that is ready before the first node is contacted.
pub struct Prepared {
    /// By peer.
    pub launches: Vec<TaskLaunch>,
    /// `--torch`: rank 0's node must find a port first.
    pub needs_port: bool,
    pub terminal: Option<UserTerminal>,
}

/// Where a step hears of anything but its nodes.
pub struct Sources<'a> {
    pub signals: &'a Signals,
    pub news: &'a Feed<StepNews>,
    pub held: Option<&'a mut Held>,
}

pub struct Outcome {
    pub fate: Fate,
    /// By Ctrl-C.
    pub interrupted: bool,
    /// The rank and node that failed first, and how.
    pub first_failure: Option<String>,
}

pub struct Step<'a> {
    policy: &'a Policy,
    /// `StepId=7.0`
    title: String,
    links: Links,
    console: Console,
    tasks: Tasks,
    mpi: Mpi,
    exchange: Exchange,
    /// Empty once they are sent.
    launches: Vec<TaskLaunch>,
    /// For each peer that resolves an image's tag, those that wait to hear of it.
    followers: BTreeMap<u32, Vec<u32>>,
    /// Until rank 0 has started, so that Ctrl-C still reaches srun.
    waiting_terminal: Option<UserTerminal>,
    /// The peers that were given up.
    lost: BTreeSet<u32>,
    last_interrupt: Option<Instant>,
    tell_at: Option<Instant>,
    last_told: Option<Fate>,
    /// Whether the controller may still say that the step has ended.
    expects_end: bool,
    idle_since: Option<Instant>,
    ending: Ending,
}

impl<'a> Step<'a> {
    pub fn start(
        policy: &'a Policy,
        title: String,
        links: Links,
        console: Console,
        prepared: Prepared,
    ) -> Self {
        let mut step = Self {
            policy,
            title,
            tasks: Tasks::new(links.permit().peers().map(|(_, share)| share.ranks.clone()).collect()),
            mpi: prepared.launches.first().map_or(Mpi::None, |launch| launch.mpi),
            exchange: Exchange::new(links.peers().end),
            links,
            console,
            launches: prepared.launches,
            followers: BTreeMap::new(),
            waiting_terminal: prepared.terminal,
            lost: BTreeSet::new(),
            last_interrupt: None,
            tell_at: None,
            last_told: None,
            expects_end: true,
            idle_since: None,
            ending: Ending::default(),
        };
        match step.links.peers().find(|peer| prepared.needs_port && step.tasks.ranks(*peer).contains(0)) {
            Some(master) => step.links.send(master, &ToNode::ReservePort),
            None => step.launch(),
        }
        step
    }

    fn launch(&mut self) {
        let mut resolvers = BTreeMap::new();
        for (mut launch, peer) in std::mem::take(&mut self.launches).into_iter().zip(0..) {
            let tag = launch.context.container.as_ref().and_then(|container| container.unresolved());
            let resolver = tag.map(|tag| *resolvers.entry(tag.name()).or_insert(peer));
            if let Some(resolver) = resolver.filter(|resolver| *resolver != peer) {
                self.followers.entry(resolver).or_default().push(peer);
                launch.awaits_digest = true;
            }
            if self.policy.verbose {
                let ranks = self.tasks.ranks(peer);
                let (title, node, count) = (&self.title, self.links.node(peer), ranks.len());
                self.say(format!("launching {title} on host {node}, {count} tasks: {ranks}"));
            }
            self.links.send(peer, &ToNode::Launch(Box::new(launch)));
        }
    }

    pub fn follow(mut self, mut sources: Sources<'_>) -> Result<Outcome> {
        while !self.is_over() {
            if self.launches.is_empty() && self.waiting_terminal.is_none() {
                self.console.feed(&self.links);
            }
            let end_at = self.idle_since.filter(|_| self.expects_end).map(|since| since + END_WAIT);
            let deadline = [self.tell_at, end_at, self.next_alarm()].into_iter().flatten().min();
            let mut own = vec![sources.signals.as_fd(), sources.news.as_fd(), self.console.as_fd()];
            own.extend(sources.held.as_deref().map(AsFd::as_fd));
            let turn = self.links.wait(&own, deadline)?;
            if turn.readable[0] {
                sources.signals.take().into_iter().for_each(|signal| self.on_signal(signal));
            }
            if turn.readable[1] {
                sources.news.take().into_iter().for_each(|news| self.on_news(news));
            }
            if turn.readable[2] {
                self.console.serve(&mut self.links).into_iter().for_each(|trouble| self.on_trouble(trouble));
            }
            if let Some(held) = sources.held.as_deref_mut().filter(|_| turn.readable[3]) {
                held.news().into_iter().for_each(|news| self.on_job_news(news));
            }
            turn.events.into_iter().for_each(|(peer, event)| self.on_event(peer, event));
            self.on_time(Instant::now());
        }
        Ok(self.outcome())
    }

    fn is_over(&self) -> bool {
        self.ending.is_abandoned
            || self.idle_since.is_some() && !self.expects_end && self.console.is_drained()
    }

    fn on_time(&mut self, now: Instant) {
        self.ring_alarms(now);
        if self.tell_at.is_some_and(|when| when <= now) {
            self.tell_ends(None);
        }
        if self.links.is_idle() && self.idle_since.is_none() {
            self.idle_since = Some(now);
            self.tell_ends(None);
            self.console.end_lines();
        }
        self.expects_end &= self.idle_since.is_none_or(|since| now < since + END_WAIT);
    }

    fn on_news(&mut self, news: Result<StepNews>) {
        match news {
            Ok(StepNews::Terminating(cause)) => {
                self.on_termination();
                if cause == TerminationCause::NodeFailure {
                    self.ending.verdict = Some(Fate::FAILURE);
                }
            }
            Ok(StepNews::NodeLost(node)) => {
                for peer in self.links.peers() {
                    // Its tasks may have been killed, and its link closed, before this news came.
                    let matters = !self.links.is_closed(peer) || self.tasks.has_failure(peer);
                    if self.links.node(peer) == node && matters && !self.lost.contains(&peer) {
                        self.lose_node(peer, "the controller has given it up");
                    }
                }
            }
            Ok(StepNews::Message(text)) => self.say(text),
            Ok(StepNews::Preempted) => self.on_preemption(),
            Ok(StepNews::Ended) => {
                self.expects_end = false;
                self.close_unreached();
            }
            // The nodes carry on without the controller, and so does srun.
            Err(_) => self.expects_end = false,
            Ok(StepNews::Waiting(_) | StepNews::Created(_)) => {}
        }
    }

    fn on_job_news(&mut self, news: Result<JobNews>) {
        if let Ok(JobNews::Message(text)) = news {
            self.say(text);
        }
    }

    /// Prints the ends of one peer's tasks, or of all.
    fn tell_ends(&mut self, only: Option<u32>) {
        self.tell_at = self.tell_at.filter(|_| only.is_some());
        for (peer, fate, ranks) in self.tasks.take_untold(only) {
            let line = format!("{}: {}: {fate}", self.links.node(peer), tasks::name(&ranks));
            let is_repeat = self.last_told.replace(fate) == Some(fate) && self.policy.is_terse;
            let is_expected =
                fate == Fate::SUCCESS || self.ending.is_interrupted && matches!(fate, Fate::Signalled(_));
            match (is_repeat, is_expected) {
                (false, false) => self.error(line),
                (false, true) if self.policy.verbose => self.say(line),
                _ => {}
            }
        }
    }

    fn say(&mut self, line: impl Display) {
        if !self.policy.quiet {
            self.console.say(format_args!("{NAME}: {line}"));
        }
    }

    fn error(&mut self, line: impl Display) {
        self.console.say(format_args!("{NAME}: error: {line}"));
    }
}
