//! The function that is being written, with its code and labels, and the scopes and functions around it.

use std::collections::HashMap;

use super::{Entity, Scope};
use crate::go::model::{FileId, SourcePosition};
use crate::go::source::ir::scalar::Scalar;
use crate::go::source::ir::{Expr, FuncId, Function, Home, Instr, Label, VarId};

#[derive(Default)]
pub struct Builder<'a> {
    pub id: FuncId,
    pub function: Function,
    pub closures: usize,
    pub named_labels: HashMap<&'a str, Label>,
    /// The statements that `break` and `continue` may refer to, outermost first.
    pub exits: Vec<Exit<'a>>,
}

/// The current position of the lowering from Go syntax to instructions: its file, line and scopes, and the functions
/// whose code is being emitted.
#[derive(Default)]
pub struct Context<'a> {
    pub file: FileId,
    /// The first line of the current statement.
    pub line: u32,
    pub scopes: Vec<Scope<'a>>,
    /// The unfinished functions around the one being lowered in `builder`, outermost first. There are some when that
    /// one is a function literal.
    pub enclosing: Vec<Builder<'a>>,
    pub builder: Builder<'a>,
}

pub struct Exit<'a> {
    pub name: Option<&'a str>,
    pub on_break: Label,
    pub on_continue: Option<Label>,
    pub on_fallthrough: Option<Label>,
}

impl<'a> Context<'a> {
    pub fn bind(&mut self, name: &'a str, entity: Entity<'a>) {
        if let Some(scope) = self.scopes.last_mut().filter(|_| name != "_") {
            scope.insert(name, entity);
        }
    }

    /// Records `variable` as captured by the closure being lowered, and by each closure around it up to `home`, the
    /// function that declares the variable.
    pub fn capture(&mut self, variable: VarId, home: Home) {
        let inside_out = [&mut self.builder].into_iter().chain(self.enclosing.iter_mut().rev());
        for builder in inside_out.take_while(|builder| home != Home::Local(builder.id)) {
            if !builder.function.captures.contains(&variable) {
                builder.function.captures.push(variable);
            }
        }
    }

    pub fn emit(&mut self, instr: Instr) {
        let function = &mut self.builder.function;
        function.code.push(instr);
        function.positions.push(SourcePosition { file: self.file, line: self.line });
    }

    pub fn label(&mut self) -> Label {
        let labels = &mut self.builder.function.labels;
        labels.push(0);
        labels.len() - 1
    }

    pub fn place(&mut self, label: Label) {
        let function = &mut self.builder.function;
        function.labels[label] = function.code.len();
    }

    /// Emits a branch that goes to `no` unless `condition` holds.
    pub fn unless(&mut self, condition: Expr, no: Label) {
        let yes = self.label();
        self.branch(condition, yes, no);
        self.place(yes);
    }

    pub fn branch(&mut self, condition: Expr, yes: Label, no: Label) {
        self.emit(match condition {
            Expr::Const(Scalar::Bool(holds)) => Instr::Jump(if holds { yes } else { no }),
            condition => Instr::Branch { condition, yes, no },
        });
    }
}
