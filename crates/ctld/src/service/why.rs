//! Serves `sluice why`, without holding up the scheduler or one user's question for another's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sluice_model::access::{Caller, Witness};
use sluice_model::explanation::Explanation;
use sluice_model::ids::JobRef;
use sluice_model::rejection::{Rejection, RejectionKind};

use super::clients::ClientService;
use crate::machine::Question;

/// What one question may take, after which it is answered with what has been found.
const TIME_ALLOWED: Duration = Duration::from_secs(2);

/// One question is worked on at a time, and each user has one place in the line for that.
#[derive(Default)]
pub struct Turns {
    of_all: Arc<tokio::sync::Mutex<()>>,
    of_users: super::turns::Turns<1>,
}

impl ClientService {
    pub(super) async fn explain(&self, asker: Caller, job: JobRef) -> Result<Explanation, Rejection> {
        let own_turn = self.why_turns.of_users.of(asker.uid).take().await;
        let turn = self.why_turns.of_all.clone().lock_owned().await;
        let snapshot = self.handle.snapshot();
        let subject = snapshot.state.subject_of(&asker, &job)?;
        let owner = &snapshot.state.jobs[&subject.id].owner;
        let owner = Caller::new(owner.uid, owner.gid, Witness::Trusted);
        let closed = self.closed_to(&owner, &snapshot).await.unwrap_or_default();
        let inquiry = self.handle.call(|machine| machine.inquiry()).await?;
        let work = move || {
            // They are held here, since the work goes on even if the caller leaves.
            let (_turns, began) = ((own_turn, turn), Instant::now());
            inquiry.explain(&Question { asker, subject, owner, closed }, || began.elapsed() < TIME_ALLOWED)
        };
        let failed =
            |error| RejectionKind::InvalidRequest.because(format!("the job could not be explained: {error}"));
        tokio::task::spawn_blocking(work).await.map_err(failed)?
    }
}
