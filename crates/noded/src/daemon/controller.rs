//! The way to the controller, and what to tell an administrator when it fails.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use sluice_config::Endpoint;
use sluice_model::rejection::{Rejection, RejectionKind};
use sluice_rpc::client::causes;
use sluice_rpc::leader::Upstream;
use tokio_rustls::rustls::{self, AlertDescription, CertificateError};

/// The controller has no such node, and so has given up whatever ran on it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Disowned(Rejection);

#[derive(Clone)]
pub struct Controller {
    pub leader: Upstream,
    pub endpoints: Arc<[Endpoint]>,
    /// The folder of this host's certificates.
    pub keys: PathBuf,
}

impl Controller {
    pub fn no_link(&self) -> String {
        let [Endpoint { host, address, port }] = &*self.endpoints else {
            return "no link to the controller that leads".into();
        };
        let alias = if host == address { String::new() } else { format!(" ({address})") };
        format!("no link to the controller on {host}{alias}, port {port}")
    }

    pub fn explain(&self, status: tonic::Status) -> anyhow::Error {
        // The layers above the first cause only say that it was passed on.
        let first_cause = std::iter::successors(status.source(), |&error| error.source()).last();
        match (sluice_rpc::status::rejection(&status), first_cause) {
            (Some(refusal), _) if refusal.kind == RejectionKind::InvalidNodeName => Disowned(refusal).into(),
            (Some(_), _) => anyhow!("it refuses this node: {}", status.message()),
            (None, Some(cause)) => {
                anyhow!(tls_error(cause).map_or_else(|| causes(cause), |error| self.explain_tls(error)))
            }
            (None, None) => anyhow!(status.message().to_owned()),
        }
    }

    /// rustls words most of its errors as the names of its enums' variants.
    fn explain_tls(&self, error: &rustls::Error) -> String {
        use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
        let keys = self.keys.display();
        match error {
            InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)
            | AlertReceived(AlertDescription::UnknownCA | AlertDescription::DecryptError) => format!(
                "its certificate and those in {keys} are from different authorities: move that folder away, \
                 bring this host in with `sluice invite` and `sluice join`, and restart the agent"
            ),
            InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => "what listens there is not a controller".into(),
            InvalidCertificate(
                CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
            )
            | AlertReceived(AlertDescription::CertificateExpired) => {
                "a certificate is not valid at this time: check both hosts' clocks, and if this host's has \
                 expired, bring it in again with `sluice invite` and `sluice join`"
                    .into()
            }
            InvalidMessage(_) => "what listens there does not speak TLS".into(),
            _ => format!("the TLS handshake failed: check the certificates in {keys}, and the controller's"),
        }
    }
}

/// An I/O error does not give the error that it wraps as its source.
fn tls_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    error.downcast_ref().or_else(|| tls_error(error.downcast_ref::<io::Error>()?.get_ref()?))
}
