//! The commands that look in on a running step: sattach and sstat. None of them can hold the step up.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use sluice_model::link::{Attachment, CHUNK_BYTES, FromNode, Measurement, Output, ToNode, WindowSize};
use sluice_model::signal::Signal;

use super::after;
use super::client::{self, Client, HANDSHAKE_LIMIT, Piece, cost_of};
use crate::descriptors::{Interests, Ready};
use crate::spool::Hatch;

const MAX_VISITORS: usize = 64;
/// An sattach that falls further behind the step's output is dropped.
const MAX_LAG: usize = 8 << 20;
/// How much of the latest output a new sattach is shown.
const MAX_RECENT: usize = 2 * CHUNK_BYTES;
/// How long a visitor has to take its last message.
const PARTING_LIMIT: Duration = Duration::from_secs(60);

/// What an sattach wants done.
pub enum Wish {
    /// For one rank, or for all.
    Input(Option<u32>, Piece),
    Signal(Signal),
    Resize(WindowSize),
}

enum State {
    Arriving(Instant),
    Attached(Attachment),
    Leaving(Instant),
}

struct Visitor {
    client: Client,
    may_attach: bool,
    position: u32,
    state: State,
}

/// What a new sattach has missed.
#[derive(Default)]
struct Past {
    started: Option<FromNode>,
    recent: VecDeque<Output>,
    recent_cost: usize,
    endings: Vec<FromNode>,
    last: Option<FromNode>,
}

pub struct Visitors {
    hatch: Hatch,
    silence: Option<Duration>,
    /// `None` for a step whose output does not pass through its supervisor.
    past: Option<Past>,
    present: Vec<Visitor>,
    /// Those that have come, less those whose leaving was told.
    counted: usize,
}

impl Visitors {
    pub fn new(hatch: Hatch, silence: Option<Duration>, has_tasks: bool) -> Self {
        Self { hatch, silence, past: has_tasks.then(Past::default), present: Vec::new(), counted: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    /// Whether any has left since this was last asked.
    pub fn take_departure(&mut self) -> bool {
        std::mem::replace(&mut self.counted, self.present.len()) > self.present.len()
    }

    pub fn watch<'a>(&'a self, interests: &mut Interests<'a>) {
        interests.add(self.hatch.as_fd(), true, false);
        self.present.iter().for_each(|visitor| visitor.client.watch(interests));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.present.iter().filter_map(Visitor::deadline).min()
    }

    /// `measure` is given the node's position in the step.
    pub fn attend(&mut self, ready: &Ready, mut measure: impl FnMut(u32) -> Measurement) -> Vec<Wish> {
        let mut wishes = Vec::new();
        self.present.retain_mut(|visitor| {
            let received = if ready.has(&visitor.client) { visitor.client.receive() } else { Ok(Vec::new()) };
            let Ok(messages) = received else { return false };
            let heard =
                messages.into_iter().map(|message| visitor.hear(message, self.past.as_ref(), &mut measure));
            wishes.extend(heard.flatten());
            visitor.deadline().is_none_or(|deadline| Instant::now() < deadline)
        });
        if ready.has(&self.hatch) {
            self.admit();
        }
        wishes
    }

    fn admit(&mut self) -> Option<()> {
        let (introduction, socket) = self.hatch.take()?;
        let link = client::accept(socket, &introduction.own_pem, &introduction.key, self.silence).ok()?;
        let (may_attach, position, state) =
            (introduction.may_attach, introduction.position, State::Arriving(after(HANDSHAKE_LIMIT)));
        let mut visitor = Visitor { client: Client::new(link, self.silence), may_attach, position, state };
        if self.present.len() >= MAX_VISITORS {
            visitor
                .leave(FromNode::Failed(format!("{MAX_VISITORS} commands are already following the step")));
        }
        (self.present.len() < 2 * MAX_VISITORS).then(|| {
            self.present.push(visitor);
            self.counted += 1;
        })
    }

    /// Passes on what the step's srun is told.
    pub fn tell(&mut self, message: &FromNode) {
        self.past.iter_mut().for_each(|past| past.note(message));
        for visitor in self.present.iter_mut().filter(|visitor| matches!(visitor.state, State::Attached(_))) {
            visitor.tell(message.clone());
        }
    }

    pub fn flush(&mut self) {
        self.present.retain_mut(|visitor| visitor.client.flush().is_ok());
    }
}

impl Past {
    fn note(&mut self, message: &FromNode) {
        match message {
            FromNode::Started(_) => self.started = Some(message.clone()),
            FromNode::TaskEnded(_) => self.endings.push(message.clone()),
            FromNode::Done | FromNode::Failed(_) => self.last = Some(message.clone()),
            FromNode::Output(output) => {
                self.recent_cost += cost_of(output);
                self.recent.push_back(output.clone());
                while let Some(oldest) = self.recent.pop_front_if(|_| self.recent_cost > MAX_RECENT) {
                    self.recent_cost -= cost_of(&oldest);
                }
            }
            _ => {}
        }
    }

    fn replay(&self) -> impl Iterator<Item = FromNode> {
        let output = self.recent.iter().cloned().map(FromNode::Output);
        self.started.clone().into_iter().chain(output).chain(self.endings.clone()).chain(self.last.clone())
    }
}

impl Visitor {
    fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Arriving(deadline) | State::Leaving(deadline) => Some(deadline),
            State::Attached(_) => None,
        }
    }

    fn hear(
        &mut self,
        message: ToNode,
        past: Option<&Past>,
        measure: impl FnOnce(u32) -> Measurement,
    ) -> Option<Wish> {
        match (&self.state, message) {
            (State::Arriving(_), ToNode::Measure) => {
                self.client.send(FromNode::Measured(Box::new(measure(self.position))));
                self.leave(FromNode::Done);
            }
            (State::Arriving(_), ToNode::Attach(attachment)) if self.may_attach => match past {
                Some(past) => {
                    self.state = State::Attached(attachment);
                    past.replay().for_each(|message| self.tell(message));
                }
                None => {
                    self.leave(FromNode::Failed("only a step that srun started can be attached to".into()))
                }
            },
            (State::Arriving(_), _) => {
                self.leave(FromNode::Failed("the credential does not allow that".into()))
            }
            (State::Attached(attachment), ToNode::Input(data)) => {
                return Some(Wish::Input(attachment.input_rank, self.client.piece(data)));
            }
            (State::Attached(_), ToNode::Signal(signal)) => return Some(Wish::Signal(signal)),
            (State::Attached(_), ToNode::Resize(size)) => return Some(Wish::Resize(size)),
            // The tasks' input stays open, as srun may have more.
            _ => {}
        }
        None
    }

    fn tell(&mut self, message: FromNode) {
        match message {
            FromNode::Done | FromNode::Failed(_) => {
                self.client.lift_window();
                self.leave(message);
            }
            _ if self.client.backlog_cost() > MAX_LAG => {
                self.client.drop_backlog();
                self.leave(FromNode::Failed("the step's output came faster than it was read".into()));
            }
            _ => self.client.send(message),
        }
    }

    fn leave(&mut self, last: FromNode) {
        self.client.finish(last);
        self.state = State::Leaving(after(PARTING_LIMIT));
    }
}
