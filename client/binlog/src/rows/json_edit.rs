//! What MySQL logs in the place of a JSON value with `binlog_row_value_options=PARTIAL_JSON`.

use ddlgate_change::{Document, Edit, Operation};

use super::{Result, json, json::DEEPEST, table_map::packed_bytes};
use crate::{Unreadable, Unreadable::Malformed, event::Bytes};

const MISFIT: Unreadable = Unreadable::Misplaced("a partial update does not fit the JSON value before it");

enum Step {
    Key(String),
    FromFirst(usize),
    FromLast(usize),
}

pub(super) fn decode_all(mut bytes: Bytes) -> Result<Vec<Edit>> {
    let mut edits = Vec::new();
    while let Ok(code) = bytes.u8() {
        let path = String::from_utf8_lossy(packed_bytes(&mut bytes)?).into_owned();
        let operation = match code {
            0 => Operation::Replace(json::decode(packed_bytes(&mut bytes)?)?),
            1 => Operation::Insert(json::decode(packed_bytes(&mut bytes)?)?),
            2 => Operation::Remove,
            _ => return Err(Malformed),
        };
        edits.push(Edit { path, operation });
    }
    Ok(edits)
}

pub(super) fn apply(edit: Edit, mut document: &mut Document) -> Result<()> {
    let mut steps = steps(&edit.path).filter(|steps| steps.len() <= DEEPEST).ok_or(Malformed)?;
    let Some(last) = steps.pop() else {
        let Operation::Replace(whole) = edit.operation else { return Err(MISFIT) };
        *document = whole;
        return Ok(());
    };
    for step in &steps {
        document = member(document, step).ok_or(MISFIT)?;
    }
    match (edit.operation, find(document, &last).ok_or(MISFIT)?, document, last) {
        (Operation::Replace(new), _, parent, step) | (Operation::Insert(new), Ok(_), parent, step @ Step::Key(_)) => {
            *member(parent, &step).ok_or(MISFIT)? = new;
        }
        (Operation::Insert(new), Err(gap), Document::Object(members), Step::Key(key)) => {
            members.insert(gap, (key, new));
        }
        (Operation::Insert(new), Ok(index) | Err(index), Document::Array(items), _) => items.insert(index, new),
        (Operation::Remove, Ok(index), Document::Object(members), _) => drop(members.remove(index)),
        (Operation::Remove, Ok(index), Document::Array(items), _) => drop(items.remove(index)),
        _ => return Err(MISFIT),
    }
    Ok(())
}

/// The index of the member, or else where it would go. `None` if the document cannot have such members.
fn find(document: &Document, step: &Step) -> Option<std::result::Result<usize, usize>> {
    Some(match (document, step) {
        (Document::Object(members), Step::Key(key)) => {
            members.binary_search_by_key(&(key.len(), key), |(other, _)| (other.len(), other))
        }
        (Document::Array(items), &Step::FromFirst(index)) if index < items.len() => Ok(index),
        (Document::Array(items), Step::FromFirst(_)) => Err(items.len()),
        (Document::Array(items), &Step::FromLast(back)) => items.len().checked_sub(back.saturating_add(1)).ok_or(0),
        _ => return None,
    })
}

fn member<'a>(document: &'a mut Document, step: &Step) -> Option<&'a mut Document> {
    match (find(document, step)?.ok()?, document) {
        (index, Document::Object(members)) => Some(&mut members[index].1),
        (index, Document::Array(items)) => Some(&mut items[index]),
        (_, Document::Scalar(_)) => None,
    }
}

/// The server spells a path in one way, with no spaces or wildcards.
fn steps(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = if let Some(cell) = rest.strip_prefix('[') {
            let (index, rest) = cell.split_once(']')?;
            match index.strip_prefix("last") {
                Some("") => (Step::FromLast(0), rest),
                Some(back) => (Step::FromLast(back.strip_prefix('-')?.parse().ok()?), rest),
                None => (Step::FromFirst(index.parse().ok()?), rest),
            }
        } else if let Some(key) = rest.strip_prefix('.').filter(|key| key.starts_with('"')) {
            let mut strings = serde_json::Deserializer::from_str(key).into_iter();
            (Step::Key(strings.next()?.ok()?), &key[strings.byte_offset()..])
        } else {
            let key = rest.strip_prefix('.')?;
            let (key, rest) = key.split_at(key.find(['.', '[']).unwrap_or(key.len()));
            (Step::Key(key.into()), rest)
        };
        steps.push(step);
    }
    Some(steps)
}
