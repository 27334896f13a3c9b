//! Holds back the packets that a fault's rules send here, each for as many milliseconds as its mark says.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nfq::{Message, Queue, Verdict};

use crate::fault::DELAY_QUEUE;

/// The kernel drops what comes beyond this, as a full router would.
const MAX_PACKETS: u32 = 65_536;
const TICK: Duration = Duration::from_micros(500);

pub fn run() -> Result<()> {
    let mut queue = Queue::open()?;
    queue.bind(DELAY_QUEUE).context("cannot take packets from the kernel")?;
    queue.set_copy_range(DELAY_QUEUE, 0)?;
    queue.set_queue_max_len(DELAY_QUEUE, MAX_PACKETS)?;
    let mut held: BTreeMap<(Instant, u32), Message> = BTreeMap::new();
    loop {
        queue.set_nonblocking(!held.is_empty());
        match queue.recv() {
            Ok(packet) => {
                let due = Instant::now() + Duration::from_millis(packet.get_nfmark().into());
                held.insert((due, packet.get_packet_id()), packet);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(TICK),
            // The kernel has forgotten a packet whose link went down.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error.into()),
        }
        for (_, mut packet) in held.extract_if(..(Instant::now(), 0), |_, _| true) {
            packet.set_nfmark(0);
            packet.set_verdict(Verdict::Accept);
            queue.verdict(packet)?;
        }
    }
}
