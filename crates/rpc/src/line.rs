//! Tells a command's death from a daemon's, for the calls that a command holds open as a sign of life.

use std::time::Duration;

use tokio::sync::watch;
use tonic::Request;

/// When a connection fails, its calls may be dropped a moment before it is known to have.
const SETTLING_TIME: Duration = Duration::from_millis(250);

/// The connection that a call came on.
#[derive(Debug, Clone)]
pub struct Line {
    /// Closed when the connection ends.
    pub(crate) is_stopping: watch::Receiver<bool>,
    pub(crate) is_local: bool,
}

impl Line {
    /// `None` for a request that no [`crate::Server`] took.
    pub fn of<T>(request: &Request<T>) -> Option<Self> {
        request.extensions().get().cloned()
    }

    /// Whether the caller is a process on this host.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    pub(crate) fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// For a call that was dropped unfinished: whether its command did that, and not this daemon by
    /// stopping, or a relaying one by being lost.
    pub async fn has_lost_its_command(mut self) -> bool {
        if self.is_stopping() || self.is_local {
            return !self.is_stopping();
        }
        tokio::time::timeout(SETTLING_TIME, self.is_stopping.changed()).await.is_err()
    }
}
