//! The service that every controller has, whether it leads or not.

use sluice_model::access::Role;
use sluice_model::rejection::RejectionKind;
use sluice_rpc::pb;
use sluice_rpc::pb::leadership_server::Leadership;
use sluice_rpc::status::rejected;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};

use super::{Duty, Station};
use crate::service::{Answer, Stream};

fn check_controller<T>(request: &Request<T>) -> Result<(), Status> {
    match sluice_rpc::peer(request)?.role {
        Role::Controller => Ok(()),
        _ => Err(rejected(RejectionKind::AccessDenied.because("only a controller may make this call"))),
    }
}

#[tonic::async_trait]
impl Leadership for Station {
    type WatchStream = Stream<pb::Standing>;

    async fn watch(&self, request: Request<pb::Empty>) -> Answer<Self::WatchStream> {
        sluice_rpc::peer(&request)?;
        let standing = |duty| match duty {
            Duty::Leading(office) => Ok(pb::Standing { epoch: Some(office.epoch), hindrance: None }),
            Duty::StandingBy { hindrance } => Ok(pb::Standing { epoch: None, hindrance }),
        };
        Ok(Response::new(Box::pin(WatchStream::new(self.duty.subscribe()).map(standing))))
    }

    async fn read_configuration(&self, request: Request<pb::Empty>) -> Answer<pb::ConfigurationRead> {
        check_controller(&request)?;
        let fingerprint = self.refresh_configuration().await.map_err(rejected)?;
        Ok(Response::new(pb::ConfigurationRead { fingerprint }))
    }

    async fn stop(&self, request: Request<pb::Empty>) -> Answer<pb::Empty> {
        check_controller(&request)?;
        self.shutdown.notify_one();
        Ok(Response::new(pb::Empty {}))
    }
}
