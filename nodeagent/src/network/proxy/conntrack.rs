//! The kernel's table of connections, over netlink.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use nix::libc::{AF_INET, IPPROTO_UDP, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR};
use nix::sys::socket::{MsgFlags, SockFlag, recv, send};

use crate::network::netlink::{HEADER_BYTES, MAX_DATAGRAM_BYTES, attribute, next_message, open};

const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
// The attributes of an entry, and those of a tuple by their paths.
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const SOURCE: [[u16; 2]; 2] = [[1, 1], [2, 2]];
const DESTINATION: [[u16; 2]; 2] = [[1, 2], [2, 3]];
const PROTOCOL: [u16; 2] = [2, 1];

/// The family, a version and an id, which stand before an entry's attributes.
const PREAMBLE: [u8; 4] = [AF_INET as u8, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    /// Where the client sends.
    pub asked: SocketAddrV4,
    /// Where that arrives.
    pub answering: SocketAddrV4,
}

pub fn forget_udp(is_stale: impl Fn(Flow) -> bool) -> Result<()> {
    let (reader, writer) = (open(SockFlag::empty())?, open(SockFlag::empty())?);
    let examine = |entry: &[u8]| {
        if !udp_flow(entry).is_some_and(&is_stale) {
            return Ok(());
        }
        // An entry names itself, with its zone and its id.
        match request(&writer, DELETE, NLM_F_ACK, entry, |_| Ok(())) {
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound) => Ok(()),
            outcome => outcome,
        }
    };
    request(&reader, GET, NLM_F_DUMP, &[], examine).context("clear stale UDP flows")
}

/// Gives `each` the attributes of each answer.
fn request(
    socket: &OwnedFd,
    kind: u16,
    flags: i32,
    attributes: &[u8],
    each: impl Fn(&[u8]) -> Result<()>,
) -> Result<()> {
    let length = u32::try_from(HEADER_BYTES + PREAMBLE.len() + attributes.len())?.to_ne_bytes();
    let (kind, flags) = (kind.to_ne_bytes(), u16::try_from(NLM_F_REQUEST | flags)?.to_ne_bytes());
    send(
        socket.as_raw_fd(),
        &[&length[..], &kind, &flags, &[0; 8], &PREAMBLE, attributes].concat(),
        MsgFlags::empty(),
    )?;
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let received = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..received];
        while !rest.is_empty() {
            let (kind, body) = next_message(&mut rest).context("the kernel's answer is cut short")?;
            let (first, attributes) = body.split_first_chunk().context("the kernel's answer is empty")?;
            if let NLMSG_DONE | NLMSG_ERROR = kind.into() {
                let code = i32::from_ne_bytes(*first);
                ensure!(code >= 0, io::Error::from_raw_os_error(-code));
                return Ok(());
            }
            each(attributes)?;
        }
    }
}

fn udp_flow(entry: &[u8]) -> Option<Flow> {
    let field = |tuple, [outer, inner]: [u16; 2]| attribute(attribute(attribute(entry, tuple)?, outer)?, inner);
    let end = |tuple, [ip, port]: [[u16; 2]; 2]| {
        let (ip, port): ([u8; 4], _) = (*field(tuple, ip)?.first_chunk()?, *field(tuple, port)?.first_chunk()?);
        Some(SocketAddrV4::new(ip.into(), u16::from_be_bytes(port)))
    };
    field(ORIGINAL, PROTOCOL).filter(|protocol| *protocol == [IPPROTO_UDP as u8])?;
    Some(Flow { asked: end(ORIGINAL, DESTINATION)?, answering: end(REPLY, SOURCE)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(attributes: &[(u16, &[u8])]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (kind, value) in attributes {
            bytes.extend([&(4 + value.len() as u16).to_ne_bytes()[..], &(kind | 0x8000).to_ne_bytes(), value].concat());
            bytes.resize(bytes.len().next_multiple_of(4), 0);
        }
        bytes
    }

    #[test]
    fn only_a_whole_udp_entry_is_a_flow() {
        let tuple = |protocol: u8, from: u8, to: u8| {
            let ips = encode(&[(1, &[10, 0, 0, from]), (2, &[10, 0, 0, to])]);
            encode(&[(1, &ips), (2, &encode(&[(1, &[protocol]), (2, &[0, from]), (3, &[0, to])]))])
        };
        let entry = |protocol| encode(&[(ORIGINAL, &tuple(protocol, 1, 2)), (REPLY, &tuple(protocol, 3, 1))]);
        let flow = Flow { asked: "10.0.0.2:2".parse().unwrap(), answering: "10.0.0.3:3".parse().unwrap() };
        assert_eq!([17, 6].map(|protocol| udp_flow(&entry(protocol))), [Some(flow), None]);
        assert!((0..entry(17).len()).all(|length| udp_flow(&entry(17)[..length]).is_none()));
    }
}
