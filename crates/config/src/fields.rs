//! Entries held against the table of keys, and their values read by type.

use std::collections::HashSet;

use crate::keys::{self, Class, Key, Section, Words};
use crate::problems::{Place, Report, excerpt};
use crate::syntax::Entry;
use crate::values::{self, Parsed};

const MAX_REPEATS: usize = 64;
const MAX_WORDS: usize = 256;

/// The settings of a file or of one record, in the table's spelling. Unknown and unsupported ones have
/// been reported and are gone.
#[derive(Clone)]
pub(crate) struct Fields<'a> {
    keys: &'static [Key],
    entries: Vec<Entry>,
    pub report: &'a Report,
}

impl<'a> Fields<'a> {
    pub fn new(section: &Section, entries: impl IntoIterator<Item = Entry>, report: &'a Report) -> Self {
        let mut fields = Self { keys: section.keys, entries: Vec::new(), report };
        let mut known = Vec::new();
        for entry in entries {
            match keys::find(section.keys, &entry.key) {
                // In a record, an empty value undoes the DEFAULT line's.
                Some(key) if entry.value.is_empty() && !section.is_record => {
                    if key.default.is_some_and(|default| !default.is_empty()) {
                        report
                            .warn(&entry.place, format!("{} has no value, so its default applies", key.name));
                    }
                }
                Some(key) => known.push((key, entry)),
                None if report.is_full() => {}
                None => report.error(&entry.place, keys::describe_unknown(section, &entry.key)),
            }
        }
        let written: HashSet<_> = known.iter().map(|(key, _)| key.name).collect();
        for (key, entry) in known {
            match key.stands_for.and_then(|name| keys::find(section.keys, name)) {
                Some(real) if written.contains(real.name) => {
                    report.warn(&entry.place, format!("{} has no effect beside {}", key.name, real.name));
                }
                real => fields.admit(real.unwrap_or(key), entry),
            }
        }
        fields
    }

    fn admit(&mut self, key: &'static Key, entry: Entry) {
        if key.repeats && self.all(key.name).count() == MAX_REPEATS {
            return self
                .report
                .error(&entry.place, format!("{} is set more than {MAX_REPEATS} times", key.name));
        }
        if let Some(earlier) = self.entries.iter().position(|known| !key.repeats && known.is(key.name)) {
            let earlier = self.entries.remove(earlier).place;
            let advice =
                if matches!(key.words, Words::Options(_)) { "; write one comma-separated line" } else { "" };
            self.report
                .warn(&entry.place, format!("this {} replaces the one at {earlier}{advice}", key.name));
        }
        if let Class::Unsupported(instead) = key.class {
            if !key.is_off(&entry.value) {
                let setting = format!("{}={}", key.name, if key.is_secret { "..." } else { &entry.value });
                self.report.warn(&entry.place, format!("{} is not supported: {instead}", excerpt(&setting)));
            }
            return;
        }
        let words = match key.words {
            Words::Free => return self.entries.push(Entry { key: key.name.into(), ..entry }),
            Words::OneOf(_) => vec![&*entry.value],
            Words::ListOf(_) | Words::Options(_) => values::items(&entry.value).collect(),
        };
        if words.len() > MAX_WORDS {
            return self.report.error(&entry.place, format!("{} has more than {MAX_WORDS} items", key.name));
        }
        let kept: Vec<_> =
            words.into_iter().filter_map(|word| self.admit_word(key, word, &entry.place)).collect();
        if !kept.is_empty() {
            self.entries.push(Entry::new(key.name, &kept.join(","), &entry.place));
        }
    }

    /// One word of a key's value, in the table's spelling, if it has a meaning here.
    fn admit_word(&self, key: &Key, written: &str, place: &Place) -> Option<String> {
        let (name, argument) = written.split_at(written.find(['=', ':']).unwrap_or(written.len()));
        let known = key.words.known();
        let setting = || format!("{}={}", key.name, excerpt(written));
        // Plugins may be named without their kind: `backfill` for `sched/backfill`.
        let is_plugin =
            |word: &&Key| word.name.split_once('/').is_some_and(|(_, bare)| bare.eq_ignore_ascii_case(name));
        let Some(word) = keys::find(known, name).or_else(|| known.iter().find(is_plugin)) else {
            let hint = keys::suggest(known, name);
            if let Words::Options(_) = key.words {
                self.report.warn(place, format!("{} is unknown and has no effect{hint}", setting()));
            } else {
                let names: Vec<_> = known.iter().map(|word| word.name).collect();
                let hint = if hint.is_empty() { format!("; expected {}", names.join(", ")) } else { hint };
                self.report.error(place, format!("{} is unknown{hint}", setting()));
            }
            return None;
        };
        if let Class::Unsupported(instead) = word.class {
            if argument.is_empty() || !word.is_off(&argument[1..]) {
                self.report.warn(place, format!("{} is not supported: {instead}", setting()));
            }
            return word.stands_for.map(Into::into);
        }
        if !argument.is_empty() && !word.takes_count && !matches!(key.words, Words::Options(_)) {
            self.report.error(place, format!("{}: {} takes no value", setting(), word.name));
            return None;
        }
        Some(format!("{}{argument}", word.stands_for.unwrap_or(word.name)))
    }

    /// Takes from a `DEFAULT` line what these do not set.
    pub fn inherit(&mut self, defaults: &Self) {
        let missing: Vec<_> =
            defaults.entries.iter().filter(|entry| self.entry(&entry.key).is_none()).collect();
        self.entries.splice(..0, missing.into_iter().cloned());
    }

    /// The words of a key's value, as settings of their own.
    pub fn words(&self, name: &str) -> Self {
        let split = |entry: &Entry| -> Vec<Entry> {
            let word = |item: &str| {
                let (name, value) = item.split_once('=').unwrap_or((item, ""));
                Entry::new(name, value, &entry.place)
            };
            values::items(&entry.value).map(word).collect()
        };
        let keys = self.key(name).map_or(&[][..], |key| key.words.known());
        Self { keys, entries: self.entry(name).map(split).unwrap_or_default(), report: self.report }
    }

    fn key(&self, name: &str) -> Option<&'static Key> {
        let key = keys::find(self.keys, name);
        debug_assert!(key.is_some(), "{name} is not in the table");
        key
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Entry> {
        let name = self.key(name).map(|key| key.name);
        self.entries.iter().filter(move |entry| name.is_some_and(|name| entry.is(name)))
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.all(name).last()
    }

    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// The value as written, or else the table's default.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.entry(name).map(|entry| &*entry.value).or_else(|| self.key(name)?.default)
    }

    pub fn is(&self, name: &str, word: &str) -> bool {
        self.text(name) == Some(word)
    }

    pub fn parse<T>(&self, entry: &Entry, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        let describe = |why| format!("{}={}: {why}", entry.key, excerpt(&entry.value));
        parse(&entry.value).map_err(|why| self.report.error(&entry.place, describe(why))).ok()
    }

    /// The value, if it is written and valid.
    pub fn given<T>(&self, name: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Option<T> {
        self.parse(self.entry(name)?, parse)
    }

    /// The value, or else the table's default.
    pub fn value<T: Default>(&self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> T {
        self.given(name, &parse).or_else(|| parse(self.key(name)?.default?).ok()).unwrap_or_default()
    }

    /// The values of a key that may be on several lines.
    pub fn each<T>(&self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Vec<T> {
        self.all(name).filter_map(|entry| self.parse(entry, &parse)).collect()
    }

    /// Overwrites `target` if the value is written and valid.
    pub fn set<T>(&self, name: &str, target: &mut T, parse: impl FnOnce(&str) -> Parsed<T>) {
        if let Some(value) = self.given(name, parse) {
            *target = value;
        }
    }

    /// Warns at the line of a key, if it is written.
    pub fn warn(&self, name: &str, message: impl AsRef<str>) {
        if let Some(entry) = self.entry(name) {
            self.report.warn(&entry.place, message);
        }
    }

    /// Reports an error at the line of a key, if it is written.
    pub fn error(&self, name: &str, message: impl AsRef<str>) {
        if let Some(entry) = self.entry(name) {
            self.report.error(&entry.place, message);
        }
    }
}
