//! Follows docs/deployment.md on hosts that have nothing but the programs, and what the package makes.
//!
//! An `ini` block is the file that its first line names. In a `console` block, each command runs as root on the
//! host of its prompt, and must come to print the lines after it.

use std::fs;

use sluice_tests::network::Network;
use sluice_tests::{Shell, Test, open_folder, programs_for_anyone, tests};

const PAGE: &str = include_str!("../../docs/deployment.md");
const HOSTS: [&str; 4] = ["head", "dgx01", "dgx02", "login1"];
const FOLDERS: &str = include_str!("../../etc/systemd/tmpfiles.conf");
/// These hosts have neither the hardware nor cgroups of their own.
const PRETENCE: &str = "SlurmdParameters=config_overrides\nProctrackType=proctrack/linuxproc\n";

/// Starts each unit's daemon as its user, and returns once it has a socket.
const SYSTEMCTL: &str = r#"#!/bin/bash
for unit in "${@:3}"; do
  daemon=${unit#sluice-} user=slurm
  [[ $daemon != noded ]] || user=root
  setsid setpriv --reuid $user --regid $user --init-groups "$daemon" >"$HOSTNAME-$daemon.log" 2>&1 &
  until compgen -G "/run/sluice/*/$daemon*.sock" >/dev/null; do
    kill -0 $! || { cat "$HOSTNAME-$daemon.log" >&2; exit 1; }
    sleep 0.05
  done
done
"#;

pub fn tests() -> Vec<Test> {
    tests![the_guide_works_as_written]
}

fn the_guide_works_as_written() {
    let scratch = open_folder();
    let network = Network::new(&HOSTS);
    let shell = Shell::new(scratch.path(), &programs_for_anyone(scratch.path()));
    let shell = shell.with("PATH", shell.run("sluice link bin >/dev/null; echo $PWD/bin:$PATH"));
    fs::write(shell.path("bin/systemctl"), SYSTEMCTL).unwrap();
    fs::write(shell.path("folders"), FOLDERS).unwrap();
    shell.run("chmod +x bin/systemctl");
    let on = |host: &str| shell.on(network.host(host));
    for host in HOSTS {
        on(host).run(
            "rm -rf /etc/slurm /var/lib/sluice; mkdir /etc/slurm
             id slurm || useradd --system --user-group --no-log-init slurm
             grep ^d folders | while read -r _ path mode user group _; do install -d -m$mode -o$user -g$group $path; done",
        );
    }

    for block in PAGE.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("ini", text) => {
                let (path, host) = text.lines().next().unwrap()[2..].split_once(" on ").unwrap();
                let text = match path.ends_with("slurm.conf") {
                    true => format!("{text}{PRETENCE}"),
                    false => text.replace("AutoDetect=nvml", "Name=gpu Count=8"),
                };
                fs::write(network.host(host).path(path), text).unwrap();
                on(host).run(&format!("chmod 644 {path}"));
            }
            ("console", text) => follow(text, on),
            (language, _) => panic!("a block of {language:?} would not be tested"),
        }
    }
}

fn follow(session: &str, on: impl Fn(&str) -> Shell) {
    let prompt = |line: &'_ str| {
        line.split_once("# ")
            .filter(|(host, _)| HOSTS.contains(host))
            .map(|(host, command)| (host.to_owned(), command.to_owned()))
    };
    let mut lines = session.lines().peekable();
    while let Some(line) = lines.next() {
        let (host, command) = prompt(line).unwrap();
        let printed = Vec::from_iter(std::iter::from_fn(|| lines.next_if(|line| prompt(line).is_none())));
        match printed.is_empty() {
            true => drop(on(&host).run(&command)),
            false => on(&host).await_output(&command, &printed.join("\n")),
        }
    }
}
