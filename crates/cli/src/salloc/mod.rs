//! salloc: holds an allocation while a command runs on this host.

mod command;
mod table;
mod terminal;
mod watch;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use self::command::UserCommand;
pub use self::table::SYNTAX;
use crate::allocation::components::{self, Operands};
use crate::allocation::hold::{self, Asker};
use crate::allocation::{self, job};
use crate::input;
use crate::options::Options;
use crate::session::{self, Cluster};
use anyhow::{Result, ensure};
use sluice_model::signal::Signal;
use sluice_model::spec::{Holder, Submission};

const NAME: &str = SYNTAX.name;
/// After a wait this long the user may be looking elsewhere.
const LONG_WAIT: Duration = Duration::from_secs(10);

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    let submit_line = job::submit_line(NAME, &arguments);
    let typed = match components::read(&SYNTAX, arguments, Operands::AtEnd) {
        Ok(typed) => typed,
        Err(status) => return status,
    };
    let report = |failure| allocation::report(&SYNTAX, "Job submit/allocate failed", 1, failure);
    session::finish(NAME, run(typed, &submit_line).or_else(report))
}

fn run(typed: Vec<Options>, submit_line: &str) -> Result<ExitCode> {
    let mut cluster = Cluster::new(NAME)?;
    let components = components::settle(NAME, typed)?;
    let options = components::whole(&components)?;
    if options.value("gres") == Some("help") {
        return allocation::list_gres(&mut cluster);
    }
    options.read("wait-all-nodes", input::yes_or_no)?;
    let on_revocation = options
        .read("kill-command", |text| if text.is_empty() { Ok(Signal::TERM) } else { input::signal(text) })?;
    let holder = if options.has("no-shell") { Holder::Nobody } else { Holder::Salloc };
    let asker = Asker { holder, quiet: options.has("quiet"), patience: hold::patience(&options)? };
    let submissions = submissions(asker, &components, &options, submit_line)?;
    let command = UserCommand::prepare(&mut cluster, &options, &components, &submissions)?;
    cluster.select(options.value("clusters"))?;

    let asked = Instant::now();
    let (held, signals) = match asker.acquire(&mut cluster, submissions, watch::catch_signals)? {
        Ok(acquired) => acquired,
        Err(status) => return Ok(status),
    };
    asker.say(format_args!("Granted job allocation {}", held.job));
    for component in &held.jobs.components {
        asker.say(format_args!("Nodes {} are ready for job", component.allocation.node_list()));
    }
    ring_bell(&options, asked.elapsed());
    if holder == Holder::Nobody {
        return Ok(ExitCode::SUCCESS);
    }
    watch::run(&mut cluster, asker, held, &signals, command, on_revocation)
}

fn submissions(
    asker: Asker,
    components: &[Options],
    whole: &Options,
    submit_line: &str,
) -> Result<Vec<Submission>> {
    let name = if asker.holder == Holder::Nobody { "no-shell" } else { "interactive" };
    let mut warnings = Vec::new();
    let read = |options| {
        let mut submission = job::submission(options, name, submit_line, &mut warnings)?;
        let is_for_script = submission.spec.warning.is_some_and(|warning| warning.batch_shell);
        ensure!(!is_for_script, "Invalid --signal specification: B: is for a batch script");
        submission.spec.command = whole.operands.first().map(|word| word.to_string_lossy().into());
        Ok(submission)
    };
    let submissions = components.iter().map(read).collect();
    warnings.iter().for_each(|warning| asker.say(format_args!("warning: {warning}")));
    submissions
}

fn ring_bell(options: &Options, waited: Duration) {
    let choice = options.last_of(&["bell", "no-bell"]);
    if choice.map_or(waited > LONG_WAIT, |given| given.spec.long == "bell") && std::io::stdout().is_terminal()
    {
        // A terminal that has gone is no reason to give the allocation up.
        let _ = session::print("\x07");
    }
}
