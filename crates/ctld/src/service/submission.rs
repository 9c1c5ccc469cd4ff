//! All that a submission or a command on jobs goes through that need not hold up the machine.

use std::sync::Arc;

use prost::Message;
use sluice_config::Config;
use sluice_model::access::Caller;
use sluice_model::command::{Forecast, JobAction, JobCommand, JobOutcomes, SubmitRequest, Submitted};
use sluice_model::dependency::MAX_CONDITIONS;
use sluice_model::identity::AuditEntry;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::{LimitKind, MAX_ENVIRONMENT_BYTES, Submission};
use sluice_rpc::{ToWire, pb};

use super::audit::note_command;
use super::clients::ClientService;
use crate::machine::Applicant;
use crate::record::Blob;

/// Of one update, when the site's rules must see each.
const MAX_RULED_JOBS: usize = 1000;

impl ClientService {
    /// Returns the rules' messages too.
    async fn prepare(
        &self,
        caller: Caller,
        submissions: &mut [Submission],
    ) -> Result<(Applicant, [Blob; 2], Vec<String>), Rejection> {
        let (mut applicant, config) =
            (self.applicant(caller, &submissions[0]).await?, self.handle.snapshot().state.config.clone());
        submissions.iter().try_for_each(check_dependency)?;
        let mut messages = Vec::new();
        if config.submit_rules.is_some() {
            // The rules are spared what is too large.
            take_blobs(&mut submissions[0].clone(), &config)?;
            for submission in submissions.iter_mut() {
                let Applicant { caller, owner, preset, .. } = &mut applicant;
                messages.extend(
                    self.rules.submit(caller, owner, submission, preset.get_or_insert_default()).await?,
                );
            }
        }
        let blobs = take_blobs(&mut submissions[0], &config)?;
        for submission in submissions {
            self.pin_datasets(applicant.owner.uid, submission).await?;
        }
        Ok((applicant, blobs, messages))
    }

    pub(super) async fn submit_as(
        &self,
        caller: Caller,
        request: SubmitRequest,
    ) -> Result<Submitted, Rejection> {
        let SubmitRequest { request, submission, components } = request;
        let mut submissions = Vec::from_iter(std::iter::once(submission).chain(components));
        let (applicant, blobs, messages) = self.prepare(caller, &mut submissions).await?;
        let for_another = (applicant.owner.uid != applicant.caller.uid)
            .then(|| (applicant.caller.clone(), applicant.owner.clone()));
        let mut submitted = self
            .call_twice(move |machine| machine.submit_components(&applicant, request, submissions, blobs))
            .await??;
        submitted.warnings.splice(..0, messages);
        let Some((caller, owner)) = for_another else { return Ok(submitted) };
        let detail = format!("job {} as {}", submitted.job, owner.user);
        self.note(AuditEntry { detail, ..self.audit_entry(&caller, "Submit", None).await }, Ok(submitted))
            .await
    }

    pub(super) async fn test_submit_as(
        &self,
        caller: Caller,
        mut submission: Submission,
    ) -> Result<Forecast, Rejection> {
        let (applicant, ..) = self.prepare(caller, std::slice::from_mut(&mut submission)).await?;
        self.handle.call(move |machine| machine.test_submit(&applicant, submission)).await?
    }

    pub(super) async fn command_as(
        &self,
        caller: Caller,
        mut command: JobCommand,
    ) -> Result<JobOutcomes, Rejection> {
        self.rule_on_update(&caller, &mut command).await?;
        let (closed, entry) = (
            self.closed_for_command(&caller, &command).await,
            self.audit_entry(&caller, "CommandJobs", None).await,
        );
        self.call_twice(move |machine| {
            let outcomes = machine.command(&caller, &closed, &command);
            note_command(machine, entry, &command, &outcomes);
            outcomes
        })
        .await
    }

    async fn rule_on_update(&self, caller: &Caller, command: &mut JobCommand) -> Result<(), Rejection> {
        let (snapshot, invalid) =
            (self.handle.snapshot(), |why: String| Err(RejectionKind::InvalidRequest.because(why)));
        let state = &snapshot.state;
        let (JobAction::Update(asked), Some(_)) = (&mut command.action, &state.config.submit_rules) else {
            return Ok(());
        };
        let mut jobs = Vec::from_iter(
            state.select(&command.filter).into_iter().filter_map(|one| state.jobs.get(&one.id)),
        );
        jobs.retain(|job| job.ending.is_none() && state.check_command(caller, job).is_ok());
        jobs.dedup_by(|one, other| Arc::ptr_eq(&one.spec, &other.spec) && one.owner == other.owner);
        if jobs.len() > MAX_RULED_JOBS {
            return invalid(format!("with job_submit.lua, one update may be for {MAX_RULED_JOBS} jobs"));
        }
        let mut ruled = Vec::new();
        for job in jobs {
            ruled.push(self.rules.modify(caller, job, asked).await?);
        }
        ruled.dedup();
        if ruled.len() > 1 {
            return invalid(
                "the site's job_submit.lua treats these jobs differently; update each by itself".into(),
            );
        }
        ruled.into_iter().for_each(|changes| **asked = changes);
        Ok(())
    }
}

fn too_large<T>(what: &str, limit: usize, unit: &str) -> Result<T, Rejection> {
    Err(RejectionKind::TooLarge.because(format!("{what} may have {limit} {unit}")))
}

fn check_dependency(submission: &Submission) -> Result<(), Rejection> {
    if submission.dependency.conditions.len() > MAX_CONDITIONS {
        return too_large("a dependency", MAX_CONDITIONS, "conditions");
    }
    Ok(())
}

/// Takes the script and the process context out of a submission, in the form that is stored.
fn take_blobs(submission: &mut Submission, config: &Config) -> Result<[Blob; 2], Rejection> {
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
