//! `keelson image`

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::commands::progress::{say, step};
use crate::lab::programs::Role;
use crate::lab::{AnyChoice, images};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Load images on every node that runs
    Import {
        #[command(flatten)]
        lab: AnyChoice,
        /// OCI or Docker archives, plain or gzipped, as `docker save` writes
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

pub fn run(Verb::Import { lab, files }: Verb) -> Result<()> {
    let lab = lab.open()?;
    ensure!(!lab.layout.shape.nodes.is_empty(), "the lab {} has no nodes to hold images", lab.name);
    let mut hosts = Vec::new();
    for host in lab.layout.shape.node_hosts() {
        match lab.engine().pid(Role::Containerd.on(host))? {
            Some(_) => hosts.push(host),
            None => say(&format!("Leaving out {host}, whose containerd has exited.")),
        }
    }
    ensure!(!hosts.is_empty(), "no node of the lab {} is running", lab.name);
    for file in files {
        step(&format!("Importing {}", file.display()), || {
            hosts.iter().try_for_each(|&host| {
                let archive = open(&file).with_context(|| format!("cannot read {}", file.display()))?;
                images::import(&lab, host, archive)
                    .with_context(|| format!("{host} cannot load {} as an OCI or Docker archive", file.display()))
            })
        })?;
    }
    Ok(())
}

fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    ensure!(path.metadata()?.is_file(), "it is read once for each node, so it must be an ordinary file");
    let mut file = BufReader::new(File::open(path)?);
    Ok(if file.fill_buf()?.starts_with(&GZIP_MAGIC) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}
