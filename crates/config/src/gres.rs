//! gres.conf.

use std::path::PathBuf;

use sluice_model::gres::{GPU, MAX_DEVICES_PER_GRES, MAX_GPUS_PER_NODE, is_shared, parse_count};
use sluice_model::index_set::IndexSet;

use crate::fields::Fields;
use crate::keys;
use crate::node_names::NameBudget;
use crate::problems::{Place, Report};
use crate::syntax::Line;
use crate::values::{self, Parsed};

const MAX_FILES_PER_GPU: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AutoDetect {
    Off,
    Nvml,
    /// Slurm's `rsmi`. AMD's GPUs are read from sysfs, with no library.
    Amd,
}

/// Which variables list a job's GPUs: gres.conf's `Flags`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GpuEnvironment {
    pub nvidia: bool,
    pub amd: bool,
    pub intel: bool,
    pub opencl: bool,
    /// List UUIDs instead of numbers.
    pub uuid: bool,
}

/// A line of gres.conf that sets `AutoDetect`, describes a resource, or both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GresLine {
    /// `None` is every node.
    pub nodes: Option<Vec<String>>,
    pub autodetect: Option<AutoDetect>,
    pub gpus: Option<GpuLine>,
    pub other: Option<ResourceLine>,
    /// `Flags=explicit`
    pub explicit: bool,
    /// `Flags=one_sharing`, or else `all_sharing`.
    pub one_sharing: Option<bool>,
}

impl GresLine {
    pub(crate) fn name(&self) -> Option<&str> {
        self.gpus.as_ref().map(|_| GPU).or(self.other.as_ref().map(|other| other.name.as_str()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuLine {
    pub kind: Option<String>,
    /// Each GPU's device files: one from `File`, several from `MultipleFiles`, none with `Count` alone.
    pub devices: Vec<Vec<PathBuf>>,
    pub cores: IndexSet,
    /// `None` if `Flags` names no variable.
    pub environment: Option<GpuEnvironment>,
    pub links: Option<Links>,
}

/// One GPU's connections, with the GPUs numbered in the order of the PCI bus.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Links {
    pub own_number: usize,
    pub to_each: Vec<u32>,
}

/// Shards, MPS or a resource that has nothing to do with GPUs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResourceLine {
    pub name: String,
    pub kind: Option<String>,
    pub count: Option<u64>,
    /// Each device's files. For shards and MPS they are those of the GPUs that `count` is spread over.
    pub devices: Vec<Vec<PathBuf>>,
}

pub(crate) struct Located {
    pub line: GresLine,
    pub place: Place,
}

pub(crate) fn read(lines: Vec<Line>, budget: &NameBudget, report: &Report) -> Vec<Located> {
    lines.into_iter().map(|line| read_line(line, budget, report)).collect()
}

fn read_line(line: Line, budget: &NameBudget, report: &Report) -> Located {
    let place = line[0].place.clone();
    let has = |key: &str| line.iter().any(|entry| entry.is(key));
    if !has("Name") && (!has("AutoDetect") || line.len() > 1 + usize::from(has("NodeName"))) {
        report.error(
            &place,
            "this line needs Name=gpu or another name, unless it has only AutoDetect and NodeName",
        );
    }
    let fields = Fields::new(&keys::GRES, line, report);
    let name = fields.given("Name", values::gres_name);
    let line = GresLine {
        one_sharing: one_sharing(name.as_deref(), &fields),
        nodes: fields.has("NodeName").then(|| fields.value("NodeName", |text| budget.expand(text))),
        autodetect: fields.text("AutoDetect").map(|word| match word {
            "nvml" => AutoDetect::Nvml,
            "rsmi" => AutoDetect::Amd,
            _ => AutoDetect::Off,
        }),
        gpus: (name.as_deref() == Some(GPU)).then(|| gpus(&fields, budget)),
        other: name.filter(|name| name != GPU).map(|name| other(name, &fields, budget)),
        explicit: fields.words("Flags").has("explicit"),
    };
    Located { line, place }
}

fn gpus(fields: &Fields, budget: &NameBudget) -> GpuLine {
    let single = fields.given("File", |text| device_files(text, MAX_GPUS_PER_NODE, budget));
    let multiple = fields.given("MultipleFiles", |text| device_files(text, MAX_FILES_PER_GPU, budget));
    if single.iter().flatten().any(|file| file.iter().any(|part| part == "nvidia-caps")) {
        let advice = "use AutoDetect=nvml, or one MultipleFiles= line for each";
        fields.warn(
            "File",
            format!("each file counts as a GPU, but a MIG instance needs three files: {advice}"),
        );
    }
    let count = fields.given("Count", values::within(0..=MAX_GPUS_PER_NODE));
    if single.is_some() && multiple.is_some() {
        fields.error("File", "File cannot be combined with MultipleFiles");
    }
    let devices = match (single, multiple) {
        (_, Some(files)) => vec![files],
        (Some(files), None) => files.into_iter().map(|file| vec![file]).collect(),
        (None, None) => vec![Vec::new(); count.unwrap_or(1)],
    };
    if count.is_some_and(|count| count != devices.len()) {
        fields.error(
            "Count",
            format!("Count differs from the number of GPUs that the files give, {}", devices.len()),
        );
    }
    GpuLine {
        kind: fields.given("Type", values::name),
        links: links(fields, devices.len()),
        devices,
        cores: fields
            .value("Cores", |text| values::parsed(text.trim_start_matches('[').trim_end_matches(']'))),
        environment: environment(fields),
    }
}

/// A list that makes no sense only costs the GPUs their preference for each other.
fn links(fields: &Fields, gpus: usize) -> Option<Links> {
    let count = |item: &str| if item == "-1" { Ok(None) } else { values::number(item).map(Some) };
    let counts: Vec<_> = fields.given("Links", |text| values::items(text).map(count).collect())?;
    if counts.is_empty() {
        return None;
    }
    let own: Vec<_> = (0..counts.len()).filter(|at| counts[*at].is_none()).collect();
    let ([own_number], 1, ..=MAX_GPUS_PER_NODE) = (own.as_slice(), gpus, counts.len()) else {
        fields.warn(
            "Links",
            "Links has no effect: it needs a line for one GPU, and -1 in that GPU's own place",
        );
        return None;
    };
    Some(Links { own_number: *own_number, to_each: counts.iter().map(|count| count.unwrap_or(0)).collect() })
}

fn other(name: String, fields: &Fields, budget: &NameBudget) -> ResourceLine {
    let single = fields.given("File", |text| device_files(text, MAX_DEVICES_PER_GRES, budget));
    let multiple = fields.given("MultipleFiles", |text| device_files(text, MAX_FILES_PER_GPU, budget));
    if single.is_some() && multiple.is_some() {
        fields.error("File", "File cannot be combined with MultipleFiles");
    }
    let devices: Vec<_> = single.into_iter().flatten().map(|file| vec![file]).chain(multiple).collect();
    let count =
        fields.given("Count", |text| parse_count(text).ok_or("expected a number like 100 or 4G".into()));
    if !is_shared(&name) && !devices.is_empty() && count.is_some_and(|count| count != devices.len() as u64) {
        fields.error("Count", format!("Count differs from the number of files, {}", devices.len()));
    }
    for key in ["Cores", "Links"].into_iter().filter(|_| !is_shared(&name)) {
        fields
            .warn(key, format!("{key} is not supported for {name}: only GPUs are chosen by where they lie"));
    }
    let kind = fields.given("Type", values::name);
    ResourceLine { name, kind, count, devices }
}

fn one_sharing(name: Option<&str>, fields: &Fields) -> Option<bool> {
    let flags = fields.words("Flags");
    let (one, all) = (flags.has("one_sharing"), flags.has("all_sharing"));
    if one && all {
        fields.error("Flags", "one_sharing cannot be combined with all_sharing");
    } else if (one || all) && !name.is_some_and(is_shared) {
        fields.warn("Flags", "one_sharing and all_sharing have an effect only on shards and MPS");
    }
    (one || all).then_some(one)
}

fn device_files(text: &str, most: usize, budget: &NameBudget) -> Parsed<Vec<PathBuf>> {
    let files = budget.expand(text)?;
    if !(1..=most).contains(&files.len()) {
        return Err(format!("expected 1 to {most} files"));
    }
    files.iter().map(|file| values::absolute_path(file)).collect()
}

fn environment(fields: &Fields) -> Option<GpuEnvironment> {
    let flags = fields.words("Flags");
    let named = ["nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env", "opencl_env"].map(|flag| flags.has(flag));
    let uuid = flags.has("env_uuid");
    let [nvidia, amd, intel, opencl] = match (named.contains(&true), flags.has("no_gpu_env")) {
        (true, true) => {
            fields.error("Flags", "no_gpu_env cannot be combined with a flag that names a variable");
            named
        }
        (false, false) if uuid => [true; 4],
        (false, false) => return None,
        _ => named,
    };
    Some(GpuEnvironment { nvidia, amd, intel, opencl, uuid })
}
