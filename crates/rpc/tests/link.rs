//! The link to a step's supervisor, over real sockets: who gets in, and what arrives.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::libc;
use sluice_model::access::Role;
use sluice_model::allocation::NodeShare;
use sluice_model::ids::{StepId, StoreId, Uid};
use sluice_model::link::{FromNode, Greeting, ToNode};
use sluice_model::step::{Permit, Purpose, StepLayout, StepShare};
use sluice_model::time::Timestamp;
use sluice_rpc::keys::{Authority, Credentials};
use sluice_rpc::link::{self, ClientLink, Dialer, Gate, NodeLink, Notary, StepKey};

const EXPIRES: Timestamp = Timestamp(1000);

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn keys(&self, role: Role, host: &str) -> Credentials {
        Authority::open_or_create(self.0.path()).unwrap().0.issue(role, host).unwrap();
        Credentials::load(self.0.path(), role, host).unwrap()
    }

    /// For a step on n0 and n1, signed by a host with this role.
    fn dialer(&self, signer: Role) -> Dialer {
        let key = StepKey::generate().unwrap();
        let share = |node: &str| StepShare {
            share: NodeShare { node: node.into(), ..Default::default() },
            ..Default::default()
        };
        let layout = StepLayout {
            attempt: Default::default(),
            step: StepId::Numbered(0),
            kind: Default::default(),
            shares: vec![share("n0"), share("n1")],
            cpus_per_task: 1,
            threads_per_core: None,
            distribution: Default::default(),
            ports: Default::default(),
        };
        let (store, purpose, user) = (StoreId(1), Purpose::Launch, Uid(1000));
        let permit =
            Permit { store, purpose, user, key: key.public(), expires: EXPIRES, parts: vec![layout] };
        let ticket = Notary::new(&self.keys(signer, "head")).ticket(&permit, Vec::new()).unwrap();
        Dialer::new(key, ticket).unwrap()
    }

    fn admit(&self, node: &str, greeting: &Greeting, now: Timestamp) -> Result<u32, String> {
        let gate = Gate::new(&self.keys(Role::Compute, node), node).unwrap();
        gate.admit(greeting, now).map(|admitted| admitted.position())
    }
}

fn call(dialer: &Dialer, peer: u32) -> (ClientLink, Greeting, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = dialer.open(TcpStream::connect(listener.local_addr().unwrap()).unwrap(), peer).unwrap();
    client.flush().unwrap();
    let (socket, _) = listener.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(async {
        let mut socket = tokio::net::TcpStream::from_std(socket).unwrap();
        (client, link::read_greeting(&mut socket).await.unwrap(), socket.into_std().unwrap())
    })
}

/// Turns both ends until the node has a message.
fn deliver(client: &mut ClientLink, node: &mut NodeLink) -> io::Result<Vec<ToNode>> {
    loop {
        client.flush()?;
        let messages = node.receive()?;
        if !messages.is_empty() {
            return Ok(messages);
        }
        node.flush()?;
        client.receive()?;
    }
}

fn until_closed(client: &mut ClientLink) -> (Vec<FromNode>, io::Error) {
    let mut messages = Vec::new();
    loop {
        match client.receive() {
            Ok(more) => messages.extend(more),
            Err(error) => return (messages, error),
        }
    }
}

#[test]
fn messages_cross_whole_and_the_last_comes_before_the_close() {
    let site = Site::new();
    let dialer = site.dialer(Role::Controller);
    let (mut client, greeting, socket) = call(&dialer, 1);
    assert_eq!(site.admit("n1", &greeting, EXPIRES), Ok(1));
    let own = site.keys(Role::Compute, "n1");
    let mut node = NodeLink::accept(socket, &own.own_pem(), &dialer.permit().key).unwrap();
    let large = ToNode::Input((0..3_000_000_u32).map(|n| n as u8).collect());
    client.send(&large);
    assert!(deliver(&mut client, &mut node).unwrap() == [large]);
    node.send(&FromNode::Done);
    node.flush().unwrap();
    drop(node);
    let (messages, end) = until_closed(&mut client);
    assert_eq!((messages, end.kind()), (vec![FromNode::Done], io::ErrorKind::UnexpectedEof));
}

/// An established link, whose client has more to send than the sockets hold.
fn backed_up_link() -> (ClientLink, NodeLink) {
    let site = Site::new();
    let dialer = site.dialer(Role::Controller);
    let (mut client, _, socket) = call(&dialer, 0);
    let mut node =
        NodeLink::accept(socket, &site.keys(Role::Compute, "n0").own_pem(), &dialer.permit().key).unwrap();
    client.send(&ToNode::Measure);
    deliver(&mut client, &mut node).unwrap();
    client.send(&ToNode::Input(vec![0; 32 << 20].into()));
    (client, node)
}

#[test]
fn a_reader_that_has_stopped_is_not_silent() {
    let (mut client, _node) = backed_up_link();
    // Long enough for the window to close and be probed.
    for _ in 0..20 {
        client.flush().unwrap();
        assert!(client.wants_write() && !client.is_silent(Duration::from_millis(500)));
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_host_that_drops_every_packet_is_silent() {
    let (mut client, node) = backed_up_link();
    let mut drop_all = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let (program, length) =
        (libc::sock_fprog { len: 1, filter: &mut drop_all }, size_of::<libc::sock_fprog>());
    let (socket, program) = (node.socket().as_raw_fd(), std::ptr::from_ref(&program).cast());
    // SAFETY: the program and its one instruction outlive the call, which copies them.
    let status =
        unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program, length as u32) };
    assert_eq!(status, 0);
    client.flush().unwrap();
    let is_noticed = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        client.is_silent(Duration::from_millis(500))
    });
    assert!(is_noticed);
}

#[test]
fn a_credential_is_good_only_as_signed_for_its_nodes_and_its_holder() {
    let site = Site::new();
    let (_, greeting, _) = call(&site.dialer(Role::Controller), 0);
    let refusal = |node, greeting: &Greeting, now| site.admit(node, greeting, now).unwrap_err();
    assert!(refusal("n2", &greeting, EXPIRES).contains("not for node n2"));
    assert!(refusal("n0", &greeting, Timestamp(1001)).contains("expired"));
    assert!(refusal("n1", &Greeting { peer: 1, ..greeting.clone() }, EXPIRES).contains("another command's"));
    let mut altered = greeting.clone();
    altered.credential.permit = site.dialer(Role::Controller).ticket().credential.permit.clone();
    let by_a_node = call(&site.dialer(Role::Compute), 0).1;
    let by_another_cluster = call(&Site::new().dialer(Role::Controller), 0).1;
    for forged in [altered, by_a_node, by_another_cluster] {
        assert!(refusal("n0", &forged, EXPIRES).contains("not from this cluster's controller"));
    }
}

#[test]
fn each_end_must_be_who_the_permit_says() {
    let site = Site::new();
    let dialer = site.dialer(Role::Controller);
    let other_key = StepKey::generate().unwrap().public();
    for (node, key) in [("n1", &dialer.permit().key), ("n0", &other_key)] {
        let (mut client, _, socket) = call(&dialer, 0);
        let mut node = NodeLink::accept(socket, &site.keys(Role::Compute, node).own_pem(), key).unwrap();
        client.send(&ToNode::Measure);
        assert_eq!(deliver(&mut client, &mut node).unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}

#[test]
fn a_refusal_reaches_the_command_as_plain_text() {
    let (mut client, _, mut socket) = call(&Site::new().dialer(Role::Controller), 0);
    socket.write_all(&link::refusal("no such\x1bjob")).unwrap();
    let (_, end) = until_closed(&mut client);
    assert_eq!((end.kind(), end.to_string()), (io::ErrorKind::PermissionDenied, "no such job".into()));
}
