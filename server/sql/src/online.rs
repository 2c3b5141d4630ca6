//! The tables that gh-ost and pt-online-schema-change make beside the one that they alter.

/// The name of the table that a tool alters, if this is the name of its ghost table, its changelog or the old table.
///
/// gh-ost makes `_T_gho`, `_T_ghc` and `_T_del`, the last perhaps with the time before `_del`.
/// pt-online-schema-change makes `_T_new` and `_T_old`, with further underscores in front if those names are taken.
pub fn altered_online(name: &str) -> Option<&str> {
    let (stem, suffix) = name.strip_prefix('_')?.rsplit_once('_')?;
    let is_time = |text: &str| text.len() == 14 && text.bytes().all(|byte| byte.is_ascii_digit());
    let altered = match suffix {
        "del" => stem.rsplit_once('_').filter(|(_, time)| is_time(time)).map_or(stem, |(stem, _)| stem),
        "gho" | "ghc" | "ghk" => stem,
        "new" | "old" => stem.trim_start_matches('_'),
        _ => return None,
    };
    Some(altered).filter(|name| !name.is_empty())
}

#[test]
fn the_tables_of_both_tools_are_known_by_their_names() {
    for name in ["_t_1_gho", "_t_1_ghc", "_t_1_del", "_t_1_20270102030405_del", "_t_1_new", "__t_1_old"] {
        assert_eq!(altered_online(name), Some("t_1"), "{name}");
    }
    for name in ["t_1_new", "_t_1", "__new", "_gho"] {
        assert_eq!(altered_online(name), None, "{name}");
    }
}
