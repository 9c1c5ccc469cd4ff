use std::collections::BTreeSet;

use super::menu::{Fault, Sabotage, Script};
use super::rules::Rule;
use super::world::play;

#[test]
fn the_first_seeds_break_no_rule_and_meet_every_fault() {
    let mut met = BTreeSet::new();
    for seed in 0..40 {
        let outcome = play(seed, Script::of(100));
        assert_eq!(outcome.violation, None, "seed {seed}");
        met.extend(outcome.counts.into_keys());
    }
    let wanted =
        Fault::ALL.iter().map(|fault| fault.name()).chain(["scripts started", "steps started on a node"]);
    assert_eq!(Vec::from_iter(wanted.filter(|name| !met.contains(name))), [""; 0]);
}

#[test]
fn a_seed_replays_line_for_line() {
    for seed in 0..5 {
        let story = || play(seed, Script { is_told: true, ..Script::of(100) }).story;
        assert!(story() == story() && story().len() > 100, "seed {seed}");
    }
}

#[test]
fn each_fault_of_a_commit_is_survived_at_every_commit() {
    let with = |only| play(1, Script { only: Some(only), ..Script::of(15) });
    let commits = with((Fault::CommitFails, u64::MAX)).counts["commits"];
    assert!(commits > 20);
    for (fault, number) in
        Fault::OF_A_COMMIT.into_iter().flat_map(|fault| (1..=commits).map(move |at| (fault, at)))
    {
        let outcome = with((fault, number));
        assert_eq!(
            (outcome.violation, outcome.counts[fault.name()]),
            (None, 1),
            "{fault:?} at commit {number}"
        );
    }
}

#[test]
fn the_rules_notice_a_model_that_misbehaves() {
    for (sabotage, rule) in [
        (Sabotage::StoreDropsJobs, Rule::NoJobLost),
        (Sabotage::RetryDrawsNewId, Rule::OneJobPerSubmit),
        (Sabotage::LostSpoolKeepsIncarnation, Rule::LaunchedOnce),
        (Sabotage::KilledProcessLives, Rule::NoGpuShared),
        (Sabotage::BooksSkipEntries, Rule::AccountedOnce),
        (Sabotage::ScriptsNeverEnd, Rule::EverythingEnds),
    ] {
        let broken = |seed| play(seed, Script { sabotage: Some(sabotage), ..Script::of(100) }).violation;
        assert!((0..300).filter_map(broken).any(|violation| violation.rule == rule), "{sabotage:?}");
    }
}
