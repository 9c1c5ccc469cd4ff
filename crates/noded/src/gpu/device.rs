//! One GPU or MIG instance, and the names that it goes by.

use std::path::PathBuf;

use sluice_config::{GpuEnvironment, GpuLine, Links};
use sluice_model::index_set::IndexSet;
use sluice_model::node::{Gpu, MigInstance};

/// What precedes the model in the drivers' names.
const BRANDS: [&str; 7] = ["nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Device {
    /// gres.conf's `Type`.
    pub kind: Option<String>,
    /// NVML's name as Slurm spells it: `nvidia_h100_80gb_hbm3`.
    pub model: Option<String>,
    /// A MIG instance's: `3g.40gb`.
    pub profile: Option<String>,
    pub uuid: Option<String>,
    pub files: Vec<PathBuf>,
    /// From NVML, by the kernel's numbers.
    pub near_cpus: IndexSet,
    /// From gres.conf, numbered as in a job's share. These win.
    pub near_cores: IndexSet,
    /// `None` for a MIG instance, which reaches no other.
    pub links: Option<Links>,
    pub flags: Option<GpuEnvironment>,
    /// These two for a MIG instance: the UUID of its physical GPU, and its number there.
    pub card: Option<String>,
    pub gpu_instance: Option<u32>,
    /// Of the physical GPU; 0 where that is unknown, or it has no MIG.
    pub card_slices: u32,
    pub memory_mb: u64,
    /// An AMD GPU's folder.
    pub sysfs: Option<PathBuf>,
    /// As in [`Gpu`].
    pub is_flexible: bool,
    pub is_absent: bool,
}

impl Device {
    pub fn amended(self, line: &GpuLine) -> Self {
        let links = line.links.clone().or(self.links);
        Self {
            links,
            kind: line.kind.clone(),
            near_cores: line.cores.clone(),
            flags: line.environment,
            ..self
        }
    }

    pub fn card_uuid(&self) -> Option<&str> {
        self.card.as_deref().or(self.uuid.as_deref())
    }

    /// The type it has where slurm.conf gives none: gres.conf's, or else `h100` or `3g.40gb`.
    pub fn own_kind(&self) -> Option<String> {
        self.kind.clone().or_else(|| self.profile.clone()).or_else(|| self.model.as_deref().map(short_model))
    }

    /// How well a configured type fits, if at all. Any part of NVML's name does, as in Slurm; one
    /// that reaches further into it is better, so that a MIG profile beats its GPU's model.
    pub fn likeness(&self, configured: &str) -> Option<(usize, usize)> {
        if let Some(kind) = &self.kind {
            return kind.eq_ignore_ascii_case(configured).then_some((0, 0));
        }
        let name =
            [self.model.as_deref()?].into_iter().chain(self.profile.as_deref()).collect::<Vec<_>>().join("_");
        let start = name.rfind(&configured.to_lowercase())?;
        Some((start + configured.len(), configured.len()))
    }

    /// Without `Flags`, every vendor's variable is set unless a driver has told the vendor.
    pub fn environment(&self) -> GpuEnvironment {
        let unknown = self.model.is_none();
        let default =
            GpuEnvironment { nvidia: true, amd: unknown, intel: unknown, opencl: unknown, uuid: false };
        self.flags.unwrap_or(if self.sysfs.is_some() { super::amd::ENVIRONMENT } else { default })
    }

    pub fn links_to(&self, other: &Self) -> Option<u32> {
        self.links.as_ref()?.to_each.get(other.links.as_ref()?.own_number).copied()
    }

    /// `cores` has the CPUs of each configured core.
    pub fn describe(&self, kind: Option<String>, cores: &[IndexSet]) -> Gpu {
        let is_near = |core: &u32| match self.near_cores.is_empty() {
            true => !cores[*core as usize].intersection(&self.near_cpus).is_empty(),
            false => self.near_cores.contains(*core),
        };
        let near: IndexSet = (0..cores.len() as u32).filter(is_near).collect();
        let cores = if near.len() as usize == cores.len() { IndexSet::default() } else { near };
        let instance = self.card.clone().zip(self.profile.as_ref()).map(|(card, profile)| {
            // `3g.40gb`, or `1c.3g.40gb` for a third of that.
            let slices = profile.split(['c', 'g']).next().and_then(|number| number.parse().ok()).unwrap_or(1);
            let card_kind = self.model.as_deref().map(short_model);
            MigInstance { card, card_kind, slices, card_slices: self.card_slices }.into()
        });
        let (is_flexible, is_absent) = (self.is_flexible, self.is_absent);
        Gpu { kind, uuid: self.uuid.clone(), cores, instance, is_flexible, is_absent, ..Gpu::default() }
    }
}

/// The words from after the brand to the first with a digit.
fn short_model(model: &str) -> String {
    let words: Vec<_> = model.split('_').skip_while(|word| BRANDS.contains(word)).collect();
    match words.iter().position(|word| word.contains(|c: char| c.is_ascii_digit())) {
        Some(last) => words[..=last].join("_").split('-').next().unwrap_or(model).into(),
        None => model.into(),
    }
}
