//! `AdminService`: creating feeds and tiers, and taking backups.

use ddlgate_core::{CreateTier, Error, FeedSettings, Position, TierMode};
use ddlgate_proto::v1::{self as wire, admin_service_server::AdminService};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Status};

use super::{
    Api, Reply,
    convert::{dialect_in, names_in, new_incarnation},
    errors::refuse,
};
use crate::coordinator::Backup;

#[tonic::async_trait]
impl AdminService for Api {
    async fn create_feed(&self, request: Request<wire::CreateFeedRequest>) -> Reply<wire::CreateFeedResponse> {
        let request = request.into_inner();
        let Some(dialect) = dialect_in(request.dialect()) else {
            let problem = "is required; set DIALECT_MYSQL, DIALECT_MARIADB or DIALECT_TIDB";
            return Err(refuse(Error::invalid("dialect", problem)));
        };
        let settings = FeedSettings {
            dialect,
            producers: names_in(request.producers),
            ignore_name_case: request.ignore_name_case,
            initial_watermark: Position(request.initial_watermark),
        };
        self.0.create_feed(&request.feed, &settings, new_incarnation()).await?;
        Ok(wire::CreateFeedResponse {}.into())
    }

    async fn create_tier(&self, request: Request<wire::CreateTierRequest>) -> Reply<wire::CreateTierResponse> {
        let request = request.into_inner();
        let mode = match request.mode() {
            wire::TierMode::Gated => TierMode::Gated,
            wire::TierMode::Replica => TierMode::Replica,
            _ => {
                return Err(refuse(Error::invalid("mode", "is required; set TIER_MODE_GATED or TIER_MODE_REPLICA")));
            }
        };
        let command = CreateTier {
            tier: request.tier.into(),
            mode,
            consumers: names_in(request.consumers),
            initial_checkpoint: Position(request.initial_checkpoint),
        };
        self.0.execute(&request.feed, &command).await?;
        tracing::info!(feed = ?request.feed, tier = ?command.tier, ?mode, "tier declared");
        Ok(wire::CreateTierResponse {}.into())
    }

    type BackupStream = BoxStream<'static, Result<wire::BackupResponse, Status>>;

    async fn backup(&self, _: Request<wire::BackupRequest>) -> Reply<Self::BackupStream> {
        let pieces = stream::try_unfold(Backup::begin(self.0.clone())?, async |mut backup| {
            Ok(backup.next_piece().await?.map(|data| (wire::BackupResponse { data }, backup)))
        });
        Ok(pieces.boxed().into())
    }
}
