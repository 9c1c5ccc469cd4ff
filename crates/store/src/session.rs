//! A connection by itself, for statements that must not wait behind a store's transactions.

use sqlx::{AnyConnection, ConnectOptions, Connection};

use crate::{CONNECT_TIMEOUT, Error, Location, configure, within};

impl Location {
    /// Opens a writing connection, on which each statement commits by itself. It migrates nothing.
    pub async fn connect(&self) -> Result<AnyConnection, Error> {
        sqlx::any::install_default_drivers();
        let options = self.options()?.disable_statement_logging();
        let connecting = async {
            let mut connection = AnyConnection::connect_with(&options).await?;
            configure(&mut connection, self.engine().writer_settings()).await?;
            Ok(connection)
        };
        within(CONNECT_TIMEOUT, connecting)
            .await
            .map_err(|cause| Error::Open { location: self.clone(), cause: Box::new(cause) })
    }
}
