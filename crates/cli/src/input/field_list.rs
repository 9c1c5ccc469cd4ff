//! How sacct and sstat read their lists of fields.

use anyhow::{Result, anyhow};

use crate::format::Align;

/// Splits `NAME`, `NAME%WIDTH` or `NAME%-WIDTH`.
pub fn name_and_shape(item: &str) -> Result<(&str, Option<(usize, Align)>)> {
    let Some((name, width)) = item.split_once('%') else { return Ok((item, None)) };
    let (digits, align) =
        width.strip_prefix('-').map_or((width, Align::Right), |digits| (digits, Align::Left));
    let invalid = |_| anyhow!("Invalid field requested: \"{item}\": expected a width after %");
    Ok((name, Some((digits.parse().map_err(invalid)?, align))))
}

/// Whether `typed` is the start of `full`, in any case.
pub fn abbreviates(typed: &str, full: &str) -> bool {
    !typed.is_empty() && full.get(..typed.len()).is_some_and(|start| start.eq_ignore_ascii_case(typed))
}

/// What `--helpformat` prints.
pub fn name_grid<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let cells = Vec::from_iter(names.map(|name| format!("{name:19}")));
    cells.chunks(4).map(|line| line.join(" ") + "\n").collect()
}
