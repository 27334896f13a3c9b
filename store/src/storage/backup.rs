//! The backup file: a line that names the format, the state's chunks, each after its length, zeros up to a multiple of
//! 512 bytes, and the SHA-256 of all that. The last two are what `etcdctl snapshot save` looks for.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::Stream;
use keelson_proto_peer::Chunk;
use keelson_store_core::Disk;
use prost::Message;
use ring::digest::{self, SHA256, SHA256_OUTPUT_LEN};
use tokio::sync::mpsc;

use super::folder::FORMAT;
use super::load;

const HEADING_PREFIX: &str = "keelson-store backup ";
const MAX_HEADING_BYTES: u64 = 64;
const ALIGNMENT: usize = 512;

/// The pieces of the file. It ends after the first error.
pub fn write_backup(chunks: mpsc::Receiver<io::Result<Chunk>>) -> impl Stream<Item = io::Result<Bytes>> {
    let start = (chunks, digest::Context::new(&SHA256), 0);
    futures::stream::try_unfold(start, |(mut chunks, mut checksum, mut length)| async move {
        let Some(chunk) = chunks.recv().await.transpose()? else { return Ok(None) };
        let mut piece = if length == 0 { format!("{HEADING_PREFIX}{FORMAT}\n").into_bytes() } else { Vec::new() };
        piece.extend((chunk.encoded_len() as u32).to_be_bytes());
        chunk.encode(&mut piece)?;
        if chunk.last {
            piece.resize((length + piece.len()).next_multiple_of(ALIGNMENT) - length, 0);
        }
        checksum.update(&piece);
        length += piece.len();
        if chunk.last {
            piece.extend(checksum.clone().finish().as_ref());
        }
        Ok(Some((piece.into(), (chunks, checksum, length))))
    })
}

/// A backup whose checksum is right.
pub struct Backup {
    file: BufReader<File>,
    pub checksum: [u8; SHA256_OUTPUT_LEN],
}

pub fn read_backup(path: &Path) -> anyhow::Result<Backup> {
    let read = || {
        let mut file = BufReader::new(File::open(path)?);
        read_heading(&mut file)?;
        file.rewind()?;
        let checksum = verify(&mut file)?;
        file.rewind()?;
        read_heading(&mut file)?;
        anyhow::Ok(Backup { file, checksum })
    };
    read().with_context(|| format!("cannot read the backup {}", path.display()))
}

impl Backup {
    pub fn load_into(mut self, state: &mut impl Disk) -> io::Result<()> {
        loop {
            let (mut length, mut encoded) = ([0; 4], Vec::new());
            self.file.read_exact(&mut length)?;
            self.file.by_ref().take(u32::from_be_bytes(length).into()).read_to_end(&mut encoded)?;
            let chunk = Chunk::decode(Bytes::from(encoded))?;
            let last = chunk.last;
            load(state, chunk)?;
            if last {
                return Ok(());
            }
        }
    }
}

fn read_heading(file: &mut impl BufRead) -> anyhow::Result<()> {
    let mut line = Vec::new();
    file.take(MAX_HEADING_BYTES).read_until(b'\n', &mut line)?;
    match String::from_utf8_lossy(&line).trim_end().strip_prefix(HEADING_PREFIX).map(str::parse::<u32>) {
        Some(Ok(FORMAT)) => Ok(()),
        Some(Ok(other)) => bail!("it has format {other}, and this version reads only format {FORMAT}"),
        _ => bail!("it was not made by keelson-store"),
    }
}

fn verify(file: &mut BufReader<File>) -> anyhow::Result<[u8; SHA256_OUTPUT_LEN]> {
    let length = file.get_ref().metadata()?.len();
    let mut content = file.by_ref().take(length.saturating_sub(SHA256_OUTPUT_LEN as u64));
    let mut computed = digest::Context::new(&SHA256);
    while let piece @ [_, ..] = content.fill_buf()? {
        computed.update(piece);
        let taken = piece.len();
        content.consume(taken);
    }
    let mut stated = [0; SHA256_OUTPUT_LEN];
    let matches = file.read_exact(&mut stated).is_ok() && computed.finish().as_ref() == stated;
    ensure!(matches, "its checksum is wrong: it is damaged or was cut short");
    Ok(stated)
}
