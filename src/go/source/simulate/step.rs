//! Executes instructions.

use super::findings::Subject;
use super::value::{Callable, Lost, Object, Pointer, Sure, Value};
use super::{Frame, Goroutine, Invocation, Machine, State};
use crate::go::model::SourcePosition;
use crate::go::source::ir::scalar::Scalar;
use crate::go::source::ir::{Call, Expr, Instr, Label, Next, VarId};

impl Machine<'_> {
    pub(super) fn step(&mut self) -> Sure<()> {
        if let Some(invocation) = self.goroutine().pending.clone() {
            return self.invoke(invocation);
        }
        let Ok(&mut Frame { function, pc, .. }) = self.frame() else {
            self.goroutine().state = State::Ended;
            self.alive.retain(|&id| id != self.current);
            return Ok(());
        };
        let function = &self.program.functions[function];
        let at = function.positions[pc];
        match &function.code[pc] {
            Instr::Declare(variable, value) => {
                let value = self.eval(value)?;
                self.declare(*variable, value)?;
            }
            Instr::Assign(target, value) => {
                let value = self.eval(value)?;
                self.assign(target, value)?;
            }
            Instr::Delete(map, key) => {
                let (Value::Map(map), key) = (self.plain(map)?, self.eval(key)?) else { return Err(Lost) };
                if let Some(index) = self.find(map, &key)? {
                    self.heap.entries(map)?[index] = None;
                }
            }
            Instr::Call(call, results) => self.goroutine().pending = Some(self.invocation(call, results, at)?),
            Instr::Defer(call) => {
                let invocation = self.invocation(call, &[], at)?;
                self.frame()?.deferred.push(invocation);
            }
            Instr::Go(call, site) => {
                let invocation = self.invocation(call, &[], site.at)?;
                self.spawn(invocation);
            }
            Instr::Close { channel, site, .. } => self.close(channel, site.at)?,
            Instr::Communicate { cases, default, .. } => return self.communicate(cases, *default),
            Instr::Next(next) => {
                if !self.next(next)? {
                    return self.jump(next.done);
                }
            }
            Instr::Jump(to) => return self.jump(*to),
            Instr::Branch { condition, yes, no } => {
                let Value::Scalar(Scalar::Bool(holds)) = self.plain(condition)? else { return Err(Lost) };
                return self.jump(if holds { *yes } else { *no });
            }
            Instr::Return => return self.leave(),
            Instr::Panic => return Err(Lost),
        }
        self.frame()?.pc += 1;
        Ok(())
    }

    pub(super) fn jump(&mut self, to: Label) -> Sure<()> {
        let program = self.program;
        let frame = self.frame()?;
        frame.pc = program.functions[frame.function].labels[to];
        Ok(())
    }

    pub(super) fn declare(&mut self, variable: VarId, value: Value) -> Sure<()> {
        let object = self.heap.add(Object::Value(value));
        self.frame()?.variables.insert(variable, object);
        Ok(())
    }

    /// Declares `variables` in the current frame with `values`, such as a call's results. If `values` is too short, the
    /// rest are unknown.
    pub(super) fn deliver(&mut self, variables: &[VarId], values: Vec<Value>) -> Sure<()> {
        let values = values.into_iter().chain(std::iter::repeat(Value::UNKNOWN));
        for (&variable, value) in variables.iter().zip(values) {
            self.declare(variable, value)?;
        }
        Ok(())
    }

    fn invocation(&mut self, call: &Call, results: &[VarId], at: SourcePosition) -> Sure<Invocation> {
        let callee = self.plain(&call.callee)?;
        let args = self.eval_all(&call.args)?;
        Ok(Invocation {
            callee,
            args,
            packed: call.packed,
            written: call.written.clone(),
            results: results.to_vec(),
            at,
        })
    }

    fn spawn(&mut self, invocation: Invocation) {
        let name = match invocation.callee.code() {
            Some(function) => self.program.functions[function].name.as_str().into(),
            None => invocation.written.clone(),
        };
        let child = self.goroutines.len();
        self.record(invocation.at, "starts", Subject::Goroutine(child));
        self.goroutines.push(Goroutine { name, state: State::Ready, frames: Vec::new(), pending: Some(invocation) });
        self.alive.push(child);
    }

    fn invoke(&mut self, invocation: Invocation) -> Sure<()> {
        let Value::Function(callable) = &invocation.callee else { return self.call_outside(&invocation) };
        let results = match &**callable {
            Callable::Code { .. } => return self.enter(&invocation, None),
            Callable::Library(known, receiver) => self.call_library(*known, receiver, &invocation)?,
            Callable::Cancel(context) => Some(self.cancel(*context, invocation.at)),
        };
        if let Some(results) = results {
            self.deliver(&invocation.results, results)?;
            self.goroutine().pending = None;
        }
        Ok(())
    }

    pub(super) fn enter(&mut self, invocation: &Invocation, once: Option<Pointer>) -> Sure<()> {
        let Value::Function(callable) = &invocation.callee else { return Err(Lost) };
        let Callable::Code { function: id, captured, receiver } = &**callable else { return Err(Lost) };
        let function = &self.program.functions[*id];
        let loses_results = !invocation.results.is_empty() && invocation.results.len() != function.results.len();
        if function.params.len() != invocation.args.len() || function.variadic && !invocation.packed || loses_results {
            return Err(Lost);
        }
        let variables = captured.iter().copied().collect();
        self.goroutine().frames.push(Frame { variables, once, ..Frame::new(*id, invocation.results.clone()) });
        self.goroutine().pending = None;
        let given = function.receiver.iter().zip(receiver).chain(function.params.iter().zip(&invocation.args));
        for (&variable, value) in given {
            self.declare(variable, value.clone())?;
        }
        Ok(())
    }

    /// Executes a `return`: starts the last deferred call, or leaves the function if none is left.
    fn leave(&mut self) -> Sure<()> {
        let function = self.frame()?.function;
        if let Some(deferred) = self.frame()?.deferred.pop() {
            self.goroutine().pending = Some(deferred);
            return Ok(());
        }
        if self.current == 0 && self.goroutine().frames.len() == 2 && Some(function) == self.program.main {
            self.goroutine().state = State::Exiting;
            return Ok(());
        }
        let results = self.program.functions[function].results.iter();
        let values = results.map(|&result| self.eval(&Expr::Var(result))).collect::<Sure<_>>()?;
        let frame = self.goroutine().frames.pop().ok_or(Lost)?;
        if let Some(once) = frame.once {
            self.finish_once(&once)?;
        }
        self.deliver(&frame.results, values)
    }

    /// Starts the next iteration of a `range`. Returns false if there is none.
    fn next(&mut self, next: &Next) -> Sure<bool> {
        let cursor = self.eval(&Expr::Var(next.cursor))?.as_size()?;
        let position = Value::int(cursor as i64);
        let turn = match self.plain(&Expr::Var(next.over))? {
            Value::Nil if next.may_receive.is_none() => None,
            Value::Scalar(Scalar::Int(count)) => ((cursor as i64) < count).then_some((position, Value::Nil, 1)),
            Value::Scalar(Scalar::Text(text)) => {
                text[cursor..].chars().next().map(|c| (position, Value::int(c as i64), c.len_utf8()))
            }
            Value::Aggregate(elements) => elements.get(cursor).map(|element| (position, element.clone(), 1)),
            Value::Slice(slice) => match slice.element(cursor) {
                Ok(element) => Some((position, self.heap.read(&element)?, 1)),
                Err(Lost) => None,
            },
            Value::Map(map) => {
                let mut rest = self.heap.entries(map)?.iter().skip(cursor).zip(1..);
                rest.find_map(|(entry, passed)| entry.clone().map(|(key, value)| (key, value, passed)))
            }
            _ => return Err(Lost),
        };
        let Some((key, value, passed)) = turn else { return Ok(false) };
        let cursor = Value::int((cursor + passed) as i64);
        self.deliver(&[next.key, next.value, next.cursor], vec![key, value, cursor]).map(|()| true)
    }
}
