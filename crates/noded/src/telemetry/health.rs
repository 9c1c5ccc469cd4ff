//! Tells hardware faults from applications' own, and keeps each until the controller has stored it.

use std::path::PathBuf;

use prost::Message;
use sluice_config::GpuSettings;
use sluice_model::gpu::{FaultReach, GpuFault};
use sluice_model::index_set::IndexSet;
use sluice_rpc::{FromWire, ToWire, pb};
use tracing::{error, info, warn};

use super::driver::{Vitals, Xid};
use super::{Occupant, replace};
use crate::gpu::Device;

const OFF_THE_BUS: u32 = 79;
const CONTAINED_ERROR: u32 = 94;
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
    #[prost(uint32, optional, tag = "3")]
    active_links: Option<u32>,
    #[prost(bool, tag = "4")]
    is_lost: bool,
    /// The next rise in its errors was announced as contained.
    #[prost(bool, tag = "5")]
    is_excused: bool,
}

pub struct Health {
    file: PathBuf,
    stored: Stored,
    saved: Stored,
}

/// The node as it is when a fault is seen.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub settings: &'a GpuSettings,
    pub devices: &'a [Device],
    pub occupants: &'a [Occupant],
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
        Self { file, saved: stored.clone(), stored }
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

    fn baseline(&mut self, scene: Scene<'_>, position: usize) -> &mut Baseline {
        let uuid = scene.devices[position].card_uuid().map_or_else(|| position.to_string(), String::from);
        let cards = &mut self.stored.cards;
        let at = cards.iter().position(|card| card.uuid == uuid).unwrap_or_else(|| {
            cards.push(Baseline { uuid, ..Baseline::default() });
            cards.len() - 1
        });
        &mut cards[at]
    }

    pub fn take_xid(&mut self, Xid { position, gpu_instance, number }: Xid, scene: Scene<'_>) {
        self.baseline(scene, position).is_excused |= number == CONTAINED_ERROR;
        match reach_of(number, scene.settings) {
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
        if std::mem::replace(&mut known.is_lost, vitals.is_lost) != vitals.is_lost && vitals.is_lost {
            let reach =
                reach_of(OFF_THE_BUS, scene.settings).max(Some(FaultReach::Gpu)).unwrap_or(FaultReach::Gpu);
            return self.add(scene, (position, None), reach, "it has vanished from the bus".into());
        }
        let errors =
            known.uncorrectable_errors.zip(vitals.uncorrectable_errors).filter(|(before, now)| now > before);
        let links = known.active_links.zip(vitals.active_links).filter(|(before, now)| now < before);
        let errors = errors.filter(|_| !std::mem::take(&mut known.is_excused));
        known.is_excused = false;
        known.uncorrectable_errors = vitals.uncorrectable_errors.or(known.uncorrectable_errors);
        known.active_links = vitals.active_links;
        let causes = [
            errors.map(|(before, now)| sluice_model::counted(now - before, "uncorrectable ECC error")),
            links.map(|(before, now)| format!("{} of its {before} NVLinks went down", before - now)),
        ];
        causes
            .into_iter()
            .flatten()
            .for_each(|cause| self.add(scene, (position, None), FaultReach::Gpu, cause));
    }

    /// For every device of the physical GPU at a position, or only for one instance of it.
    pub fn add(
        &mut self,
        scene: Scene<'_>,
        (position, instance): (usize, Option<u32>),
        reach: FaultReach,
        cause: String,
    ) {
        let uuid = scene.devices[position].card_uuid();
        let is_struck = |at: usize, device: &Device| {
            (at == position || (uuid.is_some() && device.card_uuid() == uuid))
                && instance.is_none_or(|own| device.gpu_instance.is_none_or(|other| other == own))
        };
        let struck: IndexSet = scene
            .devices
            .iter()
            .enumerate()
            .filter(|(at, device)| is_struck(*at, device))
            .map(|(at, _)| at as u32)
            .collect();
        let holders = scene
            .occupants
            .iter()
            .filter(|own| !own.grant.share.visible_gpus().intersection(&struck).is_empty());
        let fault = GpuFault {
            id: 0,
            gpu: struck.first().unwrap_or(position as u32),
            uuid: uuid.map(Into::into),
            reach,
            cause,
            attempts: holders.map(|own| own.grant.attempt).collect(),
        };
        let is_known = self.pending().into_iter().any(|known| GpuFault { id: 0, ..known } == fault);
        if !is_known && self.stored.pending.len() < MAX_PENDING {
            warn!("GPU {} has failed: {}", fault.gpu, fault.cause);
            let id = getrandom::u64().unwrap_or_else(|_| super::now().0.cast_unsigned());
            self.stored.pending.push(GpuFault { id, ..fault }.to_wire());
        }
    }
}
