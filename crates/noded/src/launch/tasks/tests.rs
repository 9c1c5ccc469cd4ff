//! The expected masks and GPUs are those of Slurm 26.05 on two sockets of four cores of two threads.

use super::cpus::{Binder, Spread, Thread};
use super::gpus::StepGpu;
use super::*;

/// A step with these cores, and eight GPUs of which four are near each socket.
fn layout(cores: &str, tasks: u32, cpus_per_task: u32, spread: Spread) -> TaskLayout {
    let cores: IndexSet = cores.parse().unwrap();
    let all: Vec<_> = cores.iter().flat_map(|core| [2 * core, 2 * core + 1]).collect();
    let binder = Binder {
        threads: all.iter().map(|cpu| Thread { core: cpu / 2, cpus: vec![*cpu] }).collect(),
        all,
        cores_per_socket: 4,
        node_cpus: 16,
        has_whole_node: cores.len() == 8,
        cpus_per_task,
        spread,
        ..Binder::default()
    };
    let gpu = |ordinal: u32| StepGpu {
        ordinal,
        name: ordinal.to_string(),
        cores: (0..4).map(|core| ordinal / 4 * 4 + core).collect(),
    };
    TaskLayout {
        node: "n1".into(),
        variables: Environment::default(),
        ranks: (10..10 + tasks).collect(),
        peer: 1,
        peer_count: 2,
        task_count: 10 + tasks,
        cpus: StepCpus { binder: Some(binder), limit: None },
        gpus: StepGpus {
            gpus: (0..8).map(gpu).collect(),
            variables: vec!["CUDA_VISIBLE_DEVICES".into()],
            confined: false,
        },
    }
}

fn launch(cpu_bind: &str, gpu_bind: &str) -> TaskLaunch {
    TaskLaunch {
        cpu_bind: cpu_bind.parse().unwrap(),
        gpu_bind: gpu_bind.parse().unwrap(),
        ..TaskLaunch::default()
    }
}

fn values(layout: &TaskLayout, launch: &TaskLaunch, name: &str) -> String {
    let tasks = layout.tasks(launch).unwrap();
    let value =
        |task: &TaskSetup| task.environment.get(name).map_or("-".into(), |value| value.display().to_string());
    tasks.iter().map(value).collect::<Vec<_>>().join(" ")
}

#[test]
fn masks_follow_the_unit_and_the_order_over_sockets() {
    use Spread::*;
    let cases = [
        ("0-7", 2, 1, EachTask, "", "00FF,FF00"),
        ("0-7", 3, 1, EachTask, "", "FFFF"),
        ("0-7", 8, 1, EachTask, "", "0003,0300,000C,0C00,0030,3000,00C0,C000"),
        ("0,4", 4, 1, EachTask, "", "0001,0100,0002,0200"),
        ("0,1,4", 2, 3, EachTask, "", "0007,0308"),
        ("0,1,4", 2, 3, EachTask, "cores", "000F,0303"),
        ("0-7", 4, 4, EachTask, "", "000F,0F00,00F0,F000"),
        ("0-7", 4, 4, WhenFull, "", "000F,00F0,0F00,F000"),
        ("0-7", 4, 4, EachCpu, "", "0303,0C0C,3030,C0C0"),
        ("0-7", 10, 1, EachTask, "cores", "0003,0300,000C,0C00,0030,3000,00C0,C000,0003,0300"),
        ("0-7", 3, 1, EachTask, "sockets", "00FF,FF00,00FF"),
        ("0-7", 3, 1, WhenFull, "sockets", "00FF,00FF,00FF"),
        ("0-7", 20, 1, EachTask, "threads", "FFFF"),
        ("0-2", 3, 2, EachTask, "none", "003F"),
    ];
    for (cores, tasks, cpus_per_task, spread, bind, expected) in cases {
        let setups = layout(cores, tasks, cpus_per_task, spread).tasks(&launch(bind, "")).unwrap();
        let told = setups[0].environment.get("SLURM_CPU_BIND").unwrap().display().to_string();
        assert_eq!(
            told.replace("0x", ""),
            format!("quiet,mask_cpu:{expected}"),
            "{tasks}x{cpus_per_task} {bind}"
        );
        let listed = told.parse::<sluice_model::binding::CpuBind>().unwrap().list;
        for (local, setup) in setups.iter().enumerate() {
            assert_eq!(setup.cpus, Some(entry(&listed, local).iter().collect()));
        }
    }
}

#[test]
fn the_site_chooses_where_the_user_does_not() {
    let masks = |tasks, default: Option<&str>, bind| {
        let mut step = layout("0-7", tasks, 1, Spread::EachTask);
        let binder = step.cpus.binder.as_mut().unwrap();
        (binder.default, binder.fallback) = (default.map(Into::into), Some("threads".into()));
        step.tasks(&launch(bind, "")).unwrap()[1].cpus.clone().unwrap().len()
    };
    assert_eq!([masks(2, None, ""), masks(3, None, "")], [8, 1]);
    assert_eq!([masks(2, Some("cores"), ""), masks(2, Some("cores"), "threads")], [2, 1]);
}

#[test]
fn a_map_must_stay_within_the_step() {
    let part = layout("0-1", 3, 1, Spread::EachTask);
    let tasks = part.tasks(&launch("v,map_cpu:3,1", "")).unwrap();
    assert_eq!(tasks.iter().map(|task| task.cpus.clone().unwrap()).collect::<Vec<_>>(), [[3], [1], [3]]);
    assert_eq!(tasks[1].report(77), "cpu-bind=MAP  - n1, task 11  1 [77]: mask 0x2 set\n");
    assert!(part.tasks(&launch("map_cpu:0,15", "")).unwrap_err().ends_with("allocated CPUs are: 0x000F"));
    assert!(part.tasks(&launch("rank_ldom", "")).unwrap_err().contains("Entire node"));
    assert_eq!(layout("0-7", 2, 1, Spread::EachTask).tasks(&launch("none", "")).unwrap()[0].cpus, None);
}

#[test]
fn tasks_get_the_gpus_near_their_cpus() {
    let cases = [
        ("per_task:2", "0,1 4,5 2,3 6,7"),
        ("per_task", "0,1 4,5 2,3 6,7"),
        ("per_task:3", "0,1,2 4,5,6 3,7 0"),
        ("closest", "0,1,2,3 4,5,6,7 0,1,2,3 4,5,6,7"),
        ("single:1", "0 4 1 5"),
        ("single:2", "0 4 0 4"),
        ("map_gpu:6,2*2", "6 2 2 6"),
        ("mask_gpu:0x81,0x100", "0,7 0 0,7 0"),
    ];
    let step = layout("0-7", 4, 4, Spread::EachTask);
    for (bind, expected) in cases {
        assert_eq!(values(&step, &launch("", bind), "CUDA_VISIBLE_DEVICES"), expected, "{bind}");
    }
    assert_eq!(values(&step, &launch("none", "per_task:2"), "SLURM_STEP_GPUS"), "0,1 2,3 4,5 6,7");
    assert!(step.tasks(&launch("", "map_gpu:9")).unwrap()[0].report(1).contains("no GPU"));
    assert!(
        layout("0-7", 3, 1, Spread::EachTask)
            .tasks(&launch("", "per_task"))
            .unwrap_err()
            .contains("per_task:N")
    );
}

#[test]
fn a_confined_step_numbers_its_gpus_from_zero() {
    let mut step = layout("0-7", 2, 1, Spread::EachTask);
    step.gpus.confined = true;
    step.gpus.gpus = [(4, "0"), (6, "1")]
        .map(|(ordinal, name)| StepGpu { ordinal, name: name.into(), cores: Vec::new() })
        .into();
    assert_eq!(values(&step, &launch("", "map_gpu:1,0"), "CUDA_VISIBLE_DEVICES"), "1 0");
    assert_eq!(values(&step, &launch("", "map_gpu:1,0"), "SLURM_STEP_GPUS"), "6 4");
}

#[test]
fn a_task_keeps_nothing_of_the_share_that_srun_ran_in() {
    let mut step = layout("0", 2, 1, Spread::EachTask);
    (step.gpus, step.cpus) = Default::default();
    let mut launch = TaskLaunch { torch: true, ..TaskLaunch::default() };
    let inherited = ["CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE", "SLURM_CPU_BIND_LIST", "SLURM_JOB_GPUS"];
    launch.context.environment = inherited.map(|name| format!("{name}=7").into()).into();
    assert_eq!(inherited.map(|name| values(&step, &launch, name)), ["- -", "- -", "- -", "7 7"]);
    let torch = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK"];
    assert_eq!(torch.map(|name| values(&step, &launch, name)), ["10 11", "0 1", "12 12", "2 2", "1 1"]);
}
