//! The transport between real sockets, with a service that only says whom it was called by.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;

use nix::unistd::geteuid;
use sluice_model::access::{Caller, Role, Witness};
use sluice_model::ids::Uid;
use sluice_model::rejection::RejectionKind;
use sluice_rpc::client::{CallError, Client, Patience, read_all};
use sluice_rpc::keys::{AUTHORITY_CERTIFICATE, Authority, Credentials, key_file};
use sluice_rpc::local::{Daemon, Folder};
use sluice_rpc::pb::accounting_server::Accounting;
use sluice_rpc::{Line, Server, pb, relay, services, status};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::Routes;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Response, Status};

#[derive(Clone, Default)]
struct Recorder {
    callers: Arc<std::sync::Mutex<Vec<Caller>>>,
    /// How many more replies to `History` break off after their first page.
    broken_streams: Arc<AtomicU32>,
    /// If set, `History` stays open after one page, and this hears whether its command was what ended it.
    partings: Arc<std::sync::OnceLock<mpsc::Sender<bool>>>,
}

#[tonic::async_trait]
impl Accounting for Recorder {
    type HistoryStream = ReceiverStream<Result<pb::HistoryPage, Status>>;
    type SumUsageStream = ReceiverStream<Result<pb::UsagePage, Status>>;
    type TransactionsStream = ReceiverStream<Result<pb::TransactionPage, Status>>;
    type FollowRegistryStream = ReceiverStream<Result<pb::FollowerOrder, Status>>;
    type ReadProfilesStream = ReceiverStream<Result<pb::NodeProfile, Status>>;
    type ListDatasetsStream = ReceiverStream<Result<pb::Dataset, Status>>;
    type ReadManifestStream = ReceiverStream<Result<pb::ManifestPage, Status>>;

    async fn list_clusters(&self, _: Request<pb::Empty>) -> Result<Response<pb::ClusterList>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn issue_token(&self, _: Request<pb::TokenRequest>) -> Result<Response<pb::IssuedToken>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn verify_token(&self, _: Request<pb::ShownToken>) -> Result<Response<pb::TokenBearer>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn list_tokens(&self, _: Request<pb::TokenQuery>) -> Result<Response<pb::TokenList>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn revoke_tokens(&self, _: Request<pb::TokenQuery>) -> Result<Response<pb::TokenList>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn offboard(&self, _: Request<pb::Offboarding>) -> Result<Response<pb::Offboarded>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn record_audit(&self, _: Request<pb::AuditEntry>) -> Result<Response<pb::Empty>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn read_audit(&self, _: Request<pb::AuditQuery>) -> Result<Response<pb::AuditPage>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn list_datasets(
        &self,
        _: Request<pb::DatasetQuery>,
    ) -> Result<Response<Self::ListDatasetsStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn add_dataset_version(
        &self,
        _: Request<tonic::Streaming<pb::VersionUpload>>,
    ) -> Result<Response<pb::AddedVersion>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn change_dataset(&self, _: Request<pb::DatasetChange>) -> Result<Response<pb::Empty>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn read_manifest(
        &self,
        _: Request<pb::VersionId>,
    ) -> Result<Response<Self::ReadManifestStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn list_dataset_quotas(
        &self,
        _: Request<pb::Empty>,
    ) -> Result<Response<pb::DatasetQuotas>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn set_dataset_quota(&self, _: Request<pb::DatasetQuota>) -> Result<Response<pb::Empty>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn pin_datasets(&self, _: Request<pb::Pinning>) -> Result<Response<pb::Pinning>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn deliver_profile(
        &self,
        _: Request<pb::ProfileDelivery>,
    ) -> Result<Response<pb::ProfileReceipt>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn read_profiles(
        &self,
        _: Request<pb::ProfileQuery>,
    ) -> Result<Response<Self::ReadProfilesStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn review_waste(&self, _: Request<pb::WasteQuery>) -> Result<Response<pb::WasteReview>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn sum_usage(&self, _: Request<pb::UsageQuery>) -> Result<Response<Self::SumUsageStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn read_registry(&self, _: Request<pb::Empty>) -> Result<Response<pb::Registry>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn change_registry(
        &self,
        _: Request<pb::RegistryChange>,
    ) -> Result<Response<pb::RegistryOutcome>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn transactions(
        &self,
        _: Request<pb::TransactionQuery>,
    ) -> Result<Response<Self::TransactionsStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn follow_registry(
        &self,
        _: Request<tonic::Streaming<pb::FollowerReport>>,
    ) -> Result<Response<Self::FollowRegistryStream>, Status> {
        Err(Status::unimplemented(""))
    }

    async fn ping(&self, request: Request<pb::Empty>) -> Result<Response<pb::Empty>, Status> {
        let caller = sluice_rpc::caller(&request)?;
        self.callers.lock().unwrap().push(caller);
        Ok(Response::new(pb::Empty {}))
    }

    async fn deliver(&self, request: Request<pb::Delivery>) -> Result<Response<pb::Delivered>, Status> {
        sluice_rpc::peer(&request).map(|_| Response::new(pb::Delivered::default()))
    }

    async fn history(
        &self,
        request: Request<pb::HistoryQuery>,
    ) -> Result<Response<Self::HistoryStream>, Status> {
        let (pages, stream) = tokio::sync::mpsc::channel(2);
        pages.try_send(Ok(Default::default())).unwrap();
        if let Some((partings, line)) = self.partings.get().cloned().zip(Line::of(&request)) {
            tokio::spawn(async move {
                pages.closed().await;
                partings.send(line.has_lost_its_command().await)
            });
            return Ok(Response::new(stream.into()));
        }
        let breaks =
            self.broken_streams.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
        let last = if breaks.is_ok() { Err(Status::unavailable("stopping")) } else { Ok(Default::default()) };
        pages.try_send(last).unwrap();
        Ok(Response::new(stream.into()))
    }
}

/// A keys folder, a folder of sockets, and the recorder served on both as dbd would be.
struct Rig {
    recorder: Recorder,
    port: u16,
    servers: Vec<Server>,
    sockets: Folder,
    folder: TempDir,
    runtime: Runtime,
}

fn credentials(folder: &Path, role: Role) -> Credentials {
    Authority::open_or_create(folder).unwrap().0.issue(role, "host").unwrap();
    Credentials::load(folder, role, "host").unwrap()
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let sockets = Folder::create(&folder.path().join("slurm.conf")).unwrap();
        let (recorder, runtime) = (Recorder::default(), Runtime::new().unwrap());
        let mut rig = Self { recorder, port: 0, servers: Vec::new(), sockets, folder, runtime };
        let routes = Routes::new(services::accounting_server(rig.recorder.clone()));
        rig.port = rig.serve(routes, Daemon::Accounting, Role::Accounting);
        rig
    }

    fn conf_file(&self) -> PathBuf {
        self.folder.path().join("slurm.conf")
    }

    fn serve(&mut self, routes: Routes, daemon: Daemon<'_>, role: Role) -> u16 {
        let _context = self.runtime.enter();
        let (server, listener) = (Server::new(routes), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let port = listener.local_addr().unwrap().port();
        server.listen_local(&self.conf_file(), daemon).unwrap();
        server.listen_tls(listener, &credentials(self.folder.path(), role)).unwrap();
        self.servers.push(server);
        port
    }

    fn channel(&self, from: Role, to: Role, port: u16) -> Channel {
        let _context = self.runtime.enter();
        sluice_rpc::channel(&credentials(self.folder.path(), from), to, "127.0.0.1", port).unwrap()
    }

    /// Returns the relay's port.
    fn relay(&mut self, daemon: Daemon<'_>, role: Role) -> u16 {
        let routes = Routes::new(relay::accounting(self.channel(role, Role::Accounting, self.port)));
        self.serve(routes, daemon, role)
    }

    fn client(&self, daemon: Daemon<'_>) -> Client {
        Client::at(&self.sockets.socket(daemon)).unwrap()
    }

    fn deliver(&self, channel: Channel) -> Result<(), Status> {
        self.runtime.block_on(services::accounting_client(channel).deliver(pb::Delivery::default())).map(drop)
    }

    fn callers(&self) -> Vec<(Uid, Witness)> {
        self.recorder.callers.lock().unwrap().drain(..).map(|caller| (caller.uid, caller.witness)).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.sockets.remove().unwrap();
    }
}

fn me() -> Uid {
    Uid(geteuid().as_raw())
}

/// A request that says it is from a user other than ours.
fn forged() -> Request<pb::Empty> {
    let mut request = Request::new(pb::Empty {});
    for header in ["sluice-uid", "sluice-gid"] {
        request.metadata_mut().insert(header, (me().0 + 1).into());
    }
    request
}

fn ping(client: &mut Client, patience: Patience) -> Result<(), CallError> {
    client.accounting(patience, async |mut accounting| accounting.ping(forged()).await.map(drop))
}

#[test]
fn a_caller_is_who_the_kernel_says_on_the_word_of_the_host_that_relays() {
    let mut rig = Rig::new();
    rig.relay(Daemon::Agent("login"), Role::Login);
    rig.relay(Daemon::Agent("compute"), Role::Compute);
    for daemon in [Daemon::Accounting, Daemon::Agent("login"), Daemon::Agent("compute")] {
        ping(&mut rig.client(daemon), Patience::Restart).unwrap();
    }
    let of_node = Witness::ComputeNode { node: "host".into(), has_job: false };
    assert_eq!(rig.callers(), [(me(), Witness::Trusted), (me(), Witness::Trusted), (me(), of_node)]);
}

#[test]
fn a_relay_lends_its_certificate_to_no_user_and_no_other_host() {
    let mut rig = Rig::new();
    let relay = rig.relay(Daemon::Controller, Role::Controller);
    rig.deliver(rig.channel(Role::Controller, Role::Accounting, rig.port)).unwrap();

    let deliver = async |mut accounting: sluice_rpc::client::Accounting| {
        accounting.deliver(pb::Delivery::default()).await
    };
    let by_user = rig.client(Daemon::Controller).accounting(Patience::Restart, deliver);
    assert!(matches!(by_user, Err(CallError::Rejected(why)) if why.kind == RejectionKind::AccessDenied));

    let mut node = services::accounting_client(rig.channel(Role::Compute, Role::Controller, relay));
    let by_node = rig.runtime.block_on(node.ping(forged())).unwrap_err();
    assert_eq!(status::rejection(&by_node).unwrap().kind, RejectionKind::AccessDenied);
    assert_eq!(rig.callers(), []);
}

#[test]
fn a_peer_without_the_clusters_certificate_gets_nothing() {
    let (rig, strangers) = (Rig::new(), tempfile::tempdir().unwrap());
    let identity = |folder: &Path| {
        credentials(folder, Role::Controller);
        let pem = std::fs::read(key_file(folder, Role::Controller, "host")).unwrap();
        Identity::from_pem(&pem, &pem)
    };
    let authority =
        Certificate::from_pem(std::fs::read(rig.folder.path().join(AUTHORITY_CERTIFICATE)).unwrap());
    let tls = ClientTlsConfig::new().ca_certificate(authority).domain_name("accounting.sluice.invalid");
    let endpoint = |scheme| Endpoint::from_shared(format!("{scheme}://127.0.0.1:{}", rig.port)).unwrap();
    let is_served =
        |endpoint: Endpoint| rig.deliver(rig.runtime.block_on(async { endpoint.connect_lazy() })).is_ok();
    let with = |tls| endpoint("https").tls_config(tls).unwrap();

    assert!(is_served(with(tls.clone().identity(identity(rig.folder.path())))));
    assert!(!is_served(with(tls.clone().identity(identity(strangers.path())))));
    assert!(!is_served(with(tls)));
    assert!(!is_served(endpoint("http")));
}

#[test]
fn a_compute_node_cannot_pose_as_the_controller() {
    let mut rig = Rig::new();
    let routes = Routes::new(services::accounting_server(rig.recorder.clone()));
    let impostor = rig.serve(routes, Daemon::Agent("n1"), Role::Compute);
    rig.deliver(rig.channel(Role::Login, Role::Compute, impostor)).unwrap();
    let refusal = rig.deliver(rig.channel(Role::Login, Role::Controller, impostor)).unwrap_err();
    assert!(sluice_rpc::client::causes(&refusal).contains("certificate not valid for name"), "{refusal:?}");
}

#[test]
fn a_stream_that_breaks_off_is_read_again_from_its_start() {
    let mut rig = Rig::new();
    rig.relay(Daemon::Agent("login"), Role::Login);
    rig.recorder.broken_streams.store(2, Ordering::SeqCst);
    let mut tries = 0;
    let pages = rig.client(Daemon::Agent("login")).accounting(Patience::Restart, async |mut accounting| {
        tries += 1;
        read_all(accounting.history(pb::HistoryQuery::default()).await?).await
    });
    assert_eq!((pages.unwrap().len(), tries), (2, 3));
}

#[test]
fn a_command_waits_for_its_daemon_and_never_falls_to_an_agent() {
    let mut rig = Rig::new();
    rig.relay(Daemon::Agent("n1"), Role::Compute);
    rig.relay(Daemon::Controller, Role::Controller);
    std::fs::remove_file(rig.sockets.socket(Daemon::Accounting)).unwrap();
    let mut client = Client::new("test", &rig.conf_file()).unwrap();
    ping(&mut client, Patience::Restart).unwrap();

    rig.runtime.block_on(rig.servers.pop().unwrap().stop());
    assert!(matches!(ping(&mut client, Patience::Once), Err(CallError::Unreachable { .. })));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| ping(&mut client, Patience::Restart));
        rig.relay(Daemon::Controller, Role::Controller);
        waiting.join().unwrap().unwrap();
    });
    assert_eq!(rig.callers(), [(me(), Witness::Trusted), (me(), Witness::Trusted)]);
}

#[test]
fn a_commands_death_is_told_from_the_end_of_its_relay_or_of_the_server() {
    let mut rig = Rig::new();
    let (sender, partings) = mpsc::channel();
    rig.recorder.partings.set(sender).unwrap();
    let hold_call = |rig: &Rig, daemon| {
        let mut client = rig.client(daemon);
        let open = async |mut accounting: sluice_rpc::client::Accounting| {
            Ok(accounting.history(pb::HistoryQuery::default()).await?.into_inner())
        };
        (client.accounting(Patience::Restart, open).unwrap(), client)
    };
    // The relay has a runtime of its own, which ends as its process would.
    let server_runtime = std::mem::replace(&mut rig.runtime, Runtime::new().unwrap());
    rig.relay(Daemon::Agent("login"), Role::Login);
    for daemon in [Daemon::Accounting, Daemon::Agent("login")] {
        drop(hold_call(&rig, daemon));
        assert!(partings.recv().unwrap());
    }

    let _relayed = hold_call(&rig, Daemon::Agent("login"));
    rig.runtime.block_on(rig.servers.pop().unwrap().stop());
    rig.runtime = server_runtime;
    assert!(!partings.recv().unwrap());
    let _local = hold_call(&rig, Daemon::Accounting);
    rig.runtime.block_on(rig.servers.pop().unwrap().stop());
    assert!(!partings.recv().unwrap());
}

#[test]
fn a_second_daemon_cannot_take_a_socket_that_is_served() {
    let rig = Rig::new();
    let _context = rig.runtime.enter();
    let second = Server::new(Routes::default()).listen_local(&rig.conf_file(), Daemon::Accounting);
    assert!(second.unwrap_err().to_string().contains("already running"));
    assert!(rig.sockets.claim().is_err());
}

#[test]
fn a_daemon_that_is_down_is_reported_in_plain_words() {
    let mut rig = Rig::new();
    rig.runtime.block_on(rig.servers.pop().unwrap().stop());
    let failure = rig.deliver(rig.channel(Role::Controller, Role::Accounting, rig.port)).unwrap_err();
    let text = sluice_rpc::client::causes(&failure);
    assert!(text.contains("Connection refused") && !text.contains("ConnectError"), "{text}");
}
