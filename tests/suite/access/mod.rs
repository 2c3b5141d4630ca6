//! Tokens, roles and TLS.

mod agents;
mod cluster;
mod manual;
mod roles;
mod tls;
mod tokens;

use std::{fs, path::PathBuf, time::Duration};

use ddlgate_client::{Client, Credentials, Token};
use ddlgate_tests::*;
use tempfile::TempDir;

/// An access file, and beside it a file for each token.
struct Keyring(TempDir);

impl Keyring {
    /// Each line is a token's name and the flags that make it.
    fn with(tokens: &[&str]) -> Self {
        let keyring = Self(TempDir::new().unwrap());
        tokens.iter().for_each(|words| keyring.add(words));
        keyring
    }

    fn add(&self, words: &str) {
        let mut command = program("ddlgate-server");
        let output = command.args(["token", "--access-file", &self.access_file()]).args(words.split(' ')).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        fs::write(self.token_file(words.split(' ').next().unwrap()), output.stdout).unwrap();
    }

    fn access_file(&self) -> String {
        self.0.path().join("access.toml").display().to_string()
    }

    fn token_file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn token(&self, name: &str) -> String {
        fs::read_to_string(self.token_file(name)).unwrap().trim().into()
    }

    fn edit(&self, change: impl FnOnce(String) -> String) {
        fs::write(self.access_file(), change(fs::read_to_string(self.access_file()).unwrap())).unwrap();
    }

    /// Takes out the oldest token of this name.
    fn revoke(&self, name: &str) {
        self.edit(|text| {
            let entry = text.split("\n\n").find(|entry| entry.contains(&format!("name = {name:?}"))).unwrap();
            text.replace(entry, "")
        });
    }

    fn credentials(&self, name: &str) -> Credentials {
        let mut credentials = Credentials::default();
        credentials.token = Some(Token::File(self.token_file(name)));
        credentials
    }

    fn client(&self, gate: &Gate, name: &str) -> Client {
        client(gate, &self.credentials(name))
    }
}

fn client(gate: &Gate, credentials: &Credentials) -> Client {
    Client::with_credentials([&gate.address], credentials).unwrap().with_patience(Duration::from_secs(20))
}
