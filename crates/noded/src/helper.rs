//! The other programs inside the agent's executable.

use crate::{check, keeper, mpi, stage};

const FLAG: &str = "--helper";

sluice_model::word_enum!(Helper, "helper" {
    StepKeeper = "steps",
    HookKeeper = "hooks",
    CudaProbe = "cuda-probe",
    Mpi = "mpi",
    Stage = "stage",
});

impl Helper {
    pub fn arguments(self) -> [&'static str; 2] {
        [FLAG, self.name()]
    }
}

/// Takes over, and never returns, if this process was started as one of the agent's helpers.
/// Call it first in `main`, before any thread exists.
pub fn run_helper_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != FLAG) {
        return;
    }
    let name = arguments.next().unwrap_or_default();
    let result =
        name.to_string_lossy().parse().map_err(anyhow::Error::from).and_then(|helper| match helper {
            Helper::StepKeeper => keeper::serve(true),
            Helper::HookKeeper => keeper::serve(false),
            Helper::CudaProbe => check::probe(arguments.next()),
            Helper::Mpi => mpi::serve(arguments),
            Helper::Stage => stage::serve(),
        });
    if let Err(error) = &result {
        eprintln!("noded: error: {error:#}");
    }
    std::process::exit(i32::from(result.is_err()));
}
