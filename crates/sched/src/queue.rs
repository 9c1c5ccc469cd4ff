//! The jobs that are free to start, grouped into classes that ask the same of the same partition.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sluice_model::ids::JobId;
use sluice_model::job::HetPart;
use sluice_model::resources::Resources;
use sluice_model::time::TimeLimit;

use crate::cluster::{Cluster, PartitionIndex};
use crate::demand::{Demand, Size};
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::priority::{Priorities, Rank, Standing};

/// How many classes without jobs are remembered, to spare the next such submission its resolving.
const IDLE_CLASSES: usize = 1024;

pub type ClassId = u64;
pub type ClassKey = (Arc<Resources>, PartitionIndex);

pub struct Class {
    pub resources: Arc<Resources>,
    pub partition: PartitionIndex,
    pub size: Arc<Size>,
    pub demand: Result<Demand, Obstacle>,
    pub jobs: BTreeSet<Rank>,
    /// How many of its jobs would accept each limit, at the least.
    limits: BTreeMap<TimeLimit, u32>,
}

impl Class {
    pub fn shortest_limit(&self) -> Option<TimeLimit> {
        self.limits.keys().next().copied()
    }
}

pub struct Entry {
    pub standing: Standing,
    /// One for each of its partitions.
    pub classes: Box<[ClassId]>,
}

#[derive(Default)]
pub struct Queue {
    pub classes: HashMap<ClassId, Class>,
    ids: HashMap<ClassKey, ClassId>,
    next_id: ClassId,
    pub jobs: BTreeMap<JobId, Entry>,
    /// Those of them that are components of a heterogeneous job.
    pub heterogeneous: HashMap<JobId, HetPart>,
    /// The first job of each class that has any.
    pub heads: BTreeSet<(Rank, ClassId)>,
    /// The classes that cannot run as things stand.
    pub obstacles: Arc<HashMap<ClassKey, Obstacle>>,
}

pub fn least_limit(job: &Standing, partition: PartitionIndex, priorities: &Priorities) -> TimeLimit {
    let limit = priorities.limit(job, partition);
    job.least_limit.map_or(limit, |least| least.min(limit))
}

impl Queue {
    pub fn class_of(&mut self, key: ClassKey, cluster: &Cluster, policy: &Policy) -> ClassId {
        if let Some(id) = self.ids.get(&key) {
            return *id;
        }
        let (size, demand) = Demand::resolve(&key.0, key.1, cluster, policy);
        if let Err(obstacle) = &demand {
            Arc::make_mut(&mut self.obstacles).insert(key.clone(), obstacle.clone());
        }
        let (resources, partition) = key.clone();
        let class = Class {
            resources,
            partition,
            size: size.into(),
            demand,
            jobs: BTreeSet::new(),
            limits: BTreeMap::new(),
        };
        self.next_id += 1;
        self.classes.insert(self.next_id, class);
        self.ids.insert(key, self.next_id);
        self.next_id
    }

    pub fn has_many_idle_classes(&self) -> bool {
        self.classes.len() > 2 * self.heads.len() + IDLE_CLASSES
    }

    pub fn drop_idle_classes(&mut self) {
        self.classes.retain(|_, class| !class.jobs.is_empty());
        self.ids.retain(|_, id| self.classes.contains_key(id));
        Arc::make_mut(&mut self.obstacles).retain(|key, _| self.ids.contains_key(key));
    }

    /// Resolves every class again, after the nodes changed. Sizes stay, since ranks rest on them.
    pub fn resolve_again(&mut self, cluster: &Cluster, policy: &Policy) {
        self.drop_idle_classes();
        let mut obstacles = HashMap::new();
        for class in self.classes.values_mut() {
            class.demand = Demand::resolve(&class.resources, class.partition, cluster, policy).1;
            if let Err(obstacle) = &class.demand {
                obstacles.insert((class.resources.clone(), class.partition), obstacle.clone());
            }
        }
        self.obstacles = obstacles.into();
    }

    /// Returns the job's rank in each class.
    pub fn insert(&mut self, entry: Entry, priorities: &Priorities) -> Vec<(Rank, ClassId)> {
        let ranks = self.in_each_class(&entry, priorities, |class, rank, limit| {
            class.jobs.insert(rank);
            *class.limits.entry(limit).or_default() += 1;
        });
        self.jobs.insert(entry.standing.job, entry);
        ranks
    }

    /// `priorities` must be those that the job was inserted with.
    pub fn remove(&mut self, job: JobId, priorities: &Priorities) -> Vec<(Rank, ClassId)> {
        let Some(entry) = self.jobs.remove(&job) else { return Vec::new() };
        self.heterogeneous.remove(&job);
        self.in_each_class(&entry, priorities, |class, rank, limit| {
            class.jobs.remove(&rank);
            if let Some(count) = class.limits.get_mut(&limit).filter(|count| **count > 1) {
                *count -= 1;
            } else {
                class.limits.remove(&limit);
            }
        })
    }

    pub fn rank_again(&mut self, priorities: &Priorities) {
        self.heads.clear();
        for class in self.classes.values_mut() {
            class.jobs.clear();
            class.limits.clear();
        }
        for entry in std::mem::take(&mut self.jobs).into_values() {
            self.insert(entry, priorities);
        }
    }

    fn in_each_class(
        &mut self,
        entry: &Entry,
        priorities: &Priorities,
        change: impl Fn(&mut Class, Rank, TimeLimit),
    ) -> Vec<(Rank, ClassId)> {
        let in_class = |&id: &ClassId| {
            let class = self.classes.get_mut(&id)?;
            let rank = priorities.rank(&entry.standing, &class.size, class.partition);
            if let Some(head) = class.jobs.first() {
                self.heads.remove(&(*head, id));
            }
            change(class, rank, least_limit(&entry.standing, class.partition, priorities));
            self.heads.extend(class.jobs.first().map(|head| (*head, id)));
            Some((rank, id))
        };
        entry.classes.iter().filter_map(in_class).collect()
    }
}
