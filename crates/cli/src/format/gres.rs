//! The generic resources that a job holds.

use sluice_model::allocation::NodeShare;
use sluice_model::index_set::IndexSet;

use super::joined;

/// `gpu:h100:2(IDX:0-1)`
pub fn of_share(share: &NodeShare) -> String {
    let mut indexes = share.gpus.iter();
    joined(share.gres.iter().map(|gres| {
        let own: IndexSet = indexes.by_ref().take(gres.count as usize).collect();
        format!("{gres}(IDX:{own})")
    }))
}
