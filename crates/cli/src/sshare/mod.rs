//! sshare: each association's shares, usage and fair-share.

mod fields;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sluice_model::ids::Uid;
use sluice_model::priority::{SharePage, ShareQuery};
use sluice_rpc::client::{Patience, read_all};
use sluice_rpc::{FromWire, ToWire, pb};

use self::fields::{FIELDS, Field, Row};
use crate::format::listing::{CLUSTERS, VERBOSE};
use crate::format::{self, Column, Table, TableStyle};
use crate::input::{self, field_list};
use crate::json_option::{self, JSON, Printer};
use crate::options::{OptionSpec, Options, Syntax};
use crate::session::{self, Cluster};
use crate::{allocation, json};

pub const SYNTAX: Syntax =
    Syntax::new("sshare", "Show the shares, usage and fair-share of accounts and users", OPTIONS);

type O = OptionSpec;

const OPTIONS: &[OptionSpec] = &[
    O::flag("all", "Show every user, not only yourself").short('a'),
    O::value("accounts", "ACCOUNTS", "Only these accounts").short('A'),
    O::value("users", "USERS", "Show these users instead of yourself").short('u'),
    O::flag("Users", "Leave out the lines of accounts").short('U'),
    O::flag("long", "Also show the level, budget and more").short('l'),
    O::flag("partition", "Also show each association's partition").short('m'),
    O::value("format", "FIELD[%WIDTH],...", "The fields to show").short('o'),
    O::flag("helpformat", "List the fields").short('e'),
    O::flag("noheader", "Leave out the headings").short('n'),
    O::flag("parsable", "End each field with |").short('p'),
    O::flag("parsable2", "Put | between fields").short('P'),
    VERBOSE,
    CLUSTERS,
    JSON,
    O::optional("yaml", "PARSER", "Print YAML").unsupported(),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        crate::clusters::in_each(SYNTAX.name, &options, |options| run(options).map(|()| ExitCode::SUCCESS))
    })
}

fn run(options: &Options) -> Result<()> {
    if options.has("helpformat") {
        return session::print(field_list::name_grid(FIELDS.iter().map(|field| field.name)));
    }
    if json_option::lists_versions(options)? {
        return Ok(());
    }
    if options.has("verbose") {
        allocation::list_options(SYNTAX.name, options);
    }
    let mut cluster = Cluster::new(SYNTAX.name)?;
    let named_cluster = cluster.select(options.value("clusters"))?;
    let mut page = fetch(&mut cluster, &query(options))?;
    page.shares.retain(|share| share.user.is_some() || !options.has("Users"));
    if options.has("json") {
        return Printer::of_controller(SYNTAX.name, &cluster.config()?).print(json::shares(&page));
    }
    let (fields, columns) = layout(options, page.is_fair_tree)?;
    let mut out = format::buffered_stdout();
    named_cluster.map(|name| writeln!(out, "CLUSTER: {name}")).transpose()?;
    let style = match options.last_of(&["parsable", "parsable2"]) {
        Some(given) => {
            TableStyle::Delimited { delimiter: "|".into(), trailing: given.spec.long == "parsable" }
        }
        None => TableStyle::Ruled,
    };
    let mut table = Table::new(out, style, columns);
    if !options.has("noheader") {
        table.header()?;
    }
    for row in rows(&page) {
        table.row(fields.iter().map(|field| (field.text)(&row)))?;
    }
    Ok(table.finish()?)
}

fn query(options: &Options) -> ShareQuery {
    let listed = |long| options.all(long).flat_map(|given| input::items(given.text()));
    let name =
        |text: &str| text.parse().map_or_else(|_| text.into(), |uid| format::user_name(Uid(uid)).to_string());
    let mut users: Vec<_> = listed("users").map(name).collect();
    if users.is_empty() {
        users.push(format::user_name(input::me()).to_string());
    }
    ShareQuery {
        accounts: listed("accounts").map(String::from).collect(),
        users,
        all_users: options
            .last_of(&["all", "users"])
            .is_some_and(|given| given.spec.long == "all" || given.text() == "-1"),
    }
}

/// All of the answer, as one page.
fn fetch(cluster: &mut Cluster, query: &ShareQuery) -> Result<SharePage> {
    let query: pb::ShareQuery = query.to_wire();
    let pages = cluster.client.controller(Patience::Restart, async |mut controller| {
        read_all(controller.list_shares(query.clone()).await?).await
    });
    let mut pages = Vec::<SharePage>::from_wire(pages.map_err(session::call_failure)?)?.into_iter();
    let mut whole = pages.next().unwrap_or_default();
    whole.shares.extend(pages.flat_map(|page| page.shares));
    whole.tres.sort_by_cached_key(|name| (name.contains('/') && name != "fs/disk").then(|| name.clone()));
    Ok(whole)
}

fn layout(options: &Options, is_fair_tree: bool) -> Result<(Vec<&'static Field>, Vec<Column>)> {
    let long = options.has("long");
    let usual = [
        (true, "Account,User"),
        (options.has("partition"), "Partition"),
        (true, "RawShares,NormShares,RawUsage"),
        (long, "NormUsage"),
        (true, "EffectvUsage,FairShare"),
        (long && is_fair_tree, "LevelFS"),
        (long, "GrpTRESMins,TRESRunMins"),
    ];
    let lists: Vec<_> = match options.has("format") {
        true => options.all("format").map(|given| given.text()).collect(),
        false => usual.into_iter().filter_map(|(is_shown, names)| is_shown.then_some(names)).collect(),
    };
    let read = |item| {
        let (name, shape) = field_list::name_and_shape(item)?;
        let field = FIELDS.iter().find(|field| field_list::abbreviates(name, field.name));
        let field = field.with_context(|| format!("Invalid field requested: \"{name}\""))?;
        Ok((field, field.column(shape)))
    };
    lists.into_iter().flat_map(input::items).map(read).collect()
}

fn rows(page: &SharePage) -> impl Iterator<Item = Row<'_>> {
    let mut depths = HashMap::new();
    page.shares.iter().map(move |share| {
        let above = if share.user.is_some() { &share.account } else { &share.parent };
        let depth = depths.get(above).map_or(0, |depth| depth + 1);
        if share.user.is_none() {
            depths.insert(&share.account, depth);
        }
        Row { share, depth, page }
    })
}

#[test]
fn every_option_of_slurm_is_classed() {
    crate::options::assert_covers(
        OPTIONS,
        "--Users --accounts --all --cluster --clusters --format --help --helpformat --json --long --noheader
         --parsable --parsable2 --partition --usage --users --verbose --version --yaml",
    );
}
