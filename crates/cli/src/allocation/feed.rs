//! Follows one of the controller's streams on a thread of its own, across restarts of the daemons.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, SigmaskHow};
use sluice_rpc::FromWire;
use sluice_rpc::client::{Patience, Steps};
use tonic::{Response, Status, Streaming};

use crate::links::{Mailbox, Poster};
use crate::session::{Cluster, call_failure};

/// A call that answers with a stream.
pub trait Followed: Send + 'static {
    type Wire;
    type News: FromWire<Self::Wire> + Send + 'static;

    /// Made again whenever the stream breaks.
    async fn call(&self, steps: Steps) -> Result<Response<Streaming<Self::Wire>>, Status>;

    /// Notes what the next call must know, and says whether this was the stream's last news.
    fn hear(&mut self, news: &Self::News) -> bool;
}

/// Its descriptor is readable while it may hold news. The call stays open until its last news, or until this
/// process ends.
pub struct Feed<News> {
    /// `None` only makes the descriptor readable.
    mailbox: Mailbox<Option<Result<News>>>,
    returned: RefCell<Vec<Result<News>>>,
}

impl<News: Send + 'static> Feed<News> {
    pub fn follow(command: &str, followed: impl Followed<News = News>) -> Result<Self> {
        let (mailbox, cluster) = (Mailbox::new()?, Cluster::new(command)?);
        let poster = mailbox.poster();
        // The thread inherits this mask, and so leaves every signal to the caller.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = std::thread::Builder::new().spawn(move || {
            if let Err(failure) = relay(cluster, followed, &poster) {
                poster.post(Some(Err(failure)));
            }
        });
        mask.thread_set_mask()?;
        thread.context("cannot start a thread")?;
        Ok(Self { mailbox, returned: RefCell::default() })
    }

    /// What has come, without waiting. An error is the last; a refusal is a bare `Rejection`.
    pub fn take(&self) -> Vec<Result<News>> {
        self.returned.take().into_iter().chain(self.mailbox.take().into_iter().flatten()).collect()
    }

    /// Leaves news that was taken for the next taker.
    pub fn put_back(&self, news: impl IntoIterator<Item = Result<News>>) {
        self.returned.borrow_mut().extend(news);
        if !self.returned.borrow().is_empty() {
            self.mailbox.poster().post(None);
        }
    }
}

impl<News> AsFd for Feed<News> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mailbox.as_fd()
    }
}

fn relay<F: Followed>(
    mut cluster: Cluster,
    mut followed: F,
    poster: &Poster<Option<Result<F::News>>>,
) -> Result<()> {
    let outcome = cluster.client.steps(Patience::Unlimited, async |steps| {
        let mut stream = followed.call(steps).await?.into_inner();
        while let Some(wire) = stream.message().await? {
            let news = match F::News::from_wire(wire) {
                Ok(news) => news,
                Err(damaged) => return Ok(Err(damaged)),
            };
            let is_last = followed.hear(&news);
            if !poster.post(Some(Ok(news))) || is_last {
                return Ok(Ok(()));
            }
        }
        Err(Status::unavailable("the controller closed the stream"))
    });
    Ok(outcome.map_err(call_failure)??)
}
