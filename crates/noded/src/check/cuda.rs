//! A CUDA program that needs the driver alone: libcuda is loaded at run time, and compiles the kernel.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use libloading::Library;
use serde::{Deserialize, Serialize};

/// Long enough for several samples of the GPU at work.
const WORKING_TIME: Duration = Duration::from_secs(2);
const THREADS: usize = 256;
/// Each thread stores the square of its number. Every GPU since 2014 can compile this.
const KERNEL: &CStr = c".version 6.0
.target sm_50
.address_size 64
.visible .entry square(.param .u64 results)
{
    .reg .b32 %r<3>;
    .reg .b64 %rd<5>;
    ld.param.u64 %rd1, [results];
    cvta.to.global.u64 %rd2, %rd1;
    mov.u32 %r1, %tid.x;
    mul.lo.s32 %r2, %r1, %r1;
    mul.wide.u32 %rd3, %r1, 4;
    add.s64 %rd4, %rd2, %rd3;
    st.global.u32 [%rd4], %r2;
    ret;
}
";

/// What the program saw from inside a job.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    /// The kernel gave the right results on the first of this many devices.
    Ran {
        devices: i32,
        uuid: String,
    },
    /// The driver showed no device that could be used.
    Refused(String),
    Failed(String),
}

type Handle = *mut c_void;

struct Driver(Library);

/// Calls a function of the driver API, given each argument with its C type.
macro_rules! call {
    ($driver:expr, $name:literal $(, $argument:expr => $type:ty)*) => {{
        // SAFETY: the types are those of cuda.h, and each pointer is to a live value of the size
        // that the function uses.
        let code = unsafe {
            $driver.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes()).map(|function| function($($argument),*))
        };
        code.map_err(anyhow::Error::from).and_then(|code| {
            ensure!(code == 0, "{} failed with CUDA error {code}", $name);
            Ok(())
        })
    }};
}

pub fn probe(library: &OsStr) -> Probe {
    // SAFETY: loading runs the library's initialisers, as it does in any CUDA program.
    let driver = match unsafe { Library::new(library) } {
        Ok(library) => Driver(library),
        Err(error) => return Probe::Failed(format!("cannot load the CUDA driver: {error}")),
    };
    let probe = match driver.count_devices() {
        Err(error) => Probe::Refused(format!("{error:#}")),
        Ok(devices) => match driver.run_kernel() {
            Ok(uuid) => Probe::Ran { devices, uuid },
            Err(error) => Probe::Failed(format!("{error:#}")),
        },
    };
    // The driver's threads may still be running its code.
    std::mem::forget(driver);
    probe
}

impl Driver {
    fn count_devices(&self) -> anyhow::Result<c_int> {
        let mut count = 0;
        call!(self, "cuInit", 0 => c_uint)?;
        call!(self, "cuDeviceGetCount", &mut count => *mut c_int)?;
        ensure!(count > 0, "CUDA sees no device");
        Ok(count)
    }

    /// Returns the device's UUID in hexadecimal. The process's exit frees what this takes.
    fn run_kernel(&self) -> anyhow::Result<String> {
        let (mut device, mut uuid, mut memory) = (0, [0_u8; 16], 0_u64);
        let [mut context, mut module, mut kernel] = [ptr::null_mut(); 3];
        let mut results = [0_u32; THREADS];
        let size = size_of_val(&results);
        call!(self, "cuDeviceGet", &mut device => *mut c_int, 0 => c_int)?;
        // Only the second version tells a MIG instance from its GPU.
        call!(self, "cuDeviceGetUuid_v2", uuid.as_mut_ptr() => *mut u8, device => c_int)
            .or_else(|_| call!(self, "cuDeviceGetUuid", uuid.as_mut_ptr() => *mut u8, device => c_int))?;
        call!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut Handle, device => c_int)?;
        call!(self, "cuCtxSetCurrent", context => Handle)?;
        call!(self, "cuModuleLoadData", &mut module => *mut Handle, KERNEL.as_ptr() => *const c_char)?;
        call!(self, "cuModuleGetFunction", &mut kernel => *mut Handle, module => Handle,
            c"square".as_ptr() => *const c_char)?;
        call!(self, "cuMemAlloc_v2", &mut memory => *mut u64, size => usize)?;
        let mut parameters = [(&raw mut memory).cast::<c_void>()];
        let began = Instant::now();
        while began.elapsed() < WORKING_TIME {
            call!(self, "cuLaunchKernel", kernel => Handle, 1 => c_uint, 1 => c_uint, 1 => c_uint,
                THREADS as c_uint => c_uint, 1 => c_uint, 1 => c_uint, 0 => c_uint, ptr::null_mut() => Handle,
                parameters.as_mut_ptr() => *mut Handle, ptr::null_mut() => *mut Handle)?;
            call!(self, "cuMemcpyDtoH_v2", results.as_mut_ptr() => *mut u32, memory => u64, size => usize)
                .context("the kernel did not finish")?;
        }
        ensure!(results.into_iter().eq((0..THREADS as u32).map(|n| n * n)), "the kernel's results are wrong");
        Ok(uuid.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}
