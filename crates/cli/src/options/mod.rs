//! Command-line options, each declared once with its class.
//!
//! A command's table drives its parsing, its `--help` and the compatibility page.

mod help;
mod parsed;
mod scan;
mod spec;

use std::ffi::OsString;
use std::process::ExitCode;

pub use parsed::{Given, InvalidOption, Options, Origin};
pub use scan::UsageError;
pub use spec::{Class, OptionSpec, Value};

use crate::session;

/// The options that every command has without declaring them. `-h` asks for help too, unless the
/// command gives that letter another meaning.
pub const COMMON: &[OptionSpec] = &[
    OptionSpec::flag("help", "Show this help").short('h').heading("Help"),
    OptionSpec::flag("usage", "Show the options in brief"),
    OptionSpec::flag("version", "Show the Slurm release that Sluice follows").short('V'),
];

/// How a command is called.
pub struct Syntax {
    pub name: &'static str,
    /// One line on what the command does.
    pub about: &'static str,
    /// The operands as the usage line shows them, such as `[JOB...]`. Empty if there are none.
    pub operands: &'static str,
    pub options: &'static [OptionSpec],
    /// Printed at the end of `--help`.
    pub after_help: &'static str,
    /// Whatever follows the first operand is an operand too, as a script's arguments are.
    pub operand_ends_options: bool,
    /// The exit status for a command line that cannot be read.
    pub usage_status: u8,
}

impl Syntax {
    /// A command without operands. Change the rest with `Syntax { operands, ..Syntax::new(..) }`.
    pub const fn new(name: &'static str, about: &'static str, options: &'static [OptionSpec]) -> Self {
        Self {
            name,
            about,
            operands: "",
            options,
            after_help: "",
            operand_ends_options: false,
            usage_status: 1,
        }
    }

    fn all_options(&self) -> impl Iterator<Item = &'static OptionSpec> + Clone + use<> {
        self.options.iter().chain(COMMON)
    }

    /// Reads the environment and then the arguments. Where that settles the command, as `--help` or a
    /// mistake does, this prints the answer and gives the exit status.
    pub fn read(&self, arguments: Vec<OsString>) -> Result<Options, ExitCode> {
        let refuse = |error: UsageError| {
            session::note(format_args!("{}: {error}", self.name));
            session::note(format_args!("Try \"{} --help\" for more information", self.name));
            ExitCode::from(self.usage_status)
        };
        let typed = self.parse(arguments).map_err(refuse)?;
        if let Some(text) = self.answer(&typed) {
            return Err(session::finish(self.name, session::print(&text).map(|()| ExitCode::SUCCESS)));
        }
        Ok(typed.over(self.environment(|name| std::env::var_os(name)).map_err(refuse)?))
    }

    fn answer(&self, options: &Options) -> Option<String> {
        options.iter().find_map(|given| match given.spec.long {
            "help" => Some(self.help()),
            "usage" => Some(self.usage()),
            "version" => Some(format!("slurm {}\n", sluice_model::SLURM_VERSION)),
            _ => None,
        })
    }
}

/// Checks a table against Slurm's long options, given as `--one --two`: each is there once, and
/// whatever else is there is classed as an extension.
#[cfg(test)]
pub fn assert_covers(table: &'static [OptionSpec], slurm_options: &str) {
    use std::collections::HashSet;

    let slurm: HashSet<_> =
        slurm_options.split_whitespace().map(|name| name.trim_start_matches('-')).collect();
    let (mut names, mut letters) = (HashSet::new(), HashSet::new());
    for spec in table.iter().chain(COMMON) {
        for name in spec.names() {
            assert!(names.insert(name), "--{name} is declared twice");
        }
    }
    for spec in table {
        assert!(spec.short.is_none_or(|letter| letters.insert(letter)), "--{} reuses a letter", spec.long);
        let known = slurm.contains(spec.long) || matches!(spec.class, Class::Extension(_));
        assert!(known, "--{} is not Slurm's, so it must be classed as an extension", spec.long);
    }
    let missing: Vec<_> = slurm.difference(&names).collect();
    assert!(missing.is_empty(), "not classed: {missing:?}");
}
