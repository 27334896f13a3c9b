//! Making and removing control groups, on cgroup v1 and v2.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

/// Makes the top-level group `name` in every hierarchy, with all controllers. It is safe to repeat.
pub fn create(name: &str) -> Result<()> {
    for top in hierarchies(&fs::read_to_string("/proc/self/mounts")?).map(Path::new) {
        let group = top.join(name);
        fs::create_dir_all(&group).with_context(|| format!("cannot make {}", group.display()))?;
        // On v1, a new cpuset is empty and admits no process.
        for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| top.join(file).exists()) {
            fs::write(group.join(file), fs::read(top.join(file))?)?;
        }
        for controller in fs::read_to_string(top.join("cgroup.controllers")).unwrap_or_default().split_whitespace() {
            // Whoever needs one that is refused says so.
            let _refused = fs::write(top.join("cgroup.subtree_control"), format!("+{controller}"));
        }
    }
    Ok(())
}

/// Removes the top-level group `name`, with all below it, from every hierarchy. Fails while a process is inside.
pub fn remove(name: &str) -> Result<()> {
    for hierarchy in hierarchies(&fs::read_to_string("/proc/self/mounts")?) {
        let group = Path::new(hierarchy).join(name);
        remove_tree(&group).with_context(|| format!("cannot remove {}", group.display()))?;
    }
    Ok(())
}

pub fn hierarchies(mounts: &str) -> impl Iterator<Item = &str> {
    mounts.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, folder, "cgroup" | "cgroup2", ..] if folder.starts_with("/sys/fs/cgroup") => Some(folder),
        _ => None,
    })
}

/// A group's files cannot be unlinked; they go with its folder.
fn remove_tree(group: &Path) -> std::io::Result<()> {
    let entries = match group.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(group)
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_both_versions() {
        let mounts = "tmpfs /sys/fs/cgroup tmpfs ro 0 0\n\
                      cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n\
                      cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n\
                      cgroup2 /srv/jail/sys/fs/cgroup cgroup2 ro 0 0\n";
        let found: Vec<_> = super::hierarchies(mounts).collect();
        assert_eq!(found, ["/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/unified"]);
    }
}
