//! Those who follow a step: its srun, and any visitors.

use std::time::Instant;

use sluice_model::link::{FromNode, Output, ToNode};

use crate::descriptors::{Interests, Ready};
use crate::supervisor::client::Client;
use crate::supervisor::visitors::Visitors;

pub struct Audience {
    /// `None` once its link has ended.
    pub srun: Option<Client>,
    pub visitors: Visitors,
}

impl Audience {
    /// Only srun can hold output back.
    pub fn has_room(&self) -> bool {
        self.srun.as_ref().is_none_or(Client::has_room)
    }

    pub fn watch<'a>(&'a self, interests: &mut Interests<'a>) {
        self.srun.iter().for_each(|srun| srun.watch(interests));
        self.visitors.watch(interests);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.srun.iter().filter_map(Client::deadline).chain(self.visitors.deadline()).min()
    }

    pub fn hear_srun(&mut self, ready: &Ready) -> Vec<ToNode> {
        match self.srun.as_mut().filter(|srun| ready.has(srun)).map(Client::receive) {
            Some(Ok(messages)) => return messages,
            Some(Err(_)) => self.srun = None,
            None => {}
        }
        Vec::new()
    }

    pub fn show(&mut self, output: Output) {
        self.tell(FromNode::Output(output));
    }

    pub fn tell(&mut self, message: FromNode) {
        self.visitors.tell(&message);
        self.tell_srun(message);
    }

    pub fn tell_srun(&mut self, message: FromNode) {
        if let Some(srun) = &mut self.srun {
            srun.send(message);
        }
    }

    pub fn finish(&mut self, last: FromNode) {
        self.visitors.tell(&last);
        if let Some(srun) = &mut self.srun {
            srun.finish(last);
        }
    }

    pub fn flush(&mut self) {
        self.srun.take_if(|srun| srun.flush().is_err());
        self.visitors.flush();
    }
}
