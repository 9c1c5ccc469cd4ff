//! `PMI_process_mapping`, which tells the ranks which of them share a node.

use super::wire::MAX_VALUE_BYTES;

/// `None` if it does not fit in a value. MPICH then compares host names.
pub fn describe(node_of: &[u32]) -> Option<String> {
    let fitting = |nodes: &[u32]| Some(vector(nodes)).filter(|text| text.len() < MAX_VALUE_BYTES);
    // A reader starts again from the beginning when the vector covers too few ranks.
    fitting(node_of).or_else(|| fitting(&node_of[..period(node_of)]))
}

/// Each triple is a first node, a number of nodes, and how many ranks in a row each of them has.
fn vector(node_of: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in node_of.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, nodes, ranks)) if *first + *nodes == run[0] && *ranks == run.len() => *nodes += 1,
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let triples: String =
        blocks.iter().map(|(first, nodes, ranks)| format!(",({first},{nodes},{ranks})")).collect();
    format!("(vector{triples})")
}

/// The length of the shortest beginning whose repetition gives the whole, by Knuth, Morris and Pratt.
fn period(items: &[u32]) -> usize {
    let mut border = vec![0; items.len()];
    for index in 1..items.len() {
        let mut length = border[index - 1];
        while length > 0 && items[index] != items[length] {
            length = border[length - 1];
        }
        border[index] = length + usize::from(items[index] == items[length]);
    }
    items.len() - border.last().unwrap_or(&0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_distribution_is_described() {
        assert_eq!(describe(&[0, 0, 1, 1]).unwrap(), "(vector,(0,2,2))");
        assert_eq!(describe(&[0, 0, 0, 1, 1]).unwrap(), "(vector,(0,1,3),(1,1,2))");
        assert_eq!(describe(&[0, 1, 0, 1, 0]).unwrap(), "(vector,(0,2,1),(0,2,1),(0,1,1))");
        assert_eq!(describe(&[1, 0, 0, 2]).unwrap(), "(vector,(1,1,1),(0,1,2),(2,1,1))");
    }

    #[test]
    fn a_long_one_is_cut_to_its_period_or_left_out() {
        let mut cyclic: Vec<u32> = (0..1001).map(|rank| rank % 4).collect();
        assert_eq!(describe(&cyclic).unwrap(), "(vector,(0,4,1))");
        cyclic.push(3);
        assert_eq!(describe(&cyclic), None);
    }
}
