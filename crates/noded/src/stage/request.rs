//! What the stager is told: the site's part, which the agent works out, and the step's.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use prost::Message;
use serde::{Deserialize, Serialize};
use sluice_config::staging::Room;
use sluice_model::agent::Grant;
use sluice_model::allocation::NodeShare;
use sluice_model::container::Container;
use sluice_model::dataset::DatasetUse;
use sluice_rpc::{FromWire, ToWire, pb};

use super::container::Layers;
use super::shelf::{Limit, Shelf};
use crate::cgroup::StepCgroup;
use crate::launch::plan::{Account, Environment};
use crate::node::Node;
use crate::spool::AttemptFolder;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StagePlan {
    pub(super) cache: PathBuf,
    image_limit: Limit,
    dataset_limit: Limit,
    pub(super) dataset_root: PathBuf,
    /// These four are the site's defaults.
    pub(super) mount_home: bool,
    pub(super) remap_root: bool,
    pub(super) writable: bool,
    pub(super) entrypoint: bool,
    pub(super) http_registries: Vec<String>,
    /// None for a step without GPUs.
    pub(super) cdi_dirs: Vec<PathBuf>,
    pub(super) conf_file: PathBuf,
    /// Each an encoded `DatasetUse`.
    datasets: Vec<Vec<u8>>,
    /// Those of the node's folders that the step needs, in a container too.
    pub folders: Vec<PathBuf>,
}

impl StagePlan {
    pub fn new(node: &Node, grant: &Grant, share: &NodeShare) -> Self {
        let site = &node.config.staging;
        let limit = |room| match room {
            Room::Bytes(bytes) => Limit::Bytes(bytes),
            Room::Percent(percent) => Limit::Percent(percent),
        };
        let encode = |wanted: &DatasetUse| ToWire::<pb::DatasetUse>::to_wire(wanted).encode_to_vec();
        Self {
            cache: node.cache(),
            image_limit: limit(site.image_room),
            dataset_limit: limit(site.dataset_room),
            dataset_root: site.dataset_root.clone(),
            mount_home: site.mount_home,
            remap_root: site.remap_root,
            writable: site.writable,
            entrypoint: site.entrypoint,
            http_registries: site.http_registries.clone(),
            cdi_dirs: if share.visible_gpus().is_empty() { Vec::new() } else { site.cdi_dirs.clone() },
            conf_file: node.config.file.clone(),
            datasets: grant.spec.resources.datasets.iter().map(encode).collect(),
            folders: node.mps_folder(grant).into_iter().collect(),
        }
    }

    pub fn has_datasets(&self) -> bool {
        !self.datasets.is_empty()
    }

    pub(super) fn wanted_datasets(&self) -> anyhow::Result<Vec<DatasetUse>> {
        self.datasets
            .iter()
            .map(|bytes| Ok(DatasetUse::from_wire(pb::DatasetUse::decode(&bytes[..])?)?))
            .collect()
    }

    pub(super) fn images(&self) -> Shelf {
        Shelf { folder: self.cache.join("images"), limit: self.image_limit, setting: "cache.images" }
    }

    pub(super) fn datasets(&self) -> Shelf {
        Shelf { folder: dataset_folder(&self.cache), limit: self.dataset_limit, setting: "cache.datasets" }
    }

    /// For what containers write, which is not counted.
    pub(super) fn scratch(&self) -> Shelf {
        Shelf { folder: self.cache.join("scratch"), limit: Limit::Percent(100), setting: "cache.dir" }
    }

    /// Users pass through to their own images, but reach datasets only where those are mounted.
    pub(super) fn make_cache(&self) -> io::Result<()> {
        let folders = [
            (&self.cache, 0o711),
            (&self.images().folder, 0o711),
            (&self.scratch().folder, 0o711),
            (&self.datasets().folder, 0o700),
        ];
        for (folder, mode) in folders {
            DirBuilder::new().recursive(true).mode(mode).create(folder)?;
        }
        // In a folder that all may write in, a user could have made it first.
        let found = fs::symlink_metadata(&self.cache)?;
        match found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & 0o022 == 0 {
            true => Ok(()),
            false => Err(io::Error::other("it must be a folder that only the agent's user can write in")),
        }
    }
}

pub(super) fn dataset_folder(cache: &Path) -> PathBuf {
    cache.join("datasets")
}

#[derive(Serialize, Deserialize)]
pub enum Errand {
    Set,
    Save(Layers),
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub errand: Errand,
    pub plan: StagePlan,
    pub account: Account,
    pub cgroup: Option<StepCgroup>,
    pub cpus: Option<Vec<u32>>,
    /// This folder lasts as long as the job is on the node, and `step_link` as long as the step is.
    pub folder: AttemptFolder,
    pub step_link: PathBuf,
    /// Encoded.
    pub container: Option<Vec<u8>>,
    /// The job's, which may say where the user's logins are.
    pub environment: Environment,
    pub umask: u32,
}

impl Request {
    pub fn encode(container: &Container) -> Vec<u8> {
        ToWire::<pb::Container>::to_wire(container).encode_to_vec()
    }

    pub fn decode(bytes: &[u8]) -> anyhow::Result<Container> {
        Ok(Container::from_wire(pb::Container::decode(bytes)?)?)
    }

    pub(super) fn container(&self) -> anyhow::Result<Option<Container>> {
        self.container.as_deref().map(Self::decode).transpose()
    }
}
