//! Shares and usage.

use serde::Serialize;
use sluice_model::accounts::Shares;
use sluice_model::priority::{SharePage, ShareView};
use sluice_model::usage::TresAmount;

use super::Document;
use super::value::{List, Number, or_empty};

/// How Slurm writes `Fairshare=parent`.
const PARENT: u32 = i32::MAX as u32;

pub fn shares(page: &SharePage) -> Document<impl Serialize> {
    let shares = List(page.shares.iter().map(|share| one(share, page)));
    Document::new(object! { shares: object! { shares: shares, total_shares: 0 } })
}

fn decimal(number: f64) -> Number<f64> {
    let set = number.is_finite();
    Number { set, infinite: !set, number: if set { number } else { 0.0 } }
}

/// It was a bare number before v0.0.42.
fn once_plain(number: f64) -> serde_json::Value {
    let marked = decimal(number);
    if super::older::is_before(42) { marked.number.into() } else { serde_json::json!(marked) }
}

fn by_tres<V: Serialize>(page: &SharePage, value: impl Fn(&str) -> V + Clone) -> impl Serialize {
    List(page.tres.iter().map(move |name| object! { name: name, value: value(name) }))
}

fn one(share: &ShareView, page: &SharePage) -> impl Serialize {
    let standing = &share.standing;
    object! {
        id: share.id.0,
        cluster: &page.cluster,
        name: share.user.as_ref().unwrap_or(&share.account),
        parent: if share.user.is_some() { &share.account } else { &share.parent },
        partition: or_empty(&share.partition),
        shares_normalized: decimal(standing.shares),
        shares: Number::of(if let Shares::Own(shares) = share.shares { shares } else { PARENT }),
        tres: object! {
            run_seconds: by_tres(page, |name| Number::of(TresAmount::among(&share.promised_seconds, name) as u64)),
            group_minutes: by_tres(page, |name| Number::or_infinite(share.budget(name))),
            usage: by_tres(page, |name| TresAmount::among(&share.used_seconds, name)),
        },
        effective_usage: once_plain(standing.effective_usage),
        usage_normalized: decimal(standing.usage),
        usage: standing.raw_usage as u64,
        fairshare: object! { factor: once_plain(standing.factor), level: once_plain(standing.level) },
        r#type: [if share.user.is_some() { "USER" } else { "ASSOCIATION" }],
    }
}
