#![allow(dead_code)]
use std::convert::Infallible;
use std::hint::black_box;
use std::num::NonZeroU128;

#[derive(Clone, Copy)]
enum State {
    Closed = -1,
    Open = 200,
}

#[repr(u128)]
enum Wide {
    Low(u8) = 1,
    High(u8) = 1 << 64 | 1,
}

// The tag that DWARF lists for `Never` is the same as `Flag(false)`.
enum Sparse {
    Never(Infallible),
    Flag(bool),
    Empty,
}

enum Shape {
    Point,
    Circle { radius: u32 },
    Box { width: u32, height: u32 },
    Line(u8, i64),
}

struct All {
    state: State,
    wide: Wide,
    sparse: Sparse,
    nested: Option<Option<bool>>,
    large: Option<NonZeroU128>,
    boxed: Option<Box<Shape>>,
    sure: Result<u16, Infallible>,
}

static LIMIT: Option<u32> = Some(3);

#[inline(never)]
fn inspect(all: &All, n: u32) {
    black_box((all, n, &LIMIT));
}

#[inline(never)]
fn toggle(state: &mut State, before: State) {
    *black_box(state) = if let State::Open = before { State::Closed } else { State::Open };
}

/// The optimised code returns `n` itself as the tag, of which only the lowest bit counts.
#[inline(never)]
fn low_byte(n: u32) -> Option<u8> {
    (n & 1 == 1).then_some(n as u8)
}

/// LLVM does not make this function hand back the address of its result.
#[inline(never)]
fn triple(n: u32) -> Result<(u64, u64, u64), &'static str> {
    if black_box(n) == 2 { Err("two") } else { Ok((1, n.into(), 3)) }
}

#[inline(never)]
fn local(n: u32) {
    let found = black_box(n.checked_sub(2));
    black_box(&found);
    black_box(n);
}

#[inline(never)]
fn corrupt(tagged: &Option<u32>, niche: &Option<bool>, state: &State) {
    black_box((tagged, niche, state));
}

fn main() {
    let mut state = State::Closed;
    for n in 0..black_box(4) {
        let shapes = [Shape::Point, Shape::Circle { radius: 5 }, Shape::Box { width: 2, height: 3 }, Shape::Line(7, -8)];
        let all = All {
            state,
            wide: if n == 0 { Wide::Low(8) } else { Wide::High(9) },
            sparse: if n < 2 { Sparse::Flag(n == 1) } else { Sparse::Empty },
            nested: [None, Some(None), Some(Some(false)), Some(Some(true))][n as usize],
            large: NonZeroU128::new(u128::from(n) << 64),
            boxed: shapes.into_iter().nth(n as usize).map(Box::new),
            sure: Ok(6),
        };
        inspect(&all, n);
        black_box(toggle as fn(_, _))(&mut state, all.state);
        black_box(black_box(low_byte as fn(_) -> _)(n + 6));
        black_box(&triple(n));
        local(n);
    }
    let storage = black_box([7u32, 7]);
    let bytes = storage.as_ptr();
    unsafe { black_box(corrupt as fn(_, _, _))(&*bytes.cast(), &*bytes.cast(), &*bytes.cast()) };
}
