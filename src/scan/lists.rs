//! A list for each vertex of a graph, such as the list of its successors, and depth-first searches over such lists.
//!
//! Nothing here recurses, since a linked list in a heap may have millions of nodes.

/// For each vertex, a list of values. All the values are in one array.
pub struct Lists<T> {
    /// The place in `values` where each list begins, followed by the place where the last list ends.
    bounds: Vec<u32>,
    values: Vec<T>,
}

impl<T: Copy + Default> Lists<T> {
    pub fn with_capacity(vertices: usize) -> Self {
        let mut bounds = Vec::with_capacity(vertices + 1);
        bounds.push(0);
        Self { bounds, values: Vec::new() }
    }

    /// Adds the next vertex's list.
    pub fn push(&mut self, list: impl Iterator<Item = T>) {
        self.values.extend(list);
        self.bounds.push(self.values.len() as u32);
    }

    /// Sorts pairs of a vertex and a value into lists, by counting. Each list keeps the order of its values.
    pub fn gather(vertices: usize, pairs: impl Iterator<Item = (u32, T)> + Clone) -> Self {
        // Each vertex's count is stored two places up. Summing the counts then leaves the start of its list one place
        // up, and filling the list moves that to its end, which is the start of the next vertex's list.
        let mut bounds = vec![0u32; vertices + 2];
        for (vertex, _) in pairs.clone() {
            bounds[vertex as usize + 2] += 1;
        }
        for index in 2..bounds.len() {
            bounds[index] += bounds[index - 1];
        }
        let mut values = vec![T::default(); bounds[vertices + 1] as usize];
        for (vertex, value) in pairs {
            let next_place = &mut bounds[vertex as usize + 1];
            values[*next_place as usize] = value;
            *next_place += 1;
        }
        bounds.pop();
        Self { bounds, values }
    }

    pub fn vertices(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline]
    pub fn of(&self, vertex: u32) -> &[T] {
        &self.values[self.bounds[vertex as usize] as usize..self.bounds[vertex as usize + 1] as usize]
    }

    /// Returns each value with its vertex.
    pub fn pairs(&self) -> impl Iterator<Item = (u32, T)> + Clone {
        (0..self.vertices() as u32)
            .flat_map(|vertex| self.of(vertex).iter().map(move |&value| (vertex, value)))
    }
}

impl Lists<u32> {
    /// Searches depth first from vertex 0. It calls `visit` with each vertex that it finds, and with the path from
    /// vertex 0 to that vertex's parent.
    pub fn depth_first(&self, mut visit: impl FnMut(u32, &[u32])) {
        let mut is_seen = vec![false; self.vertices()];
        is_seen[0] = true;
        visit(0, &[]);
        let mut path = vec![0];
        // For each vertex on the path, this has how many of its successors have been tried.
        let mut tried_counts = vec![0u32];
        while let Some((&vertex, tried)) = path.last().zip(tried_counts.last_mut()) {
            let Some(&next) = self.of(vertex).get(*tried as usize) else {
                path.pop();
                tried_counts.pop();
                continue;
            };
            *tried += 1;
            if !is_seen[next as usize] {
                is_seen[next as usize] = true;
                visit(next, &path);
                path.push(next);
                tried_counts.push(0);
            }
        }
    }

    /// Returns the vertices that vertex 0 leads to, in the order in which a depth-first search is done with them.
    pub fn finishing_order(&self) -> Vec<u32> {
        let mut finished = Vec::with_capacity(self.vertices());
        let mut open = Vec::new();
        self.depth_first(|vertex, path| {
            finished.extend(open.drain(path.len()..).rev());
            open.push(vertex);
        });
        finished.extend(open.into_iter().rev());
        finished
    }
}
