//! Finds the threads that have ended and were never joined. Each of them keeps its stack.

use std::cmp::Reverse;

use indexmap::IndexMap;

use crate::format::{StackId, UnjoinedThreads};
use crate::image::Image;
use crate::scan::graph::Graph;

/// Groups the unjoined threads by where they were started, the largest group first. `pthread_create` allocates a
/// block for each thread, and that block's stack tells the place.
pub fn find(graph: &Graph, image: &Image) -> Vec<UnjoinedThreads> {
    let mut sites = IndexMap::<Option<StackId>, UnjoinedThreads>::new();
    for thread in graph.heap.threads.ended.iter().filter(|thread| thread.waits_to_be_joined) {
        let block = graph.blocks().at(thread.vector);
        let stack = block.and_then(|block| graph.recorded(block)).map(|sample| sample.stack);
        let site = sites.entry(stack).or_insert(UnjoinedThreads { stack, ..UnjoinedThreads::default() });
        site.threads += 1;
        site.resident += image.resident.bytes_within(thread.stack.clone());
    }
    let mut sites = Vec::from_iter(sites.into_values());
    sites.sort_by_key(|site| Reverse(site.threads));
    sites
}
