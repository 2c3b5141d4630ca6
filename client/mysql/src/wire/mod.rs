//! A connection to a server, as packets. It makes every login, and reads the binary log.
//!
//! The driver's own stream of events inflates a compressed transaction whole, in memory, however large it is, and offers
//! no way to the packets. All other requests go through the driver, to which `connect_driver` lends a connection.

mod driver;
mod login;
mod plugins;

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use mysql_async::{ServerError, Value, consts::Command};
use mysql_common::proto::MySerialize;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

pub(crate) use self::driver::connect_driver;
pub use self::login::{Channel, Login};
use crate::{Error, Result, error::within};

/// The server sends nothing while it looks for the start position in a large file.
pub const SILENCE: Duration = Duration::from_secs(30);
const HEADER_BYTES: usize = 4;
/// A message goes on in the next packet if this one is full.
const FULL_PACKET: usize = (1 << 24) - 1;
/// No server writes a larger event.
const MESSAGE_BYTES: usize = (1 << 30) + (1 << 20);
const READ_BYTES: usize = 256 << 10;
/// A process can have a thousand connections that carry little, so a buffer begins small and grows when a read fills it.
const FIRST_READ_BYTES: usize = 4 << 10;

const OK: u8 = 0x00;
const END: u8 = 0xFE;
const ERROR: u8 = 0xFF;

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// A connection that has logged in, and is read and written as packets.
pub struct Wire {
    socket: Box<dyn Socket>,
    received: BytesMut,
    /// The most that the next read takes.
    read_bytes: usize,
    /// The full packets of a message that is not whole yet.
    unfinished: Vec<u8>,
    sequence: u8,
    /// After this long without a packet, the connection counts as lost.
    pub max_silence: Duration,
}

impl Wire {
    fn new(socket: impl Socket + 'static, sequence: u8) -> Self {
        Self {
            socket: Box::new(socket),
            received: BytesMut::new(),
            read_bytes: FIRST_READ_BYTES,
            unfinished: Vec::new(),
            sequence,
            max_silence: SILENCE,
        }
    }

    /// Returns what has been received and not read, too.
    fn into_socket(self) -> (Box<dyn Socket>, Vec<u8>) {
        (self.socket, self.received.to_vec())
    }

    /// Sets a session variable.
    pub async fn set(&mut self, variable: &'static str, value: impl Into<Value>) -> Result<()> {
        self.query(&format!("SET {variable} = {}", value.into().as_sql(false))).await?;
        self.expect_ok().await
    }

    /// The id of the server at the other end.
    pub async fn server_id(&mut self) -> Result<u32> {
        self.query("SELECT @@server_id").await?;
        let (_column_count, _column, _end) = (self.read().await?, self.read().await?, self.read().await?);
        let (row, _end) = (self.read().await?, self.read().await?);
        row.get(1..).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).ok_or_else(unexpected)
    }

    /// Sends a command, and does not wait for its answer.
    pub async fn command(&mut self, command: &impl MySerialize) -> Result<()> {
        self.sequence = 0;
        self.write(&serialized(command)).await
    }

    /// Reads the answer to a command that gives no rows.
    pub async fn expect_ok(&mut self) -> Result<()> {
        if self.read().await?.first() == Some(&OK) { Ok(()) } else { Err(unexpected()) }
    }

    /// Loses nothing if it is cancelled.
    pub async fn event(&mut self) -> Result<Bytes> {
        let mut message = self.read().await?;
        match message.try_get_u8() {
            Ok(OK) => Ok(message),
            Ok(END) => Err(Error::Disconnected("the source ended the stream".into())),
            _ => Err(unexpected()),
        }
    }

    async fn query(&mut self, sql: &str) -> Result<()> {
        self.sequence = 0;
        self.write(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()).await
    }

    async fn write(&mut self, message: &[u8]) -> Result<()> {
        let mut packets = Vec::new();
        for start in (0..=message.len()).step_by(FULL_PACKET) {
            let part = &message[start..message.len().min(start + FULL_PACKET)];
            packets.extend([&part.len().to_le_bytes()[..3], &[self.sequence], part].concat());
            self.sequence = self.sequence.wrapping_add(1);
        }
        within(SILENCE, async {
            self.socket.write_all(&packets).await?;
            Ok(self.socket.flush().await?)
        })
        .await
    }

    async fn read(&mut self) -> Result<Bytes> {
        loop {
            match self.next_message()? {
                Some(message) if message.first() == Some(&ERROR) => return Err(refusal(&message)),
                Some(message) => return Ok(message),
                None => {}
            }
            self.received.reserve(self.read_bytes);
            let mut room = bytes::BufMut::limit(&mut self.received, self.read_bytes);
            let read = timeout(self.max_silence, self.socket.read_buf(&mut room)).await;
            match read.map_err(|_| silent(self.max_silence))?.map_err(mysql_async::Error::from)? {
                0 => return Err(Error::Disconnected("the server closed the connection".into())),
                bytes if bytes == self.read_bytes => self.read_bytes = READ_BYTES,
                _ => {}
            }
        }
    }

    fn next_message(&mut self) -> Result<Option<Bytes>> {
        while let Some(&[low, middle, high, sequence]) = self.received.first_chunk() {
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            if self.received.len() < HEADER_BYTES + length {
                break;
            }
            self.received.advance(HEADER_BYTES);
            self.sequence = sequence.wrapping_add(1);
            let part = self.received.split_to(length).freeze();
            if length < FULL_PACKET && self.unfinished.is_empty() {
                return Ok(Some(part));
            }
            if self.unfinished.len() > MESSAGE_BYTES {
                return Err(unexpected());
            }
            self.unfinished.extend_from_slice(&part);
            if length < FULL_PACKET {
                return Ok(Some(std::mem::take(&mut self.unfinished).into()));
            }
        }
        Ok(None)
    }
}

fn serialized(message: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.serialize(&mut bytes);
    bytes
}

/// Before the login, an error has no SQL state.
fn refusal(message: &[u8]) -> Error {
    let [_, low, high, rest @ ..] = message else { return unexpected() };
    let (state, text) = rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)).unwrap_or((b"HY000", rest));
    let [state, message] = [state, text].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    mysql_async::Error::Server(ServerError { code: u16::from_le_bytes([*low, *high]), message, state }).into()
}

fn silent(limit: Duration) -> Error {
    Error::Disconnected(format!(
        "the connection is open, but has been silent for {} s, without even a heartbeat; check whether the server \
         hangs, or a firewall or proxy drops long connections",
        limit.as_secs()
    ))
}

fn unexpected() -> Error {
    Error::Disconnected("the server, or a proxy before it, sent a packet that does not fit the protocol".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_of_any_length_comes_through_whole() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (mut near, mut far) = (Wire::new(near, 0), Wire::new(far, 0));
        for length in [0, 1, FULL_PACKET - 1, FULL_PACKET, FULL_PACKET + 1, 3] {
            let message = vec![7; length];
            let (written, read) = tokio::join!(far.write(&message), near.read());
            assert!(written.is_ok() && read.unwrap() == message, "{length}");
            assert_eq!(near.sequence, far.sequence);
        }
        far.write(b"\xFF\xD4\x04#HY000gone").await.unwrap();
        assert!(
            matches!(near.event().await, Err(Error::Refused(crate::Refusal { code: 1236, message, .. })) if message == "gone")
        );
        far.socket.write_all(b"\x09\x00\x00\x00cut").await.unwrap();
        drop(far);
        assert!(matches!(near.event().await, Err(Error::Disconnected(_))));
    }
}
