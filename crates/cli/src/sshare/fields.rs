//! sshare's columns.

use sluice_model::accounts::Shares;
use sluice_model::priority::{SharePage, ShareView};
use sluice_model::usage::TresAmount;

use crate::format::{Align, Column};

pub struct Row<'a> {
    pub share: &'a ShareView,
    /// How many of the accounts above it are shown.
    pub depth: usize,
    pub page: &'a SharePage,
}

pub struct Field {
    pub name: &'static str,
    width: usize,
    pub text: fn(&Row<'_>) -> String,
}

impl Field {
    pub fn column(&self, shape: Option<(usize, Align)>) -> Column {
        let align = if self.name == "Account" { Align::Left } else { Align::Right };
        let (width, align) = shape.unwrap_or((self.width, align));
        Column::new(self.name, width, align)
    }
}

const fn field(name: &'static str, width: usize, text: fn(&Row<'_>) -> String) -> Field {
    Field { name, width, text }
}

/// An abbreviation means the first that it fits.
#[rustfmt::skip]
pub const FIELDS: &[Field] = &[
    field("Account", 20, |row| format!("{}{}", " ".repeat(row.depth), row.share.account)),
    field("Cluster", 10, |row| row.page.cluster.clone()),
    field("EffectvUsage", 13, |row| decimal(true, row.share.standing.effective_usage)),
    field("FairShare", 10, |row| decimal(row.share.user.is_some(), row.share.standing.factor)),
    field("GrpTRESMins", 30, |row| row.by_tres(|name| row.share.budget(name))),
    field("GrpTRESRaw", 30, |row| row.minutes(&row.share.used_seconds)),
    field("ID", 6, |row| row.share.id.0.to_string()),
    field("LevelFS", 10, |row| decimal(!row.is_root() && row.share.shares != Shares::Parent, row.share.standing.level)),
    field("NormShares", 11, |row| decimal(true, row.share.standing.shares)),
    field("NormUsage", 11, |row| decimal(!row.is_root(), row.share.standing.usage)),
    field("Partition", 12, |row| row.share.partition.clone().unwrap_or_default()),
    field("RawShares", 10, |row| match row.share.shares {
        _ if row.is_root() => String::new(),
        Shares::Own(shares) => shares.to_string(),
        Shares::Parent => "parent".into(),
    }),
    field("RawUsage", 11, |row| (row.share.standing.raw_usage as u64).to_string()),
    field("TRESRunMins", 30, |row| row.minutes(&row.share.promised_seconds)),
    field("User", 10, |row| row.share.user.clone().unwrap_or_default()),
];

fn decimal(applies: bool, number: f64) -> String {
    if applies { format!("{number:.6}") } else { String::new() }
}

impl Row<'_> {
    fn is_root(&self) -> bool {
        self.share.user.is_none() && self.share.parent.is_empty()
    }

    fn by_tres(&self, amount: impl Fn(&str) -> Option<u64>) -> String {
        let entries = self.page.tres.iter().filter_map(|name| Some(format!("{name}={}", amount(name)?)));
        entries.collect::<Vec<_>>().join(",")
    }

    fn minutes(&self, seconds: &[TresAmount]) -> String {
        self.by_tres(|name| Some((TresAmount::among(seconds, name) / 60.0) as u64))
    }
}
