use ddlgate_core::{CreateTier, Dialect, Error, FeedSettings, Position, ResetTier, Rewind, SetSchema, TierMode};
use ddlgate_proto::v1::{self as wire, admin_service_server::AdminService};
use tonic::Request;

use super::{
    Api, Reply,
    convert::{names_in, new_incarnation, now, rewind_point_in, rewound_out, statements_in},
    errors::refuse,
};

#[tonic::async_trait]
impl AdminService for Api {
    async fn create_feed(&self, request: Request<wire::CreateFeedRequest>) -> Reply<wire::CreateFeedResponse> {
        let request = request.into_inner();
        let dialect = match request.dialect() {
            wire::Dialect::Mysql => Dialect::MySql,
            wire::Dialect::Mariadb => Dialect::MariaDb,
            wire::Dialect::Tidb => Dialect::TiDb,
            _ => {
                let problem = "is required; set DIALECT_MYSQL, DIALECT_MARIADB or DIALECT_TIDB";
                return Err(refuse(Error::invalid("dialect", problem)));
            }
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

    async fn set_schema(&self, request: Request<wire::SetSchemaRequest>) -> Reply<wire::SetSchemaResponse> {
        let wire::SetSchemaRequest { feed, position, statements } = request.into_inner();
        let command = SetSchema { position: Position(position), statements: statements_in(statements) };
        self.0.execute(&feed, &command).await?;
        tracing::info!(?feed, position, statements = command.statements.len(), "schemas set");
        Ok(wire::SetSchemaResponse {}.into())
    }

    async fn rewind(&self, request: Request<wire::RewindRequest>) -> Reply<wire::RewindResponse> {
        let wire::RewindRequest { feed, position, resume_token, source_position, incarnation, dry_run } =
            request.into_inner();
        let to = rewind_point_in(position, resume_token, source_position);
        let rewound = self.0.execute(&feed, &Rewind { to, incarnation: incarnation.into(), dry_run }).await?;
        if rewound.is_done {
            tracing::warn!(?feed, position, held = ?rewound.tiers_past.keys(), "feed rewound");
        }
        Ok(wire::RewindResponse { result: rewound_out(rewound) }.into())
    }

    async fn reset_tier(&self, request: Request<wire::ResetTierRequest>) -> Reply<wire::ResetTierResponse> {
        let wire::ResetTierRequest { feed, tier, checkpoint, request_id } = request.into_inner();
        let command = ResetTier {
            tier: tier.into(),
            checkpoint: checkpoint.map(Position),
            request_id: request_id.into(),
            now: now(),
        };
        let checkpoint = self.0.execute(&feed, &command).await?.0;
        tracing::warn!(?feed, tier = ?command.tier, checkpoint, "tier reset");
        Ok(wire::ResetTierResponse { checkpoint }.into())
    }
}
