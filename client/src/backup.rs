//! Taking a backup.

use ddlgate_proto::v1 as proto;
use tonic::Streaming;

use crate::{Client, Result, connection::call};

/// The pieces of a backup file, for `ddlgate-server restore`.
#[derive(Debug)]
pub struct Backup {
    client: Client,
    pieces: Streaming<proto::BackupResponse>,
}

impl Client {
    /// Begins a backup of every feed. Write its pieces to a file in their order.
    pub async fn backup(&self) -> Result<Backup> {
        Ok(Backup {
            client: self.clone(),
            pieces: call!(self.connection, admin.backup, proto::BackupRequest {}).await?,
        })
    }
}

impl Backup {
    /// Returns the next piece, or `None` at the end. After an error the pieces so far are worthless: take a new backup.
    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>> {
        let piece = self.pieces.message().await.map_err(|status| self.client.connection.error_of(&status))?;
        Ok(piece.map(|piece| piece.data))
    }
}
