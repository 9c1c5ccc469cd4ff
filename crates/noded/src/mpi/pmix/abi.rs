//! The types of pmix_common.h that the server uses. They are the same in PMIx 4 and 5.

use std::ffi::{CString, c_char, c_int, c_void};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const UNREACHABLE: Status = -25;
pub const OUT_OF_RESOURCE: Status = -29;
pub const NOT_FOUND: Status = -46;
pub const NOT_SUPPORTED: Status = -47;
/// Done at once, so that no callback follows.
pub const OPERATION_SUCCEEDED: Status = -157;

pub const EVERY_RANK: u32 = u32::MAX - 1;

pub type OpCallback = unsafe extern "C" fn(Status, *mut c_void);
pub type Release = unsafe extern "C" fn(*mut c_void);
pub type ModexCallback =
    unsafe extern "C" fn(Status, *const c_char, usize, *mut c_void, Option<Release>, *mut c_void);
pub type DataCallback = unsafe extern "C" fn(Status, *const c_char, usize, *mut c_void);

/// `pmix_proc_t`
#[repr(C)]
#[derive(Clone, PartialEq, Eq)]
pub struct Process {
    pub namespace: [u8; 256],
    pub rank: u32,
}

impl Process {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: padded(namespace), rank }
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace.split(|byte| *byte == 0).next() == Some(namespace.as_bytes())
    }
}

/// Always ends in a NUL.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    let (mut bytes, length) = ([0; N], text.len().min(N - 1));
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    bytes
}

/// `pmix_info_t`
#[repr(C)]
pub struct RawInfo {
    key: [u8; 512],
    flags: u32,
    value: RawValue,
}

#[repr(C)]
struct RawValue {
    kind: u16,
    data: RawData,
}

#[repr(C)]
union RawData {
    flag: bool,
    short: u16,
    number: u32,
    pointer: *const c_void,
    /// The largest members, which are not used here.
    room: [usize; 3],
    time: libc::timeval,
}

/// `pmix_data_array_t`
#[repr(C)]
struct RawArray {
    kind: u16,
    size: usize,
    items: *const RawInfo,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<RawInfo>() == 552 && size_of::<Process>() == 260);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Flag(bool),
    Short(u16),
    Number(u32),
    Rank(u32),
    Text(String),
    List(Attributes),
}

pub type Attributes = Vec<(&'static str, Value)>;

/// Attributes as the library reads them, with the memory that they point to.
#[derive(Default)]
pub struct Infos {
    raw: Vec<RawInfo>,
    texts: Vec<CString>,
    lists: Vec<(Box<RawArray>, Infos)>,
}

impl Infos {
    pub fn new(attributes: Attributes) -> Self {
        let mut infos = Self { raw: Vec::with_capacity(attributes.len()), ..Self::default() };
        for (key, value) in attributes {
            let value = infos.hold(value);
            infos.raw.push(RawInfo { key: padded(key), flags: 0, value });
        }
        infos
    }

    pub fn parts(&mut self) -> (*mut RawInfo, usize) {
        (self.raw.as_mut_ptr(), self.raw.len())
    }

    fn hold(&mut self, value: Value) -> RawValue {
        const BOOL: u16 = 1;
        const STRING: u16 = 3;
        const UINT16: u16 = 13;
        const UINT32: u16 = 14;
        const INFO: u16 = 24;
        const DATA_ARRAY: u16 = 39;
        const PROC_RANK: u16 = 40;
        let (kind, data) = match value {
            Value::Flag(flag) => (BOOL, RawData { flag }),
            Value::Short(short) => (UINT16, RawData { short }),
            Value::Number(number) => (UINT32, RawData { number }),
            Value::Rank(number) => (PROC_RANK, RawData { number }),
            Value::Text(text) => {
                let text = self.texts.push_mut(CString::new(text).unwrap_or_default());
                (STRING, RawData { pointer: text.as_ptr().cast() })
            }
            Value::List(attributes) => {
                let mut list = Self::new(attributes);
                let (items, size) = list.parts();
                let (array, _) = self.lists.push_mut((Box::new(RawArray { kind: INFO, size, items }), list));
                (DATA_ARRAY, RawData { pointer: (&raw const **array).cast() })
            }
        };
        RawValue { kind, data }
    }
}
