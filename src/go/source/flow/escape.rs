//! What code outside the module can do with what it is given, reflection included.

use super::Flow;
use super::graph::{Node, Token};
use crate::go::source::ir::types::{Type, TypeId, is_exported};
use crate::go::source::ir::{Field, FuncId};

impl Flow<'_> {
    pub(super) fn escape(&mut self, token: Token) {
        if !self.escaped.insert(token) {
            return;
        }
        match token {
            Token::Made(make) => self.expose(self.messages[make as usize]),
            Token::Cell { content, key } => {
                for node in [content, key] {
                    self.expose(node);
                }
            }
            Token::Function(function) => {
                self.kept.insert(function as usize);
                self.call_from_outside(function as usize, false);
            }
            Token::Type(ty) => self.expose_types(vec![ty as usize]),
            Token::AnyType => self.expose_types(self.program.type_arguments.clone()),
            Token::Timer | Token::Context | Token::Foreign => {}
        }
    }

    /// Records that code outside the Go module may read and write the location `node` of the points-to graph. Whatever
    /// it holds escapes, and it may hold any value from outside.
    pub(super) fn expose(&mut self, node: Node) {
        self.graph.copy(node, Node::ESCAPED);
        self.graph.add(node, Token::Foreign);
    }

    pub(super) fn call_from_outside(&mut self, id: FuncId, chooses_receiver: bool) {
        if chooses_receiver {
            self.bind_receiver(id, Node::FOREIGN);
        }
        if !self.callbacks.insert(id) {
            return;
        }
        self.reach(id);
        let program = self.program;
        for &param in &program.functions[id].params {
            let param = self.variable(param);
            self.graph.add(param, Token::Foreign);
        }
        for &result in &program.functions[id].results {
            let node = self.variable(result);
            self.graph.copy(node, Node::ESCAPED);
            self.graph.add(Node::ESCAPED, Token::Type(program.variables[result].ty as u32));
        }
    }

    /// Records that code outside the module has got values of the types in `pending`. It may then call their exported
    /// methods and access their exported fields, and so on for the types that those lead to.
    fn expose_types(&mut self, mut pending: Vec<TypeId>) {
        let types = &self.program.types;
        while let Some(ty) = pending.pop() {
            if !self.exposed_types.insert(ty) {
                continue;
            }
            match types.get(ty) {
                Type::Named(named) => {
                    let named = &types.named[*named];
                    pending.push(named.definition);
                    for (_, method) in named.methods.iter().filter(|(name, _)| is_exported(name)) {
                        self.kept.insert(method.function);
                        self.call_from_outside(method.function, true);
                    }
                }
                Type::Struct(fields) => {
                    for (index, field) in fields.iter().enumerate() {
                        if field.embedded || is_exported(&field.name) || self.uses_unsafe {
                            let node = self.field(Field { owner: ty, index });
                            self.expose(node);
                            pending.push(field.ty);
                        }
                    }
                }
                Type::Vague => self.graph.add(Node::ESCAPED, Token::AnyType),
                _ => pending.extend(types.parts(ty)),
            }
        }
    }
}
