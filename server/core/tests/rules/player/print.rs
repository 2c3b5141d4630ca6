//! Answers, as transcripts spell them.

use std::fmt::Debug;

use ddlgate_core::*;

use super::step::Step;

/// `PartlySafe { .. }` is `PARTLY_SAFE`.
pub fn variant(value: &impl Debug) -> String {
    let debug = format!("{value:?}");
    let letters = debug.chars().take_while(char::is_ascii_alphabetic).enumerate();
    letters
        .map(|(n, letter)| {
            format!("{}{}", if n > 0 && letter.is_uppercase() { "_" } else { "" }, letter.to_uppercase())
        })
        .collect()
}

pub fn list(items: impl Iterator<Item = String>) -> String {
    Some(items.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty()).unwrap_or("none".into())
}

pub fn refusal(error: &Error, step: &Step) -> String {
    match error {
        _ if step.has("show-message") => error.to_string(),
        Error::InvalidField { field, .. } | Error::LimitExceeded { field, .. } => {
            format!("refused {} {field}", variant(error))
        }
        Error::ConflictingSettings { field, .. } => format!("refused {} {field}", variant(error)),
        _ => format!("refused {}", variant(error)),
    }
}

pub fn key(key: &Key) -> String {
    let table = |table: &TableName| table.to_string().trim_start_matches("d.").to_owned();
    let text = match key {
        Key::Ddl(DdlId { position, ordinal: 0 }) => format!("ddl {position}"),
        Key::Ddl(DdlId { position, ordinal }) => format!("ddl {position} {ordinal}"),
        Key::Rows(rows) => format!("rows {} {} {} {}", table(&rows.table), rows.first, rows.last, rows.lane),
        Key::File(file) => format!("file {} {} {} {}", table(&file.table), file.version, file.sequence, file.lane),
        Key::AlterStart(start) => format!("start {start}"),
        Key::AlterAbort(start) => format!("abort {start}"),
    };
    text.trim_end().into()
}

/// The verdict, and each blocker with the agent and the key that it awaits. The call's flags ask for more.
pub fn decision(decision: &Decision, step: &Step) -> String {
    let mut words = vec![variant(&decision.verdict)];
    words.extend(decision.apply.iter().map(|rows| format!("{}..{}", rows.first, rows.last)));
    words.extend(decision.finishes_started_alter.then(|| "finishing".into()));
    words.extend(decision.blockers.iter().map(|blocker| {
        let agent = blocker.agent().filter(|agent| *agent != "default").map(ToString::to_string);
        let awaited: Vec<String> = agent.into_iter().chain(blocker.key().as_ref().map(key)).collect();
        let reason = variant(blocker).replace("REPLICA", "CONSUMER");
        if awaited.is_empty() { reason } else { format!("{reason}({})", awaited.join(": ")) }
    }));
    words.extend(step.has("show-clear").then(|| format!("clear {}", decision.clear_through)));
    words.extend(step.has("show-version").then(|| format!("version {}", decision.schema_version)));
    words.extend(decision.statement.iter().filter(|_| step.has("show-sql")).map(|one| format!("{:?}", one.sql)));
    words.join(" ")
}

pub fn alter(alter: &AlterView) -> String {
    let owing = if alter.tiers_owing_abort.is_empty() {
        String::new()
    } else {
        format!(" owed by {}", alter.tiers_owing_abort.join("+"))
    };
    format!("{} {}{owing}", alter.start, variant(&alter.state))
}

pub fn ddl(ddl: &DdlView) -> String {
    key(&Key::Ddl(ddl.id)) + &ddl.commits.map_or(String::new(), |start| format!(" commits {start}"))
}

pub fn crash(report: &CrashReported) -> String {
    let starts = |page: &Page<AlterView>| list(page.items.iter().map(|alter| alter.start.to_string()));
    let outcome = if report.deferred { "deferred".into() } else { format!("orphaned {}", starts(&report.orphaned)) };
    format!("{outcome}; still open {}", starts(&report.still_open))
}

pub fn rewound(result: &Rewound) -> String {
    let tiers = list(result.tiers_past.iter().map(|(tier, reached)| format!("{tier} at {reached}")));
    format!("{}; void DDLs {}; past: {tiers}", if result.is_done { "rewound" } else { "unchanged" }, result.void_ddls)
}

pub fn status(status: &Status) -> Vec<String> {
    let mut lines = vec![format!("stable {}", status.stable_watermark)];
    lines.extend(status.tiers.iter().map(|tier| format!("tier {} at {}", tier.name, tier.checkpoint)));
    lines.extend(status.unsettled_alters.items.iter().map(|one| format!("alter {}", alter(one))));
    lines.extend(
        status.deferred_crashes.iter().map(|one| format!("crash of {} at {}", one.origin_server, one.last_position)),
    );
    lines.extend(status.ddls_not_understood.items.iter().map(|one| format!("not understood: {}", ddl(one))));
    lines
}

pub fn clearance(clearance: &Clearance) -> Vec<String> {
    let held = clearance.held_tables.iter().map(|(table, position)| format!("{table} through {position}"));
    held.chain([format!("the rest through {}", clearance.clear_through)]).collect()
}
