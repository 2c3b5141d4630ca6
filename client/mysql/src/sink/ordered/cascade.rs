//! Repeats a cascade on the target, through all the tables that it reaches.

use std::{collections::HashMap, sync::Arc};

use ddlgate_change::{Action, Cascade, Table, Value, schema::ForeignKey};

use super::shape::Shape;
use crate::sink::{
    Result, TargetSession,
    rows::{Link, Verb},
    same,
};

/// No server cascades further.
const DEEPEST: usize = 15;
/// With many more, an optimizer gives up on the index.
const KEYS_PER_STATEMENT: usize = 256;

/// What one foreign key did for one or more rows of its parent.
pub(super) struct Cascading {
    pub child: Arc<Shape>,
    key: ForeignKey,
    /// The foreign keys by which it goes on, with their children, under the source's name for the parent.
    further: HashMap<Table, Vec<(Arc<Shape>, ForeignKey)>>,
    parent_keys: Vec<Vec<Value<'static>>>,
    action: Action<'static>,
    /// That of the first.
    pub position: u64,
}

/// The new values of some columns. `None` if the rows are deleted.
type Change<'a> = Option<Vec<(&'a str, &'a Value<'a>)>>;

impl Cascading {
    pub fn new(
        cascade: &Cascade,
        child: Arc<Shape>,
        further: HashMap<Table, Vec<(Arc<Shape>, ForeignKey)>>,
        position: u64,
    ) -> Self {
        let action = match &cascade.action {
            Action::Delete => Action::Delete,
            Action::SetNull => Action::SetNull,
            Action::Update(values) => Action::Update(owned(values)),
        };
        Self {
            child,
            key: cascade.reference.key.clone(),
            further,
            parent_keys: vec![owned(&cascade.parent_key)],
            action,
            position,
        }
    }

    /// Takes in a cascade that does the same to other rows, and says whether it could.
    pub fn join(&mut self, cascade: &Cascade) -> bool {
        let is_alike = self.child.name == cascade.reference.table
            && self.key == cascade.reference.key
            && self.action == cascade.action
            && !matches!(self.action, Action::Update(_))
            && self.further.values().map(Vec::len).sum::<usize>()
                == cascade.references.values().map(Vec::len).sum::<usize>()
            && self.parent_keys.len() < KEYS_PER_STATEMENT;
        self.parent_keys.extend(is_alike.then(|| owned(&cascade.parent_key)));
        is_alike
    }

    /// The source's names of the tables that it may change.
    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.shapes().map(|shape| &shape.name)
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.further.values().flatten().map(|(shape, _)| shape).chain([&self.child])
    }

    pub async fn apply(&self, session: &mut TargetSession) -> Result<()> {
        let columns = self.key.columns.iter().map(String::as_str);
        let change = match &self.action {
            Action::Delete => None,
            Action::SetNull => Some(columns.map(|name| (name, &Value::Null)).collect()),
            Action::Update(new) => {
                let changed = columns.zip(new).zip(&self.parent_keys[0]).filter(|((_, new), old)| new != old);
                Some(changed.map(|(value, _)| value).collect())
            }
        };
        let first = Link { child: &self.child.target, key: &self.key, parent_values: Vec::new() };
        self.follow(session, &mut vec![first], &self.child.name, change).await
    }

    /// Changes the rows at the end of a way. Their own children come first, since those are found through them.
    async fn follow<'a>(
        &'a self,
        session: &mut TargetSession,
        way: &mut Vec<Link<'a>>,
        table: &Table,
        change: Change<'a>,
    ) -> Result<()> {
        let further = self.further.get(table).filter(|_| way.len() < DEEPEST).into_iter().flatten();
        let further = Vec::from_iter(further.filter_map(|(child, key)| Some((child, key, passed_on(&change, key)?))));
        if !further.is_empty() && session.along(way, &self.parent_keys, Verb::Find).await? == 0 {
            return Ok(());
        }
        for (child, key, passed_on) in further {
            let is_in_key = |(name, _): &(&str, _)| key.parent_columns.iter().any(|parent| same(parent, name));
            let parent_values = change.iter().flatten().copied().filter(is_in_key).collect();
            way.push(Link { child: &child.target, key, parent_values });
            Box::pin(self.follow(session, way, &child.name, passed_on)).await?;
            way.pop();
        }
        session.along(way, &self.parent_keys, change.as_deref().map_or(Verb::Delete, Verb::Set)).await.map(drop)
    }
}

/// What a foreign key does to its child for a change of its parent, if anything.
fn passed_on<'a>(change: &Change<'a>, key: &'a ForeignKey) -> Option<Change<'a>> {
    let (rule, values) = match change {
        None => (&key.on_delete, None),
        Some(changed) => {
            let value = |parent: &str| changed.iter().find(|(name, _)| same(name, parent)).map(|(_, value)| *value);
            let values =
                key.columns.iter().zip(&key.parent_columns).filter_map(|(own, parent)| Some((&**own, value(parent)?)));
            (&key.on_update, Some(Some(Vec::from_iter(values)).filter(|values| !values.is_empty())?))
        }
    };
    match rule.as_str() {
        "CASCADE" => Some(values),
        "SET NULL" => Some(Some(key.columns.iter().map(|name| (&**name, &Value::Null)).collect())),
        _ => None,
    }
}

fn owned(values: &[Value]) -> Vec<Value<'static>> {
    values.iter().cloned().map(Value::into_owned).collect()
}
