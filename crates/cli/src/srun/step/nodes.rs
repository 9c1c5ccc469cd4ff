//! What the step's nodes say.

use std::time::Instant;

use sluice_model::launch_settings::Mpi;
use sluice_model::link::{Abort, FromNode, TaskEnded, ToNode};

use super::{Step, TELL_DELAY};
use crate::links::Event;
use crate::srun::exchange::{Delivery, Stuck};
use crate::srun::tasks::Fate;
use crate::srun::torch::PORT_VARIABLE;

impl Step<'_> {
    pub(super) fn on_event(&mut self, peer: u32, event: Event) {
        let message = match event {
            Event::Message(message) => message,
            Event::Lost(why) if self.tasks.has_started(peer) => return self.lose_node(peer, &why),
            Event::Lost(why) => return self.fail_launch(peer, &why),
        };
        match message {
            FromNode::Port(port) => self.launch_with(port),
            FromNode::Resolved(digest) => self.pass_on_digest(peer, digest),
            FromNode::Started(_) => self.on_started(peer),
            FromNode::Output(output) => self.console.show(peer, output),
            FromNode::InputTaken(count) => self.console.input_taken(peer, count),
            FromNode::TaskEnded(ended) => self.on_task_ended(peer, &ended),
            FromNode::Notice(line) if self.policy.quiet && line.starts_with("sluice: ") => {}
            FromNode::Notice(line) => self.console.say(line.trim_end()),
            FromNode::Gather(gather) => {
                let deliveries = self.exchange.gather(peer, gather);
                self.deliver(deliveries);
            }
            FromNode::Letter(letter) => {
                let deliveries = self.exchange.letter(peer, letter);
                self.deliver(deliveries);
            }
            FromNode::Abort(abort) => self.on_abort(peer, &abort),
            FromNode::Failed(why) => self.fail_launch(peer, &why),
            FromNode::Done => {
                self.tell_ends(Some(peer));
                self.tasks.lose(peer);
                self.leave_exchange(peer);
            }
            FromNode::Measured(_) | FromNode::FileWritten => {}
        }
    }

    fn launch_with(&mut self, port: u32) {
        let entry = bytes::Bytes::from(format!("{PORT_VARIABLE}={port}"));
        self.launches.iter_mut().for_each(|launch| launch.context.environment.push(entry.clone()));
        self.launch();
    }

    pub(super) fn pass_on_digest(&mut self, peer: u32, digest: String) {
        self.links.send_to_each(self.followers.remove(&peer).unwrap_or_default(), &ToNode::Resolved(digest));
    }

    fn on_started(&mut self, peer: u32) {
        self.tasks.started(peer);
        if self.policy.verbose {
            self.say(format!(
                "Node {}, {} tasks started",
                self.links.node(peer),
                self.tasks.ranks(peer).len()
            ));
        }
        if let Some(terminal) = self.waiting_terminal.take_if(|_| self.tasks.ranks(peer).contains(0)) {
            self.links.send(peer, &ToNode::Resize(terminal.size()));
            self.console.take_terminal(terminal, peer);
        }
    }

    fn on_task_ended(&mut self, peer: u32, ended: &TaskEnded) {
        let Some(fate) = self.tasks.ended(peer, ended) else { return };
        if fate != Fate::SUCCESS || self.policy.verbose {
            self.tell_at.get_or_insert_with(|| Instant::now() + TELL_DELAY);
        }
        self.judge(peer, ended.rank, fate);
    }

    fn on_abort(&mut self, peer: u32, abort: &Abort) {
        if self.ending.is_stopping {
            return;
        }
        self.blame(peer, abort.rank, format_args!("Aborted with code {}", abort.code));
        self.error(&abort.text);
        if self.mpi == Mpi::Pmix {
            self.ending.verdict = Some(Fate::Exited(abort.code & 0xff));
        }
        self.terminate();
    }

    pub(super) fn leave_exchange(&mut self, peer: u32) {
        let deliveries = self.exchange.peer_ended(peer);
        self.deliver(deliveries);
    }

    fn deliver(&mut self, deliveries: Result<Vec<Delivery>, Stuck>) {
        match deliveries {
            Ok(deliveries) => {
                for Delivery { peers, message } in deliveries {
                    self.links.send_to_each(peers.iter(), &message);
                }
            }
            Err(_) if self.ending.is_stopping => {}
            Err(stuck) => {
                let node = if let Stuck::Ended { peer } = stuck {
                    format!(": {}", self.links.node(peer))
                } else {
                    String::new()
                };
                self.error(format_args!("{stuck}{node}"));
                self.terminate();
            }
        }
    }
}
