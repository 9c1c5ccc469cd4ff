//! The titles, columns and cells of the cluster and user reports.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::User;
use sluice_model::report::ClusterUsage;

use self::Get::{Text, Time};
use super::Settings;
use super::lines::{Line, depth_of_asked};
use super::request::{Report, Request};
use crate::format::{self, Align, Column, Table};
use crate::input::field_list::name_and_shape;
use crate::sacctmgr::word;

/// One resource of one line.
struct Cell<'a> {
    request: &'a Request,
    line: &'a Line,
    tres: &'a str,
    cluster: &'a ClusterUsage,
}

impl Cell<'_> {
    fn part(&self, seconds: u64) -> (u64, u64) {
        (seconds, self.cluster.reported.get(self.tres))
    }

    /// Only CPUs are waited for.
    fn waited(&self, seconds: u64) -> (u64, u64) {
        self.part(if self.tres == "cpu" { seconds } else { 0 })
    }

    fn idle(&self) -> (u64, u64) {
        let (cluster, (planned, reported)) = (self.cluster, self.waited(self.cluster.planned));
        let taken = [&self.line.used, &cluster.down, &cluster.planned_down].map(|time| time.get(self.tres));
        self.part(taken.into_iter().chain([planned]).fold(reported, u64::saturating_sub))
    }

    fn reported(&self) -> (u64, u64) {
        let period = self.request.query.until.whole_seconds_since(self.request.query.from);
        (self.cluster.reported.get(self.tres), self.cluster.size.get(self.tres).saturating_mul(period))
    }

    fn account(&self) -> String {
        let label = &self.line.label;
        let first = depth_of_asked(self.request, &label.path).filter(|_| self.request.tree);
        let depth = first.map_or(0, |first| label.path.len() - first - usize::from(label.user.is_empty()));
        " ".repeat(depth) + &self.line.account
    }

    fn proper_name(&self) -> String {
        let user = Some(&self.line.label.user).filter(|name| !name.is_empty());
        let gecos =
            user.and_then(|name| User::from_name(name).ok()?).map(|user| user.gecos).unwrap_or_default();
        gecos.to_string_lossy().split(',').next().unwrap_or_default().into()
    }

    fn count(&self) -> String {
        let is_shown = self.request.report == Report::Utilization;
        if is_shown { self.cluster.size.get(self.tres).to_string() } else { String::new() }
    }
}

#[derive(Clone, Copy)]
enum Get {
    /// With its width.
    Text(usize, fn(&Cell<'_>) -> String),
    /// Seconds, and the whole that they are part of.
    Time(fn(&Cell<'_>) -> (u64, u64)),
}

type Field = (&'static str, (&'static str, Get));

const ANY_REPORT: &[Field] = &[
    ("Cl.uster", ("Cluster", Text(9, |cell| cell.line.label.cluster.clone()))),
    ("TresN.ame", ("TRES Name", Text(14, |cell| cell.tres.into()))),
    ("TresC.ount|CPUC.ount|Co.unt", ("TRES Count", Text(10, |cell| cell.count()))),
];

const USAGE: &[Field] = &[
    ("A.ccounts", ("Account", Text(15, |cell| cell.account()))),
    ("L.ogin", ("Login", Text(9, |cell| cell.line.label.user.clone()))),
    ("P.roper", ("Proper Name", Text(15, |cell| cell.proper_name()))),
    ("Q.OS", ("QOS", Text(12, |cell| cell.line.label.qos.clone()))),
    ("W.ckey", ("WCKey", Text(15, |cell| cell.line.label.wckey.clone()))),
    ("U.sed", ("Used", Time(|cell| cell.part(cell.line.used.get(cell.tres))))),
    ("E.nergy", ("Energy", Time(|cell| (cell.line.used.get("energy"), 0)))),
];

const UTILIZATION: &[Field] = &[
    ("A.llocated", ("Allocated", Time(|cell| cell.part(cell.line.used.get(cell.tres))))),
    ("D.own", ("Down", Time(|cell| cell.part(cell.cluster.down.get(cell.tres))))),
    ("I.dle", ("Idle", Time(|cell| cell.idle()))),
    ("O.verCommitted", ("Over Comm", Time(|cell| cell.waited(cell.cluster.overcommitted)))),
    ("PlannedD.own", ("PLND Down", Time(|cell| cell.part(cell.cluster.planned_down.get(cell.tres))))),
    ("P.lanned|Res.erved", ("Planned", Time(|cell| cell.waited(cell.cluster.planned)))),
    ("Rep.orted", ("Reported", Time(|cell| cell.reported()))),
];

/// Its title, and its fields without `--tres`.
fn layout(request: &Request) -> (String, &'static str) {
    let (title, fields) = match request.report {
        Report::AccountByUser => ("Cluster/Account/User Utilization", "Cl,A,L,P,Used,E"),
        Report::AccountByQos => ("Cluster/Account/QOS Utilization", "Cl,A,Q,Used,E"),
        Report::UserByAccount => ("Cluster/User/Account Utilization", "Cl,L,P,A,Used,E"),
        Report::UserByWckey => ("Cluster/User/WCKey Utilization", "Cl,L,P,W,Used"),
        Report::WckeyByUser => ("Cluster/WCKey/User Utilization", "Cl,W,L,P,Used"),
        Report::TopUsage => (&*format!("Top {} Users", request.top_count), "Cl,L,P,A,Used,E"),
        _ => ("Cluster Utilization", "Cl,Allocated,D,PlannedDown,I,P,Rep"),
    };
    (title.into(), fields)
}

pub(super) fn title(out: &mut impl Write, request: &Request, name: &str, units: &str) -> Result<()> {
    let (from, until, rule) = (request.query.from, request.query.until, "-".repeat(80));
    let last = until - Duration::from_secs(1);
    write!(out, "{rule}\n{name} {} - {}", format::timestamp(from), format::timestamp(last))?;
    if request.report != Report::Utilization {
        write!(out, " ({} secs)", until.whole_seconds_since(from))?;
    }
    Ok(writeln!(out, "\n{units}\n{rule}")?)
}

/// A column, and its cell of each line. A column of times is never too narrow for them.
fn column(
    item: &str,
    request: &Request,
    settings: &Settings,
    cells: &[Cell<'_>],
) -> Result<(Column, Vec<String>)> {
    let (name, shape) = name_and_shape(item)?;
    let own = if request.report == Report::Utilization { UTILIZATION } else { USAGE };
    let found = word::find(name, ANY_REPORT).or_else(|| word::find(name, own));
    let (heading, get) = found.with_context(|| format!("Unknown field '{name}'"))?;
    let (values, (width, align)): (Vec<_>, _) = match get {
        Text(width, get) => {
            let usual =
                if heading == "Account" && request.tree { (20, Align::Left) } else { (width, Align::Right) };
            (cells.iter().map(get).collect(), shape.unwrap_or(usual))
        }
        Time(get) => {
            let values: Vec<_> =
                cells.iter().map(get).map(|(part, whole)| settings.time.show(part, whole)).collect();
            let least = if settings.time.shows_both() { 17 } else { 8 };
            let width = values.iter().map(String::len).fold(least, usize::max);
            (values, (width, Align::Right))
        }
    };
    Ok((Column::new(heading, width, align), values))
}

pub(super) fn lines(
    request: &Request,
    settings: &Settings,
    tres: &[String],
    lines: &[Line],
    clusters: &[ClusterUsage],
) -> Result<()> {
    let unknown = ClusterUsage::default();
    let mut cells = Vec::new();
    for line in lines {
        let cluster = clusters.iter().find(|usage| usage.cluster == line.label.cluster).unwrap_or(&unknown);
        cells.extend(tres.iter().map(|tres| Cell { request, line, tres, cluster }));
    }
    let (name, usual) = layout(request);
    let fields = match settings.tres {
        _ if !request.format.is_empty() => request.format.join(","),
        Some(_) => usual
            .replace(",E", "")
            .replace("Used", "TresName,Used")
            .replace("Allocated", "TresName,Allocated"),
        None => usual.into(),
    };
    let columns = fields.split(',').map(|item| column(item, request, settings, &cells));
    let (columns, values): (Vec<_>, Vec<_>) = columns.collect::<Result<_>>()?;
    let mut out = format::buffered_stdout();
    if settings.has_header {
        let units = settings.time.name(if settings.tres.is_some() { "TRES " } else { "CPU " });
        title(&mut out, request, &name, &format!("Usage reported in {units}"))?;
    }
    let mut table = Table::new(out, settings.style.clone(), columns);
    if settings.has_header {
        table.header()?;
    }
    (0..cells.len()).try_for_each(|at| table.row(values.iter().map(|column| &column[at])))?;
    Ok(table.finish()?)
}
