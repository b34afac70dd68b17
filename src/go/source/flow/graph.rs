//! The constraint graph. Each node has a set of tokens and a list of uses, and each use is applied once to each token.

use rustc_hash::FxHashSet;

/// The limit on the tokens of one node. Any further token escapes, and the node gets [`Token::Foreign`] in its place.
/// That keeps the work linear in the size of the program.
const MAX_TOKENS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node(u32);

impl Node {
    /// The node that never has a token. Whatever is added to it is dropped.
    pub const EMPTY: Node = Node(0);
    /// The node whose only token is [`Token::Foreign`].
    pub const FOREIGN: Node = Node(1);
    /// The node that stands for code outside the module. Whatever is added to it escapes.
    pub const ESCAPED: Node = Node(2);
}

/// An abstract value. Tokens for channels sort in the order of their channel ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Token {
    Made(u32),
    Timer,
    Context,
    Foreign,
    Function(u32),
    /// A pointer, slice, array or map.
    Cell {
        content: Node,
        key: Node,
    },
    /// An interface value that holds this type.
    Type(u32),
    /// An interface value made from a type parameter.
    AnyType,
}

/// A constraint: something to do with each token of a node.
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
    /// The value is called by code that is not analysed. If it is a function, `given` gets a foreign value too.
    Lend {
        given: Node,
    },
    Escape,
}

#[derive(Default)]
struct Set {
    /// The node's tokens, sorted.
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

    /// Takes a pair of a token and a use that has not been applied to it yet.
    pub fn next(&mut self) -> Option<(Token, Use)> {
        self.pending.pop()
    }
}
