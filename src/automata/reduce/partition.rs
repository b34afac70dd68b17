//! A partition of `0..n` that can be refined in time proportional to the elements that were marked.

pub struct Partition {
    /// All the elements, ordered so that each block of the partition is a contiguous range. During a split, the
    /// elements that were marked to be split off come first in their block.
    elements: Vec<usize>,
    /// The index of each element in `elements`.
    positions: Vec<usize>,
    /// For each element, the number of the block of the partition that holds it.
    owners: Vec<usize>,
    blocks: Vec<Block>,
    /// Scratch space for `split`, which divides each block of the partition into the elements that it was given and the
    /// rest. These are the blocks that hold a given element and have yet to be divided.
    touched: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Block {
    start: usize,
    unmarked: usize,
    end: usize,
}

impl Block {
    fn new(start: usize, end: usize) -> Self {
        Self { start, unmarked: start, end }
    }
}

impl Partition {
    /// The partition of `0..size` that has one block for each distinct `key`.
    pub fn by_key<K: Ord>(size: usize, key: impl Fn(usize) -> K) -> Self {
        let mut elements: Vec<usize> = (0..size).collect();
        elements.sort_by_key(|&element| key(element));
        let mut positions = vec![0; size];
        let mut owners = vec![0; size];
        let mut blocks = Vec::new();
        let mut start = 0;
        for alike in elements.chunk_by(|&first, &second| key(first) == key(second)) {
            for (offset, &element) in alike.iter().enumerate() {
                positions[element] = start + offset;
                owners[element] = blocks.len();
            }
            blocks.push(Block::new(start, start + alike.len()));
            start += alike.len();
        }
        Self { elements, positions, owners, blocks, touched: Vec::new() }
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    pub fn block_of(&self, element: usize) -> usize {
        self.owners[element]
    }

    pub fn members(&self, block: usize) -> &[usize] {
        &self.elements[self.blocks[block].start..self.blocks[block].end]
    }

    /// Splits each block into its elements that are in `marked` and the rest. The smaller half gets the new block
    /// number.
    pub fn split(&mut self, marked: impl IntoIterator<Item = usize>) {
        for element in marked {
            self.mark(element);
        }
        while let Some(number) = self.touched.pop() {
            let Block { start, unmarked, end } = self.blocks[number];
            let mut small = Block::new(start, unmarked);
            let mut large = Block::new(unmarked, end);
            if unmarked - start > end - unmarked {
                (small, large) = (large, small);
            }
            self.blocks[number] = large;
            if small.start < small.end {
                for &element in &self.elements[small.start..small.end] {
                    self.owners[element] = self.blocks.len();
                }
                self.blocks.push(small);
            }
        }
    }

    fn mark(&mut self, element: usize) {
        let number = self.owners[element];
        let position = self.positions[element];
        let block = &mut self.blocks[number];
        if position < block.unmarked {
            return;
        }
        if block.unmarked == block.start {
            self.touched.push(number);
        }
        self.positions.swap(element, self.elements[block.unmarked]);
        self.elements.swap(position, block.unmarked);
        block.unmarked += 1;
    }
}
