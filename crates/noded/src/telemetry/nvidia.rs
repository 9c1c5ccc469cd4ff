//! Samples NVIDIA's GPUs and MIG instances through NVML.

use std::time::Instant;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{EventSet, Nvml};
use nvml_wrapper_sys::bindings as sys;
use sluice_model::agent::Grant;
use sluice_model::profile::{GpuSample, Metric};
use tracing::warn;

use super::driver::{Driver, Vitals, Xid};
use crate::gpu::Device;

const MIB: f64 = (1 << 20) as f64;
/// The finer counters of Hopper and later. Those that name one metric are added up.
const COUNTERS: [(GpmMetricId, Metric, f64); 8] = [
    (GpmMetricId::GraphicsUtil, Metric::Busy, 1.0),
    (GpmMetricId::SmUtil, Metric::SmActive, 1.0),
    (GpmMetricId::AnyTensorUtil, Metric::TensorActive, 1.0),
    (GpmMetricId::DramBwUtil, Metric::MemoryBusy, 1.0),
    (GpmMetricId::PcieTxPerSec, Metric::Pcie, MIB),
    (GpmMetricId::PcieRxPerSec, Metric::Pcie, MIB),
    (GpmMetricId::NvlinkTotalRxPerSec, Metric::NvLink, MIB),
    (GpmMetricId::NvlinkTotalTxPerSec, Metric::NvLink, MIB),
];

struct Watched<'a> {
    device: &'a Device,
    card: Result<nvml_wrapper::Device<'a>, NvmlError>,
    /// The instance's, or else the card's again.
    own: Option<nvml_wrapper::Device<'a>>,
    has_counters: bool,
    counters: Option<GpmSample<'a>>,
    millijoules: Option<(Instant, u64)>,
}

pub struct Nvidia<'a> {
    nvml: &'a Nvml,
    all: Vec<Watched<'a>>,
    events: Option<EventSet<'a>>,
}

impl<'a> Nvidia<'a> {
    pub fn open(nvml: &'a Nvml, devices: &'a [Device]) -> Self {
        let watched = |device: &'a Device| {
            let card = nvml.device_by_uuid(device.card_uuid().unwrap_or_default());
            let own = device
                .uuid
                .as_ref()
                .filter(|_| !device.is_absent)
                .and_then(|uuid| nvml.device_by_uuid(uuid.as_str()).ok());
            let has_counters = card.as_ref().is_ok_and(|card| card.gpm_support().unwrap_or(false));
            Watched { device, card, own, has_counters, counters: None, millijoules: None }
        };
        let events = nvml.create_event_set().inspect_err(|error| warn!("XIDs are not watched: {error}")).ok();
        let driver = Self { nvml, all: devices.iter().map(watched).collect(), events };
        for (at, watched) in driver.all.iter().enumerate() {
            let is_first = devices[..at].iter().all(|other| other.card_uuid() != watched.device.card_uuid());
            if let Some(Err(error)) =
                watched.card.as_ref().ok().filter(|_| is_first).map(|card| driver.register(card))
            {
                warn!("the XIDs of GPU {at} are not watched: {error}");
            }
        }
        driver
    }

    /// nvml-wrapper's own call frees the set, with every other GPU in it, if one GPU refuses.
    fn register(&self, card: &nvml_wrapper::Device<'_>) -> Result<(), NvmlError> {
        let Some(events) = &self.events else { return Ok(()) };
        let register = nvml_sym(self.nvml.lib().nvmlDeviceRegisterEvents.as_ref())?;
        // SAFETY: both handles are this library's and alive.
        nvml_try(unsafe { register(card.handle(), EventTypes::CRITICAL_XID_ERROR.bits(), events.handle()) })
    }

    /// Means since the last call.
    fn counters(&mut self, position: usize, is_wanted: bool) -> Vec<(Metric, f64)> {
        let watched = &mut self.all[position];
        let card = watched.card.as_ref().ok().filter(|_| watched.has_counters && is_wanted);
        let fresh = card.and_then(|card| match watched.device.gpu_instance {
            Some(instance) => card.gpm_mig_sample(instance).ok(),
            None => card.gpm_sample().ok(),
        });
        let before = std::mem::replace(&mut watched.counters, fresh);
        let Some((before, now)) = before.as_ref().zip(watched.counters.as_ref()) else { return Vec::new() };
        let results =
            gpm_metrics_get(self.nvml, before, now, &COUNTERS.map(|(id, ..)| id)).unwrap_or_default();
        let mut values: Vec<(Metric, f64)> = Vec::new();
        for ((_, metric, unit), result) in COUNTERS.into_iter().zip(results) {
            match (result.ok().filter(|result| result.value.is_finite()), values.last_mut()) {
                (Some(result), Some((last, sum))) if *last == metric => *sum += result.value * unit,
                (Some(result), _) => values.push((metric, result.value * unit)),
                (None, _) => {}
            }
        }
        values
    }
}

impl Watched<'_> {
    /// The mean since the last call if the GPU counts its energy, which makes a job's sum exact.
    fn watts(&mut self) -> Option<f64> {
        let own = self.own.as_ref()?;
        let counted = own.total_energy_consumption().ok().map(|count| (Instant::now(), count));
        let mean =
            std::mem::replace(&mut self.millijoules, counted).zip(counted).and_then(|(before, now)| {
                Some(now.1.checked_sub(before.1)? as f64 / (now.0 - before.0).as_secs_f64())
            });
        mean.or_else(|| own.power_usage().ok().map(f64::from)).map(|milliwatts| milliwatts / 1000.0)
    }
}

impl Driver for Nvidia<'_> {
    fn sample(&mut self, position: usize, holder: Option<&Grant>) -> GpuSample {
        let is_instance = self.all[position].device.card.is_some();
        if self.all[position].own.is_none() {
            return GpuSample::default();
        }
        let mut values = self.counters(position, holder.is_some() || is_instance);
        let watched = &mut self.all[position];
        let memory = watched.own.as_ref().and_then(|own| own.memory_info().ok());
        // An instance has no rates and no power of its own.
        let rates =
            watched.own.as_ref().filter(|_| !is_instance).and_then(|own| own.utilization_rates().ok());
        let plain = [
            (Metric::Busy, rates.as_ref().map(|rates| rates.gpu.into())),
            (Metric::MemoryBusy, rates.map(|rates| rates.memory.into())),
            (Metric::GpuMemory, memory.as_ref().map(|memory| memory.used as f64)),
            (Metric::Power, if is_instance { None } else { watched.watts() }),
        ];
        // The counters are means over the whole interval, and the rates only of its last moment.
        for (metric, value) in plain {
            if values.iter().all(|(known, _)| *known != metric) {
                values.extend(value.map(|value| (metric, value)));
            }
        }
        GpuSample { values, memory_mb: memory.map(|memory| memory.total >> 20) }
    }

    fn vitals(&mut self, position: usize) -> Vitals {
        let card = match &self.all[position].card {
            Ok(card) => card,
            Err(error) => {
                return Vitals { is_lost: matches!(error, NvmlError::GpuLost), ..Vitals::default() };
            }
        };
        let errors = card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
        if matches!(errors, Err(NvmlError::GpuLost)) || matches!(card.memory_info(), Err(NvmlError::GpuLost))
        {
            return Vitals { is_lost: true, ..Vitals::default() };
        }
        // MIG mode may turn the links off.
        let is_whole = !card.mig_mode().is_ok_and(|mode| mode.current == sys::NVML_DEVICE_MIG_ENABLE);
        let mut vitals = Vitals { uncorrectable_errors: errors.ok(), ..Vitals::default() };
        for link in (0..sys::NVML_NVLINK_MAX_LINKS.min(u64::BITS)).filter(|_| is_whole) {
            match card.link_wrapper_for(link).is_active() {
                Ok(true) => vitals.links_up |= 1 << link,
                Ok(false) => vitals.links_down |= 1 << link,
                Err(_) => {}
            }
        }
        vitals
    }

    /// nvml-wrapper's own call drops the instance that an XID is of.
    fn next_xid(&mut self) -> Option<Xid> {
        let (events, wait) = (self.events.as_ref()?, self.nvml.lib().nvmlEventSetWait_v2.as_ref().ok()?);
        // SAFETY: the set is this library's and alive, and the call fills one structure of numbers and a handle.
        let event = unsafe {
            let mut event: sys::nvmlEventData_t = std::mem::zeroed();
            nvml_try(wait(events.handle(), &mut event, 0)).ok().map(|()| event)?
        };
        // SAFETY: the handles are only compared.
        let is_its =
            |own: &Watched<'_>| own.card.as_ref().is_ok_and(|card| unsafe { card.handle() } == event.device);
        Some(Xid {
            position: self.all.iter().position(is_its)?,
            gpu_instance: Some(event.gpuInstanceId).filter(|id| *id != u32::MAX),
            number: event.eventData.try_into().unwrap_or(u32::MAX),
        })
    }
}
