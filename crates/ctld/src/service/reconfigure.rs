//! Reads the configuration again. If it is bad, the running one stays.

use std::sync::Arc;

use sluice_config::{Config, Loaded};
use sluice_model::access::{Action, Caller};
use sluice_model::command::Reconfigured;
use sluice_model::rejection::Rejection;

use super::clients::ClientService;
use crate::machine::Machine;

/// The settings that a running controller cannot change.
fn needing_restart(old: &Config, new: &Config) -> Vec<&'static str> {
    let changes = [
        ("SlurmctldHost or SlurmctldPort", old.controller.all().ne(new.controller.all())),
        ("the lease", old.controller.lease != new.controller.lease),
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
        let Loaded { config, warnings } = self.station.load_configuration().await?;
        let config = Arc::new(config);
        let late = needing_restart(&old, &config)
            .into_iter()
            .map(|what| format!("a change of {what} takes effect when ctld restarts"));
        let mut warnings: Vec<_> = warnings.iter().map(ToString::to_string).chain(late).collect();
        self.directory.forget();
        let witness = caller.witness.clone();
        let (station, fingerprint) = (self.station.clone(), crate::station::fingerprint(&config));
        let apply = move |machine: &mut Machine| {
            // In the same step, so that a node that is told to reconfigure fetches the new files.
            machine
                .reconfigure(&caller, config.clone())
                .map(|()| drop(station.configuration.send_replace(config)))
        };
        let applied = self.handle.call(apply).await;
        if applied.is_err() {
            self.station.configuration.send_replace(self.handle.snapshot().state.config.clone());
        }
        applied??;
        warnings.extend(self.reconfigure_standbys(fingerprint).await);
        self.review_groups(witness).await?;
        warnings.extend(self.handle.snapshot().state.missing_partition_qos());
        tracing::info!("reconfigured");
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Reconfigured { warnings })
    }
}
