//! `RowCountService`: a producer counts the log's rows for a tier that takes them from a queue.

use ddlgate_core::{Error, PlacedOffset, Position, ReportRowCounts, RequestRowCounts};
use ddlgate_proto::v1::{self as wire, placed_offset::Answer, row_count_service_server::RowCountService};
use prost::Message;
use tonic::{Request, Status};

use super::{Api, Reply, consumer::consumer_id, errors::refuse, producer::producer_id};

#[tonic::async_trait]
impl RowCountService for Api {
    async fn request_row_counts(
        &self,
        request: Request<wire::RequestRowCountsRequest>,
    ) -> Reply<wire::RequestRowCountsResponse> {
        let wire::RequestRowCountsRequest { feed, tier, consumer, epoch, offsets } = request.into_inner();
        let offsets = offsets.into_iter().map(Into::into).collect();
        self.0.execute(&feed, &RequestRowCounts { consumer: consumer_id(tier, consumer, epoch), offsets }).await?;
        Ok(wire::RequestRowCountsResponse {}.into())
    }

    async fn report_row_counts(
        &self,
        request: Request<wire::ReportRowCountsRequest>,
    ) -> Reply<wire::ReportRowCountsResponse> {
        let wire::ReportRowCountsRequest { feed, producer, epoch, tier, marks, offsets } = request.into_inner();
        let command = ReportRowCounts {
            producer: producer_id(producer, epoch),
            tier: tier.into(),
            marks: marks.iter().map(|mark| (Position(mark.position), mark.encode_to_vec().into())).collect(),
            offsets: offsets.into_iter().map(offset_in).collect(),
        };
        Ok(wire::ReportRowCountsResponse { marks: self.0.execute(&feed, &command).await? as u64 }.into())
    }

    async fn list_row_counts(
        &self,
        request: Request<wire::ListRowCountsRequest>,
    ) -> Reply<wire::ListRowCountsResponse> {
        let wire::ListRowCountsRequest { feed, tier, page_size, from_position } = request.into_inner();
        let negative = |_| refuse(Error::invalid("page_size", "is negative; give 0 for the default"));
        let (tier, page_size) = (tier.into(), page_size.try_into().map_err(negative)?);
        let counts = self.0.read(&feed, |feed| feed.list_row_counts(&tier, Position(from_position), page_size)).await?;
        let marks = counts.marks.iter().map(|mark| wire::Mark::decode(&**mark)).collect::<Result<_, _>>();
        let marks =
            marks.map_err(|problem| Status::data_loss(format!("a mark is damaged: {problem}; reset the tier")))?;
        Ok(wire::ListRowCountsResponse { marks, offsets: counts.offsets.into_iter().map(offset_out).collect() }.into())
    }
}

fn offset_in(wire::PlacedOffset { offset, answer }: wire::PlacedOffset) -> PlacedOffset {
    let answer = match answer {
        Some(Answer::Position(position)) => Some(Ok(Position(position))),
        Some(Answer::Problem(problem)) => Some(Err(problem.into())),
        _ => None,
    };
    PlacedOffset { offset: offset.into(), answer }
}

fn offset_out(PlacedOffset { offset, answer }: PlacedOffset) -> wire::PlacedOffset {
    let answer = answer.map(|answer| answer.map_or_else(|it| Answer::Problem(it.into()), |it| Answer::Position(it.0)));
    wire::PlacedOffset { offset: offset.into(), answer }
}
