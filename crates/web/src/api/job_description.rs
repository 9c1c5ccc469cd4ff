//! slurmrestd's job description, as sbatch's options.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::failure::{Answer, Failure};

#[derive(Clone, Copy)]
enum Kind {
    Text,
    /// A whole number, bare or as `{set, infinite, number}`.
    Number,
    /// Unix seconds.
    Time,
    /// With the option for false, if there is one.
    Flag(&'static str),
    List,
    /// `gres/gpu:2`, for an option that takes this much less of it.
    Tres(&'static str),
    /// Each word of the list is an option of its own.
    Words(&'static [(&'static str, &'static str)]),
}

use Kind::{Flag, List, Number, Text, Time, Tres, Words};

const FLAGS: &[(&str, &str)] = &[
    ("KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep=yes"),
    ("NO_KILL_INVALID_DEPENDENCY", "kill-on-invalid-dep=no"),
    ("GRES_BINDING_ENFORCED", "gres-flags=enforce-binding"),
    ("GRES_BINDING_DISABLED", "gres-flags=disable-binding"),
    ("SPREAD_JOB", "spread-job"),
    ("PREFER_MINIMUM_NODE_COUNT", "use-min-nodes"),
];
const SHARING: &[(&str, &str)] =
    &[("none", "exclusive"), ("oversubscribe", "oversubscribe"), ("user", "exclusive=user")];
/// Where the description's word for a mail is not sbatch's.
const MAIL_WORDS: [(&str, &str); 4] =
    [("TIME=100%", "TIME_LIMIT"), ("TIME=", "TIME_LIMIT_"), ("%", ""), ("DEPENDENCY", "DEPEND")];

#[rustfmt::skip]
const FIELDS: &[(&str, Kind, &str)] = &[
    ("account", Text, "account"), ("array", Text, "array"), ("begin_time", Time, "begin"), ("clusters", Text, "clusters"),
    ("comment", Text, "comment"), ("constraints", Text, "constraint"), ("contiguous", Flag(""), "contiguous"),
    ("cpus_per_task", Number, "cpus-per-task"), ("cpus_per_tres", Tres("gpu:"), "cpus-per-gpu"), ("deadline", Time, "deadline"),
    ("dependency", Text, "dependency"), ("distribution", Text, "distribution"), ("excluded_nodes", List, "exclude"),
    ("flags", Words(FLAGS), ""), ("group_id", Text, "gid"), ("hold", Flag(""), "hold"), ("kill_on_node_fail", Flag("no-kill"), ""),
    ("licenses", Text, "licenses"), ("mail_type", List, "mail-type"), ("mail_user", Text, "mail-user"),
    ("memory_per_cpu", Number, "mem-per-cpu"), ("memory_per_node", Number, "mem"), ("memory_per_tres", Tres("gpu:"), "mem-per-gpu"),
    ("minimum_cpus_per_node", Number, "mincpus"), ("name", Text, "job-name"), ("nice", Number, "nice"), ("nodes", Text, "nodes"),
    ("ntasks_per_tres", Number, "ntasks-per-gpu"), ("open_mode", List, "open-mode"), ("overcommit", Flag(""), "overcommit"),
    ("partition", Text, "partition"), ("prefer", Text, "prefer"), ("priority", Number, "priority"), ("qos", Text, "qos"),
    ("requeue", Flag("no-requeue"), "requeue"), ("required_nodes", List, "nodelist"), ("required_switches", Number, "switches"),
    ("reservation", Text, "reservation"), ("segment_size", Number, "segment"), ("shared", Words(SHARING), ""),
    ("sockets_per_node", Number, "sockets-per-node"), ("standard_error", Text, "error"), ("standard_input", Text, "input"),
    ("standard_output", Text, "output"), ("tasks", Number, "ntasks"), ("tasks_per_core", Number, "ntasks-per-core"),
    ("tasks_per_node", Number, "ntasks-per-node"), ("tasks_per_socket", Number, "ntasks-per-socket"),
    ("temporary_disk_per_node", Number, "tmp"), ("threads_per_core", Number, "threads-per-core"), ("time_limit", Number, "time"),
    ("time_minimum", Number, "time-min"), ("tres_bind", Text, "tres-bind"), ("tres_per_job", Tres("gpu:"), "gpus"),
    ("tres_per_node", Tres(""), "gres"), ("tres_per_socket", Tres("gpu:"), "gpus-per-socket"), ("tres_per_task", Text, "tres-per-task"),
    ("user_id", Text, "uid"), ("wckey", Text, "wckey"),
    // Slurm has none of these.
    ("container_image", Text, "container-image"), ("container_mounts", List, "container-mounts"), ("datasets", List, "dataset"),
    ("elastic", Flag(""), "elastic"),
];

/// These make an option only together.
const JOINED: [(&str, Kind); 6] = [
    ("minimum_nodes", Number),
    ("maximum_nodes", Number),
    ("minimum_cpus", Number),
    ("kill_warning_signal", Text),
    ("kill_warning_delay", Number),
    ("kill_warning_flags", List),
];

#[derive(Deserialize)]
pub struct JobDescription {
    pub script: Option<String>,
    pub current_working_directory: Option<String>,
    pub environment: Option<Environment>,
    pub argv: Option<Vec<String>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of NAME=VALUE")]
pub enum Environment {
    Entries(Vec<String>),
    /// As the API's earlier versions had it.
    Table(std::collections::BTreeMap<String, String>),
}

impl Environment {
    pub fn entries(self) -> Vec<String> {
        match self {
            Self::Entries(entries) => entries,
            Self::Table(table) => table.into_iter().map(|(name, value)| format!("{name}={value}")).collect(),
        }
    }
}

/// Generated clients send these for what was never set.
fn is_unset(value: &Value) -> bool {
    let is_blank_number =
        value.get("set") == Some(&false.into()) && value.get("infinite") != Some(&true.into());
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty) || is_blank_number
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(items) => {
            Some(items.iter().map(|item| item.as_str()).collect::<Option<Vec<_>>>()?.join(","))
        }
        Value::Object(_) if value["infinite"] == true => Some("UNLIMITED".into()),
        Value::Object(_) => Some(value["number"].as_i64()?.to_string()),
        _ => None,
    }
}

fn as_options(name: &str, value: &Value, kind: Kind, option: &str) -> Option<Vec<String>> {
    let given = match kind {
        Flag(negation) => {
            return Some(Vec::from_iter(
                Some(if value.as_bool()? { option } else { negation }.to_owned())
                    .filter(|own| !own.is_empty()),
            ));
        }
        Words(known) => {
            return text(value)?
                .split(',')
                .map(|word| Some(known.iter().find(|own| own.0 == word)?.1.into()))
                .collect();
        }
        Time => match text(value)?.parse().ok()? {
            0 => return Some(Vec::new()),
            seconds => super::local_time(seconds)?,
        },
        Tres(start) => text(value)?
            .replace("gres/", "")
            .replace("gres:", "")
            .replace('=', ":")
            .strip_prefix(start)?
            .into(),
        List if name == "mail_type" => {
            MAIL_WORDS.iter().fold(text(value)?, |words, (theirs, ours)| words.replace(theirs, ours))
        }
        List if name == "open_mode" => text(value)?.to_lowercase(),
        Text | Number | List => text(value)?,
    };
    Some(vec![format!("{option}={given}")])
}

impl JobDescription {
    pub fn options(&self) -> Answer<Vec<String>> {
        let mut options = Vec::new();
        for (name, value) in self.rest.iter().filter(|(_, value)| !is_unset(value)) {
            let odd = || Failure::invalid(format!("job.{name}: Sluice cannot take this value"));
            match FIELDS.iter().find(|field| field.0 == name) {
                Some((_, kind, option)) => {
                    options.extend(as_options(name, value, *kind, option).ok_or_else(odd)?)
                }
                None if JOINED.iter().any(|field| field.0 == name) => drop(text(value).ok_or_else(odd)?),
                None if *value == false => {}
                None => return Err(Failure::invalid(format!("job.{name} is unknown or unsupported"))),
            }
        }
        let field = |name| self.rest.get(name).filter(|value| !is_unset(value)).and_then(text);
        options.extend(match (field("minimum_nodes"), field("maximum_nodes")) {
            (least, Some(most)) => Some(format!("nodes={}-{most}", least.as_deref().unwrap_or("1"))),
            (least, None) => least.map(|least| format!("nodes={least}")),
        });
        // Tasks and their CPUs say it otherwise.
        options.extend(
            field("minimum_cpus")
                .filter(|_| field("tasks").or(field("cpus_per_task")).is_none())
                .map(|cpus| format!("ntasks={cpus}")),
        );
        options.extend(field("kill_warning_signal").map(|signal| {
            let scope = if field("kill_warning_flags").is_some_and(|flags| flags.contains("BATCH_JOB")) {
                "B:"
            } else {
                ""
            };
            format!("signal={scope}{signal}@{}", field("kill_warning_delay").as_deref().unwrap_or("60"))
        }));
        options.extend(
            self.current_working_directory
                .iter()
                .filter(|folder| !folder.is_empty())
                .map(|folder| format!("chdir={folder}")),
        );
        Ok(options.into_iter().map(|option| format!("--{option}")).collect())
    }
}

impl JsonSchema for JobDescription {
    fn schema_name() -> Cow<'static, str> {
        "JobDescription".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let marked = json!({ "set": { "type": "boolean" }, "infinite": { "type": "boolean" }, "number": { "type": "integer" } });
        let shape = |kind| match kind {
            Text | Tres(_) => json!({ "type": "string" }),
            Number | Time => json!({ "type": ["integer", "object"], "properties": marked }),
            Flag(_) => json!({ "type": "boolean" }),
            List => json!({ "type": "array", "items": { "type": "string" } }),
            Words(known) => {
                json!({ "type": "array", "items": { "enum": Vec::from_iter(known.iter().map(|own| own.0)) } })
            }
        };
        let own =
            [("script", Text), ("current_working_directory", Text), ("environment", List), ("argv", List)];
        let fields = FIELDS.iter().map(|field| (field.0, field.1)).chain(JOINED).chain(own);
        json_schema!({ "type": "object", "additionalProperties": false, "properties": Value::from_iter(fields.map(|(name, kind)| (name, shape(kind)))) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(job: Value) -> Answer<String> {
        serde_json::from_value::<JobDescription>(job).unwrap().options().map(|words| words.join(" "))
    }

    #[test]
    fn each_field_is_an_option_that_sbatch_has() {
        let sbatch =
            sluice_cli::COMMANDS.iter().find(|command| command.name == "sbatch").unwrap().syntax.help();
        for (name, _, option) in FIELDS {
            assert!(sbatch.contains(&format!("--{option}")), "{name}");
        }
    }

    #[test]
    fn numbers_come_in_two_forms_and_what_is_unsupported_is_named() {
        let job = json!({ "time_limit": { "set": true, "number": 5 }, "tasks": 2, "priority": { "set": false }, "tres_per_job": "gres/gpu=2", "requeue": false, "network": "" });
        assert_eq!(options(job).unwrap(), "--no-requeue --ntasks=2 --time=5 --gpus=2");
        assert_eq!(
            options(json!({ "network": "x" })).unwrap_err().description,
            "job.network is unknown or unsupported"
        );
    }
}
