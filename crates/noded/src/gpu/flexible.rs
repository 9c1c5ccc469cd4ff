//! The list of a node that repartitions its GPUs: every whole GPU, and then every instance that each could have.
//!
//! The list is the same in every layout, so the positions that jobs hold never move.

use anyhow::ensure;
use sluice_model::gpu::profile_size;
use sluice_model::gres::MAX_GPUS_PER_NODE;
use sluice_model::index_set::IndexSet;

use super::{Device, Found, Inventory};

/// A GPU's memory is divided in this many parts, and a profile has one, two, four or all of them.
const MEMORY_PARTS: u64 = 8;

/// A physical GPU as it is now.
#[derive(Debug, Clone, Default)]
pub struct Card {
    pub whole: Device,
    /// `None` unless it is in MIG mode.
    pub instances: Option<Vec<Device>>,
}

/// How many instances of a profile a GPU holds. The driver may not say so until it is in MIG mode.
pub fn capacity(whole: &Device, profile: &str) -> u32 {
    let Some((slices, gigabytes)) = profile_size(profile) else { return 0 };
    let parts = (2 * MEMORY_PARTS * 1024 * u64::from(gigabytes) / whole.memory_mb.max(1)).div_ceil(2);
    // The profiles of other models have other sizes.
    let (named_mb, real_mb) = (1024 * u64::from(gigabytes), whole.memory_mb * parts / MEMORY_PARTS);
    if parts < slices.into() || named_mb.abs_diff(real_mb) > real_mb / 10 {
        return 0;
    }
    (whole.card_slices / slices.max(1)).min((MEMORY_PARTS / parts.max(1)) as u32)
}

impl Found {
    /// The devices of the cards as they are, or for a flexible node their whole GPUs.
    pub(super) fn list(&mut self, is_flexible: bool) {
        for Card { whole, instances } in &self.cards {
            self.ordinals_mislead |= instances.is_some() || is_flexible;
            match instances {
                _ if is_flexible => self.devices.push(Device {
                    is_flexible: whole.card_slices > 0,
                    is_absent: instances.is_some(),
                    ..whole.clone()
                }),
                Some(instances) => self.devices.extend_from_slice(instances),
                None => self.devices.push(whole.clone()),
            }
        }
    }
}

impl Inventory {
    pub(super) fn add_instances(&mut self, profiles: &[String], cores: &[IndexSet]) -> anyhow::Result<()> {
        for (at, gpu) in self.offered.clone().into_iter().filter(|(_, gpu)| gpu.is_flexible) {
            let whole = self.found.devices[at].clone();
            let made = self.found.cards[at].instances.clone().unwrap_or_default();
            for profile in profiles {
                let mut made = made.iter().filter(|instance| instance.profile.as_ref() == Some(profile));
                for _ in 0..capacity(&whole, profile) {
                    let (uuid, gpu_instance, files) = made
                        .next()
                        .map(|own| (own.uuid.clone(), own.gpu_instance, own.files.clone()))
                        .unwrap_or_default();
                    let device = Device {
                        is_absent: uuid.is_none(),
                        card: whole.uuid.clone(),
                        profile: Some(profile.clone()),
                        links: None,
                        uuid,
                        gpu_instance,
                        files,
                        ..whole.clone()
                    };
                    let mut described = device.describe(Some(profile.clone()), cores);
                    described
                        .instance
                        .iter_mut()
                        .for_each(|instance| instance.card_kind.clone_from(&gpu.kind));
                    self.offered.push((self.found.devices.len(), described));
                    self.found.devices.push(device);
                }
            }
        }
        let is_offered =
            |profile: &&String| self.offered.iter().any(|(_, gpu)| gpu.kind.as_ref() == Some(profile));
        for profile in profiles.iter().filter(|profile| !is_offered(profile)) {
            tracing::warn!("mig.profiles: this node's GPUs have no profile {profile}");
        }
        let count = self.offered.len();
        ensure!(
            count <= MAX_GPUS_PER_NODE,
            "mig.profiles makes {count} GPUs and instances, and a node may have {MAX_GPUS_PER_NODE}: name fewer profiles"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The counts are those of NVIDIA's MIG guide.
    #[test]
    fn a_gpu_holds_as_many_instances_as_its_slices_and_its_memory_allow() {
        let counts = |memory_mb, card_slices, profiles: &str| -> Vec<u32> {
            let whole = Device { memory_mb, card_slices, ..Device::default() };
            profiles.split(' ').map(|profile| capacity(&whole, profile)).collect()
        };
        assert_eq!(counts(81_559, 7, "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb"), [7, 4, 3, 2, 1, 1]);
        assert_eq!(counts(143_771, 7, "1g.18gb 1g.35gb 2g.35gb 3g.71gb 7g.141gb"), [7, 4, 3, 2, 1]);
        assert_eq!(counts(81_559, 7, "1g.5gb 3g.20gb 7g.40gb 1g.12gb"), [0; 4]);
        assert_eq!(counts(24_576, 4, "1g.6gb 2g.12gb 4g.24gb 7g.80gb"), [4, 2, 1, 0]);
    }
}
