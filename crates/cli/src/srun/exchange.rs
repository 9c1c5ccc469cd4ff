//! srun's part in MPI's start-up: it completes the peers' collectives and passes their letters on.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use sluice_model::index_set::IndexSet;
use sluice_model::link::{Gather, Gathered, Letter, ToNode};

/// One collective goes to each peer as one message.
const MAX_ROUND_BYTES: usize = 40 << 20;
const MAX_HELD_BYTES: usize = 256 << 20;
const MAX_OPEN_ROUNDS: usize = 4096;

/// A message for each of some peers.
#[derive(Debug, PartialEq, Eq)]
pub struct Delivery {
    pub peers: IndexSet,
    pub message: ToNode,
}

/// Why the ranks would wait for ever.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stuck {
    #[error("MPI: ranks are waiting for a node whose tasks have all ended")]
    Ended { peer: u32 },
    #[error("MPI: the ranks exchange more than {} MiB at once", MAX_ROUND_BYTES >> 20)]
    TooLarge,
    #[error("MPI: the unfinished collectives exceed {MAX_OPEN_ROUNDS} or {} MiB", MAX_HELD_BYTES >> 20)]
    TooMany,
    #[error("MPI: a message names a node that takes no part")]
    Stranger,
}

/// A collective that some peers have yet to join.
struct Round {
    missing: IndexSet,
    parts: BTreeMap<u32, Bytes>,
    bytes: usize,
}

/// A tag, and the bounds of the peers that share it.
type Series = (Bytes, Vec<(u32, u32)>);

#[derive(Default)]
pub struct Exchange {
    peers: IndexSet,
    ended: IndexSet,
    open: BTreeMap<Series, VecDeque<Round>>,
    open_rounds: usize,
    held_bytes: usize,
    /// For each peer, those that have written to it.
    writers: BTreeMap<u32, IndexSet>,
}

impl Exchange {
    pub fn new(peer_count: u32) -> Self {
        Self { peers: IndexSet::below(peer_count), ..Self::default() }
    }

    pub fn gather(&mut self, from: u32, gather: Gather) -> Result<Vec<Delivery>, Stuck> {
        let Gather { tag, peers, data } = gather;
        if !peers.contains(from) || !peers.difference(&self.peers).is_empty() {
            return Err(Stuck::Stranger);
        }
        if self.open_rounds >= MAX_OPEN_ROUNDS || self.held_bytes > MAX_HELD_BYTES {
            return Err(Stuck::TooMany);
        }
        let series = (tag.clone(), peers.bounds().to_vec());
        let rounds = self.open.entry(series.clone()).or_default();
        let position = rounds.iter().position(|round| round.missing.contains(from)).unwrap_or_else(|| {
            rounds.push_back(Round { missing: peers.clone(), parts: BTreeMap::new(), bytes: 0 });
            self.open_rounds += 1;
            rounds.len() - 1
        });
        let round = &mut rounds[position];
        round.missing = round.missing.difference(&from.into());
        round.bytes += tag.len() + data.len();
        self.held_bytes += tag.len() + data.len();
        round.parts.insert(from, data);
        if round.bytes > MAX_ROUND_BYTES {
            return Err(Stuck::TooLarge);
        }
        if let Some(peer) = round.missing.intersection(&self.ended).first() {
            return Err(Stuck::Ended { peer });
        }
        // Each peer joins the rounds in order, so only the first can be complete.
        let Some(round) = rounds.pop_front_if(|round| round.missing.is_empty()) else {
            return Ok(Vec::new());
        };
        if rounds.is_empty() {
            self.open.remove(&series);
        }
        self.open_rounds -= 1;
        self.held_bytes -= round.bytes;
        let message = ToNode::Gathered(Gathered { tag, data: round.parts.into_values().collect() });
        Ok(vec![Delivery { peers: peers.difference(&self.ended), message }])
    }

    pub fn letter(&mut self, from: u32, letter: Letter) -> Result<Vec<Delivery>, Stuck> {
        let Letter { peer: to, data } = letter;
        if !self.peers.contains(to) {
            return Err(Stuck::Stranger);
        }
        if self.ended.contains(to) {
            return Ok(vec![farewell(to, from.into())]);
        }
        let writers = self.writers.entry(to).or_default();
        *writers = writers.union(&from.into());
        Ok(vec![Delivery { peers: to.into(), message: ToNode::Letter(Letter { peer: from, data }) }])
    }

    /// For a peer that is done, has failed or is lost.
    pub fn peer_ended(&mut self, peer: u32) -> Result<Vec<Delivery>, Stuck> {
        self.ended = self.ended.union(&peer.into());
        if self.open.values().flatten().any(|round| round.missing.contains(peer)) {
            return Err(Stuck::Ended { peer });
        }
        let writers = self.writers.remove(&peer);
        Ok(writers.map(|writers| farewell(peer, writers.difference(&self.ended))).into_iter().collect())
    }
}

/// An empty letter says that its sender has ended, and will answer nothing more.
fn farewell(ended: u32, peers: IndexSet) -> Delivery {
    Delivery { peers, message: ToNode::Letter(Letter { peer: ended, data: Bytes::new() }) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(tag: &'static str, peers: &str, data: &'static str) -> Gather {
        Gather { tag: tag.into(), peers: peers.parse().unwrap(), data: data.into() }
    }

    fn whole(tag: &'static str, peers: &str, data: &[&'static str]) -> Result<Vec<Delivery>, Stuck> {
        let gathered = Gathered { tag: tag.into(), data: data.iter().map(|part| (*part).into()).collect() };
        Ok(vec![Delivery { peers: peers.parse().unwrap(), message: ToNode::Gathered(gathered) }])
    }

    #[test]
    fn collectives_complete_by_tag_and_in_order() {
        let mut exchange = Exchange::new(3);
        assert_eq!(exchange.gather(2, part("a", "0,2", "first")), Ok(vec![]));
        assert_eq!(exchange.gather(2, part("a", "0,2", "second")), Ok(vec![]));
        assert_eq!(exchange.gather(1, part("b", "0-1", "y")), Ok(vec![]));
        assert_eq!(exchange.gather(0, part("a", "0,2", "1")), whole("a", "0,2", &["1", "first"]));
        assert_eq!(exchange.gather(0, part("b", "0-1", "x")), whole("b", "0-1", &["x", "y"]));
        assert_eq!(exchange.gather(0, part("a", "0,2", "2")), whole("a", "0,2", &["2", "second"]));
        assert_eq!((exchange.open.len(), exchange.open_rounds, exchange.held_bytes), (0, 0, 0));
    }

    #[test]
    fn nobody_waits_for_a_peer_that_has_ended() {
        let mut before = Exchange::new(2);
        assert_eq!(before.peer_ended(1), Ok(vec![]));
        assert_eq!(before.gather(0, part("a", "0-1", "")), Err(Stuck::Ended { peer: 1 }));

        let mut after = Exchange::new(2);
        assert_eq!(after.gather(0, part("a", "0-1", "")), Ok(vec![]));
        assert_eq!(after.peer_ended(1), Err(Stuck::Ended { peer: 1 }));

        let mut joined = Exchange::new(2);
        assert_eq!(joined.gather(1, part("a", "0-1", "y")), Ok(vec![]));
        assert_eq!(joined.peer_ended(1), Ok(vec![]));
        assert_eq!(joined.gather(0, part("a", "0-1", "x")), whole("a", "0", &["x", "y"]));
    }

    #[test]
    fn letters_name_their_sender_and_writers_hear_of_an_end() {
        let mut exchange = Exchange::new(3);
        let letter = |peer| Letter { peer, data: "hello".into() };
        let passed = Delivery { peers: 2.into(), message: ToNode::Letter(letter(0)) };
        assert_eq!(exchange.letter(0, letter(2)), Ok(vec![passed]));
        assert_eq!(exchange.peer_ended(2), Ok(vec![farewell(2, 0.into())]));
        assert_eq!(exchange.letter(1, letter(2)), Ok(vec![farewell(2, 1.into())]));
    }

    #[test]
    fn strangers_and_excess_are_refused() {
        let mut exchange = Exchange::new(2);
        assert_eq!(exchange.gather(0, part("a", "0-2", "")), Err(Stuck::Stranger));
        assert_eq!(exchange.gather(0, part("a", "1", "")), Err(Stuck::Stranger));
        assert_eq!(exchange.letter(0, Letter { peer: 2, data: "x".into() }), Err(Stuck::Stranger));
        let large = Gather { data: vec![0; MAX_ROUND_BYTES].into(), ..part("a", "0-1", "") };
        assert_eq!(exchange.gather(0, large), Err(Stuck::TooLarge));
        let refusal = (0..MAX_OPEN_ROUNDS).find_map(|_| exchange.gather(0, part("b", "0-1", "")).err());
        assert_eq!(refusal, Some(Stuck::TooMany));
    }
}
