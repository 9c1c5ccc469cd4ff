use std::sync::Arc;

use sluice_model::access::{Caller, Concerned, Private, Witness};
use sluice_model::accounts::Registry;
use sluice_model::accounts::edit::{RegistryChange, RegistryOutcome, TransactionQuery};
use sluice_model::ids::{Gid, RequestId, Uid};
use sluice_rpc::FromWire;

use super::build::{entry, job, ran, running};
use super::{Database, on_both_engines};
use crate::keeper::{Error, Keeper};
use crate::registry::Context;
use crate::registry::tests::edit;

on_both_engines!(
    what_is_answered_is_stored_and_acts_once,
    a_node_speaks_for_a_user_while_they_have_a_job_on_it
);

async fn open(database: &Database) -> Arc<Keeper> {
    Keeper::open(database.store.clone(), Uid::ROOT, Vec::new()).await.unwrap().into()
}

fn change(request: u64, lines: &[&str]) -> RegistryChange {
    RegistryChange {
        request: RequestId(request),
        edits: lines.iter().map(|line| edit(line)).collect(),
        ..Default::default()
    }
}

async fn make(keeper: &Arc<Keeper>, change: RegistryChange) -> Result<RegistryOutcome, Error> {
    keeper.clone().change(Context::default().caller, change).await
}

async fn read(keeper: &Keeper) -> Registry {
    Registry::from_wire(keeper.read(Context::default().caller).await.unwrap()).unwrap()
}

async fn what_is_answered_is_stored_and_acts_once(database: &Database) {
    let keeper = open(database).await;
    let first = [
        "add cluster alpha",
        "add qos high,gone",
        "add account a,b-c,b",
        "add user ann,bob account=a,b wckey=x",
    ];
    make(&keeper, change(1, &first)).await.unwrap();
    let rival = open(database).await;
    let second = ["modify account a : GrpTRES:cpu+=4", "remove user bob", "remove qos gone"];
    let outcome = make(&keeper, change(u64::MAX, &second)).await.unwrap();
    let stored = read(&keeper).await;
    assert_eq!(read(&*open(database).await).await, stored);

    assert_eq!(make(&rival, change(u64::MAX, &second)).await.unwrap(), outcome);
    let dry =
        make(&keeper, RegistryChange { dry_run: true, ..change(3, &["remove user ann"]) }).await.unwrap();
    assert_eq!((dry.version, dry.edits[0].associations.len()), (stored.version, 2));
    let stale = RegistryChange { if_version: Some(stored.version - 1), ..change(4, &["add account c"]) };
    assert!(matches!(make(&keeper, stale).await, Err(Error::Refused(_))));
    assert!(make(&keeper, change(5, &["add account c", "add user cat account=nosuch"])).await.is_err());
    assert_eq!((read(&rival).await, read(&*open(database).await).await), (stored.clone(), stored));

    let sight = keeper.sight(Context::default().caller).await.unwrap();
    let query = TransactionQuery { users: vec!["bob".into()], ..Default::default() };
    let lines = keeper.transactions(&query, &sight, &mut 0).await.unwrap().unwrap();
    let actions = Vec::from_iter(lines.iter().map(|line| line.action.as_str()));
    assert_eq!(actions, ["Add Users", "Add Associations", "Add Associations", "Add WCKeys", "Remove Users"]);
}

async fn a_node_speaks_for_a_user_while_they_have_a_job_on_it(database: &Database) {
    let keeper = Keeper::open(database.store.clone(), Uid::ROOT, vec![Private::Jobs]).await.unwrap();
    let sees_own = async |uid, node: &str| {
        let witness = Witness::ComputeNode { node: node.into(), has_job: false };
        let sight = keeper.sight(Caller::new(Uid(uid), Gid(uid), witness)).await.unwrap();
        sight.sees(Private::Jobs, Concerned { uid: Some(Uid(uid)), ..Concerned::default() })
    };
    database.deliver(vec![entry(1, [running(job(1, 0), 10)])]).await;
    assert!(sees_own(1000, "dgx02").await);
    assert!(!sees_own(1000, "dgx03").await && !sees_own(1001, "dgx02").await);
    database.deliver(vec![entry(2, [ran(job(1, 0), 10, 20)])]).await;
    assert!(!sees_own(1000, "dgx02").await);
}
