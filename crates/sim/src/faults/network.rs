//! The streams between agents and controllers. Each keeps its order, and may stall or break.

use sluice_model::agent::{Order, Report};
use sluice_model::time::Timestamp;
use sluice_rpc::{FromWire, pb};

use super::controller::Message;
use super::rules::Rule;
use super::world::World;

pub struct Stream {
    pub node: usize,
    epoch: u64,
    /// When the last message in each direction arrives.
    up_at: Timestamp,
    down_at: Timestamp,
    /// What is on its way is lost.
    is_broken: bool,
    /// The controller takes nothing more from it.
    is_closed: bool,
}

impl World {
    pub fn open_stream(&mut self, node: usize) -> usize {
        let (epoch, now) = (self.store.epoch, self.now);
        self.streams.push(Stream {
            node,
            epoch,
            up_at: now,
            down_at: now,
            is_broken: false,
            is_closed: false,
        });
        self.streams.len() - 1
    }

    /// `None` ends the stream.
    pub fn send_up(&mut self, stream: usize, report: Option<Report>) {
        let due = (self.now + self.span(0..5)).max(self.streams[stream].up_at);
        self.streams[stream].up_at = due;
        self.at(due, move |world| {
            let Stream { epoch, is_broken, is_closed, .. } = world.streams[stream];
            if !is_broken && !is_closed {
                world.post(epoch, Message::Report(stream, report));
            }
        });
    }

    /// `None` ends the stream.
    pub fn send_down(&mut self, stream: usize, order: Option<pb::Order>) {
        let due = (self.now + self.span(0..5)).max(self.streams[stream].down_at);
        self.streams[stream].down_at = due;
        self.at(due, move |world| match order.map(Order::from_wire).transpose() {
            _ if world.streams[stream].is_broken => {}
            Ok(order) => world.receive(stream, order),
            Err(error) => world.fail(Rule::NoPanic, format!("an order cannot be read: {error}")),
        });
    }

    /// Each end notices in its own time, at the latest when its keep-alive fails.
    pub fn break_stream(&mut self, stream: usize) {
        if std::mem::replace(&mut self.streams[stream].is_broken, true) {
            return;
        }
        let [ours, theirs] = [(); 2].map(|()| if self.rng.bool() { 0..20 } else { 0..30_000 });
        self.after(ours, move |world| world.receive(stream, None));
        let epoch = self.streams[stream].epoch;
        self.after(theirs, move |world| world.post(epoch, Message::Report(stream, None)));
    }

    pub fn stall_stream(&mut self, stream: usize) {
        let [up, down] = [(); 2].map(|()| self.now + self.span(0..25_000));
        let stream = &mut self.streams[stream];
        (stream.up_at, stream.down_at) = (stream.up_at.max(up), stream.down_at.max(down));
    }

    fn streams_in_use(&self, of: impl Fn(u64) -> bool) -> Vec<usize> {
        self.nodes
            .iter()
            .filter_map(|node| node.stream())
            .filter(|stream| of(self.streams[*stream].epoch))
            .collect()
    }

    pub fn stall_orders_of(&mut self, epoch: u64, until: Timestamp) {
        for stream in self.streams.iter_mut().filter(|stream| stream.epoch == epoch) {
            stream.down_at = stream.down_at.max(until);
        }
    }

    pub fn close_streams_of(&mut self, epoch: u64) {
        self.streams
            .iter_mut()
            .filter(|stream| stream.epoch == epoch)
            .for_each(|stream| stream.is_closed = true);
        self.streams_in_use(|of| of == epoch).into_iter().for_each(|stream| self.send_down(stream, None));
    }

    pub fn leave_controllers_before(&mut self, epoch: u64) {
        for stream in self.streams_in_use(|of| of < epoch) {
            self.after(0..30_000, move |world| world.receive(stream, None));
        }
    }
}
