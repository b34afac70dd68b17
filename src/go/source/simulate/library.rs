//! Simulates calls that leave the module.

use super::findings::Subject;
use super::value::{Callable, Channel, Lost, Object, Pointer, Sure, Value};
use super::{Invocation, Machine, State};
use crate::go::source::ir::library::Known;
use crate::go::source::ir::scalar::Scalar;

/// The simulator represents a mutex as an integer, which has this value while it is locked for writing. Any other value
/// is the number of its readers.
const LOCKED: i64 = -1;
const ONCE_RUNNING: i64 = 1;
const ONCE_DONE: i64 = 2;

/// The results of a simulated call into the standard library, or `None` if the call has not finished. It then either
/// blocks and will be retried, or has entered a function of the module, as `Once.Do` does.
type Outcome = Sure<Option<Vec<Value>>>;

impl Machine<'_> {
    pub(super) fn call_library(&mut self, known: Known, receiver: &Value, call: &Invocation) -> Outcome {
        if let Value::Pointer(counter) = receiver {
            return self.synchronise(known, counter, call);
        }
        let args: Vec<Value> = call.args.iter().cloned().map(Value::unboxed).collect();
        let timer = |machine: &mut Self, delay: i64, repeats: bool| {
            let channel = Channel { capacity: 1, period: repeats.then_some(delay), ..Channel::default() };
            Value::Channel(machine.start_timer(channel, Some(delay)))
        };
        use Scalar::{Int, Text};
        use Value::Scalar as Plain;
        Ok(Some(match (known, receiver, &args[..]) {
            (Known::Print, ..) | (Known::PrintTo, _, [Value::StandardStream, ..]) if !self.printing_communicates => {
                vec![]
            }
            (Known::NewError, ..) => {
                self.forget(&call.args)?;
                vec![self.new_error()]
            }
            (Known::Exit, ..) => return Ok(self.wait(State::Exiting)),
            (Known::Atoi, _, [Plain(Text(text))]) => match text.parse() {
                Ok(n) => vec![Value::int(n), Value::Nil],
                Err(_) => vec![Value::UNKNOWN, self.new_error()],
            },
            (Known::Fields, _, [Plain(Text(text))]) => {
                let words: Vec<Value> = text.split_whitespace().map(|word| Plain(Text(word.into()))).collect();
                let count = words.len();
                vec![self.heap.slice(words, count)]
            }
            (Known::HasPrefix, _, [Plain(Text(text)), Plain(Text(part))]) => {
                vec![Value::bool(text.starts_with(&**part))]
            }
            (Known::HasSuffix, _, [Plain(Text(text)), Plain(Text(part))]) => vec![Value::bool(text.ends_with(&**part))],
            (Known::Contains, _, [Plain(Text(text)), Plain(Text(part))]) => vec![Value::bool(text.contains(&**part))],
            (
                Known::Independent
                | Known::Atoi
                | Known::Fields
                | Known::HasPrefix
                | Known::HasSuffix
                | Known::Contains,
                ..,
            ) => {
                vec![self.forget(&call.args)?]
            }
            (Known::Sleep, _, &[Plain(Int(delay))]) => {
                self.record(call.at, "sleeps", Subject::None);
                self.wait(State::Sleeping(self.now.saturating_add(delay.max(0))));
                vec![]
            }
            (Known::After | Known::NewTimer, _, &[Plain(Int(delay))]) => vec![timer(self, delay, false)],
            (Known::Tick | Known::NewTicker, _, &[Plain(Int(period @ 1..))]) => vec![timer(self, period, true)],
            (Known::TimerStop, &Value::Channel(id), _) => {
                let channel = self.heap.channel_mut(id);
                let was_running = channel.due.take().is_some();
                // Whether a stopped timer's unreceived tick stays in its channel depends on the version of Go, so the
                // simulation gives up on this goroutine if the result of `Stop` is used.
                if !channel.queue.is_empty() && !call.results.is_empty() {
                    return Err(Lost);
                }
                vec![Value::bool(was_running)]
            }
            (Known::Background, ..) => vec![Value::Channel(self.start_timer(Channel::default(), None))],
            (Known::WithCancel | Known::WithTimeout, _, &[Value::Channel(parent), ref timeout @ ..]) => {
                let delay = timeout.first().map(Value::as_int).transpose()?;
                let context = self.start_timer(Channel { parent: Some(parent), ..Channel::default() }, delay);
                vec![Value::Channel(context), Value::function(Callable::Cancel(context))]
            }
            (Known::ContextDone, Value::Channel(_), _) => vec![receiver.clone()],
            _ => return Err(Lost),
        }))
    }

    fn new_error(&mut self) -> Value {
        Value::Error(self.heap.add(Object::Value(Value::Nil)))
    }

    fn wait(&mut self, state: State) -> Option<Vec<Value>> {
        self.goroutine().state = state;
        None
    }

    fn synchronise(&mut self, known: Known, counter: &Pointer, call: &Invocation) -> Outcome {
        let count = self.heap.read(counter)?.as_int()?;
        let argument = call.args.first().cloned().map(Value::unboxed).ok_or(Lost);
        let mut block = |purpose| Ok(self.wait(State::Waiting(counter.clone(), purpose)));
        let (count, verb) = match (known, count) {
            (Known::Lock, 0) => (LOCKED, "takes a lock"),
            (Known::ReadLock, 0..) => (count + 1, "takes a lock for reading"),
            (Known::Lock | Known::ReadLock, _) => return block("waits for ever for a lock"),
            (Known::Unlock, LOCKED) => (0, "releases a lock"),
            (Known::ReadUnlock, 1..) => (count - 1, "releases a lock"),
            (Known::GroupAdd, _) => {
                (count.checked_add(argument?.as_int()?).filter(|&sum| sum >= 0).ok_or(Lost)?, "adds to a wait group")
            }
            (Known::GroupDone, 1..) => (count - 1, "tells a wait group that it is done"),
            (Known::GroupWait, 0) => (0, "has waited for a wait group"),
            (Known::GroupWait, _) => return block("waits for ever for a wait group"),
            (Known::OnceDo, ONCE_DONE) => return Ok(Some(Vec::new())),
            (Known::OnceDo, ONCE_RUNNING) => return block("waits for ever for a sync.Once"),
            (Known::OnceDo, _) => {
                self.enter(&Invocation { callee: argument?, args: Vec::new(), ..call.clone() }, Some(counter.clone()))?;
                return self.set_counter(counter, ONCE_RUNNING).map(|()| None);
            }
            _ => return Err(Lost),
        };
        self.set_counter(counter, count)?;
        self.record(call.at, verb, Subject::None);
        Ok(Some(Vec::new()))
    }

    pub(super) fn finish_once(&mut self, once: &Pointer) -> Sure<()> {
        self.set_counter(once, ONCE_DONE)
    }

    fn set_counter(&mut self, counter: &Pointer, count: i64) -> Sure<()> {
        for id in self.goroutines_that(|state| matches!(state, State::Waiting(awaited, _) if awaited == counter)) {
            self.goroutines[id].state = State::Ready;
        }
        self.heap.write(counter, Value::int(count))
    }

    pub(super) fn call_outside(&mut self, call: &Invocation) -> Sure<()> {
        let name = call.written.rsplit('.').next().unwrap_or_default().to_lowercase();
        let may_not_return = ["fatal", "panic", "exit", "exec", "kill"].iter().any(|word| name.contains(word));
        if may_not_return || !call.callee.is_unknown() {
            return Err(Lost);
        }
        self.forget(&call.args)?;
        self.wait(State::Outside);
        Ok(())
    }

    pub(super) fn return_from_outside(&mut self) -> Sure<()> {
        self.called_outside = true;
        self.wait(State::Ready);
        let call = self.goroutine().pending.take().ok_or(Lost)?;
        self.deliver(&call.results, Vec::new())
    }
}
