//! `PrivateData`, in slurm.conf and in slurmdbd.conf.

use sluice_model::access::Private;

use crate::problems::Report;
use crate::syntax::Reader;
use crate::values::{self, Parsed};
use crate::{Config, Problems};

pub(crate) fn kinds(text: &str) -> Parsed<Vec<Private>> {
    let mut kinds = Vec::new();
    for word in values::items(text) {
        match word.to_ascii_lowercase().as_str() {
            "all" => kinds.extend(Private::ALL),
            // Slurm still takes `cloud`, which no longer hides anything.
            "none" | "cloud" => {}
            word => kinds.push(values::parsed(word)?),
        }
    }
    kinds.sort();
    kinds.dedup();
    Ok(kinds)
}

impl Config {
    /// What dbd hides: all that slurm.conf names, and what a slurmdbd.conf beside it does. Only dbd reads
    /// that file, since it is private, and takes nothing else from it.
    pub fn private_in_accounting(&self) -> Result<Vec<Private>, Problems> {
        let report = Report::default();
        let lines = Reader::new(&report).optional_file(&self.file.with_file_name("slurmdbd.conf"));
        let mut private = self.private.clone();
        for entry in lines.iter().flatten().filter(|entry| entry.is("PrivateData")) {
            match kinds(&entry.value) {
                Ok(more) => private.extend(more),
                Err(why) => report.error(&entry.place, format!("PrivateData: {why}")),
            }
        }
        if report.has_errors() { Err(Problems(report.problems())) } else { Ok(private) }
    }
}
