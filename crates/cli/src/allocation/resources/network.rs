//! The options that say how close together a job's nodes must be.

use anyhow::{Result, ensure};
use sluice_model::resources::Resources;
use sluice_model::time::parse_seconds;
use sluice_model::topology::Switches;

use crate::input;
use crate::options::{Options, Origin};

pub fn read(options: &Options, resources: &mut Resources) -> Result<()> {
    if let Some(given) = options.last("switches") {
        let (count, mut wait) = given.read(switches)?;
        if let Origin::Environment(name) = &given.origin
            && let Ok(time) = std::env::var(name.replace("REQ_SWITCH", "WAIT4SWITCH"))
        {
            wait = wait.or(Some(wait_seconds(&time)?));
        }
        resources.switches =
            Some(Switches { wait_seconds: wait.unwrap_or(u32::MAX), ..Switches::at_most(count) });
    }
    resources.segment_size = options.parse::<u32>("segment")?.filter(|size| *size > 0);
    resources.spread_segments = options.has("spread-segments");
    resources.consolidate_segments = options.has("consolidate-segments");
    let fixed_nodes = resources.min_nodes.filter(|_| resources.min_nodes == resources.max_nodes);
    if let Some((size, nodes)) = resources.segment_size.zip(fixed_nodes) {
        ensure!(
            nodes <= size || nodes.is_multiple_of(size),
            "--segment={size} does not fit the job size ({nodes}): node count must be evenly divisible by segment size"
        );
    }
    Ok(())
}

/// `COUNT[@TIME]`, with the time in seconds.
pub fn switches(text: &str) -> Result<(u32, Option<u32>)> {
    let (count, wait) = text.split_once('@').map_or((text, None), |(count, wait)| (count, Some(wait)));
    Ok((input::count(count)?, wait.map(wait_seconds).transpose()?))
}

fn wait_seconds(time: &str) -> Result<u32> {
    Ok(parse_seconds(time)?.try_into().unwrap_or(u32::MAX))
}
