//! Has a child that is the job's user do a piece of the stager's work.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::wait::{WaitStatus, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Request, mounts};
use crate::cgroup::StepCgroup;
use crate::descriptors::{self, Received};
use crate::processes;
use crate::supervisor::user;

impl Request {
    /// The user may have a hand in what comes back.
    pub(super) fn as_user<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.delegate(&[], work)
    }

    /// `work` runs in new user and mount namespaces, with the descriptors `kept`. Those namespaces come
    /// back too, the latter first, and are to be entered only as the user.
    pub(super) fn in_namespaces<T: Serialize + DeserializeOwned>(
        &self,
        as_root: bool,
        kept: &[BorrowedFd<'_>],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Vec<OwnedFd>)> {
        let (ours, theirs) = descriptors::pair()?;
        let result = self.delegate(&[kept, &[theirs.as_fd()]].concat(), || {
            let namespaces = mounts::unshare_as_user(as_root)?;
            descriptors::send(theirs.as_fd(), b"+", &namespaces.each_ref().map(AsFd::as_fd))?;
            work()
        })?;
        match descriptors::receive(ours.as_fd()) {
            Received::Message(_, namespaces) if namespaces.len() == 2 => Ok((result, namespaces)),
            _ => bail!("the container's namespaces were lost"),
        }
    }

    fn delegate<T: Serialize + DeserializeOwned>(
        &self,
        kept: &[BorrowedFd<'_>],
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let answer = super::to_file(&())?;
        let child = processes::fork(|| {
            // SAFETY: the child never returns to the owners of the others.
            unsafe { descriptors::close_all_but(&[kept, &[answer.as_fd()]].concat()) };
            let result = self.become_user().and_then(|()| work()).map_err(|error| format!("{error:#}"));
            let written = postcard::to_extend(&result, Vec::new())
                .is_ok_and(|bytes| (&answer).write_all(&bytes).is_ok());
            i32::from(!written)
        })?;
        match waitpid(child, None)? {
            WaitStatus::Exited(_, 0) => {
                super::from_file::<Result<T, String>>(answer)?.map_err(|why| anyhow!(why))
            }
            WaitStatus::Signaled(_, signal, _) => bail!("its process was killed by {signal}"),
            _ => bail!("its process failed"),
        }
    }

    fn become_user(&self) -> Result<()> {
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        nix::unistd::dup2_stdin(&nothing).and(nix::unistd::dup2_stdout(&nothing))?;
        self.cgroup.as_ref().map_or(Ok(()), StepCgroup::enter).context("cannot enter the job's cgroup")?;
        user::assume(&self.account).with_context(|| format!("cannot become user {}", self.account.name))
    }
}
