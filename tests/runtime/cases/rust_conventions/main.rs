#![allow(dead_code, unused_must_use)]
use std::hint::black_box;

struct Meters(f64);
struct Id(u32);
#[repr(C)]
struct CMeters(f64);
#[repr(C)]
struct CId(u32);
#[repr(C)]
struct CSize(u64);
#[repr(C)]
struct Point(u32, u32);
#[repr(C)]
struct Triple(u32, u32, u32);

macro_rules! functions {
    ($($abi:literal $name:ident($n:ident) -> $result:ty = $value:expr;)*) => {
        $(#[inline(never)] extern $abi fn $name($n: u32) -> $result { black_box(stringify!($name)); $value })*
        fn call_all(n: u32) {
            $(black_box(black_box($name as extern $abi fn(u32) -> $result)(n));)*
        }
    };
}

functions! {
    "Rust" meters(n) -> Meters = Meters(n as f64);
    "Rust" id(n) -> Option<Id> = Some(Id(n));
    "Rust" point(n) -> Point = Point(1, n);
    "Rust" triple(n) -> Triple = Triple(1, 2, n);
    "Rust" mixed(n) -> Result<u32, i32> = Ok(n);
    "Rust" c_meters(n) -> CMeters = CMeters(n.into());
    "Rust" c_id(n) -> Option<CId> = Some(CId(n));
    "Rust" c_size(n) -> Option<CSize> = Some(CSize(n.into()));
    "C" external_point(n) -> Point = Point(1, n);
    "C" external_triple(n) -> Triple = Triple(1, 2, n);
}

/// Its only caller uses the second half, which LLVM then returns where the first would be.
#[inline(never)]
fn halved(n: u32) -> (u32, u32) {
    (black_box(7), black_box(n))
}

fn main() {
    for n in 5..black_box(8) {
        call_all(n);
        black_box(halved(n).1);
    }
}
