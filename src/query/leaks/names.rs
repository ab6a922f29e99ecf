//! Names what holds reachable blocks, and the steps of lost cycles.

use std::collections::BTreeMap;

use super::HeldBy;
use crate::format::Holder;
use crate::profile::Tally;
use crate::query::Answer;

/// How much of the path to a block is named.
#[derive(Clone, Copy)]
pub enum Detail {
    /// Only the root.
    Root,
    /// A global or a thread-local alone, but the whole path from a function, which says little by itself.
    Variable,
    /// The whole path.
    Path,
}

impl Answer<'_> {
    /// The names of some holders, with the bytes that each holds, the most first.
    pub fn name_holders(&mut self, holders: &[(HeldBy, Tally)], detail: Detail) -> Vec<(String, f64)> {
        let mut bytes = BTreeMap::<String, f64>::new();
        for &((holder, image), ref tally) in holders {
            *bytes.entry(self.name_holder(holder, image, detail)).or_default() += tally.bytes;
        }
        let mut named = Vec::from_iter(bytes);
        named.sort_by(|a, b| b.1.total_cmp(&a.1));
        named
    }

    fn name_holder(&mut self, holder: Holder, image: u32, detail: Detail) -> String {
        match holder {
            Holder::Global(at) => match self.names.global(&self.profile.stacks, at) {
                Some(name) => name.to_string(),
                None => {
                    let module = self.profile.stacks.modules[at.module.0].path();
                    format!("a global in {}", module.file_name().unwrap_or_default().display())
                }
            },
            Holder::Stack => "a thread's stack".into(),
            Holder::ThreadLocal => "a thread-local".into(),
            Holder::Mapping => "a mapping".into(),
            Holder::Loader => "the dynamic loader".into(),
            Holder::Node(node) => {
                let paths = self.paths_of_last_scan(image);
                let wants_only_root = match detail {
                    Detail::Root => true,
                    Detail::Variable => paths.starts_in_variable(node),
                    Detail::Path => false,
                };
                let mut steps = paths.of(node);
                if wants_only_root {
                    steps.truncate(1);
                }
                steps.join(" → ")
            }
        }
    }

    /// Each step of a cycle in an image's last scan.
    pub fn name_lost_cycle(&mut self, (image, cycle): (u32, u32)) -> Vec<String> {
        let report = self.profile.images[image as usize].scans.last().cloned();
        report.map(|report| self.name_cycle(&report.findings.cycles[cycle as usize])).unwrap_or_default()
    }
}
