//! Reads a dump: lines of `Title - name:Key=value:Key=value`.

use anyhow::{Context, Result, bail, ensure};
use sluice_model::accounts::ROOT;
use sluice_model::accounts::edit::{Entity, Terms};

use crate::sacctmgr::limits::LimitKey;
use crate::sacctmgr::terms;
use crate::sacctmgr::word::{self, Pair};

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub entity: Entity,
    pub name: String,
    /// The account that an account or user is in.
    pub parent: String,
    /// Empty if a user's association is for any.
    pub partition: String,
    pub coordinates: Vec<String>,
    pub terms: Terms,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Dump {
    pub file: String,
    /// Exactly one is a cluster, and it is ahead of every account and user.
    pub entries: Vec<Entry>,
}

impl Dump {
    pub fn read(file: &str, text: &str) -> Result<Self> {
        let (mut entries, mut parent) = (Vec::new(), None);
        for (text, line) in text.lines().zip(1..) {
            entries
                .extend(read_line(text.trim(), line, &mut parent).with_context(|| format!("{file}:{line}"))?);
        }
        ensure!(parent.is_some(), "{file}: there is no line `Cluster - NAME`");
        Ok(Self { file: file.into(), entries })
    }

    pub fn cluster(&self) -> &str {
        self.entries.iter().find(|entry| entry.entity == Entity::Cluster).map_or("", |entry| &entry.name)
    }
}

/// `parent` is the account that lines go into, from the cluster's line on.
fn read_line(text: &str, line: usize, parent: &mut Option<String>) -> Result<Option<Entry>> {
    const EXPECTED: &str = "expected QOS, Cluster, Parent, Account or User, then ` - ` and a name";
    if text.is_empty() || text.starts_with('#') {
        return Ok(None);
    }
    let (title, rest) = text.split_once('-').context(EXPECTED)?;
    let titles = [
        ("QOS", Some(Entity::Qos)),
        ("Cluster|Machine", Some(Entity::Cluster)),
        ("Parent", None),
        ("Account|Project", Some(Entity::Account)),
        ("User", Some(Entity::User)),
    ];
    let entity = word::find(title.trim(), &titles).context(EXPECTED)?;
    let pieces = pieces(rest)?;
    let name = unquoted(pieces[0]);
    ensure!(!name.is_empty() && !name.contains([',', '=']), "expected one name after `{} - `", title.trim());
    let name = if entity == Some(Entity::User) { name.into() } else { name.to_lowercase() };
    match entity {
        Some(Entity::Qos) => {}
        Some(Entity::Cluster) => {
            ensure!(parent.replace(ROOT.into()).is_none(), "a file holds only one cluster")
        }
        _ => ensure!(parent.is_some(), "the line `Cluster - NAME` must come first"),
    }
    let Some(entity) = entity else {
        ensure!(pieces[1..].iter().all(|piece| piece.trim().is_empty()), "a Parent line takes only a name");
        *parent = Some(name);
        return Ok(None);
    };
    let is_member = matches!(entity, Entity::Account | Entity::User);
    let parent = parent.clone().filter(|_| is_member).unwrap_or_default();
    let (partition, coordinates, terms) = Default::default();
    let mut entry = Entry { line, entity, name, parent, partition, coordinates, terms };
    for piece in pieces[1..].iter().map(|piece| piece.trim()).filter(|piece| !piece.is_empty()) {
        ensure!(entry.take(piece)?, "Unknown option: {piece}");
    }
    Ok(Some(entry))
}

impl Entry {
    /// Says whether the key is known.
    fn take(&mut self, piece: &str) -> Result<bool> {
        let (Some(pair), Some((_, value))) = (Pair::read(piece), piece.split_once('=')) else {
            return Ok(false);
        };
        let pair = Pair { value: unquoted(value), ..pair };
        let is = |entity, spellings| self.entity == entity && word::is(pair.key, spellings);
        if is(Entity::User, "Part.ition") {
            self.partition = pair.assigned()?.to_lowercase();
        } else if is(Entity::User, "Coo.rdinator") {
            self.coordinates.extend(word::names(&pair.assigned()?.to_lowercase()));
        } else if is(Entity::User, "W.CKeys") {
            self.terms.wckeys.extend(word::names(&pair.assigned()?.to_lowercase()));
        } else if is(Entity::Qos, "PreemptE.xemptTime") && pair.value.parse::<u32>().is_ok() {
            // Slurm dumps it in seconds.
            return terms::read(
                self.entity,
                Pair { value: &format!("0:{}", pair.value), ..pair },
                &mut self.terms,
            );
        } else {
            let is_known = terms::read(self.entity, pair, &mut self.terms)?;
            let Terms { new_name, parent, raw_usage, .. } = &self.terms;
            return Ok(is_known && new_name.is_none() && parent.is_none() && raw_usage.is_none());
        }
        Ok(true)
    }
}

/// Slurm does not escape a quote within a text, so only the outer pair counts.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text)
}

/// Splits at the colons that part settings, up to a comment. There is at least one piece.
fn pieces(text: &str) -> Result<Vec<&str>> {
    let (mut pieces, mut start, mut quote, mut previous) = (Vec::new(), 0, None, '=');
    for (at, character) in text.char_indices() {
        let after = || text[at + 1..].trim_start().chars().next();
        match (character, quote) {
            (_, Some(open)) if character == open && matches!(after(), None | Some(':' | '#')) => quote = None,
            (_, Some(_)) => {}
            ('\'' | '"', None) if previous == '=' => quote = Some(character),
            ('#', None) => return Ok([pieces, vec![&text[start..at]]].concat()),
            (':', None) if !is_within_value(&text[start..at], after()) => {
                pieces.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
        previous = if character.is_whitespace() { previous } else { character };
    }
    if let Some(open) = quote {
        bail!("a {open} quote is not closed");
    }
    pieces.push(&text[start..]);
    Ok(pieces)
}

/// Whether a colon is that of `gres/gpu:h100=8` or of `24:00:00`.
fn is_within_value(before: &str, after: Option<char>) -> bool {
    let Some((key, value)) = before.split_once('=') else { return false };
    let is_by_tres =
        LimitKey::find(key.trim()).is_some_and(|key| key.name.is_by_tres() && key.tres.is_empty());
    let is_in_name = value.bytes().rfind(|byte| b",=".contains(byte)) != Some(b'=');
    (is_by_tres && is_in_name) || after.is_some_and(|next| next.is_ascii_digit())
}
