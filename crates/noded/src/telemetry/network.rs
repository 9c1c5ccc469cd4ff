//! The traffic of the node's own ports. RDMA passes the kernel by, so nothing finer than a port can be counted.

use std::fs;
use std::path::{Path, PathBuf};

use super::sysfs::number_in;

/// Linux's `ARPHRD_ETHER`.
const ETHERNET: u64 = 1;
/// An InfiniBand port counts its data in words of this many bytes.
const WORD: u64 = 4;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    /// Received and sent, ever.
    pub bytes: [u64; 2],
    /// `None` if some port does not say.
    pub bytes_per_second: Option<f64>,
}

fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn rdma_port(port: &Path) -> Option<Traffic> {
    fs::read_to_string(port.join("state")).ok().filter(|state| state.contains("ACTIVE"))?;
    let count = |name: &str| Some(number_in(&port.join("counters").join(name))?.wrapping_mul(WORD));
    let rate = fs::read_to_string(port.join("rate")).unwrap_or_default();
    let gigabits = rate.split_whitespace().next().and_then(|number| number.parse::<f64>().ok());
    Some(Traffic {
        bytes: [count("port_rcv_data")?, count("port_xmit_data")?],
        bytes_per_second: gigabits.map(|rate| rate * 1.25e8),
    })
}

/// Bridges, bonds and the like have no device, and would count their ports' bytes again.
fn ethernet_port(port: &Path) -> Option<Traffic> {
    let is_own = port.join("device").exists() && number_in(&port.join("type")) == Some(ETHERNET);
    (is_own && number_in(&port.join("carrier")) == Some(1)).then_some(())?;
    let count = |name: &str| number_in(&port.join("statistics").join(name));
    let megabits = number_in(&port.join("speed")).filter(|speed| *speed > 0);
    Some(Traffic {
        bytes: [count("rx_bytes")?, count("tx_bytes")?],
        bytes_per_second: megabits.map(|speed| speed as f64 * 1.25e5),
    })
}

/// Of the RDMA ports if there are any, since collectives use them, and otherwise of the Ethernet ports.
pub fn read(root: &Path) -> Option<Traffic> {
    let add = |a: Traffic, b: Traffic| Traffic {
        bytes: [0, 1].map(|way| a.bytes[way].wrapping_add(b.bytes[way])),
        bytes_per_second: a.bytes_per_second.zip(b.bytes_per_second).map(|(a, b)| a + b),
    };
    let rdma = entries(root.join("sys/class/infiniband")).flat_map(|adapter| entries(adapter.join("ports")));
    let ethernet = || entries(root.join("sys/class/net")).filter_map(|port| ethernet_port(&port)).reduce(add);
    rdma.filter_map(|port| rdma_port(&port)).reduce(add).or_else(ethernet)
}
