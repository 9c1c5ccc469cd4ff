//! Reads arguments by the rules of `getopt_long`.
//!
//! This works on clap's lexer, since clap's parser differs in ways that scripts would notice: it drops
//! the `=` of `-o=x`, and cannot attach an optional value to a letter.

use std::ffi::{OsStr, OsString};

use clap_lex::{ArgCursor, RawArgs, ShortFlags};

use super::{Class, Given, OptionSpec, Options, Origin, Syntax, Value};

/// Arguments that cannot be read. The first five are worded as `getopt_long` words them.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UsageError {
    #[error("unrecognized option '--{0}'")]
    UnknownName(String),
    #[error("invalid option -- '{0}'")]
    UnknownLetter(String),
    #[error("option '--{0}' is ambiguous; possibilities: {1}")]
    Ambiguous(String, String),
    #[error("option '--{0}' requires an argument")]
    MissingValue(&'static str),
    #[error("option '--{0}' doesn't allow an argument")]
    UnwantedValue(&'static str),
    #[error("error: the value of --{0} is not valid UTF-8")]
    NotText(&'static str),
    #[error("error: --{0} is not supported by Sluice")]
    Unsupported(&'static str),
    #[error("error: --{0}, which {1} sets, is not supported by Sluice")]
    UnsupportedVariable(&'static str, &'static str),
    #[error("error: Unrecognized option: {0}")]
    UnwantedOperand(String),
}

impl Syntax {
    /// Reads a command line alone, without the environment.
    pub fn parse(&self, arguments: impl IntoIterator<Item: Into<OsString>>) -> Result<Options, UsageError> {
        self.parse_from(arguments, &Origin::CommandLine)
    }

    pub fn parse_from(
        &self,
        arguments: impl IntoIterator<Item: Into<OsString>>,
        origin: &Origin,
    ) -> Result<Options, UsageError> {
        let raw = RawArgs::new(arguments);
        let mut scan = Scan { syntax: self, raw: &raw, cursor: raw.cursor(), origin, given: Vec::new() };
        let mut operands = Vec::new();
        while let Some(argument) = raw.next(&mut scan.cursor) {
            if argument.is_escape() {
                break;
            } else if let Some((name, value)) = argument.to_long() {
                scan.long(name, value)?;
            } else if let Some(letters) = argument.to_short() {
                scan.letters(letters)?;
            } else {
                operands.push(argument.to_value_os().to_owned());
                if self.operand_ends_options {
                    break;
                }
            }
        }
        operands.extend(std::iter::from_fn(|| raw.next_os(&mut scan.cursor)).map(OsStr::to_owned));
        match operands.first() {
            Some(operand) if self.operands.is_empty() => {
                Err(UsageError::UnwantedOperand(operand.to_string_lossy().into_owned()))
            }
            _ => Ok(Options { table: self.options, given: scan.given, operands }),
        }
    }

    /// The options that variables give. A flag's variable counts unless it says `0` or `no`.
    pub fn environment(&self, variable: impl Fn(&str) -> Option<OsString>) -> Result<Options, UsageError> {
        let mut given = Vec::new();
        for (spec, name) in
            self.options.iter().flat_map(|spec| spec.env.iter().map(move |name| (spec, *name)))
        {
            let Some(value) = variable(name) else { continue };
            let value = text(spec, &value)?;
            let is_off = ["0", "no", "false"].iter().any(|word| word.eq_ignore_ascii_case(&value));
            let value = match spec.value {
                Value::None if is_off => continue,
                Value::Required(_) if value.is_empty() => continue,
                Value::None => None,
                Value::Required(_) | Value::Optional(_) => Some(value).filter(|value| !value.is_empty()),
            };
            if spec.class == Class::Unsupported {
                return Err(UsageError::UnsupportedVariable(spec.long, name));
            }
            given.push(Given { spec, value, origin: Origin::Environment(name) });
        }
        Ok(Options { table: self.options, given, operands: Vec::new() })
    }

    fn find_long(&self, typed: &str) -> Result<&'static OptionSpec, UsageError> {
        if let Some(spec) = self.all_options().find(|spec| spec.names().any(|name| name == typed)) {
            return Ok(spec);
        }
        let mut candidates: Vec<_> = self
            .all_options()
            .filter_map(|spec| Some((spec.names().find(|name| name.starts_with(typed))?, spec)))
            .collect();
        candidates.sort_by_key(|(name, _)| *name);
        match candidates[..] {
            [] => Err(UsageError::UnknownName(typed.into())),
            [(_, spec)] => Ok(spec),
            _ => {
                let names: Vec<_> = candidates.iter().map(|(name, _)| format!("'--{name}'")).collect();
                Err(UsageError::Ambiguous(typed.into(), names.join(" ")))
            }
        }
    }
}

fn text(spec: &OptionSpec, value: &OsStr) -> Result<String, UsageError> {
    value.to_str().map(str::to_owned).ok_or(UsageError::NotText(spec.long))
}

struct Scan<'a> {
    syntax: &'a Syntax,
    raw: &'a RawArgs,
    cursor: ArgCursor,
    origin: &'a Origin,
    given: Vec<Given>,
}

impl<'a> Scan<'a> {
    fn long(&mut self, name: Result<&str, &OsStr>, value: Option<&'a OsStr>) -> Result<(), UsageError> {
        let name = name.map_err(|name| UsageError::UnknownName(name.to_string_lossy().into_owned()))?;
        self.take(self.syntax.find_long(name)?, value)
    }

    fn letters(&mut self, mut letters: ShortFlags<'a>) -> Result<(), UsageError> {
        while let Some(letter) = letters.next_flag() {
            let letter =
                letter.map_err(|rest| UsageError::UnknownLetter(rest.to_string_lossy().into_owned()))?;
            let spec = self.syntax.all_options().find(|spec| spec.short == Some(letter));
            let spec = spec.ok_or_else(|| UsageError::UnknownLetter(letter.into()))?;
            let attached = if spec.value == Value::None { None } else { letters.next_value_os() };
            self.take(spec, attached)?;
        }
        Ok(())
    }

    fn take(&mut self, spec: &'static OptionSpec, attached: Option<&'a OsStr>) -> Result<(), UsageError> {
        if spec.class == Class::Unsupported {
            return Err(UsageError::Unsupported(spec.long));
        }
        let value = match (spec.value, attached) {
            (Value::None, Some(_)) => return Err(UsageError::UnwantedValue(spec.long)),
            (Value::Required(_), None) => {
                Some(self.raw.next_os(&mut self.cursor).ok_or(UsageError::MissingValue(spec.long))?)
            }
            _ => attached,
        };
        let value = value.map(|value| text(spec, value)).transpose()?;
        self.given.push(Given { spec, value, origin: self.origin.clone() });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[OptionSpec] = &[
        OptionSpec::flag("noheader", "").short('h').env(&["NO_HEADER"]),
        OptionSpec::value("sort", "KEYS", "").short('S').aliases(&["sorted"]).env(&["SORT"]),
        OptionSpec::optional("jobs", "IDS", "").short('j'),
        OptionSpec::flag("sibling", "").unsupported().env(&["SIBLING"]),
    ];
    const SYNTAX: Syntax = Syntax { operands: "[JOB]", ..Syntax::new("test", "", TABLE) };

    fn read(syntax: &Syntax, line: &str) -> String {
        syntax.parse(line.split(' ')).map_or_else(
            |error| error.to_string(),
            |options| {
                let given = options.iter().map(|given| format!("{}={}", given.spec.long, given.text()));
                let operands = options.operands.iter().map(|operand| operand.display().to_string());
                given.chain(operands).collect::<Vec<_>>().join(" ")
            },
        )
    }

    #[test]
    fn arguments_read_as_getopt_long_reads_them() {
        let cases = [
            ("-hS-t", "noheader= sort=-t"),
            ("-S=t --so -i", "sort==t sort=-i"),
            ("-j 5 -j6 --jobs=7 --jobs 8", "jobs= jobs=6 jobs=7 jobs= 5 8"),
            ("7 --noh -- -h", "noheader= 7 -h"),
            ("--s", "option '--s' is ambiguous; possibilities: '--sibling' '--sort'"),
            ("--sib", "error: --sibling is not supported by Sluice"),
            ("-hY", "invalid option -- 'Y'"),
            ("--sort", "option '--sort' requires an argument"),
            ("--noheader=1", "option '--noheader' doesn't allow an argument"),
        ];
        for (line, expected) in cases {
            assert_eq!(read(&SYNTAX, line), expected);
        }
        assert_eq!(read(&Syntax { operand_ends_options: true, ..SYNTAX }, "-h job -S"), "noheader= job -S");
        assert_eq!(read(&Syntax { operands: "", ..SYNTAX }, "job"), "error: Unrecognized option: job");
    }

    #[test]
    fn the_command_line_overrides_the_environment() {
        let variables = |name: &str| (name != "SIBLING").then(|| "0".into());
        let options = SYNTAX.parse(["-St"]).unwrap().over(SYNTAX.environment(variables).unwrap());
        assert_eq!(options.all("sort").map(Given::text).collect::<Vec<_>>(), ["0", "t"]);
        assert_eq!(options.value("sort"), Some("t"));
        assert!(!options.has("noheader"));
        let refusal = SYNTAX.environment(|_| Some("1".into())).unwrap_err();
        assert_eq!(refusal, UsageError::UnsupportedVariable("sibling", "SIBLING"));
    }
}
