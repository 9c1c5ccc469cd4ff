//! Tells a container's programs who their user is.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rustix::fs::OFlags;

use crate::launch::plan::Account;
use crate::stage::root::Root;

/// Otherwise apt finds that it has not really become its own user, and stops.
const APT_SETTING: (&str, &str) = ("/etc/apt/apt.conf.d/00-no-sandbox", "APT::Sandbox::User \"root\";\n");

/// An image that cannot take this still runs most programs.
pub fn introduce(root: &Root, account: &Account, is_root: bool) {
    let Account { name, uid, gid, home, .. } = account;
    if is_root {
        let (file, text) = APT_SETTING;
        let opened = root.open(file.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
        let _ = opened.and_then(|file| File::from(file).write_all(text.as_bytes()));
    } else {
        put(root, "/etc/passwd", *uid, &format!("{name}:x:{uid}:{gid}::{}:/bin/sh", home.display()));
        put(root, "/etc/group", *gid, &format!("{name}:x:{gid}:"));
    }
}

/// In place of the image's own line for that id.
fn put(root: &Root, file: &str, id: u32, line: &str) {
    let (old, id) = (root.read(file), id.to_string());
    if old.lines().any(|own| own == line || (id == "0" && own.starts_with("root:"))) {
        return;
    }
    let others = old.lines().filter(|own| own.split(':').nth(2) != Some(&id));
    let text = String::from_iter(others.chain([line]).flat_map(|own| [own, "\n"]));
    // By renaming, since another step may be running in the same named container.
    let draft = format!("{file}.{}", std::process::id());
    let written = root.create(draft.as_ref()).and_then(|mut draft| draft.write_all(text.as_bytes()));
    let _ = written.and_then(|()| {
        let (from, to) = (root.spot(Path::new(&draft))?, root.spot(Path::new(file))?);
        std::fs::rename(from.path(), to.path())
    });
}
