//! The words after `cluster`, `user` and `job`.

use anyhow::{Context, Result, bail, ensure};
use sluice_model::ids::JobRef;
use sluice_model::report::{UsageQuery, UsageRow};
use sluice_model::time::Timestamp;

use self::Report::*;
use crate::input::{self, Lean};
use crate::sacctmgr::word::{self, Pair};

const HOUR: i64 = 3600;
/// What Slurm calls the wckey of a job that has none.
const NO_WCKEY: &str = "*";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Cluster,
    User,
    Job,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    AccountByUser,
    AccountByQos,
    UserByAccount,
    UserByWckey,
    WckeyByUser,
    Utilization,
    TopUsage,
    SizesByAccount,
    SizesByAccountAndWckey,
    SizesByWckey,
}

const REPORTS: &[(&str, Report)] = &[
    ("AccountUtilizationByU.ser|AU", AccountByUser),
    ("AccountUtilizationByQ.OS|AQ", AccountByQos),
    ("UserUtilizationByA.ccount|UA", UserByAccount),
    ("UserUtilizationByW.ckey|UW", UserByWckey),
    ("Ut.ilization", Utilization),
    ("W.CKeyUtilizationByUser|WU", WckeyByUser),
    ("T.opUsage|TopUsers", TopUsage),
    ("S.izesByAccount", SizesByAccount),
    ("SizesByAccountA.ndWckey", SizesByAccountAndWckey),
    ("SizesByW.ckey", SizesByWckey),
];

impl Report {
    pub fn family(self) -> Family {
        match self {
            TopUsage => Family::User,
            SizesByAccount | SizesByAccountAndWckey | SizesByWckey => Family::Job,
            _ => Family::Cluster,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub report: Report,
    pub query: UsageQuery,
    pub accounts: Vec<String>,
    pub users: Vec<String>,
    wckeys: Vec<String>,
    qos: Vec<String>,
    pub format: Vec<String>,
    pub tree: bool,
    pub top_count: usize,
    /// One line for each user, whatever their accounts.
    pub group: bool,
    /// The least CPUs of each column but the first; `None` is a column for each size.
    pub grouping: Option<Vec<u64>>,
    pub flat: bool,
    pub accounts_as_parents: bool,
    pub counts_jobs: bool,
}

impl Request {
    pub fn read(family: Family, name: &str, words: &[String], clusters: &[String]) -> Result<Self> {
        let reports: Vec<_> =
            REPORTS.iter().copied().filter(|(_, report)| report.family() == family).collect();
        let report = word::find(name, &reports).with_context(|| {
            let names: Vec<_> = reports.iter().map(|(name, _)| word::in_full(name)).collect();
            format!("Not valid report {name}; expected {}", names.join(", "))
        })?;
        let [from, until] = ["yesterday", "today"].map(|day| input::date_time(day, Lean::Past));
        let query =
            UsageQuery { clusters: clusters.into(), from: from?, until: until?, ..UsageQuery::default() };
        let midnight = query.until;
        let mut request = Self {
            report,
            query,
            accounts: Vec::new(),
            users: Vec::new(),
            wckeys: Vec::new(),
            qos: Vec::new(),
            format: Vec::new(),
            tree: false,
            top_count: 10,
            group: false,
            grouping: Some(vec![50, 250, 500, 1000]),
            flat: false,
            accounts_as_parents: false,
            counts_jobs: false,
        };
        for typed in words {
            match Pair::read(typed) {
                Some(pair) => request.set(pair.key, pair.assigned()?).with_context(|| typed.clone())?,
                None => request.flag(typed),
            }
        }
        let query = &mut request.query;
        (query.from, query.until) = whole_hours(query.from, query.until, crate::format::now(), midnight);
        query.by_qos = report == AccountByQos || !request.qos.is_empty();
        query.by_wckey = [UserByWckey, WckeyByUser, SizesByWckey, SizesByAccountAndWckey].contains(&report)
            || !request.wckeys.is_empty();
        (query.by_cpus, query.with_waiting) = (family == Family::Job, report == Utilization);
        Ok(request)
    }

    /// Any other bare word names users, or for a report without them clusters.
    fn flag(&mut self, typed: &str) {
        let is = |spellings, family| self.report.family() == family && word::is(typed, spellings);
        match () {
            () if word::is(typed, "All_.Clusters") => self.query.clusters.clear(),
            () if word::is(typed, "where") => {}
            () if is("tree", Family::Cluster) => self.tree = true,
            () if is("group", Family::User) => self.group = true,
            () if is("fl.atview", Family::Job) => self.flat = true,
            () if is("acctas.parent", Family::Job) => self.accounts_as_parents = true,
            () if is("pr.intjobcount", Family::Job) => self.counts_jobs = true,
            () if self.report == Utilization || self.report.family() == Family::Job => {
                self.query.clusters = word::wanted(typed);
            }
            () => self.users.extend(word::wanted(typed)),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (is_job, names) = (self.report.family() == Family::Job, word::wanted(value));
        let is = |spellings| word::is(key, spellings);
        match () {
            () if is("s.tart|starttime") => self.query.from = input::date_time(value, Lean::Past)?,
            () if is("e.nd|endtime") => self.query.until = input::date_time(value, Lean::Past)?,
            () if is("c.lusters") => self.query.clusters = names,
            () if is("f.ormat") => self.format.extend(word::names(value)),
            () if self.report == Utilization => bail!("Unknown condition for this report"),
            () if is("a.ccounts|acct") => self.accounts.extend(names.iter().map(|name| name.to_lowercase())),
            () if is("u.sers") => self.users.extend(names),
            () if is("w.ckeys") => self.wckeys.extend(names),
            () if is("q.os") => self.qos.extend(names),
            () if self.report == TopUsage && is("t.opcount") => {
                self.top_count = input::count(value)? as usize
            }
            () if is_job && is("gr.ouping") => self.grouping = grouping(value)?,
            () if is_job && is("gi.d") => self.query.groups.extend(input::groups(value)?),
            () if is_job && is("j.obs") => self.query.filter.jobs.extend(JobRef::parse_list(value)?),
            () if is_job && is("n.odes") => self.query.filter.nodes.extend(input::hosts(value)?),
            () if is_job && is("p.artitions") => self.query.filter.partitions.extend(names),
            () => bail!("Unknown condition for this report; `sreport help` lists them"),
        }
        Ok(())
    }

    /// The rows of the users, wckeys and QOS that are asked for. What `accounts` means depends on the report.
    pub fn narrow(&self, mut rows: Vec<UsageRow>) -> Vec<UsageRow> {
        let allows = |list: &[String], name: &str| {
            list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        rows.retain_mut(|UsageRow { key, .. }| {
            if key.wckey.is_empty() {
                key.wckey = NO_WCKEY.into();
            }
            (allows(&self.users, &key.user) || allows(&self.users, &key.uid.to_string()))
                && allows(&self.wckeys, &key.wckey)
                && allows(&self.qos, &key.qos)
        });
        rows
    }
}

fn grouping(text: &str) -> Result<Option<Vec<u64>>> {
    if word::is(text, "ind.ividual") {
        return Ok(None);
    }
    let sizes =
        input::items(text).map(|size| Ok(input::count(size)?.into())).collect::<Result<Vec<u64>>>()?;
    ensure!(!sizes.is_empty() && sizes.is_sorted_by(|a, b| a < b), "expected rising sizes, or individual");
    Ok(Some(sizes))
}

/// As Slurm has it: widened to whole hours of local time, at least one, and no later than the present one.
fn whole_hours(
    from: Timestamp,
    until: Timestamp,
    now: Timestamp,
    midnight: Timestamp,
) -> (Timestamp, Timestamp) {
    let down = |seconds: i64| seconds - (seconds - midnight.seconds()).rem_euclid(HOUR);
    let from = down(from.seconds());
    let until = down(until.seconds() + HOUR - 1).min(down(now.seconds()) + HOUR).max(from + HOUR);
    (Timestamp::from_seconds(from), Timestamp::from_seconds(until))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_widened_to_whole_hours() {
        let minute = |minute: i64| Timestamp::from_seconds(1800 + 60 * minute);
        let hours = |from, until| whole_hours(minute(from), minute(until), minute(610), minute(0));
        assert_eq!(hours(70, 130), (minute(60), minute(180)));
        assert_eq!(hours(60, 120), (minute(60), minute(120)));
        assert_eq!(hours(-10, 5000), (minute(-60), minute(660)));
        assert_eq!(hours(120, 0), (minute(120), minute(180)));
    }

    #[test]
    fn what_a_report_cannot_honour_is_refused() {
        let read = |family, name, word: &str| Request::read(family, name, &[word.into()], &[]);
        assert_eq!(read(Family::Job, "sizes", "grouping=2,8").unwrap().grouping, Some(vec![2, 8]));
        for (family, name, word) in [
            (Family::Job, "sizes", "grouping=8,2"),
            (Family::Cluster, "util", "users=ada"),
            (Family::Cluster, "acc", "tree"),
            (Family::User, "top", "nodes=n1"),
            (Family::User, "top", "start=junk"),
        ] {
            assert!(read(family, name, word).is_err(), "{name} {word}");
        }
    }
}
