//! Asks the kernel whether a pipe or a socket still holds bytes that were written to it.
//!
//! For a socket the plain way is the ioctl SIOCOUTQ, which takes unsafe code. The same figure is got here as `ss` gets it.

use std::{
    fs::{File, Metadata},
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use socket2::{Domain, SockRef, Socket, Type};

pub(super) enum Channel {
    Pipe,
    Unix { inode: u32, diagnostics: Socket },
    Tcp { inode: String, table: &'static str },
}

impl Channel {
    /// `None` for any other output.
    pub fn of(file: &File, about: &Metadata) -> Option<Self> {
        if !about.file_type().is_socket() {
            return about.file_type().is_fifo().then_some(Self::Pipe);
        }
        let channel = Self::of_socket(file, about.ino()).and_then(|channel| channel.has_unread(file).map(|_| channel));
        let risk = "so the tier may pass lines that its reader never gets; write to a pipe or a file instead";
        channel.inspect_err(|error| tracing::warn!("cannot see what the output socket holds ({error}), {risk}")).ok()
    }

    fn of_socket(file: &File, inode: u64) -> io::Result<Self> {
        const AF_NETLINK: i32 = 16;
        const NETLINK_SOCK_DIAG: i32 = 4;
        let socket = SockRef::from(file);
        Ok(match (socket.r#type()?, socket.local_addr()?.domain()) {
            (Type::STREAM, Domain::UNIX) => Self::Unix {
                inode: inode.try_into().map_err(io::Error::other)?,
                diagnostics: Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(NETLINK_SOCK_DIAG.into()))?,
            },
            (Type::STREAM, Domain::IPV4) => Self::Tcp { inode: inode.to_string(), table: "/proc/self/net/tcp" },
            (Type::STREAM, Domain::IPV6) => Self::Tcp { inode: inode.to_string(), table: "/proc/self/net/tcp6" },
            _ => return Err(io::ErrorKind::Unsupported.into()),
        })
    }

    /// Over TCP, bytes count until the other host has acknowledged them.
    pub fn has_unread(&self, file: &File) -> io::Result<bool> {
        match self {
            Self::Pipe => Ok(rustix::io::ioctl_fionread(file)? > 0),
            Self::Unix { inode, diagnostics } => Ok(unix_send_queue(*inode, diagnostics)? > 0),
            Self::Tcp { inode, table } => {
                for line in BufReader::new(File::open(table)?).lines() {
                    if let [_, _, _, _, queues, _, _, _, _, own, ..] = Vec::from_iter(line?.split_whitespace())[..]
                        && own == inode
                    {
                        return Ok(!queues.starts_with("00000000:"));
                    }
                }
                // A connection leaves the table when it is reset. The table may also change while it is read.
                SockRef::from(file).peer_addr().map_err(|_| io::ErrorKind::ConnectionReset)?;
                Ok(true)
            }
        }
    }
}

/// The messages are those of sock_diag(7).
fn unix_send_queue(inode: u32, mut diagnostics: &Socket) -> io::Result<u32> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const AF_UNIX: u8 = 1;
    const UDIAG_SHOW_RQLEN: u32 = 0x10;
    const UNIX_DIAG_RQLEN: u16 = 4;
    let (length, any_state, no_cookie) = (40_u32, [0xFF; 4], [0xFF; 8]);
    let header: [&[u8]; 4] =
        [&length.to_ne_bytes(), &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &NLM_F_REQUEST.to_ne_bytes(), &[0; 8]];
    let body: [&[u8]; 5] =
        [&[AF_UNIX, 0, 0, 0], &any_state, &inode.to_ne_bytes(), &UDIAG_SHOW_RQLEN.to_ne_bytes(), &no_cookie];
    diagnostics.send(&[header.concat(), body.concat()].concat())?;

    let mut reply = [0; 256];
    let length = diagnostics.read(&mut reply)?;
    // After a header and the socket's description comes the attribute: its length, its type, and the two queues.
    match reply[..length].as_chunks::<4>().0 {
        [_, kind, _, _, _, _, _, _, attribute, _to_receive, to_send, ..]
            if kind[..2] == SOCK_DIAG_BY_FAMILY.to_ne_bytes() && attribute[2..] == UNIX_DIAG_RQLEN.to_ne_bytes() =>
        {
            Ok(u32::from_ne_bytes(*to_send))
        }
        _ => Err(io::Error::other("the kernel gives no diagnostics of it")),
    }
}
