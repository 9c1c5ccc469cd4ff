//! The watcher's loop: samples on the beat, looks for faults between beats, and takes the agent's commands.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Context;
use sluice_model::gpu::{FaultReach, GpuReading, Readings, Repartition};
use sluice_model::profile::{GpuSample, Metric, Moment};
use sluice_model::time::Timestamp;
use tracing::{error, info};

use super::driver::{self, Driver, Unmeasured};
use super::health::{Health, Scene};
use super::recorder::Recorder;
use super::{Board, Command, Occupant, Setup, locked, now};
use crate::gpu::{self, Source};

/// The driver tells only the last of the XIDs that came since it was asked, so it is asked often.
const XID_PAUSE: Duration = Duration::from_millis(250);
const RELOAD_PAUSE: Duration = Duration::from_secs(30);
const MOST_XIDS_AT_ONCE: usize = 64;
const SAMPLES_BETWEEN_VITALS: u64 = 5;
/// The nodes together tell the controller of their load no more often than once in this time.
const READING_PAUSE_PER_NODE: Duration = Duration::from_millis(1);

pub struct Watcher {
    board: Arc<Board>,
    inbox: Receiver<Command>,
    health: Health,
    recorder: Recorder,
    /// When the last sample was taken, by both clocks, and how many have been.
    sampled: (Instant, Timestamp),
    samples: u64,
    readings_told: Instant,
}

impl Watcher {
    pub fn new(board: Arc<Board>, inbox: Receiver<Command>) -> anyhow::Result<Self> {
        let recorder = Recorder::open(&board.spool).context("cannot keep profiles in the spool")?;
        let health = Health::read(board.spool.join("gpu-health"));
        board.faults.send_replace(health.pending());
        Ok(Self {
            board,
            inbox,
            health,
            recorder,
            sampled: (Instant::now(), now()),
            samples: 0,
            readings_told: Instant::now(),
        })
    }

    pub fn run(mut self, mut setup: Setup) {
        loop {
            let library = setup.config.agent.nvml_library.as_deref();
            self.enter_driver();
            let served = driver::with(setup.source, &setup.devices, library, |driver| {
                self.serve(driver, &setup, None)
            });
            let next = served.unwrap_or_else(|error| {
                error!("the GPUs are not watched: {error:#}");
                self.serve(&mut Unmeasured, &setup, Some(Instant::now() + RELOAD_PAUSE))
            });
            match next {
                Some(Command::Configure(newer)) => setup = newer,
                // MIG mode does not change under a process that has the GPU open, so the driver was let go.
                Some(Command::Repartition(order, _done)) => self.repartition(&order, &setup),
                Some(Command::Wake) => {}
                _ => return,
            }
        }
    }

    fn enter_driver(&self) {
        *locked(&self.board.in_driver_since) = Some(Instant::now());
    }

    fn leave_driver(&self) {
        *locked(&self.board.in_driver_since) = None;
    }

    /// Returns the command that the driver must be let go for, or at `until` a `Wake`.
    fn serve(&mut self, driver: &mut dyn Driver, setup: &Setup, until: Option<Instant>) -> Option<Command> {
        self.health.forget_links();
        let interval = setup.config.gpus.sample_interval;
        let pause = if matches!(setup.source, Source::Nvml | Source::Pretend) { XID_PAUSE } else { interval };
        self.look_for_faults(driver, setup, true);
        loop {
            let until_sample = interval.saturating_sub(self.sampled.0.elapsed());
            let command = match self.inbox.recv_timeout(until_sample.min(pause)) {
                Ok(command) => Some(command),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return None,
            };
            let occupants = locked(&self.board.occupants).clone();
            let mut has_written = self.recorder.close_ended(&occupants);
            let is_due = self.sampled.0.elapsed() >= interval;
            if is_due {
                self.sample(driver, setup, &occupants);
                has_written |= self.recorder.write_due(Some(&setup.config));
            }
            if has_written {
                self.board.profiles_written.notify_one();
            }
            let is_asked = matches!(command, Some(Command::Check(_)));
            self.look_for_faults(
                driver,
                setup,
                is_asked || (is_due && self.samples.is_multiple_of(SAMPLES_BETWEEN_VITALS)),
            );
            match command {
                None if until.is_some_and(|until| until <= Instant::now()) => return Some(Command::Wake),
                None | Some(Command::Wake) => {}
                Some(Command::Check(done)) => drop(done),
                Some(Command::ForgetFault(id)) => {
                    self.health.forget(id);
                    self.publish_faults();
                }
                Some(Command::Stop(_done)) => {
                    self.recorder.write_due(None);
                    return None;
                }
                Some(Command::Configure(_) | Command::Repartition(..)) => return command,
            }
        }
    }

    fn sample(&mut self, driver: &mut dyn Driver, setup: &Setup, occupants: &[Occupant]) {
        let (before, settings) =
            (std::mem::replace(&mut self.sampled, (Instant::now(), now())), &setup.config.gpus);
        // After a pause of the agent or a jump of the clock, a sample does not stand for all the time since the last.
        let is_steady = (settings.sample_interval / 2..settings.sample_interval * 3)
            .contains(&self.sampled.1.since(before.1));
        let from = if is_steady { before.1 } else { self.sampled.1 - settings.sample_interval };
        let running =
            || occupants.iter().filter(|own| !own.is_ending && !own.is_suspended).map(|own| &*own.grant);
        let holder =
            |position: usize| running().find(|grant| grant.share.visible_gpus().contains(position as u32));
        self.enter_driver();
        let gpus: Vec<_> = (0..setup.devices.len())
            .map(|at| match setup.disputed.contains(at as u32) {
                true => GpuSample::default(),
                false => driver.sample(at, holder(at)),
            })
            .collect();
        self.leave_driver();
        self.samples += 1;
        self.recorder.record(Moment { from, until: self.sampled.1 }, &gpus, occupants, setup, driver);
        let pause = READING_PAUSE_PER_NODE * setup.config.nodes.len().min(20_000) as u32;
        if setup.source != Source::Files && self.readings_told.elapsed() >= pause {
            self.readings_told = Instant::now();
            self.board.readings.send_replace(self.readings(&gpus));
        }
    }

    fn readings(&self, samples: &[GpuSample]) -> Readings {
        let reading = |(gpu, sample): (u32, &GpuSample)| GpuReading {
            gpu,
            percent: sample.get(Metric::Busy).map(|percent| percent.round() as u32),
            memory_used_mb: sample.get(Metric::GpuMemory).map(|bytes| bytes as u64 >> 20),
            memory_mb: sample.memory_mb,
            watts: sample.get(Metric::Power).map(|watts| watts.round() as u32),
            idle_seconds: self.recorder.idle_seconds_of(gpu),
        };
        let gpus = (0..).zip(samples).filter(|(_, sample)| !sample.values.is_empty()).map(reading).collect();
        Readings { gpus, idle: self.recorder.idle_attempts(samples) }
    }

    /// The counts are read before the XIDs and judged after them, as an XID can explain a rise.
    fn look_for_faults(&mut self, driver: &mut dyn Driver, setup: &Setup, with_vitals: bool) {
        let devices = &setup.devices;
        let is_first = |at: &usize| {
            devices[*at].card.is_none()
                || devices[..*at].iter().all(|other| other.card_uuid() != devices[*at].card_uuid())
        };
        self.enter_driver();
        let cards =
            (0..devices.len()).filter(|at| with_vitals && setup.source != Source::Files && is_first(at));
        let vitals: Vec<_> = cards.map(|at| (at, driver.vitals(at))).collect();
        let xids: Vec<_> = std::iter::from_fn(|| driver.next_xid()).take(MOST_XIDS_AT_ONCE).collect();
        self.leave_driver();
        let occupants = locked(&self.board.occupants).clone();
        let scene = Scene { setup, occupants: &occupants };
        // Links that joined the others to it go down with it.
        if vitals.iter().any(|(_, own)| own.is_lost) {
            self.health.forget_links();
        }
        xids.into_iter().for_each(|xid| self.health.take_xid(xid, scene));
        vitals.into_iter().for_each(|(at, vitals)| self.health.take_vitals(at, vitals, scene));
        self.publish_faults();
    }

    fn publish_faults(&mut self) {
        if let Some(pending) = self.health.save() {
            self.board.faults.send_if_modified(|known| std::mem::replace(known, pending) != *known);
        }
    }

    fn repartition(&mut self, Repartition { gpu, profile }: &Repartition, setup: &Setup) {
        let Some(whole) = setup.devices.get(*gpu as usize) else { return };
        let layout = profile.as_deref().unwrap_or("one whole GPU");
        info!("repartitioning GPU {gpu} as {layout}");
        let change =
            |profile| gpu::repartition(&setup.config, setup.source, &self.board.spool, whole, profile);
        let instance =
            setup.devices.iter().find(|own| !own.is_absent && own.card.is_some() && own.card == whole.uuid);
        self.enter_driver();
        // What stops one GPU, such as another program that holds it open, may well stop them all.
        let failure = change(profile.as_deref()).err().map(|error| {
            let is_as_it_was = change(instance.and_then(|own| own.profile.as_deref())).is_ok();
            (error, if is_as_it_was { FaultReach::Layout } else { FaultReach::Gpu })
        });
        self.leave_driver();
        if let Some((error, reach)) = failure {
            let cause = format!("it cannot be repartitioned as {layout}: {error:#}");
            self.health.add(Scene { setup, occupants: &[] }, (*gpu as usize, None), reach, cause);
            self.publish_faults();
        }
    }
}
