use std::time::Duration;

use sluice_model::access::Peer;
use sluice_model::time::Timestamp;

use super::*;

fn folder_with_n1() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let (authority, is_new) = Authority::open_or_create(folder.path()).unwrap();
    assert!(is_new && authority.issue(Role::Compute, "n1").unwrap());
    folder
}

fn complaint(folder: &Path, role: Role) -> String {
    Credentials::load(folder, role, "n1").err().unwrap().to_string()
}

#[test]
fn issuing_again_keeps_what_is_there() {
    let folder = folder_with_n1();
    let (authority, is_new) = Authority::open_or_create(folder.path()).unwrap();
    assert!(!is_new && !authority.issue(Role::Compute, "n1").unwrap());
    assert!(matches!(authority.issue(Role::Login, "../n1"), Err(KeyError::BadHost(_))));
}

#[test]
fn a_key_that_is_missing_misnamed_foreign_or_exposed_is_refused() {
    let (ours, theirs) = (folder_with_n1(), folder_with_n1());
    let file = key_file(ours.path(), Role::Compute, "n1");
    assert!(complaint(ours.path(), Role::Login).contains("sluice init"));
    fs::copy(&file, key_file(ours.path(), Role::Login, "n1")).unwrap();
    assert!(complaint(ours.path(), Role::Login).contains("not the login certificate"));
    fs::copy(key_file(theirs.path(), Role::Compute, "n1"), &file).unwrap();
    assert!(complaint(ours.path(), Role::Compute).contains("did not issue it"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    assert!(complaint(ours.path(), Role::Compute).contains("mode 600"));
}

fn n1() -> Peer {
    Peer { role: Role::Compute, host: "n1".into() }
}

#[test]
fn a_certificate_says_what_was_signed_and_is_renewed_after_a_third_of_its_life() {
    let folder = folder_with_n1();
    let by_hand = Credentials::load(folder.path(), Role::Compute, "n1").unwrap();
    assert_eq!((by_hand.facts().expires, by_hand.facts().renewal_due()), (None, None));

    let (issued, day) = (Timestamp::from_seconds(1_800_000_000), Duration::from_secs(86_400));
    let facts = Facts { peer: n1(), admitted: Timestamp(1234), issued, expires: Some(issued + 30 * day) };
    let key = NewKey::new().unwrap();
    let certificate = Authority::open(folder.path()).unwrap().sign(&facts, &key.public()).unwrap();
    let clone = by_hand.clone();
    by_hand.replace(key.with_certificate(&certificate)).unwrap();
    assert_eq!(clone.facts(), facts);
    assert_eq!(facts.renewal_due(), Some(issued + 10 * day));
    assert!(by_hand.replace(NewKey::new().unwrap().with_certificate(&certificate)).is_err());
}

#[test]
fn a_revocation_outlasts_a_restart_and_spares_a_later_key_even_if_the_clock_went_back() {
    let folder = folder_with_n1();
    let load = || Credentials::load(folder.path(), Role::Compute, "n1").unwrap();
    let old = load();
    old.revoke([(n1(), old.facts().admitted + Duration::from_secs(3600))]).unwrap();
    old.revoke([(n1(), Timestamp(0))]).unwrap();
    assert!(load().is_revoked());

    assert!(Authority::open(folder.path()).unwrap().issue(Role::Compute, "n1").unwrap());
    assert!(old.is_revoked() && old.catch_up_with(&load()) && !old.is_revoked());

    fs::write(folder.path().join("revoked"), "\u{feff}compute n2 5\r\n\r\ncompute n3\r\n").unwrap();
    assert!(complaint(folder.path(), Role::Compute).contains("revoked: line 3 is not"));
}
