//! The password for a database, for every verb that connects to one.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use ddlgate_agents::verify::AllowedHosts;
use ddlgate_mysql::Database;

use crate::Result;

/// Not a flag, because other users can read a process's arguments.
const PASSWORD_VARIABLE: &str = "DDLGATE_PASSWORD";

// A verb flattens this into its flags. It takes the URL as a plain string, since clap would print a value that it
// cannot parse, password and all.
#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct Login {
    /// A file whose first line is the password, for a URL that has none [default: the variable DDLGATE_PASSWORD]
    #[arg(long, global = true, display_order = 100, env = "DDLGATE_PASSWORD_FILE", value_name = "FILE")]
    pub password_file: Option<PathBuf>,
}

impl Login {
    pub fn database(&self, url: &str) -> Result<Database> {
        Ok(Database::new(url, self.password()?)?)
    }

    /// The file is read anew each time.
    pub fn password(&self) -> Result<Option<String>> {
        match &self.password_file {
            Some(file) => password_in(file).map(Some),
            None => password_from_environment(),
        }
    }

    /// This one, or the other if this one names no file.
    pub fn or(self, other: &Self) -> Self {
        Self { password_file: self.password_file.or_else(|| other.password_file.clone()) }
    }

    /// The first and the others.
    pub fn databases(&self, values: &[String]) -> Result<(Database, Vec<Database>)> {
        let all = values.iter().flat_map(|value| urls_in(value)).map(|url| self.database(url));
        let mut all = all.collect::<Result<Vec<_>>>()?.into_iter();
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
    pub fn reach(&self, login: &Database) -> AllowedHosts {
        AllowedHosts { login: login.clone(), allowed_hosts: self.allow_host.clone() }
    }
}

/// A comma or a space parts two URLs only before a scheme, since a password may have one.
pub fn urls_in(value: &str) -> Vec<&str> {
    let is_between = |letter: char| letter == ',' || letter.is_whitespace();
    let begins_url = |text: &str| ["mysql://", "mariadb://"].iter().any(|scheme| text.starts_with(scheme));
    let (mut all, mut rest) = (Vec::new(), value.trim());
    while let Some((end, _)) =
        rest.match_indices(is_between).find(|(at, _)| begins_url(rest[*at..].trim_start_matches(is_between)))
    {
        all.push(&rest[..end]);
        rest = rest[end..].trim_start_matches(is_between);
    }
    all.push(rest);
    all
}

fn password_from_environment() -> Result<Option<String>> {
    let not_text = |_| format!("{PASSWORD_VARIABLE} is not UTF-8; set it again");
    let value = env::var_os(PASSWORD_VARIABLE).filter(|value| !value.is_empty());
    Ok(value.map(|value| value.into_string().map_err(not_text)).transpose()?)
}

pub fn password_in(file: &Path) -> Result<String> {
    let text = fs::read_to_string(file)
        .map_err(|error| format!("cannot read the password file {file:?}: {error}; give a readable file in UTF-8"))?;
    // Editors on Windows put a byte-order mark first.
    match text.trim_start_matches('\u{feff}').lines().next() {
        Some(line) if !line.is_empty() => Ok(line.into()),
        _ => Err(format!("the first line of the password file {file:?} is empty; put the password there").into()),
    }
}
