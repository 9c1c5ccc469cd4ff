use sluice_model::accounts::edit::{Clearable, Entity};
use sluice_model::accounts::{LimitName, Shares};

use super::read::Dump;

/// As Slurm 26.05 wrote it.
const SLURMS: &str = "\
QOS - 'high':Description='high one':GrpTRES=cpu=4,gres/gpu:h100=8,mem=1.50G:PreemptMode='within,requeue':PreemptExemptTime=300
Cluster - 'testbed':Fairshare=1:QOS='normal'
Parent - 'root'
Account - 'gpu-lab':Description='bob's: #1':Organization='lab':Fairshare=2147483647:MaxWallDurationPerJob=60
Parent - 'gpu-lab'
User - 'user2':Partition='dev':DefaultAccount='gpu-lab':Coordinator='gpu-lab':WCKeys='a,b':Fairshare=1:QOS='-high'
";

#[test]
fn slurms_own_dump_is_read() {
    let dump = Dump::read("f", SLURMS).unwrap();
    let [qos, _, account, user] = &dump.entries[..] else { panic!("{dump:?}") };
    let limits = Vec::from_iter(qos.terms.limits.iter().map(|limit| (limit.tres.as_str(), limit.value)));
    assert_eq!(limits, [("cpu", Some(4)), ("gres/gpu:h100", Some(8)), ("mem", Some(1536))]);
    assert_eq!(qos.terms.preempt_exempt_seconds, Some(Clearable { value: Some(300.0) }));
    assert_eq!(dump.cluster(), "testbed");
    assert_eq!(account.terms.description.as_deref(), Some("bob's: #1"));
    assert_eq!(account.terms.shares, Some(Shares::Parent));
    assert_eq!((user.entity, &*user.parent, &*user.partition), (Entity::User, "gpu-lab", "dev"));
    assert_eq!((&user.coordinates, user.terms.wckeys.len()), (&vec!["gpu-lab".into()], 2));
}

#[test]
fn a_file_reads_as_people_save_it() {
    let loose = SLURMS.replace(" - ", "\t-  ").replace(":Fair", " : fair").replace("='dev'", " = \"Dev\"");
    let saved = format!("\u{feff}  {}", loose.replace('\n', ": # note\r\n"));
    let utf16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [saved.as_bytes(), &utf16] {
        assert_eq!(
            Dump::read("f", &sluice_config::decode_text(bytes)).unwrap(),
            Dump::read("f", SLURMS).unwrap()
        );
    }
}

#[test]
fn a_time_needs_no_quotes() {
    let dump = Dump::read("f", "Cluster - c:MaxWall=1-02:00:00:MaxJobs=3").unwrap();
    let limits = Vec::from_iter(dump.entries[0].terms.limits.iter().map(|limit| (limit.name, limit.value)));
    assert_eq!(limits, [(LimitName::MaxWall, Some(1560)), (LimitName::MaxJobs, Some(3))]);
}

#[test]
fn mistakes_are_named_by_file_and_line() {
    for (text, expected) in [
        ("", "f: there is no line `Cluster - NAME`"),
        ("User - a", "f:1: the line `Cluster - NAME` must come first"),
        ("Cluster - a\n\nCluster - b", "f:3: a file holds only one cluster"),
        ("Cluster - a\nAcount - b", "f:2: expected QOS"),
        ("Cluster - a\nUser - ", "f:2: expected one name"),
        ("Cluster - a\nUser - 'b", "f:2: a ' quote is not closed"),
        ("Cluster - a\nUser - b:Colour=é", "f:2: Unknown option: Colour=é"),
        ("Cluster - a\nUser - b:NewName=c", "f:2: Unknown option: NewName=c"),
        ("Cluster - a\nUser - b:MaxJobs=many", "f:2: Invalid value for MaxJobs (many)"),
    ] {
        let refusal = format!("{:#}", Dump::read("f", text).unwrap_err());
        assert!(refusal.starts_with(expected), "{refusal}");
    }
}
