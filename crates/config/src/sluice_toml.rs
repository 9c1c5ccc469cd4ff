//! sluice.toml. A store's URL may hold a password, so no message here quotes a value.

use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::de::{DeTable, DeValue};
use url::Url;

use crate::fields::Fields;
use crate::problems::{Place, Report, excerpt};
use crate::syntax::Entry;
use crate::values::Parsed;
use crate::{keys, text_file};

const MAX_BYTES: usize = 1 << 20;

/// The file's settings, each under the name `TABLE.KEY`. `copies` gets what other hosts may see of it.
pub(crate) fn read(path: &Path, report: &Report, copies: &mut Vec<(PathBuf, String)>) -> Vec<Entry> {
    if text_file::is_absent(path) {
        return Vec::new();
    }
    let file = Place::file(path);
    match text_file::read(path) {
        Ok(text) if text.len() <= MAX_BYTES => {
            copies.push((path.into(), without_passwords(&text)));
            return entries(&text, &file, report);
        }
        Ok(_) => report.error(&file, format!("this file is larger than {} MiB", MAX_BYTES >> 20)),
        Err(error) => report.error(&file, format!("cannot read this file: {error}")),
    }
    Vec::new()
}

fn entries(text: &str, file: &Place, report: &Report) -> Vec<Entry> {
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let place = |offset: usize| file.at(1 + line_ends.partition_point(|end| *end < offset));
    let (document, errors) = DeTable::parse_recoverable(text);
    for error in &errors {
        report.error(&error.span().map_or_else(|| file.clone(), |span| place(span.start)), error.message());
    }
    let mut entries = Vec::new();
    let mut add = |name: &str, value: &DeValue, place: Place| match value.as_str() {
        Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            report.error(&place, "this line is not UTF-8 text")
        }
        Some(text) => entries.push(Entry::new(name, text.trim(), &place)),
        None if let Some(text) = unquoted(name, value) => entries.push(Entry::new(name, &text, &place)),
        None if keys::find(keys::SLUICE_TOML.keys, name).is_none() => {
            entries.push(Entry::new(name, "", &place))
        }
        None => report.error(&place, format!("{}: expected text in quotes", excerpt(name))),
    };
    for (outer, value) in document.get_ref() {
        match value.get_ref().as_table() {
            Some(table) => table.iter().for_each(|(inner, value)| {
                add(
                    &format!("{}.{}", outer.get_ref(), inner.get_ref()),
                    value.get_ref(),
                    place(inner.span().start),
                );
            }),
            None => add(outer.get_ref(), value.get_ref(), place(outer.span().start)),
        }
    }
    entries
}

/// A number or a truth where the default is one, or a list where the key takes one, as text.
fn unquoted(name: &str, value: &DeValue) -> Option<String> {
    let key = keys::find(keys::SLUICE_TOML.keys, name)?;
    let default = key.default.unwrap_or_default();
    let takes_number = default.parse::<u64>().is_ok() || name.ends_with("_xids");
    match value {
        DeValue::Integer(number) if takes_number => Some(number.to_string()),
        DeValue::Float(number) if takes_number => Some(number.to_string()),
        DeValue::Boolean(is_on) if matches!(default, "no" | "yes") => {
            Some(if *is_on { "yes" } else { "no" }.into())
        }
        DeValue::Array(items) if key.is_list => {
            let item = |item: &DeValue| item.as_str().map(String::from).or_else(|| unquoted(name, item));
            Some(items.iter().map(|own| item(own.get_ref())).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

pub(crate) fn store_url(toml: &Fields, key: &str) -> Option<String> {
    let text = toml.text(key)?;
    let url =
        Url::parse(text).ok().filter(|url| ["postgres", "postgresql", "sqlite"].contains(&url.scheme()));
    let Some(url) = url else {
        toml.error(
            key,
            format!("{key}: expected a URL like postgres://USER@HOST/DATABASE or sqlite:///PATH"),
        );
        return None;
    };
    if has_password(&url) {
        let advice = "put it in the daemon's ~/.pgpass or PGPASSWORD";
        toml.warn(key, format!("{key} holds a password, and every user can read this file: {advice}"));
    }
    Some(text.into())
}

fn has_password(url: &Url) -> bool {
    url.password().is_some() || url.query_pairs().any(|(name, _)| name == "password")
}

fn without_passwords(text: &str) -> String {
    let (document, _) = DeTable::parse_recoverable(text);
    let values =
        document.get_ref().values().filter_map(|table| table.get_ref().as_table()).flat_map(DeTable::values);
    let mut urls: Vec<_> = values
        .filter_map(|value| {
            Some((value.span(), Url::parse(value.get_ref().as_str()?).ok().filter(has_password)?))
        })
        .collect();
    urls.sort_by_key(|(span, _)| span.start);
    let mut text = text.to_owned();
    for (span, mut url) in urls.into_iter().rev() {
        let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "password").collect();
        let _ = url.set_password(None);
        url.set_query(None);
        if !kept.is_empty() {
            url.query_pairs_mut().extend_pairs(kept);
        }
        text.replace_range(span, &format!("{:?}", url.as_str()));
    }
    text
}

pub(crate) fn certificate_lifetime(text: &str) -> Parsed<Duration> {
    const TEN_YEARS: u64 = 3650 * 24 * 3600;
    match sluice_model::time::parse_seconds(text) {
        Ok(seconds @ 10..=TEN_YEARS) => Ok(Duration::from_secs(seconds)),
        _ => Err("expected a time such as 90-0, from 10 seconds to 3650 days".into()),
    }
}
