//! The step from format 1 to format 2.
//!
//! Format 2 adds kinds of record and variants, such as gaps, that format 1 cannot decode. The records of format 1 keep
//! their bytes and their meaning, so the entries of a cluster's log stay valid too. The step only adds the subjects of
//! audit entries, which format 1 has only as words of their summaries.

use std::collections::BTreeMap;

use crate::Records;

/// The kinds of record. A key is the feed's name, the kind, and the record's id.
const TIER: u8 = 3;
const AUDIT_ENTRY: u8 = 23;
const AUDIT_SUBJECT: u8 = 28;

/// The time in seconds and nanoseconds, the operator, the action and the summary. The reason follows.
type AuditEntry<'a> = (i64, i32, &'a str, &'a str, &'a str);

/// A feed's tiers, by their names as a summary quotes them.
type Tiers<'a> = BTreeMap<String, &'a str>;

/// A record that cannot be decoded is left for the core, which names the damage.
pub(crate) fn upgrade(records: &Records) -> Result<Records, String> {
    let (mut upgraded, mut tiers) = (records.clone(), BTreeMap::<&str, Tiers>::new());
    // The keys are sorted, so a feed's tiers come before its audit log.
    for (key, value) in records {
        let Ok(((feed, kind), id)) = postcard::take_from_bytes::<(&str, u8)>(key) else { continue };
        if kind == TIER {
            let tier = postcard::from_bytes::<&str>(id).map(|tier| (format!("{tier:?}"), tier));
            tiers.entry(feed).or_default().extend(tier);
        } else if kind == AUDIT_ENTRY
            && let (Ok((.., action, summary)), Some(tiers)) =
                (postcard::from_bytes::<AuditEntry>(value), tiers.get(feed))
            && let Some((tier, position, ordinal)) = subject_of(action, summary, tiers)
        {
            // A position is stored without its leading zeros.
            let position = &position.to_be_bytes()[position.leading_zeros() as usize / 8..];
            let subject = postcard::to_stdvec(&(tier, position, ordinal)).map_err(|error| error.to_string())?;
            upgraded.insert([&key[..key.len() - id.len() - 1], &[AUDIT_SUBJECT], id].concat(), subject);
        }
    }
    Ok(upgraded)
}

/// Returns the tier, position and ordinal. An entry of a tier that has been deleted since gets none.
fn subject_of<'a>(action: &str, summary: &str, tiers: &Tiers<'a>) -> Option<(&'a str, u64, u32)> {
    let leading_tier =
        |text: &str| text.match_indices('"').find_map(|(quote, _)| Some((*tiers.get(&text[..=quote])?, quote + 1)));
    let (tier, rest) = match action {
        "SkipDdl" | "ApproveDdl" | "RevertDdl" => {
            let text = summary.strip_prefix("Tier ")?;
            leading_tier(text).map(|(tier, end)| (tier, &text[end..]))?
        }
        "ReplaceDdl" => (summary.split("), tier ").skip(1).find_map(leading_tier)?.0, summary),
        _ => return None,
    };
    let (position, rest) = rest.split_once("the DDL at ")?.1.split_once(" (")?;
    let ordinal = rest.strip_prefix("ordinal ").map_or(Some(0), |rest| rest.split_once(')')?.0.parse().ok());
    Some((tier, position.parse().ok()?, ordinal?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summaries_of_format_1_give_their_tier_and_ddl() {
        let odd = "the DDL at 1 (\"é\"";
        let tiers = Tiers::from_iter(["lake", odd].map(|tier| (format!("{tier:?}"), tier)));
        let of_odd = format!("Tier {odd:?} skips the DDL at 20 (TRUNCATE a).");
        for (action, summary, expected) in [
            ("SkipDdl", r#"Tier "lake" skips the DDL at 20 (TRUNCATE a) when its turn comes."#, Some(("lake", 20, 0))),
            ("SkipDdl", r#"Tier "lake" skips the DDL at 20 (ordinal 1) (TRUNCATE b)."#, Some(("lake", 20, 1))),
            ("SkipDdl", &of_odd, Some((odd, 20, 0))),
            ("SkipDdl", r#"Tier "gone" skips the DDL at 20 (TRUNCATE a)."#, None),
            ("RevertDdl", r#"Tier "lake" treats the DDL at 7 (TRUNCATE a) as if nobody had"#, Some(("lake", 7, 0))),
            ("ReplaceDdl", r#"In the place of the DDL at 7 (DO 2), tier "lake" runs: DO 1."#, Some(("lake", 7, 0))),
            ("DismissKey", r#"Tier "lake" no longer waits for the start of the ALTER at 5."#, None),
        ] {
            assert_eq!(subject_of(action, summary, &tiers), expected, "{summary}");
        }
    }
}
