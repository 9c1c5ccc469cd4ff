//! Finds GPUs and MIG instances through NVML.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::NVML_DEVICE_MIG_ENABLE;
use sluice_config::Links;
use sluice_model::index_set::IndexSet;
use sluice_model::node::MAX_CPUS_PER_NODE;

use super::flexible::Card;
use super::{Device, Found, Source, nvidia_files, nvlink};

/// Time enough to wake every GPU, and well within the default `SlurmdTimeout`.
const ANSWER_LIMIT: Duration = Duration::from_secs(90);

/// With the devices as they are.
pub fn discover(library: Option<&Path>, driver_root: &Path) -> anyhow::Result<Found> {
    let mut found = cards(library, driver_root)?;
    found.list(false);
    Ok(found)
}

/// In NVML's order, which is that of the PCI bus. A failed GPU can hang the driver, and its caller.
pub fn cards(library: Option<&Path>, driver_root: &Path) -> anyhow::Result<Found> {
    let (library, driver_root) = (library.map(Path::to_owned), driver_root.to_owned());
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(ask(library.as_deref(), &driver_root))))?;
    answer.recv_timeout(ANSWER_LIMIT).ok().context("NVML does not answer")?
}

pub fn load(library: Option<&Path>) -> anyhow::Result<Nvml> {
    let mut builder = Nvml::builder();
    if let Some(library) = library {
        builder.lib_path(library.as_os_str());
    }
    builder.init().map_err(|error| anyhow::anyhow!("cannot load NVML: {error}"))
}

fn ask(library: Option<&Path>, driver_root: &Path) -> anyhow::Result<Found> {
    let nvml = load(library)?;
    let mut found = Found { source: Source::Nvml, ..Found::default() };
    let count = nvml.device_count().context("NVML cannot count the GPUs")?;
    for (index, to_each) in (0..).zip(nvlink::between_all(&nvml, count)) {
        match card_at(&nvml, index, Links { own_number: index as usize, to_each }, driver_root) {
            Ok(card) => found.cards.push(card),
            Err(error) => {
                found.warnings.push(format!("GPU {index} is unusable: {error:#}"));
                found.ordinals_mislead = true;
            }
        }
    }
    // CUDA numbers the fastest first, and keeps the order of the bus only among equals.
    found.ordinals_mislead |= found.cards.windows(2).any(|pair| pair[0].whole.model != pair[1].whole.model);
    found.guarded = nvidia_files(&driver_root.join("dev"));
    Ok(found)
}

fn card_at(nvml: &Nvml, index: u32, links: Links, driver_root: &Path) -> anyhow::Result<Card> {
    let gpu = nvml.device_by_index(index)?;
    let minor = gpu.minor_number()?;
    let whole = Device {
        model: Some(gpu.name()?.trim().to_lowercase().replace(' ', "_")),
        uuid: Some(gpu.uuid()?),
        files: vec![existing(driver_root.join(format!("dev/nvidia{minor}")))?],
        near_cpus: near_cpus(&gpu),
        links: Some(links),
        card_slices: gpu.mig_device_count().unwrap_or(0),
        memory_mb: gpu.memory_info().map_or(0, |memory| memory.total >> 20),
        ..Device::default()
    };
    match gpu.mig_mode() {
        Ok(mode) if mode.current == NVML_DEVICE_MIG_ENABLE => {}
        Ok(_) | Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_)) => {
            return Ok(Card { whole, instances: None });
        }
        Err(error) => return Err(error.into()),
    }
    let mut instances = Vec::new();
    for slot in 0..gpu.mig_device_count()? {
        match gpu.mig_device_by_index(slot) {
            Err(NvmlError::NotFound) => {}
            handle => instances.push(instance(nvml, &handle?, &whole, minor, driver_root)?),
        }
    }
    Ok(Card { whole, instances: Some(instances) })
}

fn instance(
    nvml: &Nvml,
    handle: &nvml_wrapper::Device<'_>,
    parent: &Device,
    minor: u32,
    driver_root: &Path,
) -> anyhow::Result<Device> {
    let (mut gi, mut ci) = (0, 0);
    let get_gi = nvml_sym(nvml.lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let get_ci = nvml_sym(nvml.lib().nvmlDeviceGetComputeInstanceId.as_ref())?;
    // SAFETY: the handle is this library's and alive, and each call writes one integer.
    unsafe {
        nvml_try(get_gi(handle.handle(), &mut gi))?;
        nvml_try(get_ci(handle.handle(), &mut ci))?;
    }
    let table = driver_root.join("proc/driver/nvidia-caps/mig-minors");
    let minors = fs::read_to_string(&table).with_context(|| format!("cannot read {}", table.display()))?;
    let mut files = parent.files.clone();
    for capability in [format!("gpu{minor}/gi{gi}/access "), format!("gpu{minor}/gi{gi}/ci{ci}/access ")] {
        let number = crate::host::number_after(&minors, &capability);
        let number = number.with_context(|| format!("{} has no {}", table.display(), capability.trim()))?;
        files.push(capability_file(driver_root, number)?);
    }
    let profile = match handle.name()?.rsplit_once("MIG ") {
        Some((_, profile)) => profile.trim().to_owned(),
        None => {
            let size = handle.attributes()?;
            format!("{}g.{}gb", size.gpu_instance_slice_count, size.memory_size_mb.div_ceil(1024))
        }
    };
    let (uuid, card) = (Some(handle.uuid()?), parent.uuid.clone());
    Ok(Device {
        profile: Some(profile),
        uuid,
        card,
        gpu_instance: Some(gi),
        files,
        links: None,
        ..parent.clone()
    })
}

/// The driver makes none for a new instance, so it is made here unless a tool of NVIDIA's has.
fn capability_file(driver_root: &Path, minor: u64) -> anyhow::Result<PathBuf> {
    let path = driver_root.join(format!("dev/nvidia-caps/nvidia-cap{minor}"));
    if !path.exists() {
        let majors = fs::read_to_string(driver_root.join("proc/devices")).unwrap_or_default();
        let major = majors.lines().find_map(|line| line.strip_suffix(" nvidia-caps")?.trim().parse().ok());
        if let Some(major) = major {
            let made = fs::create_dir_all(driver_root.join("dev/nvidia-caps")).and_then(|()| {
                Ok(mknod(&path, SFlag::S_IFCHR, Mode::from_bits_truncate(0o444), makedev(major, minor))?)
            });
            made.with_context(|| format!("cannot make {}", path.display()))?;
        }
    }
    existing(path)
}

fn existing(path: PathBuf) -> anyhow::Result<PathBuf> {
    ensure!(path.exists(), "{} does not exist", path.display());
    Ok(path)
}

fn near_cpus(gpu: &nvml_wrapper::Device<'_>) -> IndexSet {
    let bits = libc::c_ulong::BITS;
    let mask = gpu.cpu_affinity((MAX_CPUS_PER_NODE / bits) as usize).unwrap_or_default();
    (0..mask.len() as u32 * bits).filter(|cpu| mask[(cpu / bits) as usize] >> (cpu % bits) & 1 == 1).collect()
}
