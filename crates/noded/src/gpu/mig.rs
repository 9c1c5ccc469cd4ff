//! Changes a GPU's MIG layout through NVML. nvml-wrapper has none of these calls.

use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings as sys;

/// More than a GPU has of one profile.
const MOST_INSTANCES: usize = 16;

/// Calls a function of the library, or fails if it has none by that name.
macro_rules! call {
    ($nvml:expr, $name:ident($($argument:expr),*)) => {
        nvml_sym($nvml.lib().$name.as_ref()).and_then(|function| {
            // SAFETY: every handle is this library's and alive, and every pointer is to a value or an array
            // that is as large as the function writes.
            nvml_try(unsafe { function($($argument),*) })
        })
    };
}

struct Profile {
    name: String,
    id: u32,
    slices: u32,
}

/// Gives an idle GPU so many instances of a profile, or with none turns MIG mode off.
pub fn repartition(nvml: &Nvml, uuid: &str, layout: Option<(&str, u32)>) -> Result<()> {
    let gpu = nvml.device_by_uuid(uuid)?;
    let is_on = || Ok::<_, NvmlError>(gpu.mig_mode()?.current == sys::NVML_DEVICE_MIG_ENABLE);
    // SAFETY: the handle is used only while `gpu` lives.
    let handle = unsafe { gpu.handle() };
    if is_on()? {
        profiles(nvml, handle)
            .iter()
            .try_for_each(|profile| destroy_all(nvml, handle, profile))
            .context("cannot remove its instances")?;
    }
    // A change that has failed may be left pending, for the next reset.
    let is_pending_on = gpu.mig_mode()?.pending == sys::NVML_DEVICE_MIG_ENABLE;
    if is_on()? != layout.is_some() || is_pending_on != layout.is_some() {
        let activation = gpu.set_mig_mode(layout.is_some()).and_then(nvml_try);
        activation.context("cannot change its MIG mode; another program may have the GPU open")?;
        ensure!(is_on()? == layout.is_some(), "its new MIG mode needs a reset of the GPU");
    }
    let Some((name, count)) = layout else { return Ok(()) };
    let offered = profiles(nvml, handle);
    let names = || offered.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(", ");
    let profile = offered.iter().find(|profile| profile.name == name);
    let profile = profile.with_context(|| format!("it has no profile {name}, only {}", names()))?;
    (0..count)
        .try_for_each(|_| create(nvml, handle, profile))
        .with_context(|| format!("cannot make {count} of {name}"))
}

fn profiles(nvml: &Nvml, gpu: sys::nvmlDevice_t) -> Vec<Profile> {
    let profile = |number| {
        // SAFETY: the structure is all numbers.
        let mut info: sys::nvmlGpuInstanceProfileInfo_v2_t = unsafe { std::mem::zeroed() };
        info.version = size_of_val(&info) as u32 | 2 << 24;
        call!(nvml, nvmlDeviceGetGpuInstanceProfileInfoV(gpu, number, &mut info)).ok()?;
        let name: Vec<_> =
            info.name.iter().map(|letter| letter.to_ne_bytes()[0]).take_while(|byte| *byte != 0).collect();
        let name = String::from_utf8_lossy(&name).trim_start_matches("MIG ").into();
        Some(Profile { name, id: info.id, slices: info.sliceCount })
    };
    (0..sys::NVML_GPU_INSTANCE_PROFILE_COUNT).filter_map(profile).collect()
}

fn compute_profiles(
    nvml: &Nvml,
    instance: sys::nvmlGpuInstance_t,
) -> Vec<sys::nvmlComputeInstanceProfileInfo_t> {
    let profile = |number| {
        // SAFETY: the structure is all numbers.
        let mut info = unsafe { std::mem::zeroed() };
        let engines = sys::NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED;
        call!(nvml, nvmlGpuInstanceGetComputeInstanceProfileInfo(instance, number, engines, &mut info))
            .ok()
            .map(|()| info)
    };
    (0..sys::NVML_COMPUTE_INSTANCE_PROFILE_COUNT).filter_map(profile).collect()
}

fn destroy_all(nvml: &Nvml, gpu: sys::nvmlDevice_t, profile: &Profile) -> Result<(), NvmlError> {
    let (mut instances, mut count) = ([null_mut(); MOST_INSTANCES], 0);
    call!(nvml, nvmlDeviceGetGpuInstances(gpu, profile.id, instances.as_mut_ptr(), &mut count))?;
    for instance in instances.into_iter().take(count as usize) {
        for compute in compute_profiles(nvml, instance) {
            let (mut parts, mut count) = ([null_mut(); MOST_INSTANCES], 0);
            call!(
                nvml,
                nvmlGpuInstanceGetComputeInstances(instance, compute.id, parts.as_mut_ptr(), &mut count)
            )?;
            parts
                .into_iter()
                .take(count as usize)
                .try_for_each(|part| call!(nvml, nvmlComputeInstanceDestroy(part)))?;
        }
        call!(nvml, nvmlGpuInstanceDestroy(instance))?;
    }
    Ok(())
}

/// With one compute instance that has all of it.
fn create(nvml: &Nvml, gpu: sys::nvmlDevice_t, profile: &Profile) -> Result<()> {
    let (mut instance, mut part) = (null_mut(), null_mut());
    call!(nvml, nvmlDeviceCreateGpuInstance(gpu, profile.id, &mut instance))?;
    let whole =
        compute_profiles(nvml, instance).into_iter().filter(|compute| compute.sliceCount == profile.slices);
    let whole = whole
        .max_by_key(|compute| compute.multiprocessorCount)
        .context("no compute profile fills an instance")?;
    Ok(call!(nvml, nvmlGpuInstanceCreateComputeInstance(instance, whole.id, &mut part))?)
}
