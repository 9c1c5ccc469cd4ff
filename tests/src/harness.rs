//! Runs the end-to-end tests. One that cannot run here skips with its reason, or fails if `CI` is set.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::OnceLock;
use std::{env, thread};

pub use libtest_mimic::Trial as Test;
use libtest_mimic::{Arguments, Completion};

/// The tests mostly wait, so even a small machine runs several at once.
const FEWEST_THREADS: usize = 4;
const MOST_THREADS: usize = 12;

static PROGRAMS: OnceLock<PathBuf> = OnceLock::new();

thread_local! {
    static IS_SKIPPING: Cell<bool> = const { Cell::new(false) };
}

/// A test for each of these functions, named after it and its module.
#[macro_export]
macro_rules! tests {
    ($($function:ident),* $(,)?) => {
        vec![$($crate::harness::test(
            concat!(module_path!(), "::", stringify!($function)).trim_start_matches("e2e::"),
            $function,
        )),*]
    };
}

pub fn test(name: &str, body: impl FnOnce() + Send + 'static) -> Test {
    let body = || {
        IS_SKIPPING.set(false);
        body();
    };
    Test::ignorable_test(name, || match catch_unwind(AssertUnwindSafe(body)).map_err(|why| why.downcast()) {
        Ok(()) => Ok(Completion::Completed),
        Err(Ok(skipped)) => match *skipped {
            Skip(why) if env::var_os("CI").is_some_and(|ci| !ci.is_empty()) => {
                Err(format!("no test may skip in CI, and this one {why}").into())
            }
            Skip(why) => Ok(Completion::ignored_with(why)),
        },
        Err(Err(panic)) => resume_unwind(panic),
    })
}

/// Runs the tests that the command line selects, on the programs beside `sluice`.
pub fn run(sluice: &str, tests: impl IntoIterator<Item = Test>) -> ExitCode {
    PROGRAMS.get_or_init(|| Path::new(sluice).with_file_name(""));
    let mut arguments = Arguments::from_args();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert(cores.clamp(FEWEST_THREADS, MOST_THREADS));
    libtest_mimic::run(&arguments, tests.into_iter().collect()).exit_code()
}

/// The built `sluice`, `ctld`, `noded` or `dbd`.
pub fn program(name: &str) -> PathBuf {
    PROGRAMS.get().expect("only the end-to-end tests have built programs").join(name)
}

struct Skip(String);

/// Ends the test as skipped. `why` goes on from "this test", as in "needs root".
pub fn skip(why: impl Into<String>) -> ! {
    IS_SKIPPING.set(true);
    resume_unwind(Box::new(Skip(why.into())))
}

/// Whether this thread is unwinding from a failure, which a skip is not.
pub(crate) fn is_failing() -> bool {
    thread::panicking() && !IS_SKIPPING.get()
}

pub fn need_root() {
    if !nix::unistd::geteuid().is_root() {
        skip("needs root");
    }
}

/// Skips unless `name` is on `PATH`.
pub fn need_program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| skip(format!("needs {name}")))
}

/// Skips unless `/usr/bin/python3` has PyTorch.
pub fn need_torch() {
    let find = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))";
    if !Command::new("/usr/bin/python3").args(["-c", find]).status().is_ok_and(|status| status.success()) {
        skip("needs python3-torch");
    }
}
