//! `sluice faults`: drives the daemons' real logic through seeded faults, in virtual time.
//!
//! `world` keeps the agenda. `controller`, `node` and `books` wrap each daemon's logic in a model of its event
//! loop, `network` and `store` lie between them, `users` and `outages` make things happen, and `rules` watches.

mod books;
mod controller;
mod menu;
mod network;
mod node;
mod outages;
mod rules;
mod store;
#[cfg(test)]
mod tests;
mod users;
mod world;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use serde::Serialize;

use self::menu::Script;
use self::rules::Violation;

/// No more seeds are begun once this many have failed.
const MAX_FAILURES: u64 = 10;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 100, conflicts_with = "seed", value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// The first of them
    #[arg(long, default_value_t = 0, conflicts_with = "seed")]
    from: u32,
    /// Run this one seed
    #[arg(long)]
    seed: Option<u32>,
    /// Outages and users' actions in each
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    steps: u32,
    /// Tell all that happens, on standard error
    #[arg(long, requires = "seed")]
    verbose: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    seeds: u64,
    failures: BTreeMap<u64, Violation>,
    /// How often each fault struck, and how much work was done.
    counts: BTreeMap<&'static str, u64>,
}

impl Summary {
    fn add(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.failures.extend(other.failures);
        other.counts.into_iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (first, count) = options.seed.map_or((options.from, options.seeds), |seed| (seed, 1));
    let (next, end, failed) =
        (AtomicU64::new(first.into()), u64::from(first) + u64::from(count), AtomicU64::new(0));
    let work = || {
        let mut summary = Summary::default();
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in seeds.take_while(|seed| *seed < end && failed.load(Ordering::Relaxed) < MAX_FAILURES) {
            let outcome = world::play(seed, Script { is_told: options.verbose, ..Script::of(options.steps) });
            outcome.story.iter().for_each(|line| drop(writeln!(io::stderr(), "{line}")));
            failed.fetch_add(outcome.violation.is_some().into(), Ordering::Relaxed);
            let failures = outcome.violation.into_iter().map(|violation| (seed, violation)).collect();
            summary.add(Summary { seeds: 1, failures, counts: outcome.counts });
        }
        summary
    };
    let mut summary = Summary::default();
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        for thread in Vec::from_iter((0..cores).map(|_| scope.spawn(work))) {
            summary.add(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
    });
    let text =
        if options.json { serde_json::to_string(&summary)? } else { describe(&summary, options.steps) };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::from(u8::from(!summary.failures.is_empty())))
}

fn describe(summary: &Summary, steps: u32) -> String {
    let counts = summary.counts.iter().map(|(what, count)| format!("{count:>10}  {what}\n"));
    let failures = summary.failures.iter().map(|(seed, Violation { rule, detail })| {
        format!(
            "Seed {seed} breaks {rule:?}: {detail}\n  sluice faults --seed {seed} --steps {steps} --verbose\n"
        )
    });
    let (seeds, failed) = (summary.seeds, summary.failures.len());
    String::from_iter(counts.chain(failures)) + &format!("Seeds run: {seeds}. Failed: {failed}.")
}
