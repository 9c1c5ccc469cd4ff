//! `scontrol show` and `scontrol completing`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::access::Private;
use sluice_model::hostlist;
use sluice_model::ids::JobRef;
use sluice_model::job::JobState;
use sluice_model::time::long_form;
use sluice_model::view::{JobFilter, JobQuery};

use super::topology;
use super::{Control, NAME, daemons, jobs, keyword};
use crate::format::listing::{NO_RESERVATIONS, is_unknown_job};
use crate::json::{self, JobScene};
use crate::json_option::Printer;
use crate::{format, input, session, show};

type Shower = fn(&mut Control, Option<&str>) -> Result<()>;

#[rustfmt::skip]
const ENTITIES: &[(&str, Option<Shower>)] = &[
    ("jobs|jobid", Some(show_jobs)),
    ("steps|stepid", Some(show_steps)),
    ("nodes|nodename", Some(show_nodes)),
    ("partitions|partitionname", Some(show_partitions)),
    ("configuration", Some(show_config)),
    ("hostnames", Some(|_, list| show_host_names(list))),
    ("hostlist", Some(|_, list| show_host_list(list, false))),
    ("hostlistsorted", Some(|_, list| show_host_list(list, true))),
    ("reservations|reservationname", Some(show_reservations)),
    ("licenses", Some(super::limits::show_licenses)),
    ("assoc_mgr|cache", Some(|control, _| super::limits::show_limits(control, &[]))),
    ("topology|topo", Some(|control, _| topology::show(control, &[]))),
    ("aliases", None), ("bbstat", None), ("burstbuffer", None), ("daemons", None),
    ("dwstat", None), ("federation", None), ("slurmd", None), ("topoconf", None),
];

/// `ENTITY`, `ENTITY NAME` or `ENTITY=NAME`.
pub fn show(control: &mut Control, words: &[String]) -> Result<()> {
    let (entity, attached) =
        words[0].split_once('=').map_or((&*words[0], None), |(key, name)| (key, Some(name)));
    let shower = keyword::supported("entity", entity, ENTITIES)?;
    let mut names = attached.into_iter().chain(words[1..].iter().map(String::as_str));
    if "topology".starts_with(&entity.to_ascii_lowercase()) {
        return topology::show(control, &names.collect::<Vec<_>>());
    }
    if ["assoc_mgr", "cache"].iter().any(|name| name.starts_with(&entity.to_ascii_lowercase())) {
        return super::limits::show_limits(control, &names.collect::<Vec<_>>());
    }
    let name = names.next();
    ensure!(names.next().is_none(), "too many arguments for keyword: show");
    shower(control, name)
}

fn print_all(records: impl Iterator<Item = String>) -> Result<()> {
    let mut output = format::buffered_stdout();
    for record in records {
        output.write_all(record.as_bytes())?;
    }
    Ok(output.flush()?)
}

/// Slurm says this on standard output.
fn not_found(control: &mut Control, what: &str, name: &str) -> Result<()> {
    control.has_failed = true;
    control.notice(format_args!("{what} {name} not found"))
}

fn show_none(control: &mut Control, what: &str, name: Option<&str>, notice: &str) -> Result<()> {
    match name {
        Some(name) => not_found(control, what, name),
        None => control.notice(notice),
    }
}

fn show_reservations(control: &mut Control, name: Option<&str>) -> Result<()> {
    let mut views = control.cluster.reservations()?;
    views.retain(|view| name.is_none_or(|name| view.reservation.name == name));
    match control.json {
        true => control.printer()?.print(json::reservations(&views, format::now())),
        false if views.is_empty() => show_none(control, "Reservation", name, NO_RESERVATIONS),
        false => print_all(views.iter().map(|view| show::reservation(view, control.style))),
    }
}

/// In JSON, a job that is not known is an empty list.
fn found<T>(control: &Control, answer: Result<Vec<T>>) -> Result<Vec<T>> {
    answer.or_else(|error| if control.json && is_unknown_job(&error) { Ok(Vec::new()) } else { Err(error) })
}

fn show_steps(control: &mut Control, name: Option<&str>) -> Result<()> {
    let named = name.map(jobs::references).transpose()?.unwrap_or_default();
    let jobs = named.iter().map(|job| JobRef { step: None, ..job.clone() }).collect();
    let all_partitions = control.all_partitions || name.is_some();
    let query =
        JobQuery { filter: JobFilter { jobs, ..JobFilter::default() }, all_partitions, detail: false };
    let answer = control.cluster.steps(&query);
    let mut views = found(control, answer).context("slurm_get_job_steps error")?;
    views.retain(|view| named.is_empty() || named.iter().any(|named| format::step::is_named(view, named)));
    match name {
        _ if control.json => {
            let printer = control.printer()?;
            printer.print(json::steps(&views, printer.cluster(), format::now()))
        }
        _ if !views.is_empty() => print_all(views.iter().map(|view| show::step(view, control.style))),
        Some(name) => not_found(control, "Job step", name),
        None => control.notice("No job steps in the system"),
    }
}

fn show_jobs(control: &mut Control, name: Option<&str>) -> Result<()> {
    let filter = JobFilter {
        jobs: name.map(jobs::references).transpose()?.unwrap_or_default(),
        ..JobFilter::default()
    };
    let query = JobQuery { filter, all_partitions: control.all_partitions || name.is_some(), detail: true };
    let answer = control.cluster.jobs(&query);
    let mut views = found(control, answer).context("slurm_load_jobs error")?;
    views.iter_mut().for_each(|view| format::job::unfold_chosen_task(view, &query.filter.jobs));
    if name.is_some() {
        // An array's own record comes first, and then its tasks from the newest.
        views.sort_by_key(|view| {
            let array = view.array.as_ref().map_or(view.id, |part| part.array);
            (array, view.id != array, Reverse(view.id))
        });
    }
    match name {
        _ if control.json => {
            let (cluster, settings) = (control.cluster.view()?, control.cluster.config()?);
            let scene = JobScene::new(&cluster, &settings, format::now());
            Printer::of_controller(NAME, &settings).print(json::jobs(&views, &scene))
        }
        _ if !views.is_empty() => print_all(views.iter().map(|view| show::job(view, control.style))),
        Some(name) => bail!("Job {name} not found"),
        None => control.notice("No jobs in the system"),
    }
}

fn show_nodes(control: &mut Control, list: Option<&str>) -> Result<()> {
    let wanted = list.map(hostlist::expand).transpose()?;
    let (view, style) =
        (control.cluster.view_of(&[Private::Nodes]).context("slurm_load_node error")?, control.style);
    let by_name: HashMap<_, _> = view.nodes.iter().map(|node| (&node.spec.name, node)).collect();
    let nodes = match &wanted {
        Some(names) => Vec::from_iter(names.iter().filter_map(|name| by_name.get(name).copied())),
        None => Vec::from_iter(&view.nodes),
    };
    if control.json {
        return control.printer()?.print(json::nodes(&nodes, &view.partitions, format::now()));
    }
    if nodes.is_empty() && wanted.is_none() {
        return control.notice("No nodes in the system");
    }
    print_all(nodes.iter().map(|node| show::node(node, &view.partitions, style)))?;
    let mut missing = wanted.iter().flatten().filter(|name| !by_name.contains_key(name));
    missing.try_for_each(|name| not_found(control, "Node", name))
}

fn show_partitions(control: &mut Control, name: Option<&str>) -> Result<()> {
    let mut views =
        control.cluster.view_of(&[Private::Partitions]).context("slurm_load_partitions error")?.partitions;
    views.retain(|view| {
        name.map_or(view.visible || control.all_partitions, |name| view.partition.name == name)
    });
    match name {
        _ if control.json => control.printer()?.print(json::partitions(&views, format::now())),
        _ if !views.is_empty() => print_all(views.iter().map(|view| show::partition(view, control.style))),
        Some(name) => not_found(control, "Partition", name),
        None => control.notice("No partitions in the system"),
    }
}

fn show_config(control: &mut Control, key: Option<&str>) -> Result<()> {
    let mut config = control.cluster.config().context("slurm_load_ctl_conf error")?;
    if control.json {
        return Printer::of_controller(NAME, &config).print(json::config(&config));
    }
    let Some(key) = key else {
        session::print(show::config(&config) + "\n")?;
        return daemons::ping(control);
    };
    config.settings.retain(|setting| setting.key.eq_ignore_ascii_case(key));
    ensure!(!config.settings.is_empty(), "the configuration has no setting named {key}");
    session::print(show::config(&config))
}

fn show_host_names(list: Option<&str>) -> Result<()> {
    let own = || ["SLURM_JOB_NODELIST", "SLURM_NODELIST"].iter().find_map(|name| std::env::var(name).ok());
    let list = list.map(str::to_owned).or_else(own).context("host list is empty")?;
    print_all(hostlist::expand(&list)?.into_iter().map(|name| name + "\n"))
}

fn show_host_list(list: Option<&str>, sorted: bool) -> Result<()> {
    let Some(list) = list else {
        bail!("too few arguments: expected a host list, or the path of a file of names")
    };
    let mut names = if list == "-" { input::host_file("/dev/stdin")? } else { input::hosts(list)? };
    if sorted {
        names.sort_by(|a, b| hostlist::sort_key(a).cmp(&hostlist::sort_key(b)));
    }
    session::print(hostlist::fold(&names) + "\n")
}

pub fn completing(control: &mut Control) -> Result<()> {
    let filter = JobFilter { states: vec![JobState::Completing], ..JobFilter::default() };
    let views =
        control.cluster.jobs(&JobQuery { filter, all_partitions: control.all_partitions, detail: false })?;
    let now = format::now();
    print_all(views.iter().map(|view| {
        let end = view.end.unwrap_or(now);
        let (shown, waited) = (format::timestamp(end), long_form(now.whole_seconds_since(end)));
        format!(
            "JobId={} EndTime={shown} CompletingTime={waited} Nodes(COMPLETING)={}\n",
            view.id, view.node_list
        )
    }))
}
