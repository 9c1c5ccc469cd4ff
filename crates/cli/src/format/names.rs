//! User and group names. Each is looked up once, because a lookup may go to a directory server.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use nix::unistd::{Group, User};
use sluice_model::ids::{Gid, Uid};

type Cache = RefCell<BTreeMap<u32, Rc<str>>>;

thread_local! {
    static USERS: Cache = Cache::default();
    static GROUPS: Cache = Cache::default();
}

/// The number, if this host knows no such user.
pub fn user_name(uid: Uid) -> Rc<str> {
    USERS.with(|cache| cached(cache, uid.0, || Some(User::from_uid(uid.0.into()).ok()??.name)))
}

/// The number, if this host knows no such group.
pub fn group_name(gid: Gid) -> Rc<str> {
    GROUPS.with(|cache| cached(cache, gid.0, || Some(Group::from_gid(gid.0.into()).ok()??.name)))
}

fn cached(cache: &Cache, id: u32, look_up: impl FnOnce() -> Option<String>) -> Rc<str> {
    let name = || look_up().unwrap_or_else(|| id.to_string()).into();
    cache.borrow_mut().entry(id).or_insert_with(name).clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_without_a_name_is_shown_as_a_number() {
        assert_eq!(&*user_name(Uid::ROOT), "root");
        assert_eq!(&*user_name(Uid(3_999_999_999)), "3999999999");
    }
}
