//! The values and the memory of a simulation.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::go::channel::ChannelState;
use crate::go::model::SourcePosition;
use crate::go::source::ir::library::Known;
use crate::go::source::ir::scalar::Scalar;
use crate::go::source::ir::types::{TypeId, Types};
use crate::go::source::ir::{FuncId, VarId};

/// The error that stops the simulation of one goroutine for good: its next step depends on a value that is not
/// simulated, or it panics.
pub struct Lost;
pub type Sure<T> = Result<T, Lost>;

/// The address of an object in the simulated Go heap, as an index into [`Heap::objects`].
pub type Id = usize;

#[derive(Clone)]
pub enum Value {
    /// A boolean, an integer or a string. Locks, wait groups and `Once` are represented as integers.
    Scalar(Scalar),
    Nil,
    /// The value of a package-level variable before its initialiser has run. Reading it stops the simulation of the
    /// goroutine.
    Unset,
    Pointer(Pointer),
    /// A struct or an array.
    Aggregate(Rc<Vec<Value>>),
    Slice(Slice),
    Map(Id),
    /// A channel in the simulated heap. A timer or a `context` is also represented by its channel.
    Channel(Id),
    Function(Rc<Callable>),
    Boxed(TypeId, Rc<Value>),
    /// An `error` made by the standard library, as by `errors.New`. Only its identity is simulated, by this number, so
    /// that `==` works.
    Error(usize),
    StandardStream,
}

#[derive(Clone, PartialEq)]
pub struct Pointer {
    pub object: Id,
    /// The indices of the fields and elements that lead from `object` to the value.
    pub path: Vec<usize>,
}

#[derive(Clone)]
pub struct Slice {
    pub array: Pointer,
    pub start: usize,
    pub len: usize,
    pub capacity: usize,
}

pub enum Callable {
    Code {
        function: FuncId,
        captured: Vec<(VarId, Id)>,
        receiver: Option<Value>,
    },
    /// A function or method of the standard library, with its receiver or nil.
    Library(Known, Value),
    Cancel(Id),
}

pub enum Object {
    Value(Value),
    /// The entries of a map. A deleted entry leaves a `None`, so that a `range` keeps its place.
    Map(Vec<Option<(Value, Value)>>),
    Channel(Box<Channel>),
}

#[derive(Default)]
pub struct Channel {
    /// The position of the `make` and the element type, or `None` for the channel of a timer or a context.
    pub made: Option<(SourcePosition, TypeId)>,
    pub capacity: usize,
    pub queue: VecDeque<Value>,
    pub closed: bool,
    /// For the channel of a timer or a context, the simulated time in nanoseconds at which the timer next fires or the
    /// context expires.
    pub due: Option<i64>,
    pub period: Option<i64>,
    /// For the `Done` channel of a Go `context`, that of its parent context. A context is cancelled when its parent is.
    pub parent: Option<Id>,
}

impl Channel {
    pub fn state(&self) -> ChannelState {
        ChannelState { len: self.queue.len(), capacity: self.capacity, is_closed: self.closed }
    }
}

impl Value {
    pub const UNKNOWN: Value = Value::Scalar(Scalar::Unknown);

    pub fn int(n: i64) -> Value {
        Value::Scalar(Scalar::Int(n))
    }

    pub fn bool(truth: bool) -> Value {
        Value::Scalar(Scalar::Bool(truth))
    }

    pub fn function(callable: Callable) -> Value {
        Value::Function(Rc::new(callable))
    }

    pub fn unboxed(self) -> Value {
        match self {
            Value::Boxed(_, inner) => Rc::unwrap_or_clone(inner),
            value => value,
        }
    }

    /// If this value is a function or closure of the analysed Go module, the id of that function.
    pub fn code(&self) -> Option<FuncId> {
        let Value::Function(callable) = self else { return None };
        if let Callable::Code { function, .. } = **callable { Some(function) } else { None }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Value::Scalar(Scalar::Unknown))
    }

    pub fn as_int(&self) -> Sure<i64> {
        if let Value::Scalar(Scalar::Int(n)) = self { Ok(*n) } else { Err(Lost) }
    }

    pub fn as_size(&self) -> Sure<usize> {
        self.as_int()?.try_into().map_err(|_| Lost)
    }

    /// The result of Go's `==` on the two values, or `None` if it is not known.
    pub fn equals(&self, other: &Value, types: &Types) -> Option<bool> {
        use Value::*;
        let is_flat = |parts: &[Value]| !parts.iter().any(|part| matches!(part, Aggregate(_) | Boxed(..)));
        match (self, other) {
            _ if self.is_unknown() || other.is_unknown() => None,
            (Scalar(a), Scalar(b)) => Some(a == b),
            (Nil, Nil) => Some(true),
            // In Go, an interface that holds a nil pointer is not equal to nil, but a nil pointer of a type parameter's
            // type is. The simulator boxes both alike, so the result is not known.
            (Boxed(_, inner), Nil) | (Nil, Boxed(_, inner)) if matches!(**inner, Nil) => None,
            (Nil, _) | (_, Nil) => Some(false),
            (Pointer(a), Pointer(b)) => Some(a == b),
            (Channel(a), Channel(b)) | (Error(a), Error(b)) => Some(a == b),
            (Boxed(a, x), Boxed(b, y)) => match x.equals(y, types) {
                Some(false) => Some(false),
                same if a == b && types.is_exact(*a) => same,
                _ => (types.is_exact(*a) && types.is_exact(*b)).then_some(false),
            },
            (Aggregate(a), Aggregate(b)) if is_flat(a) => {
                a.iter().zip(b.iter()).try_fold(true, |all, (a, b)| Some(all & a.equals(b, types)?))
            }
            _ => None,
        }
    }
}

impl Pointer {
    pub fn to(object: Id) -> Pointer {
        Pointer { object, path: Vec::new() }
    }

    pub fn part(mut self, index: usize) -> Pointer {
        self.path.push(index);
        self
    }
}

impl Slice {
    pub fn element(&self, index: usize) -> Sure<Pointer> {
        if index < self.len { Ok(self.array.clone().part(self.start + index)) } else { Err(Lost) }
    }
}

#[derive(Default)]
pub struct Heap {
    pub objects: Vec<Object>,
}

impl Heap {
    pub fn add(&mut self, object: Object) -> Id {
        self.objects.push(object);
        self.objects.len() - 1
    }

    pub fn slice(&mut self, elements: Vec<Value>, len: usize) -> Value {
        let capacity = elements.len();
        let array = Pointer::to(self.add(Object::Value(Value::Aggregate(elements.into()))));
        Value::Slice(Slice { array, start: 0, len, capacity })
    }

    pub fn read(&self, pointer: &Pointer) -> Sure<Value> {
        let Object::Value(root) = &self.objects[pointer.object] else { return Err(Lost) };
        let part = pointer.path.iter().try_fold(root, |value, &index| match value {
            Value::Aggregate(parts) => parts.get(index),
            value => value.is_unknown().then_some(value),
        });
        part.filter(|value| !matches!(value, Value::Unset)).cloned().ok_or(Lost)
    }

    pub fn write(&mut self, pointer: &Pointer, value: Value) -> Sure<()> {
        let Object::Value(root) = &mut self.objects[pointer.object] else { return Err(Lost) };
        let part = pointer.path.iter().try_fold(root, |value, &index| match value {
            Value::Aggregate(parts) => Rc::make_mut(parts).get_mut(index),
            _ => None,
        });
        *part.ok_or(Lost)? = value;
        Ok(())
    }

    pub fn elements(&self, slice: &Value) -> Sure<Vec<Value>> {
        match slice {
            Value::Nil => Ok(Vec::new()),
            Value::Slice(slice) => (0..slice.len).map(|index| self.read(&slice.element(index)?)).collect(),
            _ => Err(Lost),
        }
    }

    pub fn entries(&mut self, map: Id) -> Sure<&mut Vec<Option<(Value, Value)>>> {
        if let Object::Map(entries) = &mut self.objects[map] { Ok(entries) } else { Err(Lost) }
    }

    pub fn channel(&self, id: Id) -> &Channel {
        let Object::Channel(channel) = &self.objects[id] else { unreachable!("only a channel's id is used as one") };
        channel
    }

    pub fn channel_mut(&mut self, id: Id) -> &mut Channel {
        let Object::Channel(channel) = &mut self.objects[id] else {
            unreachable!("only a channel's id is used as one")
        };
        channel
    }

    /// The channel `id` and, if it is the `Done` channel of a Go `context`, those of all that context's ancestors.
    pub fn lineage(&self, id: Id) -> impl Iterator<Item = Id> {
        std::iter::successors(Some(id), |&id| self.channel(id).parent)
    }
}
