//! sdiag: what the controller has counted of its own work.

mod report;

use std::cmp::Reverse;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_model::diagnostics::{CallCount, Diagnostics};
use sluice_rpc::client::Patience;
use sluice_rpc::{FromWire, pb};

use crate::json;
use crate::json_option::{self, JSON, Printer};
use crate::options::{OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};

pub const SYNTAX: Syntax =
    Syntax::new("sdiag", "Show how busy the controller and its scheduler are", OPTIONS);

type O = OptionSpec;

#[rustfmt::skip]
const OPTIONS: &[OptionSpec] = &[
    O::flag("all", "Show the counters, as by default").short('a'),
    O::flag("reset", "Set the counters to zero (administrators only)").short('r'),
    O::flag("sort-by-id", "List calls by their number, and users by theirs").short('i'),
    O::flag("sort-by-time", "List calls and users by total time").short('t'),
    O::flag("sort-by-time2", "List calls and users by average time").short('T'),
    O::value("cluster", "NAME", "The cluster to ask").short('M').aliases(&["clusters"]).env(&["SLURM_CLUSTERS"]),
    O::flag("no-trunc", "Do not cut long lines").not_needed("no line is cut"),
    JSON,
    O::optional("yaml", "PARSER", "Print YAML").unsupported(),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| run(&options).map(|()| ExitCode::SUCCESS))
}

fn run(options: &Options) -> Result<()> {
    if json_option::lists_versions(options)? {
        return Ok(());
    }
    let mut cluster = Cluster::new(SYNTAX.name)?;
    cluster.select(options.value("cluster"))?;
    if options.last_of(&["all", "reset"]).is_some_and(|given| given.spec.long == "reset") {
        cluster
            .call(Patience::Restart, async |mut controller| controller.reset_diagnostics(pb::Empty {}).await)
            .context("slurm_reset_statistics")?;
        return session::print("Reset scheduling statistics\n");
    }
    let answer = cluster
        .call(Patience::Restart, async |mut controller| controller.show_diagnostics(pb::Empty {}).await);
    let mut counted = Diagnostics::from_wire(answer?)?;
    sort(&mut counted, options);
    match options.has("json") {
        true => Printer::of_controller(SYNTAX.name, &cluster.config()?).print(json::diagnostics(&counted)),
        false => session::print(report::text(&counted)),
    }
}

fn sort(counted: &mut Diagnostics, options: &Options) {
    let order =
        options.last_of(&["sort-by-id", "sort-by-time", "sort-by-time2"]).map(|given| given.spec.long);
    let weight = |calls: CallCount| match order {
        None => Reverse(calls.count),
        Some("sort-by-time") => Reverse(calls.microseconds),
        Some("sort-by-time2") => Reverse(calls.mean()),
        Some(_) => Reverse(0),
    };
    counted.by_kind.sort_by_key(|kind| (weight(kind.calls), kind.id));
    counted.by_user.sort_by_key(|user| (weight(user.calls), user.uid));
}

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--all --cluster --help --json --no-trunc --reset --sort-by-id --sort-by-time --sort-by-time2 --usage
         --version --yaml",
    );
}
