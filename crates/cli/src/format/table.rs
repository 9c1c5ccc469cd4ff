//! The one table formatter. It writes each row as it comes and allocates nothing for a cell.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use super::push_printable;

/// Wider columns are narrowed to this, so that a mistyped width cannot exhaust memory.
const MAX_WIDTH: usize = 1 << 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Align {
    #[default]
    Left,
    Right,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Column {
    pub heading: String,
    /// In characters. Zero is as wide as each value.
    pub width: usize,
    pub align: Align,
    /// A value that is too long pushes the rest of its line aside, instead of being cut.
    pub overflows: bool,
    /// Copied after each cell.
    pub suffix: String,
}

impl Column {
    pub fn new(heading: impl Into<String>, width: usize, align: Align) -> Self {
        Self { heading: heading.into(), width, align, overflows: false, suffix: String::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableStyle {
    /// squeue and sinfo: values are padded or cut to their column, and each line starts with `prefix`.
    Plain { prefix: String },
    /// sacct: a space after each cell, dashes under the headings, and `+` at the end of a cut value.
    Ruled,
    /// sacct's parsable output: whole values, with the delimiter between them, or after each if `trailing`.
    Delimited { delimiter: String, trailing: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    Heading,
    Values,
}

pub struct Table<W> {
    out: W,
    style: TableStyle,
    columns: Vec<Column>,
    cell: String,
    line: String,
}

impl<W: Write> Table<W> {
    pub fn new(out: W, style: TableStyle, mut columns: Vec<Column>) -> Self {
        columns.iter_mut().for_each(|column| column.width = column.width.min(MAX_WIDTH));
        Self { out, style, columns, cell: String::new(), line: String::new() }
    }

    pub fn header(&mut self) -> io::Result<()> {
        let headings: Vec<_> = self.columns.iter().map(|column| column.heading.clone()).collect();
        self.write_line(headings, Line::Heading)?;
        if self.style == TableStyle::Ruled {
            let rules: Vec<_> = self.columns.iter().map(|column| "-".repeat(column.width)).collect();
            self.write_line(rules, Line::Heading)?;
        }
        Ok(())
    }

    /// Takes one cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Display>) -> io::Result<()> {
        self.write_line(cells, Line::Values)
    }

    /// Flushes the output.
    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn write_line(&mut self, cells: impl IntoIterator<Item = impl Display>, kind: Line) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        if let TableStyle::Plain { prefix } = &self.style {
            line.push_str(prefix);
        }
        for (position, (column, value)) in self.columns.iter().zip(cells).enumerate() {
            self.cell.clear();
            write!(self.cell, "{value}").map_err(io::Error::other)?;
            match &self.style {
                TableStyle::Plain { .. }
                    if kind == Line::Values && column.overflows && self.cell.len() > column.width =>
                {
                    push_printable(line, &self.cell);
                }
                TableStyle::Plain { .. } => push_fitted(line, &self.cell, column, false),
                TableStyle::Ruled => {
                    push_fitted(line, &self.cell, column, kind == Line::Values);
                    line.push(' ');
                }
                TableStyle::Delimited { delimiter, trailing } => {
                    push_printable(line, &self.cell);
                    if *trailing || position + 1 < self.columns.len() {
                        line.push_str(delimiter);
                    }
                }
            }
            line.push_str(&column.suffix);
        }
        line.push('\n');
        self.out.write_all(line.as_bytes())
    }
}

fn push_spaces(line: &mut String, count: usize) {
    const SPACES: &str = "                                ";
    (0..count / SPACES.len()).for_each(|_| line.push_str(SPACES));
    line.push_str(&SPACES[..count % SPACES.len()]);
}

fn push_fitted(line: &mut String, text: &str, column: &Column, mark_cut: bool) {
    let length = if text.is_ascii() { text.len() } else { text.chars().count() };
    if column.width == 0 || length <= column.width {
        let padding = column.width.saturating_sub(length);
        let before = if column.align == Align::Right { padding } else { 0 };
        push_spaces(line, before);
        push_printable(line, text);
        push_spaces(line, padding - before);
    } else {
        let kept = column.width - usize::from(mark_cut);
        let end = text.char_indices().nth(kept).map_or(text.len(), |(at, _)| at);
        push_printable(line, &text[..end]);
        line.extend(mark_cut.then_some('+'));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(style: TableStyle, rows: &[[&str; 2]]) -> String {
        let mut out = Vec::new();
        let columns = vec![Column::new("JobID", 4, Align::Left), Column::new("Name", 6, Align::Right)];
        let mut table = Table::new(&mut out, style, columns);
        table.header().unwrap();
        rows.iter().for_each(|row| table.row(row).unwrap());
        String::from_utf8(out).unwrap()
    }

    const ROWS: &[[&str; 2]] = &[["1", "finetune"], ["1.batch", "a"]];

    #[test]
    fn plain_tables_pad_and_cut() {
        let style = TableStyle::Plain { prefix: ">".into() };
        assert_eq!(render(style, ROWS), ">JobI  Name\n>1   finetu\n>1.ba     a\n");
    }

    #[test]
    fn ruled_tables_mark_cut_values_but_not_headings() {
        assert_eq!(
            render(TableStyle::Ruled, ROWS),
            "JobI   Name \n---- ------ \n1    finet+ \n1.b+      a \n"
        );
    }

    #[test]
    fn delimited_tables_keep_whole_values() {
        let style = |trailing| TableStyle::Delimited { delimiter: "|".into(), trailing };
        assert_eq!(render(style(false), ROWS), "JobID|Name\n1|finetune\n1.batch|a\n");
        assert_eq!(render(style(true), ROWS), "JobID|Name|\n1|finetune|\n1.batch|a|\n");
    }

    #[test]
    fn characters_stay_whole_and_controls_are_replaced() {
        let style = TableStyle::Plain { prefix: String::new() };
        assert_eq!(render(style, &[["ééééé", "\x1b[2J\n\u{9b}"]]), "JobI  Name\néééé?[2J??\n");
    }
}
