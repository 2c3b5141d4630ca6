//! The target's name for the collation that the source means.

use smol_str::{SmolStr, format_smolstr};

use super::{Result, Writer};
use crate::Dialect;
use crate::parser::definition::Encoding;
use crate::schema::{Collation, charset};

impl Writer<'_> {
    /// What a table or a database has, given what it would inherit.
    pub(super) fn collation(&self, written: &Encoding, inherited: &Collation) -> Collation {
        charset::resolve(written, inherited, &self.context).unwrap_or_else(|_| inherited.clone())
    }

    /// Names the collation wherever the source names a character set, since the servers have different defaults.
    pub(super) fn encoding(&self, written: &Encoding, inherited: &Collation) -> Result<Encoding> {
        if written.charset.is_none() && written.collation.is_none() {
            return Ok(written.clone());
        }
        let Collation { charset, name } = charset::resolve(written, inherited, &self.context)?;
        Ok(self.target_encoding(charset, name))
    }

    /// An empty `name` stands for the source's default.
    pub(super) fn target_encoding(&self, mut charset: SmolStr, name: SmolStr) -> Encoding {
        let name = Some(name).filter(|name| !name.is_empty()).or_else(|| self.default_collation(&charset));
        // MariaDB lacks this character set, which has all of Unicode.
        if charset == "gb18030" && self.to_mariadb() {
            charset = "utf8mb4".into();
        }
        let collation = name.filter(|_| charset != "binary").map(|name| self.target_collation(&name));
        Encoding { charset: Some(charset), collation, binary: false }
    }

    /// `None` where MySQL and MariaDB agree.
    pub(super) fn default_collation(&self, charset: &str) -> Option<SmolStr> {
        let suffix = match charset {
            "gbk" | "gb18030" => "chinese_ci",
            _ if self.context.is_tidb() => "bin",
            "utf8mb4" if self.context.since(Dialect::MySql, 80_000) => "0900_ai_ci",
            _ if !charset.starts_with("utf") && charset != "ucs2" => return None,
            // The log has the session's `character_set_collations` wherever they gave another.
            _ if self.context.variable("collation_server").is_some() => "general_ci",
            _ if self.context.since(Dialect::MariaDb, 110_500) && charset != "utf16le" => "uca1400_ai_ci",
            _ => "general_ci",
        };
        Some(format_smolstr!("{charset}_{suffix}"))
    }

    /// A collation that the target lacks becomes its nearest one, or else a binary one, which keeps all keys apart.
    pub(super) fn target_collation(&self, name: &str) -> SmolStr {
        let nearest = self.nearest_collation(name);
        let (Some(mirror), Some((charset, _))) = (self.mirror, nearest.split_once('_')) else { return nearest };
        let choices =
            [name.into(), nearest.clone(), format_smolstr!("{charset}_nopad_bin"), format_smolstr!("{charset}_bin")];
        choices.into_iter().find(|choice| mirror.collations.contains(choice.as_str())).unwrap_or(nearest)
    }

    /// As far as the target's version tells.
    fn nearest_collation(&self, name: &str) -> SmolStr {
        let Some((charset, rules)) = name.split_once('_') else { return name.into() };
        // Such as `ai_ci`, for whether accents and case count.
        let sensitivity = ["ai_ci", "as_ci", "as_cs"].into_iter().find(|suffix| rules.ends_with(suffix));
        if self.to_mariadb() {
            return match (charset, rules.strip_prefix("0900_").and(sensitivity)) {
                ("gb18030", _) => "utf8mb4_bin".into(),
                (_, Some(sensitivity)) if self.version >= 101_001 => {
                    format_smolstr!("utf8mb4_uca1400_nopad_{sensitivity}")
                }
                _ if rules.contains("0900_") => "utf8mb4_nopad_bin".into(),
                _ => name.into(),
            };
        }
        if !["uca1400", "nopad", "_w2", "mysql561", "myanmar"].iter().any(|mark| rules.contains(mark)) {
            return name.into();
        }
        let has_uca_900 = charset == "utf8mb4" && self.version >= 80_017;
        match sensitivity.filter(|suffix| rules.replace("nopad_", "") == format!("uca1400_{suffix}")) {
            Some(sensitivity) if has_uca_900 => format_smolstr!("utf8mb4_0900_{sensitivity}"),
            _ if has_uca_900 => "utf8mb4_0900_bin".into(),
            _ => format_smolstr!("{charset}_bin"),
        }
    }
}
