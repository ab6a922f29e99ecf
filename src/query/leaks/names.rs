//! Names what holds reachable blocks, and the steps of lost cycles.

use std::collections::BTreeMap;

use super::HeldBy;
use crate::format::{Area, Holder, ModuleAddress, NodeId, Place};
use crate::profile::Tally;
use crate::query::Answer;

impl Answer<'_> {
    /// The names of some holders' roots, with the bytes that each holds, the most first.
    pub fn name_holders(&mut self, holders: &[(HeldBy, Tally)]) -> Vec<(String, f64)> {
        let mut bytes = BTreeMap::<String, f64>::new();
        for &((holder, image), ref tally) in holders {
            let root = if let Holder::Node(node) = holder { self.root_of(image, node) } else { holder };
            let name = match root {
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
                Holder::Node(_) => "several roots".into(),
            };
            *bytes.entry(name).or_default() += tally.bytes;
        }
        let mut named = Vec::from_iter(bytes);
        named.sort_by(|a, b| b.1.total_cmp(&a.1));
        named
    }

    fn root_of(&self, image: u32, mut node: NodeId) -> Holder {
        let Some(report) = self.profile.images[image as usize].scans.last() else {
            return Holder::Node(node);
        };
        let mut address = u64::MAX;
        loop {
            return match report.findings.holders[node.0 as usize].place {
                Place::Under { parent, offsets } => {
                    (node, address) = (parent, offsets.first.into());
                    continue;
                }
                Place::Area(Area::Globals(module)) => Holder::Global(ModuleAddress { module, address }),
                Place::Area(Area::ThreadLocals(_)) => Holder::ThreadLocal,
                Place::Area(Area::Frame { .. } | Area::Register { .. } | Area::Stack) => Holder::Stack,
                Place::Area(Area::Runtime) => Holder::Loader,
                Place::Area(Area::Mapping | Area::Ignored | Area::Doubtful) => Holder::Mapping,
                Place::Shared => Holder::Node(node),
            };
        }
    }

    /// Each step of a cycle in an image's last scan.
    pub fn name_lost_cycle(&mut self, (image, cycle): (u32, u32)) -> Vec<String> {
        let report = self.profile.images[image as usize].scans.last();
        let steps = report.into_iter().flat_map(|report| &report.findings.cycles[cycle as usize].0);
        steps.map(|step| format!("+{}", step.offset)).collect()
    }
}
