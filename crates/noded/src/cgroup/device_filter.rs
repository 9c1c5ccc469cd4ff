//! Version 2 has no `devices.deny`: a BPF program attached to the cgroup decides each access.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use super::DeviceNumber;

// From <linux/bpf.h>.
const BPF_PROG_LOAD: libc::c_int = 5;
const BPF_PROG_ATTACH: libc::c_int = 8;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
/// The filters of the cgroups above and below apply too, and all must agree.
const BPF_F_ALLOW_MULTI: u32 = 2;
const BPF_DEVCG_DEV_CHAR: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const SKIP_IF_EQUAL: u8 = 0x15;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

const RESULT: u8 = 0;
/// Points to three words: the access and kind of device, its major and its minor.
const REQUEST: u8 = 1;
const KIND: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

fn instruction(code: u8, target: u8, source: u8, offset: i16, value: u32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    Instruction { code, registers, offset, value }
}

fn program(denied: &[DeviceNumber]) -> Vec<Instruction> {
    let answer = |allowed| [instruction(MOVE, RESULT, 0, 0, allowed), instruction(EXIT, 0, 0, 0, 0)];
    let mut program = vec![
        instruction(LOAD_WORD, KIND, REQUEST, 0, 0),
        instruction(AND, KIND, 0, 0, 0xffff),
        instruction(LOAD_WORD, MAJOR, REQUEST, 4, 0),
        instruction(LOAD_WORD, MINOR, REQUEST, 8, 0),
        instruction(SKIP_IF_EQUAL, KIND, 0, 2, BPF_DEVCG_DEV_CHAR),
    ];
    program.extend(answer(1));
    for device in denied {
        program.push(instruction(SKIP_UNLESS_EQUAL, MAJOR, 0, 3, device.major));
        program.push(instruction(SKIP_UNLESS_EQUAL, MINOR, 0, 2, device.minor));
        program.extend(answer(0));
    }
    program.extend(answer(1));
    program
}

/// The leading fields of `bpf_attr` for each command. The kernel takes the rest as zero.
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

#[repr(C)]
struct Attach {
    cgroup: u32,
    program: u32,
    kind: u32,
    flags: u32,
}

/// # Safety
/// `attributes` must be `command`'s, and what they point to must be alive.
unsafe fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads only the size that it is given; the caller vouches for the rest.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes as *const T, size_of::<T>()) };
    let failed =
        |error: nix::Error| io::Error::other(format!("the BPF device filter was refused: {}", error.desc()));
    nix::Error::result(result).map(|value| value as i32).map_err(failed)
}

pub fn load(denied: &[DeviceNumber]) -> io::Result<OwnedFd> {
    let program = program(denied);
    let load = Load {
        kind: BPF_PROG_TYPE_CGROUP_DEVICE,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"Apache-2.0".as_ptr() as u64,
    };
    // SAFETY: `program` and the licence outlive the call, which returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load)?) })
}

/// The filter stays until the cgroup is removed.
pub fn attach(cgroup: &Path, denied: &[DeviceNumber]) -> io::Result<()> {
    let (cgroup, program) = (File::open(cgroup)?, load(denied)?);
    let attach = Attach {
        cgroup: cgroup.as_raw_fd() as u32,
        program: program.as_raw_fd() as u32,
        kind: BPF_CGROUP_DEVICE,
        flags: BPF_F_ALLOW_MULTI,
    };
    // SAFETY: these attributes hold no pointers.
    unsafe { bpf(BPF_PROG_ATTACH, &attach) }.map(drop)
}
