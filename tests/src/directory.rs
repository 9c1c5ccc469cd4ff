//! A private slapd on loopback.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Child;

use tempfile::TempDir;

use crate::web::{FILES, own_address};
use crate::{Shell, eventually, need_program, open_folder};

pub struct Directory {
    url: String,
    shell: Shell,
    server: Child,
    _folder: TempDir,
}

impl Directory {
    /// Each group comes with its members, whose password is their name and `-password`.
    pub fn start(groups: &[(&str, &[&str])]) -> Self {
        need_program("ldapmodify");
        let (slapd, folder, address) = (need_program("slapd"), open_folder(), own_address());
        let (shell, url) = (Shell::new(folder.path(), Path::new(FILES)), format!("ldap://{address}"));
        fs::write(shell.path("password"), "secret\r\n").unwrap();
        let mut command = shell.command("setpriv");
        command.arg("--pdeathsig=KILL").arg(slapd);
        let server = command.args(["-d0", "-f", &format!("{FILES}/slapd.conf"), "-h", &url]).spawn().unwrap();
        let directory = Self { url, shell, server, _folder: folder };
        eventually("slapd", || TcpStream::connect(address).ok());
        let mut entries =
            vec!["dn: dc=test\nobjectClass: dcObject\nobjectClass: organization\no: test\n".into()];
        for (group, members) in groups {
            let listed =
                members.iter().map(|name| format!("member: uid={name},dc=test\n")).collect::<Vec<_>>();
            entries.push(format!("dn: cn={group},dc=test\nobjectClass: groupOfNames\n{}", listed.concat()));
            entries.extend(members.iter().map(|name| {
                format!("dn: uid={name},dc=test\nobjectClass: inetOrgPerson\ncn: {name}\nsn: {name}\nuserPassword: {name}-password\n")
            }));
        }
        // A parent must come before its children.
        entries[1..].sort();
        entries.dedup();
        directory.change(&entries.join("\n"));
        directory
    }

    /// Applies LDIF, in which an entry without a `changetype` is added.
    pub fn change(&self, ldif: &str) {
        let shell = self.shell.with("LDIF", ldif).with("URL", &self.url);
        shell.run(r#"ldapmodify -a -x -H "$URL" -D cn=manager,dc=test -w secret <<<"$LDIF""#);
    }

    pub fn sluice_toml(&self) -> String {
        let (url, password) = (&self.url, self.shell.path("password"));
        format!(
            "[ldap]\nurl = '{url}'\nuser_base = 'dc=test'\nbind_dn = 'cn=manager,dc=test'\nbind_password_file = '{}'\n",
            password.display()
        )
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
