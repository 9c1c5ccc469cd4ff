//! `--label`: the rank in front of each line of a task's output.

/// Appends `data` to `labelled`, with `rank` in front of each line, as wide as the highest of `tasks` ranks.
///
/// `mid_line` is whether the task's stream stopped within a line, before and after.
pub fn label(labelled: &mut Vec<u8>, data: &[u8], rank: u32, tasks: u32, mid_line: &mut bool) {
    let width = tasks.saturating_sub(1).max(1).ilog10() as usize + 1;
    let prefix = format!("{rank:>width$}: ");
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        if !*mid_line {
            labelled.extend_from_slice(prefix.as_bytes());
        }
        labelled.extend_from_slice(line);
        *mid_line = !line.ends_with(b"\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_comes_in_pieces_is_labelled_once() {
        let (mut labelled, mut mid_line) = (Vec::new(), false);
        for piece in ["one\ntw", "o\n", "three"] {
            label(&mut labelled, piece.as_bytes(), 3, 11, &mut mid_line);
        }
        assert_eq!(labelled, b" 3: one\n 3: two\n 3: three");
        assert!(mid_line);
    }
}
