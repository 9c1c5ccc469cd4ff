//! dbd's answer, an entry at a time.

use std::collections::VecDeque;

use anyhow::{Context, Result, anyhow};
use sluice_model::accounting::{HistoryEntry, HistoryPage, HistoryQuery};
use sluice_rpc::client::{Client, Patience};
use sluice_rpc::{FromWire, ToWire, pb};
use tonic::Streaming;

use crate::session::Cluster;

/// Nothing is given out until this many pages are in, so that a short answer can be asked for again if
/// dbd restarts. A longer one is passed on as it comes.
const PAGES_HELD_BACK: usize = 8;

pub struct Entries {
    page: std::vec::IntoIter<HistoryEntry>,
    held_back: VecDeque<pb::HistoryPage>,
    rest: Option<Streaming<pb::HistoryPage>>,
    client: Client,
}

impl Entries {
    pub fn fetch(command: &str, query: &HistoryQuery) -> Result<Self> {
        let mut client = Cluster::new(command)?.client;
        let query: pb::HistoryQuery = query.to_wire();
        let (held_back, rest) = client.accounting(Patience::Restart, async |mut accounting| {
            let (mut pages, mut stream) =
                (VecDeque::new(), accounting.history(query.clone()).await?.into_inner());
            while pages.len() < PAGES_HELD_BACK {
                let Some(page) = stream.message().await? else { return Ok((pages, None)) };
                pages.push_back(page);
            }
            Ok((pages, Some(stream)))
        })?;
        Ok(Self { page: Default::default(), held_back, rest, client })
    }

    fn next_page(&mut self) -> Result<Option<HistoryPage>> {
        let page = match (self.held_back.pop_front(), &mut self.rest) {
            (None, Some(stream)) => {
                // The failure is passed out as a value, since starting again would repeat lines.
                let next = self.client.accounting(Patience::Restart, async |_| Ok(stream.message().await))?;
                next.map_err(|status| anyhow!("{}", status.message())).context("the listing is incomplete")?
            }
            (page, _) => page,
        };
        Ok(page.map(HistoryPage::from_wire).transpose()?)
    }
}

impl Iterator for Entries {
    type Item = Result<HistoryEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.page.len() == 0 {
            match self.next_page().transpose()? {
                Ok(page) => self.page = page.entries.into_iter(),
                Err(failure) => return Some(Err(failure)),
            }
        }
        self.page.next().map(Ok)
    }
}
