//! `ddlgate status`.

use std::{collections::BTreeMap, process::ExitCode};

use ddlgate_client::{
    AlterState, Client,
    proto::{Alter, GetStatusResponse, ListConditionsResponse, TierStatus, get_status_response::HistoryPin},
};
use indicatif::BinaryBytes;
use serde_json::{Value, json};

use crate::{
    Result, cluster, conditions, group,
    output::{Report, preview, preview_of, short_name, statement_of, table},
    positions::Positions,
    schema::{name_json, name_of},
};

#[derive(clap::Args)]
pub struct Args {
    /// The feed to show [default: all]
    #[arg(long, env = "DDLGATE_FEED")]
    pub feed: Option<String>,
    /// Show every change until interrupted. With --json, each state is one line
    #[arg(long, env = "DDLGATE_WATCH")]
    pub watch: bool,
    /// Exit with status 1 if something needs a person
    #[arg(long, conflicts_with = "watch")]
    pub check: bool,
}

pub async fn run(client: &Client, args: Args, as_json: bool) -> Result<ExitCode> {
    let feeds = match &args.feed {
        Some(feed) => vec![feed.clone()],
        None => client.feeds().await?,
    };
    let (mut reports, mut needs_person) = (Vec::new(), false);
    let mut groups = BTreeMap::new();
    for feed in feeds {
        let status = client.status(&feed).await?;
        // A token that is limited to some feeds may only ask for those.
        groups.extend(group::of_feed(client, &feed).await?.into_iter().map(|group| (group.group.clone(), group)));
        // A check must not pass because the coordinator is too old to say.
        let listed = match args.check {
            true => client.conditions(&feed, None).await?,
            false => conditions::fetch(client, &feed, None).await?,
        };
        needs_person |= conditions::need_a_person(&listed);
        reports.push(report_on(&feed, &status, &listed));
    }
    let mut report = reports.pop_if(|_| args.feed.is_some()).unwrap_or_else(|| report_on_all(reports));
    if !groups.is_empty() {
        let Report { lines, json } = group::report_on(&Vec::from_iter(groups.into_values()), false);
        report.lines.extend(lines);
        report.json["groups"] = json;
    }
    let cluster = client.cluster().await?;
    if cluster.node_id != 0 {
        let Report { lines, json } = cluster::report_on(&cluster);
        report.lines.extend([String::new()].into_iter().chain(lines));
        report.json["cluster"] = json;
    }
    report.print(as_json)?;
    Ok(if args.check && needs_person { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn report_on(feed: &str, status: &GetStatusResponse, listed: &ListConditionsResponse) -> Report {
    Report { lines: lines(feed, status, listed), json: to_json(feed, status, listed) }
}

pub fn report_on_all(reports: impl IntoIterator<Item = Report>) -> Report {
    let (mut texts, feeds): (Vec<_>, Vec<_>) = reports.into_iter().map(|one| (one.lines, one.json)).unzip();
    if texts.is_empty() {
        texts.push(vec!["There are no feeds. Start an agent, or run `ddlgate feed create`.".into()]);
    }
    Report { lines: texts.join(&String::new()), json: json!({ "feeds": feeds }) }
}

/// A replica can be ahead of the watermark.
fn lag(status: &GetStatusResponse, tier: &TierStatus) -> u64 {
    status.stable_watermark.saturating_sub(tier.checkpoint)
}

fn lines(feed: &str, status: &GetStatusResponse, listed: &ListConditionsResponse) -> Vec<String> {
    let positions = Positions::of(status);
    let dialect = short_name(status.dialect().as_str_name()).to_lowercase();
    let mut lines =
        vec![format!("Feed {feed} ({dialect}), stable watermark {}", positions.show(status.stable_watermark, ""))];

    lines.extend(quota_reached(status));

    let producers = status.producers.iter();
    let producers = producers.map(|one| [one.producer.clone(), positions.show(one.watermark, &one.source_position)]);
    lines.extend(table(["PRODUCER", "WATERMARK"], producers));

    let tiers = status.tiers.iter().map(|tier| {
        let policy = if tier.needs_approval { ", with approval" } else { "" };
        let mut mode = short_name(tier.mode().as_str_name()).to_lowercase() + policy;
        if tier.compatibility() > ddlgate_client::proto::Compatibility::None {
            mode += &format!(", {}", short_name(tier.compatibility().as_str_name()));
        }
        let lag = match lag(status, tier) {
            0 if conditions::hide_lag_of(listed, &tier.tier) => "unknown".into(),
            lag => positions.show_lag(lag),
        };
        [tier.tier.clone(), mode, positions.show(tier.checkpoint, ""), lag, tier.owed_aborts.to_string()]
    });
    lines.extend(table(["TIER", "MODE", "CHECKPOINT", "LAG", "OWED ABORTS"], tiers));
    lines.extend(conditions::lines(status, listed));

    let held = status.tiers.iter().filter_map(|tier| Some((tier.tier.clone(), tier.hold?)));
    let held = held.map(|(tier, hold)| [tier, positions.show(hold.rewound_to, ""), hold.reached.to_string()]);
    lines.extend(table(["TIER HELD UNTIL RESET", "FEED REWOUND TO", "MAY HAVE APPLIED THROUGH"], held));

    let shared_tiers = status.tiers.iter().filter(|tier| tier.consumers.len() > 1);
    let consumers = shared_tiers.flat_map(|tier| tier.consumers.iter().map(move |consumer| (tier, consumer)));
    let consumers = consumers.map(|(tier, one)| {
        [tier.tier.clone(), one.consumer.clone(), positions.show(one.seen_through, &one.source_position)]
    });
    lines.extend(table(["TIER", "CONSUMER", "SEEN THROUGH"], consumers));

    lines.extend(table(["TIER", "SNAPSHOT REQUESTED OF"], status.tiers.iter().flat_map(requested_snapshots)));

    lines.extend(alters_table(status.unsettled_alters.iter(), &positions));

    let crashes = status.deferred_crashes.iter();
    let crashes = crashes.map(|crash| [crash.origin_server.clone(), positions.show(crash.last_position, "")]);
    lines.extend(table(["DEFERRED CRASH OF SERVER", "LAST POSITION"], crashes));

    let unclear = status
        .ddls_not_understood
        .iter()
        .map(|ddl| [positions.show(ddl.position, &statement_of(&ddl.statement).source_position), preview_of(ddl)]);
    lines.extend(table(["DDL NOT UNDERSTOOD", "STATEMENT (IT HOLDS BACK EVERY TABLE)"], unclear));

    lines.extend(unknown_tables(status, &positions));

    lines.extend(history(status, &positions).into_iter().flat_map(|line| [String::new(), line]));
    if status.truncated {
        lines.extend([String::new(), "Only the oldest are shown; ListAlters and ListDdls have the rest.".into()]);
    }
    lines
}

fn requested_snapshots(tier: &TierStatus) -> impl Iterator<Item = [String; 2]> {
    let names = tier.requested_snapshots.iter().map(|one| match one.table {
        Some(_) => name_of(&one.table),
        None => format!("a table that is gone (uid {})", one.table_uid),
    });
    let unlisted = tier.requested_snapshot_count.saturating_sub(tier.requested_snapshots.len() as u64);
    names.chain((unlisted > 0).then(|| format!("… and {unlisted} more"))).map(|name| [tier.tier.clone(), name])
}

fn unknown_tables(status: &GetStatusResponse, positions: &Positions) -> Vec<String> {
    let rows = status.unknown_tables.iter();
    let rows = rows.map(|one| [name_of(&one.table), positions.show(one.since_position, ""), one.cause.clone()]);
    let mut lines = table(["UNKNOWN TABLE", "SINCE", "CAUSE"], rows);
    let unlisted = status.unknown_table_count.saturating_sub(status.unknown_tables.len() as u64);
    if unlisted > 0 {
        lines.push(format!("… and {unlisted} more, which `ddlgate schema show` lists."));
    }
    lines
}

/// If the feed's new work is refused: that, and what would end it.
pub fn quota_reached(status: &GetStatusResponse) -> Option<String> {
    let cure = match &status.history_pin {
        Some(HistoryPin::PinningTier(tier)) => {
            format!("Tier {tier:?} pins its history: let that catch up or delete it")
        }
        Some(HistoryPin::PinningDdl(ddl)) => {
            format!("The DDL at {} pins its history: name its tables with `ddlgate ddl tables`", ddl.position)
        }
        _ => "No tier pins its history: compact it, delete what is unused".into(),
    };
    let (takes, quota) = (BinaryBytes(status.stored_bytes), BinaryBytes(status.quota_bytes));
    status.quota_reached.then(|| {
        format!(
            "The feed's new DDLs are refused: it takes {takes} of the quota of {quota}, which all feeds share. {cure}, or \
             give the coordinator more memory or a higher --quota."
        )
    })
}

fn history(status: &GetStatusResponse, positions: &Positions) -> Option<String> {
    let pin = status.history_pin.as_ref().map(|pin| match pin {
        HistoryPin::PinningTier(tier) => format!("is pinned by tier {tier}"),
        HistoryPin::PinningDdl(ddl) => format!("is pinned until the tables of the DDL at {} are named", ddl.position),
        _ => "is pinned".into(),
    });
    let through = Some(status.compacted_through).filter(|through| *through > 0);
    let compacted = through.map(|through| format!("is compacted through {}", positions.show(through, "")));
    let facts: Vec<String> = compacted.into_iter().chain(pin).collect();
    (!facts.is_empty()).then(|| format!("History {}.", facts.join(", and ")))
}

pub fn alters_table<'a>(alters: impl Iterator<Item = &'a Alter>, positions: &Positions) -> Vec<String> {
    let rows = alters.map(|alter| {
        let statement = statement_of(&alter.statement);
        [
            positions.show(alter.start_position, &statement.source_position),
            alter.origin_server.clone(),
            short_name(alter.state().as_str_name()).into(),
            if alter.tiers_owing_abort.is_empty() { "-".into() } else { alter.tiers_owing_abort.join(", ") },
            preview(&statement.sql),
        ]
    });
    table(["ALTER STARTED AT", "SERVER", "STATE", "ABORT OWED BY", "STATEMENT"], rows)
}

pub fn alters_json<'a>(alters: impl IntoIterator<Item = &'a Alter>) -> Value {
    let alter_json = |alter: &Alter| {
        let statement = statement_of(&alter.statement);
        json!({
            "start_position": alter.start_position.to_string(),
            "source_position": Some(statement.source_position).filter(|text| !text.is_empty()),
            "origin_server": alter.origin_server,
            "state": short_name(alter.state().as_str_name()),
            "tiers_owing_abort": alter.tiers_owing_abort,
            "database": statement.database,
            "sql": statement.sql,
        })
    };
    alters.into_iter().map(alter_json).collect()
}

fn to_json(feed: &str, status: &GetStatusResponse, listed: &ListConditionsResponse) -> Value {
    let positions = Positions::of(status);
    let producers = status.producers.iter().map(|producer| {
        json!({
            "producer": producer.producer,
            "watermark": producer.watermark.to_string(),
            "source_position": positions.own_form(producer.watermark, &producer.source_position),
        })
    });
    let tiers = status.tiers.iter().map(|tier| {
        let consumers = tier.consumers.iter().map(|consumer| {
            json!({
                "consumer": consumer.consumer,
                "seen_through": consumer.seen_through.to_string(),
                "source_position": positions.own_form(consumer.seen_through, &consumer.source_position),
            })
        });
        let requested = tier.requested_snapshots.iter().map(|one| {
            json!({ "table_uid": one.table_uid.to_string(), "table": one.table.is_some().then(|| name_json(&one.table)) })
        });
        json!({
            "tier": tier.tier,
            "mode": short_name(tier.mode().as_str_name()),
            "checkpoint": tier.checkpoint.to_string(),
            "source_position": positions.own_form(tier.checkpoint, ""),
            "lag": lag(status, tier).to_string(),
            "lag_is_known": !conditions::hide_lag_of(listed, &tier.tier),
            "owed_aborts": tier.owed_aborts,
            "needs_approval": tier.needs_approval,
            "compatibility": short_name(tier.compatibility().as_str_name()),
            "server": Some(&tier.server).filter(|id| !id.is_empty()),
            "source_server": Some(&tier.source_server).filter(|id| !id.is_empty()),
            "hold": tier.hold.map(|hold| {
                json!({ "rewound_to": hold.rewound_to.to_string(), "reached": hold.reached.to_string() })
            }),
            "consumers": Value::from_iter(consumers),
            "requested_snapshots": Value::from_iter(requested),
            "requested_snapshot_count": tier.requested_snapshot_count,
        })
    });
    let crashes = status
        .deferred_crashes
        .iter()
        .map(|crash| json!({ "origin_server": crash.origin_server, "last_position": crash.last_position.to_string() }));
    let unclear = status.ddls_not_understood.iter().map(|ddl| {
        json!({ "position": ddl.position.to_string(), "ordinal": ddl.ordinal, "sql": statement_of(&ddl.statement).sql })
    });
    let unknown = status.unknown_tables.iter().map(|one| {
        json!({ "table": name_json(&one.table), "since_position": one.since_position.to_string(), "cause": one.cause })
    });
    let (open, owed): (Vec<_>, Vec<_>) =
        status.unsettled_alters.iter().partition(|one| one.state() == AlterState::Open);
    json!({
        "feed": feed,
        "dialect": short_name(status.dialect().as_str_name()),
        "incarnation": status.incarnation,
        "stable_watermark": status.stable_watermark.to_string(),
        "source_position": positions.own_form(status.stable_watermark, ""),
        "producers": Value::from_iter(producers),
        "tiers": Value::from_iter(tiers),
        "conditions": Value::from_iter(conditions::each(listed).map(conditions::to_json)),
        "needs_person": conditions::need_a_person(listed),
        "open_alters": alters_json(open),
        "owed_aborts": alters_json(owed),
        "deferred_crashes": Value::from_iter(crashes),
        "ddls_not_understood": Value::from_iter(unclear),
        "unknown_tables": Value::from_iter(unknown),
        "unknown_table_count": status.unknown_table_count,
        "compacted_through": status.compacted_through.to_string(),
        "history_pinned_by": status.history_pin.as_ref().map(|pin| match pin {
            HistoryPin::PinningTier(tier) => json!({ "tier": tier }),
            HistoryPin::PinningDdl(ddl) => json!({ "ddl": ddl.position.to_string(), "ordinal": ddl.ordinal }),
            _ => json!({}),
        }),
        "stored_bytes": status.stored_bytes,
        "quota_reached": status.quota_reached,
        "truncated": status.truncated || listed.truncated,
    })
}
