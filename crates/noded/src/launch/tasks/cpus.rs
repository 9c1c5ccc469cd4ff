//! `--cpu-bind`: which of its step's CPUs each task runs on.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sluice_model::allocation::NodeShare;
use sluice_model::binding::{CpuBind, CpuBindKind, mask_text};
use sluice_model::distribution::{CpuOrder, NodeOrder};
use sluice_model::index_set::IndexSet;
use sluice_model::step::{StepKind, StepLayout};

use super::numa::Domains;
use super::{Described, comma_list, entry};
use crate::node::Node;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct StepCpus {
    /// `None` without `task/affinity`.
    pub binder: Option<Binder>,
    /// What tasks are kept to otherwise.
    pub limit: Option<Vec<u32>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Binder {
    /// Those that the step may use, in order.
    pub threads: Vec<Thread>,
    /// The kernel's numbers of all the step's CPUs, with those that `--threads-per-core` leaves idle.
    pub all: Vec<u32>,
    pub cores_per_socket: u32,
    pub node_cpus: u32,
    pub has_whole_node: bool,
    pub cpus_per_task: u32,
    pub spread: Spread,
    /// A launcher's daemons bind what they start themselves.
    pub is_launcher: bool,
    /// The site's, by name: in place of automatic binding, and for when that finds no match.
    pub default: Option<String>,
    pub fallback: Option<String>,
    pub verbose: bool,
}

/// One CPU as the configuration describes the node.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Thread {
    pub core: u32,
    /// The kernel's numbers: several where a configured CPU is a whole core.
    pub cpus: Vec<u32>,
}

/// When the next socket takes its turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Spread {
    WhenFull,
    #[default]
    EachTask,
    EachCpu,
}

#[derive(Debug, Clone, Default)]
pub(super) struct TaskCpus {
    /// The kernel's numbers. `None` is any.
    pub cpus: Option<IndexSet>,
    /// The configured cores that those are.
    pub cores: Option<IndexSet>,
}

pub(super) struct Bound {
    pub tasks: Vec<TaskCpus>,
    pub described: Option<Described>,
    /// For `verbose`: the kind's label, and the CPUs of a task that is left unbound.
    verbose: Option<(&'static str, IndexSet)>,
}

impl Bound {
    pub fn line(&self, task: &TaskCpus, who: &str) -> Option<String> {
        let (label, unbound) = self.verbose.as_ref()?;
        let mask = mask_text(task.cpus.as_ref().unwrap_or(unbound), 0).to_lowercase();
        Some(format!(
            "cpu-bind={label} - {who}: mask {mask}{}",
            if task.cpus.is_some() { " set" } else { "" }
        ))
    }
}

impl StepCpus {
    pub fn new(node: &Node, layout: &StepLayout, share: &NodeShare) -> Self {
        let (hardware, site) = (node.spec.hardware, &node.config.binding);
        let usable = hardware.threads_per_core.min(layout.threads_per_core.unwrap_or(u32::MAX)).max(1);
        let threads_of = |core: u32| {
            let cpus: Vec<_> = node.cpus_of(&core.into()).iter().collect();
            let is_split = hardware.threads_per_core > 1;
            let own = move |thread| {
                cpus.iter()
                    .copied()
                    .cycle()
                    .skip(thread)
                    .take(if is_split { 1 } else { cpus.len() })
                    .collect()
            };
            (0..usable as usize).map(move |thread| Thread { core, cpus: own(thread) })
        };
        let spread = match layout.distribution.socket_order() {
            _ if layout.distribution.nodes == Some(NodeOrder::Plane) => Spread::WhenFull,
            CpuOrder::Block => Spread::WhenFull,
            CpuOrder::Cyclic => Spread::EachTask,
            CpuOrder::FullyCyclic => Spread::EachCpu,
        };
        let binder = (node.config.agent.bind_with_affinity && !share.cores.is_empty()).then(|| Binder {
            threads: share.cores.iter().flat_map(threads_of).collect(),
            all: node.cpus_of(&share.cores).iter().collect(),
            cores_per_socket: hardware.cores_per_socket.max(1),
            node_cpus: node.cpus_of(&IndexSet::below(hardware.cores())).last().map_or(0, |last| last + 1),
            has_whole_node: share.cores.union(&node.spec.reserved_cores).len() >= hardware.cores(),
            cpus_per_task: layout.cpus_per_task.max(1),
            default: site.on(&node.spec.name).map(|kind| kind.to_string()),
            fallback: site.fallback.map(|kind| kind.to_string()),
            verbose: site.verbose,
            spread,
            is_launcher: matches!(layout.kind, StepKind::ExternalLauncher | StepKind::Interactive),
        });
        Self { binder, limit: node.affinity(&share.cores).map(|cpus| cpus.iter().collect()) }
    }

    pub fn binds(&self) -> bool {
        self.binder.is_some()
    }

    pub fn bind(&self, bind: &CpuBind, tasks: usize, per_socket: Option<u32>) -> Result<Bound, String> {
        if let Some(binder) = &self.binder {
            return binder.bind(&binder.complete(bind, tasks), tasks, per_socket);
        }
        let task =
            TaskCpus { cpus: self.limit.as_ref().map(|cpus| cpus.iter().copied().collect()), cores: None };
        let described = (*bind != CpuBind::default()).then(|| as_given(bind));
        Ok(Bound { tasks: vec![task; tasks], described, verbose: None })
    }
}

fn as_given(bind: &CpuBind) -> Described {
    let is_mask = matches!(bind.kind, Some(CpuBindKind::MaskCpus | CpuBindKind::MaskDomains));
    Described {
        verbose: bind.verbose,
        kind: bind.kind.map_or("", CpuBindKind::name),
        list: comma_list(
            bind.list.iter().map(|set| if is_mask { mask_text(set, 0) } else { set.to_string() }),
        ),
        ..Described::default()
    }
}

impl Binder {
    fn all(&self) -> IndexSet {
        self.all.iter().copied().collect()
    }

    fn socket(&self, thread: &Thread) -> u32 {
        thread.core / self.cores_per_socket
    }

    /// `bind`, with what it leaves to the site and to the shape of the step.
    fn complete(&self, bind: &CpuBind, tasks: usize) -> CpuBind {
        if self.is_launcher {
            return CpuBind { kind: Some(CpuBindKind::None), list: Vec::new(), verbose: bind.verbose };
        }
        let named = |name: &Option<String>| name.as_ref()?.parse().ok();
        let kind = bind.kind.filter(|kind| *kind != CpuBindKind::Rank).or(named(&self.default));
        let kind = kind.or_else(|| self.automatic(tasks)).or(named(&self.fallback));
        CpuBind { kind, list: bind.list.clone(), verbose: bind.verbose || self.verbose }
    }

    fn bind(&self, bind: &CpuBind, tasks: usize, per_socket: Option<u32>) -> Result<Bound, String> {
        use CpuBindKind::{MapCpus, MapDomains, MaskCpus, MaskDomains, RankDomains};
        let (label, described, tasks) = match bind.kind {
            Some(CpuBindKind::None) if self.has_whole_node => {
                ("NONE", as_given(bind), vec![self.unbound(); tasks])
            }
            Some(kind @ (MapCpus | MaskCpus | RankDomains | MapDomains | MaskDomains)) => {
                let (label, tasks) = self.as_listed(kind, &bind.list, tasks)?;
                (label, as_given(bind), tasks)
            }
            unit => {
                let fits = tasks.saturating_mul(self.cpus_per_task as usize) <= self.threads.len();
                let masks = match unit.filter(|unit| fits && *unit != CpuBindKind::None) {
                    Some(unit) => self.generate(unit, tasks, per_socket),
                    _ => vec![self.of_threads(self.threads.iter())],
                };
                let list =
                    masks.iter().flat_map(|task| &task.cpus).map(|cpus| mask_text(cpus, self.node_cpus));
                let described = Described { kind: MaskCpus.name(), list: comma_list(list), ..as_given(bind) };
                ("MASK", described, masks.into_iter().cycle().take(tasks).collect())
            }
        };
        Ok(Bound { tasks, described: Some(described), verbose: bind.verbose.then(|| (label, self.all())) })
    }

    /// Even so, it keeps off the cores that are reserved for the system.
    fn unbound(&self) -> TaskCpus {
        TaskCpus { cpus: Some(self.all()).filter(|all| all.len() < self.node_cpus), cores: None }
    }

    /// The unit of which the step has exactly one for each CPU that its tasks ask for.
    fn automatic(&self, tasks: usize) -> Option<CpuBindKind> {
        let cores = self.threads.chunk_by(|a, b| a.core == b.core).count();
        let sockets = self.threads.chunk_by(|a, b| self.socket(a) == self.socket(b)).count();
        match tasks.saturating_mul(self.cpus_per_task as usize) {
            cpus if cpus == sockets && cores == sockets * self.cores_per_socket as usize => {
                Some(CpuBindKind::Sockets)
            }
            cpus if cpus == cores => Some(CpuBindKind::Cores),
            cpus => (cpus == self.threads.len()).then_some(CpuBindKind::Threads),
        }
    }

    fn of_threads<'a>(&self, threads: impl Iterator<Item = &'a Thread> + Clone) -> TaskCpus {
        let cpus = threads.clone().flat_map(|thread| thread.cpus.iter().copied()).collect();
        TaskCpus { cpus: Some(cpus), cores: Some(threads.map(|thread| thread.core).collect()) }
    }

    fn of_cpus(&self, cpus: IndexSet) -> TaskCpus {
        let threads = self.threads.iter().filter(|thread| thread.cpus.iter().any(|cpu| cpus.contains(*cpu)));
        TaskCpus { cores: Some(threads.map(|thread| thread.core).collect()), cpus: Some(cpus) }
    }

    fn as_listed(
        &self,
        kind: CpuBindKind,
        list: &[IndexSet],
        tasks: usize,
    ) -> Result<(&'static str, Vec<TaskCpus>), String> {
        let label = match kind {
            CpuBindKind::MapCpus => "MAP ",
            CpuBindKind::MaskCpus => "MASK",
            _ if !self.has_whole_node => {
                return Err(format!(
                    "Unable to satisfy cpu bind request: Entire node must be allocated for {kind}"
                ));
            }
            CpuBindKind::RankDomains => "LDRANK",
            CpuBindKind::MapDomains => "LDMAP",
            _ => "LDMASK",
        };
        let (all, domains) = (self.all(), Domains::read());
        let task = |local| {
            let cpus = match kind {
                CpuBindKind::MapCpus | CpuBindKind::MaskCpus => entry(list, local),
                _ if domains.0.is_empty() => all.clone(),
                CpuBindKind::RankDomains => domains.cpus_in(&domains.in_turn(local)).intersection(&all),
                _ => domains.cpus_in(&entry(list, local)).intersection(&all),
            };
            match cpus.is_empty() || !cpus.difference(&all).is_empty() {
                true => Err(format!(
                    "Unable to satisfy cpu bind request: CPU binding outside of job step allocation, allocated CPUs are: {}",
                    mask_text(&all, self.node_cpus)
                )),
                false => Ok(self.of_cpus(cpus)),
            }
        };
        Ok((label, (0..tasks).map(task).collect::<Result<_, _>>()?))
    }

    /// Deals the step's threads to its tasks, and widens what each gets to whole units.
    fn generate(&self, unit: CpuBindKind, tasks: usize, per_socket: Option<u32>) -> Vec<TaskCpus> {
        let domains =
            (unit == CpuBindKind::Domains).then(Domains::read).filter(|domains| !domains.0.is_empty());
        let widen = |dealt: Vec<&Thread>| {
            let sockets: IndexSet = dealt.iter().map(|thread| self.socket(thread)).collect();
            let own = self.of_threads(dealt.into_iter());
            match (unit, &domains, &own.cpus) {
                (_, Some(domains), Some(cpus)) => {
                    self.of_cpus(domains.cpus_in(&domains.around(cpus)).intersection(&self.all()))
                }
                (CpuBindKind::Sockets | CpuBindKind::Domains, ..) => self
                    .of_threads(self.threads.iter().filter(|thread| sockets.contains(self.socket(thread)))),
                _ => own,
            }
        };
        self.deal(unit == CpuBindKind::Cores, tasks, per_socket).into_iter().map(widen).collect()
    }

    /// When whole cores run out, they are dealt again.
    fn deal(&self, whole_cores: bool, tasks: usize, per_socket: Option<u32>) -> Vec<Vec<&Thread>> {
        let fresh = || -> Vec<VecDeque<&[Thread]>> {
            let sockets = self.threads.chunk_by(|a, b| self.socket(a) == self.socket(b));
            sockets.map(|socket| socket.chunk_by(|a, b| whole_cores && a.core == b.core).collect()).collect()
        };
        let mut sockets = fresh();
        let tasks_each = match self.spread {
            Spread::WhenFull => per_socket.unwrap_or(u32::MAX),
            Spread::EachTask => 1,
            Spread::EachCpu => u32::MAX,
        };
        let (mut turn, mut tasks_in_turn) = (0, 0);
        let mut deal_task = |_| {
            let mut dealt = Vec::new();
            while dealt.len() < self.cpus_per_task as usize {
                if sockets.iter().all(VecDeque::is_empty) {
                    (sockets, turn) = (fresh(), 0);
                }
                let unit = sockets[turn].pop_front();
                dealt.extend(unit.unwrap_or_default());
                if unit.is_none() || self.spread == Spread::EachCpu {
                    (turn, tasks_in_turn) = ((turn + 1) % sockets.len(), 0);
                }
            }
            tasks_in_turn += 1;
            if tasks_in_turn >= tasks_each {
                (turn, tasks_in_turn) = ((turn + 1) % sockets.len(), 0);
            }
            dealt
        };
        (0..tasks).map(&mut deal_task).collect()
    }
}
