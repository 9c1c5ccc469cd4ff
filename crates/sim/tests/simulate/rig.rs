//! A folder with a configuration and a trace, and the command run on them.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use clap::Parser;
use serde_json::Value;

pub const FOUR_NODES: &str = "NodeName=n[1-4] CPUs=1\nPartitionName=main Nodes=ALL Default=YES\n";
pub const TWO_GPU_NODES: &str =
    "GresTypes=gpu\nNodeName=g[1-2] CPUs=16 Gres=gpu:h100:8\nPartitionName=main Nodes=ALL Default=YES\n";

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: sluice_sim::Options,
}

pub struct Rig(tempfile::TempDir);

/// A line for each job's submit time, run time, processors, limit and user.
pub fn swf(jobs: &[[i64; 5]]) -> String {
    let line = |([submit, run, size, limit, user], id): (&[i64; 5], u32)| {
        format!("{id} {submit} -1 {run} {size} -1 -1 {size} {limit} -1 1 {user} {user} -1 -1 -1 -1 -1\n")
    };
    jobs.iter().zip(1..).map(line).collect()
}

impl Rig {
    pub fn new(slurm_conf: &str, trace: impl AsRef<[u8]>) -> Self {
        let rig = Self(tempfile::tempdir().unwrap());
        rig.write("slurm.conf", slurm_conf).write("trace", trace);
        rig
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// In the arguments, and in what comes back, `@` is the folder.
    pub fn run(&self, arguments: &str) -> Result<String, String> {
        let folder = format!("{}/", self.0.path().display());
        let line = format!("simulate --config @slurm.conf @trace {arguments}");
        let words = line.split_whitespace().map(|word| word.replace('@', &folder));
        let command = Command::try_parse_from(words).map_err(|error| error.to_string())?;
        let mut out = Vec::new();
        sluice_sim::simulate(&command.options, &mut out)
            .map_err(|error| format!("{error:#}").replace(&folder, "@"))?;
        Ok(String::from_utf8(out).unwrap().replace(&folder, "@"))
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("--json {arguments}")).unwrap()).unwrap()
    }

    /// These columns of `--jobs`, joined by spaces, for each job.
    pub fn jobs(&self, arguments: &str, columns: &str) -> Vec<String> {
        self.run(&format!("--jobs @jobs.csv {arguments}")).unwrap();
        let text = self.read("jobs.csv");
        let picked = |row: csv::Result<HashMap<String, String>>| {
            let row = row.unwrap();
            let cells = columns.split(' ').map(|name| row[name].strip_suffix(".0").unwrap_or(&row[name]));
            cells.collect::<Vec<_>>().join(" ")
        };
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(picked).collect()
    }
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
