//! Tells systemd that a daemon has started, as sd_notify(3) describes.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Call it once the daemon's sockets answer, whether or not its peers do. Without systemd it does nothing.
pub fn announce_ready() {
    if let Some(Err(error)) = std::env::var_os("NOTIFY_SOCKET").map(|socket| send(&socket)) {
        tracing::warn!("cannot tell systemd that this daemon is ready: {error}");
    }
}

fn send(socket: &OsStr) -> io::Result<usize> {
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1\n", &address)
}
