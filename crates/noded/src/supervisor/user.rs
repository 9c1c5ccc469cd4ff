//! Becoming the job's user, and what a supervisor's children do as that user.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::{self, Gid, Pid, Uid};
use sluice_model::spec::LimitKind;

use super::channel::Fault;
use super::{after, describe};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{Account, ProcessPlan};
use crate::stage::Stage;
use crate::{descriptors, processes};

const FALLBACK_FOLDER: &str = "/tmp";
/// How long a line for the job's error file may hold up the supervisor.
const COMPLAINT_LIMIT: Duration = Duration::from_secs(2);

/// A line of the kind that users search their output for.
pub fn complaint(text: &str) -> String {
    format!("[{}] error: {text}", jiff::ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%.3f"))
}

pub fn complain(mut file: impl Write, text: &str) {
    // There is nowhere else to say that this failed.
    let _ = file.write_all((complaint(text) + "\n").as_bytes());
}

/// For the supervisor. A child writes the line, as the user: with root's rights a write could pass a
/// quota, and it may hang.
pub fn complain_as(account: &Account, file: &File, text: &str) {
    write_as(account, file, &complaint(text));
}

pub fn write_as(account: &Account, mut file: &File, line: &str) {
    do_as(account, &[file.as_fd()], COMPLAINT_LIMIT, move || {
        drop(file.write_all(format!("{line}\n").as_bytes()))
    });
}

/// Has a child that is the user, and has only the descriptors `kept`, do `work`. Returns that child if it
/// is still at it after `limit`.
pub fn do_as(
    account: &Account,
    kept: &[BorrowedFd<'_>],
    limit: Duration,
    work: impl FnOnce(),
) -> Option<Pid> {
    let (done, held) = descriptors::pair().ok()?;
    let child = move || {
        // SAFETY: the child never returns to the owners of the others.
        unsafe { descriptors::close_all_but(&[kept, &[held.as_fd()]].concat()) };
        processes::expose_to_oom_killer();
        i32::from(assume(account).map(|()| work()).is_err())
    };
    processes::fork(child).ok().filter(|_| !descriptors::wait([done.as_fd()], Some(after(limit))))
}

/// Makes a file, pipe or terminal the user's.
pub fn give_to(account: &Account, file: impl AsFd) -> io::Result<()> {
    std::os::unix::fs::fchown(file, Some(account.uid), unistd::geteuid().is_root().then_some(account.gid))
}

/// Gives up the agent's privileges for good. Without root, the job is the agent's own user's.
pub fn assume(account: &Account) -> io::Result<()> {
    if unistd::geteuid().is_root() {
        let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
        // To the calls below, -1 means "leave as it is".
        if account.uid == u32::MAX || account.gid == u32::MAX {
            return Err(nix::Error::EINVAL.into());
        }
        unistd::setgroups(&account.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
        // Until its exec this process may hold the node's key, whatever `fs.suid_dumpable` says.
        nix::sys::prctl::set_dumpable(false)?;
    }
    Ok(SigSet::all().thread_unblock()?)
}

/// What a job's process is the first of.
pub enum Leads {
    Session,
    /// A session's leader could not call `setpgrp`, as many programs do.
    Group,
}

/// Makes this process one of the job's: confined, apart from the supervisor, and the user's.
pub fn enter_job(
    process: &ProcessPlan,
    cpus: Option<&[u32]>,
    cgroup: Option<&StepCgroup>,
    stage: Option<&Stage>,
    leads: Leads,
) -> anyhow::Result<()> {
    processes::expose_to_oom_killer();
    match leads {
        Leads::Session => unistd::setsid().map(drop)?,
        Leads::Group => unistd::setpgid(Pid::this(), Pid::this())?,
    }
    cgroup.map_or(Ok(()), StepCgroup::enter).context("cannot enter the job's cgroup")?;
    if let Some(cpus) = cpus {
        bind_to(cpus).context("cannot bind the job to its CPUs")?;
    }
    stage.map_or(Ok(()), Stage::enter_as_root).context("cannot enter the job's mounts")?;
    assume(&process.account).with_context(|| format!("cannot become user {}", process.account.name))?;
    nix::sys::stat::umask(Mode::from_bits_truncate(process.umask));
    Ok(())
}

/// nix's `CpuSet` stops at 1024 CPUs.
pub fn bind_to(cpus: &[u32]) -> io::Result<()> {
    let bits = libc::c_ulong::BITS;
    let mut mask: Vec<libc::c_ulong> = vec![0; cpus.iter().max().map_or(0, |last| last / bits) as usize + 1];
    cpus.iter().for_each(|cpu| mask[(cpu / bits) as usize] |= 1 << (cpu % bits));
    // SAFETY: the kernel reads no more than the size that it is given, which is the mask's.
    let result = unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size_of_val(&*mask), mask.as_ptr()) };
    Ok(nix::Error::result(result).map(drop)?)
}

/// Makes the folders that the path lacks. Writes always append, so that no writer overwrites another.
pub(super) fn open_output(path: &Path, append: bool) -> Result<File, Fault> {
    let flags = libc::O_NOCTTY | if append { 0 } else { libc::O_TRUNC };
    let open = || OpenOptions::new().append(true).create(true).custom_flags(flags).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder).and_then(|()| open())
        }
        (opened, _) => opened,
    }
    .map_err(|cause| cannot_open(path, &cause))
}

pub(super) fn open_input(path: &Path) -> Result<File, Fault> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NOCTTY)
        .open(path)
        .map_err(|cause| cannot_open(path, &cause))
}

fn cannot_open(path: &Path, cause: &io::Error) -> Fault {
    Fault::Job(format!("cannot open {}: {}", path.display(), describe(cause)))
}

/// Replaces those of standard input, output and error that are given.
pub(super) fn connect([input, output, error]: [Option<BorrowedFd<'_>>; 3]) -> Result<(), Fault> {
    let connected = input.map_or(Ok(()), unistd::dup2_stdin);
    let connected = connected
        .and(output.map_or(Ok(()), unistd::dup2_stdout))
        .and(error.map_or(Ok(()), unistd::dup2_stderr));
    Ok(connected.context("cannot connect the standard streams")?)
}

/// Moves to the job's folder, or says why it went elsewhere.
pub fn change_folder(work_dir: &OsStr) -> Result<(), String> {
    std::env::set_current_dir(work_dir).map_err(|error| {
        // Without even that, the job stays in `/`.
        let _ = std::env::set_current_dir(FALLBACK_FOLDER);
        let work_dir = work_dir.display();
        format!("couldn't chdir to `{work_dir}': {}: going to {FALLBACK_FOLDER} instead", describe(&error))
    })
}

/// The folder for `TMPDIR`: the user's own choice if it exists or can be made.
pub fn temporary_folder(chosen: Option<&Path>) -> &Path {
    let Some(chosen) = chosen.filter(|path| !path.as_os_str().is_empty()) else {
        return Path::new(FALLBACK_FOLDER);
    };
    let access = unistd::AccessFlags::W_OK | unistd::AccessFlags::X_OK;
    let made =
        std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700).create(chosen);
    match made.and_then(|()| Ok(unistd::access(chosen, access)?)) {
        Ok(()) => chosen,
        Err(error) => {
            let (chosen, why) = (chosen.display(), describe(&error));
            complain(
                io::stderr(),
                &format!("cannot use TMPDIR {chosen}: {why}: using {FALLBACK_FOLDER} instead"),
            );
            Path::new(FALLBACK_FOLDER)
        }
    }
}

/// Sets the soft limits, each as far as the node's hard limit allows.
pub fn apply_limits(process: &ProcessPlan) {
    let mut granted = Vec::new();
    for (name, wanted) in &process.limits {
        let Ok(resource) = name.parse().map(LimitKind::resource) else { continue };
        let Ok((_, hard)) = getrlimit(resource) else { continue };
        if *wanted > hard && process.limits_requested {
            complain(
                io::stderr(),
                &format!("cannot propagate RLIMIT_{name}: this node allows at most {hard}"),
            );
        }
        granted.push((resource, hard.min(*wanted), hard));
    }
    // Last, since a limit on memory or file size may stop the work above.
    for (resource, soft, hard) in granted {
        // Lowering a soft limit, or raising it up to the hard one, is always allowed.
        let _ = setrlimit(resource, soft, hard);
    }
}

/// Raises this process's soft limits, which a job inherits unless its submitter's are propagated.
/// The stack and core limits change how programs behave, so they stay as the site set them.
pub fn raise_own_limits() {
    // NCCL and RDMA pin much memory. Raising a hard limit needs a privilege that may be missing.
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, libc::RLIM_INFINITY, libc::RLIM_INFINITY);
    let raised = LimitKind::ALL.iter().filter(|kind| !matches!(kind, LimitKind::Stack | LimitKind::Core));
    for (kind, resource) in raised.map(|kind| (kind, kind.resource())) {
        if let Err(error) = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard)) {
            tracing::warn!("cannot raise the {kind} limit: {error}");
        }
    }
}

pub fn warn_of_locked_memory_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK)
        && hard != libc::RLIM_INFINITY
    {
        tracing::warn!(
            "cannot lift the hard limit on locked memory, so jobs can lock only {} KiB and NCCL or RDMA may \
             fail: start the agent with LimitMEMLOCK=infinity",
            hard / 1024
        );
    }
}
