//! A node's `Gres=`.

use sluice_model::gres::{
    GPU, Gres, GresRule, MAX_GPU_KINDS_PER_NODE, MAX_GPUS_PER_NODE, MAX_OTHER_GRES_PER_NODE, MPS, SHARD,
    is_shared,
};

use crate::fields::Fields;
use crate::values::{self, Parsed};

const NO_CONSUME: &str = "no_consume";

/// One item for each name and type, and a rule for each name that is not used up.
pub(super) fn read(text: &str, fields: &Fields) -> Parsed<(Vec<Gres>, Vec<GresRule>)> {
    // `slurmd -C` and scontrol print the sockets after a count, `gpu:8(S:0,1)`, and admins paste that.
    let list: String = text.split(['(', ')']).step_by(2).collect();
    let (mut items, mut rules) = (Vec::new(), Vec::<GresRule>::new());
    for item in values::items(&list) {
        let (marks, parts): (Vec<_>, Vec<_>) =
            item.split(':').partition(|part| part.eq_ignore_ascii_case(NO_CONSUME));
        let mut gres: Gres = values::parsed(&parts.join(":"))?;
        gres.name = values::gres_name(&gres.name)?;
        gres.kind.as_deref().map(values::name).transpose()?;
        if !marks.is_empty() && (gres.name == GPU || is_shared(&gres.name)) {
            fields.warn(
                "Gres",
                format!("{NO_CONSUME} is not supported for {}: to share GPUs, add shards", gres.name),
            );
        } else if !marks.is_empty() && rules.iter().all(|rule| rule.name != gres.name) {
            rules.push(GresRule { name: gres.name.clone(), no_consume: true, ..GresRule::default() });
        }
        items.extend(Some(gres).filter(|gres| gres.count > 0));
    }
    let all = Gres::sum(&items);
    let (gpus, others): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|gres| gres.name == GPU);
    check_gpu_limits(&gpus)?;
    check_others(&others, !gpus.is_empty())?;
    Ok((all, rules))
}

pub(crate) fn check_gpu_limits(gpus: &[Gres]) -> Parsed<()> {
    if gpus.iter().map(|gres| u128::from(gres.count)).sum::<u128>() > MAX_GPUS_PER_NODE as u128 {
        return Err(format!("a node has at most {MAX_GPUS_PER_NODE} GPUs"));
    }
    if gpus.len() > MAX_GPU_KINDS_PER_NODE {
        return Err(format!("a node has at most {MAX_GPU_KINDS_PER_NODE} types of GPU"));
    }
    Ok(())
}

fn check_others(others: &[Gres], has_gpus: bool) -> Parsed<()> {
    let has = |name: &str| others.iter().any(|gres| gres.name == name);
    if others.len() > MAX_OTHER_GRES_PER_NODE {
        return Err(format!("a node has at most {MAX_OTHER_GRES_PER_NODE} resources beside GPUs"));
    }
    if has(SHARD) && has(MPS) {
        return Err("a node's GPUs are shared as shards or under MPS, not both".into());
    }
    match others.iter().find(|gres| is_shared(&gres.name) && (!has_gpus || gres.count > u32::MAX.into())) {
        Some(gres) if has_gpus => Err(format!("a node has at most {} of {}", u32::MAX, gres.name)),
        Some(gres) => Err(format!("{} divides GPUs, and the node has none", gres.name)),
        None => Ok(()),
    }
}
