//! Logging in with the settings that the driver has used already.

use mysql_async::{Opts, consts::CapabilityFlags};
use mysql_common::{
    collations::CollationId,
    crypto,
    io::ParseBuf,
    packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest},
};
use tokio::net::{TcpStream, UnixStream};

use super::{MESSAGE_BYTES, OK, SILENCE, Wire, serialized, tls, unexpected};
use crate::{
    Error,
    database::within,
    error::{PLUGIN_ADVICE, Result},
};

const NONCE_BYTES: usize = 20;
const SWITCH_PLUGIN: u8 = 0xFE;
/// The messages of `caching_sha2_password`.
const FROM_PLUGIN: u8 = 0x01;
const SEND_PUBLIC_KEY: u8 = 0x02;
const FOUND_IN_CACHE: u8 = 0x03;
const SEND_PASSWORD: u8 = 0x04;

impl Wire {
    pub async fn connect(opts: &Opts) -> Result<Self> {
        let host = opts.ip_or_hostname().trim_matches(['[', ']']);
        let connect = async {
            Ok(match opts.socket() {
                Some(path) => Self::new(UnixStream::connect(path).await?, 0),
                None => Self::new(TcpStream::connect((host, opts.tcp_port())).await?, 0),
            })
        };
        let mut wire = within(SILENCE, connect).await?;
        let greeting = wire.read().await?;
        let greeting: HandshakePacket = ParseBuf(&greeting).parse(()).map_err(|_| unexpected())?;

        let mut capabilities = greeting.capabilities()
            & (CapabilityFlags::CLIENT_PROTOCOL_41
                | CapabilityFlags::CLIENT_LONG_PASSWORD
                | CapabilityFlags::CLIENT_SECURE_CONNECTION
                | CapabilityFlags::CLIENT_PLUGIN_AUTH
                | CapabilityFlags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);
        if let Some(settings) = opts.ssl_opts().filter(|_| opts.socket().is_none()) {
            capabilities |= CapabilityFlags::CLIENT_SSL;
            let request = SslRequest::new(capabilities, MESSAGE_BYTES as u32, CollationId::UTF8MB4_GENERAL_CI as u8);
            wire.write(&serialized(&request)).await?;
            let secured = within(SILENCE, async { Ok(tls::secure(wire.socket, host, settings).await?) }).await?;
            wire = Self::new(secured, wire.sequence);
        }

        let sha2 = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
        let (plugin, nonce) = (sha2.unwrap_or(AuthPlugin::MysqlNativePassword), greeting.nonce());
        let (proof, user) = (proof(&plugin, &nonce, opts)?, opts.user().map(str::as_bytes));
        // The version only picks the collation.
        let (version, database) = ((8, 0, 0), None::<&[u8]>);
        let response = HandshakeResponse::new(
            Some(proof),
            version,
            user,
            database,
            Some(plugin),
            capabilities,
            None,
            MESSAGE_BYTES as u32,
        );
        wire.write(&serialized(&response)).await?;
        wire.finish_login(opts, nonce).await.map(|()| wire)
    }

    async fn finish_login(&mut self, opts: &Opts, mut nonce: Vec<u8>) -> Result<()> {
        let mut answer = self.read().await?;
        if answer.first() == Some(&SWITCH_PLUGIN) {
            let switch: AuthSwitchRequest = ParseBuf(&answer).parse(()).map_err(|_| unexpected())?;
            nonce = switch.plugin_data().to_vec();
            nonce.resize(NONCE_BYTES, 0);
            self.write(&proof(&switch.auth_plugin(), &nonce, opts)?).await?;
            answer = self.read().await?;
        }
        match *answer {
            [OK, ..] => return Ok(()),
            [FROM_PLUGIN, FOUND_IN_CACHE] => {}
            [FROM_PLUGIN, SEND_PASSWORD] => {
                let mut password = [opts.pass().unwrap_or_default().as_bytes(), &[0]].concat();
                if opts.ssl_opts().is_none() && opts.socket().is_none() {
                    self.write(&[SEND_PUBLIC_KEY]).await?;
                    let key = self.read().await?;
                    password.iter_mut().zip(nonce.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
                    password = crypto::encrypt(&password, key.get(1..).ok_or_else(unexpected)?);
                }
                self.write(&password).await?;
            }
            _ => return Err(unexpected()),
        }
        self.expect_ok().await
    }
}

fn proof(plugin: &AuthPlugin, nonce: &[u8], opts: &Opts) -> Result<Vec<u8>> {
    let is_allowed = matches!(plugin, AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password)
        || *plugin == AuthPlugin::MysqlClearPassword && opts.enable_cleartext_plugin();
    if !is_allowed {
        let name = String::from_utf8_lossy(plugin.as_bytes());
        return Err(Error::Unsuitable(format!("the server asks for the login plugin {name:?}; {PLUGIN_ADVICE}")));
    }
    Ok(plugin.gen_data(opts.pass(), nonce).as_ref().map(serialized).unwrap_or_default())
}
