//! The constraint graph. Each node has a set of tokens and a list of uses, and each use is applied once to each token.

use rustc_hash::FxHashSet;

/// The limit on the size of one points-to set. Any further abstract value (token) is treated as escaping the module,
/// and the set gets [`Token::Foreign`] in its place. That keeps the work linear in the size of the program.
const MAX_TOKENS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node(u32);

impl Node {
    /// The node whose points-to set is always empty, for values that cannot lead to a channel or a function. Whatever
    /// is added to it is dropped.
    pub const EMPTY: Node = Node(0);
    /// The node whose points-to set is just [`Token::Foreign`], which stands for any value made by code outside the Go
    /// module.
    pub const FOREIGN: Node = Node(1);
    /// The sink of the points-to graph that stands for code outside the Go module. Any value that flows into it counts
    /// as escaped, so that such code may use it.
    pub const ESCAPED: Node = Node(2);
}

/// A member of a points-to set: an abstract value, such as the channels of one `make` or one function. Those for
/// channels sort in the order of their channel ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Token {
    Made(u32),
    Timer,
    Context,
    Foreign,
    Function(u32),
    /// A pointer, slice, array or map. `content` is the points-to node of what it points to or contains, and `key` is
    /// that of a map's keys.
    Cell {
        content: Node,
        key: Node,
    },
    /// An interface value whose dynamic type is the one with this id.
    Type(u32),
    /// An interface value made from a value of a type parameter, so that its dynamic type is not known.
    AnyType,
}

/// A constraint of the points-to analysis, attached to a node. It is applied to each abstract value that reaches the
/// node, to copy it, load or store through it, call it, and so on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    Copy(Node),
    Load {
        to: Node,
        keys: bool,
    },
    Store {
        from: Node,
        keys: bool,
    },
    Call(u32),
    Member(u32),
    /// The value may be called by code that is not analysed, as a callback is by `sort.Slice`, or an iterator function
    /// by a `range`. If it is a function, the points-to node `given`, which stands for what the iterator yields, gets
    /// an unknown value from outside the Go module.
    Lend {
        given: Node,
    },
    Escape,
}

#[derive(Default)]
struct Set {
    /// The node's points-to set: the abstract values that it may hold, sorted.
    tokens: Vec<Token>,
    uses: Vec<Use>,
}

pub struct Graph {
    sets: Vec<Set>,
    watched: FxHashSet<(Node, Use)>,
    pending: Vec<(Token, Use)>,
}

impl Default for Graph {
    fn default() -> Graph {
        let foreign = Set { tokens: vec![Token::Foreign], uses: Vec::new() };
        Graph {
            sets: vec![Set::default(), foreign, Set::default()],
            watched: FxHashSet::default(),
            pending: Vec::new(),
        }
    }
}

impl Graph {
    pub fn node(&mut self) -> Node {
        self.sets.push(Set::default());
        Node(self.sets.len() as u32 - 1)
    }

    pub fn holding(&mut self, token: Token) -> Node {
        let node = self.node();
        self.add(node, token);
        node
    }

    pub fn tokens(&self, node: Node) -> &[Token] {
        &self.sets[node.0 as usize].tokens
    }

    pub fn add(&mut self, node: Node, token: Token) {
        let set = &mut self.sets[node.0 as usize];
        match (node, set.tokens.binary_search(&token)) {
            (Node::EMPTY | Node::FOREIGN, _) | (_, Ok(_)) => {}
            (Node::ESCAPED, _) => self.pending.push((token, Use::Escape)),
            _ if set.tokens.len() >= MAX_TOKENS && token != Token::Foreign => {
                self.pending.push((token, Use::Escape));
                self.add(node, Token::Foreign);
            }
            (_, Err(index)) => {
                set.tokens.insert(index, token);
                self.pending.extend(set.uses.iter().map(|&usage| (token, usage)));
            }
        }
    }

    pub fn watch(&mut self, node: Node, usage: Use) {
        if node != Node::EMPTY && self.watched.insert((node, usage)) {
            let set = &mut self.sets[node.0 as usize];
            set.uses.push(usage);
            self.pending.extend(set.tokens.iter().map(|&token| (token, usage)));
        }
    }

    pub fn copy(&mut self, from: Node, to: Node) {
        if to != Node::EMPTY {
            self.watch(from, Use::Copy(to));
        }
    }

    /// Pops the solver's work list. The item is an abstract value that has reached a node, and a constraint of that
    /// node which has yet to be applied to it.
    pub fn next(&mut self) -> Option<(Token, Use)> {
        self.pending.pop()
    }
}
