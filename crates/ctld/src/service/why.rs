//! Serves `sluice why`, without holding up the scheduler or one user's question for another's.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use sluice_model::access::{Caller, Witness};
use sluice_model::explanation::Explanation;
use sluice_model::ids::{JobRef, Uid};
use sluice_model::rejection::{Rejection, RejectionKind};

use super::clients::ClientService;
use crate::machine::Question;

/// What one question may take, after which it is answered with what has been found.
const TIME_ALLOWED: Duration = Duration::from_secs(2);

type Turn = Arc<tokio::sync::Mutex<()>>;

/// One question is worked on at a time, and each user has one place in the line for that.
#[derive(Default)]
pub struct Turns {
    of_all: Turn,
    of_users: Mutex<HashMap<Uid, Weak<tokio::sync::Mutex<()>>>>,
}

impl Turns {
    fn of(&self, user: Uid) -> Turn {
        let mut turns = self.of_users.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&user).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(user, Arc::downgrade(&turn));
        turn
    }
}

impl ClientService {
    pub(super) async fn explain(&self, asker: Caller, job: JobRef) -> Result<Explanation, Rejection> {
        let own_turn = self.why_turns.of(asker.uid).lock_owned().await;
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
