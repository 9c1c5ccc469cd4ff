//! The mail that `--mail-type` asks for. It is all in the subject, which people filter on, as in Slurm.

use sluice_model::job::JobState;
use sluice_model::spec::MailEvent;
use sluice_model::time::long_form;

use super::{Effect, Machine, Mail};
use crate::record::{ArrayRecord, JobRecord};

fn word(event: MailEvent) -> &'static str {
    match event {
        MailEvent::Begin => "Began",
        MailEvent::Fail => "Failed",
        MailEvent::Requeue => "Requeued",
        MailEvent::InvalidDependency => "Invalid dependency",
        MailEvent::TimeLimit => "Reached time limit",
        MailEvent::TimeLimit90 => "Reached 90% of time limit",
        MailEvent::TimeLimit80 => "Reached 80% of time limit",
        MailEvent::TimeLimit50 => "Reached 50% of time limit",
        MailEvent::End | MailEvent::StageOut | MailEvent::ArrayTasks => "Ended",
    }
}

/// The event to report, if any. A failure is also an end, and a cancellation also a failure.
fn wanted(job: &JobRecord, event: MailEvent, failed: bool) -> Option<MailEvent> {
    let other = match event {
        MailEvent::Fail => Some(MailEvent::End),
        MailEvent::End if failed => Some(MailEvent::Fail),
        _ => None,
    };
    [Some(event), other].into_iter().flatten().find(|event| job.spec.mail_events.contains(event))
}

fn mails_each_task(job: &JobRecord) -> bool {
    job.spec.mail_events.contains(&MailEvent::ArrayTasks)
}

impl Machine {
    pub(super) fn mail(&mut self, job: &JobRecord, event: MailEvent) {
        let Some(event) =
            wanted(job, event, job.attempt_state() != JobState::Completed).filter(|_| job.leads())
        else {
            return;
        };
        let name = match &job.array {
            None => format!("Job_id={}", job.id),
            Some(part) if mails_each_task(job) => format!("Array Task Job_id={part} ({})", job.id),
            Some(part) => {
                let is_first =
                    self.state.arrays.get(&part.array).is_some_and(|array| !array.record.has_begun);
                if event == MailEvent::Begin && is_first {
                    self.edit_array(part.array, |array| array.has_begun = true);
                    self.send(job, &summary_name(part.array), event, "");
                } else if event == MailEvent::InvalidDependency && job.id == part.array {
                    self.send(job, &summary_name(part.array), event, "");
                }
                return;
            }
        };
        let ended = job.ending.as_deref();
        let run_time = long_form(
            job.run.as_ref().map_or(0, |run| run.seconds_by(ended.map_or(self.now, |ending| ending.at))),
        );
        let facts = match (event, ended) {
            (MailEvent::Begin, _) => {
                format!(", Queued time {}", long_form(self.now.whole_seconds_since(job.submitted)))
            }
            (MailEvent::InvalidDependency, _) => String::new(),
            (MailEvent::End | MailEvent::Fail, Some(ending)) => {
                format!(", Run time {run_time}, {}, ExitCode {}", ending.state, ending.exit.code)
            }
            _ => format!(", Run time {run_time}"),
        };
        self.send(job, &name, event, &facts);
    }

    /// `job` is the last of the array's tasks to finish.
    pub(super) fn mail_array_ending(&mut self, job: &JobRecord, array: &ArrayRecord) {
        let event = if array.failed.is_empty() { MailEvent::End } else { MailEvent::Fail };
        let Some(event) = wanted(job, event, false).filter(|_| !mails_each_task(job)) else { return };
        let state = if let [state] = array.states[..] { state.name() } else { "Mixed" };
        let facts =
            format!(", {state}, ExitCode [{}-{}]", array.least_exit_code.unwrap_or(0), array.worst_exit.code);
        self.send(job, &summary_name(array.id), event, &facts);
    }

    fn send(&mut self, job: &JobRecord, name: &str, event: MailEvent, facts: &str) {
        let mut to = job.spec.mail_user.as_deref().unwrap_or(&job.owner.user).to_owned();
        if let Some(domain) = self.state.config.controller.mail_domain.as_ref().filter(|_| !to.contains('@'))
        {
            to = format!("{to}@{domain}");
        }
        // A line break in a job's name would otherwise begin a header of the user's choosing.
        let subject = format!("Slurm {name} Name={} {}{facts}", job.spec.name, word(event))
            .replace(char::is_control, " ");
        let mut environment = self.script_environment(job);
        environment.push(("SLURM_JOB_MAIL_TYPE", word(event).into()));
        self.effects.push(Effect::Mail(Mail { to, subject, environment }));
    }
}

fn summary_name(array: sluice_model::ids::JobId) -> String {
    format!("Array Summary Job_id={array}_* ({array})")
}
