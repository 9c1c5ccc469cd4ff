use sluice_config::{GpuLine, Links, ResourceLine};
use sluice_model::allocation::NodeShare;
use sluice_model::gres::Portion;

use super::*;
use crate::host::Topology;

const H100: &str = "nvidia_h100_80gb_hbm3";

fn detected(model: &str, profile: Option<&str>) -> Device {
    Device { model: Some(model.into()), profile: profile.map(Into::into), ..Device::default() }
}

fn offer(devices: Vec<Device>, configured: &str) -> Inventory {
    Inventory::offer(Found { devices, ..Found::default() }, Gres::parse_list(configured).unwrap(), &[])
}

fn kinds(inventory: &Inventory) -> String {
    inventory.registered().into_iter().map(|gpu| gpu.kind.unwrap_or_default()).collect::<Vec<_>>().join(" ")
}

fn line(kind: &str, files: &[&Path]) -> GpuLine {
    let devices = files.iter().map(|file| vec![file.into()]).collect();
    GpuLine { kind: Some(kind.into()), devices, cores: IndexSet::default(), environment: None, links: None }
}

#[test]
fn a_configured_type_is_any_part_of_the_name_and_a_profile_beats_a_model() {
    let node =
        || vec![detected(H100, Some("1g.10gb")), detected(H100, Some("1g.10gb")), detected(H100, None)];
    assert_eq!(kinds(&offer(node(), "gpu:H100:2,gpu:1g.10gb:1")), "1g.10gb H100");
    assert_eq!(kinds(&offer(node(), "gpu:nvidia_h100_80gb_hbm3_1g.10gb:1")), "nvidia_h100_80gb_hbm3_1g.10gb");
    assert_eq!(kinds(&offer(node(), "gpu:a100:3")), "");
    let pair = vec![detected("nvidia_a100-sxm4-80gb", None), detected("nvidia_a10", None)];
    assert_eq!(kinds(&offer(pair, "gpu:a10:1,gpu:a100:1")), "a100 a10");
}

#[test]
fn without_a_configured_type_a_gpu_goes_by_its_model() {
    let models = [H100, "tesla_v100-sxm2-32gb", "nvidia_geforce_rtx_4090", "nvidia_titan_v"];
    let devices =
        models.map(|model| detected(model, None)).into_iter().chain([detected(H100, Some("3g.40gb"))]);
    assert_eq!(kinds(&offer(devices.collect(), "gpu:5")), "h100 v100 rtx_4090 nvidia_titan_v 3g.40gb");
}

#[test]
fn files_are_numbered_in_order_whatever_the_order_of_lines() {
    let folder = tempfile::tempdir().unwrap();
    let [two, ten, absent] = ["nvidia2", "nvidia10", "nvidia0"].map(|name| folder.path().join(name));
    [&two, &ten].iter().for_each(|file| std::fs::write(file, "").unwrap());
    let found = Found::from_lines(&[&line("l40s", &[&ten, &absent]), &line("h100", &[&two])]);
    assert_eq!(found.warnings.len(), 1);
    let inventory = offer(found.devices, "gpu:l40s:2");
    let visible = |confined| inventory.variables(&0.into(), confined).unwrap().remove(0);
    assert_eq!([visible(false).1, visible(true).1], ["1", "0"]);
    assert_eq!(inventory.variables(&1.into(), false), None);
    assert!(inventory.denied(&0.into()).unwrap_err().to_string().contains("not a character device"));
}

#[test]
fn a_line_of_gres_conf_renames_what_nvml_found_and_chooses_its_variables() {
    let device = |minor| Device {
        files: vec![format!("/dev/nvidia{minor}").into()],
        uuid: Some(format!("GPU-{minor}")),
        ..detected(H100, None)
    };
    let mut found = Found { devices: vec![device(0), device(1)], ..Found::default() };
    let flags = GpuEnvironment { opencl: true, uuid: true, ..GpuEnvironment::default() };
    found.amend(&[&GpuLine { environment: Some(flags), ..line("spare", &[Path::new("/dev/nvidia1")]) }]);
    let inventory = offer(found.devices, "gpu:2");
    assert_eq!(kinds(&inventory), "h100 spare");
    let variables = [0, 1].map(|gpu| inventory.variables(&gpu.into(), false).unwrap().remove(0));
    assert_eq!(variables, [("CUDA_VISIBLE_DEVICES", "0".into()), ("GPU_DEVICE_ORDINAL", "GPU-1".into())]);
}

#[test]
fn a_gpu_is_near_the_cores_of_its_socket() {
    let dgx = Topology::from_threads((0..224).map(|cpu| (cpu % 112 / 56, cpu % 112, cpu)));
    let hardware = sluice_model::node::Hardware { sockets: 2, cores_per_socket: 56, ..Default::default() };
    let near = |cpus: &str| {
        let device = Device { near_cpus: cpus.parse().unwrap(), ..Device::default() };
        device.describe(None, &dgx.map_cores(&hardware)).cores.to_string()
    };
    assert_eq!([near("56-111,168-223"), near("0-223")], ["56-111", ""]);
}

fn resource(name: &str, count: Option<u64>, files: &[&str]) -> ResourceLine {
    let devices = files.iter().map(|file| vec![file.into()]).collect();
    ResourceLine { name: name.into(), kind: None, count, devices }
}

fn divided(configured: &str, lines: &[ResourceLine]) -> Inventory {
    let device = |minor| Device { files: vec![format!("/dev/nvidia{minor}").into()], ..detected(H100, None) };
    let mut inventory = offer((0..4).map(device).collect(), "gpu:4");
    inventory.divide(&Gres::parse_list(configured).unwrap(), &lines.iter().collect::<Vec<_>>());
    inventory
}

#[test]
fn a_count_is_spread_over_the_gpus_that_its_line_names() {
    let shards = |lines: &[ResourceLine]| -> Vec<_> {
        divided("shard:10", lines).registered().iter().map(|gpu| gpu.shards).collect()
    };
    assert_eq!(shards(&[]), [2, 2, 3, 3]);
    assert_eq!(shards(&[resource("shard", Some(12), &[]), resource("mps", Some(400), &[])]), [3; 4]);
    let by_file = [
        resource("shard", Some(8), &["/dev/nvidia0", "/dev/nvidia2"]),
        resource("shard", Some(2), &["/dev/nvidia3"]),
    ];
    assert_eq!(shards(&by_file), [4, 0, 4, 2]);
}

#[test]
fn mps_is_told_as_a_percentage_of_its_gpu_and_never_as_zero() {
    let inventory = divided("mps:1200", &[]);
    let told = |count| {
        let portions = vec![Portion { name: "mps".into(), device: 1, count }];
        inventory.portion_variables(&NodeShare { portions, ..NodeShare::default() })
    };
    assert_eq!(told(200), [("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "66".into())]);
    assert_eq!(told(1), [("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "1".into())]);
}

#[test]
fn links_give_the_order_of_gpus_and_follow_those_that_are_offered() {
    let linked = |file: &str, own_number, to_each: [u32; 3]| GpuLine {
        links: Some(Links { own_number, to_each: to_each.into() }),
        ..line(if own_number == 1 { "spare" } else { "h100" }, &[Path::new(file)])
    };
    let lines = [
        linked("/dev/full", 2, [4, 1, 0]),
        linked("/dev/null", 1, [0, 0, 1]),
        linked("/dev/zero", 0, [0, 0, 4]),
    ];
    let inventory = offer(Found::from_lines(&lines.each_ref()).devices, "gpu:h100:2");
    assert_eq!(inventory.files().concat(), [Path::new("/dev/zero"), Path::new("/dev/full")]);
    assert_eq!(inventory.registered().into_iter().map(|gpu| gpu.links).collect::<Vec<_>>(), [[0, 4], [4, 0]]);
}

#[test]
fn a_job_is_denied_the_other_devices_that_it_was_not_given() {
    let find =
        |configured, line: ResourceLine| Others::find(&Gres::parse_list(configured).unwrap(), &[&line]);
    let others = find("nic:2,scratch:4G", resource("nic", None, &["/dev/null", "/dev/zero", "/dev/full"]));
    let share = NodeShare {
        gres: Gres::parse_list("nic:1").unwrap(),
        portions: vec![Portion { name: "nic".into(), device: 1, count: 1 }],
        ..NodeShare::default()
    };
    assert_eq!(
        others.denied_to(&share).collect::<Vec<_>>(),
        [Path::new("/dev/null"), Path::new("/dev/full")]
    );
    assert_eq!((others.denied_to(&NodeShare::default()).count(), &others.shortfall), (3, &None));
    for short in [resource("nic", None, &["/dev/null", "/dev/absent"]), resource("nic", Some(1), &[])] {
        assert_eq!(
            find("nic:2", short).shortfall.unwrap(),
            "gres/nic count reported lower than configured (1 < 2)"
        );
    }
}
