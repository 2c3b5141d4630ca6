//! Ports for the servers of tests. No two tests get the same, whether they run in one process or in several.

use std::{
    net::Ipv4Addr,
    ops::Range,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    sync::Mutex,
};

use tokio::net::TcpSocket;

/// Below the range of outgoing connections, so that none takes a port while its server restarts.
const ALL: Range<u16> = 20_000..32_000;
const BLOCK: u16 = 100;

/// The rest of the block that this process is using, and the sockets whose names reserve its blocks until it ends.
static RESERVED: Mutex<(Range<u16>, Vec<UnixListener>)> = Mutex::new((0..0, Vec::new()));

pub fn free_port() -> u16 {
    let (rest, reservations) = &mut *RESERVED.lock().unwrap();
    loop {
        if let Some(port) = rest.find(|port| is_free(*port)) {
            return port;
        }
        let reserve = |first: u16| {
            let name = SocketAddr::from_abstract_name(format!("ddlgate-test-ports-{first}")).unwrap();
            Some((first, UnixListener::bind_addr(&name).ok()?))
        };
        let Some((first, reservation)) = ALL.step_by(BLOCK.into()).find_map(reserve) else {
            assert!(!reservations.is_empty(), "other processes have reserved all ports");
            // A long run begins again with its oldest block.
            reservations.remove(0);
            continue;
        };
        *rest = first..first + BLOCK;
        reservations.push(reservation);
    }
}

/// It does not listen. A child that another thread is starting has the socket for a moment, and would keep the port.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}
