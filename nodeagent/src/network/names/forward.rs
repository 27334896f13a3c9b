//! Asks the node's own resolvers about names outside the cluster, and remembers their answers for a short while.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZero;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use simple_dns::{Packet, PacketFlag, RCODE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{Instant, timeout};

/// For each resolver.
pub const LIMIT: Duration = Duration::from_secs(2);
pub const MAX_DATAGRAM_BYTES: usize = 4096;
/// The least recently used makes way.
const MAX_KEPT: NonZero<usize> = NonZero::new(2048).unwrap();
const MAX_KEPT_SECONDS: u32 = 30;
/// A client asks again after a failure, and only then tries the rest of its search path.
const SILENCE_KEPT_SECONDS: u32 = 5;

pub struct Forwarder {
    resolvers: Vec<SocketAddr>,
    /// By the question's bytes after its id, and whether it came over TCP.
    kept: Mutex<LruCache<(Vec<u8>, bool), Kept>>,
}

struct Kept {
    /// Empty if no resolver gave one.
    answer: Vec<u8>,
    since: Instant,
    seconds: u32,
}

impl Forwarder {
    pub fn new(resolvers: Vec<SocketAddr>) -> Self {
        Self { resolvers, kept: Mutex::new(LruCache::new(MAX_KEPT)) }
    }

    pub async fn ask(&self, question: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
        let (id, rest) = question.split_first_chunk::<2>()?;
        let key = (rest.to_vec(), over_tcp);
        if let Some(kept) = self.kept.lock().get(&key).filter(|kept| kept.age() < kept.seconds) {
            return kept.aged(u16::from_be_bytes(*id));
        }
        for resolver in &self.resolvers {
            if let Ok(Ok(answer)) = timeout(LIMIT, ask(*resolver, question, over_tcp)).await {
                if let Some(seconds) = lifetime(&answer) {
                    self.kept.lock().put(key, Kept { answer: answer.clone(), since: Instant::now(), seconds });
                }
                return Some(answer);
            }
        }
        self.kept.lock().put(key, Kept { answer: Vec::new(), since: Instant::now(), seconds: SILENCE_KEPT_SECONDS });
        None
    }
}

impl Kept {
    fn age(&self) -> u32 {
        self.since.elapsed().as_secs().try_into().unwrap_or(u32::MAX)
    }

    /// With the time that it has been here taken from each record's.
    fn aged(&self, id: u16) -> Option<Vec<u8>> {
        let mut answer = Packet::parse(&self.answer).ok()?;
        answer.set_id(id);
        let records = answer.answers.iter_mut().chain(&mut answer.name_servers).chain(&mut answer.additional_records);
        records.for_each(|record| record.ttl = record.ttl.saturating_sub(self.age()));
        answer.build_bytes_vec_compressed().ok()
    }
}

/// A failure is not kept, nor a denial that does not say for how long it holds.
fn lifetime(bytes: &[u8]) -> Option<u32> {
    let answer = Packet::parse(bytes).ok().filter(|it| matches!(it.rcode(), RCODE::NoError | RCODE::NameError))?;
    let is_whole = bytes.len() <= MAX_DATAGRAM_BYTES && !answer.has_flags(PacketFlag::TRUNCATION);
    let shortest = answer.answers.iter().chain(&answer.name_servers).map(|record| record.ttl).min()?;
    is_whole.then_some(shortest.min(MAX_KEPT_SECONDS))
}

async fn ask(resolver: SocketAddr, question: &[u8], over_tcp: bool) -> io::Result<Vec<u8>> {
    if over_tcp {
        let mut stream = TcpStream::connect(resolver).await?;
        send(&mut stream, question).await?;
        return receive(&mut stream).await;
    }
    let any = if resolver.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut answer) = (UdpSocket::bind((any, 0)).await?, Vec::with_capacity(MAX_DATAGRAM_BYTES));
    socket.connect(resolver).await?;
    socket.send(question).await?;
    // What does not carry the question's id is no answer to it.
    while answer.first_chunk::<2>() != question.first_chunk() {
        answer.clear();
        socket.recv_buf(&mut answer).await?;
    }
    Ok(answer)
}

pub async fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub async fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}

#[cfg(test)]
mod tests {
    use simple_dns::rdata::RData;
    use simple_dns::{CLASS, Name, ResourceRecord};

    use super::*;

    #[tokio::test]
    async fn an_answer_is_given_again_under_the_new_id_until_it_is_too_old() {
        let resolver = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let forwarder = Forwarder::new(vec![resolver.local_addr().unwrap()]);
        let question = |id| Packet::new_query(id).build_bytes_vec().unwrap();
        let answer_once = async move {
            let (_, client) = resolver.recv_from(&mut [0; 512]).await.unwrap();
            let (mut answer, address) = (Packet::new_reply(1), RData::A(Ipv4Addr::LOCALHOST.into()));
            answer.answers.push(ResourceRecord::new(Name::new_unchecked("far.test"), CLASS::IN, 600, address));
            resolver.send_to(&answer.build_bytes_vec().unwrap(), client).await.unwrap();
        };
        let first = question(1);
        tokio::join!(forwarder.ask(&first, false), answer_once).0.unwrap();

        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(10)).await;
        let again = forwarder.ask(&question(2), false).await.unwrap();
        let again = Packet::parse(&again).unwrap();
        assert!(again.id() == 2 && (571..=590).contains(&again.answers[0].ttl));
        tokio::time::advance(Duration::from_secs(20)).await;
        assert_eq!(forwarder.ask(&question(3), false).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_resolver_is_waited_for_once() {
        let resolver = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (forwarder, start) = (Forwarder::new(vec![resolver.local_addr().unwrap()]), Instant::now());
        for id in [1, 2] {
            assert_eq!(forwarder.ask(&Packet::new_query(id).build_bytes_vec().unwrap(), false).await, None);
        }
        assert_eq!(start.elapsed().as_secs(), LIMIT.as_secs());
    }
}
