//! What a new session on a server has, as far as that decides what a DDL does there.

use ddlgate_client::proto::AgentServer;
use ddlgate_mysql::Session;

use crate::error::Result;

/// Says in a statement's variables that a name which the catalog lacks is free on the source too.
pub(crate) const CATALOG_IS_COMPLETE: &str = "catalog_is_complete";

/// It has no address.
pub(crate) async fn read(session: &mut Session) -> Result<AgentServer> {
    const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('sql_mode', 'collation_server', \
        'explicit_defaults_for_timestamp', 'default_storage_engine', 'old_mode', 'character_set_collations', \
        'default_collation_for_utf8mb4', 'foreign_key_checks')";
    let variables = session.rows::<(String, String)>(VARIABLES).await?.into_iter().collect();
    Ok(AgentServer { version: session.one("SELECT VERSION()").await?, variables, ..AgentServer::default() })
}
