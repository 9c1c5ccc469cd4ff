//! The GPU driver's files, as the node's CDI specs list them.
//!
//! The devices need nothing: the container has the host's `/dev`, and the step's cgroup says which it may open.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{AS_IT_IS, OWN_FOLDER, bind};
use crate::stage::mounts::READ_ONLY;
use crate::stage::progress::say;
use crate::stage::root::Root;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    container_edits: Option<Edits>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Edits {
    env: Vec<String>,
    mounts: Vec<SpecMount>,
    hooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpecMount {
    host_path: PathBuf,
    container_path: PathBuf,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Deserialize)]
struct Hook {
    #[serde(default)]
    args: Vec<String>,
}

#[derive(Default)]
pub struct Added {
    pub variables: Vec<(String, String)>,
    /// A folder of links to the libraries, which serves in place of running ldconfig at every start.
    pub library_path: Option<String>,
    pub paths: Vec<PathBuf>,
}

/// For each kind of GPU. As CDI has it, a later folder's spec replaces an earlier one's.
fn read(folders: &[PathBuf]) -> Result<BTreeMap<String, Edits>> {
    let mut specs = BTreeMap::new();
    for folder in folders {
        let mut files: Vec<_> =
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.retain(|file| {
            file.extension().is_some_and(|extension| extension == "yaml" || extension == "json")
        });
        files.sort();
        for file in files {
            let parse = || anyhow::Ok(serde_norway::from_slice::<Spec>(&fs::read(&file)?)?);
            let spec = parse().with_context(|| format!("cannot read the CDI spec {}", file.display()))?;
            specs.extend(
                spec.kind
                    .ends_with("/gpu")
                    .then(|| (spec.kind.clone(), spec.container_edits.unwrap_or_default())),
            );
        }
    }
    Ok(specs)
}

/// The shorter names that a library has on the host, such as `libcuda.so.1` for `libcuda.so.580.65`.
fn other_names(library: &Path) -> Vec<String> {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let (own, name) =
        (identity(library), library.file_name().and_then(|name| name.to_str()).unwrap_or_default());
    let Some((stem, _)) = name.split_once(".so.") else { return Vec::new() };
    let names = (0..10).map(|major| format!("{stem}.so.{major}")).chain([format!("{stem}.so")]);
    names.filter(|other| other != name && identity(&library.with_file_name(other)) == own).collect()
}

/// `folders` is empty for a step without GPUs.
pub fn add(root: &Root, folders: &[PathBuf]) -> Result<Added> {
    let (specs, links_folder) = (read(folders)?, format!("{OWN_FOLDER}/driver"));
    if specs.is_empty() && !folders.is_empty() && Path::new("/dev/nvidiactl").exists() {
        say(
            "this node has no CDI spec, so the container lacks the GPU driver; an administrator can run `nvidia-ctk cdi generate`",
        );
    }
    let mut added = Added::default();
    for edits in specs.into_values() {
        added.variables.extend(
            edits
                .env
                .iter()
                .filter_map(|entry| entry.split_once('='))
                .map(|(name, value)| (name.into(), value.into())),
        );
        let mut links = Vec::new();
        for SpecMount { host_path, container_path, options } in edits.mounts {
            let name = container_path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let is_library = name.contains(".so");
            // Such as the socket of a daemon that is not running.
            if !is_library && !host_path.exists() {
                continue;
            }
            let attributes = if options.iter().any(|option| option == "ro") { READ_ONLY } else { AS_IT_IS };
            bind(root, &host_path, &container_path, attributes)
                .context("the node's CDI spec may be older than its driver")?;
            if is_library {
                let others = other_names(&host_path);
                links.extend(
                    others.iter().map(|other| (container_path.with_file_name(other), PathBuf::from(&name))),
                );
                links.extend(
                    others
                        .iter()
                        .chain([&name])
                        .map(|own| (Path::new(&links_folder).join(own), container_path.clone())),
                );
                added.library_path = Some(links_folder.clone());
            }
            added.paths.push(container_path);
        }
        let makers = edits.hooks.iter().filter(|hook| hook.args.iter().any(|word| word == "create-symlinks"));
        let listed = makers
            .flat_map(|hook| &hook.args)
            .filter_map(|word| word.trim_start_matches("--link=").split_once("::"));
        links.extend(listed.map(|(target, link)| (link.into(), target.into())));
        // One that is a mount point is there already.
        for (link, target) in
            links.into_iter().filter(|(link, _)| !added.paths.contains(link)).collect::<Vec<_>>()
        {
            root.link(&link, &target).with_context(|| format!("cannot make the link {}", link.display()))?;
            added.paths.push(link);
        }
    }
    Ok(added)
}
