//! Tells which processes the kernel has killed for lack of memory.
//!
//! The kernel names its victims only in its log. But anyone may read how many there have been, so a process
//! that is killed just after that count has risen is taken to be a victim.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::process::Pid;
use crate::process::headroom;

/// A large process may take this long to end once it has been killed.
const MAX_TIME_TO_END: Duration = Duration::from_secs(3);
/// One poll adds no more kills than this.
const MAX_NEW_KILLS: u64 = 1024;

#[derive(Default)]
pub struct MemoryKills {
    /// The kernel's count at the last poll, if it could be read.
    count: Option<u64>,
    /// The oldest kill comes first.
    recent: VecDeque<Kill>,
}

struct Kill {
    first_seen: Instant,
    victim: Option<Pid>,
}

impl MemoryKills {
    /// Reads the kernel's count. Call this often, so that no old kill is taken for a recent one.
    pub fn poll(&mut self) {
        self.observe(headroom::kills_for_memory(), Instant::now());
    }

    fn observe(&mut self, count: Option<u64>, now: Instant) {
        if let (Some(before), Some(after)) = (self.count, count) {
            for _ in 0..after.saturating_sub(before).min(MAX_NEW_KILLS) {
                self.recent.push_back(Kill { first_seen: now, victim: None });
            }
        }
        self.count = count;
        self.recent.retain(|kill| now - kill.first_seen <= MAX_TIME_TO_END);
    }

    /// Whether a process that has just ended unannounced was killed for lack of memory.
    pub fn has_killed(&mut self, pid: Pid) -> bool {
        self.poll();
        self.assign(pid)
    }

    /// Makes the process the victim of a recent kill, and returns whether there was one for it.
    fn assign(&mut self, pid: Pid) -> bool {
        // Kills get their victims from the oldest on, so a process that has a kill already finds that one
        // first.
        let kill = self.recent.iter_mut().find(|kill| kill.victim.is_none_or(|victim| victim == pid));
        let Some(kill) = kill else { return false };
        kill.victim = Some(pid);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_explains_one_end_and_only_for_a_while() {
        let mut kills = MemoryKills::default();
        let start = Instant::now();
        kills.observe(Some(7), start);
        assert!(!kills.assign(Pid(100)));
        kills.observe(Some(8), start);
        assert_eq!([100, 101, 100].map(|pid| kills.assign(Pid(pid))), [true, false, true]);
        kills.observe(Some(9), start);
        kills.observe(Some(9), start + 2 * MAX_TIME_TO_END);
        assert!(!kills.assign(Pid(102)));
    }
}
