//! The expected layouts are those of Slurm 26.05.

use sluice_model::gres::{Gres, GresRule, Portion};
use sluice_model::index_set::IndexSet;
use sluice_model::node::Hardware;
use sluice_model::resources::MemoryUnit;
use sluice_model::step::InheritedTotals;

use super::*;

/// A job on nodes 1, 2..., each of two sockets of eight cores, with its steps.
#[derive(Default)]
struct Rig {
    resources: Resources,
    allocation: Allocation,
    spec: NodeSpec,
    gpus: Vec<Gpu>,
    held: Held,
    has_shrunk: bool,
}

fn shape(options: &str) -> StepShape {
    let (mut shape, mut asked) = (StepShape::default(), Resources::default());
    for option in options.split_whitespace() {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let (number, names) =
            (value.parse().ok(), || value.split(',').map(|node| format!("n{node}")).collect());
        let memory = |per| Some(Memory { megabytes: value.parse().unwrap(), per });
        match name {
            "N" => {
                let (least, most) = value.split_once('-').unwrap_or((value, value));
                (asked.min_nodes, asked.max_nodes) = (least.parse().ok(), most.parse().ok());
            }
            "n" => asked.tasks = number,
            "c" => asked.cpus_per_task = number,
            "r" => shape.first_node = number,
            "m" => shape.distribution = value.parse().unwrap(),
            "w" => asked.required_nodes = names(),
            "x" => asked.excluded_nodes = names(),
            "hosts" => shape.task_nodes = names(),
            "per-node" => asked.tasks_per_node = number,
            "per-gpu" => asked.tasks_per_gpu = number,
            "threads" => asked.threads_per_core = number,
            "cpus-per-gpu" => asked.cpus_per_gpu = number,
            "mem" => asked.memory = memory(MemoryUnit::Node),
            "mem-per-cpu" => asked.memory = memory(MemoryUnit::Cpu),
            "gres" => asked.gres_per_node = Gres::parse_list(value).unwrap(),
            "G" => asked.gres_per_job = Gres::parse_gpu_list(value).unwrap(),
            "gpus-per-task" => asked.gres_per_task = Gres::parse_gpu_list(value).unwrap(),
            "O" => asked.overcommit = true,
            "exact" => shape.exact = true,
            "inherited" => shape.inherited = InheritedTotals { nodes: true, tasks: true, gpus: true },
            "no-gres" => shape.without_gres = true,
            "overlap" => shape.kind = StepKind::Overlapping,
            "launcher" => shape.kind = StepKind::ExternalLauncher,
            "interactive" => shape.kind = StepKind::Interactive,
            _ => panic!("unknown option {name}"),
        }
    }
    StepShape { resources: asked.into(), ..shape }
}

impl Rig {
    /// With so many cores on each node, 1000 MB for each core, and four GPUs.
    fn new(cores: &[u32]) -> Self {
        let share = |(&cores, number)| NodeShare {
            node: format!("n{number}"),
            cores: IndexSet::below(cores),
            cpus: cores,
            memory_mb: u64::from(cores) * 1000,
            gpus: IndexSet::below(4),
            gres: vec![Gres::gpus(Some("h100"), 2), Gres::gpus(Some("l40s"), 2)],
            ..NodeShare::default()
        };
        let hardware =
            Hardware { sockets: 2, cores_per_socket: 8, threads_per_core: 1, ..Hardware::default() };
        let allocation = Allocation { shares: cores.iter().zip(1..).map(share).collect() };
        Self { allocation, spec: NodeSpec { hardware, ..NodeSpec::default() }, ..Self::default() }
    }

    fn place(&self, options: &str) -> Result<Placed, Refusal> {
        let nodes = vec![JobNode { spec: &self.spec, gpus: &self.gpus }; self.allocation.shares.len()];
        let (resources, allocation, has_shrunk) = (&self.resources, &self.allocation, self.has_shrunk);
        let job = Job { resources, memory: None, allocation, nodes, has_shrunk, max_tasks_per_node: 512 };
        place(&job, &self.held, &shape(options), 0)
    }

    fn start(&mut self, options: &str) -> Placed {
        let (placed, shape) = (self.place(options).unwrap(), shape(options));
        self.held.add(shape.kind, &shape.resources, &placed.shares);
        placed
    }

    fn end(&mut self, options: &str, placed: &Placed) {
        let shape = shape(options);
        self.held.remove(shape.kind, &shape.resources, &placed.shares);
    }

    fn each(&self, options: &str, show: impl Fn(&NodeShare) -> String) -> String {
        self.place(options)
            .unwrap()
            .shares
            .iter()
            .map(|share| show(&share.share))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn cores(&self, options: &str) -> String {
        self.each(options, |share| share.cores.to_string())
    }

    fn gpus(&self, options: &str) -> String {
        self.each(options, |share| share.gpus.to_string())
    }

    fn is_busy(&self, options: &str) -> bool {
        matches!(self.place(options), Err(Refusal::Busy(_)))
    }
}

/// The number of each rank's node.
fn ranks(placed: &Placed) -> String {
    let node = |rank| Some(&placed.shares.iter().find(|share| share.ranks.contains(rank))?.share.node[1..]);
    (0..).map_while(node).collect()
}

#[test]
fn tasks_are_dealt_to_the_nodes_that_have_cpus_for_them() {
    let (even, uneven) = (Rig::new(&[16, 16, 16]), Rig::new(&[10, 2]));
    let cases = [
        (&even, "", "123"),
        (&even, "n=2", "12"),
        (&even, "n=7", "1112233"),
        (&even, "n=7 m=cyclic", "1231231"),
        (&even, "n=9 m=plane=2", "112233112"),
        (&even, "n=4 m=plane=3", "1123"),
        (&even, "n=7 m=block,pack", "1111123"),
        (&even, "N=1-3 n=5 c=4 m=block,pack", "11112"),
        (&even, "N=2 c=8", "1122"),
        (&even, "N=3 per-node=2", "112233"),
        (&even, "n=7 per-node=2", "1112233"),
        (&even, "w=2 n=4", "2222"),
        (&even, "w=3 N=2", "13"),
        (&even, "x=1", "23"),
        (&even, "r=1 N=1", "2"),
        (&even, "m=arbitrary hosts=3,1,3,2,1", "31321"),
        (&even, "launcher n=4 N=2", "12"),
        (&even, "interactive", "1"),
        (&uneven, "n=6 c=2", "111112"),
        (&uneven, "n=6 c=2 m=plane=2", "112111"),
        (&uneven, "n=12 c=2 O", "111111112222"),
        (&uneven, "n=12 c=2 O m=cyclic", "121212121111"),
    ];
    for (rig, options, expected) in cases {
        assert_eq!(ranks(&rig.place(options).unwrap()), expected, "{options}");
    }
}

#[test]
fn steps_get_the_nodes_in_turn() {
    let mut rig = Rig::new(&[4, 4, 4]);
    let steps = ["n=1", "n=2", "n=3", "n=2", "N=2", "w=1", "x=2 N=1", "n=1"];
    let nodes = steps.map(|options| ranks(&rig.start(&format!("overlap {options}"))));
    assert_eq!(nodes, ["1", "23", "123", "12", "13", "1", "1", "2"]);
    let uneven = Rig::new(&[2, 10]);
    let nodes =
        ["N=1 n=5", "N=1 G=1 cpus-per-gpu=4", "N=0"].map(|options| ranks(&uneven.place(options).unwrap()));
    assert_eq!(nodes, ["22222", "2", "1"]);
}

#[test]
fn a_step_that_could_never_fit_is_refused_even_while_others_run() {
    use RejectionKind::*;
    let mut rig = Rig::new(&[4, 2]);
    rig.start("");
    let cases = [
        ("n=7", TooManyCpus),
        ("c=5", TooManyCpus),
        ("N=2 per-node=3", TooManyCpus),
        ("m=arbitrary hosts=2,2,2", TooManyCpus),
        ("gres=gpu:2 cpus-per-gpu=2", TooManyCpus),
        ("N=3", InvalidNodeCount),
        ("w=3", NodeConfigUnavailable),
        ("w=1,2 N=1", NodeConfigUnavailable),
        ("mem=3000", InvalidMemory),
        ("gres=gpu:5", InvalidGres),
        ("gres=gpu:a100:1", InvalidGres),
        ("G=5 n=1", InvalidGres),
        ("n=3 gpus-per-task=3", InsufficientGres),
        ("threads=2", TooManyThreads),
        ("n=2000000 O", InvalidTaskCount),
        ("n=1025 O", InvalidTaskCount),
        ("m=arbitrary hosts=1 n=2", InvalidDistribution),
    ];
    for (options, kind) in cases {
        let refusal = rig.place(options).unwrap_err();
        assert!(matches!(&refusal, Refusal::Never(why) if why.kind == kind), "{options}: {refusal:?}");
    }
}

#[test]
fn exact_steps_share_a_node_and_others_wait_for_all_of_it() {
    let mut rig = Rig::new(&[4]);
    let first = rig.start("n=1 c=3");
    assert!(rig.is_busy("n=1") && rig.is_busy("n=2 exact"));
    assert_eq!([rig.cores("n=1 exact"), rig.cores("n=9 exact O"), rig.cores("overlap")], ["3", "3", "0-3"]);
    rig.end("n=1 c=3", &first);
    assert!(rig.held.is_empty());
    rig.start("launcher");
    assert_eq!(rig.cores("n=1"), "0-3");
}

#[test]
fn only_memory_that_a_step_names_is_kept_from_the_others() {
    let mut rig = Rig::new(&[4]);
    assert_eq!(rig.start("exact").shares[0].share.memory_mb, 4000);
    rig.start("exact mem=3000");
    assert!(rig.is_busy("exact mem=1001") && rig.is_busy("n=2 exact mem-per-cpu=501"));
    let memory = |options| rig.each(options, |share| share.memory_mb.to_string());
    assert_eq!([memory("exact mem=0"), memory("n=2 exact mem-per-cpu=500")], ["4000", "1000"]);
}

#[test]
fn cores_follow_the_distribution_the_threads_and_the_gpus() {
    let mut rig = Rig::new(&[16]);
    let cores =
        ["n=2 c=2", "n=2 c=2 m=block:block", "n=1 c=4 m=block:fcyclic"].map(|options| rig.cores(options));
    assert_eq!(cores, ["0-1,8-9", "0-3", "0-1,8-9"]);
    rig.gpus = vec![Gpu { cores: "8-15".parse().unwrap(), ..Gpu::default() }; 4];
    assert_eq!(rig.cores("G=2 cpus-per-gpu=2"), "8-11");
    (rig.spec.hardware.threads_per_core, rig.allocation.shares[0].cpus) = (2, 32);
    assert_eq!([rig.cores("n=2 exact"), rig.cores("n=2 exact threads=1")], ["0", "0,8"]);
}

#[test]
fn a_step_gets_the_gpus_that_its_job_asked_for_unless_it_names_its_own() {
    let mut rig = Rig::new(&[8, 8]);
    assert_eq!(rig.gpus("N=1"), "");
    rig.resources.gres_per_node = vec![Gres::gpus(None, 2)];
    let cases = [
        ("", "0-1 0-1"),
        ("N=1 no-gres", ""),
        ("N=1 gres=gpu:0", ""),
        ("N=1 gres=gpu:l40s:1", "2"),
        ("N=1 gres=gpu:L40S:1", "2"),
        ("N=1 gres=gpu:1,gpu:3", "0-2"),
        ("G=3", "0-1 0"),
        ("G=6", "0-3 0-1"),
        ("G=4 per-gpu=2", "0-1 0-1"),
        ("n=3 gpus-per-task=2", "0-3 0-1"),
        ("launcher", "0-3 0-3"),
    ];
    for (options, expected) in cases {
        assert_eq!(rig.gpus(options), expected, "{options}");
    }
    assert_eq!(ranks(&rig.place("per-gpu=2 N=1").unwrap()), "1111");
    rig.start("exact w=1 G=3");
    assert!(rig.is_busy("exact w=1"));
    assert_eq!([rig.gpus("exact G=3"), rig.gpus("overlap w=1")], ["3 0-1", "0-1"]);
}

#[test]
fn shards_and_counted_resources_are_used_up_unless_the_node_says_otherwise() {
    let mut rig = Rig::new(&[8]);
    let shards = |device, count| Portion { name: "shard".into(), device, count };
    let share = &mut rig.allocation.shares[0];
    (share.gpus, share.portions) = (IndexSet::default(), vec![shards(0, 2), shards(1, 3)]);
    share.gres = Gres::parse_list("shard:5,scratch:10,fabric:0").unwrap();
    rig.spec.gres_rules = vec![GresRule { name: "fabric".into(), no_consume: true, ..GresRule::default() }];
    let first = rig.start("exact gres=shard:3,scratch:6,fabric");
    assert_eq!(first.shares[0].share.portions, [shards(1, 3)]);
    assert!(rig.is_busy("exact gres=shard:3") && rig.is_busy("exact gres=scratch:5"));
    assert_eq!(rig.start("exact gres=shard:2,scratch:4,fabric").shares[0].share.portions, [shards(0, 2)]);
}

#[test]
fn overcommitted_tasks_fill_the_cpus_and_then_go_round() {
    let tasks = |options| Rig::new(&[10, 2, 4]).each(options, |share| share.tasks.to_string());
    assert_eq!([tasks("n=1000 O"), tasks("n=1001 O m=plane=3")], ["338 330 332", "339 330 332"]);
}

#[test]
fn a_step_inherits_no_more_than_a_shrunken_job_has_left_but_what_is_typed_stands() {
    let mut rig = Rig { has_shrunk: true, ..Rig::new(&[4]) };
    (rig.resources.gres_per_job, rig.allocation.shares[0].tasks) = (vec![Gres::gpus(None, 8)], 3);
    assert_eq!([rig.gpus(""), rig.gpus("inherited G=8")], ["0-3", "0-3"]);
    assert_eq!(ranks(&rig.place("inherited N=2 n=6").unwrap()), "111");
    for typed in ["G=8", "N=2", "n=6"] {
        assert!(matches!(rig.place(typed), Err(Refusal::Never(_))), "{typed}");
    }
}
