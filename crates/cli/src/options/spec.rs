//! The declaration of one option.

/// What follows an option. The text is the value's name in `--help`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value {
    None,
    Required(&'static str),
    /// Given only as `--long=VALUE` or `-sVALUE`.
    Optional(&'static str),
}

/// What Sluice does with an option.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Honoured,
    /// An alias or extension that Slurm lacks, with a note on what it means.
    Extension(&'static str),
    /// Accepted, with the reason why there is nothing to do.
    NotNeeded(&'static str),
    /// An error that names the option.
    Unsupported,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OptionSpec {
    /// Without the hyphens.
    pub long: &'static str,
    pub short: Option<char>,
    /// Other long names.
    pub aliases: &'static [&'static str],
    pub value: Value,
    /// Variables that give the option when the command line does not.
    pub env: &'static [&'static str],
    pub help: &'static str,
    /// Starts a section of `--help`, which lasts until the next heading in the table.
    pub heading: Option<&'static str>,
    pub class: Class,
}

impl OptionSpec {
    pub const fn flag(long: &'static str, help: &'static str) -> Self {
        Self {
            long,
            short: None,
            aliases: &[],
            value: Value::None,
            env: &[],
            help,
            heading: None,
            class: Class::Honoured,
        }
    }

    pub const fn value(long: &'static str, value_name: &'static str, help: &'static str) -> Self {
        Self { value: Value::Required(value_name), ..Self::flag(long, help) }
    }

    pub const fn optional(long: &'static str, value_name: &'static str, help: &'static str) -> Self {
        Self { value: Value::Optional(value_name), ..Self::flag(long, help) }
    }

    pub const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    pub const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn env(self, env: &'static [&'static str]) -> Self {
        Self { env, ..self }
    }

    pub const fn heading(self, heading: &'static str) -> Self {
        Self { heading: Some(heading), ..self }
    }

    pub const fn extension(self, note: &'static str) -> Self {
        Self { class: Class::Extension(note), ..self }
    }

    pub const fn not_needed(self, why: &'static str) -> Self {
        Self { class: Class::NotNeeded(why), ..self }
    }

    pub const fn unsupported(self) -> Self {
        Self { class: Class::Unsupported, ..self }
    }

    /// The long name and its aliases.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.long).chain(self.aliases.iter().copied())
    }
}
