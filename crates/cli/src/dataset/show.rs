//! Datasets, versions, files and quotas, as text and as JSON.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use sluice_model::dataset::{DataFile, Dataset, Quota, Version, Whereabouts};
use sluice_model::{hex, size_text};

use crate::format::sheet::{Cell, Sheet};
use crate::format::{buffered_stdout, push_printable, timestamp, user_name};
use crate::session;

fn printable(text: &str) -> String {
    let mut shown = String::new();
    push_printable(&mut shown, text);
    shown
}

pub fn path_text(file: &DataFile) -> String {
    printable(&String::from_utf8_lossy(&file.path))
}

fn size(bytes: u64) -> Cell {
    Cell::Number(size_text(bytes))
}

pub fn version_json(version: &Version) -> Value {
    json!({
        "number": version.number,
        "source": version.source,
        "added_by": &*user_name(version.added_by),
        "added": version.added.seconds(),
        "note": version.note,
        "files": version.files,
        "bytes": version.bytes,
        "sha256": hex(&version.digest),
    })
}

fn as_json(dataset: &Dataset) -> Value {
    let (readers, labels) =
        (&dataset.readers, dataset.labels.iter().filter_map(|label| label.split_once('=')));
    json!({
        "name": dataset.name,
        "owner": &*user_name(dataset.owner),
        "account": dataset.account,
        "description": dataset.description,
        "labels": Value::from_iter(labels),
        "readers": {
            "users": Value::from_iter(readers.users.iter().map(|user| user_name(*user).to_string())),
            "accounts": readers.accounts,
            "everyone": readers.everyone,
        },
        "distinct_bytes": dataset.distinct_bytes,
        "versions": Value::from_iter(dataset.versions.iter().map(version_json)),
    })
}

pub fn list(datasets: &[Dataset], json: bool) -> Result<()> {
    if json {
        return session::print(format!("{}\n", Value::from_iter(datasets.iter().map(as_json))));
    }
    let row = |dataset: &Dataset| {
        let latest = dataset.version(None)?;
        Some([
            Cell::text(&dataset.name),
            Cell::count(latest.number.into()),
            Cell::count(latest.files),
            size(latest.bytes),
            Cell::text(&*user_name(dataset.owner)),
            Cell::text(dataset.account.clone().unwrap_or_default()),
            Cell::text(&dataset.description),
        ])
    };
    session::print(Sheet::plain(
        ["Name", "Latest", "Files", "Size", "Owner", "Account", "Description"],
        datasets.iter().filter_map(row),
    ))
}

pub fn one(dataset: &Dataset, whereabouts: &[Whereabouts], json: bool) -> Result<()> {
    let cached_on = |version: &Version| {
        whereabouts.iter().find(|own| own.version.number == version.number).map_or("", |own| &own.node_list)
    };
    if json {
        let mut whole = as_json(dataset);
        dataset
            .versions
            .iter()
            .enumerate()
            .for_each(|(at, version)| whole["versions"][at]["cached_on"] = cached_on(version).into());
        return session::print(format!("{whole}\n"));
    }
    let readers = &dataset.readers;
    let users = readers.users.iter().map(|user| format!("user {}", user_name(*user)));
    let accounts = readers.accounts.iter().map(|account| format!("account {account}"));
    let granted: Vec<_> =
        readers.everyone.then(|| "everyone".into()).into_iter().chain(accounts).chain(users).collect();
    let facts = [
        ("Name", dataset.name.clone()),
        ("Description", dataset.description.clone()),
        ("Labels", dataset.labels.join(", ")),
        ("Owner", user_name(dataset.owner).to_string()),
        ("Account", dataset.account.clone().unwrap_or_default()),
        ("Granted to", if granted.is_empty() { "nobody".into() } else { granted.join(", ") }),
        ("All versions", size_text(dataset.distinct_bytes)),
    ];
    let facts = facts
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name:14}{}\n", printable(value)));
    let row = |version: &Version| {
        [
            Cell::count(version.number.into()),
            Cell::text(timestamp(version.added).to_string()),
            Cell::text(&*user_name(version.added_by)),
            Cell::count(version.files),
            size(version.bytes),
            Cell::text(&version.source),
            Cell::text(cached_on(version)),
            Cell::text(&version.note),
        ]
    };
    let versions = Sheet::plain(
        ["Version", "Added", "By", "Files", "Size", "Source", "Cached on", "Note"],
        dataset.versions.iter().map(row),
    );
    session::print(format!("{}\n{versions}", String::from_iter(facts)))
}

pub fn files(files: &[DataFile], json: bool) -> Result<()> {
    let mut out = buffered_stdout();
    if json {
        out.write_all(b"[")?;
        for (at, file) in files.iter().enumerate() {
            let entry = json!({ "path": String::from_utf8_lossy(&file.path), "bytes": file.size, "sha256": hex(&file.sha256) });
            write!(out, "{}{entry}", if at == 0 { "" } else { "," })?;
        }
        out.write_all(b"]\n")?;
    } else {
        files.iter().try_for_each(|file| {
            writeln!(out, "{}  {:>12}  {}", hex(&file.sha256), file.size, path_text(file))
        })?;
    }
    Ok(out.flush()?)
}

pub fn quotas(quotas: &[Quota], json: bool) -> Result<()> {
    if json {
        let entry = |quota: &Quota| json!({ "account": quota.account, "used_bytes": quota.used_bytes, "limit_bytes": quota.limit_bytes });
        return session::print(format!("{}\n", Value::from_iter(quotas.iter().map(entry))));
    }
    let row = |quota: &Quota| {
        [Cell::text(&quota.account), size(quota.used_bytes), quota.limit_bytes.map_or(Cell::Blank, size)]
    };
    session::print(Sheet::plain(["Account", "Used", "Quota"], quotas.iter().map(row)))
}
