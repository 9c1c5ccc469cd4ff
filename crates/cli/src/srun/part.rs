//! One program of a step, with what it asks for and how its tasks are started.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use sluice_model::binding::{CpuBind, CpuBindKind, GpuBind};
use sluice_model::gres::Gres;
use sluice_model::ids::JobRef;
use sluice_model::interactive::RunningJob;
use sluice_model::launch_settings::{LaunchSettings, Mpi};
use sluice_model::link::TaskLaunch;
use sluice_model::resources::Resources;
use sluice_model::spec::{Holder, ProcessContext, Submission};
use sluice_model::step::{StepAsk, StepShape};

use super::multi_prog::Programs;
use super::program::{self, Broadcast};
use super::{inherited, shape, torch};
use crate::allocation::{container, environment, job};
use crate::input;
use crate::options::Options;

pub struct Part {
    pub options: Options,
    pub shape: StepShape,
    /// Without what depends on the step's layout: variables, streams and each rank's program.
    pub launch: TaskLaunch,
    pub programs: Option<Programs>,
    pub broadcast: Option<Broadcast>,
}

impl Part {
    /// Reads settled options. What it had to adjust is added to `warnings`.
    pub fn read(options: Options, settings: &LaunchSettings, warnings: &mut Vec<String>) -> Result<Self> {
        let programs =
            options.has("multi-prog").then(|| Programs::load(Path::new(&options.operands[0]))).transpose()?;
        let mut shape = shape::read(&options, warnings)?;
        let asked = Arc::make_mut(&mut shape.resources);
        if asked.tasks.or(asked.tasks_per_node).is_none() {
            asked.tasks = programs.as_ref().and_then(Programs::task_count);
        }
        if let Some((programs, tasks)) = programs.as_ref().zip(asked.tasks) {
            programs.check(tasks)?;
        }
        let launch = launch(&options, &shape.resources, settings, warnings)?;
        let broadcast = program::prepare(&options, &launch, settings)?;
        Ok(Self { options, shape, launch, programs, broadcast })
    }

    fn name(&self) -> String {
        let program = Path::new(&self.options.operands[0]);
        let default = || program.file_name().unwrap_or(program.as_os_str()).to_string_lossy().into_owned();
        self.options.value("job-name").filter(|name| !name.is_empty()).map_or_else(default, str::to_owned)
    }

    /// The job that srun makes for this part when it is run outside an allocation.
    pub fn submission(&self, submit_line: &str) -> Result<Submission> {
        let mut options = self.options.clone();
        inherited::drop_variable(&mut options, "SLURM_STEP_GRES");
        if !self.shape.task_nodes.is_empty() {
            inherited::imply(&mut options, &["--nodelist", &self.shape.task_nodes.join(",")])?;
        }
        let mut submission = job::submission(&options, &self.name(), submit_line, &mut Vec::new())?;
        let (for_job, for_step) = (Arc::make_mut(&mut submission.spec.resources), &self.shape.resources);
        (for_job.tasks, for_job.min_nodes, for_job.max_nodes) =
            (for_step.tasks, for_step.min_nodes, for_step.max_nodes);
        if self.launch.torch && self.shape.task_nodes.is_empty() {
            torch::spread_ranks(for_job);
        }
        submission.spec.holder = Some(Holder::Srun);
        submission.spec.command = Some(options.operands[0].to_string_lossy().into());
        Ok(submission)
    }

    /// For an allocation that srun was run in.
    pub fn ask_in(&self, job: JobRef) -> Result<StepAsk> {
        let ports = |text: &str| {
            if text.is_empty() {
                Ok(Some(0))
            } else {
                text.parse().map(|count| Some(count).filter(|count| *count > 0))
            }
        };
        Ok(StepAsk {
            job,
            name: self.name(),
            shape: self.shape.clone(),
            time_limit: self.options.read("time", input::time_limit)?,
            no_kill: job::no_kill(&self.options)?,
            ports: self.options.read("resv-ports", ports)?.flatten(),
        })
    }

    /// For the job that was made for it, all of whose nodes it takes.
    pub fn ask_of(&self, own: &RunningJob) -> Result<StepAsk> {
        let job = JobRef { id: own.attempt.job, tasks: None, step: None, component: None };
        let mut ask = StepAsk { time_limit: None, ..self.ask_in(job)? };
        let asked = Arc::make_mut(&mut ask.shape.resources);
        let nodes = Some((own.allocation.shares.len() as u32).min(asked.tasks.unwrap_or(u32::MAX)));
        (asked.min_nodes, asked.max_nodes) = (nodes, nodes);
        if self.launch.torch
            && let Some(count) = torch::unasked_gpus(&self.options, asked, own)
        {
            asked.gres_per_node.push(Gres::gpus(None, count));
            if torch::lacks_count(&self.options) {
                asked.tasks_per_gpu = Some(1);
            }
        }
        // Tasks that the user did not count share all of the job's CPUs, and so do ranks on nodes of their own.
        let is_counted = asked.tasks.or(asked.tasks_per_node).or(asked.tasks_per_gpu).is_some();
        ask.shape.exact &= is_counted && !(self.launch.torch && self.options.has("exclusive"));
        (asked.constraint, asked.prefer, asked.required_nodes, asked.excluded_nodes) = Default::default();
        Ok(ask)
    }
}

fn launch(
    options: &Options,
    asked: &Resources,
    settings: &LaunchSettings,
    warnings: &mut Vec<String>,
) -> Result<TaskLaunch> {
    let context = ProcessContext {
        arguments: options.operands.iter().map(|word| Bytes::copy_from_slice(word.as_bytes())).collect(),
        umask: environment::file_mask()?,
        limits: environment::soft_limits()?,
        propagate: options.read("propagate", environment::limit_choice)?,
        container: container::read(options, warnings)?,
        ..ProcessContext::default()
    };
    let work_dir = std::path::absolute(options.value("chdir").filter(|path| !path.is_empty()).unwrap_or("."));
    let hook =
        |long| options.value(long).filter(|path| !path.is_empty() && *path != "none").map(str::to_owned);
    Ok(TaskLaunch {
        context,
        work_dir: Bytes::copy_from_slice(
            work_dir.context("cannot find the current directory")?.as_os_str().as_bytes(),
        ),
        open_mode: options.read("open-mode", job::open_mode)?,
        label: options.has("label"),
        unbuffered: options.has("unbuffered"),
        cpu_bind: cpu_bind(options, asked, warnings)?,
        gpu_bind: gpu_bind(options, asked)?,
        memory_bind: options.parse("mem-bind")?.unwrap_or_default(),
        task_prolog: hook("task-prolog"),
        task_epilog: hook("task-epilog"),
        mpi: mpi(options, settings)?,
        torch: options.has("torch"),
        wait_for_children: options.has("wait-for-children"),
        ..TaskLaunch::default()
    })
}

fn cpu_bind(options: &Options, asked: &Resources, warnings: &mut Vec<String>) -> Result<CpuBind> {
    let mut binding: CpuBind = options.parse("cpu-bind")?.unwrap_or_default();
    if binding.kind.take_if(|kind| *kind == CpuBindKind::Rank).is_some() {
        warnings.push("Ignoring --cpu-bind=rank. Rank binding is obsolete.".into());
    }
    let hint = options.value("hint").map(str::to_ascii_lowercase);
    let implied = match (hint, asked.threads_per_core, asked.tasks_per_core) {
        (Some(hint), ..) if hint.ends_with("_bound") => Some(CpuBindKind::Cores),
        (Some(_), ..) | (_, Some(_), _) | (.., Some(2..)) => Some(CpuBindKind::Threads),
        (.., per_core) => per_core.map(|_| CpuBindKind::Cores),
    };
    Ok(CpuBind { kind: binding.kind.or(implied), ..binding })
}

fn gpu_bind(options: &Options, asked: &Resources) -> Result<GpuBind> {
    let binding = match options.last_of(&["gpu-bind", "tres-bind"]) {
        Some(given) if given.spec.long == "gpu-bind" => given.read(str::parse)?,
        Some(given) => {
            let (binding, others) = given.read(GpuBind::from_tres_bind)?;
            ensure!(others.is_empty(), given.invalid("only gres/gpu can be bound to tasks"));
            binding
        }
        None => GpuBind::default(),
    };
    // LOCAL_RANK is an index into all of the node's GPUs.
    if options.has("torch") && binding.kind.is_none() {
        return Ok(binding);
    }
    Ok(binding.completed(asked))
}

fn mpi(options: &Options, settings: &LaunchSettings) -> Result<Mpi> {
    let Some(name) = options.value("mpi") else {
        let is_launcher = options.last_of(&["external-launcher", "interactive"]).is_some();
        return Ok(if is_launcher { Mpi::None } else { settings.mpi });
    };
    name.parse().ok().with_context(|| format!("Invalid MPI type '{name}', --mpi=list for acceptable types"))
}
