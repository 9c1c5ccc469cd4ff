//! Sets the stage for a step that has a container or datasets: fills the node's caches, and makes the mounts
//! that its processes then enter.
//!
//! ```text
//! supervisor -> stager (the agent's rights) -> workers (the user's, in the step's cgroup)
//!     ^            | keeps the caches' books,      | pull and unpack images, and build the container
//!     +-namespaces-+ copies datasets               | in a user namespace
//! ```
//!
//! Nothing that comes from an image is touched with more rights than the job has. Whatever the stager or a
//! worker writes to standard error is shown to the user.

mod container;
mod datasets;
mod entrance;
mod image;
mod mounts;
mod progress;
mod removal;
mod request;
mod root;
mod shelf;
mod worker;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::datasets::cached_versions;
use self::entrance::Scenery;
pub use self::entrance::Stage;
pub use self::request::{Errand, Request, StagePlan};
use crate::{descriptors, processes};

/// What the stager sends on its standard output, which is a socket that no worker has.
#[derive(Serialize, Deserialize)]
pub enum Word {
    /// As in `FromNode::Resolved`.
    Resolved(String),
    /// With a file of [`Scenery`], the mount namespace, and the user namespace if there is one.
    Set,
    Saved,
    Failed(String),
}

fn tell(word: &Word, fds: &[BorrowedFd<'_>]) -> anyhow::Result<()> {
    Ok(descriptors::send(io::stdout().as_fd(), &postcard::to_extend(word, Vec::new())?, fds)?)
}

pub fn to_file(value: &impl Serialize) -> anyhow::Result<File> {
    let mut file = File::from(memfd_create(c"stage", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(&postcard::to_extend(value, Vec::new())?)?;
    Ok(file)
}

pub fn from_file<T: DeserializeOwned>(file: impl Into<File>) -> anyhow::Result<T> {
    const MAX_BYTES: u64 = 64 << 20;
    let (mut file, mut bytes) = (file.into(), Vec::new());
    file.rewind()?;
    io::Read::read_to_end(&mut io::Read::take(file, MAX_BYTES), &mut bytes)?;
    Ok(postcard::from_bytes(&bytes)?)
}

/// The stager's own program. Its standard input is a file of a [`Request`].
pub fn serve() -> anyhow::Result<()> {
    const MAX_ERROR_BYTES: usize = 4000;
    nix::sys::prctl::set_name(c"sluice-stage")?;
    processes::expose_to_oom_killer();
    let request: Request = from_file(io::stdin().as_fd().try_clone_to_owned()?)?;
    let done = match &request.errand {
        Errand::Set => set(&request),
        Errand::Save(layers) => container::save(&request, layers).and_then(|()| tell(&Word::Saved, &[])),
    };
    done.or_else(|error| {
        let why = sluice_model::without_error_numbers(&format!("{error:#}"));
        tell(&Word::Failed(why[..why.floor_char_boundary(MAX_ERROR_BYTES)].into()), &[])
    })
}

fn set(request: &Request) -> anyhow::Result<()> {
    request.cpus.as_deref().map_or(Ok(()), crate::supervisor::user::bind_to)?;
    // Without it nothing would keep the step's entries from being evicted.
    request.step_link.symlink_metadata().context("cannot write in the node's spool")?;
    request
        .plan
        .make_cache()
        .with_context(|| format!("cannot use {} as a cache", request.plan.cache.display()))?;
    let image = request.container()?.map(|wanted| image::obtain(request, wanted)).transpose()?;
    let datasets = datasets::obtain_all(request)?;
    let mut scenery = Scenery::of(&datasets);
    let namespaces: Vec<OwnedFd> = match image {
        Some(image) => {
            let (interior, namespaces) = container::build(request, &image, &datasets)?;
            scenery.interior = Some(interior);
            namespaces
        }
        None => datasets::mount_on_host(request, &datasets)?,
    };
    let scenery = to_file(&scenery)?;
    tell(&Word::Set, &Vec::from_iter([scenery.as_fd()].into_iter().chain(namespaces.iter().map(AsFd::as_fd))))
}

/// Removes what steps that are over have written in their containers, and with `was_cut_short` half-made entries.
pub fn tidy(plan: &StagePlan, was_cut_short: bool) {
    plan.scratch().clear(true);
    if was_cut_short {
        [plan.images(), plan.datasets()].iter().for_each(|shelf| shelf.clear(false));
    }
}
