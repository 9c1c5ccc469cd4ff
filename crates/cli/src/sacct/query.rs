//! Turns sacct's options into a query.

use std::time::Duration;

use anyhow::{Result, ensure};
use sluice_model::accounting::{Bounds, HistoryQuery};
use sluice_model::ids::{AssociationId, JobRef, Uid};
use sluice_model::job::JobState;
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::view::JobFilter;
use sluice_model::{ParseError, hostlist};

use crate::format::timestamp;
use crate::input::{self, Lean};
use crate::options::Options;
use crate::session;

/// What the defaults depend on.
pub struct Context<'a> {
    pub me: Uid,
    pub now: Timestamp,
    /// `None` if the configuration cannot be read.
    pub cluster: Option<&'a str>,
}

pub fn read(options: &Options, context: &Context<'_>) -> Result<HistoryQuery> {
    let names = |long| options.all(long).flat_map(|given| input::names(given.text())).collect();
    let jobs = gather(options, "jobs", jobs)?;
    let filter = JobFilter {
        users: users(options, context.me, !jobs.is_empty())?,
        jobs,
        except_users: Vec::new(),
        states: gather(options, "state", |text| input::items(text).map(state).collect())?,
        partitions: names("partition"),
        names: names("name"),
        accounts: names("accounts"),
        qos: names("qos"),
        wckeys: names("wckeys"),
        reservations: Vec::new(),
        licenses: Vec::new(),
        nodes: gather(options, "nodelist", hostlist::expand)?,
    };
    let (from, until) = window(options, &filter, context.now)?;
    Ok(HistoryQuery {
        filter,
        clusters: clusters(options, names("clusters"), context.cluster),
        groups: gather(options, "group", input::groups)?,
        reasons: gather(options, "reason", input::list)?,
        constraints: names("constraints"),
        associations: gather(options, "associations", association_ids)?,
        cpus: options.read("ncpus", bounds)?,
        nodes: options.read("nnodes", bounds)?,
        time_limit_minutes: time_limits(options)?,
        from,
        until,
        duplicates: options.has("duplicates"),
        profiles: false,
        steps: !options.has("allocations"),
        whole_het: options
            .read("whole-hetjob", |text| if text.is_empty() { Ok(true) } else { input::yes_or_no(text) })?,
    })
}

fn association_ids(text: &str) -> Result<Vec<AssociationId>, ParseError> {
    let invalid = |item| ParseError::new("association id", item, "expected a number");
    text.split(',').map(|item| item.trim().parse().map(AssociationId).map_err(|_| invalid(item))).collect()
}

/// The items of every use of an option.
fn gather<T>(options: &Options, long: &str, read: fn(&str) -> Result<Vec<T>, ParseError>) -> Result<Vec<T>> {
    let lists = options.all(long).map(|given| given.read(read)).collect::<Result<Vec<_>>>()?;
    Ok(lists.into_iter().flatten().collect())
}

fn jobs(text: &str) -> Result<Vec<JobRef>, ParseError> {
    hostlist::split_outside_brackets(text)
        .map(str::trim)
        .filter(|job| !job.is_empty())
        .map(str::parse)
        .collect()
}

fn state(text: &str) -> Result<JobState, ParseError> {
    // Slurm records this one. No job here has it, and no record is `Completing` either.
    if ["RV", "REVOKED"].iter().any(|name| name.eq_ignore_ascii_case(text)) {
        return Ok(JobState::Completing);
    }
    match text.parse()? {
        JobState::Completing
        | JobState::Configuring
        | JobState::SpecialExit
        | JobState::ReservationDeleted => Err(ParseError::new("job state", text, "it is not recorded")),
        state => Ok(state),
    }
}

/// Empty is everyone.
fn users(options: &Options, me: Uid, names_jobs: bool) -> Result<Vec<Uid>> {
    match options.last_of(&["user", "allusers"]) {
        None if me == Uid::ROOT || names_jobs => Ok(Vec::new()),
        None => Ok(vec![me]),
        Some(given) if given.spec.long == "allusers" || given.text() == "-1" => Ok(Vec::new()),
        Some(_) => gather(options, "user", input::users),
    }
}

/// Empty is every cluster.
fn clusters(options: &Options, named: Vec<String>, own: Option<&str>) -> Vec<String> {
    if options.has("allclusters") || named.iter().any(|name| name.eq_ignore_ascii_case("all") || name == "-1")
    {
        Vec::new()
    } else if named.is_empty() {
        own.map(str::to_owned).into_iter().collect()
    } else {
        named
    }
}

fn window(
    options: &Options,
    filter: &JobFilter,
    now: Timestamp,
) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
    // As a start, `now` leaves out what has just ended. As an end, it takes in the whole current second.
    let end_of_second = Timestamp::from_seconds(now.seconds()) + Duration::from_millis(999);
    let time = |long, now| {
        options.read(long, |text| {
            if text.eq_ignore_ascii_case("now") { Ok(now) } else { input::date_time(text, Lean::Past) }
        })
    };
    let (start, end) = (time("starttime", now)?, time("endtime", end_of_second)?);
    let (by_id, by_state) = (!filter.jobs.is_empty(), !filter.states.is_empty());
    let from = match start {
        None if by_id => None,
        None if by_state => Some(now),
        None => Some(input::date_time("today", Lean::Past)?),
        start => start,
    };
    let until = end.or(start.filter(|_| by_state)).unwrap_or(end_of_second);
    if let Some(from) = from {
        ensure!(
            from <= until,
            "Start time ({}) requested is after end time ({})",
            timestamp(from),
            timestamp(until)
        );
    }
    let until = if from == Some(until) { until + Duration::from_secs(1) } else { until };
    // A job asked for by id shows even if this host's clock is behind the controller's.
    let is_open = by_id && !by_state && end.is_none();
    Ok((from, (!is_open).then_some(until)))
}

/// `4`, `2-8` or `1k-2k`.
fn bounds(text: &str) -> Result<Bounds, &'static str> {
    let count = |part: &str| {
        let digits = part.trim_end_matches(char::is_alphabetic);
        let scale = match &part[digits.len()..] {
            "" => 1,
            "k" | "K" => 1 << 10,
            "m" | "M" => 1 << 20,
            _ => return None,
        };
        digits.parse::<u32>().ok().map(|number| u64::from(number) * scale)
    };
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let bounds = count(min).zip(count(max)).map(|(min, max)| Bounds { min, max });
    bounds.filter(|bounds| bounds.min <= bounds.max).ok_or("expected a number, or a range like 2-8")
}

fn time_limits(options: &Options) -> Result<Option<Bounds>> {
    let (min, max) =
        (options.parse::<TimeLimit>("timelimit-min")?, options.parse::<TimeLimit>("timelimit-max")?);
    if min.is_none() && max.is_some() {
        session::note("sacct: warning: --timelimit-max has no effect without --timelimit-min");
    }
    Ok(min.map(|min| Bounds { min: min.0.into(), max: max.unwrap_or(min).0.into() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(4_000_000_000_250);
    const END_OF_SECOND: Timestamp = Timestamp(4_000_000_000_999);

    fn query(line: &str) -> Result<HistoryQuery> {
        let options = super::super::SYNTAX.parse(line.split_whitespace()).unwrap();
        read(&options, &Context { me: Uid(1000), now: NOW, cluster: Some("alpha") })
    }

    #[test]
    fn the_default_window_depends_on_jobs_and_states() {
        let midnight = input::date_time("2030-01-02", Lean::Past).unwrap();
        let cases = [
            ("-S 2030-01-02", Some(midnight), Some(END_OF_SECOND)),
            ("-j 1", None, None),
            ("-j 1 -E 2030-01-02", None, Some(midnight)),
            ("-s r", Some(NOW), Some(END_OF_SECOND)),
            ("-s r -S 2030-01-02", Some(midnight), Some(midnight + Duration::from_secs(1))),
            ("-s r -j 1", None, Some(END_OF_SECOND)),
            ("-S now -E now", Some(NOW), Some(END_OF_SECOND)),
        ];
        for (line, from, until) in cases {
            let query = query(line).unwrap();
            assert_eq!((query.from, query.until), (from, until), "{line}");
        }
    }

    #[test]
    fn a_user_sees_their_own_jobs_here_unless_they_ask_for_others() {
        let cases: [(&str, &[u32]); 6] = [
            ("", &[1000]),
            ("-g 0", &[1000]),
            ("-j 1", &[]),
            ("-u 5 -a", &[]),
            ("-a -u 5 --uid 6", &[5, 6]),
            ("-u -1", &[]),
        ];
        for (line, users) in cases {
            assert_eq!(
                Vec::from_iter(query(line).unwrap().filter.users.iter().map(|user| user.0)),
                users,
                "{line}"
            );
        }
        let clusters = ["", "-M beta", "-M all", "-L"].map(|line| query(line).unwrap().clusters.join(","));
        assert_eq!(clusters, ["alpha", "beta", "", ""]);
    }

    #[test]
    fn a_bad_value_names_its_option() {
        let cases = [
            ("-j x", "--jobs"),
            ("-s cg", "--state"),
            ("-i 4-2", "--nnodes"),
            ("-I 1x", "--ncpus"),
            ("-S soon", "--starttime"),
            ("-s r -E 2030-01-02", "after end time"),
        ];
        for (line, words) in cases {
            assert!(query(line).unwrap_err().to_string().contains(words), "{line}");
        }
    }
}
