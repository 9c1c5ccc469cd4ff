//! Finds AMD's GPUs in the topology that their compute driver, KFD, shows in sysfs.

use std::fs;
use std::path::Path;

use anyhow::Context;
use sluice_config::{GpuEnvironment, Links};
use sluice_model::index_set::IndexSet;

use super::{Device, Found, Source, numbered_files};
use crate::host::number_after;

/// The `type` of an I/O link that joins two GPUs.
const XGMI: u64 = 11;
pub const ENVIRONMENT: GpuEnvironment =
    GpuEnvironment { nvidia: false, amd: true, intel: false, opencl: false, uuid: false };

/// In KFD's order, which is ROCm's.
pub fn discover(driver_root: &Path) -> anyhow::Result<Found> {
    let folder = driver_root.join("sys/class/kfd/kfd/topology/nodes");
    let entries = fs::read_dir(&folder)
        .with_context(|| format!("cannot read {}; is amdgpu loaded?", folder.display()))?;
    let mut numbers: Vec<u64> =
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    // A GPU that this process may not open has no readable properties, and ROCm does not count it.
    let properties =
        |number: u64| fs::read_to_string(folder.join(format!("{number}/properties"))).unwrap_or_default();
    numbers.retain(|number| number_after(&properties(*number), "simd_count ") > Some(0));

    let mut found = Found { source: Source::Amd, ..Found::default() };
    for (own_number, &number) in numbers.iter().enumerate() {
        let to_each = xgmi_links(&folder.join(format!("{number}/io_links")), &numbers);
        match device(&properties(number), driver_root) {
            Ok(device) => found.devices.push(Device { links: Some(Links { own_number, to_each }), ..device }),
            Err(error) => found.warnings.push(format!("the GPU of KFD node {number} is unusable: {error:#}")),
        }
    }
    found.guarded = numbered_files(&driver_root.join("dev/dri"), "renderD").collect();
    Ok(found)
}

fn device(properties: &str, driver_root: &Path) -> anyhow::Result<Device> {
    let minor = number_after(properties, "drm_render_minor ").context("it has no drm_render_minor")?;
    let render = driver_root.join(format!("dev/dri/renderD{minor}"));
    anyhow::ensure!(render.exists(), "{} does not exist", render.display());
    let sysfs = driver_root.join(format!("sys/class/drm/renderD{minor}/device"));
    let text = |name: &str| {
        Some(fs::read_to_string(sysfs.join(name)).ok()?.trim().to_lowercase()).filter(|text| !text.is_empty())
    };
    let target = number_after(properties, "gfx_target_version ")
        .map(|version| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100));
    // The card's own file gives the same access as the render node.
    let cards = numbered_files(&sysfs.join("drm"), "card")
        .filter_map(|card| Some(driver_root.join("dev/dri").join(card.file_name()?)));
    // Partitions of one MI300 share their `unique_id`, and a boot may deal out the minor numbers anew.
    let place = number_after(properties, "location_id ").unwrap_or(minor);
    let id = number_after(properties, "unique_id ").filter(|id| *id != 0);
    Ok(Device {
        model: text("product_name").map(|name| name.replace(' ', "_")).or(target),
        uuid: id.map(|id| format!("AMD-{id:016x}-{place:x}")),
        files: [render].into_iter().chain(cards.filter(|card| card.exists())).collect(),
        near_cpus: text("local_cpulist").and_then(|list| list.parse::<IndexSet>().ok()).unwrap_or_default(),
        sysfs: Some(sysfs),
        ..Device::default()
    })
}

fn xgmi_links(folder: &Path, gpus: &[u64]) -> Vec<u32> {
    let links = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = links.filter_map(|link| fs::read_to_string(link.path().join("properties")).ok());
    let ends: Vec<_> = links
        .filter(|text| number_after(text, "type ") == Some(XGMI))
        .filter_map(|text| number_after(&text, "node_to "))
        .collect();
    gpus.iter().map(|gpu| ends.iter().filter(|end| *end == gpu).count() as u32).collect()
}
