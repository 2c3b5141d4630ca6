//! The password for a database, for every verb that connects to one.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use ddlgate_agents::verify::Reach;
use ddlgate_mysql::Database;

use crate::Result;

/// Not a flag, because other users can read a process's arguments.
const PASSWORD_VARIABLE: &str = "DDLGATE_PASSWORD";

// A verb flattens this into its flags. It takes the URL as a plain string, since clap would print a value that it
// cannot parse, password and all.
#[derive(clap::Args)]
pub struct Login {
    /// A file whose first line is the password, for a URL that has none [default: the variable DDLGATE_PASSWORD]
    #[arg(long, global = true, display_order = 100, env = "DDLGATE_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl Login {
    pub fn database(&self, url: &str) -> Result<Database> {
        let password = match &self.password_file {
            Some(file) => Some(password_in(file)?),
            None => password_from_environment()?,
        };
        Ok(Database::new(url, password)?)
    }

    /// The first and the others. A comma or a space parts two URLs only before a scheme, since a password may have one.
    pub fn databases(&self, values: &[String]) -> Result<(Database, Vec<Database>)> {
        let is_between = |letter: char| letter == ',' || letter.is_whitespace();
        let mut all = Vec::new();
        for mut rest in values.iter().map(|value| value.trim()) {
            let begins_url = |text: &str| ["mysql://", "mariadb://"].iter().any(|scheme| text.starts_with(scheme));
            while let Some((end, _)) =
                rest.match_indices(is_between).find(|(at, _)| begins_url(rest[*at..].trim_start_matches(is_between)))
            {
                all.push(self.database(&rest[..end])?);
                rest = rest[end..].trim_start_matches(is_between);
            }
            all.push(self.database(rest)?);
        }
        let mut all = all.into_iter();
        Ok((all.next().ok_or("give a --source")?, all.collect()))
    }
}

// A verb flattens this into its flags if it connects to servers whose addresses the agents report.
#[derive(clap::Args)]
pub struct Hosts {
    /// A host besides that of --server to which its login may be sent, as an agent's URL spells it. Can be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow_host: Vec<String>,
}

impl Hosts {
    pub fn reach(&self, login: &Database) -> Reach {
        Reach { login: login.clone(), allowed_hosts: self.allow_host.clone() }
    }
}

fn password_from_environment() -> Result<Option<String>> {
    let not_text = |_| format!("{PASSWORD_VARIABLE} is not UTF-8; set it again");
    let value = env::var_os(PASSWORD_VARIABLE).filter(|value| !value.is_empty());
    Ok(value.map(|value| value.into_string().map_err(not_text)).transpose()?)
}

fn password_in(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file)
        .map_err(|error| format!("cannot read the password file {file:?}: {error}; give a readable file in UTF-8"))?;
    // Editors on Windows put a byte-order mark first.
    match text.trim_start_matches('\u{feff}').lines().next() {
        Some(line) if !line.is_empty() => Ok(line.into()),
        _ => Err(format!("the first line of the password file {file:?} is empty; put the password there").into()),
    }
}
