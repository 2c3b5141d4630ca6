//! The session in which a copy's statement runs. No default of the target's own may count.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Mirror;
use crate::Dialect;
use crate::schema::{quote, time_zone};
use crate::write::Writer;
use crate::write::time_zone::zone_name;

/// The source has checked its rows and its definition.
const LENIENT: [(&str, &str); 9] = [
    ("default_storage_engine", "InnoDB"),
    ("enforce_storage_engine", "NULL"),
    ("innodb_strict_mode", "OFF"),
    ("sql_require_primary_key", "OFF"),
    ("sql_generate_invisible_primary_key", "OFF"),
    ("restrict_fk_on_non_standard_key", "OFF"),
    ("check_constraint_checks", "OFF"),
    ("alter_algorithm", "'DEFAULT'"),
    ("lock_wait_timeout", "31536000"),
];

/// These bear on what an expression or a conversion gives, and every server has them.
#[rustfmt::skip]
const SHARED_MODES: &[&str] = &[
    "STRICT_TRANS_TABLES", "STRICT_ALL_TABLES", "PIPES_AS_CONCAT", "HIGH_NOT_PRECEDENCE", "NO_UNSIGNED_SUBTRACTION",
    "IGNORE_SPACE", "NO_AUTO_VALUE_ON_ZERO", "PAD_CHAR_TO_FULL_LENGTH",
];

#[rustfmt::skip]
const GONE_FROM_MYSQL_8: &[&str] = &[
    "NO_AUTO_CREATE_USER", "NO_FIELD_OPTIONS", "NO_KEY_OPTIONS", "NO_TABLE_OPTIONS", "DB2", "MAXDB", "MSSQL", "MYSQL323",
    "MYSQL40", "ORACLE", "POSTGRESQL",
];

impl Writer<'_> {
    /// For the source's own tokens.
    pub(super) fn set_sources_session(&mut self, mirror: &Mirror) {
        self.set_shared_session(mirror, self.context.implicit_timestamps);
        let variable = |name| self.context.variable(name).map(|value| (name, quote(value)));
        let mut settings = vec![("character_set_collations", "''".into())];
        let logged = ["character_set_collations", "default_collation_for_utf8mb4", "collation_connection"];
        settings.extend(logged.into_iter().filter_map(variable));
        if self.context.is_mariadb() {
            // It says what `utf8` means, and an empty one counts.
            let implied = if self.context.utf8 == "utf8mb3" { "UTF8_IS_UTF8MB3" } else { "" };
            settings.push(("old_mode", quote(self.context.variable("old_mode").unwrap_or(implied))));
        }
        // The text is in UTF-8 by now. These two take it as it is, and make the same of it as the source did.
        let client = variable("character_set_client");
        settings.extend(client.filter(|(_, charset)| ["'utf8mb3'", "'binary'"].contains(&charset.as_str())));
        self.plan.settings.extend(settings);
        let lacks = |mode: &str| self.target_since(Dialect::MySql, 80_000) && GONE_FROM_MYSQL_8.contains(&mode);
        let modes: Vec<_> = self.source.session.sql_mode.split(',').filter(|mode| !lacks(mode)).collect();
        self.plan.sql_mode = Some(modes.join(","));
    }

    /// For a statement in the writer's own words, which spells out every default.
    pub(super) fn set_own_session(&mut self, mirror: &Mirror) {
        self.set_shared_session(mirror, false);
        let own = ["TIME_ROUND_FRACTIONAL", "TIME_TRUNCATE_FRACTIONAL"].iter().filter(|_| self.is_kin());
        let modes = SHARED_MODES.iter().chain(own).copied().filter(|mode| self.source.session.has_mode(mode));
        self.plan.sql_mode = Some(Vec::from_iter(modes.chain(["ALLOW_INVALID_DATES"])).join(","));
    }

    fn set_shared_session(&mut self, mirror: &Mirror, implicit_timestamps: bool) {
        let explicit = ("explicit_defaults_for_timestamp", if implicit_timestamps { "OFF" } else { "ON" });
        self.plan.settings.extend(LENIENT.into_iter().chain([explicit]).map(|(name, value)| (name, value.into())));
        self.plan.time_zone = Some(match mirror.zone().to_fixed_offset() {
            Ok(offset) if !mirror.knows_time_zone || mirror.time_zone.is_empty() => {
                zone_name((offset.seconds() / 60).into())
            }
            _ => mirror.time_zone.into(),
        });
    }
}

impl Mirror<'_> {
    /// The zone of the plan's session.
    pub(super) fn zone(&self) -> TimeZone {
        let zone = time_zone(self.time_zone).unwrap_or(TimeZone::UTC);
        let time = self.time.and_then(|(seconds, _)| Timestamp::from_second(seconds).ok()).unwrap_or_default();
        if self.knows_time_zone { zone } else { TimeZone::fixed(zone.to_offset(time)) }
    }
}
