//! Finds a step's image in the node's cache, or puts it there.
//!
//! Every entry is one user's, so an image that needed a login is never served to another. An entry is an
//! unpacked image, a compressed layer that other images may share, or a named container, which is an image
//! unpacked for itself.

mod archive;
mod layer;
mod login;
mod registry;
mod settings;
pub mod squashfs;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use sluice_model::container::{Container, ContainerName, Digest, Image, Reference};
use sluice_model::{counted, size_text};

use self::layer::Unpacker;
use self::registry::Registry;
pub use self::settings::Settings;
use super::progress::{Progress, say};
use super::shelf::{Claim, Draft, Entry, Shelf, short_hash};
use super::{Request, Word};

/// In a named container's entry: its image, and the step that runs in it followed by that step's mounts.
const ORIGIN: &str = "origin";
const OCCUPANT: &str = "occupant";
/// Room is made for this many times a compressed image, before its size is known.
const USUAL_EXPANSION: u64 = 2;

/// A container with its image in place, and its tag resolved.
pub struct Unpacked {
    pub container: Container,
    /// The user's. It holds `root` and the image's settings.
    pub folder: PathBuf,
}

pub fn obtain(request: &Request, mut container: Container) -> Result<Unpacked> {
    let (shelf, uid) = (request.plan.images(), request.account.uid);
    let claim = |key: &str, holder, what: &str| {
        shelf.claim(&format!("{uid}-{key}"), holder, Some(&request.account), what)
    };
    let entry = match container.name.clone() {
        // The job holds it, so that it is still there for the job's next step.
        Some(name) => match claim(
            &format!("named-{}", name.as_str()),
            request.folder.path(),
            &format!("container {}", name.as_str()),
        )? {
            Claim::Ready(entry) => reuse(&entry, &name, &mut container).map(|()| entry)?,
            Claim::Missing(draft) => {
                let missing = format!(
                    "this node has no container named {}; --container-image makes one",
                    name.as_str()
                );
                ensure!(container.image.is_some() && name.joins != Some(true), missing);
                let image = resolve(request, &mut container)?;
                fs::write(draft.entry.file(ORIGIN), image.to_string())?;
                fill(request, &shelf, draft, &image)?
            }
        },
        None => {
            let image = resolve(request, &mut container)?;
            let key = match &image {
                Image::Registry(reference) => {
                    reference.digest.as_ref().context("the image has no digest")?.hex().into()
                }
                Image::File(path) => short_hash(request.as_user(|| identify(path))?.as_bytes()),
            };
            match claim(&format!("image-{key}"), &request.step_link, &format!("image {}", title(&image)))? {
                Claim::Ready(entry) => entry,
                Claim::Missing(draft) => fill(request, &shelf, draft, &image)?,
            }
        }
    };
    container.name.clone().map_or(Ok(()), |name| join(request, &entry, &name, &mut container))?;
    Ok(Unpacked { container, folder: entry.data() })
}

fn title(image: &Image) -> String {
    match image {
        Image::Registry(reference) if reference.tag.is_some() => reference.name(),
        other => other.to_string(),
    }
}

/// Tells a file from what was at its path before.
fn identify(path: &str) -> Result<String> {
    let found = open(path)?.metadata()?;
    Ok(format!(
        "{path} {} {} {}.{} {}.{}",
        found.ino(),
        found.len(),
        found.mtime(),
        found.mtime_nsec(),
        found.ctime(),
        found.ctime_nsec()
    ))
}

fn open(path: &str) -> Result<File> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .with_context(|| format!("cannot read image {path}"))?;
    ensure!(file.metadata()?.is_file(), "image {path} is not a file");
    Ok(file)
}

fn reuse(entry: &Entry, name: &ContainerName, container: &mut Container) -> Result<()> {
    let origin: Option<Image> =
        fs::read_to_string(entry.file(ORIGIN)).ok().and_then(|text| text.parse().ok());
    let (mut digest, is_awaited) = (String::new(), container.unresolved().is_some());
    match (origin, &container.image) {
        (Some(origin), Some(asked)) if title(&origin) != title(asked) => {
            say(format_args!(
                "container {} exists, made from {}; it is used, and not {}",
                name.as_str(),
                title(&origin),
                title(asked)
            ));
        }
        (Some(Image::Registry(Reference { digest: Some(known), .. })), Some(_)) if is_awaited => {
            digest = known.to_string();
            container.resolve(known);
        }
        _ => {}
    }
    if is_awaited { super::tell(&Word::Resolved(digest), &[]) } else { Ok(()) }
}

/// A step without mounts of its own gets those of the step that is running in the container.
fn join(request: &Request, entry: &Entry, name: &ContainerName, container: &mut Container) -> Result<()> {
    let text = fs::read_to_string(entry.file(OCCUPANT)).unwrap_or_default();
    let mut lines = text.split('\0');
    let is_occupied = lines.next().is_some_and(|link| Path::new(link).is_symlink());
    match (is_occupied, name.joins) {
        (false, Some(true)) => bail!("no step is running in container {}", name.as_str()),
        (true, None | Some(true)) if container.mounts.is_empty() => {
            container.mounts = lines.filter_map(|mount| mount.parse().ok()).collect()
        }
        (true, _) => {}
        (false, _) => {
            let mounts = container.mounts.iter().map(|mount| format!("\0{mount}"));
            let mut draft = tempfile::NamedTempFile::new_in(entry.file(""))?;
            write!(draft, "{}{}", request.step_link.display(), String::from_iter(mounts))?;
            draft.persist(entry.file(OCCUPANT))?;
        }
    }
    Ok(())
}

/// A tag stands for one digest throughout a job: the one that this node first learned of.
fn resolve(request: &Request, container: &mut Container) -> Result<Image> {
    if let Some(Image::Registry(reference)) =
        container.image.clone().filter(|image| matches!(image, Image::Registry(own) if own.tag.is_some()))
    {
        let path = request.folder.path().join(format!("tag-{}", short_hash(reference.name().as_bytes())));
        let mut pin = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut known = String::new();
        pin.lock().and_then(|()| pin.read_to_string(&mut known))?;
        let digest: Digest = match reference.digest.clone().or(known.parse().ok()) {
            Some(digest) => digest,
            None => request
                .as_user(|| Registry::new(request, &reference)?.resolve())
                .with_context(|| format!("cannot pull {}", reference.name()))?
                .parse()?,
        };
        if known.is_empty() {
            pin.write_all(digest.to_string().as_bytes())?;
        }
        if reference.digest.is_none() {
            super::tell(&Word::Resolved(digest.to_string()), &[])?;
        }
        container.resolve(digest);
    }
    container.image.clone().context("the container has neither an image nor a name")
}

fn fill(request: &Request, shelf: &Shelf, draft: Draft<'_>, image: &Image) -> Result<Entry> {
    let (began, title) = (Instant::now(), title(image));
    let size = match image {
        Image::Registry(reference) => {
            pull(request, shelf, &draft, reference).with_context(|| format!("cannot pull {title}"))
        }
        Image::File(path) => {
            unpack_file(request, shelf, &draft, path).with_context(|| format!("cannot unpack {title}"))
        }
    }?;
    draft
        .reserve_bytes(size, 0)
        .with_context(|| format!("cannot keep {title}, which has {}", size_text(size)))?;
    let entry = draft.finish()?;
    say(format_args!("{image} is ready after {:.1} s", began.elapsed().as_secs_f64()));
    Ok(entry)
}

/// Returns its size.
fn unpack_file(request: &Request, shelf: &Shelf, draft: &Draft<'_>, path: &str) -> Result<u64> {
    let measure = || {
        let (file, mut magic) = (open(path)?, [0; 4]);
        let is_squashfs = file.read_exact_at(&mut magic, 0).is_ok() && magic == squashfs::MAGIC;
        Ok((file.metadata()?.len(), is_squashfs.then(|| squashfs::unpacked_size(path)).transpose()?))
    };
    let ((packed, unpacked), folder) = (request.as_user(measure)?, draft.entry.data());
    say(format_args!("unpacking {path}: {}", size_text(packed)));
    match unpacked {
        Some(size) => draft.reserve_bytes(size, size)?,
        None => draft.reserve_bytes(packed.min(shelf.room()?.0), packed)?,
    }
    let limit = shelf.most_to_write()?;
    request.as_user(|| {
        let settings = match unpacked {
            Some(_) => squashfs::unpack(path, &folder.join("root"))?,
            None => archive::unpack(&open(path)?, Unpacker::new(&folder.join("root"), limit)?)?,
        };
        settings.save(&folder)?;
        layer::tame(&folder.join("root"))
    })
}

/// Returns its size.
fn pull(request: &Request, shelf: &Shelf, draft: &Draft<'_>, reference: &Reference) -> Result<u64> {
    let (settings, layers) = request.as_user(|| Registry::new(request, reference)?.describe())?;
    let layers = layers
        .into_iter()
        .map(|(digest, size)| Ok((digest.parse()?, size)))
        .collect::<Result<Vec<(Digest, u64)>>>()?;
    let (mut entries, mut missing) = (BTreeMap::new(), Vec::new());
    // In the order of their digests, so that no two stagers wait for each other.
    for (digest, size) in BTreeMap::from_iter(layers.iter().cloned()) {
        let key = format!("{}-layer-{}", request.account.uid, digest.hex());
        match shelf.claim(&key, &request.step_link, Some(&request.account), "a layer")? {
            Claim::Ready(entry) => drop(entries.insert(digest, entry)),
            Claim::Missing(layer) => {
                layer.reserve_bytes(size, size)?;
                missing.push((digest, size, layer));
            }
        }
    }
    let blob = |entry: &Entry| entry.data().join("blob");
    let bytes = missing.iter().map(|(_, size, _)| *size).fold(0, u64::saturating_add);
    let cached =
        Some(entries.len()).filter(|count| *count > 0).map(|count| format!("; {count} more here already"));
    say(format_args!(
        "pulling {}: {}, {}{}",
        reference.name(),
        counted(missing.len() as u64, "layer"),
        size_text(bytes),
        cached.unwrap_or_default()
    ));
    if !missing.is_empty() {
        let wanted: Vec<_> = missing
            .iter()
            .map(|(digest, size, layer)| (digest.to_string(), *size, blob(&layer.entry)))
            .collect();
        request.as_user(|| {
            Registry::new(request, reference)?.download(&wanted, &Progress::new("pulled", bytes))?;
            wanted.iter().try_for_each(|(_, _, file)| Ok(File::open(file)?.sync_all()?))
        })?;
    }
    for (digest, _, layer) in missing {
        entries.insert(digest, layer.finish_unsynced()?);
    }
    let (packed, folder) =
        (layers.iter().map(|(_, size)| *size).fold(0, u64::saturating_add), draft.entry.data());
    // It is only a guess, and the image may fit all the same.
    let _ =
        draft.reserve_bytes(packed.saturating_mul(USUAL_EXPANSION), packed.saturating_mul(USUAL_EXPANSION));
    let limit = shelf.most_to_write()?;
    let size = request.as_user(|| {
        let (mut unpacker, progress) =
            (Unpacker::new(&folder.join("root"), limit)?, Progress::new("unpacked", packed));
        for (digest, _) in &layers {
            unpacker
                .apply(File::open(blob(&entries[digest]))?, &progress)
                .with_context(|| format!("layer {digest}"))?;
        }
        settings.save(&folder)?;
        layer::tame(&folder.join("root"))
    });
    entries.values().for_each(|entry| entry.set_aside(&request.step_link));
    size
}
