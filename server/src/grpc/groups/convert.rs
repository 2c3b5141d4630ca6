//! The types of groups, between their wire form and the core's.

use ddlgate_core::{
    Error, Name, Position, SchemaView, TableName,
    group::{GroupView, MergedView, Placement, ShardEvent, ShardReport, Step, Work},
    schema::Table,
    validate,
};
use ddlgate_proto::v1::{self as wire, step};

use crate::grpc::{
    convert::{dialect_out, table_in, table_out},
    schemas::{column_out, schema_out, value_out},
};

pub fn report_in(change: wire::ShardChange) -> Result<ShardReport, Error> {
    let event = match change.event() {
        wire::ShardEvent::Ddl => ShardEvent::Ddl,
        wire::ShardEvent::Void => ShardEvent::Void,
        wire::ShardEvent::Snapshot => ShardEvent::Snapshot,
        wire::ShardEvent::Release => ShardEvent::Release,
        _ => return Err(Error::invalid("shards.event", validate::REQUIRED)),
    };
    Ok(ShardReport {
        event,
        before: change.before.map(table_in),
        after: change.after.map(table_in),
        is_empty: change.empty,
    })
}

fn layout_out(name: &TableName, table: Table) -> wire::TableSchema {
    schema_out(SchemaView { name: name.clone(), uid: 0, version: Position::ZERO, valid_through: Position::ZERO, table })
}

pub fn held_out(feed: Name, table: TableName, cause: Name) -> wire::HeldShard {
    wire::HeldShard { feed: feed.into(), table: table_out(table), cause: cause.into() }
}

pub fn step_out(Step { table, id, after, shard_column, work }: Step) -> wire::Step {
    let (labels, work) = match work {
        Work::Reshape { before, after, dialect, conversion } => {
            let (converts, session) = (conversion.is_some(), conversion.unwrap_or_default());
            let reshape = wire::Reshape {
                before: before.map(|before| layout_out(&table, *before)),
                after: Some(layout_out(&table, *after)),
                dialect: dialect_out(dialect).into(),
                converts,
                sql_mode: session.sql_mode.into(),
                time_zone: session.time_zone.into(),
            };
            (Vec::new(), step::Work::Reshape(reshape.into()))
        }
        Work::Delete { labels } => (labels, step::Work::DeleteRows(true)),
        Work::Set { labels, values } => {
            let values = values.into_iter().map(|(name, value)| (name.into(), value_out(value))).collect();
            (labels, step::Work::SetValues(wire::SetValues { values }))
        }
        Work::Copy { labels, from, to, unless } => (
            labels,
            step::Work::CopyValues(wire::CopyValues {
                from: from.into(),
                to: to.into(),
                unless: unless.map(value_out),
            }),
        ),
    };
    let (shard_column, labels) = (shard_column.into(), labels.into_iter().map(Into::into).collect());
    wire::Step { merged_table: table_out(table), id, after, shard_column, labels, work: Some(work) }
}

pub fn placement_out(merged: TableName, placement: Placement) -> wire::GetPlacementResponse {
    let Placement { label, generation, columns, layout, constant_columns, shard_column } = placement;
    let columns = columns.iter().map(|(own, id)| wire::PlacedColumn { own: Some(column_out(own)), merged_column: *id });
    wire::GetPlacementResponse {
        label: label.into(),
        generation,
        columns: columns.collect(),
        layout: layout.map(|layout| layout_out(&merged, layout)),
        constant_columns,
        shard_column: shard_column.unwrap_or(0),
    }
}

pub fn group_out(GroupView { name, members, shard_column, tables }: GroupView) -> wire::Group {
    let members = members.into_iter().map(|(feed, tier)| wire::GroupMember { feed: feed.into(), tier: tier.into() });
    let tables = tables.into_iter().map(merged_out).collect();
    wire::Group { group: name.into(), members: members.collect(), shard_column: shard_column.into(), tables }
}

fn merged_out(
    MergedView { name, layout, is_changing, problem, shapes, held, void, orphans }: MergedView,
) -> wire::MergedTable {
    let shapes = shapes.into_iter().map(|shape| wire::ShardShape {
        schema: Some(layout_out(&name, shape.table)),
        shards: shape.shards,
        shard_count: shape.count as u64,
        differences: shape.differences,
    });
    wire::MergedTable {
        shapes: shapes.collect(),
        layout: Some(layout_out(&name, layout)),
        changing: is_changing,
        problem: problem.into(),
        held: held.into_iter().map(|held| held_out(held.feed, held.table, held.cause)).collect(),
        awaiting_snapshot: void,
        orphans: orphans.into_iter().map(Into::into).collect(),
    }
}
