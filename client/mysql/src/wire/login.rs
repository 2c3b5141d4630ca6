//! Opening a connection: the server's greeting, TLS, and the request to log in.

use bytes::Bytes;
use mysql_async::{Opts, consts::CapabilityFlags};
use mysql_common::{
    collations::CollationId,
    constants::MariadbCapabilities,
    io::ParseBuf,
    packets::{AuthPlugin, HandshakePacket, HandshakeResponse, SslRequest},
};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use super::{MESSAGE_BYTES, SILENCE, Wire, plugins::Account, serialized};
use crate::{
    Error, Refusal, Result, code,
    error::within,
    tls::{Mode, Tls},
};

const PROTOCOL_VERSION: u8 = 10;
/// From the end of a greeting's version to the length of its nonce.
const TO_NONCE_LENGTH: usize = 21;

/// How a connection was made.
#[derive(Debug, Clone)]
pub struct Login {
    /// What the connection runs over.
    pub channel: Channel,
    /// The client's side of the plugin that checked the password.
    pub plugin: String,
}

/// What a connection runs over, and so who else could read it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    /// A Unix socket.
    Socket,
    /// TCP without encryption.
    Plain {
        /// The server offered TLS, and the URL declined it.
        tls_was_offered: bool,
    },
    /// TLS.
    Tls {
        /// The server's certificate was checked.
        is_verified: bool,
    },
}

/// What a client asks for, beyond what the login itself takes.
#[derive(Default)]
pub(super) struct Wishes<'a> {
    pub capabilities: CapabilityFlags,
    pub of_mariadb: MariadbCapabilities,
    pub database: Option<&'a [u8]>,
}

impl Wire {
    /// Connects and logs in.
    pub async fn connect(opts: &Opts, tls: &Tls) -> Result<Self> {
        let (wire, greeting) = Self::open(opts).await?;
        Ok(wire.log_in(&greeting, opts, tls, Wishes::default()).await?.0)
    }

    /// Returns the greeting too.
    pub(super) async fn open(opts: &Opts) -> Result<(Self, Bytes)> {
        let connect = async {
            if let Some(path) = opts.socket() {
                return Ok(Self::new(UnixStream::connect(path).await?, 0));
            }
            let stream = TcpStream::connect((host(opts), opts.tcp_port())).await?;
            stream.set_nodelay(opts.tcp_nodelay())?;
            if let Some(silence) = opts.tcp_keepalive() {
                SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(silence))?;
            }
            Ok(Self::new(stream, 0))
        };
        let mut wire = within(SILENCE, connect).await?;
        let greeting = wire.read().await.map_err(|error| match error {
            // Nothing is known of the user yet, so any other error is about the server's own state, or a proxy's.
            Error::Refused(Refusal { code, message, .. }) if code != code::HOST_NOT_ALLOWED => {
                Error::Disconnected(format!("error {code} in the place of a greeting: {}", message.escape_debug()))
            }
            other => other,
        })?;
        parse_greeting(&greeting)?;
        Ok((wire, greeting))
    }

    /// Returns the server's OK packet too.
    pub(super) async fn log_in(
        mut self,
        greeting: &[u8],
        opts: &Opts,
        tls: &Tls,
        wishes: Wishes<'_>,
    ) -> Result<(Self, Login, Bytes)> {
        let greeting = parse_greeting(greeting)?;
        let for_login = CapabilityFlags::CLIENT_PROTOCOL_41
            | CapabilityFlags::CLIENT_LONG_PASSWORD
            | CapabilityFlags::CLIENT_SECURE_CONNECTION
            | CapabilityFlags::CLIENT_PLUGIN_AUTH;
        let mut capabilities = greeting.capabilities() & (for_login | wishes.capabilities);
        let channel = choose_channel(opts, tls.mode, greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL))?;
        if let Channel::Tls { .. } = channel {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            let request = SslRequest::new(capabilities, MESSAGE_BYTES as u32, CollationId::UTF8MB4_GENERAL_CI as u8);
            self.write(&serialized(&request.with_mariadb_capabilities(wishes.of_mariadb))).await?;
            let name = server_name(opts, tls.mode)?;
            let secured = within(SILENCE, async { Ok(tls.connector.connect(name, self.socket).await?) }).await?;
            self = Self::new(secured, self.sequence);
        }

        // If the user has another plugin, the server asks to switch.
        let sha2 = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let (plugin, nonce) = (sha2.unwrap_or(AuthPlugin::MysqlNativePassword).into_owned(), greeting.nonce());
        // The version only picks the collation.
        let response = HandshakeResponse::new(
            plugin.gen_data(opts.pass(), &nonce).as_ref().map(serialized),
            (8, 0, 0),
            opts.user().map(str::as_bytes),
            wishes.database,
            Some(plugin.clone()),
            capabilities,
            None,
            MESSAGE_BYTES as u32,
        );
        self.write(&serialized(&response.with_mariadb_ext_capabilities(wishes.of_mariadb))).await?;
        let (plugin, ok) = self.prove_password(&Account { opts, channel }, plugin, nonce).await?;
        Ok((self, Login { channel, plugin }, ok))
    }
}

fn host(opts: &Opts) -> &str {
    opts.ip_or_hostname().trim_matches(['[', ']'])
}

/// A resolver knows names that no certificate can hold, such as `db.1`. Unless the name is checked, any will do.
fn server_name(opts: &Opts, mode: Mode) -> Result<ServerName<'static>> {
    match ServerName::try_from(host(opts).to_owned()) {
        Ok(name) => Ok(name),
        Err(_) if mode < Mode::VerifyIdentity => Ok(std::net::Ipv4Addr::UNSPECIFIED.into()),
        Err(_) => Err(Error::InvalidUrl("no certificate can name the URL's host; use ssl-mode=VERIFY_CA".into())),
    }
}

fn choose_channel(opts: &Opts, mode: Mode, tls_was_offered: bool) -> Result<Channel> {
    match mode {
        _ if opts.socket().is_some() => Ok(Channel::Socket),
        Mode::Disabled => Ok(Channel::Plain { tls_was_offered }),
        _ if tls_was_offered => Ok(Channel::Tls { is_verified: mode >= Mode::VerifyCa }),
        Mode::Preferred => Ok(Channel::Plain { tls_was_offered }),
        _ => Err(Error::Tls(
            "the server does not offer it; give it a certificate, or leave out the URL's ssl- settings".into(),
        )),
    }
}

/// The library's parser panics at digits that are not ASCII in the version, and at a nonce of 128 bytes or more.
fn parse_greeting(packet: &[u8]) -> Result<HandshakePacket<'_>> {
    let parse = || {
        let end = memchr::memchr(0, packet)?;
        let numbers = packet[..end].split(|byte| byte.is_ascii_alphabetic()).next()?;
        let is_sound = packet[0] == PROTOCOL_VERSION && numbers.is_ascii() && *packet.get(end + TO_NONCE_LENGTH)? < 128;
        is_sound.then(|| ParseBuf(packet).parse(()).ok())?
    };
    parse().ok_or_else(|| Error::Disconnected("what answers there does not greet as MySQL or MariaDB does".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_greeting_is_read_or_waited_out() {
        let greeting = b"\x0a8.4.2\0\x09\0\0\0abcdefgh\0\xff\xff\xff\x02\0\xff\xdf\x15\0\0\0\0\0\0\0\0\0\0\
                         ijklmnopqrst\0caching_sha2_password\0";
        assert_eq!(parse_greeting(greeting).unwrap().nonce(), b"abcdefghijklmnopqrst");
        for at in 0..greeting.len() {
            for byte in 0..=u8::MAX {
                let mut damaged = greeting.to_vec();
                damaged[at] = byte;
                for packet in [&damaged[..], &damaged[..at]] {
                    assert!(matches!(parse_greeting(packet), Ok(_) | Err(Error::Disconnected(_))));
                }
            }
        }
    }
}
