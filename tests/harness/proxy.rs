//! A proxy before a database server, which can have an outage.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use crate::MariaDb;

/// How the proxy answers in an outage. It hangs up afterwards.
#[derive(Debug, Clone)]
pub struct Outage {
    /// How many of a client's packets come first. With 0, the answer takes the place of the greeting.
    pub after_packets: usize,
    pub answer: Vec<u8>,
}

#[derive(Default)]
struct State {
    outage: Option<Outage>,
    /// How often the outage's answer was given.
    answers: usize,
    null_for: Option<Vec<u8>>,
    nulls: usize,
    held: Option<Vec<u8>>,
    clients: Vec<TcpStream>,
    from_clients: Vec<u8>,
    is_dropped: bool,
}

pub struct Proxy {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn before(server: &MariaDb) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !state.lock().unwrap().is_dropped) {
                let state = state.clone();
                thread::spawn(move || {
                    let _ = serve(&client, target, &state);
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        proxy
    }

    pub fn url(&self, user: &str) -> String {
        format!("mysql://{user}@127.0.0.1:{}", self.port)
    }

    /// Cuts every connection, and begins or ends an outage.
    pub fn set_outage(&self, outage: Option<Outage>) {
        let mut state = self.state.lock().unwrap();
        (state.outage, state.answers) = (outage, 0);
        for client in state.clients.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    /// How often it has given this outage's answer.
    pub fn answers(&self) -> usize {
        self.state.lock().unwrap().answers
    }

    /// On new connections, which must be without TLS, a field that begins with this text becomes NULL.
    pub fn give_null_for(&self, text: &str) {
        self.state.lock().unwrap().null_for = Some(text.into());
    }

    /// A request that has this text in the clear waits until the text is taken back.
    pub fn hold_requests_with(&self, text: Option<&str>) {
        self.state.lock().unwrap().held = text.map(Into::into);
    }

    pub fn nulls_given(&self) -> usize {
        self.state.lock().unwrap().nulls
    }

    /// Whether a client has sent this in the clear.
    pub fn has_seen(&self, text: &str) -> bool {
        find(&self.state.lock().unwrap().from_clients, text.as_bytes()).is_some()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set_outage(None);
        self.hold_requests_with(None);
        self.state.lock().unwrap().is_dropped = true;
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// An error packet. Only after the login does it have an SQL state.
pub fn error_packet(sequence: u8, code: u16, sql_state: &str) -> Vec<u8> {
    packet(sequence, &[&[0xFF][..], &code.to_le_bytes(), sql_state.as_bytes(), b"no server answers"].concat())
}

fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[sequence], payload].concat()
}

fn read_packet(mut from: &TcpStream) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let mut payload = vec![0; u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize];
    from.read_exact(&mut payload).map(|()| (header[3], payload))
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

fn serve(mut client: &TcpStream, target: u16, state: &Mutex<State>) -> io::Result<()> {
    let outage = {
        let mut state = state.lock().unwrap();
        state.clients.push(client.try_clone()?);
        state.outage.clone()
    };
    let answer = |mut client: &TcpStream, outage: &Outage| {
        state.lock().unwrap().answers += 1;
        client.write_all(&outage.answer)
    };
    if let Some(outage) = outage.as_ref().filter(|outage| outage.after_packets == 0) {
        return answer(client, outage);
    }
    let mut server = &TcpStream::connect(("127.0.0.1", target))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = carry_replies(server, client, state);
            client.shutdown(Shutdown::Both)
        });
        let mut carry_requests = || {
            if let Some(outage) = &outage {
                for _ in 1..outage.after_packets {
                    let (sequence, payload) = read_packet(client)?;
                    server.write_all(&packet(sequence, &payload))?;
                }
                return read_packet(client).and_then(|_| answer(client, outage));
            }
            let mut buffer = [0; 4096];
            while let length @ 1.. = client.read(&mut buffer)? {
                state.lock().unwrap().from_clients.extend(&buffer[..length]);
                while state.lock().unwrap().held.as_ref().is_some_and(|text| find(&buffer[..length], text).is_some()) {
                    thread::sleep(Duration::from_millis(20));
                }
                server.write_all(&buffer[..length])?;
            }
            Ok(())
        };
        carry_requests().and(server.shutdown(Shutdown::Both))
    })
}

fn carry_replies(mut server: &TcpStream, mut client: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    const NULL: u8 = 0xFB;
    let Some(text) = state.lock().unwrap().null_for.clone() else {
        return io::copy(&mut server, &mut client).map(drop);
    };
    loop {
        let (sequence, mut payload) = read_packet(server)?;
        if let Some(at) = find(&payload, &text) {
            payload.splice(at - 1..at + usize::from(payload[at - 1]), [NULL]);
            state.lock().unwrap().nulls += 1;
        }
        client.write_all(&packet(sequence, &payload))?;
    }
}
