//! A titled table whose columns fit their cells, as text, CSV, JSON or HTML.

use std::fmt::Write;

use anyhow::Result;
use serde_json::{Map, Value};

use super::html::escaped;
use super::push_printable;

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    /// Not measured, or not known.
    Blank,
    Text(String),
    Number(String),
    /// It stays text in JSON, where a number would be read as a float.
    Money(String),
}

#[derive(Debug, Clone, Default)]
pub struct Sheet {
    /// Its key in JSON.
    pub name: &'static str,
    pub title: String,
    /// Each column's name in CSV and JSON, and its heading for people. One without a heading is not shown to them.
    pub columns: Vec<(&'static str, &'static str)>,
    pub rows: Vec<Vec<Cell>>,
    pub total: Option<Vec<Cell>>,
}

impl Cell {
    pub fn text(text: impl Into<String>) -> Self {
        Some(text.into()).filter(|text| !text.is_empty()).map_or(Self::Blank, Self::Text)
    }

    pub fn count(count: u64) -> Self {
        Self::Number(count.to_string())
    }

    pub fn decimal(number: Option<f64>, places: usize) -> Self {
        number
            .filter(|number| number.is_finite())
            .map_or(Self::Blank, |number| Self::Number(format!("{number:.places$}")))
    }

    fn as_str(&self) -> &str {
        match self {
            Self::Blank => "",
            Self::Text(text) | Self::Number(text) | Self::Money(text) => text,
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::Blank => Value::Null,
            Self::Number(text) => text.parse().map_or(Value::Null, Value::Number),
            Self::Text(text) | Self::Money(text) => text.as_str().into(),
        }
    }

    /// A spreadsheet would run text that begins like a formula.
    fn for_csv(&self) -> String {
        let is_formula =
            matches!(self, Self::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']));
        format!("{}{}", if is_formula { "'" } else { "" }, self.as_str())
    }
}

impl Sheet {
    fn lines(&self) -> impl Iterator<Item = &Vec<Cell>> {
        self.rows.iter().chain(&self.total)
    }

    /// The columns for people, each with whether it holds numbers.
    fn shown(&self) -> Vec<(usize, bool)> {
        let is_numeric =
            |at: usize| self.lines().any(|row| matches!(row[at], Cell::Number(_) | Cell::Money(_)));
        (0..self.columns.len())
            .filter(|at| !self.columns[*at].1.is_empty())
            .map(|at| (at, is_numeric(at)))
            .collect()
    }

    /// A table for people alone.
    pub fn plain<const COLUMNS: usize>(
        headings: [&'static str; COLUMNS],
        rows: impl Iterator<Item = [Cell; COLUMNS]>,
    ) -> String {
        Self {
            columns: headings.map(|heading| ("", heading)).into(),
            rows: rows.map(Vec::from).collect(),
            ..Self::default()
        }
        .text()
    }

    /// Without its title.
    pub fn text(&self) -> String {
        let printable = |cell: &Cell| {
            let mut text = String::new();
            push_printable(&mut text, cell.as_str());
            text
        };
        let shown = self.shown();
        let headings = shown.iter().map(|(at, _)| self.columns[*at].1.to_uppercase()).collect();
        let cells = self.lines().map(|row| shown.iter().map(|(at, _)| printable(&row[*at])).collect());
        let lines: Vec<Vec<String>> = std::iter::once(headings).chain(cells).collect();
        let widths: Vec<_> = (0..shown.len())
            .map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0))
            .collect();
        let line = |line: &Vec<String>| {
            let pad = |((cell, &width), (_, is_numeric)): ((&String, _), &(usize, bool))| match is_numeric {
                true => format!("{cell:>width$}  "),
                false => format!("{cell:width$}  "),
            };
            String::from_iter(line.iter().zip(&widths).zip(&shown).map(pad)).trim_end().to_owned() + "\n"
        };
        lines.iter().map(line).collect()
    }

    /// Without its total, so that a column can be summed.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.columns.iter().map(|(name, _)| name))?;
        self.rows.iter().try_for_each(|row| writer.write_record(row.iter().map(Cell::for_csv)))?;
        Ok(writer.into_inner()?)
    }

    pub fn json_row(&self, row: &[Cell]) -> Value {
        Map::from_iter(self.columns.iter().zip(row).map(|((name, _), cell)| ((*name).into(), cell.json())))
            .into()
    }

    pub fn json_rows(&self) -> Value {
        self.rows.iter().map(|row| self.json_row(row)).collect()
    }

    pub fn html(&self) -> String {
        let shown = self.shown();
        let line = |tag: &str, text: &dyn Fn(usize) -> String| {
            let cell = |(at, is_numeric): &(usize, bool)| {
                format!("<{tag}{}>{}</{tag}>", if *is_numeric { " class=n" } else { "" }, escaped(&text(*at)))
            };
            format!("<tr>{}</tr>\n", String::from_iter(shown.iter().map(cell)))
        };
        let rows = |rows: &mut dyn Iterator<Item = &Vec<Cell>>| {
            String::from_iter(rows.map(|row| line("td", &|at| row[at].as_str().into())))
        };
        let mut html = format!("<h2>{}</h2>\n<div class=scroll><table>\n", escaped(&self.title));
        let _ = write!(html, "<thead>{}</thead>", line("th", &|at| self.columns[at].1.into()));
        let _ = write!(
            html,
            "<tbody>{}</tbody><tfoot>{}</tfoot>",
            rows(&mut self.rows.iter()),
            rows(&mut self.total.iter())
        );
        html + "</table></div>\n"
    }
}

#[test]
fn a_users_text_stays_text_in_every_form() {
    let rows = vec![
        vec![Cell::text("=cmd|<b>\"x\",\u{1b}"), Cell::Blank],
        vec![Cell::text("b"), Cell::decimal(Some(1.5), 2)],
    ];
    let sheet = Sheet { columns: vec![("name", "Name"), ("hours", "Hours")], rows, ..Sheet::default() };
    assert_eq!(sheet.text(), "NAME           HOURS\n=cmd|<b>\"x\",?\nb               1.50\n");
    assert_eq!(sheet.csv().unwrap(), b"name,hours\n\"'=cmd|<b>\"\"x\"\",\x1b\",\nb,1.50\n");
    assert!(sheet.html().contains("=cmd|&lt;b&gt;") && !sheet.html().contains("<b>"));
    assert_eq!((&sheet.json_rows()[0]["hours"], &sheet.json_rows()[1]["hours"]), (&Value::Null, &1.5.into()));
}
