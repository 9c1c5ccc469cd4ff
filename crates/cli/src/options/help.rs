//! `--help` and `--usage`, laid out by clap.

use clap::{Arg, ArgAction, Command};

use super::{Class, OptionSpec, Syntax, Value};

const WIDTH: usize = 110;

impl Syntax {
    pub fn help(&self) -> String {
        self.command().render_help().to_string()
    }

    /// The supported options in clap's terms, for help, man pages and completions. It parses nothing.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.name)
            .about(self.about)
            .override_usage(format!("{} [OPTIONS] {}", self.name, self.operands).trim_end().to_owned())
            .after_help(self.closing_text())
            .disable_help_flag(true)
            .max_term_width(WIDTH);
        let mut letters = Vec::new();
        for spec in self.all_options() {
            if let Some(heading) = spec.heading {
                command = command.next_help_heading(heading);
            }
            if spec.class != Class::Unsupported {
                command =
                    command.arg(argument(spec).short(spec.short.filter(|letter| !letters.contains(letter))));
            }
            letters.extend(spec.short);
        }
        command
    }

    pub fn usage(&self) -> String {
        let supported = self.all_options().filter(|spec| spec.class != Class::Unsupported);
        let words = supported.map(|spec| match spec.value {
            Value::None => format!("[--{}]", spec.long),
            Value::Required(name) => format!("[--{}={name}]", spec.long),
            Value::Optional(name) => format!("[--{}[={name}]]", spec.long),
        });
        let text = format!("Usage: {} {} {}", self.name, words.collect::<Vec<_>>().join(" "), self.operands);
        let mut command = Command::new(self.name).about(text).help_template("{about}").max_term_width(WIDTH);
        format!("{}\n", command.render_help().to_string().trim_end())
    }

    fn closing_text(&self) -> String {
        let unsupported = self.options.iter().filter(|spec| spec.class == Class::Unsupported);
        let names: Vec<_> = unsupported.map(|spec| format!("--{}", spec.long)).collect();
        if names.is_empty() {
            return self.after_help.into();
        }
        format!("{}\n\nNot supported: {}", self.after_help.trim_end(), names.join(" ")).trim_start().into()
    }
}

fn argument(spec: &OptionSpec) -> Arg {
    let mut help = spec.help.to_owned();
    if let Class::NotNeeded(why) = spec.class {
        help += &format!(" (not needed: {why})");
    }
    if !spec.env.is_empty() {
        help += &format!(" [env: {}]", spec.env.join(", "));
    }
    let argument = Arg::new(spec.long).long(spec.long).visible_aliases(spec.aliases).help(help);
    match spec.value {
        Value::None => argument.action(ArgAction::SetTrue),
        Value::Required(name) => argument.value_name(name),
        Value::Optional(name) => argument.value_name(name).num_args(0..=1).require_equals(true),
    }
}
