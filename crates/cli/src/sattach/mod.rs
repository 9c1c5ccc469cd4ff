//! sattach: joins the standard streams of a step that is running.

use std::ffi::OsString;
use std::fmt::Write;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::SigSet;
use sluice_model::hostlist;
use sluice_model::ids::{JobRef, StepId};
use sluice_model::link::{Attachment, FromNode, Stream, TaskEnded, ToNode};
use sluice_model::step::{Permit, Purpose};

use crate::allocation::chosen_status;
use crate::console::{Console, Trouble, UserTerminal, duplicate};
use crate::links::{Event, Links};
use crate::options::{OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};
use crate::signals::{self, Signals};
use crate::srun::tasks::Fate;

pub const SYNTAX: Syntax = Syntax {
    operands: "JOB.STEP",
    after_help: "Ending sattach leaves the step running.\n\nExample:\n  sattach --label 1234.0",
    ..Syntax::new("sattach", "Follow a running step's output, and give it input", OPTIONS)
};
const NAME: &str = SYNTAX.name;

type O = OptionSpec;

const OPTIONS: &[OptionSpec] = &[
    O::flag("label", "Put its rank before each line").short('l'),
    O::value("input-filter", "RANK", "Give input only to this task"),
    O::value("output-filter", "RANK", "Show only this task's standard output"),
    O::value("error-filter", "RANK", "Show only this task's standard error"),
    O::flag("pty", "Join the terminal of a step that srun --pty started"),
    O::flag("layout", "Show which ranks are on which nodes, and do not attach"),
    O::flag("quiet", "Print only errors").short('Q'),
    O::flag("verbose", "Say as each node is attached and each task ends").short('v'),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        run(&options).or_else(|failure| {
            ensure!(!session::reader_left(&failure), failure);
            session::error(NAME, format_args!("{failure:#}"));
            Ok(chosen_status("SLURM_EXIT_ERROR", 1))
        })
    })
}

/// The one rank that each stream is for, if it is not for all.
#[derive(Clone, Copy)]
struct Filters {
    input: Option<u32>,
    output: Option<u32>,
    error: Option<u32>,
}

fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        !(options.has("quiet") && options.has("verbose")),
        "--quiet and --verbose are mutually exclusive"
    );
    let (step, filters) = (named_step(options)?, filters(options)?);
    let mut cluster = Cluster::new(NAME)?;
    let settings = cluster.launch_settings()?;
    let links = cluster.access(&step, Purpose::Attach, &settings).context("Could not get job step info")?;
    if options.has("layout") {
        return session::print(layout(links.permit())).map(|()| ExitCode::SUCCESS);
    }
    for rank in [filters.input, filters.output, filters.error].into_iter().flatten() {
        ensure!(
            links.permit().peers().any(|(_, share)| share.ranks.contains(rank)),
            "the step has no task {rank}"
        );
    }
    let signals = Signals::new(signals::OF_CONSOLE, SigSet::empty())?;
    Attached::new(links, filters, options)?.follow(&signals)
}

fn named_step(options: &Options) -> Result<JobRef> {
    let [name] = &options.operands[..] else { return Err(anyhow!("name one step, as JOB.STEP")) };
    let named = name.to_str().and_then(|name| name.parse::<JobRef>().ok()).filter(|job| job.step.is_some());
    let step = named.context("Failed to parse stepid from command line options: expected JOB.STEP")?;
    ensure!(
        !matches!(step.step, Some(StepId::Batch | StepId::Extern)),
        "Cannot be used with extern or batch steps"
    );
    Ok(step)
}

fn filters(options: &Options) -> Result<Filters> {
    let [input, output, error] =
        ["input-filter", "output-filter", "error-filter"].map(|long| options.parse(long));
    let filters = Filters { input: input?, output: output?, error: error? };
    if !options.has("pty") {
        return Ok(filters);
    }
    ensure!(
        filters.input.or(filters.output).or(filters.error).is_none(),
        "--pty cannot be used with a filter"
    );
    Ok(Filters { input: Some(0), output: Some(0), error: Some(0) })
}

fn layout(permit: &Permit) -> String {
    let nodes: Vec<_> = permit.peers().map(|(_, share)| &share.share.node).collect();
    let (tasks, list) = (permit.task_count(), hostlist::fold(&nodes));
    let mut text = format!("Job step layout:\n\t{tasks} tasks, {} nodes ({list})\n\n", nodes.len());
    for (number, (_, share)) in permit.peers().enumerate() {
        let ranks: String = share.ranks.iter().map(|rank| format!("{rank} ")).collect();
        let _ =
            writeln!(text, "\tNode {number} ({}), {} task(s): {ranks}", share.share.node, share.ranks.len());
    }
    text
}

struct Attached {
    links: Links,
    console: Console,
    filters: Filters,
    verbose: bool,
    worst: Fate,
}

impl Attached {
    fn new(mut links: Links, filters: Filters, options: &Options) -> Result<Self> {
        let mut console = Console::new(&links)?;
        let peers: Vec<_> = links.peers().collect();
        let is_labelled = options.has("label") && !options.has("pty");
        console.connect_output(&peers, duplicate(io::stdout())?, duplicate(io::stderr())?, is_labelled)?;
        let shares = links.permit().peers().zip(0..);
        let readers =
            shares.filter(|((_, share), _)| filters.input.is_none_or(|rank| share.ranks.contains(rank)));
        let readers: Vec<_> = readers.map(|(_, peer)| peer).collect();
        if options.has("pty") {
            let terminal = UserTerminal::new(duplicate(io::stdin())?).context("--pty needs a terminal")?;
            console.take_terminal(terminal, readers[0]);
        }
        console.connect_input(readers, duplicate(io::stdin())?)?;
        links.send_to_all(&ToNode::Attach(Attachment { input_rank: filters.input }));
        Ok(Self { links, console, filters, verbose: options.has("verbose"), worst: Fate::SUCCESS })
    }

    fn follow(mut self, signals: &Signals) -> Result<ExitCode> {
        loop {
            if self.links.is_idle() {
                self.console.end_lines();
                if self.console.is_drained() {
                    return Ok(ExitCode::from(self.worst.status()));
                }
            }
            self.console.feed(&self.links);
            let turn = self.links.wait(&[signals.as_fd(), self.console.as_fd()], None)?;
            for signal in signals.take() {
                if signals::is_fatal(signal) {
                    return Ok(ExitCode::from(Fate::Signalled(signal as u32).status()));
                }
                self.console.on_signal(signal, &mut self.links);
            }
            for trouble in self.console.serve(&mut self.links) {
                match trouble {
                    Trouble::Reading(error) => self.error(format!("cannot read the input: {error}")),
                    Trouble::Writing(error) => return Err(error).context("cannot write the output"),
                }
            }
            turn.events.into_iter().for_each(|(peer, event)| self.on_event(peer, event));
        }
    }

    fn on_event(&mut self, peer: u32, event: Event) {
        match event {
            Event::Message(FromNode::Output(output)) => {
                let only =
                    if output.stream == Stream::Output { self.filters.output } else { self.filters.error };
                if only.is_none_or(|rank| rank == output.rank) {
                    self.console.show(peer, output);
                } else {
                    self.links.send(peer, &ToNode::OutputTaken(output.data.len() as u32));
                }
            }
            Event::Message(FromNode::InputTaken(count)) => self.console.input_taken(peer, count),
            Event::Message(FromNode::TaskEnded(ended)) => self.on_task_ended(&ended),
            Event::Message(FromNode::Notice(line)) => self.console.say(line.trim_end()),
            Event::Message(FromNode::Started(started)) if self.verbose => {
                self.console.say(format_args!(
                    "{NAME}: Node {}, {} tasks",
                    self.links.node(peer),
                    started.pids.len()
                ));
            }
            Event::Lost(why) | Event::Message(FromNode::Failed(why)) => {
                self.worst = self.worst.max(Fate::FAILURE);
                self.error(format!("Node {}: {why}", self.links.node(peer)));
            }
            Event::Message(_) => {}
        }
    }

    fn on_task_ended(&mut self, ended: &TaskEnded) {
        let (fate, rank) = (Fate::of(ended), ended.rank);
        self.worst = self.worst.max(fate);
        match fate {
            Fate::SUCCESS if self.verbose => self.console.say(format_args!("{NAME}: task {rank} finished")),
            Fate::SUCCESS => {}
            Fate::Exited(code) => self.error(format!("task {rank} exited with exit code {code}")),
            Fate::Signalled(signal) => self.error(format!("task {rank} killed by signal {signal}")),
            Fate::OutOfMemory => self.error(format!("task {rank} ran out of memory")),
        }
    }

    fn error(&mut self, line: String) {
        self.console.say(format_args!("{NAME}: error: {line}"));
    }
}

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--error-filter --help --input-filter --label --layout --output-filter --pty --quiet --usage --verbose
         --version",
    );
}
