//! Tables and the text of values, shared by the commands that print.

pub mod census;
pub mod chart;
pub mod gres;
pub mod html;
pub mod job;
mod layout;
pub mod listing;
mod names;
pub mod node;
pub mod partition;
pub mod record;
pub mod reservation;
pub mod samples;
pub mod sheet;
pub mod step;
mod table;
mod time;
pub mod units;
pub mod usage;
mod value;

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock};

pub use layout::{Field, Fields, Layout, SortKey, sorted};
pub use names::user_name;
pub use table::{Align, Column, Table, TableStyle};
pub use time::{date_line, now, timestamp};
pub use value::Value;

/// Standard output for a long listing. Flush it to learn of a failed write.
pub fn buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// The items with commas between them.
pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Appends text with `?` for each control character, so that one user's job name can neither drive
/// another's terminal nor forge a line of output.
pub fn push_printable(out: &mut String, text: &str) {
    if is_plain_ascii(text) {
        out.push_str(text);
    } else {
        out.extend(text.chars().map(|c| if c.is_control() { '?' } else { c }));
    }
}

fn is_plain_ascii(text: &str) -> bool {
    text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// A line for each row, in columns as wide as their widest cell.
pub fn aligned<const COLUMNS: usize>(rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let rows = Vec::from_iter(rows);
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
