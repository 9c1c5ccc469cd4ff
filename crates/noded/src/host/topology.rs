//! The machine's CPUs, and which of them the cores in a job's share stand for.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Context;
use sluice_model::index_set::IndexSet;
use sluice_model::node::Hardware;

/// The CPUs that the agent may use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topology {
    /// For each socket, for each of its cores, the kernel's numbers of its threads. None is empty.
    sockets: Vec<Vec<Vec<u32>>>,
}

impl Topology {
    pub fn read() -> anyhow::Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let allowed: IndexSet = allowed.context("/proc/self/status lists no CPUs")?.trim().parse()?;
        let read = |file: String| fs::read_to_string(format!("/sys/devices/system/cpu/{file}")).ok();
        let set = |file| read(file)?.trim().parse::<IndexSet>().ok();
        let usable =
            set("online".into()).map_or_else(|| allowed.clone(), |online| online.intersection(&allowed));
        anyhow::ensure!(!usable.is_empty(), "no CPU is both online and allowed");
        Ok(Self::from_threads(usable.iter().map(|cpu| {
            let socket =
                read(format!("cpu{cpu}/topology/physical_package_id")).and_then(|id| id.trim().parse().ok());
            let core =
                set(format!("cpu{cpu}/topology/thread_siblings_list")).and_then(|threads| threads.first());
            (socket.unwrap_or(0), core.unwrap_or(cpu), cpu)
        })))
    }

    /// From each CPU's socket, core and number.
    pub fn from_threads(threads: impl Iterator<Item = (u32, u32, u32)>) -> Self {
        let mut sockets: BTreeMap<u32, BTreeMap<u32, Vec<u32>>> = BTreeMap::new();
        for (socket, core, cpu) in threads {
            sockets.entry(socket).or_default().entry(core).or_default().push(cpu);
        }
        Self { sockets: sockets.into_values().map(|cores| cores.into_values().collect()).collect() }
    }

    fn cores(&self) -> impl Iterator<Item = &Vec<u32>> {
        self.sockets.iter().flatten()
    }

    /// Sockets, cores of each and threads of each. Uneven sockets count as one, and cores by the least.
    pub fn shape(&self) -> [u32; 3] {
        let even = self.sockets.iter().all(|cores| cores.len() == self.sockets[0].len());
        let sockets = if even { self.sockets.len() } else { 1 };
        let threads = self.cores().map(Vec::len).min().unwrap_or(1);
        [sockets, self.cores().count() / sockets, threads].map(|count| count as u32)
    }

    /// The CPUs of each core that `configured` describes. Cores beyond the machine's share its CPUs.
    pub fn map_cores(&self, configured: &Hardware) -> Vec<IndexSet> {
        let (count, per_socket) = (configured.cores() as usize, configured.cores_per_socket as usize);
        let as_set = |core: &Vec<u32>| core.iter().copied().collect();
        if configured.sockets as usize <= self.sockets.len()
            && self.sockets.iter().all(|cores| per_socket <= cores.len())
        {
            return self
                .sockets
                .iter()
                .flat_map(|cores| &cores[..per_socket])
                .take(count)
                .map(as_set)
                .collect();
        }
        if count <= self.cores().count() {
            return self.cores().take(count).map(as_set).collect();
        }
        let threads: Vec<u32> = self.cores().flatten().copied().collect();
        let mut dealt = threads.into_iter().cycle();
        (0..count)
            .map(|_| dealt.by_ref().take(configured.threads_per_core.max(1) as usize).collect())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of two cores, numbered as a DGX numbers its threads.
    fn machine() -> Topology {
        Topology::from_threads((0..8).map(|cpu| (cpu % 4 / 2, cpu % 4, cpu)))
    }

    fn mapped(sockets: u32, cores_per_socket: u32, threads_per_core: u32) -> String {
        let configured = Hardware { sockets, cores_per_socket, threads_per_core, ..Hardware::default() };
        machine().map_cores(&configured).iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn configured_cores_stand_for_real_ones_socket_by_socket() {
        assert_eq!(machine().shape(), [2, 2, 2]);
        assert_eq!(mapped(2, 2, 2), "0,4 1,5 2,6 3,7");
        assert_eq!(mapped(2, 1, 2), "0,4 2,6");
        assert_eq!(mapped(4, 1, 1), "0,4 1,5 2,6 3,7");
    }

    #[test]
    fn more_cores_than_exist_are_threads_and_then_wrap_around() {
        assert_eq!(mapped(8, 1, 1), "0 4 1 5 2 6 3 7");
        assert_eq!(mapped(2, 5, 1), "0 4 1 5 2 6 3 7 0 4");
    }
}
