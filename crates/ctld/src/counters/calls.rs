//! Counts the calls to a service, by kind and by user.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use sluice_model::diagnostics::{CallCount, CallsOfKind, CallsOfUser};
use sluice_model::ids::Uid;
use tonic::codegen::http::Request;
use tonic::codegen::{BoxFuture, Service};
use tonic::server::NamedService;

use super::{Counters, lock, microseconds};

/// Further users are counted by kind of call only, until a reset.
const MAX_USERS: usize = 4096;

/// Each method, with the name and number of the nearest of Slurm's messages, which dashboards know.
const KINDS: [(&str, &str, u32); 27] = [
    ("Submit", "REQUEST_SUBMIT_BATCH_JOB", 4003),
    ("ListJobs", "REQUEST_JOB_INFO", 2003),
    ("RunStep", "REQUEST_JOB_STEP_CREATE", 5001),
    ("ShowAllocation", "REQUEST_HET_JOB_ALLOC_INFO", 4027),
    ("ShowCluster", "REQUEST_NODE_INFO", 2007),
    ("Ping", "REQUEST_PING", 1008),
    ("AwaitJob", "REQUEST_JOB_INFO_SINGLE", 2021),
    ("Attend", "REQUEST_JOB_READY", 4019),
    ("ReleaseJob", "REQUEST_COMPLETE_JOB_ALLOCATION", 5017),
    ("ListSteps", "REQUEST_JOB_STEP_INFO", 2005),
    ("RequestAccess", "REQUEST_STEP_LAYOUT", 5021),
    ("CommandJobs", "REQUEST_UPDATE_JOB", 3001),
    ("TestSubmit", "REQUEST_JOB_WILL_RUN", 4012),
    ("GetScript", "REQUEST_BATCH_SCRIPT", 2051),
    ("ShowConfig", "REQUEST_BUILD_INFO", 2001),
    ("ExplainJob", "REQUEST_JOB_USER_INFO", 2039),
    ("ShowDiagnostics", "REQUEST_STATS_INFO", 2035),
    ("ListPriorities", "REQUEST_PRIORITY_FACTORS", 2026),
    ("ListShares", "REQUEST_SHARE_INFO", 2022),
    ("UpdateNodes", "REQUEST_UPDATE_NODE", 3002),
    ("EditPartition", "REQUEST_UPDATE_PARTITION", 3005),
    ("ListReservations", "REQUEST_RESERVATION_INFO", 2024),
    ("EditReservation", "REQUEST_UPDATE_RESERVATION", 3009),
    ("Reconfigure", "REQUEST_RECONFIGURE", 1003),
    ("Shutdown", "REQUEST_SHUTDOWN", 1005),
    ("ShowLaunchSettings", "REQUEST_LAUNCH_SETTINGS", 1),
    ("", "REQUEST_OTHER", 0),
];

#[derive(Default)]
pub(super) struct Calls {
    pub in_progress: u64,
    by_kind: [CallCount; KINDS.len()],
    by_user: HashMap<Uid, CallCount>,
}

impl Calls {
    pub fn clear(&mut self) {
        *self = Self { in_progress: self.in_progress, ..Self::default() };
    }

    fn add(&mut self, kind: usize, user: Option<Uid>, microseconds: u64) {
        let user = user.filter(|uid| self.by_user.len() < MAX_USERS || self.by_user.contains_key(uid));
        let of_user = user.map(|uid| self.by_user.entry(uid).or_default());
        for calls in of_user.into_iter().chain([&mut self.by_kind[kind]]) {
            calls.count += 1;
            calls.microseconds = calls.microseconds.saturating_add(microseconds);
        }
    }

    pub fn by_kind(&self) -> Vec<CallsOfKind> {
        let used = KINDS.iter().zip(self.by_kind).filter(|(_, calls)| calls.count > 0);
        used.map(|(&(_, name, id), calls)| CallsOfKind { name: name.into(), id, calls }).collect()
    }

    pub fn by_user(&self) -> Vec<CallsOfUser> {
        self.by_user.iter().map(|(&uid, &calls)| CallsOfUser { uid, calls }).collect()
    }
}

/// A call is counted when its answer begins, or its caller leaves.
struct Call {
    counters: Arc<Counters>,
    kind: usize,
    user: Option<Uid>,
    began: Instant,
}

impl Drop for Call {
    fn drop(&mut self) {
        let took = microseconds(self.began.elapsed());
        let mut calls = lock(&self.counters.calls);
        calls.in_progress -= 1;
        calls.add(self.kind, self.user, took);
    }
}

#[derive(Clone)]
pub struct Counted<S> {
    service: S,
    counters: Arc<Counters>,
}

impl<S> Counted<S> {
    pub fn new(service: S, counters: &Arc<Counters>) -> Self {
        Self { service, counters: counters.clone() }
    }
}

impl<S: NamedService> NamedService for Counted<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<Request<B>, Future: Send + 'static>, B> Service<Request<B>> for Counted<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<S::Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        let kind = KINDS.iter().position(|kind| kind.0 == method).unwrap_or(KINDS.len() - 1);
        let user =
            sluice_rpc::caller_in(request.extensions(), request.headers()).ok().map(|caller| caller.uid);
        lock(&self.counters.calls).in_progress += 1;
        let call = Call { counters: self.counters.clone(), kind, user, began: Instant::now() };
        let answer = self.service.call(request);
        Box::pin(async move {
            let _call = call;
            answer.await
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_beyond_the_limit_are_counted_by_kind_alone() {
        let mut calls = Calls::default();
        (0..=MAX_USERS as u32).chain([0]).for_each(|uid| calls.add(0, Some(Uid(uid)), 5));
        assert_eq!(calls.by_user.len(), MAX_USERS);
        assert_eq!(calls.by_user[&Uid(0)], CallCount { count: 2, microseconds: 10 });
        assert_eq!(calls.by_kind()[0].calls.count, MAX_USERS as u64 + 2);
    }
}
