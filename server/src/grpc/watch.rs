//! The stream of `QueryService.Watch`.

use ddlgate_core::TierState;
use ddlgate_proto::v1::{self as wire, watch_response::State};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tonic::Status;

use super::{Api, Reply, masking::Masked, query::status_out};
use crate::{
    access::Principal,
    coordinator::{WatchCall, Watched},
};

pub type States = BoxStream<'static, Result<wire::WatchResponse, Status>>;

impl Api {
    pub(super) async fn begin_watch(
        &self,
        principal: Principal,
        wire::WatchRequest { feed, tier }: wire::WatchRequest,
    ) -> Reply<States> {
        let tier = Some(tier.into()).filter(|tier: &ddlgate_core::Name| !tier.is_empty());
        let (call, first) = WatchCall::begin(self.0.clone(), feed, tier).await?;
        let rest =
            stream::try_unfold(call, |mut call| async move { Ok(Some((watched_out(call.next().await?), call))) });
        let states = stream::iter([Ok(watched_out(first))]).chain(rest);
        Ok(states.map_ok(move |state| state.shown_to(&principal)).boxed().into())
    }
}

fn watched_out(watched: Watched) -> wire::WatchResponse {
    let state = match watched {
        Watched::Feed(status, quota) => State::Feed(status_out(*status, quota)),
        Watched::Tier { state, work_revision } => State::Tier(tier_state_out(state, work_revision)),
    };
    wire::WatchResponse { state: Some(state) }
}

fn tier_state_out(state: TierState, work_revision: u64) -> wire::TierState {
    let held_tables = state.clearance.held_tables.into_iter().map(|(table, position)| wire::HeldTable {
        database: table.database.into(),
        name: table.name.into(),
        clear_through: position.0,
    });
    wire::TierState {
        incarnation: state.incarnation.into(),
        stable_watermark: state.stable_watermark.0,
        checkpoint: state.checkpoint.0,
        clear_through: state.clearance.clear_through.0,
        held_tables: held_tables.collect(),
        ignore_name_case: state.ignore_name_case,
        owed_aborts: state.owed_aborts as u64,
        held: state.is_held,
        work_revision,
    }
}
