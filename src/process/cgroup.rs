//! Finds the folders of the cgroups that a process is in.

use std::path::{Component, Path, PathBuf};

use super::{Pid, kernel_file};

/// Returns the folder of a process's cgroup for a controller such as `memory` or `pids`, followed by the
/// folders of its ancestors. Cgroups that are not mounted where memrec runs are left out.
pub fn folders(pid: Pid, controller: &str) -> Vec<PathBuf> {
    let memberships = kernel_file::read(format!("/proc/{pid}/cgroup"));
    let mounts = kernel_file::read("/proc/self/mountinfo");
    find_folders(&memberships, &mounts, controller).unwrap_or_default()
}

fn find_folders(memberships: &str, mounts: &str, controller: &str) -> Option<Vec<PathBuf>> {
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    // Each line is `NUMBER:CONTROLLERS:PATH`. The line for version 2 lists no controllers, and stands for all
    // those that no hierarchy of version 1 has taken.
    let mut hierarchies = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let in_version_1 = hierarchies.clone().find(|(controllers, _)| has_controller(controllers));
    let (_, cgroup) = in_version_1.or_else(|| hierarchies.find(|(controllers, _)| controllers.is_empty()))?;

    let folders_under = |mount: Mount| {
        let has_hierarchy = match in_version_1 {
            Some(_) => mount.kind == "cgroup" && has_controller(mount.options),
            None => mount.kind == "cgroup2",
        };
        let below = Path::new(cgroup).strip_prefix(&mount.root).ok()?;
        // A cgroup outside memrec's namespace has `..` in its path.
        let is_outside = below.components().any(|part| part == Component::ParentDir);
        if !has_hierarchy || is_outside {
            return None;
        }
        Some(Vec::from_iter(below.ancestors().map(|ancestor| mount.point.join(ancestor))))
    };
    // A hierarchy may be mounted several times. The mount that shows the most ancestors is the best.
    mounts.lines().filter_map(Mount::parse).filter_map(folders_under).max_by_key(Vec::len)
}

/// A line of `/proc/self/mountinfo`.
struct Mount<'a> {
    /// The folder within the file system that appears at `point`.
    root: PathBuf,
    point: PathBuf,
    kind: &'a str,
    options: &'a str,
}

impl<'a> Mount<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        // The line is `ID PARENT DEVICE ROOT POINT ... - KIND SOURCE OPTIONS`.
        let (mount, file_system) = line.split_once(" - ")?;
        let unescape = |path: &str| PathBuf::from(path.replace(r"\040", " ").replace(r"\134", r"\"));
        let mut paths = mount.split(' ').skip(3).map(unescape);
        let root = paths.next()?;
        let point = paths.next()?;
        let mut words = file_system.split(' ');
        let kind = words.next()?;
        let options = words.nth(1)?;
        Some(Self { root, point, kind, options })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
        30 22 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n\
        31 22 0:27 /docker/a\\134x2db /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";

    fn folders(memberships: &str, controller: &str) -> Vec<PathBuf> {
        find_folders(memberships, MOUNTS, controller).unwrap_or_default()
    }

    #[test]
    fn a_controller_is_found_in_whichever_version_has_it() {
        let hybrid = "4:memory:/docker/a\\x2db/job\n0::/pod/app\n";
        assert_eq!(
            folders(hybrid, "memory"),
            ["/sys/fs/cgroup/memory/job", "/sys/fs/cgroup/memory"].map(Path::new)
        );
        let unified = ["pod/app", "pod", ""].map(|below| Path::new("/sys/fs/cgroup/unified").join(below));
        assert_eq!(folders(hybrid, "pids"), unified);
    }

    #[test]
    fn a_cgroup_that_is_not_mounted_here_has_no_folder() {
        for memberships in ["0::/../other\n", "4:memory:/docker/other\n0::/\n", ""] {
            assert!(folders(memberships, "memory").is_empty(), "{memberships}");
        }
    }
}
