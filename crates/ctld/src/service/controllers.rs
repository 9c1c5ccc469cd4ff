//! What the leader does about the other controllers.

use sluice_model::access::{Action, Caller};
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::pb;

use super::clients::ClientService;

impl ClientService {
    /// Has each standby read its files again, and returns a warning for each that would not lead as this one does.
    pub(super) async fn reconfigure_standbys(&self, fingerprint: u64) -> Vec<String> {
        let answers = self.station.others.ask_each(|mut standby| async move {
            Ok(standby.read_configuration(pb::Empty {}).await?.into_inner().fingerprint)
        });
        let warning = |(host, answer): (String, Result<u64, String>)| match answer {
            Ok(theirs) if theirs == fingerprint => None,
            Ok(_) => Some(format!(
                "the standby {host} has another configuration, and would use it on taking over: copy the files \
                 there and reconfigure again"
            )),
            Err(why) => Some(format!("the standby {host} has not read its configuration: {why}")),
        };
        answers.await.into_iter().filter_map(warning).collect()
    }

    /// The standbys stop first, or one would take over.
    pub(super) async fn stop_controllers(&self) {
        let stop =
            self.station.others.ask_each(|mut standby| async move { standby.stop(pb::Empty {}).await });
        for (host, answer) in stop.await {
            answer
                .map(drop)
                .unwrap_or_else(|why| tracing::warn!("the standby {host} was not stopped: {why}"));
        }
        self.station.shutdown.notify_one();
    }

    /// If another controller is named, the call ends only with this term, and its command then asks the new leader.
    pub(super) async fn hand_over(&self, caller: &Caller, index: u32) -> Result<(), Rejection> {
        let station = &self.station;
        caller.check(Action::Administer, station.config().slurm_user)?;
        let last = station.all.len() - 1;
        let heir = station.all.get(index as usize).ok_or_else(|| {
            RejectionKind::InvalidRequest
                .because(format!("there is no controller {index}: the last is {last}"))
        })?;
        if *heir == station.own {
            return Ok(());
        }
        let probe = station.others.probe().await.into_iter().find(|probe| probe.host == heir.host);
        let hindrance = match probe {
            Some(pb::ControllerProbe { standing: Some(standing), .. }) => standing.hindrance,
            Some(silent) => Some(silent.failure),
            None => Some("the store is not on PostgreSQL".into()),
        };
        if let Some(why) = hindrance {
            return Err(RejectionKind::Disabled.because(format!("{} cannot take over: {why}", heir.host)));
        }
        tracing::info!("uid {} has asked {} to take over", caller.uid, heir.host);
        station.heir.send_replace(Some(heir.host.clone()));
        std::future::pending().await
    }
}
