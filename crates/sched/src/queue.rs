//! The jobs that are free to start, grouped into classes that ask the same on the same terms.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use sluice_model::accounts::Charge;
use sluice_model::ids::{JobId, Uid};
use sluice_model::job::HetPart;
use sluice_model::resources::Resources;
use sluice_model::time::TimeLimit;

use crate::calendar::Barrier;
use crate::cluster::{Cluster, PartitionIndex};
use crate::demand::{Demand, Size};
use crate::heads::{Heads, LaneKey, Limits};
use crate::obstacle::Obstacle;
use crate::policy::Policy;
use crate::priority::{Priorities, Rank, Standing};

/// How many classes without jobs are remembered, to spare the next such submission its resolving.
const IDLE_CLASSES: usize = 1024;

pub type ClassId = u64;
pub type ShapeId = u64;
pub type ShapeKey = (Arc<Resources>, PartitionIndex);

/// A request in one partition. Whether it fits does not depend on whose it is.
pub struct Shape {
    pub shape_id: ShapeId,
    pub resources: Arc<Resources>,
    pub partition: PartitionIndex,
    pub size: Arc<Size>,
    pub demand: Result<Demand, Obstacle>,
}

/// The jobs of one shape that the same limits apply to.
pub struct Class {
    shape: Arc<Shape>,
    pub user: Uid,
    pub charge: Charge,
    pub jobs: BTreeSet<Rank>,
    /// How many of its jobs would accept each limit, at the least.
    limits: Limits,
}

impl Deref for Class {
    type Target = Shape;

    fn deref(&self) -> &Shape {
        &self.shape
    }
}

impl Class {
    pub fn shortest_limit(&self) -> Option<TimeLimit> {
        self.limits.shortest()
    }

    pub fn lane(&self) -> LaneKey {
        let (user, charge) = (self.user, self.charge);
        LaneKey { user, charge, partition: self.partition, is_reserved: self.size.is_reserved }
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
    ids: HashMap<(ShapeId, Uid, Charge), ClassId>,
    shapes: HashMap<ShapeKey, Arc<Shape>>,
    next_id: u64,
    /// Boxed, since ids come in order, which leaves the nodes of a tree half empty.
    pub jobs: BTreeMap<JobId, Box<Entry>>,
    /// Those of them that are components of a heterogeneous job.
    pub heterogeneous: HashMap<JobId, HetPart>,
    pub heads: Heads,
    /// The shapes that cannot run as things stand.
    pub obstacles: Arc<HashMap<ShapeKey, Obstacle>>,
    /// Those that cannot run beside some reservation.
    pub barriers: Arc<HashMap<ShapeKey, Barrier>>,
}

pub fn least_limit(job: &Standing, partition: PartitionIndex, priorities: &Priorities) -> TimeLimit {
    let limit = priorities.limit(job, partition);
    job.least_limit.map_or(limit, |least| least.min(limit))
}

impl Queue {
    pub fn shape_of(&mut self, key: ShapeKey, cluster: &Cluster, policy: &Policy) -> Arc<Shape> {
        if let Some(shape) = self.shapes.get(&key) {
            return shape.clone();
        }
        let (size, demand) = Demand::resolve(&key.0, key.1, cluster, policy);
        if let Err(obstacle) = &demand {
            Arc::make_mut(&mut self.obstacles).insert(key.clone(), obstacle.clone());
        }
        if let Ok(Demand { barrier: Some(barrier), .. }) = &demand {
            Arc::make_mut(&mut self.barriers).insert(key.clone(), barrier.clone());
        }
        let (resources, partition) = key.clone();
        self.next_id += 1;
        let shape = Shape { shape_id: self.next_id, resources, partition, size: size.into(), demand };
        self.shapes.entry(key).or_insert(shape.into()).clone()
    }

    pub fn class_of(&mut self, shape: Arc<Shape>, job: &Standing) -> ClassId {
        *self.ids.entry((shape.shape_id, job.user, job.charge)).or_insert_with(|| {
            let (user, charge) = (job.user, job.charge);
            self.next_id += 1;
            let class = Class { shape, user, charge, jobs: BTreeSet::new(), limits: Limits::default() };
            self.classes.insert(self.next_id, class);
            self.next_id
        })
    }

    pub fn has_many_idle_classes(&self) -> bool {
        self.classes.len().max(self.shapes.len()) > 2 * self.heads.count + IDLE_CLASSES
    }

    pub fn drop_idle_classes(&mut self) {
        self.classes.retain(|_, class| !class.jobs.is_empty());
        self.ids.retain(|_, id| self.classes.contains_key(id));
        self.shapes.retain(|_, shape| Arc::strong_count(shape) > 1);
        Arc::make_mut(&mut self.obstacles).retain(|key, _| self.shapes.contains_key(key));
        Arc::make_mut(&mut self.barriers).retain(|key, _| self.shapes.contains_key(key));
    }

    /// False if no shape would be resolved otherwise for the nodes that have opened or closed.
    pub fn minds_closed_nodes(&self, cluster: &Cluster) -> bool {
        !cluster.calendar.is_empty()
            || self.shapes.values().any(|shape| match &shape.demand {
                Ok(demand) => demand.check_open(cluster).is_err(),
                Err(Obstacle::RequiredNodesClosed { .. } | Obstacle::TooFewOpen { .. }) => true,
                Err(_) => false,
            })
    }

    /// Resolves every shape again, after the nodes changed. Sizes stay, since ranks rest on them.
    pub fn resolve_again(&mut self, cluster: &Cluster, policy: &Policy) {
        self.drop_idle_classes();
        let (mut obstacles, mut renewed) = (HashMap::new(), HashMap::new());
        for (key, shape) in &mut self.shapes {
            let demand = Demand::resolve(&key.0, key.1, cluster, policy).1;
            if let Err(obstacle) = &demand {
                obstacles.insert(key.clone(), obstacle.clone());
            }
            *shape = Shape { resources: key.0.clone(), size: shape.size.clone(), demand, ..**shape }.into();
            renewed.insert(shape.shape_id, shape.clone());
        }
        self.classes.values_mut().for_each(|class| class.shape = renewed[&class.shape_id].clone());
        self.obstacles = obstacles.into();
        let barrier = |(key, shape): (&ShapeKey, &Arc<Shape>)| {
            Some((key.clone(), shape.demand.as_ref().ok()?.barrier.clone()?))
        };
        self.barriers = Arc::new(self.shapes.iter().filter_map(barrier).collect());
    }

    /// Returns the job's rank in each class.
    pub fn insert(&mut self, entry: Box<Entry>, priorities: &Priorities) -> Vec<(Rank, ClassId)> {
        let ranks = self.in_each_class(&entry, priorities, |class, rank, limit| {
            class.jobs.insert(rank);
            class.limits.add(limit);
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
            class.limits.remove(limit);
        })
    }

    pub fn rank_again(&mut self, priorities: &Priorities) {
        self.heads = Heads::default();
        for class in self.classes.values_mut() {
            class.jobs.clear();
            class.limits = Limits::default();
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
            let limit = least_limit(&entry.standing, class.partition, priorities);
            self.heads.change(id, class, |class| change(class, rank, limit));
            Some((rank, id))
        };
        entry.classes.iter().filter_map(in_class).collect()
    }
}
