//! Runs MPS's control daemon while jobs with `gres/mps` need it.
//!
//! A daemon serves one user at a time, and makes the others wait. So each user has their own for each set of GPUs.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sluice_model::agent::Grant;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::daemon::programs;
use crate::node::Node;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Starts and stops take turns, in the order in which they were asked for.
#[derive(Default)]
pub struct Daemons(Arc<Mutex<()>>);

fn control(node: &Node, folder: &Path) -> Command {
    let mut command = programs::command(&node.config.gpus.mps_program, node);
    command.env("CUDA_MPS_PIPE_DIRECTORY", folder).env("CUDA_MPS_LOG_DIRECTORY", folder.join("log"));
    command
}

impl Daemons {
    /// Without its daemon, a job would run with no limit and no word of it.
    pub fn ensure(&self, node: &Node, grant: &Grant) -> impl Future<Output = Result<()>> + use<> {
        let work = node.mps_folder(grant).map(|folder| {
            let (probe, mut start) = (control(node, &folder), control(node, &folder));
            start
                .arg("-d")
                .env("CUDA_VISIBLE_DEVICES", node.gpus.names_for_cuda(&grant.share.visible_gpus()));
            (self.0.clone(), folder, probe, start)
        });
        async move {
            let Some((turns, folder, mut probe, mut start)) = work else { return Ok(()) };
            let _turn = turns.lock().await;
            if folder.exists() && programs::run(&mut probe, "get_server_list\n", TIMEOUT).await.is_ok() {
                return Ok(());
            }
            let started = async {
                DirBuilder::new().recursive(true).mode(0o755).create(folder.join("log"))?;
                programs::run(&mut start, "", TIMEOUT).await
            };
            started.await.context("cannot start the MPS control daemon")
        }
    }

    /// Stops those that none of these attempts uses.
    pub fn stop_unused<'a>(&self, node: &Node, held: impl Iterator<Item = &'a Grant>) {
        let Ok(entries) = fs::read_dir(node.mps_root()) else { return };
        let used: BTreeSet<PathBuf> = held.filter_map(|grant| node.mps_folder(grant)).collect();
        for folder in entries.flatten().map(|entry| entry.path()).filter(|folder| !used.contains(folder)) {
            let (turns, mut quit) = (self.0.clone(), control(node, &folder));
            tokio::spawn(async move {
                let _turn = turns.lock().await;
                if folder.exists() {
                    if let Err(error) = programs::run(&mut quit, "quit\n", TIMEOUT).await {
                        tracing::warn!(
                            "cannot stop the MPS control daemon of {}: {error:#}",
                            folder.display()
                        );
                    }
                    let _ = fs::remove_dir_all(&folder);
                }
            });
        }
    }
}
