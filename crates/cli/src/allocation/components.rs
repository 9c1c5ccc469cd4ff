//! The components of a heterogeneous job, which a lone `:` separates on a command line.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::resources;
use crate::options::{Options, Syntax};

const SEPARATOR: &str = ":";

/// Options that hold for later components too, until one gives them again. The rest describe one component.
#[rustfmt::skip]
const CARRIED: &[&str] = &[
    "account", "begin", "bell", "chdir", "clusters", "comment", "deadline", "delay-boot", "dependency",
    "disable-status", "distribution", "epilog", "error", "exclude", "export", "export-file", "get-user-env",
    "gid", "hold", "ignore-pbs", "ignore-signals", "immediate", "input", "job-name", "jobid", "kill-command",
    "kill-on-bad-exit", "kill-on-invalid-dep", "label", "mem", "mpi", "msg-timeout", "nice", "no-bell",
    "no-kill", "no-requeue", "no-shell", "open-mode", "output", "parsable", "priority", "prolog", "propagate",
    "pty", "qos", "quiet", "quit-on-interrupt", "requeue", "signal", "task-epilog", "task-prolog", "test-only",
    "time", "time-min", "torch", "uid", "unbuffered", "verbose", "wait", "wait-all-nodes", "wckey", "wrap",
];

/// Where a command line's operands are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    /// After the last component's options, where `:` is a word like any other.
    AtEnd,
    /// Each component may have its own, as with srun.
    InEach,
}

/// As [`Syntax::read`], for each component. There is at least one, and nothing is carried over yet.
pub fn read(
    syntax: &Syntax,
    mut arguments: Vec<OsString>,
    operands: Operands,
) -> Result<Vec<Options>, ExitCode> {
    let mut components = Vec::new();
    loop {
        let mut options = syntax.read(arguments)?;
        let separator = options.operands.iter().position(|word| word == SEPARATOR);
        let Some(place) = separator.filter(|place| *place == 0 || operands == Operands::InEach) else {
            components.push(options);
            return Ok(components);
        };
        arguments = options.operands.split_off(place + 1);
        options.operands.pop();
        components.push(options);
    }
}

/// Gives each component the options that carry over from those before it, beneath its own.
pub fn carry_over(components: Vec<Options>) -> Vec<Options> {
    let mut settled: Vec<Options> = Vec::new();
    for own in components {
        let Some(mut earlier) = settled.last().cloned() else {
            settled.push(own);
            continue;
        };
        let longs = earlier.iter().map(|given| given.spec.long);
        let mut dropped: Vec<_> = longs.filter(|long| !CARRIED.contains(long)).collect();
        dropped.extend(own.last_of(&["mem-per-cpu", "mem-per-gpu"]).map(|_| "mem"));
        earlier.remove(&dropped);
        settled.push(own.over(earlier));
    }
    settled
}

/// Carries options over, settles their conflicts, and lists them under `--verbose`.
pub fn settle(command: &str, components: Vec<Options>) -> Result<Vec<Options>> {
    let mut components = carry_over(components);
    for options in &mut components {
        resources::settle_conflicts(options)?;
        if options.has("verbose") {
            super::list_options(command, options);
        }
    }
    Ok(components)
}

/// The last component's operands with every component's options, for those that steer the command itself.
pub fn whole(components: &[Options]) -> Result<Options> {
    components.iter().rev().cloned().reduce(Options::over).context("the job has no component")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sbatch::SYNTAX;

    fn split(line: &str, operands: Operands) -> Vec<String> {
        let components = read(&SYNTAX, line.split(' ').map(Into::into).collect(), operands).unwrap();
        let describe = |options: Options| {
            let given = options.iter().map(|given| format!("{}={}", given.spec.long, given.text()));
            let words = options.operands.iter().map(|word| word.display().to_string());
            given.chain(words).collect::<Vec<_>>().join(" ")
        };
        carry_over(components).into_iter().map(describe).collect()
    }

    #[test]
    fn a_colon_separates_unless_it_is_a_value_or_an_argument() {
        assert_eq!(split("-n1 : -w : run a : b", Operands::AtEnd), ["ntasks=1", "nodelist=: run a : b"]);
        assert_eq!(split("-n1 run a : -n2 other", Operands::InEach), ["ntasks=1 run a", "ntasks=2 other"]);
    }

    #[test]
    fn what_describes_the_whole_job_carries_over() {
        assert_eq!(
            split("-t5 -c2 --mem=1G : -pdev : --mem-per-cpu=2G", Operands::AtEnd),
            ["time=5 cpus-per-task=2 mem=1G", "time=5 mem=1G partition=dev", "time=5 mem-per-cpu=2G"]
        );
    }
}
