//! `show` and `list`.

mod fields;
mod json;
mod request;
mod rows;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use sluice_model::accounts::edit::{Entity, Selection, TransactionQuery};

use self::fields::{Field, type_and_name};
use self::request::{Flag, Request, allows, allows_value};
use self::rows::Row;
use super::tree::Trees;
use super::word::{self, Pair};
use super::{Manager, NAME, conditions, status};
use crate::format::{self, Table};
use crate::input::{self, Lean};
use crate::json::{Document, List};
use crate::json_option::Printer;

type Show = fn(&mut Manager, &[String]) -> Result<()>;

#[rustfmt::skip]
const ENTITIES: &[(&str, Option<Show>)] = &[
    ("Ac.counts|Accts", Some(accounts)),
    ("As.sociations|Assocs", Some(associations)),
    ("Cl.usters", Some(clusters)),
    ("Co.nfiguration", Some(status::configuration)),
    ("P.roblems", Some(problems)),
    ("Q.OS", Some(qos)),
    ("Tre.s", Some(tres)),
    ("T.ransactions|Txn", Some(transactions)),
    ("U.sers", Some(users)),
    ("W.CKeys", Some(wckeys)),
    ("E.vents", None), ("F.ederations", None), ("I.nstances", None), ("Rese.rvations|Resv", None),
    ("Reso.urces", None), ("Ru.nawayJobs|LostJ.obs|OrphanJ.obs", None), ("S.tats", None),
];

pub fn run(manager: &mut Manager, words: &[String]) -> Result<()> {
    let (typed, words) = words.split_first().map_or(("", words), |(first, rest)| (first, rest));
    let show = word::find_supported(typed, ENTITIES)?.context(
        "No valid entity in list command: expected Account, Association, Cluster, Configuration, Problem, \
         QOS, Transaction, TRES, User or WCKey",
    )?;
    show(manager, words)
}

/// As JSON or as a table, whichever is asked for.
fn print(
    manager: &Manager,
    request: &Request,
    usual: &[&str],
    rows: &[Row],
    (key, item): json::Shape,
    trees: &Trees,
) -> Result<()> {
    if !manager.json {
        return print_table(manager, request, usual, rows);
    }
    let records: Vec<_> = rows.chunk_by(json::are_of_one_record).collect();
    let items = List(records.iter().filter_map(|rows| item(rows, request, &trees.registry)));
    Printer::of_files(NAME, status::config().ok().as_ref())
        .print(Document::new(BTreeMap::from([(key, items)])))
}

/// `usual` lists the fields for a request that names none.
fn print_table(manager: &Manager, request: &Request, usual: &[&str], rows: &[Row]) -> Result<()> {
    ensure!(!manager.json, "--json is not supported for this listing");
    let format = if request.format.is_empty() { usual.join(",") } else { request.format.join(",") };
    let read = input::items(&format).map(|item| Field::read(item, request));
    let (fields, columns): (Vec<_>, Vec<_>) = read.collect::<Result<_>>()?;
    let mut table = Table::new(format::buffered_stdout(), manager.style.clone(), columns);
    if manager.has_header {
        table.header()?;
    }
    for row in rows {
        let limits = fields::limits_of(row, request);
        table.row(fields.iter().map(|field| field.value(row, &limits, request)))?;
    }
    Ok(table.finish()?)
}

fn only_if(applies: bool, fields: &str) -> &str {
    if applies { fields } else { "" }
}

/// Reads a request for accounts or users.
fn of_members(manager: &Manager, entity: Entity, words: &[String]) -> Result<Request> {
    let mut request = Request::read(words, conditions::keys_of(entity))?;
    request.flags.extend(manager.with_associations.then_some(Flag::WithAssociations));
    if !request.has(Flag::WithAssociations) && conditions::is_about_associations(entity, &request.selection) {
        manager.notice("conditions on associations count only with WithAssoc");
    }
    Ok(request)
}

fn accounts(manager: &mut Manager, words: &[String]) -> Result<()> {
    const ASSOCIATION: &str = "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,\
        GrpWall,GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
    let request = of_members(manager, Entity::Account, words)?;
    let usual = [
        "Account,Description,Organization",
        only_if(request.has(Flag::WithAssociations), ASSOCIATION),
        only_if(request.has(Flag::WithCoordinators), "Coordinators"),
    ];
    let trees = Trees::new(manager.registry()?);
    print(manager, &request, &usual, &rows::accounts(&trees, &request), json::ACCOUNTS, &trees)
}

fn users(manager: &mut Manager, words: &[String]) -> Result<()> {
    const ASSOCIATION: &str = "Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
    let request = of_members(manager, Entity::User, words)?;
    let usual = [
        "User,DefaultAccount,AdminLevel",
        only_if(request.has(Flag::WithAssociations), ASSOCIATION),
        only_if(request.has(Flag::WithCoordinators), "Coordinators"),
    ];
    let trees = Trees::new(manager.registry()?);
    // The files are read only if there is a choice.
    let local = (trees.registry.clusters.len() > 1).then(status::config).and_then(Result::ok);
    let local = local.map(|config| config.cluster_name.to_lowercase()).unwrap_or_default();
    print(manager, &request, &usual, &rows::users(&trees, &request, &local), json::USERS, &trees)
}

fn associations(manager: &mut Manager, words: &[String]) -> Result<()> {
    const LIMITS: &str = "Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,\
        MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
    let request = Request::read(words, &[conditions::OF_ASSOCIATION])?;
    let usual = ["Cluster,Account,User,Partition", only_if(!request.has(Flag::WithoutLimits), LIMITS)];
    let trees = Trees::new(manager.registry()?);
    print(manager, &request, &usual, &rows::associations(&trees, &request), json::ASSOCIATIONS, &trees)
}

fn clusters(manager: &mut Manager, words: &[String]) -> Result<()> {
    const LIMITS: &str = "Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";
    let request = Request::read(words, conditions::keys_of(Entity::Cluster))?;
    let usual = ["Cluster,ControlHost,ControlPort,RPC", only_if(!request.has(Flag::WithoutLimits), LIMITS)];
    let trees = Trees::new(manager.registry()?);
    print(manager, &request, &usual, &rows::clusters(&trees, &request), json::CLUSTERS, &trees)
}

fn qos(manager: &mut Manager, words: &[String]) -> Result<()> {
    const USUAL: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThreshold,\
        UsageFactor,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,\
        MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxTRESRunMinsPA%22,MaxTRESRunMinsPU%22,\
        MaxJobsPA,MaxSubmitPA,MinTRES";
    let request = Request::read(words, conditions::keys_of(Entity::Qos))?;
    let trees = Trees::new(manager.registry()?);
    print(manager, &request, &[USUAL], &rows::qos(&trees, &request), json::QOS, &trees)
}

fn wckeys(manager: &mut Manager, words: &[String]) -> Result<()> {
    let request = Request::read(words, conditions::keys_of(Entity::WcKey))?;
    let trees = Trees::new(manager.registry()?);
    print(manager, &request, &["WCKey,Cluster,User"], &rows::wckeys(&trees, &request), json::WCKEYS, &trees)
}

fn problems(manager: &mut Manager, words: &[String]) -> Result<()> {
    let request = Request::read(words, &[conditions::OF_ASSOCIATION])?;
    let trees = Trees::new(manager.registry()?);
    print_table(manager, &request, &["Cluster,Account,User,Problem"], &rows::problems(&trees, &request))
}

/// A bare word is a value of `ID`.
fn key_and_value(word: &str) -> Result<(&str, &str)> {
    Pair::read(word).map_or(Ok(("ID", word)), |pair| Ok((pair.key, pair.assigned()?)))
}

fn tres(manager: &mut Manager, words: &[String]) -> Result<()> {
    let (mut types, mut names) = (Vec::new(), Vec::new());
    let request = Request::read_with(words, |word, selection: &mut Selection| {
        match key_and_value(word)? {
            (key, text) if word::is(key, "I.Ds") => selection.ids.extend(conditions::ids::<u32>(text)?),
            (key, text) if word::is(key, "T.ypes") => types.extend(word::wanted(text)),
            (key, text) if word::is(key, "N.ames") => names.extend(word::wanted(text)),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let trees = Trees::new(manager.registry()?);
    let wanted = trees.registry.tres.iter().filter(|tres| {
        let (kind, name) = type_and_name(&tres.name);
        allows(&types, kind) && allows(&names, name) && allows_value(&request.selection.ids, tres.id)
    });
    let rows = Vec::from_iter(wanted.map(|tres| Row { tres: Some(tres), ..Row::default() }));
    print(manager, &request, &["Type,Name%15,ID"], &rows, json::TRES, &trees)
}

fn transactions(manager: &mut Manager, words: &[String]) -> Result<()> {
    let mut query = TransactionQuery::default();
    let mut request = Request::read_with(words, |word, _| {
        let (key, text) = key_and_value(word)?;
        let is = |spellings| word::is(key, spellings);
        let time = || input::date_time(text, Lean::Past).map(Some);
        match () {
            () if is("I.Ds|Txn") => query.ids.extend(conditions::ids::<u64>(text)?),
            () if is("Acc.ounts|Acct.s") => query.accounts.extend(word::wanted(text)),
            () if is("Acti.ons") => query.actions.extend(word::wanted(text)),
            () if is("Acto.rs") => query.actors.extend(word::wanted(text)),
            () if is("C.lusters") => query.clusters.extend(word::wanted(text)),
            () if is("U.sers") => query.users.extend(word::wanted(text)),
            () if is("S.tartTime") => query.from = time()?,
            () if is("E.ndTime") => query.until = time()?,
            () => return Ok(false),
        }
        Ok(true)
    })?;
    request.flags.extend(manager.with_associations.then_some(Flag::WithAssociations));
    let usual = [
        "Time,Action,Actor,Where,Info",
        only_if(request.has(Flag::WithAssociations), "User,Account,Cluster"),
    ];
    let transactions = manager.transactions(&query)?;
    let rows =
        Vec::from_iter(transactions.iter().map(|found| Row { transaction: Some(found), ..Row::default() }));
    print_table(manager, &request, &usual, &rows)
}
