//! The H100s of `gpu.pretend`, which do not exist. Each one's MIG layout is a file in the spool.

use std::fs;
use std::path::{Path, PathBuf};

use super::flexible::{Card, capacity};
use super::{Device, Found, Source};

const MEMORY_MB: u64 = 81_559;

fn layout_file(spool: &Path, uuid: &str) -> PathBuf {
    spool.join(format!("{uuid}.layout"))
}

pub fn discover(node: &str, count: usize, spool: &Path) -> Found {
    let card = |number| {
        let uuid = format!("GPU-pretend-{node}-{number}");
        let profile =
            fs::read_to_string(layout_file(spool, &uuid)).ok().filter(|profile| !profile.is_empty());
        let whole = Device { uuid: Some(uuid), memory_mb: MEMORY_MB, card_slices: 7, ..Device::default() };
        let instance = |profile: &String, at| Device {
            uuid: Some(format!("MIG-pretend-{node}-{number}-{profile}-{at}")),
            card: whole.uuid.clone(),
            profile: Some(profile.clone()),
            ..whole.clone()
        };
        let instances =
            profile.map(|profile| (0..capacity(&whole, &profile)).map(|at| instance(&profile, at)).collect());
        Card { whole, instances }
    };
    Found { source: Source::Pretend, cards: (0..count).map(card).collect(), ..Found::default() }
}

pub fn repartition(spool: &Path, uuid: &str, profile: Option<&str>) -> anyhow::Result<()> {
    Ok(fs::write(layout_file(spool, uuid), profile.unwrap_or_default())?)
}
