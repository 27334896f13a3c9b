//! What a lab's control plane uses, as Linux counts it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};

use crate::lab::Lab;
use crate::lab::programs::COMPONENTS;
use crate::system::process::stat;

pub struct Meter {
    processes: Vec<(String, u32)>,
    data: Vec<PathBuf>,
}

pub struct Reading {
    pub at: Instant,
    pub cpu: Duration,
    pub memory_mib: u64,
    pub files: usize,
    pub disk_mib: u64,
}

impl Meter {
    pub fn of(lab: &Lab) -> Result<Self> {
        let programs = lab.layout.shape.programs().into_iter().filter(|program| COMPONENTS.contains(&program.role));
        let pid = |program| lab.engine().pid(program)?.context("a program does not run; see `keelson status`");
        let processes = programs.map(|program| Ok((program.name(), pid(program)?))).collect::<Result<_>>()?;
        Ok(Self { processes, data: lab.layout.shape.store_hosts().map(|host| lab.data_folder(host)).collect() })
    }

    pub fn read(&self) -> Result<Reading> {
        let sizes = self
            .data
            .iter()
            .flat_map(walkdir::WalkDir::new)
            .flatten()
            .filter_map(|file| Some(file.metadata().ok()?.len()));
        let mut sum = Reading {
            at: Instant::now(),
            cpu: Duration::ZERO,
            memory_mib: 0,
            files: 0,
            disk_mib: sizes.sum::<u64>() >> 20,
        };
        let page_bytes = sysconf(SysconfVar::PAGE_SIZE)?.context("the size of a page is unknown")?.unsigned_abs();
        for (name, pid) in &self.processes {
            let stat = stat(*pid).with_context(|| format!("{name} has ended"))?;
            sum.cpu += stat.cpu;
            sum.memory_mib += (stat.resident_pages * page_bytes) >> 20;
            sum.files += std::fs::read_dir(format!("/proc/{pid}/fd"))?.count();
        }
        Ok(sum)
    }
}
