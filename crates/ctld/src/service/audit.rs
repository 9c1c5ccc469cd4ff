//! Notes administrative acts and refusals, which reach dbd through the outbox.

use std::fmt::Debug;
use std::sync::Arc;

use sluice_model::access::Caller;
use sluice_model::command::{JobCommand, JobOutcomes};
use sluice_model::identity::{AuditEntry, brief};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::watched::FailedCall;

use super::clients::ClientService;
use crate::machine::Machine;

/// The calls that note their own outcome, with what was asked.
const SELF_NOTING: [&str; 10] = [
    "UpdateNodes",
    "UpdateGpus",
    "EditPartition",
    "EditReservation",
    "Reconfigure",
    "ResetDiagnostics",
    "Shutdown",
    "Takeover",
    "Invite",
    "Revoke",
];
/// Of the jobs that one command was refused for.
const MAX_NAMED: usize = 20;
/// Of one user. Each is a commit, and dbd keeps no more.
const DENIALS_A_MINUTE: u32 = 301;

/// With dates for times, and without the number that only tells a request from its repetition.
fn readable(detail: &str) -> String {
    let mut words = Vec::<String>::new();
    for word in detail.split(' ') {
        let time = word.parse().ok().and_then(|count| jiff::Timestamp::from_millisecond(count).ok());
        match (words.as_mut_slice(), time) {
            ([.., field, kind], _) if field == "request:" && kind == "RequestId" => {
                words.truncate(words.len() - 2)
            }
            ([.., kind], Some(time)) if kind == "Timestamp" => *kind = format!("{time:.0}"),
            _ => words.push(word.into()),
        }
    }
    words.join(" ")
}

impl ClientService {
    pub(crate) async fn audit_entry(
        &self,
        caller: &Caller,
        act: &str,
        request: Option<&(dyn Debug + Sync)>,
    ) -> AuditEntry {
        let owner = self.directory.owner(caller.uid, Some(caller.gid)).await.unwrap_or_default();
        let detail = request.map(|request| readable(&brief(&request))).unwrap_or_default();
        AuditEntry {
            actor: owner.user.clone(),
            via: caller.via(),
            act: act.into(),
            detail,
            ..AuditEntry::default()
        }
    }

    /// Makes a change, and notes it in the same commit.
    pub(super) async fn administer<R: Debug + Send + Sync + 'static>(
        &self,
        (caller, request): (Caller, R),
        act: &str,
        change: impl FnOnce(&mut Machine, &Caller, R) -> Result<(), Rejection> + Send + 'static,
    ) -> Result<(), Rejection> {
        let _turn = self.call_turns.of(caller.uid).take().await;
        let entry = self.audit_entry(&caller, act, Some(&request)).await;
        self.handle
            .call(move |machine| {
                let outcome = change(machine, &caller, request);
                machine.audit(entry, outcome.as_ref().err());
                outcome
            })
            .await?
    }

    /// For an act that has had a commit of its own, or none. It stands even if this cannot be stored.
    pub(crate) async fn note<T>(
        &self,
        entry: AuditEntry,
        outcome: Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        let refusal = outcome.as_ref().err().cloned();
        let _ = self.handle.call(move |machine| machine.audit(entry, refusal.as_ref())).await;
        outcome
    }

    fn is_worth_noting(&self, denied: &Caller) -> bool {
        self.denials.count(denied.uid.0.to_string()) <= DENIALS_A_MINUTE
    }

    pub async fn note_denial(self: Arc<Self>, call: FailedCall) {
        let denial = call.denial().filter(|_| !SELF_NOTING.contains(&call.method.as_str()));
        if let Some(denial) = denial.filter(|_| self.is_worth_noting(&call.caller)) {
            let _turn = self.call_turns.of(call.caller.uid).take().await;
            let _ = self
                .note(self.audit_entry(&call.caller, &call.method, None).await, Err::<(), _>(denial))
                .await;
        }
    }
}

/// Call it right after the command. What users do to their own jobs is not noted.
pub(super) fn note_command(
    machine: &mut Machine,
    entry: AuditEntry,
    command: &JobCommand,
    outcomes: &JobOutcomes,
) {
    let about = |jobs: Vec<String>, count: usize| {
        let more =
            if count > jobs.len() { format!(" and {} more", count - jobs.len()) } else { String::new() };
        AuditEntry {
            detail: format!("{}: {}{more}", brief(&command.action), jobs.join(", ")),
            ..entry.clone()
        }
    };
    let overridden = machine.take_overridden();
    if !overridden.is_empty() {
        let named = overridden.iter().take(MAX_NAMED).map(|(job, owner)| format!("{job} of {}", owner.user));
        machine.audit(about(named.collect(), overridden.len()), None);
    }
    let denied = Vec::from_iter(
        outcomes.failures.iter().filter(|own| own.rejection.kind == RejectionKind::AccessDenied),
    );
    if let Some(first) = denied.first() {
        let named = denied.iter().take(MAX_NAMED).map(|own| own.job.to_string());
        machine.audit(about(named.collect(), denied.len()), Some(&first.rejection));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_time_is_a_date_and_a_requests_number_is_left_out() {
        let detail = super::readable("request: RequestId 38194 start: Timestamp 1798876800000 count: 2");
        assert_eq!(detail, "start: 2027-01-02T08:00:00Z count: 2");
    }
}
