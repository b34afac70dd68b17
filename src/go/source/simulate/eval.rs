//! Evaluates expressions.

use std::rc::Rc;

use gosyn::token::Operator;

use super::Machine;
use super::value::{Callable, Channel, Id, Lost, Object, Pointer, Slice, Sure, Value};
use crate::go::source::ir::library::{self, Known};
use crate::go::source::ir::scalar::{self, Scalar};
use crate::go::source::ir::types::{self, Type, TypeId};
use crate::go::source::ir::{Expr, Home, Member, Owner, VarId};

const MAX_ELEMENTS: usize = 1 << 12;

impl Machine<'_> {
    /// Evaluates the Go expression `expr` and, if the value is boxed in an interface, unwraps it. The simulator boxes
    /// the values of generic code too, so even a non-interface operand may need this.
    pub(super) fn plain(&mut self, expr: &Expr) -> Sure<Value> {
        self.eval(expr).map(Value::unboxed)
    }

    pub(super) fn eval(&mut self, expr: &Expr) -> Sure<Value> {
        Ok(match expr {
            Expr::Const(scalar) => Value::Scalar(scalar.clone()),
            Expr::Nil => Value::Nil,
            Expr::Zero(ty) => self.zero(*ty)?,
            Expr::Var(variable) => {
                let object = self.variable(*variable)?;
                self.heap.read(&Pointer::to(object))?
            }
            Expr::Receiver => self.receiver.clone(),
            Expr::Closure(function) => {
                let captures = self.program.functions[*function].captures.iter();
                let captured =
                    captures.map(|&variable| Ok((variable, self.variable(variable)?))).collect::<Sure<_>>()?;
                Value::function(Callable::Code { function: *function, captured, receiver: None })
            }
            Expr::Bound(function, receiver) => {
                let receiver = Some(self.plain(receiver)?);
                Value::function(Callable::Code { function: *function, captured: Vec::new(), receiver })
            }
            Expr::Library(Known::StandardStream) => Value::StandardStream,
            Expr::Library(Known::Other) => Value::UNKNOWN,
            Expr::Library(known) => Value::function(Callable::Library(*known, Value::Nil)),
            Expr::Foreign(operands) => {
                let operands = self.eval_all(operands)?;
                self.forget(&operands)?
            }
            Expr::Member(member) => self.member(member)?,
            Expr::Field(base, field) => match self.plain(base)? {
                Value::Aggregate(fields) => fields.get(field.index).cloned().ok_or(Lost)?,
                other => self.forget(&[other])?,
            },
            Expr::Index(base, index, element) => self.index(base, index, *element)?,
            Expr::Has(map, key) => match (self.plain(map)?, self.eval(key)?) {
                (Value::Map(map), key) => Value::bool(self.find(map, &key)?.is_some()),
                (Value::Nil, _) => Value::bool(false),
                _ => Value::UNKNOWN,
            },
            Expr::Deref(_) => self.place(expr)?.map_or(Ok(Value::UNKNOWN), |pointer| self.heap.read(&pointer))?,
            Expr::Address(target, _) => self.place(target)?.map_or(Value::UNKNOWN, Value::Pointer),
            Expr::Slice(base, bounds) => self.slice(base, bounds)?,
            Expr::Binary(operator, left, right, ty) => self.binary(*operator, left, right, *ty)?,
            Expr::Convert(value, ty) => match (self.plain(value)?, self.program.types.underlying(*ty)) {
                (Value::Scalar(scalar), _) => Value::Scalar(self.program.types.fit(scalar, *ty)),
                (Value::Slice(_) | Value::Nil, Type::String) => Value::UNKNOWN,
                (Value::Slice(_), Type::Array(..) | Type::Pointer(_)) => return Err(Lost),
                (value, _) => value,
            },
            Expr::Boxed(value, ty) => {
                match (self.eval(value)?, self.program.types.is_open(*ty) && !self.program.types.has_methods(*ty)) {
                    (Value::Nil, true) => Value::UNKNOWN,
                    (value, true) => value,
                    (value, false) => Value::Boxed(*ty, Rc::new(value.unboxed())),
                }
            }
            Expr::Is(value, ty) => {
                let value = self.eval(value)?;
                self.holds(&value, *ty).map_or(Value::UNKNOWN, Value::bool)
            }
            Expr::Assert(value, ty) => {
                let value = self.eval(value)?;
                if self.holds(&value, *ty) == Some(true) { value.unboxed() } else { return Err(Lost) }
            }
            Expr::Composite(ty, elements) => self.composite(*ty, elements)?,
            Expr::Map(_, entries) => {
                let map = self.heap.add(Object::Map(Vec::new()));
                for (key, value) in entries {
                    let key = self.eval(key)?;
                    let value = self.eval(value)?;
                    self.insert(map, key, value)?;
                }
                Value::Map(map)
            }
            Expr::MakeChan(make, element, capacity) => {
                let made = Some((self.program.makes[*make].site.at, *element));
                let capacity = self.plain(capacity)?.as_size()?;
                Value::Channel(self.heap.add(Object::Channel(Channel { made, capacity, ..Channel::default() }.into())))
            }
            Expr::MakeSlice(ty, len, capacity) => {
                let len = self.plain(len)?.as_size()?;
                let capacity = self.plain(capacity)?.as_size()?;
                let elements = self.zeros(self.program.types.element(*ty), capacity.max(len))?;
                self.heap.slice(elements, len)
            }
            Expr::Append(slice, more, ty) => self.append(slice, more, *ty)?,
            Expr::Len(value) => {
                let value = self.plain(value)?;
                self.len(&value).map_or(Value::UNKNOWN, |len| Value::int(len as i64))
            }
        })
    }

    pub(super) fn eval_all(&mut self, exprs: &[Expr]) -> Sure<Vec<Value>> {
        exprs.iter().map(|expr| self.eval(expr)).collect()
    }

    /// Simulates passing `values` to code outside the module, and returns its result, which is unknown. If that code
    /// could reach simulated state through them, such as a channel, it fails, and the goroutine is simulated no
    /// further.
    pub(super) fn forget(&self, values: &[Value]) -> Sure<Value> {
        if values.iter().all(|value| self.is_inert(value)) { Ok(Value::UNKNOWN) } else { Err(Lost) }
    }

    fn is_inert(&self, value: &Value) -> bool {
        match value {
            Value::Scalar(_) | Value::Nil | Value::Error(_) | Value::StandardStream => true,
            Value::Pointer(pointer) => self.heap.read(pointer).is_ok_and(|pointee| pointee.is_unknown()),
            Value::Boxed(ty, inner) => {
                let types = &self.program.types;
                let is_named = |ty| matches!(types.get(ty), Type::Named(_));
                !is_named(*ty) && !types.parts(*ty).into_iter().any(is_named) && self.is_inert(inner)
            }
            _ => false,
        }
    }

    fn variable(&mut self, variable: VarId) -> Sure<Id> {
        let Home::Global { has_initialiser } = self.program.variables[variable].home else {
            return self.frame()?.variables.get(&variable).copied().ok_or(Lost);
        };
        if !self.globals.contains_key(&variable) {
            let value = if has_initialiser { Value::Unset } else { self.zero(self.program.variables[variable].ty)? };
            self.globals.insert(variable, self.heap.add(Object::Value(value)));
        }
        Ok(self.globals[&variable])
    }

    /// The address in the simulated heap of the variable, field or element `expr`, or `None` if it lies in memory that
    /// is not simulated.
    fn place(&mut self, expr: &Expr) -> Sure<Option<Pointer>> {
        match expr {
            Expr::Var(variable) => Ok(Some(Pointer::to(self.variable(*variable)?))),
            Expr::Field(base, field) => Ok(self.place(base)?.map(|base| base.part(field.index))),
            Expr::Deref(pointer) => match self.plain(pointer)? {
                Value::Pointer(pointer) => Ok(Some(pointer)),
                other if other.is_unknown() => Ok(None),
                _ => Err(Lost),
            },
            Expr::Index(base, index, _) => match (self.plain(base)?, self.plain(index)?) {
                (Value::Slice(slice), index) => slice.element(index.as_size()?).map(Some),
                (Value::Aggregate(_), index) => {
                    let index = index.as_size()?;
                    Ok(self.place(base)?.map(|base| base.part(index)))
                }
                (other, index) if other.is_unknown() => self.forget(&[index]).map(|_| None),
                _ => Err(Lost),
            },
            Expr::Member(_) => {
                if self.eval(expr)?.is_unknown() {
                    Ok(None)
                } else {
                    Err(Lost)
                }
            }
            value => {
                let value = self.eval(value)?;
                Ok(Some(Pointer::to(self.heap.add(Object::Value(value)))))
            }
        }
    }

    pub(super) fn assign(&mut self, target: &Expr, value: Value) -> Sure<()> {
        if let Expr::Index(map, key, _) = target
            && let Value::Map(map) = self.plain(map)?
        {
            let key = self.eval(key)?;
            return self.insert(map, key, value);
        }
        match self.place(target)? {
            Some(pointer) => self.heap.write(&pointer, value),
            None => self.forget(&[value]).map(drop),
        }
    }

    pub(super) fn zero(&mut self, ty: TypeId) -> Sure<Value> {
        if let Some(known) = self.zeros.get(&ty) {
            return known.clone().ok_or(Lost);
        }
        self.zeros.insert(ty, None);
        let types = &self.program.types;
        let zero = match types.underlying(ty) {
            Type::Bool => Value::bool(false),
            Type::String => Value::Scalar(Scalar::Text("".into())),
            Type::Int(_) | Type::Untyped => Value::int(0),
            Type::Foreign(name) if &**name == library::DURATION || library::is_synchroniser(name) => Value::int(0),
            Type::Float | Type::Foreign(_) | Type::Vague => Value::UNKNOWN,
            Type::Array(len, element) => Value::Aggregate(self.zeros(*element, len.ok_or(Lost)?)?.into()),
            Type::Struct(fields) => {
                Value::Aggregate(fields.iter().map(|field| self.zero(field.ty)).collect::<Sure<Vec<_>>>()?.into())
            }
            _ => Value::Nil,
        };
        self.zeros.insert(ty, Some(zero.clone()));
        Ok(zero)
    }

    fn zeros(&mut self, ty: TypeId, count: usize) -> Sure<Vec<Value>> {
        if count > MAX_ELEMENTS {
            return Err(Lost);
        }
        self.work += count / 8;
        Ok(vec![self.zero(ty)?; count])
    }

    fn composite(&mut self, ty: TypeId, elements: &[(usize, Expr)]) -> Sure<Value> {
        let is_slice = matches!(self.program.types.underlying(ty), Type::Slice(_));
        let mut parts = if is_slice {
            let len = elements.iter().map(|(index, _)| index + 1).max().unwrap_or(0);
            self.zeros(self.program.types.element(ty), len)?
        } else {
            let Value::Aggregate(zeros) = self.zero(ty)? else { return Err(Lost) };
            Rc::unwrap_or_clone(zeros)
        };
        let len = parts.len();
        self.work += len / 8;
        for (index, element) in elements {
            *parts.get_mut(*index).ok_or(Lost)? = self.eval(element)?;
        }
        Ok(if is_slice { self.heap.slice(parts, len) } else { Value::Aggregate(parts.into()) })
    }

    /// The index of the entry for `key` in `map`, if there is one.
    pub(super) fn find(&mut self, map: Id, key: &Value) -> Sure<Option<usize>> {
        let entries = self.heap.entries(map)?;
        self.work += entries.len() / 8;
        for (index, entry) in entries.iter().enumerate() {
            if entry.as_ref().map_or(Some(false), |(other, _)| key.equals(other, &self.program.types)).ok_or(Lost)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn insert(&mut self, map: Id, key: Value, value: Value) -> Sure<()> {
        match (self.find(map, &key)?, self.heap.entries(map)?) {
            (Some(index), entries) => entries[index] = Some((key, value)),
            (None, entries) => entries.push(Some((key, value))),
        }
        Ok(())
    }

    fn index(&mut self, base: &Expr, index: &Expr, element: TypeId) -> Sure<Value> {
        match (self.plain(base)?, self.eval(index)?) {
            (Value::Map(map), key) => match self.find(map, &key)? {
                Some(index) => self.heap.entries(map)?[index].clone().map(|(_, value)| value).ok_or(Lost),
                None => self.zero(element),
            },
            // A nil that the simulated Go program indexes is taken to be a nil map, which gives the zero value, since
            // indexing a nil slice would panic.
            (Value::Nil, _) => self.zero(element),
            (Value::Slice(slice), index) => self.heap.read(&slice.element(index.unboxed().as_size()?)?),
            (Value::Aggregate(elements), index) => elements.get(index.unboxed().as_size()?).cloned().ok_or(Lost),
            (Value::Scalar(Scalar::Text(text)), index) => {
                text.as_bytes().get(index.as_size()?).map(|&byte| Value::int(byte.into())).ok_or(Lost)
            }
            (other, _) => self.forget(&[other]),
        }
    }

    fn len(&mut self, value: &Value) -> Option<usize> {
        match value {
            Value::Nil => Some(0),
            Value::Scalar(Scalar::Text(text)) => Some(text.len()),
            Value::Aggregate(elements) => Some(elements.len()),
            Value::Slice(slice) => Some(slice.len),
            Value::Map(map) => self.heap.entries(*map).ok().map(|entries| entries.iter().flatten().count()),
            Value::Channel(id) => self.heap.channel(*id).made.map(|_| self.heap.channel(*id).queue.len()),
            _ => None,
        }
    }

    fn slice(&mut self, base: &Expr, bounds: &[Option<Expr>; 3]) -> Sure<Value> {
        let value = self.plain(base)?;
        let mut bound =
            |index: usize, default| bounds[index].as_ref().map_or(Ok(default), |e| self.plain(e)?.as_size());
        let low = bound(0, 0)?;
        let high = bound(1, usize::MAX)?;
        let limit = bound(2, usize::MAX)?;
        let given_or = |bound, default| if bound == usize::MAX { default } else { bound };
        let whole = match value {
            Value::Slice(slice) => slice,
            Value::Aggregate(all) => {
                Slice { array: self.place(base)?.ok_or(Lost)?, start: 0, len: all.len(), capacity: all.len() }
            }
            Value::Scalar(Scalar::Text(text)) => {
                return Ok(Value::Scalar(Scalar::Text(text.get(low..given_or(high, text.len())).ok_or(Lost)?.into())));
            }
            Value::Nil if low == 0 && given_or(high, 0) == 0 => return Ok(Value::Nil),
            other => return if other.is_unknown() { Ok(other) } else { Err(Lost) },
        };
        let high = given_or(high, whole.len);
        let limit = given_or(limit, whole.capacity);
        if ![low, high, limit, whole.capacity].is_sorted() {
            return Err(Lost);
        }
        Ok(Value::Slice(Slice { array: whole.array, start: whole.start + low, len: high - low, capacity: limit - low }))
    }

    fn append(&mut self, slice: &Expr, more: &Expr, ty: TypeId) -> Sure<Value> {
        let slice = self.plain(slice)?;
        let more = self.plain(more)?;
        let added = self.heap.elements(&more)?;
        self.work += added.len();
        match slice {
            _ if added.is_empty() => Ok(slice),
            Value::Slice(old) if old.len + added.len() <= old.capacity => {
                let grown = Slice { len: old.len + added.len(), ..old };
                for (index, value) in (old.len..).zip(added) {
                    self.heap.write(&grown.element(index)?, value)?;
                }
                Ok(Value::Slice(grown))
            }
            _ => {
                let mut elements = self.heap.elements(&slice)?;
                let spare = elements.len().saturating_sub(added.len());
                elements.extend(added);
                let len = elements.len();
                self.work += len;
                elements.extend(self.zeros(self.program.types.element(ty), spare)?);
                Ok(self.heap.slice(elements, len))
            }
        }
    }

    fn binary(&mut self, operator: Operator, left: &Expr, right: &Expr, ty: TypeId) -> Sure<Value> {
        let types = &self.program.types;
        let (left, right) = match (self.eval(left)?, self.eval(right)?) {
            (left, right) if types.is_open(ty) => (left, right),
            (left, right) => (left.unboxed(), right.unboxed()),
        };
        Ok(match (operator, &left, &right) {
            (Operator::Equal | Operator::NotEqual, ..) => left
                .equals(&right, types)
                .map_or(Value::UNKNOWN, |equal| Value::bool(equal == (operator == Operator::Equal))),
            (_, Value::Scalar(left), Value::Scalar(right)) => {
                let ty = if scalar::is_comparison(operator) { types::BOOL } else { ty };
                Value::Scalar(types.fit(left.binary(operator, right), ty))
            }
            _ => Value::UNKNOWN,
        })
    }

    /// Whether the interface `value` holds a value of type `ty`, or `None` if that is not known.
    fn holds(&self, value: &Value, ty: TypeId) -> Option<bool> {
        let types = &self.program.types;
        match value {
            Value::Nil => Some(false),
            Value::Boxed(held, _) if types.is_exact(*held) && types.is_exact(ty) => Some(*held == ty),
            _ => None,
        }
    }

    fn member(&mut self, member: &Member) -> Sure<Value> {
        match (self.eval(&member.of)?, member.owner) {
            (Value::Boxed(ty, inner), _) => {
                let (selected, _) = self.program.types.select(Expr::Receiver, ty, &member.name);
                // A value that embeds an interface may hold itself, so this recursion could be endless. Each level is
                // therefore charged to the simulated run's limit on work.
                self.work += 100;
                if self.work > super::WORK_PER_RUN {
                    return Err(Lost);
                }
                self.receiver = Rc::unwrap_or_clone(inner);
                self.eval(&selected)
            }
            (Value::Channel(id), Owner::Foreign(Known::TimerChannel)) => Ok(Value::Channel(id)),
            (value @ (Value::Channel(_) | Value::Pointer(_)), Owner::Foreign(known)) if known != Known::Other => {
                Ok(Value::function(Callable::Library(known, value)))
            }
            (Value::Error(_), _) => Ok(Value::function(Callable::Library(Known::Independent, Value::Nil))),
            (Value::Nil, _) => Err(Lost),
            (other, Owner::Foreign(_)) => self.forget(&[other]),
            _ => Err(Lost),
        }
    }
}
