//! `sluice report`: GPU-hours, waste, waits, demand and bills, summed from the same records as sacct and sreport.

mod bill;
mod cloud;
mod days;
mod groups;
mod holdings;
mod period;
mod weekly;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use jiff::tz::TimeZone;
use serde_json::json;
use sluice_config::{Config, Source};
use sluice_model::accounting::{HistoryEntry, HistoryQuery};
use sluice_model::profile::Stretch;
use sluice_model::time::Timestamp;
use sluice_model::view::JobFilter;

use self::bill::Bill;
use self::days::Days;
use self::groups::{By, Groups};
use self::weekly::Weekly;
use crate::format::sheet::Sheet;
use crate::format::{self, html, timestamp};
use crate::sacct::Entries;
use crate::{input, session};

const NAME: &str = "sluice report";

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
    /// GPU-hours, and how busy the GPUs were
    Usage,
    /// The GPU time that was held and left idle, worst first
    Waste,
    /// Each day's utilisation, and percentiles of the wait
    Daily,
    /// Each day's GPUs in use and waited for, against those in service
    Demand,
    /// The last seven days beside the seven before, with who used and wasted most
    Weekly,
    /// The cost, from `chargeback.rates` and each job's QOS factor
    Bill,
    /// What the nodes in `cloud.prices` cost while they ran
    Cloud,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
    Html,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_enum, default_value = "usage", value_name = "REPORT")]
    kind: Kind,
    /// What a line of usage, waste or bill is for [default: user, job and team respectively]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "LIST", ignore_case = true)]
    by: Vec<By>,
    /// The period's start, in any form that sacct takes [default: the first of the month]
    #[arg(long, short = 'S', value_name = "TIME")]
    from: Option<String>,
    /// Its end, which is not part of it [default: now]
    #[arg(long, short = 'E', value_name = "TIME")]
    until: Option<String>,
    /// One calendar month, as 2026-11
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["from", "until"])]
    month: Option<String>,
    /// Only these users' jobs
    #[arg(long, short = 'u', value_name = "LIST")]
    user: Option<String>,
    /// Only those of these accounts
    #[arg(long, short = 'A', visible_alias = "account", value_name = "LIST")]
    team: Option<String>,
    /// Only those of these partitions
    #[arg(long, short = 'p', value_name = "LIST")]
    partition: Option<String>,
    #[arg(long, value_enum, default_value = "table", ignore_case = true)]
    format: Format,
    /// The same as --format=json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

/// What every report is made for.
#[derive(Clone)]
struct Scope {
    period: Stretch,
    now: Timestamp,
    zone: TimeZone,
    /// The MIG profiles into which GPUs are repartitioned.
    on_demand: Vec<String>,
}

pub fn run(options: &Options) -> ExitCode {
    session::finish(NAME, report(options))
}

fn report(options: &Options) -> Result<ExitCode> {
    let source = Source { file: sluice_config::conf_file(), ..Source::default() };
    let mut config = Config::load(&source).context("the configuration cannot be read")?.config;
    config.cluster_name = crate::clusters::name_in_history(&config);
    let (now, zone) = (Timestamp::from_seconds(format::now().seconds()), TimeZone::system());
    let scope = Scope {
        period: period::read(options, now, &zone)?,
        now,
        zone,
        on_demand: config.gpus.mig_profiles.clone(),
    };
    let groups = |default| if options.by.is_empty() { vec![default] } else { options.by.clone() };
    let takes_groups = matches!(options.kind, Kind::Usage | Kind::Waste | Kind::Bill);
    ensure!(options.by.is_empty() || takes_groups, "--by goes with the reports usage, waste and bill");
    let feed = |period: Stretch, add: &mut dyn FnMut(&HistoryEntry)| {
        Entries::fetch(NAME, &query(options, &config, period)?)?
            .try_for_each(|entry| entry.map(|entry| add(&entry)))
    };
    let capacity = |periods: &[Stretch]| days::capacity(&config.cluster_name, periods);
    let mut complaint = None;
    let sheets = match options.kind {
        Kind::Usage | Kind::Waste => {
            let mut sums =
                Groups::new(groups(if options.kind == Kind::Usage { By::User } else { By::Job }), &scope);
            feed(scope.period, &mut |entry| sums.add(entry))?;
            vec![if options.kind == Kind::Usage { sums.usage() } else { sums.waste() }]
        }
        Kind::Daily | Kind::Demand => {
            let mut days = Days::new(period::days(&scope)?, &scope);
            feed(scope.period, &mut |entry| days.add(entry))?;
            let in_service = capacity(&days.periods())?;
            vec![if options.kind == Kind::Daily { days.daily(&in_service) } else { days.demand(&in_service) }]
        }
        Kind::Weekly => {
            let mut weeks = Weekly::new(&scope);
            feed(weeks.both(), &mut |entry| weeks.add(entry))?;
            weeks.sheets(&capacity(&weeks.periods())?)
        }
        Kind::Cloud => {
            let selects =
                [&options.user, &options.team, &options.partition].iter().any(|list| list.is_some());
            ensure!(!selects, "the cloud report is of nodes, and selects no jobs");
            vec![cloud::sheet(&config, scope.period)?]
        }
        Kind::Bill => {
            ensure!(
                !config.rates.is_empty(),
                "no rates are set; give sluice.toml a line such as `chargeback.rates = [\"h100=2.50\"]`"
            );
            let mut bill = Bill::new(groups(By::Team), &config.rates, bill::present_factors()?, &scope)?;
            feed(scope.period, &mut |entry| bill.add(entry))?;
            complaint = bill.unpriced();
            vec![bill.sheet()?]
        }
    };
    print(
        if options.json { Format::Json } else { options.format },
        &sheets,
        &config.cluster_name,
        scope.period,
    )?;
    complaint.map_or(Ok(ExitCode::SUCCESS), |complaint| Err(anyhow::anyhow!(complaint)))
}

fn query(options: &Options, config: &Config, period: Stretch) -> Result<HistoryQuery> {
    let names = |list: &Option<String>| list.as_deref().map(input::names).unwrap_or_default();
    let filter = JobFilter {
        users: options.user.as_deref().map(input::users).transpose()?.unwrap_or_default(),
        accounts: names(&options.team),
        partitions: names(&options.partition),
        ..JobFilter::default()
    };
    Ok(HistoryQuery {
        filter,
        clusters: vec![config.cluster_name.clone()],
        from: Some(period.from),
        until: Some(period.until),
        duplicates: true,
        profiles: options.kind != Kind::Bill,
        ..HistoryQuery::default()
    })
}

fn print(format: Format, sheets: &[Sheet], cluster: &str, period: Stretch) -> Result<()> {
    let span = format!("{cluster}, from {} until {}", timestamp(period.from), timestamp(period.until));
    match format {
        Format::Table => {
            let tables = sheets.iter().map(|sheet| format!("\n{}\n{}", sheet.title, sheet.text()));
            session::print(format!("Cluster {span}\n{}", String::from_iter(tables)))
        }
        Format::Csv => {
            session::print(sheets.iter().map(Sheet::csv).collect::<Result<Vec<_>>>()?.join(&b'\n'))
        }
        Format::Json => {
            let mut whole =
                json!({ "cluster": cluster, "from": period.from.seconds(), "until": period.until.seconds() });
            for sheet in sheets {
                let total = sheet.total.as_ref().map(|total| sheet.json_row(total));
                whole[sheet.name] = json!({ "rows": sheet.json_rows(), "total": total });
            }
            session::print(format!("{whole}\n"))
        }
        Format::Html => session::print(html::page(
            "GPU report",
            &format!("Cluster {span}"),
            &String::from_iter(sheets.iter().map(Sheet::html)),
        )),
    }
}
