//! Turns options and a script into a submission.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use sluice_model::rejection::RejectionKind;
use sluice_model::spec::{
    ArraySpec, JobSpec, MAX_TEXT_BYTES, MailEvent, OpenMode, Submission, WarningSignal,
};

use super::script::{Script, Source};
use crate::allocation::{environment, refused, resources};
use crate::input::{self, Lean};
use crate::options::Options;

pub fn submission(
    options: &Options,
    script: Script,
    submit_line: String,
    warnings: &mut Vec<String>,
) -> Result<Submission> {
    options.read("wait-all-nodes", input::yes_or_no)?;
    let spec = JobSpec { submit_line, ..spec(options, &script, warnings)? };
    let dependency = options.parse("dependency").map_err(refused(RejectionKind::InvalidDependency))?;
    let indexes = options.last("array").filter(|given| !given.text().is_empty());
    Ok(Submission {
        array: indexes
            .map(|given| given.read(array))
            .transpose()
            .map_err(refused(RejectionKind::InvalidArray))?,
        dependency: dependency.unwrap_or_default(),
        begin: options.read("begin", |text| input::date_time(text, Lean::Future))?,
        hold: options.has("hold"),
        as_user: options.read("uid", input::user)?,
        as_group: options.read("gid", input::group)?,
        context: environment::context(options, &spec, script.arguments)?,
        script: script.text,
        spec,
    })
}

fn spec(options: &Options, script: &Script, warnings: &mut Vec<String>) -> Result<JobSpec> {
    let text = |long| options.value(long).filter(|text| !text.is_empty()).map(str::to_owned);
    let file = |long| {
        text(long).map(|name| if name.eq_ignore_ascii_case("none") { "/dev/null".into() } else { name })
    };
    Ok(JobSpec {
        name: text("job-name").unwrap_or_else(|| script.name()),
        partitions: options.value("partition").map(input::names).unwrap_or_default(),
        account: text("account"),
        qos: text("qos"),
        wckey: text("wckey"),
        comment: text("comment"),
        resources: resources::read(options, warnings)?.into(),
        time_limit: options.read("time", input::time_limit)?,
        time_min: options.read("time-min", input::time_limit)?,
        deadline: options.read("deadline", |text| input::date_time(text, Lean::Future))?,
        nice: options.read("nice", input::nice)?.unwrap_or(0),
        priority: options.read("priority", input::priority)?,
        requeue: options.last_of(&["requeue", "no-requeue"]).map(|given| given.spec.long == "requeue"),
        no_kill: options
            .read("no-kill", |text| if text.is_empty() { Ok(true) } else { input::yes_or_no(text) })?
            == Some(true),
        kill_on_invalid_dependency: options.read("kill-on-invalid-dep", input::yes_or_no)?,
        warning: options.read("signal", warning_signal)?,
        mail_events: mail_events(options, warnings)?,
        mail_user: text("mail-user"),
        work_dir: input::absolute(text("chdir").as_deref().unwrap_or("."))?,
        stdin: file("input"),
        stdout: file("output"),
        stderr: file("error"),
        open_mode: options.read("open-mode", open_mode)?,
        command: match &script.source {
            Source::File(path) => Some(input::absolute(path)?),
            Source::StandardInput | Source::Wrap => None,
        },
        submit_host: short_host_name()?,
        submit_session: nix::unistd::getsid(None).map_or(0, |session| session.as_raw().unsigned_abs()),
        ..JobSpec::default()
    })
}

/// As in Slurm, the last option replaces the others, and a list is good if any of its events is.
fn mail_events(options: &Options, warnings: &mut Vec<String>) -> Result<Vec<MailEvent>> {
    let mut uses = options.all("mail-type");
    let Some(given) = uses.next_back() else { return Ok(Vec::new()) };
    if uses.any(|earlier| earlier.origin.rank() == given.origin.rank()) {
        warnings.push(format!("only the last --mail-type{} counts; join events with commas", given.origin));
    }
    let (known, unknown): (Vec<_>, Vec<_>) =
        input::items(given.text()).partition(|item| input::mail_events(item).is_ok());
    if known.is_empty() {
        return given.read(input::mail_events);
    }
    warnings.extend(unknown.iter().map(|item| format!("--mail-type{} has no event {item}", given.origin)));
    Ok(input::mail_events(&known.join(","))?)
}

pub fn submit_line(arguments: &[OsString]) -> String {
    let mut line = String::from("sbatch");
    for argument in arguments {
        line.push(' ');
        line.push_str(&argument.to_string_lossy());
    }
    line.truncate(line.floor_char_boundary(MAX_TEXT_BYTES));
    line
}

fn short_host_name() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot read this host's name")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().into())
}

/// `INDEXES[%THROTTLE]`, in brackets or not. A throttle of zero is none.
fn array(text: &str) -> Result<ArraySpec> {
    let bare = text.replace(['[', ']'], "");
    let (indexes, throttle) = bare.split_once('%').unwrap_or((&bare, "0"));
    Ok(ArraySpec {
        indexes: indexes.parse()?,
        throttle: (!["", "0"].contains(&throttle)).then(|| input::count(throttle)).transpose()?,
    })
}

fn warning_signal(text: &str) -> Result<WarningSignal> {
    let (target, rest) = text.split_once(':').unwrap_or(("", text));
    let batch_shell = target.eq_ignore_ascii_case("B");
    ensure!(batch_shell || target.is_empty(), "the only prefix that Sluice supports is B:");
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let signal = input::signal(signal)?;
    let seconds: u16 = seconds.parse().ok().context("the time after @ must be 0 to 65535 seconds")?;
    Ok(WarningSignal { signal, seconds_before_end: seconds.into(), batch_shell })
}

/// Slurm passes the mode on as its first letter, and takes that back.
fn open_mode(text: &str) -> Result<OpenMode> {
    let typed = text.to_ascii_lowercase();
    let mut modes = OpenMode::ALL.iter().copied();
    modes
        .find(|mode| !typed.is_empty() && mode.name().starts_with(&typed))
        .context("expected append or truncate")
}

#[cfg(test)]
mod tests {
    use sluice_model::signal::Signal;

    use super::*;

    #[test]
    fn arrays() {
        let spec = array("[1-7:3]%2").unwrap();
        assert_eq!((spec.indexes.to_string().as_str(), spec.throttle), ("1,4,7", Some(2)));
        assert_eq!(array("0-3%0").unwrap().throttle, None);
        for bad in ["", "3-1", "1-4%x", "0-99999999999"] {
            assert!(array(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn warning_signals() {
        let expected = WarningSignal { signal: Signal(10), seconds_before_end: 90, batch_shell: true };
        assert_eq!(warning_signal("B:SIGUSR1@90").unwrap(), expected);
        assert_eq!(
            warning_signal("10").unwrap(),
            WarningSignal { seconds_before_end: 60, batch_shell: false, ..expected }
        );
        for bad in ["", "0", "X:USR1", "USR1@", "USR1@70000", "NOSUCH@10"] {
            assert!(warning_signal(bad).is_err(), "{bad}");
        }
    }
}
