//! sacctmgr's words: `Key=value` with its operators and quotes, and abbreviations.

use anyhow::{Result, ensure};
use sluice_model::accounts::edit::Operator;

use crate::input::field_list::abbreviates;

/// Whether `typed` is one of `spellings`, in any case. They are written `Acc.ount|Acct`, where the dot
/// marks how short an abbreviation may be; without one the whole word is needed.
pub fn is(typed: &str, spellings: &str) -> bool {
    spellings.split('|').any(|spelling| match spelling.split_once('.') {
        Some((needed, rest)) => {
            abbreviates(needed, typed)
                && (typed.len() == needed.len() || abbreviates(&typed[needed.len()..], rest))
        }
        None => typed.eq_ignore_ascii_case(spelling),
    })
}

/// The first of some spellings, in full.
pub fn in_full(spellings: &str) -> String {
    spellings.split('|').next().unwrap_or_default().replace('.', "")
}

/// The first entry of a table of spellings that fits.
pub fn find<T: Copy>(typed: &str, table: &[(&str, T)]) -> Option<T> {
    table.iter().find(|(spellings, _)| is(typed, spellings)).map(|(_, value)| *value)
}

/// As [`find`], for a table where `None` marks what Slurm has and Sluice has not.
pub fn find_supported<T: Copy>(typed: &str, table: &[(&str, Option<T>)]) -> Result<Option<T>> {
    let Some((spellings, value)) = table.iter().find(|(spellings, _)| is(typed, spellings)) else {
        return Ok(None);
    };
    ensure!(value.is_some(), "{} is not supported by Sluice", in_full(spellings));
    Ok(*value)
}

/// `Key=value`, `Key+=value` or `Key-=value`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pair<'a> {
    pub key: &'a str,
    pub operator: Operator,
    pub value: &'a str,
}

impl<'a> Pair<'a> {
    pub fn read(word: &'a str) -> Option<Self> {
        let (key, operator, value) = crate::input::assignment(word)?;
        Some(Self { key: key.trim(), operator, value: unquoted(value) })
    }

    /// The value, for a key that takes only `=`.
    pub fn assigned(&self) -> Result<&'a str> {
        let Self { key, operator, value } = *self;
        ensure!(operator == Operator::Set, "Invalid operator '{operator}' in {key}{operator}{value}");
        Ok(value)
    }
}

/// Without the quotes that a shell left in place.
pub fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).filter(|inside| !inside.contains(&text[..1])).unwrap_or(text)
}

/// The names in a comma-separated list.
pub fn names(text: &str) -> Vec<String> {
    unquoted(text).split(',').map(unquoted).filter(|name| !name.is_empty()).map(Into::into).collect()
}

/// As [`names`], but a list without any is one blank name: as a condition it must not match everything.
pub fn wanted(text: &str) -> Vec<String> {
    let is_blank = |item: &str| !item.trim().is_empty() && unquoted(item).is_empty();
    let mut names = names(text);
    if names.is_empty() || text.split(',').any(is_blank) {
        names.push(String::new());
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abbreviations_have_a_least_length() {
        let fits =
            ["ACC", "accou", "Acct", "ac", "accounts", "", "acé"].map(|typed| is(typed, "Acc.ount|Acct"));
        assert_eq!(fits, [true, true, true, false, false, false, false]);
    }

    #[test]
    fn quotes_that_the_shell_left_are_dropped() {
        assert_eq!(
            Pair::read("qos+='a,b'"),
            Some(Pair { key: "qos", operator: Operator::Add, value: "a,b" })
        );
        assert_eq!(names("\"A\",\"b c\", d,"), ["A", "b c", "d"]);
        assert_eq!([unquoted("\""), unquoted("\"it's\"")], ["\"", "it's"]);
    }

    #[test]
    fn an_empty_condition_is_a_blank_name() {
        assert_eq!([wanted(""), wanted("\"\""), wanted(",")], [[""], [""], [""]]);
        assert_eq!(wanted("dev,''"), ["dev", ""]);
        assert_eq!(wanted("dev,"), ["dev"]);
    }
}
