//! Noticing that a link's other host has gone without a word.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};

use super::Link;

const KEEP_ALIVE_PROBES: u32 = 6;

impl<In, Out> Link<In, Out> {
    /// Makes an idle link fail once the other host has not answered for about `silence`. The kernel answers
    /// for a process that is stopped.
    pub fn keep_alive(&self, silence: Duration) -> io::Result<()> {
        let interval =
            (silence.as_secs() / u64::from(KEEP_ALIVE_PROBES + 1)).clamp(1, i16::MAX as u64) as u32;
        setsockopt(&self.socket, sockopt::TcpKeepIdle, &interval)?;
        setsockopt(&self.socket, sockopt::TcpKeepInterval, &interval)?;
        setsockopt(&self.socket, sockopt::TcpKeepCount, &KEEP_ALIVE_PROBES)?;
        Ok(setsockopt(&self.socket, sockopt::KeepAlive, &true)?)
    }

    /// Whether the other host has left data or probes unanswered for `silence`. The kernel would try a link with
    /// data in flight for a quarter of an hour, so ask a few times in each `silence`.
    ///
    /// `TCP_USER_TIMEOUT` would also end the link to a process that is only stopped, once its window is full.
    pub fn is_silent(&self, silence: Duration) -> bool {
        let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
        let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `length` bytes, and a tcp_info of zeroes is valid.
        let info = unsafe {
            libc::getsockopt(
                self.socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                info.as_mut_ptr().cast(),
                &mut length,
            );
            info.assume_init()
        };
        // One probe may be on its way to a host that will answer it.
        let is_unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
        is_unanswered && Duration::from_millis(info.tcpi_last_ack_recv.into()) > silence
    }
}
