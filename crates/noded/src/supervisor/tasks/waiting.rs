//! Keeps srun company while a step's image is fetched or saved.

use std::os::fd::{AsFd, BorrowedFd};

use sluice_model::agent::StepOutcome;
use sluice_model::link::{FromNode, ToNode};

use super::audience::Audience;
use super::lobby::Lobby;
use crate::descriptors::Interests;
use crate::spool::Inbox;
use crate::supervisor::staging::{Halt, Onlooker};

/// Progress from more nodes than this would bury everything else.
const NODES_THAT_SPEAK: u32 = 8;

pub struct Waiting<'a> {
    /// This node's, in the step.
    pub position: u32,
    pub inbox: &'a Inbox,
    pub audience: &'a mut Audience,
    /// Keeps what is for the tasks.
    pub lobby: &'a mut Lobby,
}

impl Waiting<'_> {
    /// What the peer that resolves the image's tag has found.
    pub fn await_digest(&mut self) -> Result<String, Halt> {
        loop {
            let mut told =
                self.lobby.messages.extract_if(.., |message| matches!(message, ToNode::Resolved(_)));
            if let Some(ToNode::Resolved(digest)) = told.next() {
                return Ok(digest);
            }
            drop(told);
            self.wait(&[])?;
        }
    }

    fn check(&self) -> Result<(), Halt> {
        match self.audience.srun {
            None => Err(Halt { outcome: StepOutcome::Abandoned, why: "srun has gone".into() }),
            Some(_) => self.lobby.check().map_err(|(outcome, why)| Halt { outcome, why }),
        }
    }
}

impl Onlooker for Waiting<'_> {
    fn say(&mut self, line: String) {
        if self.position < NODES_THAT_SPEAK
            && self.audience.srun.as_ref().is_some_and(|srun| !srun.is_congested())
        {
            self.audience.tell_srun(FromNode::Notice(line));
        }
    }

    fn resolved(&mut self, digest: String) {
        self.audience.tell_srun(FromNode::Resolved(digest));
    }

    fn wait(&mut self, fds: &[BorrowedFd<'_>]) -> Result<(), Halt> {
        self.audience.flush();
        self.check()?;
        let mut interests = Interests::default();
        fds.iter().copied().chain([self.inbox.as_fd()]).for_each(|fd| interests.add(fd, true, false));
        self.audience.srun.iter().for_each(|srun| srun.watch(&mut interests));
        let ready = interests.wait(self.audience.srun.as_ref().and_then(|srun| srun.deadline()));
        self.lobby.orders.extend(self.inbox.take());
        self.lobby.messages.extend(self.audience.hear_srun(&ready));
        self.check()
    }
}
