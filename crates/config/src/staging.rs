//! Containers, datasets, and the nodes' caches of both.

use std::path::{Path, PathBuf};

use sluice_model::node::NodeSpec;

use crate::Source;
use crate::daemons::expand_for;
use crate::fields::Fields;
use crate::values::{self, Parsed};

#[derive(Debug, Clone, PartialEq)]
pub struct StagingSettings {
    cache_dir: Option<PathBuf>,
    pub image_room: Room,
    pub dataset_room: Room,
    /// Where a dataset is mounted, under its name, unless the job says.
    pub dataset_root: PathBuf,
    /// These four apply where a job does not choose.
    pub mount_home: bool,
    pub remap_root: bool,
    pub writable: bool,
    pub entrypoint: bool,
    pub http_registries: Vec<String>,
    pub cdi_dirs: Vec<PathBuf>,
}

/// How much a cache may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Room {
    Bytes(u64),
    /// Of its file system.
    Percent(u64),
}

impl StagingSettings {
    pub fn cache_of(&self, node: &NodeSpec, spool: &Path) -> PathBuf {
        // Agents that share a host must not share a cache: each knows only its own jobs.
        self.cache_dir
            .as_ref()
            .map_or_else(|| spool.join("cache"), |folder| expand_for(node, folder).join(&node.name))
    }
}

pub(crate) fn read(toml: &Fields, source: &Source) -> StagingSettings {
    let is_on = |key| toml.value(key, values::yes_or_no);
    let paths = |text: &str| values::items(text).map(values::absolute_path).collect::<Parsed<Vec<_>>>();
    let registries = |text: &str| Ok(values::items(text).map(str::to_ascii_lowercase).collect());
    let private_root = source.state.as_ref().filter(|_| !toml.has("datasets.mount_root"));
    StagingSettings {
        cache_dir: toml.given("cache.dir", values::absolute_path),
        image_room: toml.value("cache.images", room),
        dataset_room: toml.value("cache.datasets", room),
        dataset_root: private_root.map_or_else(
            || toml.value("datasets.mount_root", values::absolute_path),
            |state| state.join("datasets"),
        ),
        mount_home: is_on("containers.mount_home"),
        remap_root: is_on("containers.remap_root"),
        writable: is_on("containers.writable"),
        entrypoint: is_on("containers.entrypoint"),
        http_registries: toml.given("containers.http_registries", registries).unwrap_or_default(),
        cdi_dirs: toml.value("containers.cdi_dirs", paths),
    }
}

impl Default for Room {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

fn room(text: &str) -> Parsed<Room> {
    let room = match text.strip_suffix('%') {
        Some(percent) => values::within(1..=100)(percent.trim()).map(Room::Percent),
        None => values::megabytes(text).map(|megabytes| Room::Bytes(megabytes.saturating_mul(1 << 20))),
    };
    room.ok()
        .filter(|room| *room != Room::Bytes(0))
        .ok_or_else(|| "expected a size such as 500G, or a part of the disk such as 25%".into())
}
