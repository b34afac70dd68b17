//! Composes local views into a choreography that can be saved as a contract.
//!
//! A choreography has one edge for a message, at the moment when it arrives. But a buffer lets the sender run ahead of
//! that, and the goroutines of a pool share their edges, so a projection may forbid what one goroutine really does.
//! Each projection is therefore compared with the role's own behaviour, and what it would wrongly forbid is listed in
//! the file as allowed at any time.

use std::collections::{BTreeMap, BTreeSet};

use super::contract::{ANYTIME_KEY, Anytime, END, INEXACT_KEY, UNCHECKED_KEY, VERSION, VERSION_KEY};
use super::local::{Offer, callback_offers, expose, offers, talks_on_lost_channels};
use super::product::{GlobalEvent, Product, product};
use super::project::{Unordered, project};
use super::{Exchange, ParticipantAction};
use crate::automata::{Lts, dot};
use crate::go::model::{Analysis, ChannelId, Role, RoleId};

const MAX_STATES: usize = 2000;
/// A choreography, the one automaton of all the messages between a program's goroutines, is easy to read if it has at
/// most this many states. No coarser abstraction is then tried.
const READABLE_STATES: usize = 12;
/// How many messages of each channel's buffer are tracked in order when the goroutines' automata are composed. The
/// values are tried in turn, from the most exact to the one that gives the fewest states.
const DEPTHS: [usize; 3] = [4, 1, 0];
/// A saved choreography, the automaton of the messages between goroutines, may let a kind of goroutine perform up to
/// this many of its messages and spawns in any order. A kind that would need more such exemptions is left unchecked
/// instead, to keep the file small.
const MAX_UNORDERED: usize = 100;
const MAX_INCLUSION_STATES: usize = 100_000;

pub struct Choreography {
    pub lts: Lts<Exchange>,
    /// Whether the order of the program's messages and spawns was worked out. If the state space was too large for
    /// that, `lts` has one state, in which any of them may happen.
    pub is_ordered: bool,
    anytime: Anytime,
    unchecked: BTreeSet<String>,
    inexact_types: BTreeSet<String>,
}

impl Choreography {
    pub fn compose(analysis: &Analysis) -> Self {
        let callbacks = callback_offers(analysis);
        let analysis = &expose(analysis, &callbacks);
        let locals: Vec<Lts<Offer>> = analysis.roles.iter().map(|role| offers(analysis, role)).collect();
        let composer = Composer { analysis, locals: &locals };
        let (product, lts) = composer.order().unzip();
        let events = match &product {
            Some(product) => product.lts.labels().copied().collect(),
            None => composer.conceivable_events(&[]),
        };
        let lts = lts.unwrap_or_else(|| Lts::any_order(events.iter().filter_map(|&event| composer.exchange(event))));
        let mut stray_events = composer.conceivable_events(&callbacks);
        stray_events.retain(|&event| callbacks.iter().any(|&offer| concerns(event, offer)));

        let mut anytime = Anytime::new();
        let mut unchecked = BTreeSet::new();
        for (id, role) in analysis.roles.iter().enumerate() {
            if talks_on_lost_channels(analysis, role) {
                unchecked.insert(role.name.clone());
                continue;
            }
            let strays = composer.parts(id, &stray_events).into_iter().map(|part| part.exchange).collect();
            let unordered = composer.unordered(id, &composer.parts(id, &events), strays, &lts, product.as_ref());
            if unordered.exchanges.len() <= MAX_UNORDERED {
                anytime.insert(role.name.clone(), unordered);
            } else {
                unchecked.insert(role.name.clone());
            }
        }
        Self { lts, is_ordered: product.is_some(), anytime, unchecked, inexact_types: analysis.inexact_types.clone() }
    }

    pub fn to_dot(&self) -> String {
        let lines = self.anytime.iter().flat_map(|(name, unordered)| {
            let labels = unordered.exchanges.iter().map(Exchange::to_string).chain(unordered.end.then(|| END.into()));
            labels.map(move |label| format!("{name}: {label}"))
        });
        let mut attributes = vec![
            (VERSION_KEY, VERSION.to_string()),
            (ANYTIME_KEY, Vec::from_iter(lines).join("\n")),
            (UNCHECKED_KEY, Vec::from_iter(self.unchecked.iter().cloned()).join("\n")),
            (INEXACT_KEY, Vec::from_iter(self.inexact_types.iter().cloned()).join("\n")),
        ];
        attributes.retain(|(_, value)| !value.is_empty());
        dot::write(&self.lts, "choreography", &attributes)
    }
}

/// One goroutine's share of an `event` of the whole program, such as the sending half of a message. It ties the
/// goroutine's channel operation or spawn (`offer`) to the event's label, both as the program sees it (`exchange`, such
/// as `main->worker:int`) and as the goroutine does (`own`, "send int to worker").
struct Participation {
    event: GlobalEvent,
    offer: Offer,
    exchange: Exchange,
    own: ParticipantAction,
}

struct Composer<'a> {
    analysis: &'a Analysis,
    locals: &'a [Lts<Offer>],
}

impl Composer<'_> {
    /// Works out in which orders a Go program's messages and spawns can happen. Returns the product of the goroutines'
    /// automata and its minimised form, or `None` if they are too large. To get a result small enough to read, it
    /// retries with less precision: it ignores the order of buffered messages, and then the order of operations in
    /// functions that run as many goroutines. If none is readable, the smallest is taken.
    fn order(&self) -> Option<(Product, Lts<Exchange>)> {
        let buffers =
            |offer: &Offer| matches!(*offer, Offer::Send(channel) if self.analysis.channels[channel].may_be_buffered());
        let has_buffers = self.locals.iter().flat_map(Lts::labels).any(buffers);
        let forget_order = |(local, role): (&Lts<Offer>, &Role)| {
            if role.many { Lts::any_order(local.labels().copied()) } else { local.clone() }
        };
        let unordered_pools: Vec<Lts<Offer>> = self.locals.iter().zip(&self.analysis.roles).map(forget_order).collect();
        let depths = if has_buffers { &DEPTHS[..] } else { &[0] };
        let exact_pools = depths.iter().map(|&depth| (self.locals, depth));
        let has_pools = self.analysis.roles.iter().any(|role| role.many);

        let mut best: Option<(Product, Lts<Exchange>)> = None;
        for (locals, depth) in exact_pools.chain(has_pools.then_some((&unordered_pools[..], 0))) {
            let attempt = product(self.analysis, locals, depth).and_then(|product| {
                let lts = product.lts.relabel(|&event| self.exchange(event)).minimise(MAX_STATES)?;
                Ok((product, lts))
            });
            best = best.into_iter().chain(attempt).min_by_key(|(_, lts)| lts.state_count());
            if best.as_ref().is_some_and(|(_, lts)| lts.state_count() <= READABLE_STATES) {
                break;
            }
        }
        best.filter(|(_, lts)| lts.state_count() <= MAX_STATES)
    }

    /// Lists every spawn, buffered send and delivery of a message that the Go program might perform. It pairs the sends
    /// and receives on each channel, without asking whether both goroutines can be ready at once. `shared` are further
    /// operations that any goroutine may perform.
    fn conceivable_events(&self, shared: &[Offer]) -> BTreeSet<GlobalEvent> {
        let offers_of = |role: RoleId| self.locals[role].labels().chain(shared).map(move |&offer| (role, offer));
        let all_offers = || (0..self.locals.len()).flat_map(offers_of);
        let mut receivers: BTreeMap<ChannelId, Vec<RoleId>> = BTreeMap::new();
        for (role, offer) in all_offers() {
            if let Offer::Receive(channel) = offer {
                receivers.entry(channel).or_default().push(role);
            }
        }
        let mut events = BTreeSet::new();
        for (from, offer) in all_offers() {
            match offer {
                Offer::Spawn(child) => {
                    events.insert(GlobalEvent::Spawn { parent: from, child });
                }
                Offer::Send(channel) => {
                    let has_buffer = self.analysis.channels[channel].may_be_buffered();
                    let can_meet = |to: &&RoleId| self.analysis.can_deliver(from, **to, channel);
                    let others = receivers.get(&channel).into_iter().flatten().filter(can_meet);
                    events.extend(others.map(|&to| GlobalEvent::Deliver { from, to, channel }));
                    if has_buffer {
                        events.insert(GlobalEvent::Put { from, channel });
                    }
                }
                Offer::Receive(_) | Offer::FindClosed(_) | Offer::Close(_) => {}
            }
        }
        events
    }

    fn exchange(&self, event: GlobalEvent) -> Option<Exchange> {
        let name = |role: RoleId| self.analysis.roles[role].name.as_str();
        match event {
            GlobalEvent::Spawn { parent, child } => Some(Exchange::spawn(name(parent), name(child))),
            GlobalEvent::Put { .. } => None,
            GlobalEvent::Deliver { from, to, channel } => {
                Some(Exchange::message(name(from), name(to), &self.analysis.channels[channel].element))
            }
        }
    }

    /// The sends, receives and spawns that the goroutines of kind `role` perform in the program-wide `events`.
    fn parts(&self, role: RoleId, events: &BTreeSet<GlobalEvent>) -> Vec<Participation> {
        let mut parts = Vec::new();
        let mut add = |event, offer, labelled_as| {
            let Some(exchange) = self.exchange(labelled_as) else { return };
            let [active, passive] = exchange.halves();
            let own = if matches!(offer, Offer::Receive(_)) { passive } else { active };
            if let Some(own) = own {
                parts.push(Participation { event, offer, exchange, own });
            }
        };
        for &event in events {
            match event {
                GlobalEvent::Spawn { parent, child } if parent == role => add(event, Offer::Spawn(child), event),
                GlobalEvent::Put { from, channel } if from == role => {
                    let deliver = |to| GlobalEvent::Deliver { from, to, channel };
                    let arrivals = Vec::from_iter((0..self.locals.len()).map(deliver).filter(|it| events.contains(it)));
                    // A send into a channel's buffer is labelled with each goroutine that may receive the message, as
                    // in `main->worker:int`. If there is none, the sender stands in for the receiver.
                    let arrivals = if arrivals.is_empty() { vec![deliver(from)] } else { arrivals };
                    for arrival in arrivals {
                        add(event, Offer::Send(channel), arrival);
                    }
                }
                GlobalEvent::Deliver { from, to, channel } => {
                    if from == role && !self.analysis.channels[channel].may_be_buffered() {
                        add(event, Offer::Send(channel), event);
                    }
                    if to == role {
                        add(event, Offer::Receive(channel), event);
                    }
                }
                GlobalEvent::Spawn { .. } | GlobalEvent::Put { .. } => {}
            }
        }
        parts
    }

    /// `choreography`, the automaton of all messages between goroutines, may be stricter than the real program. This
    /// finds which messages and spawns the goroutines of kind `role` must be allowed at any time, so that a correct run
    /// is never rejected. Ever larger sets are tried, each including `given`, and the first that suffices is returned.
    fn unordered(
        &self,
        role: RoleId,
        parts: &[Participation],
        given: BTreeSet<Exchange>,
        choreography: &Lts<Exchange>,
        product: Option<&Product>,
    ) -> Unordered {
        let with = |wanted: &dyn Fn(&Participation) -> bool| -> BTreeSet<Exchange> {
            let is_unordered =
                |part: &Participation| self.involves_a_handler(role, part) || !choreography.has_label(&part.exchange);
            let chosen = parts.iter().filter(|&part| wanted(part) || is_unordered(part));
            chosen.map(|part| &part.exchange).chain(&given).cloned().collect()
        };
        let Some(product) = product else { return Unordered { exchanges: with(&|_| false), end: false } };
        let behaviour = if self.analysis.roles[role].many {
            self.behaviour_alone(role, parts)
        } else {
            behaviour_within(product, role, parts)
        };
        let mut tiers =
            vec![with(&|_| false), with(&|part| matches!(part.event, GlobalEvent::Put { .. })), with(&|_| true)];
        tiers.dedup();
        let mut candidates =
            tiers.iter().flat_map(|tier| [false, true].map(|end| Unordered { exchanges: tier.clone(), end }));
        let suffices = |unordered: &Unordered| {
            let projection = project(choreography, &self.analysis.roles[role].name, unordered);
            projection.is_ok_and(|projection| projection.includes(&behaviour, MAX_INCLUSION_STATES) == Ok(true))
        };
        candidates.find(suffices).unwrap_or_else(|| Unordered { exchanges: with(&|_| true), end: true })
    }

    /// Whether, in the message `part`, goroutines of kind `role` talk to a callback that a library runs on its own
    /// goroutine, such as an HTTP handler. At run time that goroutine bears the library function's name and not the
    /// callback's, so the monitor may fail to recognise the message.
    fn involves_a_handler(&self, role: RoleId, part: &Participation) -> bool {
        let is_handler = |other: &Role| other.many && other.spawned_at.is_empty();
        let names_another =
            |&(id, other): &(RoleId, &Role)| id != role && part.exchange.parties().contains(&&*other.name);
        self.analysis.roles.iter().enumerate().filter(names_another).any(|(_, other)| is_handler(other))
    }

    /// The automaton of what one goroutine of kind `role` may do, where many such goroutines may run at once. It is
    /// derived from that kind's own automaton, because the product of all the automata does not tell those goroutines
    /// apart.
    fn behaviour_alone(&self, role: RoleId, parts: &[Participation]) -> Lts<ParticipantAction> {
        self.locals[role].substitute(|&offer| {
            let is_silent = match offer {
                Offer::Close(_) => true,
                Offer::FindClosed(channel) => self.locals.iter().any(|local| local.has_label(&Offer::Close(channel))),
                Offer::Send(_) | Offer::Receive(_) | Offer::Spawn(_) => false,
            };
            let moves = parts.iter().filter(move |part| part.offer == offer).map(|part| Some(part.own.clone()));
            moves.chain(is_silent.then_some(None))
        })
    }
}

/// Whether one goroutine's operation `offer` may be involved in `event`, a step of the whole program. That is so if
/// `offer` sends or receives on the event's channel, or if both start the same kind of goroutine.
fn concerns(event: GlobalEvent, offer: Offer) -> bool {
    match event {
        GlobalEvent::Spawn { child, .. } => offer == Offer::Spawn(child),
        GlobalEvent::Put { channel, .. } | GlobalEvent::Deliver { channel, .. } => {
            [Offer::Send(channel), Offer::Receive(channel)].contains(&offer)
        }
    }
}

/// The automaton of what the only goroutine of kind `role` may do while all the others run beside it. It is `product`,
/// the composition of all goroutines, with the others' steps made internal.
fn behaviour_within(product: &Product, role: RoleId, parts: &[Participation]) -> Lts<ParticipantAction> {
    let moves_in =
        |event: &GlobalEvent| parts.iter().filter(|part| part.event == *event).map(|part| &part.own).collect();
    let moves: Vec<Vec<&ParticipantAction>> = product.lts.labels().map(moves_in).collect();
    Lts::reachable(0, |state, next| {
        for edge in product.lts.edges(state) {
            match edge.action.index().map(|index| &moves[index]).filter(|own| !own.is_empty()) {
                Some(own) => {
                    for own in own {
                        next.push(Some(*own), edge.to);
                    }
                }
                None => next.push(None, edge.to),
            }
        }
        product.may_end[state as usize].contains(&role)
    })
}
