//! Datasets at submission, and where they are cached.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sluice_model::dataset::{Pinning, Whereabouts};
use sluice_model::hostlist;
use sluice_model::ids::Uid;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_model::spec::Submission;
use sluice_rpc::{FromWire, ToWire, client, pb, status};
use tokio::time::Instant;

use super::clients::ClientService;
use crate::state::State;

/// Long enough for dbd to restart, and within what the command waits.
const PIN_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(100);

impl ClientService {
    /// Has dbd check the owner's access and fix each version, whatever the client has filled in.
    pub(super) async fn pin_datasets(&self, user: Uid, submission: &mut Submission) -> Result<(), Rejection> {
        let datasets = submission.spec.resources.datasets.clone();
        let invalid = |why: String| RejectionKind::InvalidDataset.because(why);
        if datasets.is_empty() {
            return Ok(());
        } else if !self.handle.snapshot().state.config.accounting.enabled {
            return Err(invalid("datasets need AccountingStorageType=accounting_storage/slurmdbd".into()));
        }
        let (asked, deadline) =
            (ToWire::<pb::Pinning>::to_wire(&Pinning { user, datasets }), Instant::now() + PIN_TIMEOUT);
        let mut failure = String::from("it is silent");
        while let Ok(answer) =
            tokio::time::timeout_at(deadline, self.dbd.clone().pin_datasets(asked.clone())).await
        {
            match answer {
                Ok(pinned) => {
                    let pinned = Pinning::from_wire(pinned.into_inner())
                        .map_err(|error| invalid(error.to_string()))?;
                    Arc::make_mut(&mut submission.spec.resources).datasets = pinned.datasets;
                    return Ok(());
                }
                Err(status) if let Some(rejection) = status::rejection(&status) => return Err(rejection),
                Err(_) if deadline <= Instant::now() => break,
                Err(status) => failure = client::causes(&status),
            }
            tokio::time::sleep(RETRY).await;
        }
        Err(RejectionKind::QueueFull
            .because(format!("dbd, which knows the datasets, does not answer: {failure}")))
    }
}

pub(super) fn whereabouts(state: &State, dataset: u64) -> Vec<Whereabouts> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for node in state.nodes.iter().filter(|node| node.is_connected) {
        let versions = node.cached.iter().filter(|version| version.dataset == dataset);
        versions.for_each(|version| nodes.entry(*version).or_default().push(&node.spec.name));
    }
    nodes
        .into_iter()
        .map(|(version, names)| Whereabouts { version, node_list: hostlist::fold(&names) })
        .collect()
}
