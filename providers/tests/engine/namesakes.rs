//! A peer is one incarnation. Clients that claim the same name come and go, and a server answers them late, each at
//! the source address of its request.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ringfab_core::{Addr, CompletionFlags};
use ringfab_providers::{Flags, Limits, Operation, PostError};

use crate::seeds::for_each_seed;
use crate::sim::{Node, Random, Weather, World, name, settle};

const SERVER: usize = 0;
const PLACES: usize = 3;
const PRIVATE_NAME: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(172, 18, 0, 5)), 6000);

/// How the clients reach the server.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// Each place has a name of its own, which its next owner inherits.
    Direct,
    /// All have one name, and know the server by another than its own.
    ForwardedPort,
    /// All have one name, and their links come from another address.
    Translated,
}

/// An empty message, whose data is the number of the client's life.
fn send(node: &mut Node, to: Addr, life: u64) -> Result<(), PostError> {
    let mut operation = Operation::new(to, life);
    (operation.flags, operation.data) = (Flags::HAS_DATA | Flags::DELIVERY_COMPLETE, life);
    // SAFETY: it lends no memory.
    unsafe { node.engine.send(node.endpoint, &operation, &[]) }
}

fn post_receive(node: &mut Node) {
    // SAFETY: it lends no memory.
    unsafe { node.engine.receive(node.receiver(), &Operation::new(Addr::ANY, 0), &[]) }.unwrap();
}

struct Client {
    node: Node,
    server: Addr,
    life: u64,
    /// Its requests that have neither failed nor had their reply.
    unanswered: usize,
}

impl Client {
    fn new(world: &World, route: Route, place: usize, life: u64) -> Self {
        let claimed = match route {
            Route::Direct => name(1 + place),
            Route::ForwardedPort => name(1),
            Route::Translated => PRIVATE_NAME,
        };
        let port = world.listen(name(1 + place)).claiming(claimed);
        let mut node = Node::on(world, port, Limits::HOST, usize::MAX, |_, _| {});
        Self { server: node.insert(SERVER), node, life, unanswered: 0 }
    }

    fn ask(&mut self) {
        post_receive(&mut self.node);
        send(&mut self.node, self.server, self.life).unwrap();
        self.unanswered += 1;
    }

    fn read(&mut self) {
        for entry in self.node.queue.take_all() {
            assert_eq!(entry.fault, None, "a namesake made life {} fail", self.life);
            if entry.flags.contains(CompletionFlags::RECEIVE) {
                assert_eq!(entry.data, self.life, "a reply went astray");
                self.unanswered -= 1;
            }
        }
    }
}

struct Server {
    node: Node,
    /// The life that each source address has stood for.
    lives: BTreeMap<u64, u64>,
    due: Vec<(Addr, u64)>,
}

impl Server {
    /// Takes a request if one has come, and says whether one had.
    fn read(&mut self) -> bool {
        let is_request = |flags: CompletionFlags| flags.contains(CompletionFlags::RECEIVE);
        let Some(entry) = std::iter::from_fn(|| self.node.queue.pop()).find(|entry| is_request(entry.flags)) else {
            return false;
        };
        if entry.fault.is_none() && entry.source != Addr::ANY {
            let life = *self.lives.entry(entry.source.to_raw()).or_insert(entry.data);
            assert_eq!(life, entry.data, "{:?} stands for two lives", entry.source);
            self.due.push((entry.source, entry.data));
        }
        post_receive(&mut self.node);
        true
    }

    /// Says whether a reply was due.
    fn reply(&mut self) -> bool {
        let sent = self.due.pop().map(|(to, life)| send(&mut self.node, to, life));
        assert!(matches!(sent, None | Some(Ok(()) | Err(PostError::UnknownAddress))), "{sent:?}");
        sent.is_some()
    }
}

fn simulate(seed: u64) {
    let mut random = Random::new(seed);
    let world = World::new(seed, Weather { is_rough: true, cheap_percent: 50, ..Weather::CALM });
    let route = random.pick(&[Route::Direct, Route::ForwardedPort, Route::Translated]);
    let port = world.listen(name(SERVER)).claiming(name(if route == Route::ForwardedPort { 99 } else { SERVER }));
    let node = Node::on(&world, port, Limits::HOST, usize::MAX, |_, _| {});
    let mut server = Server { node, lives: BTreeMap::new(), due: Vec::new() };
    post_receive(&mut server.node);
    let mut clients: Vec<_> = (0..PLACES).map(|place| Client::new(&world, route, place, place as u64)).collect();
    for life in PLACES as u64..400 {
        let place = random.below(PLACES);
        match random.below(24) {
            0 => {
                clients.remove(place).read();
                // Of two callers that both prove a name, the later hello counts, so the old one's must be in.
                if route == Route::Direct {
                    world.deliver_all();
                }
                clients.insert(place, Client::new(&world, route, place, life));
            }
            1..4 => clients[place].ask(),
            4..6 => _ = server.read(),
            6 => _ = server.reply(),
            7..11 => _ = server.node.run(),
            11..16 => _ = clients[place].node.run(),
            _ => _ = world.step(),
        }
    }
    loop {
        let mut nodes: Vec<_> = clients.iter_mut().map(|client| &mut client.node).collect();
        nodes.push(&mut server.node);
        settle(&world, &mut nodes);
        if !(server.read() | server.reply()) {
            break;
        }
    }
    for client in &mut clients {
        client.read();
        assert_eq!(client.unanswered, 0, "life {} was not answered", client.life);
    }
}

#[test]
fn a_reply_reaches_the_incarnation_that_asked_and_no_other() {
    for_each_seed(1000, simulate);
}
