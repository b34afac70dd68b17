use std::hint::black_box;

trait Feed {
    fn feed(&mut self, grams: u32, food: &str) -> u32;
}

struct Cat {
    eaten: u32,
}

struct Dog;

impl Feed for Cat {
    #[inline(never)]
    fn feed(&mut self, grams: u32, food: &str) -> u32 {
        self.eaten = grams + black_box(food).len() as u32;
        self.eaten
    }
}

impl Feed for Dog {
    #[inline(never)]
    fn feed(&mut self, grams: u32, _: &str) -> u32 {
        grams * 9
    }
}

#[inline(never)]
fn widen<T: Into<i64>>(value: T) -> i64 {
    black_box(value.into()) * 2
}

fn main() {
    let mut animals: [Box<dyn Feed>; 2] = [Box::new(Cat { eaten: 0 }), Box::new(Dog)];
    let mut checksum = 0;
    for n in 0..50 {
        checksum += widen(black_box(n as u8)) + widen(black_box(-(n as i32)));
        for animal in black_box(&mut animals) {
            checksum += i64::from(animal.feed(n, "fish"));
        }
    }
    println!("{checksum}");
}
