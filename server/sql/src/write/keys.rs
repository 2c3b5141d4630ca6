//! Indexes and checks. The source has enforced its constraints on every row, so a copy stays right without one, while
//! a constraint that is stricter than the source's would refuse rows.

use smol_str::{SmolStr, format_smolstr};

use super::expression::comment;
use super::table::{Draft, index_name};
use super::{Writer, same};
use crate::parser::definition::{Check, Dropped, Key, Part};
use crate::schema::{IndexKind, IndexPart};

impl Writer<'_> {
    pub(super) fn adapt_keys(&mut self, draft: &mut Draft) {
        self.settle_old_indexes(draft);
        for mut key in std::mem::take(&mut draft.edits.keys) {
            if key.reference.is_some() {
                draft.edits.keys.push(key);
                continue;
            }
            let name = SmolStr::from(index_name(&key));
            if draft.kept_indexes().any(|old| same(index_name(old), &name)) {
                if key.if_not_exists {
                    continue;
                }
                draft.edits.drops.extend(key.or_replace.then_some(Dropped {
                    part: Part::Index,
                    name,
                    optional: false,
                }));
            }
            if self.context.is_tidb() {
                self.as_tidb_takes_it(&mut key, draft);
            }
            if let Some(lacking) = self.lacking_for(&key) {
                self.note(format!("the index {:?} is left out, since {lacking}", index_name(&key)));
                continue;
            }
            for part in &mut key.parts {
                match part {
                    IndexPart::Expression(text) => *text = self.expression(text),
                    IndexPart::Column { name, prefix_length } => {
                        *prefix_length = prefix_length.or_else(|| self.length_at_source(name, draft));
                    }
                }
            }
            key.settings.retain(|(name, _)| *name == "COMMENT");
            key.settings.iter_mut().for_each(|(_, value)| *value = comment(&self.bare_strings(value)));
            draft.edits.keys.push(key);
        }
    }

    /// An index that was left out cannot be dropped, renamed or hidden later.
    fn settle_old_indexes(&mut self, Draft { edits, old, .. }: &mut Draft) {
        for dropped in edits.drops.iter_mut().filter(|dropped| dropped.part == Part::Constraint) {
            let is_foreign = |key: &Key| key.reference.is_some() && same(index_name(key), &dropped.name);
            if old.edits.keys.iter().any(is_foreign) {
                dropped.part = Part::ForeignKey;
            } else if old.has_index(&dropped.name) {
                dropped.part = Part::Index;
            }
        }
        let mut has = |name: &SmolStr, is_optional: bool| {
            let has = old.has_index(name);
            if !has && !is_optional {
                self.note(format!("the target has no index {name:?}, so there is nothing to do to it"));
            }
            has
        };
        edits.drops.retain(|dropped| dropped.part != Part::Index || has(&dropped.name, dropped.optional));
        edits.renamed_keys.retain(|renamed| has(&renamed.old, renamed.optional));
        edits.details.visibility.retain(|(name, _)| has(name, false));
    }

    fn as_tidb_takes_it(&mut self, key: &mut Key, draft: &Draft) {
        // TiDB parses DESC and ignores it.
        key.descending.clear();
        if index_name(key).is_empty() && matches!(key.parts.first(), Some(IndexPart::Expression(_))) {
            key.name = Some(free_index_name("expression_index", draft));
        }
        if key.partial && key.kind == IndexKind::Unique {
            self.note(format!("the index {:?} is not unique, since the target has no partial ones", index_name(key)));
            key.kind = IndexKind::Plain;
        }
    }

    /// Why the target gets no such index.
    pub(super) fn lacking_for(&self, key: &Key) -> Option<&'static str> {
        let mut expressions = key.parts.iter().filter_map(|part| match part {
            IndexPart::Expression(text) => Some(text),
            IndexPart::Column { .. } => None,
        });
        match key.kind {
            IndexKind::Vector => Some("each server has vector indexes of its own kind"),
            IndexKind::Fulltext if self.context.is_tidb() => Some("TiDB has no full-text index like the target's"),
            _ if self.to_mariadb() => expressions.next().map(|_| "MariaDB has no indexes on expressions"),
            _ => expressions.any(|text| self.is_beyond_target(text)).then_some("the target lacks one of its functions"),
        }
    }

    /// A VARCHAR that became a TEXT to fit the target's row needs a length in an index.
    fn length_at_source(&self, column: &str, draft: &Draft) -> Option<u32> {
        draft.column(column)?.spec.data_type.capacity()?;
        self.source.column(column).filter(|listed| listed.type_name.starts_with("VAR"))?.length
    }

    /// TiDB ignores checks by default. Where it does enforce them, TiCDC does not report when one is dropped.
    pub(super) fn adapt_checks(&mut self, Draft { edits, old, .. }: &mut Draft) {
        let details = &mut edits.details;
        let dropped =
            edits.drops.extract_if(.., |dropped| dropped.part == Part::Constraint).map(|dropped| dropped.name);
        let unenforced = details.enforcement.drain(..).filter(|(_, is_enforced)| !is_enforced).map(|(name, _)| name);
        details.dropped_checks.extend(dropped.chain(unenforced));
        let is_called = |check: &Check, name: &str| check.name.as_ref().is_some_and(|own| same(own, name));
        details.dropped_checks.retain(|name| old.edits.details.checks.iter().any(|check| is_called(check, name)));

        let count = details.checks.len();
        details
            .checks
            .retain(|check| !self.context.is_tidb() && check.enforced && !self.is_beyond_target(&check.condition));
        details.checks.iter_mut().for_each(|check| check.condition = self.expression(&check.condition));
        if details.checks.len() < count {
            self.note("a CHECK is left out, so that the target takes every row that the source took".into());
        }
    }
}

/// The stem, or the stem with the first number that no index of the table has.
fn free_index_name(stem: &str, draft: &Draft) -> SmolStr {
    let numbered = (2..).map(|number| format_smolstr!("{stem}_{number}"));
    let is_free = |name: &SmolStr| !draft.indexes().any(|key| same(index_name(key), name));
    [stem.into()].into_iter().chain(numbered).find(is_free).unwrap_or_default()
}
