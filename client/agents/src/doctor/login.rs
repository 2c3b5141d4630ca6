//! How safe the connection to a server is.

use ddlgate_mysql::wire::{Channel, Login};

use super::{Findings, Level};

pub(super) fn judge(login: &Login, is_local: bool, findings: &mut Findings) {
    let exposed = "so rows and statements cross the network in the clear";
    let (level, message) = match login.channel {
        Channel::Socket => (Level::Fine, "not needed on a Unix socket".into()),
        Channel::Tls { is_verified: true } => (Level::Fine, "in use, and the certificate is verified".into()),
        Channel::Tls { .. } => (Level::Fine, "in use; to verify the certificate, add ssl-ca=FILE to the URL".into()),
        Channel::Plain { .. } if is_local => (Level::Fine, "not in use, but the server is on this machine".into()),
        Channel::Plain { tls_was_offered: true } => {
            (Level::Warning, format!("the URL turns it off, {exposed}; take out ssl-mode=DISABLED"))
        }
        Channel::Plain { .. } => (Level::Warning, format!("the server offers none, {exposed}; give it a certificate")),
    };
    findings.add("tls", level, message);

    if login.plugin == "mysql_clear_password"
        && !matches!(login.channel, Channel::Socket | Channel::Tls { is_verified: true })
    {
        let message = "mysql_clear_password gives the password to whoever answers; add ssl-ca=FILE to the URL";
        findings.add("login_plugin", Level::Warning, message);
    } else {
        findings.add("login_plugin", Level::Fine, login.plugin.trim_start_matches("client_"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_crosses_a_network_in_the_clear_is_warned_of() {
        let warnings = |channel, plugin: &str, is_local| {
            let mut findings = Findings::default();
            judge(&Login { channel, plugin: plugin.into() }, is_local, &mut findings);
            findings.amiss()
        };
        let (plain, unverified) = (Channel::Plain { tls_was_offered: false }, Channel::Tls { is_verified: false });
        assert_eq!(warnings(plain, "parsec", false), ["tls"]);
        assert_eq!(warnings(plain, "parsec", true), [""; 0]);
        assert_eq!(warnings(unverified, "parsec", false), [""; 0]);
        assert_eq!(warnings(unverified, "mysql_clear_password", false), ["login_plugin"]);
    }
}
