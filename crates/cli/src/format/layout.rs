//! The `-o`, `-O` and `-S` languages of squeue and sinfo, over a command's table of fields.

use std::cmp::Ordering;
use std::io::{self, Write};

use sluice_model::ParseError;

use super::{Align, Column, Table, TableStyle, Value};

/// The width of an `-O` field that gives none.
const NAMED_WIDTH: usize = 20;
/// The most fields in one format or list of sort keys.
const MAX_FIELDS: usize = 1024;

/// Something that a listing can show. `G` is the command's way to get a value from a row.
pub struct Field<G> {
    /// For `-O`.
    pub name: &'static str,
    /// An older name that `-O` takes too.
    pub alias: Option<&'static str>,
    /// For `-o` and `-S`.
    pub letter: Option<char>,
    pub heading: &'static str,
    pub value: G,
    /// What to sort by, if not the value.
    pub order: Option<G>,
    /// Whether it is shown whole in a right-justified column that is too narrow.
    pub overflows: bool,
}

impl<G: Copy> Field<G> {
    pub const fn new(name: &'static str, heading: &'static str, value: G) -> Self {
        Self { name, alias: None, letter: None, heading, value, order: None, overflows: false }
    }

    pub const fn letter(self, letter: char) -> Self {
        Self { letter: Some(letter), ..self }
    }

    pub const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub const fn order(self, order: G) -> Self {
        Self { order: Some(order), ..self }
    }

    pub const fn overflowing(self) -> Self {
        Self { overflows: true, ..self }
    }

    pub fn sort_value(&self) -> G {
        self.order.unwrap_or(self.value)
    }
}

/// All the fields of a command.
pub struct Fields<G: 'static>(pub &'static [&'static [Field<G>]]);

/// The columns of a listing, and the field in each.
#[derive(Clone)]
pub struct Layout<G: 'static> {
    pub prefix: String,
    pub columns: Vec<Column>,
    pub fields: Vec<&'static Field<G>>,
    /// Fields that do not exist. As in Slurm, they do not stop the listing.
    pub unknown: Vec<ParseError>,
}

pub struct SortKey<G: 'static> {
    pub field: &'static Field<G>,
    pub descending: bool,
    /// Written with `#`: in the order of slurm.conf.
    pub as_configured: bool,
}

impl<G> Fields<G> {
    pub fn iter(&self) -> impl Iterator<Item = &'static Field<G>> + use<G> {
        self.0.iter().copied().flatten()
    }

    fn with_letter(&self, letter: char) -> Option<&'static Field<G>> {
        self.iter().find(|field| field.letter == Some(letter))
    }

    fn with_name(&self, name: &str) -> Option<&'static Field<G>> {
        let is_it = |known: &str| known.eq_ignore_ascii_case(name);
        self.iter().find(|field| is_it(field.name) || field.alias.is_some_and(is_it))
    }

    fn lettered(&self) -> impl Iterator<Item = &'static Field<G>> {
        ('a'..='z').chain('A'..='Z').filter_map(|letter| self.with_letter(letter))
    }

    /// Reads `-o`: text with `%[.][WIDTH]LETTER` in it, or `%all`.
    pub fn by_letters(&self, format: &str) -> Result<Layout<G>, ParseError> {
        if format.eq_ignore_ascii_case("%all") {
            return Ok(self.every_letter());
        }
        let mut parts = format.split('%');
        let mut layout = Layout::after(parts.next().unwrap_or_default());
        for part in parts.filter(|part| !part.is_empty()) {
            let (width, align, rest) = read_width(part);
            let mut letters = rest.chars();
            match letters.next().and_then(|letter| self.with_letter(letter)) {
                Some(field) => layout.push(field, width, align, letters.as_str())?,
                None => {
                    let text = format!("%{part}");
                    layout.skip(ParseError::new("field", &text, "--helpformat lists the letters"), &text);
                }
            }
        }
        Ok(layout)
    }

    /// Reads `-O`: a list of `NAME[:[.][WIDTH][SUFFIX]]`, or `all`.
    pub fn by_names(&self, format: &str) -> Result<Layout<G>, ParseError> {
        if format.eq_ignore_ascii_case("all") {
            return Ok(self.every_letter());
        }
        let mut layout = Layout::after("");
        for item in format.split(',').filter(|item| !item.is_empty()) {
            let (name, (width, align, suffix)) = match item.split_once(':') {
                Some((name, shape)) => (name, read_width(shape)),
                None => (item, (NAMED_WIDTH, Align::Left, "")),
            };
            match self.with_name(name.trim()) {
                Some(field) => layout.push(field, width, align, suffix)?,
                None => layout.skip(ParseError::new("field", name, "--helpFormat lists the names"), suffix),
            }
        }
        Ok(layout)
    }

    fn every_letter(&self) -> Layout<G> {
        let fields: Vec<_> = self.lettered().collect();
        let column = |(position, field): (usize, &&Field<G>)| Column {
            suffix: if position + 1 < fields.len() { "|" } else { "" }.into(),
            ..Column::new(field.heading, 0, Align::Left)
        };
        Layout { columns: fields.iter().enumerate().map(column).collect(), fields, ..Layout::after("") }
    }

    /// Reads `-S`: letters, each after an optional `+`, `-` or `#`. A field's name is a key too.
    pub fn sort_keys(&self, list: &str) -> Result<Vec<SortKey<G>>, ParseError> {
        let mut keys = Vec::new();
        for item in list.split(',') {
            let mut rest = item;
            while !rest.is_empty() {
                let word = rest.trim_start_matches(['+', '-', '#']);
                let marks = &rest[..rest.len() - word.len()];
                let mut letters = word.chars();
                let (field, after) = match self.with_name(word) {
                    Some(field) => (Some(field), ""),
                    None => (letters.next().and_then(|letter| self.with_letter(letter)), letters.as_str()),
                };
                let unknown = || ParseError::new("sort key", item, "--helpformat lists the letters");
                let field = field.ok_or_else(unknown)?;
                check_count(keys.len(), item)?;
                keys.push(SortKey {
                    field,
                    descending: marks.contains('-'),
                    as_configured: marks.contains('#'),
                });
                rest = after;
            }
        }
        Ok(keys)
    }

    /// The answer to `--helpformat`.
    pub fn letter_help(&self) -> String {
        self.lettered().filter_map(|field| Some(format!("%{}  {}\n", field.letter?, field.name))).collect()
    }

    /// The answer to `--helpFormat`.
    pub fn name_help(&self) -> String {
        let mut names: Vec<_> = self.iter().map(|field| format!("{:NAMED_WIDTH$}", field.name)).collect();
        names.sort_by_key(|name| name.to_ascii_lowercase());
        names.chunks(4).map(|line| format!("{}\n", line.concat().trim_end())).collect()
    }
}

/// Splits `[.][WIDTH]` from what follows it.
fn read_width(text: &str) -> (usize, Align, &str) {
    let (align, text) = text.strip_prefix('.').map_or((Align::Left, text), |rest| (Align::Right, rest));
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    match &text[..text.len() - rest.len()] {
        "" => (0, align, rest),
        digits => (digits.parse().unwrap_or(usize::MAX), align, rest),
    }
}

fn check_count(count: usize, last: &str) -> Result<(), ParseError> {
    match count {
        ..MAX_FIELDS => Ok(()),
        _ => Err(ParseError::new("field", last, format!("at most {MAX_FIELDS} may be given"))),
    }
}

impl<G> Layout<G> {
    fn after(prefix: &str) -> Self {
        Self { prefix: prefix.into(), columns: Vec::new(), fields: Vec::new(), unknown: Vec::new() }
    }

    /// Prints `text` in place of a field that does not exist.
    fn skip(&mut self, unknown: ParseError, text: &str) {
        self.columns.last_mut().map_or(&mut self.prefix, |column| &mut column.suffix).push_str(text);
        self.unknown.push(unknown);
    }

    fn push(
        &mut self,
        field: &'static Field<G>,
        width: usize,
        align: Align,
        suffix: &str,
    ) -> Result<(), ParseError> {
        check_count(self.fields.len(), field.name)?;
        let overflows = field.overflows && align == Align::Right;
        self.columns.push(Column {
            suffix: suffix.into(),
            overflows,
            ..Column::new(field.heading, width, align)
        });
        self.fields.push(field);
        Ok(())
    }

    /// Starts the table.
    pub fn table<W: Write>(&self, out: W, header: bool) -> io::Result<Table<W>> {
        let mut table =
            Table::new(out, TableStyle::Plain { prefix: self.prefix.clone() }, self.columns.clone());
        if header {
            table.header()?;
        }
        Ok(table)
    }
}

/// The rows in the order of the keys, each of which is computed once. Equal rows keep their order.
pub fn sorted<'r, 'v, R, G>(
    rows: &'r [R],
    keys: &[SortKey<G>],
    value: impl Fn(&'r R, &SortKey<G>) -> Value<'v>,
) -> Vec<&'r R> {
    let mut values = Vec::with_capacity(rows.len() * keys.len());
    for row in rows {
        values.extend(keys.iter().map(|key| value(row, key)));
    }
    let values_of = |row: usize| &values[row * keys.len()..][..keys.len()];
    let mut order: Vec<_> = (0..rows.len()).collect();
    order.sort_by(|&a, &b| {
        let pairs = values_of(a).iter().zip(values_of(b)).zip(keys);
        let mut orders = pairs.map(|((a, b), key)| if key.descending { b.cmp(a) } else { a.cmp(b) });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    });
    order.into_iter().map(|row| &rows[row]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIELDS: Fields<&str> = Fields(&[&[
        Field::new("JobId", "JOBID", "7").letter('i'),
        Field::new("Name", "NAME", "finetune").letter('j'),
        Field::new("Cluster", "CLUSTER", "lab"),
    ]]);

    fn render(layout: Result<Layout<&str>, ParseError>) -> String {
        let (layout, mut out) = (layout.unwrap(), Vec::new());
        layout.table(&mut out, true).unwrap().row(layout.fields.iter().map(|field| field.value)).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn letters_take_a_width_and_keep_the_text_around_them() {
        let cases = [
            ("id=%i, %.3j|", "id=JOBID, NAM|\nid=7, fin|\n"),
            ("%06i%%j%", "JOBID NAME\n7     finetune\n"),
            ("%.i é", "JOBID é\n7 é\n"),
            ("plain", "plain\nplain\n"),
            ("%all", "JOBID|NAME\n7|finetune\n"),
        ];
        for (format, expected) in cases {
            assert_eq!(render(FIELDS.by_letters(format)), expected);
        }
        for unknown in ["%q", "%5", "%-5i", "%é"] {
            assert_eq!(FIELDS.by_letters(unknown).unwrap().unknown.len(), 1, "{unknown}");
            assert_eq!(render(FIELDS.by_letters(unknown)), format!("{unknown}\n{unknown}\n"));
        }
        assert!(FIELDS.by_letters(&"%i".repeat(MAX_FIELDS + 1)).is_err());
    }

    #[test]
    fn names_take_a_width_and_a_suffix() {
        assert_eq!(render(FIELDS.by_names("jobid:.6|,NAME:\x1f,")), " JOBID|NAME\x1f\n     7|finetune\x1f\n");
        assert_eq!(render(FIELDS.by_names("cluster")), format!("{:20}\n{:20}\n", "CLUSTER", "lab"));
        assert_eq!(FIELDS.by_names("jobid,colour").unwrap().unknown[0].text, "colour");
    }

    #[test]
    fn a_huge_width_is_narrowed() {
        assert!(render(FIELDS.by_letters("%99999999999999999999999i")).len() < 1 << 20);
    }

    #[test]
    fn sort_keys_are_letters_or_names() {
        let keys = FIELDS.sort_keys("-ij,+i,,-cluster").unwrap();
        let read: Vec<_> = keys.iter().map(|key| (key.field.name, key.descending)).collect();
        assert_eq!(read, [("JobId", true), ("Name", false), ("JobId", false), ("Cluster", true)]);
        assert!(FIELDS.sort_keys("i,-").is_err());
    }
}
