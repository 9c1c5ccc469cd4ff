//! What libpmix asks of its host. It asks on a thread of its own, so each call only queues an [`Event`].

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{OnceLock, mpsc};

use nix::sys::eventfd::{EfdFlags, EventFd};

use super::abi::{self, ModexCallback, OpCallback, Process, Status};

pub enum Event {
    Connected(u32, Reply),
    Finalized(u32, Reply),
    Abort {
        rank: u32,
        code: i32,
        text: String,
    },
    /// A fence, a connect or a disconnect, which every local participant has entered.
    Collective {
        name: &'static str,
        processes: Vec<Process>,
        data: Vec<u8>,
        reply: Reply,
    },
    /// A task wants what a rank elsewhere has put.
    Fetch(Process, Reply),
    /// The library's answer to another peer's fetch.
    Fetched {
        asker: Asker,
        status: Status,
        data: Vec<u8>,
    },
    Spawn,
}

/// A peer, and the number that it gave its question.
pub struct Asker {
    pub peer: u32,
    pub question: u64,
}

enum Callback {
    Plain(Option<OpCallback>),
    WithData(Option<ModexCallback>),
}

/// The library's wish to hear of an outcome, once.
pub struct Reply {
    callback: Callback,
    context: *mut c_void,
}

// SAFETY: the context is only handed back, and the library takes its callbacks on any thread.
unsafe impl Send for Reply {}

impl Reply {
    pub fn send(self, status: Status, data: Vec<u8>) {
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: this is the box made below, which the library returns once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
        }
        match self.callback {
            // SAFETY: the library gave both, for one call.
            Callback::Plain(Some(callback)) => unsafe { callback(status, self.context) },
            Callback::WithData(Some(callback)) => {
                let start = if data.is_empty() { std::ptr::null() } else { data.as_ptr().cast() };
                let (length, owner) = (data.len(), Box::into_raw(Box::new(data)).cast());
                // SAFETY: as above, and the data lives until it is released.
                unsafe { callback(status, start, length, self.context, Some(release), owner) }
            }
            Callback::Plain(None) | Callback::WithData(None) => {}
        }
    }
}

/// The library passes no context of ours to most upcalls.
static QUEUE: OnceLock<(mpsc::Sender<Event>, EventFd)> = OnceLock::new();

/// Readable when there are events.
pub struct Events {
    receiver: mpsc::Receiver<Event>,
    bell: &'static EventFd,
}

impl Events {
    /// Once in a process.
    pub fn open() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        Ok(Self { receiver, bell: &QUEUE.get_or_init(|| (sender, bell)).1 })
    }

    pub fn take(&self) -> Vec<Event> {
        // It fails if the bell has not rung.
        let _ = self.bell.read();
        self.receiver.try_iter().collect()
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

fn queue(event: Event) -> Status {
    let queued =
        QUEUE.get().is_some_and(|(sender, bell)| sender.send(event).is_ok() && bell.write(1).is_ok());
    if queued { abi::SUCCESS } else { abi::UNREACHABLE }
}

/// # Safety
/// Unless it is null, `start` points to `count` items.
unsafe fn copied<T: Clone>(start: *const T, count: usize) -> Vec<T> {
    // SAFETY: the caller vouches for it.
    if start.is_null() { Vec::new() } else { unsafe { std::slice::from_raw_parts(start, count) }.to_vec() }
}

fn plain(callback: Option<OpCallback>, context: *mut c_void) -> Reply {
    Reply { callback: Callback::Plain(callback), context }
}

/// An argument that is not read.
type Unused = *const c_void;

/// `pmix_server_module_t`, whose entries are all functions. The library refuses what has none.
pub fn module() -> [*const (); 64] {
    // Later versions add entries, and copy as many as they know of.
    let mut module = [std::ptr::null(); 64];
    module[0] = connected as *const ();
    module[1] = finalized as *const ();
    module[2] = abort as *const ();
    module[3] = fence as *const ();
    module[4] = fetch as *const ();
    module[8] = spawn as *const ();
    module[9] = connect as *const ();
    module[10] = disconnect as *const ();
    module[19] = control_job as *const ();
    module
}

extern "C" fn connected(
    process: &Process,
    _: Unused,
    done: Option<OpCallback>,
    context: *mut c_void,
) -> Status {
    queue(Event::Connected(process.rank, plain(done, context)))
}

extern "C" fn finalized(
    process: &Process,
    _: Unused,
    done: Option<OpCallback>,
    context: *mut c_void,
) -> Status {
    queue(Event::Finalized(process.rank, plain(done, context)))
}

/// Never answered: the whole step is killed, whichever ranks the caller names.
unsafe extern "C" fn abort(
    process: &Process,
    _: Unused,
    code: c_int,
    text: *const c_char,
    _: Unused,
    _: usize,
    _: Unused,
    _: Unused,
) -> Status {
    // SAFETY: the library passes a C string or null.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
    queue(Event::Abort { rank: process.rank, code, text: text.unwrap_or_default() })
}

unsafe extern "C" fn fence(
    processes: *const Process,
    count: usize,
    _: Unused,
    _: usize,
    data: *const u8,
    length: usize,
    done: Option<ModexCallback>,
    context: *mut c_void,
) -> Status {
    // SAFETY: the library passes each array with its length.
    let (processes, data) = unsafe { (copied(processes, count), copied(data, length)) };
    let reply = Reply { callback: Callback::WithData(done), context };
    queue(Event::Collective { name: "fence", processes, data, reply })
}

extern "C" fn fetch(
    process: &Process,
    _: Unused,
    _: usize,
    done: Option<ModexCallback>,
    context: *mut c_void,
) -> Status {
    queue(Event::Fetch(process.clone(), Reply { callback: Callback::WithData(done), context }))
}

/// Defines an upcall that is a barrier among the processes that it names.
macro_rules! barrier {
    ($name:ident) => {
        unsafe extern "C" fn $name(
            processes: *const Process,
            count: usize,
            _: Unused,
            _: usize,
            done: Option<OpCallback>,
            context: *mut c_void,
        ) -> Status {
            // SAFETY: the library passes the array with its length.
            let (processes, reply) = (unsafe { copied(processes, count) }, plain(done, context));
            queue(Event::Collective { name: stringify!($name), processes, data: Vec::new(), reply })
        }
    };
}

barrier!(connect);
barrier!(disconnect);

extern "C" fn spawn(_: Unused, _: Unused, _: usize, _: Unused, _: usize, _: Unused, _: Unused) -> Status {
    queue(Event::Spawn);
    abi::NOT_SUPPORTED
}

/// The library itself removes the files that a task asks it to, but only for a host that has this entry.
extern "C" fn control_job(
    _: Unused,
    _: Unused,
    _: usize,
    _: Unused,
    _: usize,
    _: Unused,
    _: Unused,
) -> Status {
    abi::NOT_SUPPORTED
}

/// Ends `PMIx_server_dmodex_request`.
///
/// # Safety
/// `asker` comes from a `Box<Asker>`, and `data` has `length` bytes.
pub unsafe extern "C" fn fetched(status: Status, data: *const c_char, length: usize, asker: *mut c_void) {
    // SAFETY: the caller vouches for both.
    let (asker, data) = unsafe { (*Box::from_raw(asker.cast()), copied(data.cast(), length)) };
    queue(Event::Fetched { asker, status, data });
}
