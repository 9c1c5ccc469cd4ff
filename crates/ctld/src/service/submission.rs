//! The checks and hashing of a submission that need not hold up the machine.

use prost::Message;
use sluice_config::Config;
use sluice_model::dependency::MAX_CONDITIONS;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::{LimitKind, MAX_ENVIRONMENT_BYTES, Submission};
use sluice_rpc::{ToWire, pb};

use crate::record::Blob;

fn too_large<T>(what: &str, limit: usize, unit: &str) -> Result<T, Rejection> {
    Err(RejectionKind::TooLarge.because(format!("{what} may have {limit} {unit}")))
}

pub fn check_dependency(submission: &Submission) -> Result<(), Rejection> {
    if submission.dependency.conditions.len() > MAX_CONDITIONS {
        return too_large("a dependency", MAX_CONDITIONS, "conditions");
    }
    Ok(())
}

/// Takes the script and the process context out of a submission, in the form that is stored.
pub fn take_blobs(submission: &mut Submission, config: &Config) -> Result<[Blob; 2], Rejection> {
    let (script, context) = (std::mem::take(&mut submission.script), std::mem::take(&mut submission.context));
    let texts = || context.environment.iter().chain(&context.arguments);
    if script.len() > config.jobs.max_script_bytes {
        return too_large("by max_script_size, a script", config.jobs.max_script_bytes, "bytes");
    }
    if texts().map(|text| text.len() + 1).sum::<usize>() > MAX_ENVIRONMENT_BYTES {
        return too_large("a job's environment and arguments", MAX_ENVIRONMENT_BYTES, "bytes");
    }
    check_dependency(submission)?;
    let propagated = context.propagate.as_ref().map_or(0, |choice| choice.kinds.len());
    if context.limits.len().max(propagated) > 4 * LimitKind::ALL.len() {
        return too_large("a list of resource limits", 4 * LimitKind::ALL.len(), "entries");
    }
    let is_well_formed =
        if submission.spec.holder.is_some() { script.is_empty() } else { script.starts_with(b"#!") };
    if !is_well_formed || texts().any(|text| text.contains(&0)) {
        return Err(RejectionKind::InvalidRequest
            .because("a batch job has a script that starts with #!, and no NUL in its environment"));
    }
    let context: pb::ProcessContext = context.to_wire();
    if context.container.as_ref().is_some_and(|container| container.encoded_len() > MAX_ENVIRONMENT_BYTES) {
        return too_large("a container's options", MAX_ENVIRONMENT_BYTES, "bytes");
    }
    Ok([Blob::new(script.to_vec()), Blob::new(context.encode_to_vec())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_or_environment_over_its_limit_is_refused_whatever_the_client() {
        let config = Config::from_text("NodeName=n1\nSchedulerParameters=max_script_size=100").unwrap();
        let verdict = |script_bytes: usize, environment_bytes: usize| {
            let mut submission = Submission {
                script: format!("{:script_bytes$}", "#!/bin/sh").into(),
                ..Submission::default()
            };
            submission.context.environment.push(vec![b'x'; environment_bytes - 1].into());
            take_blobs(&mut submission, &config).map(drop).map_err(|rejection| rejection.detail)
        };
        assert_eq!(verdict(100, MAX_ENVIRONMENT_BYTES), Ok(()));
        assert!(verdict(101, 1).unwrap_err().contains("max_script_size"));
        assert!(verdict(100, MAX_ENVIRONMENT_BYTES + 1).unwrap_err().contains("environment"));
    }
}
