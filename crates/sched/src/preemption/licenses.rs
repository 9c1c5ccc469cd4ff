//! `reclaim_licenses`: the jobs that must go so that a preemptor has its licences.

use std::cmp::Reverse;
use std::collections::HashSet;

use sluice_model::ids::{AttemptId, JobId};
use sluice_model::resources::Resources;
use sluice_model::time::TimeLimit;

use super::subsets::{Item, cheapest};
use super::tenants::{Tenant, Yield, leaving};
use super::{Displaced, Earmarks, Tenants};
use crate::timeline::span;

const TRIES: usize = 256;

/// Nobody if the licences are free, and `None` if no victims would free enough.
pub fn reclaim(resources: &Resources, limit: TimeLimit, tenants: &Tenants<'_>) -> Option<Displaced> {
    let (world, mut displaced) = (tenants.world, Displaced::default());
    let (books, span) = (world.books, span(world.now, limit));
    let Some(wanted) = resources.licenses.as_ref().filter(|_| books.free_licenses(resources, &span).is_err())
    else {
        return Some(displaced);
    };
    let mut holders: Vec<(AttemptId, Tenant, _)> = Vec::new();
    for (id, licenses, held_as) in books.leases().filter(|lease| !Earmarks::is_stand_in(lease.0)) {
        let job = world.running.get(&id);
        let tenant = job.map_or(Some(leaving(id, world.now)), |job| tenants.of_running(job));
        let is_wanted = licenses.iter().any(|held| wanted.terms.iter().any(|one| one.name == held.name));
        if let Some(tenant) = tenant.filter(|tenant| is_wanted && tenant.yields == Yield::Everything) {
            let attempt = job.map_or(AttemptId { job: id, number: 0 }, |job| job.attempt);
            holders.push((attempt, tenant, (licenses, held_as)));
        }
    }
    holders.sort_by_key(|(_, tenant, (licenses, _))| {
        let count: u64 = licenses.iter().map(|one| u64::from(one.count)).sum();
        (tenant.cost.victims, Reverse(count), tenant.cost, tenant.job)
    });
    let mut seen = HashSet::<JobId>::new();
    let firsts = holders.iter().filter(|(_, tenant, _)| seen.insert(tenant.job));
    let items: Vec<Item> = firsts.map(|(_, tenant, _)| (tenant.job, tenant.cost)).collect();
    let among = |gone: &[Item]| {
        let gone: HashSet<_> = gone.iter().map(|item| item.0).collect();
        holders.iter().filter(move |(_, tenant, _)| gone.contains(&tenant.job))
    };
    let enough = |gone: &[Item]| {
        let mut ledger = books.ledger().clone();
        among(gone).for_each(|(_, _, (licenses, held_as))| {
            ledger.post_licenses(licenses, &held_as.reservations, -1)
        });
        ledger.free_licenses(resources, &span).is_ok()
    };
    among(&cheapest(&items, None, TRIES, enough)?)
        .for_each(|(attempt, tenant, _)| displaced.add(*attempt, tenant));
    Some(displaced)
}
