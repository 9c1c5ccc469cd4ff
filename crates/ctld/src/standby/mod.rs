//! Several controllers on one store, of which one leads at a time.

mod lease;

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tracing::{info, warn};

use self::lease::Lease;
pub use self::lease::{Tenure, leader};
use crate::station::Station;
use crate::storage::{Storage, Superseded};
use crate::term::{Term, Unfit, check_certificate};

/// Leads whenever it has the lease, until the station closes.
pub async fn take_turns(
    station: &Arc<Station>,
    storage: &Arc<Storage>,
    open: impl FnOnce() -> Result<()>,
) -> Result<()> {
    check_store_is_shared(station, storage).await?;
    let length = station.config().controller.lease;
    let connect = || Lease::new(storage.location().clone(), station.own.host.clone(), length);
    let mut lease = connect();
    // Before it counts as started, so that of two that are started in turn the first leads.
    let mut won = lease.try_take().await.ok().flatten();
    open()?;
    loop {
        let tenure = match won.take() {
            Some(tenure) => tenure,
            None => tokio::select! {
                biased;
                () = station.closed() => return Ok(()),
                tenure = await_turn(station, &mut lease) => tenure,
            },
        };
        let outcome = lead(station, storage, connect(), &tenure).await;
        station.stand_by(None);
        let heir = station.heir.send_replace(None);
        // A lease that was lost is either another's or about to be tried for again.
        if !matches!(outcome, Ok(Parting::Lost(_))) {
            let given_up = lease.give_up(&tenure, heir).await;
            given_up.unwrap_or_else(|error| warn!("the lease is left to run out: {error:#}"));
        }
        match outcome? {
            Parting::Asked => info!("no longer leading, as asked"),
            Parting::Lost(why) => warn!("no longer leading: {why:#}"),
            Parting::Failed(why) => {
                warn!("cannot lead: {why:#}");
                station.stand_by(Some(format!("{why:#}")));
                // Longer than the others pause, so that one of them gets to try.
                lease.pause().await;
                lease.pause().await;
            }
        }
    }
}

/// With a database each, two controllers would both lead.
async fn check_store_is_shared(station: &Station, storage: &Storage) -> Result<()> {
    let leading = async || {
        let mut probes = station.others.probe().await.into_iter();
        probes.find_map(|probe| Some((probe.host, probe.standing?.epoch?)))
    };
    let Some(other) = leading().await else { return Ok(()) };
    let location = storage.location();
    // It may have ceased to lead in between.
    let is_apart =
        leader(location).await?.as_ref() != Some(&other.0) && leading().await.as_ref() == Some(&other);
    ensure!(
        !is_apart,
        "{} leads on another database than {location}: all controllers must name the same",
        other.0
    );
    Ok(())
}

async fn await_turn(station: &Station, lease: &mut Lease) -> Tenure {
    let mut logged = None;
    loop {
        let try_take = async {
            check_certificate(station)?;
            lease.try_take().await
        };
        let hindrance = match try_take.await {
            Ok(Some(tenure)) => return tenure,
            Ok(None) => None,
            Err(error) => Some(format!("{error:#}")),
        };
        if logged.replace(hindrance.clone()).as_ref() != Some(&hindrance) {
            match &hindrance {
                Some(why) => warn!("standing by, and unable to take over: {why}"),
                None => info!("standing by"),
            }
        }
        station.stand_by(hindrance);
        lease.pause().await;
    }
}

/// How a term ended, if the process may go on.
enum Parting {
    /// By a shutdown or a takeover.
    Asked,
    Lost(anyhow::Error),
    /// It never began, for a cause that may pass.
    Failed(anyhow::Error),
}

async fn lead(
    station: &Arc<Station>,
    storage: &Arc<Storage>,
    lease: Lease,
    tenure: &Tenure,
) -> Result<Parting> {
    station.heir.send_replace(None);
    station.stand_by(Some("it is taking over".into()));
    // On another thread, as reading a long queue keeps this one busy.
    let mut keeper = JoinSet::new();
    keeper.spawn(lease.keep(tenure.clone()));
    let asked = || async {
        let mut heir = station.heir.subscribe();
        tokio::select! {
            () = station.closed() => {}
            _ = heir.wait_for(Option::is_some) => {}
        }
    };
    let term = async {
        let term = tokio::select! {
            term = Term::begin(station, storage, Some(tenure.clone())) => term?,
            () = asked() => return Ok(()),
        };
        info!("leading");
        term.run(asked()).await
    };
    let outcome = tokio::select! {
        biased;
        Some(lost) = keeper.join_next() => return Ok(Parting::Lost(lost?)),
        outcome = term => outcome,
    };
    match outcome {
        Ok(()) => Ok(Parting::Asked),
        Err(error) if error.is::<Superseded>() => Ok(Parting::Lost(error)),
        Err(error)
            if error.is::<Unfit>() || error.is::<sluice_store::Error>() || error.is::<sqlx::Error>() =>
        {
            Ok(Parting::Failed(error))
        }
        Err(error) => Err(error),
    }
}
