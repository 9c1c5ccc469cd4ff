//! One run: the agenda of what is to happen, and the time that only it moves.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use sluice_config::Config;
use sluice_model::time::Timestamp;

use super::books::Books;
use super::controller::Controller;
use super::menu::{self, Fault, Sabotage, Script};
use super::network::Stream;
use super::node::Node;
use super::rules::{Rule, Violation, Witness};
use super::store::Store;
use super::users::Users;

const BEGINNING: Timestamp = Timestamp(1_900_000_000_000);
/// Far more than a mended cluster needs, with a clock that has gone back.
const MAX_ROUNDS_TO_SETTLE: u32 = 1000;
const ROUND: Duration = Duration::from_secs(10);

pub type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub rng: Rng,
    pub now: Timestamp,
    agenda: BTreeMap<(Timestamp, u64), Action>,
    serial: u64,
    pub script: Script,
    enabled: BTreeSet<Fault>,
    pub config: Arc<Config>,
    pub store: Store,
    /// By epoch. The last leads if the store is in its epoch.
    pub controllers: BTreeMap<u64, Controller>,
    pub streams: Vec<Stream>,
    pub nodes: Vec<Node>,
    pub books: Books,
    pub users: Users,
    pub witness: Witness,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    pub violation: Option<Violation>,
    pub counts: BTreeMap<&'static str, u64>,
    pub story: Vec<String>,
}

pub fn play(seed: u64, script: Script) -> Outcome {
    let mut world = World::new(seed, script);
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.run())) {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        world.fail(Rule::NoPanic, text.unwrap_or_default().into());
    }
    world.outcome
}

impl World {
    fn new(seed: u64, script: Script) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (text, config) = menu::draw_config(&mut rng);
        // A run with few kinds of fault goes where one with all of them is always interrupted.
        let share = rng.u8(1..=4);
        let enabled =
            Fault::ALL.iter().copied().filter(|_| rng.u8(0..4) < share && script.only.is_none()).collect();
        let nodes = config.nodes.iter().map(|spec| Node::new(spec.clone(), BEGINNING)).collect();
        let (agenda, store, controllers, streams, books, users, witness, outcome) = Default::default();
        let mut world = Self {
            rng,
            now: BEGINNING,
            agenda,
            serial: 0,
            script,
            enabled,
            config,
            store,
            controllers,
            streams,
            nodes,
            books,
            users,
            witness,
            outcome,
        };
        world.tell(|| text);
        world
    }

    fn run(&mut self) {
        self.start_controller();
        (0..self.nodes.len()).for_each(|node| self.start_agent(node));
        self.every_second();
        for _ in 0..self.script.steps {
            if self.rng.u8(0..3) == 0 {
                self.strike()
            } else {
                self.act()
            }
            // Some come so close together that they share a batch.
            let pause = if self.rng.bool() { self.span(0..10) } else { self.span(0..5000) };
            self.pass(pause);
        }
        self.enabled.clear();
        self.tell(|| "the faults stop".into());
        self.settle();
        self.submit_for_everything();
        self.settle();
        self.check_the_end();
    }

    fn every_second(&mut self) {
        self.deliver_outbox();
        self.call_again();
        self.after(500..1500, Self::every_second);
    }

    fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS_TO_SETTLE {
            self.pass(ROUND);
            if self.outcome.violation.is_some() || self.unfinished().is_none() {
                return;
            }
            self.administer();
        }
        let left = self.unfinished().unwrap_or_default();
        self.fail(Rule::EverythingEnds, left);
    }

    fn pass(&mut self, length: Duration) {
        let end = self.now + length;
        while let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end)
            && self.outcome.violation.is_none()
        {
            let ((at, _), action) = next.remove_entry();
            self.now = at;
            action(self);
        }
        self.now = end;
    }

    pub fn span(&mut self, milliseconds: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(milliseconds))
    }

    /// A number that no other thing in the run has. Later ones are higher.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Of two that are due at once, the one that was planned first comes first.
    pub fn at(&mut self, time: Timestamp, action: impl FnOnce(&mut Self) + 'static) {
        let key = (time.max(self.now), self.serial());
        self.agenda.insert(key, Box::new(action));
    }

    pub fn after(&mut self, milliseconds: Range<u64>, action: impl FnOnce(&mut Self) + 'static) {
        let time = self.now + self.span(milliseconds);
        self.at(time, action);
    }

    /// Whether the fault strikes here: once in so many chances, if the run has it at all.
    pub fn strikes(&mut self, fault: Fault, one_in: u32) -> bool {
        let strikes = self.enabled.contains(&fault) && self.rng.u32(0..one_in) == 0;
        if strikes {
            self.note(fault);
        }
        strikes
    }

    pub fn note(&mut self, fault: Fault) {
        self.count(fault.name());
        self.tell(|| format!("FAULT: {}", fault.name()));
    }

    pub fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.script.sabotage == Some(sabotage)
    }

    pub fn count(&mut self, what: &'static str) {
        *self.outcome.counts.entry(what).or_default() += 1;
    }

    pub fn tell(&mut self, line: impl FnOnce() -> String) {
        if self.script.is_told {
            self.outcome.story.push(format!("{:9.3} {}", self.now.since(BEGINNING).as_secs_f64(), line()));
        }
    }

    /// The first violation ends the run.
    pub fn fail(&mut self, rule: Rule, detail: String) {
        self.outcome.violation.get_or_insert(Violation { rule, detail });
    }
}
