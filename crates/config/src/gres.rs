//! gres.conf.

use std::path::PathBuf;

use sluice_model::gres::{GPU, MAX_GPUS_PER_NODE};

use crate::fields::Fields;
use crate::node_names::NameBudget;
use crate::problems::{Place, Report, excerpt};
use crate::syntax::Line;
use crate::values::{self, Parsed};
use crate::{AutoDetect, GpuEnvironment, GpuLine, GresLine, keys};

const MAX_FILES_PER_GPU: usize = 16;

pub(crate) struct Located {
    pub line: GresLine,
    pub place: Place,
}

pub(crate) fn read(lines: Vec<Line>, budget: &NameBudget, report: &Report) -> Vec<Located> {
    lines.into_iter().filter_map(|line| read_line(line, budget, report)).collect()
}

fn read_line(line: Line, budget: &NameBudget, report: &Report) -> Option<Located> {
    let place = line[0].place.clone();
    let other = line.iter().find(|entry| entry.is("Name") && !entry.value.eq_ignore_ascii_case(GPU));
    if let Some(name) = other {
        report.warn(
            &name.place,
            format!("Name={} is not supported: {}", excerpt(&name.value), keys::ONLY_GPUS),
        );
        return None;
    }
    let has = |key: &str| line.iter().any(|entry| entry.is(key));
    if !has("Name") && (!has("AutoDetect") || line.len() > 1 + usize::from(has("NodeName"))) {
        report.error(&place, "this line needs Name=gpu, unless it has only AutoDetect and NodeName");
    }
    let fields = Fields::new(&keys::GRES, line, report);
    let line = GresLine {
        nodes: fields.has("NodeName").then(|| fields.value("NodeName", |text| budget.expand(text))),
        autodetect: fields
            .text("AutoDetect")
            .map(|word| if word == "nvml" { AutoDetect::Nvml } else { AutoDetect::Off }),
        gpus: fields.has("Name").then(|| gpus(&fields, budget)),
    };
    Some(Located { line, place })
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
        devices,
        cores: fields
            .value("Cores", |text| values::parsed(text.trim_start_matches('[').trim_end_matches(']'))),
        environment: environment(fields),
    }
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
