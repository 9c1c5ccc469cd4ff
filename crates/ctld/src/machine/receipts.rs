//! Remembers answers, so that a request that is sent again acts once.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use sluice_model::ids::{RequestId, Uid};

use super::Machine;
use crate::record::{Answer, Receipt};

/// Ten times as long as a command keeps retrying.
const KEPT_FOR: Duration = Duration::from_secs(600);
const MOST_KEPT: usize = 500_000;
/// Whatever their age, since a clock that jumps ahead makes them all look old.
const LEAST_KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct Receipts {
    /// Numbered without gaps.
    kept: VecDeque<Receipt>,
    numbers: HashMap<(Uid, RequestId), u64>,
}

impl Receipts {
    pub fn push(&mut self, receipt: Receipt) {
        self.numbers.insert((receipt.user, receipt.request), receipt.number);
        self.kept.push_back(receipt);
    }

    pub fn answer_to(&self, user: Uid, request: RequestId) -> Option<&Answer> {
        let at = self.numbers.get(&(user, request))?.checked_sub(self.kept.front()?.number)?;
        self.kept.get(at as usize).map(|receipt| &receipt.answer)
    }
}

impl Machine {
    /// Request id zero asks for no receipt.
    pub(super) fn keep_receipt(&mut self, user: Uid, request: RequestId, answer: Answer) {
        if request == RequestId::default() {
            return;
        }
        let (now, receipts) = (self.now, &mut self.receipts);
        let receipt = Receipt {
            number: receipts.kept.back().map_or(1, |last| last.number + 1),
            user,
            request,
            at: now,
            answer,
        };
        self.changes.receipts.push(receipt.clone());
        receipts.push(receipt);
        loop {
            let (is_full, has_spare) = (receipts.kept.len() > MOST_KEPT, receipts.kept.len() > LEAST_KEPT);
            let Some(expired) =
                receipts.kept.pop_front_if(|first| is_full || (has_spare && now.since(first.at) > KEPT_FOR))
            else {
                return;
            };
            receipts.numbers.remove(&(expired.user, expired.request));
            self.changes.expired_receipts = Some(expired.number);
        }
    }
}
