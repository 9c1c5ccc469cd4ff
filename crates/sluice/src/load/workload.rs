//! The site that is emulated: its nodes, accounts and limits, and the jobs of its users.

use std::fmt::Write;

use bytes::Bytes;
use fastrand::Rng;
use sluice_model::gres::Gres;
use sluice_model::ids::Uid;
use sluice_model::resources::{Memory, MemoryUnit, Resources};
use sluice_model::spec::{JobSpec, ProcessContext, Submission};
use sluice_model::time::TimeLimit;

use super::Size;

pub const GPUS: u32 = 8;
const MEMORY_GB: u64 = 2000;
/// The directory is not expected to know these, so the controller names each user by their number.
const FIRST_UID: u32 = 1_900_000_000;
const USERS_IN_A_TEAM: u32 = 10;
const TEAMS_IN_A_DEPARTMENT: u32 = 10;
const VARIABLES: u32 = 30;

/// The user whose commands are timed.
pub const PROBER: u32 = 0;
pub const FLOODER: u32 = 1;
/// The position of the node with a gap that no job of the mix fits, and of the one that is freed and refilled.
pub const GAP_NODE: usize = 0;
pub const REFILL_NODE: usize = 1;

pub fn uid(user: u32) -> Uid {
    Uid(FIRST_UID + user)
}

/// Such a user may run one job at a time. So they rank first by fair share, and a limit holds their jobs.
fn is_limited(user: u32) -> bool {
    user % USERS_IN_A_TEAM == 2
}

fn node_name(position: usize) -> String {
    format!("n{:05}", position + 1)
}

pub fn slurm_conf(Size { nodes, jobs, .. }: Size) -> String {
    let (memory, most_jobs) = (MEMORY_GB * 1024, jobs + 5_000_000);
    format!(
        "ClusterName=load\n\
         SlurmctldHost=localhost\n\
         AccountingStorageType=accounting_storage/slurmdbd\n\
         AccountingStorageHost=localhost\n\
         AccountingStorageEnforce=associations,limits,qos\n\
         AccountingStorageTRES=gres/gpu\n\
         PriorityType=priority/multifactor\n\
         PriorityWeightFairShare=10000\n\
         PriorityWeightAge=1000\n\
         PriorityWeightQOS=1000\n\
         SchedulerType=sched/backfill\n\
         SelectType=select/cons_tres\n\
         SelectTypeParameters=CR_Core_Memory\n\
         GresTypes=gpu\n\
         MaxJobCount={most_jobs}\n\
         NodeName=n[00001-{nodes:05}] Sockets=2 CoresPerSocket=56 RealMemory={memory} Gres=gpu:h100:{GPUS}\n\
         PartitionName=gpu Nodes=ALL Default=YES MaxTime=1-0\n"
    )
}

/// As `sacctmgr dump` writes them: departments, their teams, and the teams' users.
pub fn accounts(Size { nodes, users, .. }: Size) -> String {
    let gpus = nodes * GPUS;
    let mut text = format!(
        "QOS - 'batch':Priority=10:MaxTRESPerUser=gres/gpu={gpus}:MaxSubmitJobsPerUser=10000000\n\
         QOS - 'urgent':Priority=100:MaxTRESPerUser=gres/gpu={gpus}:MaxWallDurationPerJob=1440\n\
         Cluster - 'load':QOS='batch,urgent':DefaultQOS='batch'\n"
    );
    for user in 0..users {
        let team = user / USERS_IN_A_TEAM;
        let (department, shares) = (team / TEAMS_IN_A_DEPARTMENT, 1 + team % 4);
        if user % (USERS_IN_A_TEAM * TEAMS_IN_A_DEPARTMENT) == 0 {
            let _ = writeln!(text, "Parent - 'root'\nAccount - 'dept{department}':GrpTRES=gres/gpu={gpus}");
        }
        if user % USERS_IN_A_TEAM == 0 {
            let _ = writeln!(text, "Parent - 'dept{department}'\nAccount - 'team{team}':Fairshare={shares}");
            let _ = writeln!(text, "Parent - 'team{team}'");
        }
        let limit = if is_limited(user) { ":MaxJobs=1" } else { "" };
        let _ = writeln!(text, "User - '{}':DefaultAccount='team{team}'{limit}", uid(user));
    }
    text
}

/// What tells one job from another. The rest of a submission follows from it.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub user: u32,
    number: u32,
    nodes: u32,
    gpus: u32,
    cpus_per_gpu: u32,
    memory_gb: u64,
    minutes: u32,
    is_urgent: bool,
    is_last: bool,
    is_held: bool,
    on_node: Option<usize>,
}

impl Job {
    /// The job of this number in the mix, which is the same in every run.
    pub fn mixed(size: Size, number: u32) -> Self {
        let mut random = Rng::with_seed(number.into());
        let (nodes, gpus) = match random.u32(..200) {
            0..70 => (1, 1),
            70..100 => (1, 2),
            100..130 => (1, 4),
            130..176 => (1, 8),
            176..188 => (2, 8),
            188..194 => (4, 8),
            194..197 => (8, 8),
            197..199 => (16, 8),
            _ => (64, 8),
        };
        Self {
            user: number % size.users,
            number,
            nodes: nodes.min((size.nodes / 10).max(2)),
            gpus,
            cpus_per_gpu: [4, 8, 12][random.usize(..3)],
            memory_gb: u64::from(gpus) * [32, 64, 128, 200][random.usize(..4)],
            minutes: 5 * random.u32(3..=288),
            is_urgent: random.u32(..20) == 0,
            is_last: false,
            is_held: false,
            on_node: None,
        }
    }

    pub fn by(self, user: u32) -> Self {
        Self { user, ..self }
    }

    /// The only kind that fits the gap. It has the lowest priority of all.
    pub fn for_the_gap(size: Size) -> Self {
        let job = Self::mixed(size, 0).by(PROBER);
        Self { nodes: 1, gpus: 1, memory_gb: 1, minutes: 10, is_urgent: false, is_last: true, ..job }
    }

    pub fn held(size: Size) -> Self {
        Self { is_held: true, ..Self::mixed(size, 0).by(PROBER) }
    }

    /// Jobs of half a day or more that take every GPU but the gap's, if each group starts before the next.
    pub fn fillers(size: Size) -> Vec<Vec<Self>> {
        let (limited, free): (Vec<_>, Vec<_>) = (0..size.users).partition(|user| is_limited(*user));
        let mut number = 0;
        let mut next = |nodes, gpus: u32| {
            number += 1;
            let (user, memory_gb) = (free[number as usize % free.len()], u64::from(gpus) * 64);
            Self { user, nodes, gpus, memory_gb, minutes: 720 + number % 660, ..Self::mixed(size, number) }
        };
        let mut groups = vec![vec![
            Self { on_node: Some(GAP_NODE), memory_gb: MEMORY_GB - 1, ..next(1, GPUS - 1) },
            Self { on_node: Some(REFILL_NODE), ..next(1, GPUS) },
        ]];
        let all = (size.nodes - 2) * GPUS - limited.len() as u32;
        let mut left = all;
        for (nodes, gpus, percent) in [(16, 8, 15), (4, 8, 15), (1, 8, 45), (1, 4, 12), (1, 2, 7)] {
            let count = all * percent / 100 / (nodes * gpus);
            left -= count * nodes * gpus;
            groups.push((0..count).map(|_| next(nodes, gpus)).collect());
        }
        groups.push((0..left).map(|_| next(1, 1)).collect());
        groups.push(limited.into_iter().map(|user| next(1, 1).by(user)).collect());
        groups
    }

    /// What sbatch would send. Each job has a name of its own; a user's jobs share a script and an environment.
    pub fn submission(&self) -> Submission {
        let Self { number, nodes, gpus, cpus_per_gpu, memory_gb, minutes, .. } = *self;
        let home = format!("/home/{}", uid(self.user));
        let resources = Resources {
            min_nodes: Some(nodes),
            max_nodes: Some(nodes),
            cpus_per_gpu: Some(cpus_per_gpu),
            memory: Some(Memory { megabytes: memory_gb * 1024, per: MemoryUnit::Node }),
            gres_per_node: vec![Gres::gpus(None, gpus.into())],
            required_nodes: self.on_node.map(node_name).into_iter().collect(),
            ..Resources::default()
        };
        let spec = JobSpec {
            name: format!("run-{number}"),
            qos: self.is_urgent.then(|| "urgent".into()),
            resources: resources.into(),
            time_limit: Some(TimeLimit(minutes)),
            nice: if self.is_last { 1_000_000 } else { 0 },
            work_dir: format!("{home}/project").into(),
            command: Some(format!("{home}/project/train.sh").into()),
            submit_line: format!(
                "sbatch -J run-{number} -N{nodes} --gres=gpu:{gpus} --cpus-per-gpu={cpus_per_gpu} \
                 --mem={memory_gb}G -t{minutes} train.sh"
            )
            .into(),
            submit_host: "login1".into(),
            submit_session: self.user,
            ..JobSpec::default()
        };
        let environment = SHARED_VARIABLES.iter().cloned().chain([format!("HOME={home}").into()]).collect();
        Submission {
            spec,
            hold: self.is_held,
            script: format!("#!/bin/bash\ncd {home}/project\nsrun python train.py\n").into(),
            context: ProcessContext { environment, umask: 0o022, ..ProcessContext::default() },
            ..Submission::default()
        }
    }
}

static SHARED_VARIABLES: std::sync::LazyLock<Vec<Bytes>> = std::sync::LazyLock::new(|| {
    (1..VARIABLES)
        .map(|number| format!("MODULE_{number}_ROOT=/opt/site/software/module-{number}").into())
        .collect()
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fillers_take_every_gpu_but_one_within_their_users_limits() {
        for (nodes, users) in [(4, 3), (4, 40), (57, 100), (10_000, 1000)] {
            let jobs = Job::fillers(Size { nodes, users, jobs: 0 }).concat();
            assert_eq!(jobs.iter().map(|job| job.nodes * job.gpus).sum::<u32>(), nodes * GPUS - 1);
            for user in (0..users).filter(|user| is_limited(*user)) {
                assert_eq!(jobs.iter().filter(|job| job.user == user).count(), 1);
            }
        }
    }
}
