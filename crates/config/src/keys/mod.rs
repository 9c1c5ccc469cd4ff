//! Every key of the configuration files, and what Sluice does with it.
//!
//! This table drives the reader's warnings and defaults, `scontrol show config` and the compatibility page.

mod global;
mod others;
mod own;
mod preemption;
mod reasons;
mod words;

use crate::problems::excerpt;
use crate::values::is_any_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Honoured,
    /// Another spelling of [`Key::stands_for`].
    Alias,
    /// Not in Slurm; with what it does.
    Extension(&'static str),
    /// Accepted in silence; with why it has nothing to do.
    NotNeeded(&'static str),
    /// A warning, unless it is switched off; with what happens instead.
    Unsupported(&'static str),
}

/// What a key's value is made of.
#[derive(Debug, Clone, Copy)]
pub enum Words {
    Free,
    OneOf(&'static [Key]),
    ListOf(&'static [Key]),
    /// A list of `NAME` and `NAME=VALUE`. Slurm passes over unknown ones, so they are only a warning.
    Options(&'static [Key]),
}

impl Words {
    pub fn known(self) -> &'static [Key] {
        match self {
            Self::Free => &[],
            Self::OneOf(words) | Self::ListOf(words) | Self::Options(words) => words,
        }
    }
}

/// A key, or a word of a key's value.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub class: Class,
    /// What is read in its place.
    pub stands_for: Option<&'static str>,
    pub words: Words,
    pub default: Option<&'static str>,
    /// What a reader of the compatibility page should know besides.
    pub note: Option<&'static str>,
    /// Values, besides the default, that ask for nothing.
    pub(crate) also_off: &'static [&'static str],
    /// What `scontrol show config` prints after the value.
    pub(crate) unit: &'static str,
    pub(crate) is_shown: bool,
    pub(crate) is_secret: bool,
    pub(crate) repeats: bool,
    /// A word that may be followed by `:N`.
    pub(crate) takes_count: bool,
    /// In sluice.toml, its value may be an array.
    pub(crate) is_list: bool,
}

/// A file, or one kind of line in it.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    pub keys: &'static [Key],
    /// Whether each line stands alone.
    pub(crate) is_record: bool,
}

pub(crate) static GLOBAL: Section = Section { title: "slurm.conf", keys: global::KEYS, is_record: false };
pub(crate) static NODE: Section = Section { title: "NodeName lines", keys: others::NODE, is_record: true };
pub(crate) static NODE_SET: Section =
    Section { title: "NodeSet lines", keys: others::NODE_SET, is_record: true };
pub(crate) static DOWN_NODES: Section =
    Section { title: "DownNodes lines", keys: others::DOWN_NODES, is_record: true };
pub(crate) static PARTITION: Section =
    Section { title: "PartitionName lines", keys: others::PARTITION, is_record: true };
pub(crate) static GRES: Section = Section { title: "gres.conf", keys: others::GRES, is_record: true };
pub(crate) static CGROUP: Section = Section { title: "cgroup.conf", keys: others::CGROUP, is_record: false };
pub(crate) static SWITCH: Section =
    Section { title: "topology.conf for topology/tree", keys: others::SWITCH_LINE, is_record: true };
pub(crate) static BLOCK: Section =
    Section { title: "topology.conf for topology/block", keys: others::BLOCK_LINE, is_record: true };
pub(crate) static SLUICE_TOML: Section =
    Section { title: "sluice.toml", keys: own::SLUICE_TOML, is_record: false };

pub static SECTIONS: [&Section; 10] =
    [&GLOBAL, &NODE, &NODE_SET, &DOWN_NODES, &PARTITION, &GRES, &CGROUP, &SWITCH, &BLOCK, &SLUICE_TOML];

const fn key(name: &'static str, class: Class) -> Key {
    Key {
        name,
        class,
        stands_for: None,
        words: Words::Free,
        default: None,
        note: None,
        also_off: &[],
        unit: "",
        is_shown: true,
        is_secret: false,
        repeats: false,
        takes_count: false,
        is_list: false,
    }
}

const fn honoured(name: &'static str) -> Key {
    key(name, Class::Honoured)
}

const fn alias(name: &'static str, of: &'static str) -> Key {
    key(name, Class::Alias).read_as(of).hidden()
}

const fn extension(name: &'static str, meaning: &'static str) -> Key {
    key(name, Class::Extension(meaning))
}

const fn not_needed(name: &'static str, why: &'static str) -> Key {
    key(name, Class::NotNeeded(why))
}

/// A list none of whose words is honoured. Those that matter bring their own warning.
const fn by_word(name: &'static str) -> Key {
    not_needed(name, "none of its options is honoured; see each below")
}

const fn unsupported(name: &'static str, instead: &'static str) -> Key {
    key(name, Class::Unsupported(instead))
}

impl Key {
    const fn list(self) -> Self {
        Self { is_list: true, ..self }
    }

    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn seconds(self, default: &'static str) -> Self {
        self.or(default).unit("sec")
    }

    const fn unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    const fn read_as(self, name: &'static str) -> Self {
        Self { stands_for: Some(name), ..self }
    }

    const fn one_of(self, words: &'static [Key]) -> Self {
        Self { words: Words::OneOf(words), ..self }
    }

    const fn list_of(self, words: &'static [Key]) -> Self {
        Self { words: Words::ListOf(words), ..self }
    }

    const fn options(self, words: &'static [Key]) -> Self {
        Self { words: Words::Options(words), ..self }
    }

    const fn note(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }

    const fn off(self, also_off: &'static [&'static str]) -> Self {
        Self { also_off, ..self }
    }

    const fn hidden(self) -> Self {
        Self { is_shown: false, ..self }
    }

    const fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    const fn counted(self) -> Self {
        Self { takes_count: true, ..self }
    }

    const fn repeating(self) -> Self {
        Self { repeats: true, ..self }
    }

    /// Whether this value of an unsupported key asks for nothing, so that there is nothing to warn of.
    pub(crate) fn is_off(&self, value: &str) -> bool {
        let is_nothing = |text: &str| {
            let plugin =
                text.split_once('/').filter(|(kind, _)| !kind.is_empty()).map_or(text, |split| split.1);
            is_any_of(plugin, &["no", "none", "off", "false", "(null)"])
                || text.chars().all(|c| "0:".contains(c))
        };
        value.is_empty()
            || is_any_of(value, self.default.as_slice())
            || is_any_of(value, self.also_off)
            || (self.default.is_none_or(is_nothing) && is_nothing(value))
    }
}

pub(crate) fn find(keys: &'static [Key], name: &str) -> Option<&'static Key> {
    keys.iter().find(|key| key.name.eq_ignore_ascii_case(name))
}

pub(crate) fn is_known(name: &str) -> bool {
    SECTIONS.iter().any(|section| find(section.keys, name).is_some())
}

/// `; did you mean X?`, or nothing if no name is close.
pub(crate) fn suggest(keys: &[Key], name: &str) -> String {
    let name = excerpt(name).to_lowercase();
    let distance = |key: &Key| strsim::osa_distance(&key.name.to_lowercase(), &name);
    let most = name.len().div_ceil(4);
    let candidates = keys.iter().filter(|key| key.name.len().abs_diff(name.len()) <= most);
    let nearest = candidates.map(|key| (distance(key), key.name)).min().filter(|nearest| nearest.0 <= most);
    nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}

pub(crate) fn describe_unknown(section: &Section, name: &str) -> String {
    let is_word = |key: &&Key| matches!(key.words, Words::Options(words) if find(words, name).is_some());
    let hint = if let Some(home) = SECTIONS.iter().find(|other| find(other.keys, name).is_some()) {
        let own_line = if home.is_record || !section.is_record { "" } else { ", on a line of its own" };
        format!(" here; it belongs in {}{own_line}", home.title)
    } else if let Some(parent) = section.keys.iter().find(is_word) {
        format!("; it belongs in the value of {}", parent.name)
    } else {
        suggest(section.keys, name)
    };
    format!("unknown key {}{hint}", excerpt(name))
}
