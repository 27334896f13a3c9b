//! The framing of the kernel's netfilter messages.

use std::os::fd::OwnedFd;

use nix::libc::NLA_TYPE_MASK;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

pub const HEADER_BYTES: usize = 16;
/// The kernel sends no more at once.
pub const MAX_DATAGRAM_BYTES: usize = 32 << 10;

pub fn open(flags: SockFlag) -> nix::Result<OwnedFd> {
    socket(AddressFamily::Netlink, SockType::Raw, flags | SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkNetFilter)
}

/// Its type and its body.
pub fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let &[a, b, c, d, e, f] = rest.first_chunk()?;
    let length = u32::from_ne_bytes([a, b, c, d]) as usize;
    let body = rest.get(HEADER_BYTES..length)?;
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((u16::from_ne_bytes([e, f]), body))
}

pub fn attribute(mut rest: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = rest.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}
