//! srun on a terminal: `--pty`, and job control.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::pty::openpty;
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, Termios, tcgetattr};
use nix::unistd::Pid;
use sluice_tests::{Cluster, Test, eventually};

pub fn tests() -> Vec<Test> {
    sluice_tests::tests![
        the_terminal_is_restored_however_the_step_ends,
        keys_control_the_remote_shells_jobs,
        a_shell_in_a_container_has_the_terminal,
        srun_in_the_background_runs_on_and_reads_once_it_is_brought_back,
    ]
}

/// A command with a terminal of its own.
struct Terminal {
    keyboard: File,
    device: File,
    found: Termios,
    child: Child,
    screen: String,
}

impl Terminal {
    fn run(cluster: &Cluster, command: &str) -> Self {
        let pair = openpty(None, None).unwrap();
        let (keyboard, device) = (File::from(pair.master), File::from(pair.slave));
        let (found, end) = (tcgetattr(&device).unwrap(), || device.try_clone().unwrap());
        let mut setsid = cluster.command("setsid");
        let child =
            setsid.arg("--ctty").args(command.split(' ')).stdin(end()).stdout(end()).stderr(end()).spawn();
        Self { child: child.unwrap(), keyboard, device, found, screen: String::new() }
    }

    fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Forgets the screen up to the text.
    #[track_caller]
    fn await_text(&mut self, text: &str) {
        let place = eventually(text, || {
            let mut polled = [PollFd::new(std::os::fd::AsFd::as_fd(&self.keyboard), PollFlags::POLLIN)];
            if poll(&mut polled, PollTimeout::ZERO) == Ok(1) {
                let mut bytes = [0; 4096];
                let count = self.keyboard.read(&mut bytes).unwrap();
                self.screen += &String::from_utf8_lossy(&bytes[..count]);
            }
            self.screen.find(text)
        });
        self.screen.drain(..place + text.len());
    }

    fn await_raw(&self) {
        let is_raw = || {
            !tcgetattr(&self.device).unwrap().local_flags.intersects(LocalFlags::ICANON | LocalFlags::ISIG)
        };
        eventually("a raw terminal", || is_raw().then_some(()));
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    fn await_status(&mut self) -> Option<i32> {
        eventually("the command to end", || self.child.try_wait().unwrap()).code()
    }
}

fn the_terminal_is_restored_however_the_step_ends() {
    let cluster = Cluster::start();
    type End<'a> = &'a dyn Fn(&mut Terminal);
    let ends: [(End<'_>, i32); 6] = [
        (&|terminal| terminal.type_in("exit 7\r"), 7),
        (&|terminal| terminal.signal(Signal::SIGTERM), 137),
        (&|terminal| terminal.signal(Signal::SIGHUP), 137),
        (&|terminal| terminal.signal(Signal::SIGXCPU), 137),
        (&|terminal| terminal.type_in("kill -KILL $PPID\r"), 1),
        (&|terminal| terminal.type_in("scancel $SLURM_JOB_ID.0; sleep 300\r"), 137),
    ];
    for (end, status) in ends {
        let mut terminal = Terminal::run(&cluster, "srun --pty sh");
        terminal.await_raw();
        end(&mut terminal);
        assert_eq!(terminal.await_status(), Some(status));
        assert_eq!(tcgetattr(&terminal.device).unwrap(), terminal.found);
    }
}

fn keys_control_the_remote_shells_jobs() {
    let cluster = Cluster::start();
    let mut terminal = Terminal::run(&cluster, "srun --pty bash --norc --noediting");
    terminal.await_raw();
    for (key, status) in [("\x1a", "148"), ("\x03", "130")] {
        terminal.type_in("sh -c 'echo $((6 * 7)); exec sleep 300'\r");
        terminal.await_text("42\r\n");
        terminal.type_in(key);
        terminal.type_in("echo status $?\r");
        terminal.await_text(&format!("status {status}\r\n"));
    }
    terminal.type_in("kill -KILL %1; wait -f %1; exit 0\r");
    assert_eq!(terminal.await_status(), Some(0));
}

fn srun_in_the_background_runs_on_and_reads_once_it_is_brought_back() {
    let cluster = Cluster::start();
    let mut terminal = Terminal::run(&cluster, "bash --norc --noediting");
    terminal.type_in("srun sh -c 'echo $((6 * 7)); read word; echo got $word' &\r");
    terminal.await_text("42\r\n");
    terminal.type_in("echo $(jobs -r | wc -l) running; fg\r");
    terminal.await_text("1 running\r\n");
    terminal.type_in("hello\r");
    terminal.await_text("got hello");
    cluster.await_state(1, "COMPLETED");
    terminal.type_in("exit\r");
    assert_eq!(terminal.await_status(), Some(0));
}

fn a_shell_in_a_container_has_the_terminal() {
    let cluster = Cluster::start();
    crate::containers::with_archive(&cluster);
    let mut terminal = Terminal::run(&cluster, "srun --pty --container-image=./base.tar sh");
    terminal.await_text("# ");
    terminal.type_in("echo $(cat /version) on $(tty); sleep 1000\n");
    terminal.await_text("base on /dev/pts/");
    terminal.type_in("\x03");
    terminal.await_text("# ");
    terminal.type_in("exit 7\n");
    assert_eq!(terminal.child.wait().unwrap().code(), Some(7));
}
