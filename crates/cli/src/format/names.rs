//! User names. Each is looked up once, because a lookup may go to a directory server.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use nix::unistd::User;
use sluice_model::ids::Uid;

thread_local! {
    static NAMES: RefCell<BTreeMap<Uid, Rc<str>>> = RefCell::default();
}

/// The number, if this host knows no such user.
pub fn user_name(uid: Uid) -> Rc<str> {
    let look_up =
        || User::from_uid(uid.0.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    NAMES.with_borrow_mut(|names| names.entry(uid).or_insert_with(|| look_up().into()).clone())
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
