//! Proving the password, in the way of whichever login plugin the server asks for.

use std::panic::catch_unwind;

use bytes::Bytes;
use mysql_async::Opts;
use mysql_common::{
    crypto,
    packets::{AuthPlugin, parse_parsec_salt},
    scramble::{create_response_for_ed25519, create_response_for_parsec},
};
use rustls::pki_types::{SubjectPublicKeyInfoDer, pem::PemObject};

use super::{Channel, OK, Wire, serialized, unexpected};
use crate::{Error, Result};

const NONCE_BYTES: usize = 20;
const SHA256_PASSWORD: &[u8] = b"sha256_password";
/// A MariaDB user can have several plugins, which the server tries in turn.
const MOST_MESSAGES: usize = 32;
/// What a public key holds beside its modulus, and what OAEP adds to a message.
const KEY_OVERHEAD: usize = 38 + 42;

/// The first byte of the server's messages.
const FROM_PLUGIN: u8 = 0x01;
const NEXT_FACTOR: u8 = 0x02;
const SWITCH_PLUGIN: u8 = 0xFE;
/// The messages of `caching_sha2_password`.
const SEND_CACHING_KEY: u8 = 0x02;
const FOUND_IN_CACHE: u8 = 0x03;
const SEND_PASSWORD: u8 = 0x04;
/// The message of `sha256_password`.
const SEND_SHA256_KEY: u8 = 0x01;

pub(super) struct Account<'a> {
    pub opts: &'a Opts,
    pub channel: Channel,
}

impl Account<'_> {
    fn password(&self) -> &[u8] {
        self.opts.pass().unwrap_or_default().as_bytes()
    }

    fn password_with_end(&self) -> Vec<u8> {
        [self.password(), &[0]].concat()
    }
}

impl Wire {
    /// Goes on from the first proof, which was for `plugin`. Returns the name of the last plugin, and the OK packet.
    pub(super) async fn prove_password(
        &mut self,
        account: &Account<'_>,
        mut plugin: AuthPlugin<'static>,
        mut nonce: Vec<u8>,
    ) -> Result<(String, Bytes)> {
        for _ in 0..MOST_MESSAGES {
            let message = self.read().await?;
            match *message {
                [OK, ..] => return Ok((name_of(&plugin), message)),
                [SWITCH_PLUGIN] => return Err(unsupported(&AuthPlugin::MysqlOldPassword)),
                // The library's parser would cut a zero off the end of the nonce, which for ed25519 is part of it.
                [SWITCH_PLUGIN, ref request @ ..] => {
                    let end = memchr::memchr(0, request).ok_or_else(unexpected)?;
                    plugin = AuthPlugin::from_bytes(&request[..end]).into_owned();
                    nonce = request[end + 1..].to_vec();
                    self.answer_switch(account, &plugin, &nonce).await?;
                }
                [FROM_PLUGIN, FOUND_IN_CACHE] if plugin == AuthPlugin::CachingSha2Password => {}
                [FROM_PLUGIN, SEND_PASSWORD] if plugin == AuthPlugin::CachingSha2Password => match account.channel {
                    Channel::Plain { .. } => self.send_encrypted(account, &nonce, SEND_CACHING_KEY).await?,
                    _ => self.write(&account.password_with_end()).await?,
                },
                [NEXT_FACTOR, ..] => {
                    return Err(Error::Login("the server asks for a second factor; give the user only one".into()));
                }
                _ => break,
            }
        }
        Err(unexpected())
    }

    async fn answer_switch(&mut self, account: &Account<'_>, plugin: &AuthPlugin<'_>, nonce: &[u8]) -> Result<()> {
        let password = account.password();
        let proof = match plugin {
            AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password => {
                let nonce = nonce.get(..NONCE_BYTES).ok_or_else(unexpected)?;
                plugin.gen_data(account.opts.pass(), nonce).as_ref().map(serialized).unwrap_or_default()
            }
            AuthPlugin::Ed25519 => create_response_for_ed25519(password, nonce).into(),
            AuthPlugin::MariadbParsec { .. } => {
                let nonce = nonce.first_chunk().ok_or_else(unexpected)?;
                self.write(&[]).await?;
                let salt = self.read().await?;
                // The first servers with this plugin send the salt bare.
                let salt = salt.strip_prefix(&[FROM_PLUGIN]).unwrap_or(&salt);
                let (iterations, salt) = parse_parsec_salt(salt).ok_or_else(unexpected)?;
                create_response_for_parsec(password, nonce, iterations, salt).into()
            }
            AuthPlugin::Other(name) if **name == *SHA256_PASSWORD => {
                if !password.is_empty() && !matches!(account.channel, Channel::Tls { .. }) {
                    return self.send_encrypted(account, nonce, SEND_SHA256_KEY).await;
                }
                account.password_with_end()
            }
            AuthPlugin::MysqlClearPassword if account.opts.enable_cleartext_plugin() => account.password_with_end(),
            _ => return Err(unsupported(plugin)),
        };
        self.write(&proof).await
    }

    /// Without TLS, the password goes under the server's RSA key.
    async fn send_encrypted(&mut self, account: &Account<'_>, nonce: &[u8], ask_for_key: u8) -> Result<()> {
        let nonce = nonce.get(..NONCE_BYTES).ok_or_else(unexpected)?;
        self.write(&[ask_for_key]).await?;
        let answer = self.read().await?;
        let key = answer.strip_prefix(&[FROM_PLUGIN]).ok_or_else(unexpected)?;
        let key_bytes = SubjectPublicKeyInfoDer::from_pem_slice(key).map_err(|_| unexpected())?.len();
        let mut password = account.password_with_end();
        if password.len() + KEY_OVERHEAD >= key_bytes {
            let cure = "use TLS, or a shorter password";
            return Err(Error::Login(format!("the password is too long for the server's RSA key; {cure}")));
        }
        password.iter_mut().zip(nonce.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        // The library panics at a key that is not RSA.
        let encrypted = catch_unwind(|| crypto::encrypt(&password, key)).map_err(|_| unexpected())?;
        self.write(&encrypted).await
    }
}

fn name_of(plugin: &AuthPlugin) -> String {
    String::from_utf8_lossy(plugin.as_bytes()).into()
}

fn unsupported(plugin: &AuthPlugin) -> Error {
    let cure = match plugin {
        AuthPlugin::MysqlClearPassword => "to send the password as it is, add enable_cleartext_plugin=true to the URL",
        _ => "give the user mysql_native_password, caching_sha2_password, sha256_password, ed25519 or parsec",
    };
    Error::Login(format!("the server asks for the login plugin {:?}; {cure}", name_of(plugin)))
}
