//! Reads the configuration again. If it is bad, the running one stays.

use sluice_config::{Config, Loaded};
use sluice_model::access::{Action, Caller};
use sluice_model::command::Reconfigured;
use sluice_model::rejection::{Rejection, RejectionKind};

use super::clients::ClientService;

/// The settings that a running controller cannot change.
fn needing_restart(old: &Config, new: &Config) -> Vec<&'static str> {
    let changes = [
        ("SlurmctldHost or SlurmctldPort", old.controller.endpoint != new.controller.endpoint),
        ("the controller's folder, pid file or log", old.controller.daemon != new.controller.daemon),
        ("the controller's store", old.controller.store_url != new.controller.store_url),
        (
            "AccountingStorageHost or AccountingStoragePort",
            old.accounting.endpoint != new.accounting.endpoint,
        ),
        ("the folder of keys", old.keys != new.keys),
    ];
    changes.into_iter().filter_map(|(what, changed)| changed.then_some(what)).collect()
}

impl ClientService {
    pub async fn reconfigure_as(&self, caller: Caller) -> Result<Reconfigured, Rejection> {
        let old = self.handle.snapshot().state.config.clone();
        caller.check(Action::Administer, old.slurm_user)?;
        let kept = |why: String| {
            RejectionKind::InvalidConfiguration.because(format!("the running one is kept\n{why}"))
        };
        let source = self.source.clone();
        let loaded = tokio::task::spawn_blocking(move || Config::load(&source))
            .await
            .map_err(|error| kept(error.to_string()))?;
        let Loaded { config, warnings } = loaded.map_err(|problems| kept(problems.to_string()))?;
        if config.cluster_name != old.cluster_name {
            return Err(kept(format!(
                "ClusterName cannot change from {}, whose jobs the store holds",
                old.cluster_name
            )));
        }
        let late = needing_restart(&old, &config)
            .into_iter()
            .map(|what| format!("a change of {what} takes effect when ctld restarts"));
        let mut warnings: Vec<_> = warnings.iter().map(ToString::to_string).chain(late).collect();
        self.directory.forget();
        let witness = caller.witness.clone();
        self.handle.call(move |machine| machine.reconfigure(&caller, config.into())).await??;
        self.review_groups(witness).await?;
        warnings.extend(self.handle.snapshot().state.missing_partition_qos());
        tracing::info!("reconfigured");
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Reconfigured { warnings })
    }
}
