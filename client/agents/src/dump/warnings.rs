//! What a dump that reads well may still have wrong.

use ddlgate_client::Dialect;
use ddlgate_sql::shown::doubtful_columns;

use super::Definition;

pub(super) fn about(definitions: &[Definition], dialect: Dialect, version: &str, was_utf16: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    if !version.is_empty() && version.contains("MariaDB") != (dialect == Dialect::Mariadb) {
        let dialect = dialect.as_str_name();
        warnings.push(format!("the dump is of a server with the version {version:?}, and the feed has {dialect}"));
    }
    if let Some(Definition { name, .. }) = definitions.iter().find(|one| was_utf16 && !one.statement.sql.is_ascii()) {
        warnings.push(format!(
            "PowerShell's \">\" writes UTF-16 and can garble what is not ASCII, as in {}.{}; --result-file avoids that",
            name.database, name.name
        ));
    }
    for Definition { name, statement, .. } in definitions {
        warnings.extend(doubtful_columns(&statement.sql).iter().map(|column| {
            format!(
                "a label of {}.{}.{} has a \"?\", which a server also prints for a 4-byte character such as an emoji",
                name.database, name.name, column.name
            )
        }));
    }
    warnings
}
