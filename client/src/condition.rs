//! What an agent tells people about itself.

use std::time::Duration;

use ddlgate_proto::v1::{self as proto, ConditionKind};

use crate::{Client, ConsumerName, Result, Table, connection::call};

/// Names a producer or a consumer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct AgentName {
    /// Its feed.
    pub feed: String,
    /// Empty for a producer.
    pub tier: String,
    /// Empty: the only one.
    pub agent: String,
}

impl AgentName {
    /// Names a producer. An empty name means the feed's only one. A consumer's comes from its [`ConsumerName`].
    pub fn producer(feed: impl Into<String>, producer: impl Into<String>) -> Self {
        Self { feed: feed.into(), tier: String::new(), agent: producer.into() }
    }
}

impl From<ConsumerName> for AgentName {
    fn from(ConsumerName { feed, tier, consumer }: ConsumerName) -> Self {
        Self { feed, tier, agent: consumer }
    }
}

/// Something that keeps an agent from its work, or that explains its lag. Every role may read it, so it must hold no
/// secrets and no data of rows.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// What sort of condition it is. Metrics and alerts go by this.
    pub kind: ConditionKind,
    /// Tells conditions of one kind apart, as a table's name does.
    pub subject: String,
    /// What is the matter, in whole sentences.
    pub cause: String,
    /// What a person can do about it, or empty if there is nothing to do.
    pub cure: String,
    /// At this age it is no longer expected to pass by itself. `None`: never.
    pub needs_person_after: Option<Duration>,
    /// The number of the database's error, or 0.
    pub error_code: u32,
    /// How long it has lasted.
    pub age: Duration,
    /// For [`ConditionKind::Delay`].
    pub delay: Option<Duration>,
    /// For [`ConditionKind::SchemaDrift`], the tables that differ. Empty: any may.
    pub tables: Vec<Table>,
}

impl Condition {
    /// One that needs no person. The cause and the cure are whole sentences.
    pub fn new(kind: ConditionKind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        let (subject, needs_person_after, error_code, age, delay, tables) = Default::default();
        Self {
            kind,
            subject,
            cause: cause.into(),
            cure: cure.into(),
            needs_person_after,
            error_code,
            age,
            delay,
            tables,
        }
    }

    /// Sets its subject.
    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    /// Sets the tables that have drifted.
    pub fn with_tables(self, tables: impl IntoIterator<Item = Table>) -> Self {
        Self { tables: tables.into_iter().collect(), ..self }
    }

    /// Says that it will not pass by itself.
    pub fn needing_person(self) -> Self {
        self.needing_person_after(Duration::ZERO)
    }

    /// Says that it is no longer expected to pass by itself once it has lasted this long.
    pub fn needing_person_after(self, age: Duration) -> Self {
        Self { needs_person_after: Some(age), ..self }
    }

    /// Sets the number of the database's error.
    pub fn with_error(self, code: impl Into<u32>) -> Self {
        Self { error_code: code.into(), ..self }
    }

    fn to_wire(&self) -> proto::Condition {
        proto::Condition {
            kind: self.kind.into(),
            subject: self.subject.clone(),
            cause: self.cause.clone(),
            cure: self.cure.clone(),
            needs_person: self.needs_person_after.is_some_and(|after| self.age >= after),
            error_code: self.error_code,
            age: self.age.try_into().ok(),
            delay: self.delay.and_then(|delay| delay.try_into().ok()),
            tables: self.tables.iter().map(Table::to_wire).collect(),
        }
    }
}

/// All that an agent has to say at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConditionReport {
    /// Its conditions. With none, the agent is well.
    pub conditions: Vec<Condition>,
    /// For a producer that reads a MySQL server: that server's `@@server_uuid`.
    pub source_uuid: String,
    /// The database server that the agent works with. `None`: as last reported.
    pub server: Option<proto::AgentServer>,
}

impl FromIterator<Condition> for ConditionReport {
    fn from_iter<All: IntoIterator<Item = Condition>>(conditions: All) -> Self {
        Self { conditions: conditions.into_iter().collect(), ..Self::default() }
    }
}

impl Client {
    /// Replaces all that the agent has reported. Repeat it every few seconds, even with no condition, since a report
    /// lapses after 20 s.
    pub async fn report_conditions(&self, name: &AgentName, report: &ConditionReport) -> Result<()> {
        let AgentName { feed, tier, agent } = name.clone();
        let (conditions, source_uuid) =
            (report.conditions.iter().map(Condition::to_wire).collect(), report.source_uuid.clone());
        let server = report.server.clone();
        let request = proto::ReportConditionsRequest { feed, tier, agent, conditions, source_uuid, server };
        call!(self.connection, condition.report_conditions, request).await.map(drop)
    }

    /// What the agents report, and what the coordinator sees by itself. With a tier, other tiers' are left out.
    pub async fn conditions(&self, feed: &str, tier: Option<&str>) -> Result<proto::ListConditionsResponse> {
        let request = proto::ListConditionsRequest { feed: feed.into(), tier: tier.unwrap_or_default().into() };
        call!(self.connection, condition.list_conditions, request).await
    }
}
