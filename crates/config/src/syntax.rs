//! The syntax that slurm.conf, gres.conf and cgroup.conf share: comments, continuation, quotes, `Include`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::problems::{Place, Report, excerpt};
use crate::{keys, text_file};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 20_000;
const MAX_TOTAL_BYTES: usize = 2 * text_file::MAX_FILE_BYTES;
const MAX_ENTRIES: usize = 1 << 20;
const MAX_ENTRIES_ON_A_LINE: usize = 256;

/// `KEY=VALUE`, without quotes.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub value: Rc<str>,
    pub place: Place,
}

impl Entry {
    pub fn new(key: &str, value: &str, place: &Place) -> Self {
        Self { key: key.into(), value: value.into(), place: place.clone() }
    }

    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }
}

/// The entries of one line and its continuations; never empty.
pub(crate) type Line = Vec<Entry>;

/// Reads files, with what they include, within one set of limits.
pub(crate) struct Reader<'a> {
    report: &'a Report,
    lines: Vec<Line>,
    /// The files being read, outermost first, with links resolved.
    open: Vec<PathBuf>,
    /// What `%c` stands for in an `Include`.
    cluster_name: Option<String>,
    /// Every file that was read, with its text.
    pub read: Vec<(PathBuf, String)>,
    files: usize,
    bytes: usize,
    entries: usize,
}

impl<'a> Reader<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self {
            report,
            lines: Vec::new(),
            open: Vec::new(),
            cluster_name: None,
            read: Vec::new(),
            files: 0,
            bytes: 0,
            entries: 0,
        }
    }

    /// `None` if the file itself cannot be read.
    pub fn file(&mut self, path: &Path) -> Option<Vec<Line>> {
        let read = self.add_file(path);
        read.map_err(|why| self.report.error(&Place::file(path), format!("cannot read this file: {why}")))
            .ok()?;
        Some(std::mem::take(&mut self.lines))
    }

    pub fn optional_file(&mut self, path: &Path) -> Vec<Line> {
        if text_file::is_absent(path) { Vec::new() } else { self.file(path).unwrap_or_default() }
    }

    pub fn text(&mut self, text: &str, file: &Place) -> Vec<Line> {
        self.add_text(&text_file::decode(text.as_bytes()), file);
        std::mem::take(&mut self.lines)
    }

    fn is_over_limit(&self) -> bool {
        self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES || self.entries > MAX_ENTRIES
    }

    fn add_file(&mut self, path: &Path) -> Result<(), String> {
        self.files += 1;
        let resolved = path.canonicalize().map_err(|error| error.to_string())?;
        if self.open.contains(&resolved) {
            return Err("it includes itself".into());
        }
        if self.open.len() > MAX_INCLUDE_DEPTH {
            return Err(format!("includes nest more than {MAX_INCLUDE_DEPTH} deep"));
        }
        let text = text_file::read(path).map_err(|error| error.to_string())?;
        self.bytes += text.len();
        self.open.push(resolved);
        self.add_text(&text, &Place::file(path));
        self.open.pop();
        self.read.push((path.into(), text));
        Ok(())
    }

    fn add_text(&mut self, text: &str, file: &Place) {
        let mut physical = (1..).zip(text.lines());
        while let Some(line) = Joined::next(&mut physical) {
            let place = file.at(line.first_number);
            if self.is_over_limit() {
                let mebibytes = MAX_TOTAL_BYTES >> 20;
                let limits = format!("{MAX_FILES} files, {mebibytes} MiB or {MAX_ENTRIES} settings");
                return self.report.error(&place, format!("the configuration is larger than {limits}"));
            }
            if line.text.contains([char::REPLACEMENT_CHARACTER, '\0']) {
                self.report.error(&place, "this line is not UTF-8 text");
            } else if let Some(target) = include_target(&line.text) {
                if let Err(why) = self.include(target, &place) {
                    self.report.error(&place, format!("cannot include {}: {why}", excerpt(target)));
                }
            } else {
                self.add_entries(line.entries(file, self.report));
            }
        }
    }

    fn add_entries(&mut self, entries: Vec<Entry>) {
        if let Some(name) = entries.iter().find(|entry| entry.is("ClusterName")) {
            self.cluster_name = Some(name.value.to_lowercase());
        }
        self.entries += entries.len();
        if !entries.is_empty() {
            self.lines.push(entries);
        }
    }

    fn include(&mut self, target: &str, place: &Place) -> Result<(), String> {
        let target = match &self.cluster_name {
            Some(name) => target.replace("%c", name),
            None if target.contains("%c") => return Err("%c needs ClusterName on an earlier line".into()),
            None => target.into(),
        };
        let folder = place.file.parent().unwrap_or(Path::new(""));
        if !target.contains(['*', '?']) {
            return self.add_file(&folder.join(target));
        }
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(target);
        // Editors leave dot files beside the ones they have open.
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        for path in glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| error.msg)? {
            let path = path.map_err(|error| error.to_string())?;
            if let Err(why) = self.add_file(&path) {
                self.report.error(place, format!("cannot include {}: {why}", path.display()));
            }
            if self.files > MAX_FILES {
                return Err(format!("the configuration has more than {MAX_FILES} files"));
            }
        }
        Ok(())
    }
}

fn include_target(line: &str) -> Option<&str> {
    let (word, rest) = line.trim().split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then(|| rest.trim().trim_matches('"'))
}

/// A line with its continuations, without comments.
struct Joined {
    text: String,
    first_number: usize,
    /// Where in `text` each continuation starts.
    breaks: Vec<usize>,
}

impl Joined {
    fn next<'t>(physical: &mut impl Iterator<Item = (usize, &'t str)>) -> Option<Self> {
        let (first_number, mut part) = physical.next()?;
        let mut line = Self { text: String::new(), first_number, breaks: Vec::new() };
        let mut quoted = false;
        while line.append(part, &mut quoted) {
            let Some((_, next)) = physical.next() else { break };
            line.breaks.push(line.text.len());
            part = next;
        }
        Some(line)
    }

    /// Returns whether the next line continues this one.
    fn append(&mut self, part: &str, quoted: &mut bool) -> bool {
        let mut chars = part.chars();
        while let Some(c) = chars.next() {
            let rest = chars.as_str();
            match c {
                '#' if !*quoted => break,
                '\\' if rest.starts_with(['#', '\\']) => self.text.extend(chars.next()),
                '\\' if matches!(rest.trim_start().chars().next(), None | Some('#')) => return true,
                _ => {
                    *quoted ^= c == '"';
                    self.text.push(c);
                }
            }
        }
        false
    }

    fn entries(&self, file: &Place, report: &Report) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut rest = self.text.trim_start();
        while !rest.is_empty() {
            let offset = self.text.len() - rest.len();
            let place = file.at(self.first_number + self.breaks.partition_point(|start| *start <= offset));
            match split_entry(rest) {
                Ok(_) if entries.len() == MAX_ENTRIES_ON_A_LINE => {
                    report.error(&place, format!("this line has more than {MAX_ENTRIES_ON_A_LINE} settings"));
                    break;
                }
                Ok((key, value, tail)) => {
                    entries.push(Entry::new(key, &value, &place));
                    rest = tail.trim_start();
                }
                Err(why) => {
                    report.error(&place, why);
                    break;
                }
            }
        }
        entries
    }
}

/// The key that the text starts with, and what follows its `=`.
fn split_key(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
    let key = &text[..text.len() - rest.len()];
    Some((key, rest.trim_start().strip_prefix('=')?)).filter(|_| !key.is_empty())
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

/// Takes one `KEY=VALUE` off the front of a line.
fn split_entry(text: &str) -> Result<(&str, String, &str), String> {
    let Some((key, mut rest)) = split_key(text) else {
        return Err(format!("expected KEY=VALUE, not \"{}\"", excerpt(split_word(text).0)));
    };
    if let Some(quoted) = rest.trim_start().strip_prefix('"') {
        let (value, tail) = quoted.split_once('"').ok_or_else(|| format!("{key}: a quote is not closed"))?;
        return Ok((key, value.trim().into(), tail));
    }
    // A space after the = or after a comma ends the value only if another setting follows.
    let mut value = String::new();
    while value.is_empty() || value.ends_with(',') {
        let next = rest.trim_start();
        let is_setting = || split_key(next).is_some_and(|(key, _)| keys::is_known(key));
        if next.is_empty() || (next.len() < rest.len() && is_setting()) {
            break;
        }
        let (word, tail) = split_word(next);
        value.push_str(word);
        rest = tail;
    }
    Ok((key, value, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line's entries, written as `LINE:KEY=VALUE`.
    fn read(text: &str) -> Vec<String> {
        let report = Report::default();
        let lines = Reader::new(&report).text(text, &Place::file(Path::new("test")));
        assert_eq!(report.problems(), []);
        let show = |entry: &Entry| format!("{}:{}={}", entry.place.line.unwrap(), entry.key, entry.value);
        lines.iter().map(|line| line.iter().map(show).collect::<Vec<_>>().join("|")).collect()
    }

    #[test]
    fn entries_on_a_continued_line_keep_their_own_line_numbers() {
        let text = "# head\nNodeName=a \\ # why\n  CPUs=2 \\\n  Features=x,\\\n    y\nKillWait=3 \\";
        assert_eq!(read(text), ["2:NodeName=a|3:CPUs=2|4:Features=x,y", "6:KillWait=3"]);
    }

    #[test]
    fn a_hash_starts_a_comment_unless_quoted_or_escaped() {
        assert_eq!(
            read("Reason=\"see #5, bad fan\" Features=a\\#b#c"),
            ["1:Reason=see #5, bad fan|1:Features=a#b"]
        );
        assert_eq!(read("# not continued \\\nKillWait=3"), ["2:KillWait=3"]);
    }

    #[test]
    fn spaces_may_surround_the_sign_and_a_value_may_be_empty() {
        assert_eq!(
            read("SchedulerParameters = bf_window=5, defer"),
            ["1:SchedulerParameters=bf_window=5,defer"]
        );
        assert_eq!(read("Nodes= Default=YES Features="), ["1:Nodes=|1:Default=YES|1:Features="]);
    }
}
