//! Turns the common options into a submission.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use sluice_model::rejection::RejectionKind;
use sluice_model::resources::Resources;
use sluice_model::spec::{JobSpec, MAX_TEXT_BYTES, MailEvent, OpenMode, Submission, Text, WarningSignal};

use super::{container, refused, resources};
use crate::input::{self, Lean};
use crate::options::Options;

/// Reads options whose conflicts are settled. The job is called `name` unless an option names it.
pub fn submission(
    options: &Options,
    name: &str,
    submit_line: &str,
    warnings: &mut Vec<String>,
) -> Result<Submission> {
    let spec = JobSpec { submit_line: submit_line.into(), ..spec(options, name, warnings)? };
    let dependency = options.parse("dependency").map_err(refused(RejectionKind::InvalidDependency))?;
    Ok(Submission {
        spec,
        dependency: dependency.unwrap_or_default(),
        begin: options.read("begin", |text| input::date_time(text, Lean::Future))?,
        hold: options.has("hold"),
        ..Submission::default()
    })
}

fn spec(options: &Options, name: &str, warnings: &mut Vec<String>) -> Result<JobSpec> {
    let text = |long| options.value(long).filter(|text| !text.is_empty()).map(Text::from);
    let warning = options.read("signal", warning_signal)?;
    let yields = warning.filter(|_| options.value("signal").is_some_and(|text| has_prefix(text, 'R')));
    let yields_after_seconds = yields.map(|warning| warning.seconds_before_end);
    Ok(JobSpec {
        name: text("job-name").as_deref().unwrap_or(name).into(),
        partitions: options.value("partition").map(input::names).unwrap_or_default(),
        account: text("account"),
        qos: text("qos"),
        wckey: text("wckey"),
        comment: text("comment"),
        resources: Resources {
            yields_after_seconds,
            datasets: container::datasets(options)?,
            ..resources::read(options, warnings)?
        }
        .into(),
        time_limit: options.read("time", input::time_limit)?,
        time_min: options.read("time-min", input::time_limit)?,
        deadline: options.read("deadline", |text| input::date_time(text, Lean::Future))?,
        nice: options.read("nice", input::nice)?.unwrap_or(0),
        priority: options.read("priority", input::priority)?,
        no_kill: no_kill(options)?,
        image: container::read(options, warnings)?
            .and_then(|container| container.image)
            .map(|image| image.to_string().into()),
        warning,
        mail_events: mail_events(options, warnings)?,
        mail_user: text("mail-user"),
        work_dir: input::absolute(text("chdir").as_deref().unwrap_or("."))?.into(),
        submit_host: short_host_name()?.into(),
        submit_session: nix::unistd::getsid(None).map_or(0, |session| session.as_raw().unsigned_abs()),
        ..JobSpec::default()
    })
}

pub fn no_kill(options: &Options) -> Result<bool> {
    let wanted =
        options.read("no-kill", |text| if text.is_empty() { Ok(true) } else { input::yes_or_no(text) });
    Ok(wanted? == Some(true))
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

pub fn submit_line(command: &str, arguments: &[OsString]) -> String {
    let mut line = String::from(command);
    for argument in arguments {
        line.push(' ');
        line.push_str(&argument.to_string_lossy());
    }
    line.truncate(line.floor_char_boundary(MAX_TEXT_BYTES));
    line
}

pub fn short_host_name() -> Result<String> {
    let name = nix::unistd::gethostname().context("cannot read this host's name")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().into())
}

fn has_prefix(signal: &str, letter: char) -> bool {
    signal.split_once(':').is_some_and(|(prefix, _)| prefix.to_ascii_uppercase().contains(letter))
}

fn warning_signal(text: &str) -> Result<WarningSignal> {
    let (target, rest) = text.split_once(':').unwrap_or(("", text));
    let batch_shell = has_prefix(text, 'B');
    ensure!(target.chars().all(|letter| "BRbr".contains(letter)), "the prefix is B:, R: or both");
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let signal = input::signal(signal)?;
    let seconds: u16 = seconds.parse().ok().context("the time after @ must be 0 to 65535 seconds")?;
    Ok(WarningSignal { signal, seconds_before_end: seconds.into(), batch_shell })
}

/// Slurm passes the mode on as its first letter, and takes that back.
pub fn open_mode(text: &str) -> Result<OpenMode> {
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
    fn warning_signals() {
        let expected = WarningSignal { signal: Signal(10), seconds_before_end: 90, batch_shell: true };
        assert_eq!(warning_signal("B:SIGUSR1@90").unwrap(), expected);
        assert_eq!(warning_signal("RB:SIGUSR1@90").unwrap(), expected);
        assert_eq!(
            warning_signal("10").unwrap(),
            WarningSignal { seconds_before_end: 60, batch_shell: false, ..expected }
        );
        for bad in ["", "0", "X:USR1", "USR1@", "USR1@70000", "NOSUCH@10"] {
            assert!(warning_signal(bad).is_err(), "{bad}");
        }
    }
}
