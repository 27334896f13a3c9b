//! How each version of cgroups tells what a group uses.

use anyhow::Result;

use super::settings::Version;
use crate::usage::{Usage, counter};

/// `read` gives the text of one of the group's files.
pub fn usage(version: Version, read: impl Fn(&str) -> Result<String>) -> Result<Usage> {
    // On v1, a hierarchy that we do not limit has the group only once the runtime has put a container in it.
    let optional = |file| read(file).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let (current, below, anonymous, cpu_nanos) = match version {
        Version::V1 => ("memory.usage_in_bytes", "total_", "rss", optional("cpuacct.usage")),
        Version::V2 => ("memory.current", "", "anon", counter(&read("cpu.stat")?, "usage_usec")? * 1000),
    };
    let (memory, details): (u64, _) = (read(current)?.trim().parse()?, read("memory.stat")?);
    let detail = |name| counter(&details, &format!("{below}{name}"));
    Ok(Usage {
        cpu_nanos,
        memory,
        working_set: memory.saturating_sub(detail("inactive_file")?),
        resident: detail(anonymous)?,
        page_faults: detail("pgfault")?,
        major_page_faults: detail("pgmajfault")?,
        processes: optional("pids.current"),
    })
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn both_versions_tell_the_same() {
        let v1 = [
            ("cpuacct.usage", "7000\n"),
            ("memory.usage_in_bytes", "100\n"),
            (
                "memory.stat",
                "rss 0\ninactive_file 0\ntotal_rss 50\ntotal_pgfault 9\ntotal_pgmajfault 1\ntotal_inactive_file 30\n",
            ),
            ("pids.current", "3\n"),
        ];
        let v2 = [
            ("cpu.stat", "usage_usec 7\nuser_usec 5\n"),
            ("memory.current", "100\n"),
            ("memory.stat", "anon 50\ninactive_anon 2\ninactive_file 30\npgfault 9\npgmajfault 1\n"),
            ("pids.current", "3\n"),
        ];
        let (cpu_nanos, memory, working_set, resident) = (7000, 100, 70, 50);
        let expected =
            Usage { cpu_nanos, memory, working_set, resident, page_faults: 9, major_page_faults: 1, processes: 3 };
        for (version, files) in [(Version::V1, v1), (Version::V2, v2)] {
            let read =
                |name: &str| files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned()).context("absent");
            assert_eq!(usage(version, read).unwrap(), expected);
        }
    }
}
