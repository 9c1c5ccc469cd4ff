//! The system's libpmix, loaded when a step needs it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr;

use anyhow::{Context, anyhow, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use nix::unistd;

use super::abi::{self, Attributes, DataCallback, Infos, OpCallback, Process, RawInfo, Status};
use super::upcalls::{self, Asker};
use crate::mpi::channel::Variables;

const FILE: &str = "libpmix.so.2";
const OLDEST_VERSION: u32 = 4;
/// Without a callback, a function returns when it is done.
const BLOCKING: Option<OpCallback> = None;

/// Never unloaded, since it has threads.
pub struct Pmix(ManuallyDrop<Library>);

/// Calls a function of the library, given each argument with its C type.
macro_rules! call {
    ($pmix:expr, $name:literal -> $result:ty $(, $argument:expr => $type:ty)*) => {
        // SAFETY: the types are those of pmix_server.h, and each pointer is to a live value.
        unsafe {
            $pmix.0.get::<unsafe extern "C" fn($($type),*) -> $result>($name.as_bytes()).map(|function| function($($argument),*))
        }
    };
    ($pmix:expr, $name:literal $(, $argument:expr => $type:ty)*) => {
        $pmix.check($name, call!($pmix, $name -> Status $(, $argument => $type)*))
    };
}

impl Pmix {
    pub fn load() -> anyhow::Result<Self> {
        // SAFETY: its initialisers need nothing of this program. Its plugins need its symbols.
        let library = unsafe { Library::open(Some(FILE), RTLD_NOW | RTLD_GLOBAL) };
        let library = library.map_err(|error| anyhow!("--mpi=pmix needs libpmix on the node: {error}"))?;
        let pmix = Self(ManuallyDrop::new(library));
        let version = constant(call!(pmix, "PMIx_Get_version" -> *const c_char)?);
        ensure!(
            major_version(&version).is_some_and(|major| major >= OLDEST_VERSION),
            "--mpi=pmix needs libpmix {OLDEST_VERSION} or later, and the node has {version:?}"
        );
        Ok(pmix)
    }

    fn check(&self, name: &str, called: Result<Status, libloading::Error>) -> anyhow::Result<()> {
        match called? {
            abi::SUCCESS | abi::OPERATION_SUCCEEDED => Ok(()),
            status => {
                let why = constant(call!(self, "PMIx_Error_string" -> *const c_char, status => Status)?);
                Err(anyhow!("{name} failed: {why}"))
            }
        }
    }

    pub fn start_server(&self, attributes: Attributes) -> anyhow::Result<()> {
        let (mut module, mut infos) = (upcalls::module(), Infos::new(attributes));
        let (info, count) = infos.parts();
        call!(self, "PMIx_server_init", module.as_mut_ptr() => *mut *const (), info => *mut RawInfo, count => usize)
    }

    pub fn register_job(&self, namespace: &str, local_tasks: u32, job: Attributes) -> anyhow::Result<()> {
        let (name, mut infos) = (Process::new(namespace, 0).namespace, Infos::new(job));
        let (info, count) = infos.parts();
        call!(
            self, "PMIx_server_register_nspace", name.as_ptr() => *const u8, local_tasks.cast_signed() => c_int,
            info => *mut RawInfo, count => usize, BLOCKING => Option<OpCallback>, ptr::null() => *const c_void
        )
    }

    /// Admits a task of this process's own user, and returns the variables that lead it here.
    pub fn register_task(&self, task: &Process, is_root: bool) -> anyhow::Result<Variables> {
        let (uid, gid) =
            if is_root { (0, 0) } else { (unistd::geteuid().as_raw(), unistd::getegid().as_raw()) };
        call!(
            self, "PMIx_server_register_client", task => &Process, uid => libc::uid_t, gid => libc::gid_t,
            ptr::null() => *const c_void, BLOCKING => Option<OpCallback>, ptr::null() => *const c_void
        )?;
        let mut entries: *mut *mut c_char = ptr::null_mut();
        call!(self, "PMIx_server_setup_fork", task => &Process, &raw mut entries => *mut *mut *mut c_char)?;
        // SAFETY: the library has just made the array for its caller.
        let entries = unsafe { take_strings(entries) };
        let split = |entry: &String| entry.split_once('=').map(|(name, value)| (name.into(), value.into()));
        entries.iter().map(split).collect::<Option<_>>().context("libpmix gave a malformed variable")
    }

    /// Asks for what a local task has put. The answer is an event, once the task has committed it.
    pub fn fetch(&self, task: &Process, asker: Asker) -> anyhow::Result<()> {
        let asker = Box::into_raw(Box::new(asker)).cast();
        call!(
            self, "PMIx_server_dmodex_request", task => &Process, upcalls::fetched => DataCallback,
            asker => *mut c_void
        )
    }

    pub fn stop_server(&self) -> anyhow::Result<()> {
        call!(self, "PMIx_server_finalize")
    }
}

/// For the library's own static strings.
fn constant(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    if text.is_null() {
        return String::new();
    }
    // SAFETY: both callers pass what a function of the library returned as a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `array` is null or ends in a null. It and its strings come from malloc, and are the caller's.
unsafe fn take_strings(array: *mut *mut c_char) -> Vec<String> {
    let mut strings = Vec::new();
    // SAFETY: the caller vouches for all of it.
    unsafe {
        while !array.is_null() && !(*array.add(strings.len())).is_null() {
            let string = *array.add(strings.len());
            strings.push(CStr::from_ptr(string).to_string_lossy().into_owned());
            libc::free(string.cast());
        }
        libc::free(array.cast());
    }
    strings
}

/// Of a text such as `OpenPMIx 4.2.2 (PMIx Standard: 4.2, ...)`.
fn major_version(version: &str) -> Option<u32> {
    version.split_whitespace().find_map(|word| word.split_once('.')?.0.parse().ok())
}
