//! The pointers among objects, gathered in one pass over the memory.
//!
//! Following pointers through another process would take a system call for each object. So the memory is read once, in
//! order, and only the pointers are kept.

use std::ops::Range;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

const WORD: u64 = 8;
/// The base-2 logarithm of the number of addresses that one entry of [`Graph::index`] covers.
const INDEX_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Reachable,
    /// Nothing points to the object.
    Lost,
    /// Only other lost objects point to it.
    IndirectlyLost,
}

pub struct Graph<'a> {
    /// The addresses of each node, in order. Objects that overlap are one node, so that each word has one owner.
    nodes: Vec<Range<u64>>,
    node_of_object: Vec<u32>,
    /// For each page in which nodes start, their numbers.
    index: FxHashMap<u64, Range<u32>>,
    is_reached: Vec<bool>,
    /// The pointers from one node to another, in the order of the first.
    edges: Vec<(u32, u32)>,
    /// The first node that the scan has not passed.
    next_node: usize,
    /// The dead ranges, from the first that the scan has not passed.
    dead: &'a [Range<u64>],
}

impl<'a> Graph<'a> {
    /// `objects` and `dead` are in order of their starts. A word in a dead range is no root, but may be in an object.
    pub fn new(objects: impl Iterator<Item = Range<u64>>, dead: &'a [Range<u64>]) -> Result<Graph<'a>> {
        let mut nodes = Vec::<Range<u64>>::new();
        let mut node_of_object = Vec::new();
        let mut index = FxHashMap::<u64, Range<u32>>::default();
        for object in objects {
            ensure!(nodes.len() < u32::MAX as usize, "there are more than {} objects", u32::MAX);
            // An empty object has an address all the same.
            let end = object.end.max(object.start.saturating_add(1));
            match nodes.last_mut() {
                Some(last) if object.start < last.end => last.end = last.end.max(end),
                _ => {
                    let number = nodes.len() as u32;
                    index.entry(object.start >> INDEX_BITS).or_insert(number..number).end = number + 1;
                    nodes.push(object.start..end);
                }
            }
            node_of_object.push(nodes.len() as u32 - 1);
        }
        let is_reached = vec![false; nodes.len()];
        Ok(Graph { nodes, node_of_object, index, is_reached, edges: Vec::new(), next_node: 0, dead })
    }

    /// The node that `word` points into.
    fn target(&self, word: u64) -> Option<usize> {
        if word < self.nodes.first()?.start || word > self.nodes.last()?.end {
            return None;
        }
        let near = self.index.get(&(word >> INDEX_BITS));
        let near = near.map_or(0..self.nodes.len(), |numbers| numbers.start as usize..numbers.end as usize);
        let number = (near.start + self.nodes[near].partition_point(|node| node.start <= word)).checked_sub(1)?;
        let node = &self.nodes[number];
        // In C++, `new T[0]` allocates one word for the length, and returns the address behind it.
        let is_empty_array = word == node.end && node.end - node.start == WORD;
        (word < node.end || is_empty_array).then_some(number)
    }

    pub fn add_root(&mut self, word: u64) {
        if let Some(target) = self.target(word) {
            self.is_reached[target] = true;
        }
    }

    /// Notes the pointers in `bytes`, which are at the aligned address `start`. Each call must be for higher addresses
    /// than the one before.
    pub fn scan(&mut self, start: u64, bytes: &[u8]) {
        let (words, _) = bytes.as_chunks();
        for (position, &word) in words.iter().enumerate() {
            let Some(target) = self.target(u64::from_le_bytes(word)) else { continue };
            if self.is_reached[target] {
                continue;
            }
            let address = start + WORD * position as u64;
            match self.owner(address) {
                Some(owner) if owner == target => {}
                Some(owner) if !self.is_reached[owner] => self.edges.push((owner as u32, target as u32)),
                None if self.is_dead(address) => {}
                _ => self.is_reached[target] = true,
            }
        }
    }

    /// The node that has the whole word at `address`.
    fn owner(&mut self, address: u64) -> Option<usize> {
        while self.nodes.get(self.next_node)?.end < address + WORD {
            self.next_node += 1;
        }
        (self.nodes[self.next_node].start <= address).then_some(self.next_node)
    }

    fn is_dead(&mut self, address: u64) -> bool {
        while self.dead.first().is_some_and(|range| range.end <= address) {
            self.dead = &self.dead[1..];
        }
        self.dead.first().is_some_and(|range| range.start <= address)
    }

    /// Follows the pointers from the roots, and returns what that shows of each object.
    pub fn finish(self) -> Vec<Reach> {
        let Graph { node_of_object, mut is_reached, edges, .. } = self;
        let mut first_edge = vec![edges.len(); is_reached.len()];
        for (position, &(from, _)) in edges.iter().enumerate().rev() {
            first_edge[from as usize] = position;
        }
        let mut open = Vec::from_iter((0..is_reached.len() as u32).filter(|&node| is_reached[node as usize]));
        while let Some(node) = open.pop() {
            for &(_, to) in edges[first_edge[node as usize]..].iter().take_while(|&&(from, _)| from == node) {
                if !std::mem::replace(&mut is_reached[to as usize], true) {
                    open.push(to);
                }
            }
        }
        let mut reach = Vec::from_iter(is_reached.iter().map(|&it| if it { Reach::Reachable } else { Reach::Lost }));
        for &(_, to) in edges.iter().filter(|&&(_, to)| !is_reached[to as usize]) {
            reach[to as usize] = Reach::IndirectlyLost;
        }
        node_of_object.into_iter().map(|node| reach[node as usize]).collect()
    }
}
