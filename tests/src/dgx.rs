//! A pretend DGX H100: stand-ins for NVIDIA's libraries, built from `tests/nvml/`, and its device files.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use tempfile::TempDir;

use crate::{Cluster, Setup, need_program};

/// No driver has this major, so opening a file fails with ENXIO if allowed and EPERM if denied.
const MAJOR: u64 = 120;
/// The capability that changes the MIG layout.
const CONFIG_CAPABILITY: u64 = 1;
/// The MIG layout's GPU instances, each with its own capability and its compute instance's.
const INSTANCES: [(u32, u64, u64); 3] = [(2, 20, 21), (9, 90, 91), (7, 70, 71)];

const NVML_SOURCES: [&str; 3] = ["nvml.c", "nvml_load.c", "nvml_mig.c"];
/// That layout as `nvml.h` describes it. As on real hardware, its slots have gaps.
const LAYOUT: &str = "1\n9 2 1\n-1 0 0\n19 9 1\n19 7 1\n";

pub struct Dgx(TempDir);

impl Dgx {
    /// `flags` are those in `dgx.h`, such as `["SHUFFLED", "LOST=3"]`. Without root the device files are
    /// ordinary ones, which serve for all but confinement.
    pub fn new(flags: &[&str]) -> Self {
        // /tmp is often mounted without devices.
        let dgx = Self(tempfile::Builder::new().prefix("sluice-dgx-").tempdir_in("/var/tmp").unwrap());
        fs::set_permissions(dgx.root(), Permissions::from_mode(0o755)).unwrap();
        for (sources, library) in [(&NVML_SOURCES[..], dgx.nvml()), (&["cuda.c"], dgx.cuda())] {
            let mut cc = Command::new(need_program("cc"));
            cc.args(["-shared", "-fPIC", "-Wall", "-o"]).arg(library);
            cc.arg(format!("-DDRIVER_ROOT={:?}", dgx.root()))
                .args(flags.iter().map(|flag| format!("-D{flag}")));
            cc.args(sources).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("nvml"));
            assert!(cc.status().unwrap().success());
        }
        for folder in ["dev/nvidia-caps", "proc/driver/nvidia-caps", "state"] {
            fs::create_dir_all(dgx.root().join(folder)).unwrap();
        }
        (0..8).for_each(|minor| dgx.make_device(&format!("nvidia{minor}"), minor));
        let capabilities = INSTANCES.into_iter().flat_map(|(_, gpu, compute)| [gpu, compute]);
        for number in capabilities.chain([CONFIG_CAPABILITY]) {
            dgx.make_device(&format!("nvidia-caps/nvidia-cap{number}"), 100 + number);
        }
        let minor = if flags.contains(&"SHUFFLED") { 4 } else { 7 };
        let lines = INSTANCES.map(|(id, gpu, compute)| {
            format!("gpu{minor}/gi{id}/access {gpu}\ngpu{minor}/gi{id}/ci0/access {compute}\n")
        });
        // The other GPUs' capabilities have no files until the agent makes them.
        let others = (0..8)
            .filter(|other| *other != minor)
            .flat_map(|gpu| (7..=14).map(move |id| (gpu, id, 1000 * (gpu + 1) + 10 * id)));
        let others = others.map(|(gpu, id, first)| {
            format!("gpu{gpu}/gi{id}/access {first}\ngpu{gpu}/gi{id}/ci0/access {}\n", first + 1)
        });
        let table = format!("config {CONFIG_CAPABILITY}\n{}{}", lines.concat(), String::from_iter(others));
        fs::write(dgx.root().join("proc/devices"), format!("Character devices:\n{MAJOR} nvidia-caps\n"))
            .unwrap();
        if flags.contains(&"MIG") {
            fs::write(dgx.root().join("state/mig7"), LAYOUT).unwrap();
        }
        fs::write(dgx.root().join("proc/driver/nvidia-caps/mig-minors"), table).unwrap();
        dgx
    }

    pub fn make_device(&self, name: &str, minor: u64) {
        let path = self.root().join("dev").join(name);
        match nix::unistd::geteuid().is_root() {
            true => mknod(&path, SFlag::S_IFCHR, Mode::empty(), makedev(MAJOR, minor)).unwrap(),
            false => fs::write(&path, "").unwrap(),
        }
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    }

    /// Gives GPUs a state such as `busy 90 memory 60000`, with the names that `nvml.h` lists.
    pub fn script(&self, gpus: impl IntoIterator<Item = u32>, state: &str) {
        for gpu in gpus {
            let draft = self.root().join("state/draft");
            fs::write(&draft, state).unwrap();
            fs::rename(draft, self.root().join(format!("state/gpu{gpu}"))).unwrap();
        }
    }

    pub fn raise_xid(&self, gpu: u32, xid: u32, instance: Option<i32>) {
        let mut log =
            fs::File::options().create(true).append(true).open(self.root().join("state/xids")).unwrap();
        std::io::Write::write_all(&mut log, format!("{gpu} {xid} {}\n", instance.unwrap_or(-1)).as_bytes())
            .unwrap();
    }

    /// [`Self::cluster`], sampled five times a second, with these further lines of sluice.toml.
    pub fn watched(&self, toml: &str) -> Setup {
        self.cluster()
            .file("sluice.toml", &format!("{}[telemetry]\ninterval = 0.2\n{toml}", self.sluice_toml()))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn nvml(&self) -> PathBuf {
        self.root().join("libnvidia-ml.so.1")
    }

    pub fn cuda(&self) -> PathBuf {
        self.root().join("libcuda.so.1")
    }

    /// sluice.toml's `[gpu]` table.
    pub fn sluice_toml(&self) -> String {
        format!("[gpu]\nnvml_library = {:?}\ndriver_root = {:?}\n", self.nvml(), self.root())
    }

    /// A cluster whose one node, `n1`, is this machine. Beside slurm.conf is the script `openable`, which
    /// prints the names of the device files that it may open.
    pub fn cluster(&self) -> Setup {
        let openable = format!(
            "#!/bin/sh\ncd {}/dev\necho $(for file in nvidia[0-9] nvidia-caps/*; do\n\
             LC_ALL=C cat $file 2>&1 | grep -q 'No such device' && basename $file\ndone)\n",
            self.root().display()
        );
        let setup = Cluster::setup().without("NodeName=n2").file("gres.conf", "AutoDetect=nvml\n");
        setup.file("sluice.toml", &self.sluice_toml()).file("openable", &openable)
    }
}
