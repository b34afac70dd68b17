//! The analysis finds which channels an operation may use, and so which roles interact.

use propmon::internals::go::model::Origin;

use crate::{Program, interactions};

impl Program {
    /// The channels that the operations on the line `mark` may use, each named by the mark of its `make` expression.
    pub fn channels(&self, mark: &str) -> String {
        let operations = self.analysis.operations.iter().filter(|operation| self.mark(operation.site.at) == mark);
        let names = operations.flat_map(|operation| operation.action.channels()).map(|&id| {
            match &self.analysis.channels[id].origin {
                Origin::Made(site) => self.mark(site.at).to_owned(),
                other => format!("{other:?}"),
            }
        });
        Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>()).join(" ")
    }
}

#[test]
fn channels_are_followed_through_data() {
    let program = Program::new(
        "type request struct{ reply chan int }
        type base struct{ quit chan int }
        func (b *base) stop() { close(b.quit) } //: embedded
        type server struct{ *base }
        type stopper interface{ stop() }
        type box[T any] struct{ held []T }
        func (b *box[T]) put(values ...T) { b.held = append(b.held, values...) }
        func (b *box[T]) get() T { return b.held[0] }
        func set(p *chan int) { *p = make(chan int) } //: p
        func main() {
            requests := make(chan request, 1)
            requests <- request{make(chan int)} //: r
            r := <-requests
            r.reply <- 1 //: sent
            var s stopper = server{&base{make(chan int)}} //: q
            s.stop()
            var b box[chan int]
            b.put(make(chan int)) //: g
            <-b.get() //: generic
            subscribers := map[chan int]bool{make(chan int): true} //: k
            for key := range subscribers {
                key <- 1 //: key
            }
            var array [2]chan int
            set(&array[1])
            <-array[:][1] //: pointer
            var wrapped any = make(chan int) //: w
            <-wrapped.(chan int) //: asserted
            var never chan int
            <-never //: nil
        }",
    );
    let expected =
        [("sent", "r"), ("embedded", "q"), ("generic", "g"), ("key", "k"), ("pointer", "p"), ("asserted", "w")];
    for (operation, make) in expected.into_iter().chain([("nil", "")]) {
        assert_eq!(program.channels(operation), make, "{operation}");
    }
    assert_eq!(program.analysis.resolution.resolved, program.analysis.resolution.total);
}

#[test]
fn channels_from_outside_are_told_apart() {
    let program = Program::new(
        "func main() {
            <-time.After(1) //: timer
            ctx, cancel := context.WithCancel(context.Background())
            cancel()
            <-ctx.Done() //: context
            var shared sync.Map
            shared.Store(1, make(chan int))
            back, _ := shared.Load(1)
            <-back.(chan int) //: back
        }",
    );
    assert_eq!(["timer", "context", "back"].map(|mark| program.channels(mark)), ["Timer", "Context", "Unknown"]);
    let analysis = &program.analysis;
    assert_eq!((analysis.resolution.resolved, analysis.resolution.total), (2, 3));
    assert_eq!(program.mark(analysis.gaps[0].at), "back");
    assert!(analysis.channels[0].escapes);
}

#[test]
fn a_channel_that_comes_back_from_outside_keeps_its_interactions() {
    let program = Program::new(
        "func take(shared *sync.Map) {
            back, _ := shared.Load(1)
            <-back.(chan int)
        }
        func main() {
            var shared sync.Map
            numbers, private := make(chan int), make(chan bool)
            shared.Store(1, numbers)
            go take(&shared)
            numbers <- 1
            private <- true
        }",
    );
    assert_eq!(super::interactions(&program.analysis), ["main->take:int"]);
}

#[test]
fn a_fake_ticker_may_hold_a_channel_of_the_module() {
    let program = Program::new(
        "func main() {
            ticker := &time.Ticker{C: make(chan time.Time)}
            <-ticker.C //: tick
        }",
    );
    assert_eq!(program.channels("tick"), "Timer Unknown");
}

#[test]
fn a_shared_helper_does_not_mix_up_its_callers() {
    let program = Program::new(
        "func drain(c chan int) { for range c {} }
        func left(c chan int) { drain(c) }
        func right(c chan int) { drain(c) }
        func feed(c chan int) { c <- 1 }
        func main() {
            a, b := make(chan int), make(chan int)
            go left(a)
            go right(b)
            go feed(b)
            a <- 1
        }",
    );
    assert_eq!(interactions(&program.analysis), ["feed->right:int", "main->left:int"]);
}

#[test]
fn only_a_buffer_lets_a_single_goroutine_receive_its_own_message() {
    let with = |capacity| {
        let text = format!("const n = {capacity}\nfunc main() {{ c := make(chan int, n*2); c <- 1; <-c }}");
        interactions(&Program::new(&text).analysis)
    };
    assert_eq!(with(1), ["main->main:int"]);
    assert!(with(0).is_empty());
}
