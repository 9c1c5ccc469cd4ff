//! Setting links up, against listeners that stand in for agents.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use sluice_model::access::Role;
use sluice_model::allocation::NodeShare;
use sluice_model::ids::{StepId, StoreId, Uid};
use sluice_model::step::{Purpose, StepLayout, StepShare};
use sluice_model::time::Timestamp;
use sluice_rpc::keys::{Authority, Credentials};
use sluice_rpc::link::{Notary, StepKey, refusal};

use super::*;

/// Links to `peers` nodes that all have this listener's port on `host`, each with a message waiting.
fn links(listener: &TcpListener, host: &str, peers: u32, width: u32) -> Links {
    let (folder, key) = (tempfile::tempdir().unwrap(), StepKey::generate().unwrap());
    Authority::open_or_create(folder.path()).unwrap().0.issue(Role::Controller, "head").unwrap();
    let notary = Notary::new(&Credentials::load(folder.path(), Role::Controller, "head").unwrap());
    let share = |peer| StepShare {
        share: NodeShare { node: format!("n{peer}"), ..Default::default() },
        address: host.into(),
        port: listener.local_addr().unwrap().port().into(),
        ..Default::default()
    };
    let layout = StepLayout {
        attempt: Default::default(),
        step: StepId::Numbered(0),
        kind: Default::default(),
        shares: (0..peers).map(share).collect(),
        cpus_per_task: 1,
        threads_per_core: None,
        distribution: Default::default(),
        ports: Default::default(),
    };
    let (store, purpose, user, expires) = (StoreId(1), Purpose::Measure, Uid(1), Timestamp(1));
    let permit = Permit { store, purpose, user, key: key.public(), expires, parts: vec![layout] };
    let dialer = Dialer::new(key, notary.ticket(&permit, Vec::new()).unwrap()).unwrap();
    let mut links = Links::new(dialer, &LaunchSettings { width, ..Default::default() }).unwrap();
    links.send_to_all(&ToNode::Measure);
    links
}

/// Turns the links until one of them calls.
fn answer(links: &mut Links, listener: &TcpListener) -> TcpStream {
    loop {
        let turn = links.wait(&[listener.as_fd()], None).unwrap();
        assert!(turn.events.is_empty(), "{:?}", turn.events);
        if turn.readable[0] {
            return listener.accept().unwrap().0;
        }
    }
}

fn refuse(links: &mut Links, mut caller: &TcpStream) -> u32 {
    caller.write_all(&refusal("no such job")).unwrap();
    loop {
        match &links.wait(&[], None).unwrap().events[..] {
            [] => {}
            [(peer, Event::Lost(why))] if why == "no such job" => return *peer,
            events => panic!("{events:?}"),
        }
    }
}

#[test]
fn no_more_than_the_width_are_set_up_at_once() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut links = links(&listener, "127.0.0.1", 3, 2);
    let callers = [answer(&mut links, &listener), answer(&mut links, &listener)];
    assert_eq!(links.wait(&[listener.as_fd()], Some(Instant::now())).unwrap().readable, [false]);
    assert_eq!(refuse(&mut links, &callers[0]), 0);
    let third = answer(&mut links, &listener);
    assert_eq!([refuse(&mut links, &third), refuse(&mut links, &callers[1])], [2, 1]);
    assert!(links.is_idle());
}

#[test]
fn a_named_node_that_hangs_up_is_tried_again_until_it_answers() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut links = links(&listener, "localhost", 1, 1);
    for _ in 0..3 {
        drop(answer(&mut links, &listener));
    }
    let caller = answer(&mut links, &listener);
    assert_eq!(refuse(&mut links, &caller), 0);
}
