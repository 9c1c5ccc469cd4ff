//! Turns options and a script into a submission.

use std::sync::Arc;

use anyhow::Result;
use sluice_model::rejection::RejectionKind;
use sluice_model::spec::{ArraySpec, JobSpec, Submission};

use super::script::{Script, Source};
use crate::allocation::{container, environment, job, refused, step_defaults};
use crate::input;
use crate::options::Options;

/// One for each component. The first has the script and its context.
pub fn submissions(
    components: &[Options],
    script: Script,
    submit_line: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Submission>> {
    let read = |options| submission(options, &script, submit_line, warnings);
    let mut submissions: Vec<_> = components.iter().map(read).collect::<Result<_>>()?;
    let variables = step_defaults::of_job(components.iter().zip(submissions.iter().map(|part| &part.spec)))?;
    if let Some((first, options)) = submissions.first_mut().zip(components.first()) {
        first.context = environment::context(options, variables, script.arguments)?;
        first.context.container = container::of_job(components)?;
        first.script = script.text;
    }
    Ok(submissions)
}

fn submission(
    options: &Options,
    script: &Script,
    submit_line: &str,
    warnings: &mut Vec<String>,
) -> Result<Submission> {
    options.read("wait-all-nodes", input::yes_or_no)?;
    let mut common = job::submission(options, &script.name(), submit_line, warnings)?;
    Arc::make_mut(&mut common.spec.resources).is_elastic = options.has("elastic");
    let file = |long| {
        let name = options.value(long).filter(|name| !name.is_empty())?;
        Some(if name.eq_ignore_ascii_case("none") { "/dev/null" } else { name }.into())
    };
    let spec = JobSpec {
        requeue: options.last_of(&["requeue", "no-requeue"]).map(|given| given.spec.long == "requeue"),
        kill_on_invalid_dependency: options.read("kill-on-invalid-dep", input::yes_or_no)?,
        stdin: file("input"),
        stdout: file("output"),
        stderr: file("error"),
        open_mode: options.read("open-mode", job::open_mode)?,
        command: match &script.source {
            Source::File(path) => Some(input::absolute(path)?.into()),
            Source::StandardInput | Source::Wrap => None,
        },
        ..common.spec
    };
    let indexes = options.last("array").filter(|given| !given.text().is_empty());
    Ok(Submission {
        spec,
        array: indexes
            .map(|given| given.read(array))
            .transpose()
            .map_err(refused(RejectionKind::InvalidArray))?,
        as_user: options.read("uid", input::user)?,
        as_group: options.read("gid", input::group)?,
        ..common
    })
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

#[cfg(test)]
mod tests {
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
}
