//! How many NVLinks join each pair of GPUs, directly or through NVSwitches.

use nvml_wrapper::Nvml;
use nvml_wrapper::error::{nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    NVML_NVLINK_MAX_LINKS, nvmlIntNvLinkDeviceType_enum_NVML_NVLINK_DEVICE_TYPE_SWITCH as SWITCH,
};

/// A place on the PCI bus: domain, bus and device.
type Address = (u32, u32, u32);

#[derive(Default)]
struct Ends {
    own: Option<Address>,
    /// Where each link leads that does not end on a switch.
    direct: Vec<Address>,
    switched: u32,
}

/// For each GPU, its links to each, all by NVML's index. A GPU that cannot tell has none.
pub fn between_all(nvml: &Nvml, count: u32) -> Vec<Vec<u32>> {
    let ends_of = |index| nvml.device_by_index(index).map(|gpu| ends(nvml, &gpu)).unwrap_or_default();
    let all: Vec<_> = (0..count).map(ends_of).collect();
    let between = |from: &Ends, to: &Ends| {
        let direct = from.direct.iter().filter(|end| Some(**end) == to.own).count() as u32;
        if std::ptr::eq(from, to) { 0 } else { direct + from.switched.min(to.switched) }
    };
    all.iter().map(|from| all.iter().map(|to| between(from, to)).collect()).collect()
}

fn ends(nvml: &Nvml, gpu: &nvml_wrapper::Device<'_>) -> Ends {
    let own = gpu.pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device));
    let mut ends = Ends { own, ..Ends::default() };
    for number in 0..NVML_NVLINK_MAX_LINKS {
        let link = gpu.link_wrapper_for(number);
        if !link.is_active().unwrap_or(false) {
            continue;
        }
        if ends_on_a_switch(nvml, gpu, number) {
            ends.switched += 1;
        } else {
            ends.direct.extend(link.remote_pci_info().ok().map(|pci| (pci.domain, pci.bus, pci.device)));
        }
    }
    ends
}

/// nvml-wrapper's own `remote_device_type` discards the answer.
fn ends_on_a_switch(nvml: &Nvml, gpu: &nvml_wrapper::Device<'_>, link: u32) -> bool {
    let Ok(remote_type) = nvml_sym(nvml.lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref()) else {
        return false;
    };
    let mut kind = 0;
    // SAFETY: the handle is this library's and alive, and the call writes one integer.
    nvml_try(unsafe { remote_type(gpu.handle(), link, &mut kind) }).is_ok() && kind == SWITCH
}
