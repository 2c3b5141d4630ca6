//! Tells an outage, which the agents wait out, from a refusal, which needs a person.

use std::{io, ops::RangeInclusive};

use mysql_async::{DriverError, IoError, ServerError};
use rustls::AlertDescription;

use super::{Error, ErrorKind, Refusal, code};

/// The errors of a server that is busy, going down or not yet up, or that has ended this session.
const PASSING: &[RangeInclusive<u16>] = &[
    1037..=1037, // Out of memory.
    1040..=1043, // Too many connections, out of resources, a failed look-up of the client, a bad handshake.
    1047..=1047, // A Galera node that is not ready.
    1053..=1053, // Shutting down.
    1077..=1081, // The stages of a shutdown.
    1129..=1129, // The client's host is blocked after too many broken connections, as an outage leaves them.
    1135..=1135, // No new thread.
    1152..=1161, // The network.
    1184..=1184, // A new connection was aborted.
    1203..=1203, // Too many connections of this user.
    1226..=1226, // A limit of this user, such as connections an hour.
    code::QUERY_INTERRUPTED..=code::QUERY_INTERRUPTED,
    code::CONNECTION_KILLED..=code::CONNECTION_KILLED,
    3032..=3032, // offline_mode.
    3168..=3169, // The server is not available, or the session was killed.
];

/// The refusals that only a change to the user's account or grants ends.
const DENIALS: &[u16] = &[
    1044, // No access to a database.
    code::ACCESS_DENIED,
    code::HOST_NOT_ALLOWED,
    1142, // No access to a table.
    1143, // No access to a column.
    code::PRIVILEGE_NEEDED,
    1251, // The client's way to log in is not supported.
    1524, // The account's plugin is not loaded.
    code::ACCESS_DENIED_NO_PASSWORD,
    1820, // The password must be changed.
    1862, // The password has expired.
    3118, // MySQL: the account is locked.
    code::TLS_NEEDED,
    3955, // MySQL: the account is blocked after failed logins.
    4150, // MariaDB: the same.
    4151, // MariaDB: the account is locked.
];

/// The refusals that only a change of settings or software ends.
const LACKS: &[u16] = &[
    1049, // No such database.
    code::NO_SUCH_COLUMN,
    1064, // The server does not understand a statement.
    1109, // No such table in information_schema.
    1193, // No such variable.
    1235, // Not supported.
];

/// A refusal that is not known to last may be a full disk or the like.
pub(super) fn kind_of_refusal(code: u16) -> ErrorKind {
    match code {
        code::BINLOG_UNAVAILABLE => ErrorKind::BrokenLog,
        _ if DENIALS.contains(&code) => ErrorKind::Access,
        _ if LACKS.contains(&code) => ErrorKind::UnfitServer,
        _ => ErrorKind::PassingRefusal,
    }
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(refusal) => from_server(refusal),
            mysql_async::Error::Io(IoError::Io(error)) => from_io(&error),
            mysql_async::Error::Driver(broken @ (DriverError::ConnectionClosed | DriverError::PacketOutOfOrder)) => {
                Self::Disconnected(broken.to_string())
            }
            // The driver's own text holds the whole packet.
            mysql_async::Error::Driver(DriverError::UnexpectedPacket { .. }) => {
                Self::Disconnected("an unexpected packet".into())
            }
            other => {
                Self::NotUnderstood(format!("cannot understand the server: {other}; check that it is MySQL or MariaDB"))
            }
        }
    }
}

fn from_server(refusal: ServerError) -> Error {
    let advice = match refusal.code {
        code::ACCESS_DENIED | code::ACCESS_DENIED_NO_PASSWORD => {
            "check the user, the password, whether the server wants TLS (?ssl-mode=REQUIRED) or a client's certificate, \
             and the privileges that docs/agents.md lists"
        }
        code::HOST_NOT_ALLOWED => "create the agent's user for this host",
        code::TLS_NEEDED => "take ssl-mode=DISABLED out of the URL, and see that no proxy before the server lacks TLS",
        code::PRIVILEGE_NEEDED => "grant it to the agent's user",
        code::BINLOG_UNAVAILABLE => {
            "check that this is the feed's source; if its log was purged or reset, and no other server has it, start a \
             new feed"
        }
        other if code::is_from_a_proxy(other) || PASSING.iter().any(|codes| codes.contains(&other)) => {
            return Error::Disconnected(refusal.to_string());
        }
        _ => "see the server's error log",
    };
    Error::Refused(Refusal {
        code: refusal.code,
        message: ddlgate_sql::mask_passwords(&refusal.message).into(),
        advice,
    })
}

/// TLS ends an agent only where the two sides have understood each other and disagree. A hang-up or noise in the
/// handshake is what a proxy gives in an outage.
fn from_io(error: &io::Error) -> Error {
    use AlertDescription::*;
    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        None => return Error::Disconnected(error.to_string()),
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented) => {
            "check the server's certificate, and the URL's host and ssl-ca. For one that names no host, as those that \
             servers generate, use ssl-mode=VERIFY_CA"
        }
        Some(rustls::Error::AlertReceived(
            BadCertificate
            | UnsupportedCertificate
            | CertificateRevoked
            | CertificateExpired
            | CertificateUnknown
            | UnknownCA
            | CertificateRequired
            | AccessDenied
            | DecryptError,
        )) => "check the URL's ssl-cert and ssl-key, and that the server trusts their authority",
        Some(
            rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(HandshakeFailure | ProtocolVersion | InsufficientSecurity),
        ) => "let the server offer TLS 1.3, or 1.2 with ECDHE and AES-GCM, or add ssl-mode=DISABLED to the URL",
        Some(_) => {
            let cure = "if the server's TLS is too old, add ssl-mode=DISABLED to the URL";
            return Error::Disconnected(format!("TLS broke off: {error}; {cure}"));
        }
    };
    Error::Tls(format!("{error}; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_is_full_or_offline_is_waited_for_and_one_that_forbids_is_not() {
        let is_waited_for = |code| {
            let refusal = ServerError { code, message: String::new(), state: "HY000".into() };
            matches!(mysql_async::Error::Server(refusal).into(), Error::Disconnected(_))
        };
        for code in [1040, 1041, 1047, 1053, 1129, 1135, 1159, 1203, 1226, 1927, 2003, 2013, 3032, 3168, 3169, 9001] {
            assert!(is_waited_for(code), "{code}");
        }
        for code in [1045, 1130, 1227, 1236, 9006] {
            assert!(!is_waited_for(code), "{code}");
        }
    }
}
