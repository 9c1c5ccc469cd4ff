//! An image in a tar file: an OCI layout, or what `docker save` writes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{self, SHA256};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sluice_model::container::Digest;

use super::layer::Unpacker;
use super::settings::{Settings, own_architecture};
use crate::stage::progress::Progress;

const MAX_MEMBERS: usize = 100_000;
const MAX_JSON_BYTES: u64 = 16 << 20;
const MAX_INDEX_DEPTH: usize = 4;
const NOT_AN_IMAGE: &str =
    "it is neither a squashfs file nor an uncompressed tar file of an OCI or Docker image";

/// An index or a manifest.
#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    #[serde(default)]
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

impl Descriptor {
    fn path(&self) -> Result<PathBuf> {
        Ok(Path::new("blobs/sha256").join(self.digest.parse::<Digest>()?.hex()))
    }
}

struct Archive<'a> {
    file: &'a File,
    /// Each one's offset and size.
    members: HashMap<PathBuf, (u64, u64)>,
}

struct Member<'a> {
    file: &'a File,
    left: std::ops::Range<u64>,
    hash: digest::Context,
}

impl Read for Member<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.left.end - self.left.start).try_into().unwrap_or(usize::MAX));
        let length = self.file.read_at(&mut buffer[..wanted], self.left.start)?;
        self.left.start += length as u64;
        self.hash.update(&buffer[..length]);
        Ok(length)
    }
}

impl<'a> Archive<'a> {
    fn open(file: &'a File) -> Result<Self> {
        let (mut members, mut links) = (HashMap::new(), Vec::new());
        let plain = |path: &Path| {
            PathBuf::from_iter(path.components().filter(|part| matches!(part, Component::Normal(_))))
        };
        for entry in tar::Archive::new(file).entries_with_seek()?.take(MAX_MEMBERS) {
            let entry = entry?;
            match entry.link_name()? {
                // Docker stores a layer that occurs twice as a link to `../OTHER/layer.tar`.
                Some(target) => links.push((plain(&entry.path()?), plain(&target))),
                None => _ = members.insert(plain(&entry.path()?), (entry.raw_file_position(), entry.size())),
            }
        }
        for (path, target) in links {
            members.extend(members.get(&target).map(|place| (path, *place)));
        }
        Ok(Self { file, members })
    }

    /// Has `read` take all of a member, and checks it if it is named by its digest.
    fn with<T>(&self, path: &Path, read: impl FnOnce(&mut Member<'a>) -> Result<T>) -> Result<T> {
        let &(offset, size) =
            self.members.get(path).with_context(|| format!("it lacks {}", path.display()))?;
        let mut member = Member {
            file: self.file,
            left: offset..offset.saturating_add(size),
            hash: digest::Context::new(&SHA256),
        };
        let result = read(&mut member).with_context(|| path.display().to_string())?;
        let found = sluice_model::hex(member.hash.finish().as_ref());
        ensure!(
            !path.starts_with("blobs/sha256") || path.ends_with(found),
            "{} does not match its digest",
            path.display()
        );
        Ok(result)
    }

    fn bytes(&self, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.with(path, |member| Ok(member.take(MAX_JSON_BYTES).read_to_end(&mut bytes)?)).map(|_| bytes)
    }

    fn json<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        serde_json::from_slice(&self.bytes(path)?).with_context(|| path.display().to_string())
    }

    /// The paths of its first image for this node's processor.
    fn image(&self) -> Result<DockerImage> {
        if !self.members.contains_key(Path::new("index.json")) {
            ensure!(self.members.contains_key(Path::new("manifest.json")), NOT_AN_IMAGE);
            return self
                .json::<Vec<DockerImage>>("manifest.json".as_ref())?
                .into_iter()
                .next()
                .context("it holds no image");
        }
        let mut document: Document = self.json("index.json".as_ref())?;
        for _ in 0..MAX_INDEX_DEPTH {
            let suits = |entry: &&Descriptor| {
                entry.platform.as_ref().is_none_or(|platform| platform.architecture == own_architecture())
            };
            let next = document
                .manifests
                .iter()
                .find(suits)
                .with_context(|| format!("it holds no image for {}", own_architecture()))?;
            document = self.json(&next.path()?)?;
            if let Some(config) = &document.config {
                return Ok(DockerImage {
                    config: config.path()?,
                    layers: document.layers.iter().map(Descriptor::path).collect::<Result<_>>()?,
                });
            }
        }
        bail!("its indexes lead to no image")
    }
}

pub fn unpack(file: &File, mut unpacker: Unpacker) -> Result<Settings> {
    let archive = Archive::open(file).ok().context(NOT_AN_IMAGE)?;
    let image = archive.image()?;
    let settings = Settings::from_oci(&archive.bytes(&image.config)?)?;
    let progress = Progress::new("unpacked", file.metadata()?.len());
    for layer in &image.layers {
        archive.with(layer, |member| unpacker.apply(member, &progress))?;
    }
    Ok(settings)
}
