//! The records of `scontrol show`. Each function returns a whole record, with the newline or blank
//! line that ends it.

mod job;
mod license;
mod node;
mod partition;
mod reservation;
mod step;

use std::fmt::{Display, Write};

pub use job::job;
pub use license::license;
pub use node::node;
pub use partition::partition;
pub use reservation::reservation;
use sluice_model::time::Timestamp;
use sluice_model::view::ConfigView;
pub use step::step;

use crate::format::{Value, push_printable, timestamp};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    /// `--oneliner`
    pub one_line: bool,
    /// `--details`
    pub details: bool,
}

/// Lines of `Key=value` pairs, all but the first indented.
struct Record {
    style: Style,
    text: String,
    /// What comes before the next pair.
    separator: &'static str,
}

impl Record {
    fn new(style: Style) -> Self {
        Self { style, text: String::new(), separator: "" }
    }

    /// Starts a line, if a pair follows.
    fn line(&mut self) -> &mut Self {
        self.separator = if self.style.one_line { " " } else { "\n   " };
        self
    }

    fn put(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.text.extend([std::mem::replace(&mut self.separator, " "), key, "="]);
        push_printable(&mut self.text, &value.to_string());
        self
    }

    fn put_some(&mut self, key: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// Leaves out an empty value.
    fn put_any(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.put_some(key, Some(value.to_string()).filter(|text| !text.is_empty()))
    }

    fn finish(self) -> String {
        self.text + if self.style.one_line { "\n" } else { "\n\n" }
    }
}

fn time_or(time: Option<Timestamp>, otherwise: &str) -> Value<'_> {
    time.map_or(otherwise.into(), |time| Value::time(Some(time)))
}

/// `BOOT_TIME` and `NEXT_JOB_ID` go between their neighbours, so one chosen setting is shown alone.
pub fn config(config: &ConfigView) -> String {
    let mut settings: Vec<_> =
        config.settings.iter().map(|setting| (setting.key.as_str(), setting.value.clone())).collect();
    let running = [
        ("BOOT_TIME", timestamp(config.booted).to_string()),
        ("NEXT_JOB_ID", config.next_job_id.to_string()),
    ];
    for (key, value) in running {
        let follows = |(other, _): &(&str, String)| other.to_ascii_uppercase().as_str() > key;
        if let Some(place @ 1..) = settings.iter().position(follows) {
            settings.insert(place, (key, value));
        }
    }
    let mut text = format!("Configuration data as of {}\n", timestamp(config.loaded));
    for (key, value) in settings {
        let _ = write!(text, "{key:<23} = ");
        push_printable(&mut text, &value);
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use sluice_model::ids::JobId;
    use sluice_model::view::Setting;

    use super::*;
    use crate::format::samples::mask_times;

    #[test]
    fn the_running_values_take_their_places_among_the_settings() {
        let setting = |key: &str| Setting { key: key.into(), value: "x".into() };
        let settings = ["BatchStartTimeout", "ClusterName", "OverTimeLimit"].map(setting).into();
        let expected = "\
Configuration data as of <time>
BatchStartTimeout       = x
BOOT_TIME               = <time>
ClusterName             = x
NEXT_JOB_ID             = 4
OverTimeLimit           = x
";
        let view = ConfigView { settings, next_job_id: JobId(4), ..ConfigView::default() };
        assert_eq!(mask_times(&config(&view)), expected);
    }
}
