//! sinfo: the controller sends every node and partition, and this selects, groups and prints them.

mod fields;
mod options;
mod request;
mod rows;
mod state;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use sluice_model::access::Private;

use self::fields::FIELDS;
pub use self::options::SYNTAX;
use self::request::Request;
use crate::format::listing::NO_RESERVATIONS;
use crate::json_option::{self, Printer};
use crate::options::Options;
use crate::session::{self, Cluster};
use crate::{format, json};

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    session::run(&SYNTAX, arguments, |options| {
        crate::clusters::in_each(SYNTAX.name, &options, |options| run(options).map(|()| ExitCode::SUCCESS))
    })
}

fn run(options: &Options) -> Result<()> {
    if let Some(help) = FIELDS.help(options) {
        return session::print(help);
    }
    if json_option::lists_versions(options)? {
        return Ok(());
    }
    let request = Request::read(options)?;
    let mut cluster = Cluster::new(SYNTAX.name)?;
    let name = cluster.select(options.value("clusters"))?;
    let settings = options.has("json").then(|| cluster.config()).transpose()?;
    let printer = settings.map(|settings| Printer::of_controller(SYNTAX.name, &settings));
    if options.has("reservation") {
        let views = cluster.reservations()?;
        return match printer {
            Some(printer) => printer.print(json::reservations(&views, format::now())),
            None if views.is_empty() => session::print(NO_RESERVATIONS.to_owned() + "\n"),
            None => session::print(format::reservation::table(&views, !options.has("noheader"))),
        };
    }
    loop {
        let view = cluster.view_of(&[Private::Partitions, Private::Nodes])?;
        match &printer {
            Some(printer) => rows::print_json(printer, &request, &view)?,
            None => request.listing.print(name.as_deref(), |out| rows::write(out, &request, &view))?,
        }
        if !request.listing.again() {
            return Ok(());
        }
    }
}
