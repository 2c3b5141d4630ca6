//! One group's part of the page: which shards have which shape.

use ddlgate_core::group::{GroupView, MergedView};
use maud::{Markup, html};

use super::{
    condition::Tone,
    words::{count, prose, text},
};

const TABLES_LISTED: usize = 20;
const SHARDS_NAMED: usize = 8;

pub fn section(group: &GroupView) -> Markup {
    let is_calm = |table: &&MergedView| table.held.is_empty() && table.problem.is_empty() && table.shapes.len() <= 1;
    let mut tables = Vec::from_iter(&group.tables);
    tables.sort_by_key(is_calm);
    html! {
        section.card.group {
            header {
                h2 { "Group " (text(&group.name)) }
                span.quiet {
                    (count(group.members.len(), "feed")) " · " (count(tables.len(), "merged table"))
                    @if !group.shard_column.is_empty() { " · shard column " (text(&group.shard_column)) }
                }
            }
            ul.statements {
                @for table in tables.iter().take(TABLES_LISTED) { (merged_table(table)) }
                @if tables.len() > TABLES_LISTED {
                    li { span {} span.quiet { "Only the first are shown; " code { "ddlgate group show" } " has more." } }
                }
            }
        }
    }
}

fn merged_table(table: &MergedView) -> Markup {
    let name = html! { code { (text(&table.name.to_string())) } };
    let item = |tone: Tone, word: &str, about: Markup| html! { li { span { span.pill.(tone.class()) { (word) } } span { (about) } } };
    html! {
        @for shape in &table.shapes {
            @let (tone, word) = if shape.differences.is_empty() { (Tone::Good, "Same shape") } else { (Tone::Busy, "Other shape") };
            (item(tone, word, html! {
                (name) " from " (shards(&shape.shards, shape.count))
                @if !shape.differences.is_empty() { ". This shape " (text(&shape.differences.join(", "))) } "."
            }))
        }
        @if !table.void.is_empty() {
            (item(Tone::Busy, "Snapshot", html! { (name) " awaits " (shards(&table.void, table.void.len())) "." }))
        }
        @for held in table.held.iter().take(SHARDS_NAMED) { (item(Tone::Bad, "Held shard", html! { (prose(&held.cause)) "." })) }
        @if !table.problem.is_empty() { (item(Tone::Warning, "Loose table", html! { (prose(&table.problem)) "." })) }
    }
}

fn shards(names: &[String], all: usize) -> Markup {
    let named = &names[..names.len().min(SHARDS_NAMED)];
    html! { (text(&named.join(", "))) @if all > named.len() { " and " (all - named.len()) " more" } }
}
