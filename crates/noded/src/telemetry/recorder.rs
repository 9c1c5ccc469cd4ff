//! Keeps the profile of each attempt on the node, and leaves it in the spool from time to time.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prost::Message;
use sluice_config::Config;
use sluice_model::agent::Grant;
use sluice_model::gpu::IdleAttempt;
use sluice_model::ids::AttemptId;
use sluice_model::profile::{GpuProfile, GpuSample, Metric, Moment, NodeProfile};
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, ToWire, pb};
use tracing::warn;

use super::driver::Driver;
use super::network::{self, Traffic};
use super::processes::{Gauge, Lineage};
use super::{Occupant, Setup, replace};

/// A running job's profile is passed on after so many samples, or once it has a new point, or at the latest after this.
const FEWEST_SAMPLES: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Each is a commit of dbd's, so the nodes of a large cluster wait longer.
const WAIT_PER_NODE: Duration = Duration::from_millis(50);

struct Recording {
    profile: NodeProfile,
    gauge: Gauge,
    /// The profile's `until` when it was last written.
    written: Timestamp,
}

pub struct Recorder {
    folder: PathBuf,
    recordings: BTreeMap<AttemptId, Recording>,
    lineage: Lineage,
    traffic: Option<Traffic>,
    has_warned: bool,
}

pub fn folder_in(spool: &Path) -> PathBuf {
    spool.join("profiles")
}

/// `None` for a draft, or a file that is damaged.
pub fn read(file: &Path) -> Option<NodeProfile> {
    let bytes = fs::read(file).ok().filter(|_| file.extension().is_some_and(|ending| ending == "pb"))?;
    NodeProfile::from_wire(pb::NodeProfile::decode(&bytes[..]).ok()?).ok()
}

fn new_profile(grant: &Grant, setup: &Setup) -> NodeProfile {
    let gpu = |gpu: u32| {
        let device = setup.devices.get(gpu as usize);
        let shared =
            || grant.share.gres.iter().find(|gres| sluice_model::gres::is_shared(&gres.name))?.kind.clone();
        GpuProfile {
            gpu,
            kind: grant.share.gpu_kind(gpu).map(Into::into).or_else(shared),
            uuid: device.and_then(|device| device.uuid.clone()),
            is_shared: !grant.share.gpus.contains(gpu),
            ..GpuProfile::default()
        }
    };
    NodeProfile {
        attempt: grant.attempt,
        node: grant.share.node.clone(),
        start: grant.start,
        until: grant.start,
        step_ms: setup.config.gpus.sample_interval.as_millis() as u64,
        cpus: grant.share.cpus,
        memory_mb: grant.share.memory_mb,
        gpus: grant.share.visible_gpus().iter().map(gpu).collect(),
        ..NodeProfile::default()
    }
}

impl Recorder {
    /// Goes on with the profiles that an earlier agent left open.
    pub fn open(spool: &Path) -> std::io::Result<Self> {
        let folder = folder_in(spool);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut recordings = BTreeMap::new();
        for file in fs::read_dir(&folder)?.flatten().map(|entry| entry.path()) {
            match read(&file) {
                Some(profile) if profile.is_final => {}
                Some(profile) => {
                    let written = profile.until;
                    recordings
                        .insert(profile.attempt, Recording { profile, gauge: Gauge::default(), written });
                }
                None => fs::remove_file(file)?,
            }
        }
        Ok(Self { folder, recordings, lineage: Lineage::default(), traffic: None, has_warned: false })
    }

    /// Closes the profiles of attempts that no longer run. True if any was written.
    pub fn close_ended(&mut self, occupants: &[Occupant]) -> bool {
        let runs = |profile: &NodeProfile| {
            occupants.iter().any(|own| {
                (own.grant.attempt, own.grant.start) == (profile.attempt, profile.start) && !own.is_ending
            })
        };
        let ended: Vec<_> = self.recordings.extract_if(.., |_, own| !runs(&own.profile)).collect();
        let has_any = !ended.is_empty();
        ended.into_iter().for_each(|(_, own)| self.write(&NodeProfile { is_final: true, ..own.profile }));
        has_any
    }

    /// `gpus` has a sample for each position.
    pub fn record(
        &mut self,
        moment: Moment,
        gpus: &[GpuSample],
        occupants: &[Occupant],
        setup: &Setup,
        driver: &dyn Driver,
    ) {
        let running: Vec<_> = occupants.iter().filter(|own| !own.is_ending && !own.is_suspended).collect();
        let traffic = (!running.is_empty()).then(|| network::read(&setup.config.agent.driver_root)).flatten();
        let traffic = std::mem::replace(&mut self.traffic, traffic).zip(traffic);
        if running.is_empty() {
            return self.lineage = Lineage::default();
        }
        let supervisors: Vec<_> = running.iter().map(|own| own.folder.supervisors()).collect();
        let families = self.lineage.families(&supervisors.iter().flatten().copied().collect::<HashSet<_>>());
        for (Occupant { grant, steps, .. }, supervisors) in running.iter().zip(&supervisors) {
            let own = moment.within(Moment { from: grant.start, until: moment.until });
            // Rates over a moment would be noise.
            if own.millis() < setup.config.gpus.sample_interval.as_millis() as u64 / 2 {
                continue;
            }
            let Recording { profile, gauge, .. } =
                self.recordings.entry(grant.attempt).or_insert_with(|| {
                    let mut gauge = Gauge::default();
                    gauge.has_seen_the_start = own.from == grant.start;
                    Recording { profile: new_profile(grant, setup), gauge, written: grant.start }
                });
            let families = supervisors.iter().filter_map(|pid| Some((*pid, families.get(pid)?.as_slice())));
            let mut host = gauge.sample(families, own.millis() as f64 / 1000.0);
            // A port's bytes cannot be told apart by job.
            if let Some((before, now)) = traffic.filter(|_| running.len() == 1 && own == moment) {
                let rate = |way: usize| {
                    Some(now.bytes[way].checked_sub(before.bytes[way])? as f64 * 1000.0 / own.millis() as f64)
                };
                host.extend(
                    [(Metric::NetworkIn, rate(0)), (Metric::NetworkOut, rate(1))]
                        .map(|(metric, rate)| (metric, rate.unwrap_or(f64::NAN))),
                );
                profile.network_bytes_per_second = now.bytes_per_second;
            }
            if let Some((made_up, speed)) = driver.made_up_host(grant) {
                (host, profile.network_bytes_per_second) = (made_up, Some(speed));
            }
            profile.record(own, (&host, gpus), steps, setup.config.waste.idle);
        }
    }

    /// With `None`, all that have anything new. True if any was written.
    pub fn write_due(&mut self, config: Option<&Config>) -> bool {
        let least = config.map(|config| {
            (config.gpus.sample_interval * FEWEST_SAMPLES).max(WAIT_PER_NODE * config.nodes.len() as u32)
        });
        let mut due = Vec::new();
        for Recording { profile, written, .. } in self.recordings.values_mut() {
            let point = Duration::from_millis(profile.step_ms).min(LONGEST_WAIT);
            let wait = least.map_or(Duration::ZERO, |least| point.max(least));
            if profile.until.since(*written) > wait {
                *written = profile.until;
                due.push(profile.clone());
            }
        }
        due.iter().for_each(|profile| self.write(profile));
        !due.is_empty()
    }

    fn write(&mut self, profile: &NodeProfile) {
        let file = self.folder.join(format!("{}-{}.pb", profile.attempt, profile.start.0));
        let written = replace(&file, &ToWire::<pb::NodeProfile>::to_wire(profile).encode_to_vec());
        if let Err(error) = &written
            && !self.has_warned
        {
            warn!("cannot write {}: {error}", file.display());
        }
        self.has_warned = written.is_err();
    }

    /// Of the attempts whose GPUs are all measured.
    pub fn idle_attempts(&self, gpus: &[GpuSample]) -> Vec<IdleAttempt> {
        let is_measured = |own: &GpuProfile| {
            gpus.get(own.gpu as usize).is_some_and(|sample| sample.get(Metric::Busy).is_some())
        };
        let profiles = self.recordings.values().map(|own| &own.profile);
        let measured =
            profiles.filter(|profile| !profile.gpus.is_empty() && profile.gpus.iter().all(is_measured));
        measured
            .map(|profile| IdleAttempt { attempt: profile.attempt, seconds: profile.idle_seconds() })
            .collect()
    }

    pub fn idle_seconds_of(&self, gpu: u32) -> u64 {
        let profiles = self.recordings.values().flat_map(|own| &own.profile.gpus);
        profiles.filter(|own| own.gpu == gpu).map(|own| own.idle_ms / 1000).min().unwrap_or(0)
    }
}
