use std::net::TcpListener;
use std::sync::Arc;

use sluice_model::access::Role;
use sluice_model::accounting::Delivery;
use sluice_model::ids::{StoreId, Uid};
use sluice_rpc::keys::{Authority, Credentials};
use sluice_rpc::{Server, ToWire, pb, services};
use tonic::service::Routes;
use tonic::{Code, Request};

use super::build::{entry, everything, job};
use super::{Database, on_both_engines};
use crate::keeper::Keeper;
use crate::service::Service;

on_both_engines!(only_a_controller_delivers_and_a_stalled_reader_does_not_stop_it);

fn delivery(sequence: u64, ids: std::ops::Range<u32>) -> pb::Delivery {
    let jobs = ids.map(|id| {
        let mut record = job(id, 0);
        Arc::make_mut(&mut record.spec).submit_line = "x".repeat(4000).into();
        record
    });
    Delivery { cluster: "alpha".into(), store: StoreId(1), entries: vec![entry(sequence, jobs)] }.to_wire()
}

/// As a host's relay sends it.
fn from_a_user<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    for header in ["sluice-uid", "sluice-gid"] {
        request.metadata_mut().insert(header, 0.into());
    }
    request
}

async fn only_a_controller_delivers_and_a_stalled_reader_does_not_stop_it(database: &Database) {
    let folder = tempfile::tempdir().unwrap();
    let keys = folder.path().join("keys");
    let (authority, _) = Authority::open_or_create(&keys).unwrap();
    let credentials = |role| {
        authority.issue(role, "host").unwrap();
        Credentials::load(&keys, role, "host").unwrap()
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let keeper = Keeper::open(Arc::clone(&database.store), Uid::ROOT, Vec::new()).await.unwrap().into();
    let service = Service::new(
        Arc::clone(&database.store),
        keeper,
        Uid::ROOT,
        crate::keeper::TokenPolicy { users_make_them: true, longest: Default::default() },
    );
    let server = Server::new(Routes::new(services::accounting_server(service)));
    server.listen_tls(listener, &credentials(Role::Accounting)).unwrap();
    let client = |role| {
        services::accounting_client(
            sluice_rpc::channel(&credentials(role), Role::Accounting, "127.0.0.1", port).unwrap(),
        )
    };

    let mut controller = client(Role::Controller);
    for role in [Role::Compute, Role::Login, Role::Web, Role::Accounting] {
        assert_eq!(client(role).deliver(delivery(1, 1..2)).await.unwrap_err().code(), Code::PermissionDenied);
    }
    assert_eq!(
        controller.deliver(from_a_user(delivery(1, 1..2))).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    assert_eq!(database.history(everything()).await, []);

    // More than the stream's window and the pages on their way can hold.
    controller.deliver(delivery(1, 1..2001)).await.unwrap();
    let mut reader =
        client(Role::Login).history(from_a_user(everything().to_wire())).await.unwrap().into_inner();
    let mut read = reader.message().await.unwrap().unwrap().entries.len();
    assert_eq!(controller.deliver(delivery(2, 1..2)).await.unwrap().into_inner().highest_sequence, 2);
    while let Some(page) = reader.message().await.unwrap() {
        read += page.entries.len();
    }
    assert_eq!(read, 2000);
}
