//! Lends a connection to the driver.
//!
//! The driver cannot make TLS optional, check a certificate without its name, take an X.509 v1 certificate, or log in
//! with `sha256_password`. Nor can it be given a connection, only an address. So it connects to a socket of this
//! process, gets the server's greeting there, and is told OK once [`Wire`] has logged in. From then on the bytes are
//! only passed through.

use std::{env, fs, io, process};

use mysql_async::{Conn, Opts, OptsBuilder, SslOpts};
use mysql_common::{io::ParseBuf, packets::HandshakeResponse};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    net::{UnixListener, UnixStream},
};
use uuid::Uuid;

use super::{FIRST_READ_BYTES, Login, Wire, login::Wishes, unexpected};
use crate::{Error, Result, tls::Tls};

const BUFFER_BYTES: usize = 64 << 10;

pub(crate) async fn connect_driver(opts: &Opts, tls: &Tls) -> Result<(Conn, Login)> {
    let (server, greeting) = Wire::open(opts).await?;
    let meeting = Meeting::new().map_err(cannot_meet)?;
    let local = OptsBuilder::from_opts(opts.clone()).socket(Some(&meeting.address));
    let local = local.pass(None::<&str>).ssl_opts(None::<SslOpts>);
    let log_in = async {
        let mut driver = Wire::new(meeting.accept().await.map_err(cannot_meet)?, 0);
        driver.write(&greeting).await?;
        let request = driver.read().await?;
        let request: HandshakeResponse = ParseBuf(&request).parse(()).map_err(|_| unexpected())?;
        let wishes = Wishes {
            capabilities: request.capabilities(),
            of_mariadb: request.mariadb_ext_capabilities(),
            database: request.db_name(),
        };
        let (server, login, ok) = server.log_in(&greeting, opts, tls, wishes).await?;
        driver.write(&ok).await?;
        tokio::spawn(pass_through(driver, server));
        Ok::<_, Error>(login)
    };
    tokio::try_join!(async { Ok(Conn::new(local).await?) }, log_in)
}

/// Whatever ends it closes both connections, so the driver learns of it as of any lost connection.
async fn pass_through(driver: Wire, server: Wire) -> io::Result<()> {
    let ((mut driver, _), (server, early)) = (driver.into_socket(), server.into_socket());
    driver.write_all(&early).await?;
    let ((from_driver, to_driver), (from_server, to_server)) = (split(driver), split(server));
    tokio::try_join!(copy(from_driver, to_server), copy(from_server, to_driver)).map(drop)
}

/// Unlike tokio's own, it takes a large buffer only once it needs one.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = vec![0; FIRST_READ_BYTES];
    loop {
        let bytes = from.read(&mut buffer).await?;
        if bytes == 0 {
            return to.shutdown().await;
        }
        to.write_all(&buffer[..bytes]).await?;
        to.flush().await?;
        if bytes == buffer.len() {
            buffer.resize(BUFFER_BYTES, 0);
        }
    }
}

/// A Unix socket that waits for one connection from this process.
struct Meeting {
    listener: UnixListener,
    address: String,
}

impl Meeting {
    fn new() -> io::Result<Self> {
        let name = format!("ddlgate-{}", Uuid::new_v4().simple());
        // On Linux, a name that begins with a zero needs no file, and so no folder that can be written.
        let address = if cfg!(target_os = "linux") {
            format!("\0{name}")
        } else {
            env::temp_dir().join(name).display().to_string()
        };
        Ok(Self { listener: UnixListener::bind(&address)?, address })
    }

    /// Whoever is accepted gets a session without a password, so other processes are hung up on.
    async fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred().is_ok_and(|peer| peer.pid() == process::id().try_into().ok()) {
                return Ok(stream);
            }
        }
    }
}

impl Drop for Meeting {
    fn drop(&mut self) {
        if !self.address.starts_with('\0') {
            let _ = fs::remove_file(&self.address);
        }
    }
}

/// It happens when the process is out of file descriptors, which can pass.
fn cannot_meet(error: io::Error) -> Error {
    Error::Disconnected(format!("cannot open a Unix socket within this process: {error}"))
}

#[cfg(test)]
mod tests {
    use std::{process::Command, time::Duration};

    use tokio::time::timeout;

    use super::*;

    /// The test runs itself again, as the other process.
    #[tokio::test]
    async fn no_other_process_is_given_the_session() {
        const ADDRESS: &str = "MEETING_IN_HEX";
        if let Ok(address) = env::var(ADDRESS) {
            UnixStream::connect(String::from_utf8(hex::decode(address).unwrap()).unwrap()).await.unwrap();
            return;
        }
        let meeting = Meeting::new().unwrap();
        let mut other = Command::new(env::current_exe().unwrap());
        let other = other.arg("no_other_process_is_given_the_session").env(ADDRESS, hex::encode(&meeting.address));
        assert!(String::from_utf8(other.output().unwrap().stdout).unwrap().contains("1 passed"));
        assert!(timeout(Duration::from_millis(100), meeting.accept()).await.is_err());

        let _own = UnixStream::connect(&meeting.address).await.unwrap();
        meeting.accept().await.unwrap();
    }
}
