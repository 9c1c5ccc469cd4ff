//! Tells hardware faults from applications' own, and keeps each until the controller has stored it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use prost::Message;
use sluice_config::GpuSettings;
use sluice_model::gpu::{FaultReach, GpuFault};
use sluice_model::index_set::IndexSet;
use sluice_rpc::{FromWire, ToWire, pb};
use tracing::{error, info, warn};

use super::driver::{Vitals, Xid};
use super::{Occupant, Setup, now, replace};
use crate::gpu::Device;

const OFF_THE_BUS: u32 = 79;
const CONTAINED_ERROR: u32 = 94;
/// How long after such an XID the count of errors may show it.
const COUNT_LAG: Duration = Duration::from_secs(60);
/// A GPU that keeps failing while the controller is away adds no more than this.
const MAX_PENDING: usize = 256;

/// What outlives the agent, so that a fault while it was away is found, and none is found twice.
#[derive(Clone, PartialEq, Message)]
struct Stored {
    #[prost(message, repeated, tag = "1")]
    pending: Vec<pb::GpuFault>,
    #[prost(message, repeated, tag = "2")]
    cards: Vec<Baseline>,
}

#[derive(Clone, PartialEq, Message)]
struct Baseline {
    #[prost(string, tag = "1")]
    uuid: String,
    #[prost(uint64, optional, tag = "2")]
    uncorrectable_errors: Option<u64>,
    #[prost(bool, tag = "3")]
    is_lost: bool,
    /// Until this millisecond, the next rise in its errors was announced as contained.
    #[prost(int64, tag = "4")]
    excused_until: i64,
}

/// A bit for each NVLink of a GPU: those seen up, and of those, the ones that were down at the last look.
#[derive(Default)]
struct Links {
    up: u64,
    doubtful: u64,
}

pub struct Health {
    file: PathBuf,
    stored: Stored,
    saved: Stored,
    /// By position. They are not stored, since a reboot, a reset or a new MIG mode of a peer takes links down.
    links: HashMap<usize, Links>,
}

/// The node as it is when a fault is seen.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub setup: &'a Setup,
    pub occupants: &'a [Occupant],
}

impl Scene<'_> {
    /// Every device of the physical GPU at a position, or only one instance of it.
    fn struck(&self, position: usize, instance: Option<u32>) -> IndexSet {
        let devices = &self.setup.devices;
        let uuid = devices[position].card_uuid();
        let is_struck = |at: u32, device: &Device| {
            (at as usize == position || (uuid.is_some() && device.card_uuid() == uuid))
                && instance.is_none_or(|own| device.gpu_instance.is_none_or(|other| other == own))
        };
        (0..).zip(devices).filter(|(at, device)| is_struck(*at, device)).map(|(at, _)| at).collect()
    }

    fn holders(&self, positions: &IndexSet) -> impl Iterator<Item = &Occupant> {
        let certain = positions.difference(&self.setup.disputed);
        self.occupants
            .iter()
            .filter(move |own| !own.grant.share.visible_gpus().intersection(&certain).is_empty())
    }
}

fn meaning(xid: u32) -> &'static str {
    match xid {
        48 => " (double-bit ECC error)",
        64 => " (a memory row could not be remapped)",
        74 => " (NVLink error)",
        OFF_THE_BUS => " (it has fallen off the bus)",
        CONTAINED_ERROR => " (contained ECC error)",
        95 => " (uncontained ECC error)",
        119 | 120 => " (GSP firmware error)",
        _ => "",
    }
}

fn reach_of(xid: u32, settings: &GpuSettings) -> Option<FaultReach> {
    let lists = [
        (&settings.node_xids, FaultReach::Node),
        (&settings.gpu_xids, FaultReach::Gpu),
        (&settings.job_xids, FaultReach::Job),
    ];
    lists.into_iter().find(|(list, _)| list.contains(xid)).map(|(_, reach)| reach)
}

impl Health {
    pub fn read(file: PathBuf) -> Self {
        let stored = Stored::decode(&std::fs::read(&file).unwrap_or_default()[..]).unwrap_or_default();
        Self { file, saved: stored.clone(), stored, links: HashMap::new() }
    }

    /// The faults that are pending, once they are in the spool, if anything has changed.
    pub fn save(&mut self) -> Option<Vec<GpuFault>> {
        (self.stored != self.saved).then_some(())?;
        if let Err(error) = replace(&self.file, &self.stored.encode_to_vec()) {
            error!("cannot write {}: {error}", self.file.display());
        }
        self.saved = self.stored.clone();
        Some(self.pending())
    }

    pub fn pending(&self) -> Vec<GpuFault> {
        self.stored.pending.iter().filter_map(|fault| GpuFault::from_wire(fault.clone()).ok()).collect()
    }

    pub fn forget(&mut self, id: u64) {
        self.stored.pending.retain(|fault| fault.id != id);
    }

    pub fn forget_links(&mut self) {
        self.links.clear();
    }

    fn baseline(&mut self, scene: Scene<'_>, position: usize) -> &mut Baseline {
        let uuid =
            scene.setup.devices[position].card_uuid().map_or_else(|| position.to_string(), String::from);
        let cards = &mut self.stored.cards;
        let at = cards.iter().position(|card| card.uuid == uuid).unwrap_or_else(|| {
            cards.push(Baseline { uuid, ..Baseline::default() });
            cards.len() - 1
        });
        &mut cards[at]
    }

    pub fn take_xid(&mut self, Xid { position, gpu_instance, number }: Xid, scene: Scene<'_>) {
        if number == CONTAINED_ERROR {
            self.baseline(scene, position).excused_until = (now() + COUNT_LAG).0;
        }
        match reach_of(number, &scene.setup.config.gpus) {
            Some(reach) => {
                let instance = gpu_instance.filter(|_| reach == FaultReach::Job);
                self.add(scene, (position, instance), reach, format!("XID {number}{}", meaning(number)));
            }
            None => info!("GPU {position} reports XID {number}, which takes nothing out of service"),
        }
    }

    /// What a GPU has when it is first seen is no fault, or it could never be resumed.
    pub fn take_vitals(&mut self, position: usize, vitals: Vitals, scene: Scene<'_>) {
        let known = self.baseline(scene, position);
        let was_lost = std::mem::replace(&mut known.is_lost, vitals.is_lost);
        // It may have been resumed while it is still gone.
        let is_held = || scene.holders(&scene.struck(position, None)).any(|own| !own.is_ending);
        if vitals.is_lost && (!was_lost || is_held()) {
            let reach = reach_of(OFF_THE_BUS, &scene.setup.config.gpus)
                .unwrap_or(FaultReach::Gpu)
                .max(FaultReach::Gpu);
            return self.add(scene, (position, None), reach, "it has vanished from the bus".into());
        }
        let errors =
            known.uncorrectable_errors.zip(vitals.uncorrectable_errors).filter(|(before, now)| now > before);
        let errors = errors.filter(|_| std::mem::take(&mut known.excused_until) < now().0);
        known.uncorrectable_errors = vitals.uncorrectable_errors.or(known.uncorrectable_errors);
        let links = self.links.entry(position).or_default();
        let (had, down) = (links.up.count_ones(), links.doubtful & vitals.links_down);
        links.up = (links.up | vitals.links_up) & !down;
        links.doubtful = links.up & vitals.links_down;
        let causes = [
            errors.map(|(before, now)| sluice_model::counted(now - before, "uncorrectable ECC error")),
            (down != 0).then(|| format!("{} of its {had} NVLinks went down", down.count_ones())),
        ];
        causes
            .into_iter()
            .flatten()
            .for_each(|cause| self.add(scene, (position, None), FaultReach::Gpu, cause));
    }

    pub fn add(
        &mut self,
        scene: Scene<'_>,
        (position, instance): (usize, Option<u32>),
        reach: FaultReach,
        cause: String,
    ) {
        let (uuid, struck) = (scene.setup.devices[position].card_uuid(), scene.struck(position, instance));
        let fault = GpuFault {
            id: 0,
            gpu: struck.first().unwrap_or(position as u32),
            uuid: uuid.map(Into::into),
            reach,
            cause,
            attempts: scene.holders(&struck).map(|own| own.grant.attempt).collect(),
        };
        let is_known = self.pending().into_iter().any(|known| GpuFault { id: 0, ..known } == fault);
        if !is_known && self.stored.pending.len() < MAX_PENDING {
            warn!("GPU {}: {}", fault.gpu, fault.cause);
            let id = getrandom::u64().unwrap_or_else(|_| now().0.cast_unsigned());
            self.stored.pending.push(GpuFault { id, ..fault }.to_wire());
        }
    }
}
