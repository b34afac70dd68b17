//! From local views to a choreography that can be saved as a contract.
//!
//! An edge stands where a message arrives. A buffer lets its sender run ahead of that, and the goroutines of a pool
//! share their edges, so a projection may forbid what one goroutine really does. Each projection is therefore held
//! against the role's own behaviour, and what it would wrongly forbid is listed in the file as allowed at any time.

use std::collections::{BTreeMap, BTreeSet};

use super::contract::{ANYTIME_KEY, Anytime, END, INEXACT_KEY, UNCHECKED_KEY, VERSION, VERSION_KEY};
use super::local::{Offer, callback_offers, expose, offers, talks_on_lost_channels};
use super::product::{Event, Product, is_buffered, product};
use super::project::{Liberties, project};
use super::{Exchange, Move};
use crate::automata::{Lts, dot};
use crate::go::model::{Analysis, ChannelId, Role, RoleId};

const MAX_STATES: usize = 2000;
/// A choreography of this size is not worth coarsening.
const READABLE_STATES: usize = 12;
/// How many messages of each buffer to keep in order, from the most exact to the smallest.
const DEPTHS: [usize; 3] = [4, 1, 0];
/// With more exceptions than this a participant is left unchecked, so that the file stays in proportion.
const MAX_LIBERTIES: usize = 100;
const MAX_INCLUSION_STATES: usize = 100_000;

pub struct Choreography {
    pub lts: Lts<Exchange>,
    /// False if the order was too large to work out: then there is one state, in which anything may happen.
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

        let (mut anytime, mut unchecked) = (Anytime::new(), BTreeSet::new());
        for (id, role) in analysis.roles.iter().enumerate() {
            let liberties = (!talks_on_lost_channels(analysis, role)).then(|| {
                let strays = composer.parts(id, &stray_events).into_iter().map(|part| part.exchange).collect();
                composer.liberties(id, &composer.parts(id, &events), strays, &lts, product.as_ref())
            });
            match liberties.filter(|liberties| liberties.exchanges.len() <= MAX_LIBERTIES) {
                Some(liberties) => _ = anytime.insert(role.name.clone(), liberties),
                None => _ = unchecked.insert(role.name.clone()),
            }
        }
        Self { lts, is_ordered: product.is_some(), anytime, unchecked, inexact_types: analysis.inexact_types.clone() }
    }

    pub fn to_dot(&self) -> String {
        let lines = self.anytime.iter().flat_map(|(name, liberties)| {
            let labels = liberties.exchanges.iter().map(Exchange::to_string).chain(liberties.end.then(|| END.into()));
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

/// One way in which a role takes part in an event.
struct Part {
    event: Event,
    offer: Offer,
    exchange: Exchange,
    own: Move,
}

struct Composer<'a> {
    analysis: &'a Analysis,
    locals: &'a [Lts<Offer>],
}

impl Composer<'_> {
    /// The most exact choreography that is readable, else the smallest. Buffers lose their order first, and then pools.
    fn order(&self) -> Option<(Product, Lts<Exchange>)> {
        let buffers = |offer: &Offer| matches!(*offer, Offer::Send(channel) if is_buffered(self.analysis, channel));
        let has_buffers = self.locals.iter().flat_map(Lts::labels).any(buffers);
        let jumble = |(local, role): (&Lts<Offer>, &Role)| match role.many {
            true => Lts::any_order(local.labels().copied()),
            false => local.clone(),
        };
        let jumbled: Vec<Lts<Offer>> = self.locals.iter().zip(&self.analysis.roles).map(jumble).collect();
        let depths = if has_buffers { &DEPTHS[..] } else { &[0] };
        let exact_pools = depths.iter().map(|&depth| (self.locals, depth));
        let has_pools = self.analysis.roles.iter().any(|role| role.many);

        let mut best: Option<(Product, Lts<Exchange>)> = None;
        for (locals, depth) in exact_pools.chain(has_pools.then_some((&jumbled[..], 0))) {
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

    /// Every event that the views offer, whether or not they can offer it at the same time. Any role may make the
    /// `shared` offers too.
    fn conceivable_events(&self, shared: &[Offer]) -> BTreeSet<Event> {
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
                Offer::Spawn(child) => _ = events.insert(Event::Spawn { parent: from, child }),
                Offer::Send(channel) => {
                    let has_buffer = is_buffered(self.analysis, channel);
                    let can_meet = |to: &&RoleId| **to != from || has_buffer || self.analysis.roles[from].many;
                    let others = receivers.get(&channel).into_iter().flatten().filter(can_meet);
                    events.extend(others.map(|&to| Event::Deliver { from, to, channel }));
                    events.extend(has_buffer.then_some(Event::Put { from, channel }));
                }
                Offer::Receive(_) | Offer::FindClosed(_) | Offer::Close(_) => {}
            }
        }
        events
    }

    fn exchange(&self, event: Event) -> Option<Exchange> {
        let name = |role: RoleId| self.analysis.roles[role].name.as_str();
        match event {
            Event::Spawn { parent, child } => Some(Exchange::spawn(name(parent), name(child))),
            Event::Put { .. } => None,
            Event::Deliver { from, to, channel } => {
                Some(Exchange::message(name(from), name(to), &self.analysis.channels[channel].element))
            }
        }
    }

    fn parts(&self, role: RoleId, events: &BTreeSet<Event>) -> Vec<Part> {
        let mut parts = Vec::new();
        let mut add = |event, offer, labelled_as| {
            let Some(exchange) = self.exchange(labelled_as) else { return };
            let [active, passive] = exchange.halves();
            let own = if matches!(offer, Offer::Receive(_)) { passive } else { active };
            parts.extend(own.map(|own| Part { event, offer, exchange, own }));
        };
        for &event in events {
            match event {
                Event::Spawn { parent, child } if parent == role => add(event, Offer::Spawn(child), event),
                Event::Put { from, channel } if from == role => {
                    let deliver = |to| Event::Deliver { from, to, channel };
                    let arrivals = Vec::from_iter((0..self.locals.len()).map(deliver).filter(|it| events.contains(it)));
                    // A message that nobody takes stays with its sender.
                    let arrivals = if arrivals.is_empty() { vec![deliver(from)] } else { arrivals };
                    arrivals.into_iter().for_each(|arrival| add(event, Offer::Send(channel), arrival));
                }
                Event::Deliver { from, to, channel } => {
                    if from == role && !is_buffered(self.analysis, channel) {
                        add(event, Offer::Send(channel), event);
                    }
                    if to == role {
                        add(event, Offer::Receive(channel), event);
                    }
                }
                Event::Spawn { .. } | Event::Put { .. } => {}
            }
        }
        parts
    }

    /// The first of several growing sets of liberties with which the role's projection allows all that it may do. Each
    /// set includes the exchanges in `given`.
    fn liberties(
        &self,
        role: RoleId,
        parts: &[Part],
        given: BTreeSet<Exchange>,
        choreography: &Lts<Exchange>,
        product: Option<&Product>,
    ) -> Liberties {
        let with = |wanted: &dyn Fn(&Part) -> bool| -> BTreeSet<Exchange> {
            let is_unordered =
                |part: &Part| self.meets_a_stranger(role, part) || !choreography.has_label(&part.exchange);
            let chosen = parts.iter().filter(|&part| wanted(part) || is_unordered(part));
            chosen.map(|part| &part.exchange).chain(&given).cloned().collect()
        };
        let Some(product) = product else { return Liberties { exchanges: with(&|_| false), end: false } };
        let behaviour = match self.analysis.roles[role].many {
            true => self.behaviour_alone(role, parts),
            false => behaviour_within(product, role, parts),
        };
        let mut tiers = vec![with(&|_| false), with(&|part| matches!(part.event, Event::Put { .. })), with(&|_| true)];
        tiers.dedup();
        let mut candidates =
            tiers.iter().flat_map(|tier| [false, true].map(|end| Liberties { exchanges: tier.clone(), end }));
        let suffices = |liberties: &Liberties| {
            let projection = project(choreography, &self.analysis.roles[role].name, liberties);
            projection.is_ok_and(|projection| projection.includes(&behaviour, MAX_INCLUSION_STATES) == Ok(true))
        };
        candidates.find(suffices).unwrap_or_else(|| Liberties { exchanges: with(&|_| true), end: true })
    }

    /// A handler runs on a goroutine that is named after code outside the module, so a run may not count its messages.
    fn meets_a_stranger(&self, role: RoleId, part: &Part) -> bool {
        let is_stranger = |other: &Role| other.many && other.spawned_at.is_empty();
        let names_another =
            |&(id, other): &(RoleId, &Role)| id != role && part.exchange.parties().contains(&&*other.name);
        self.analysis.roles.iter().enumerate().filter(names_another).any(|(_, other)| is_stranger(other))
    }

    /// What one goroutine of a pool may do: the product does not tell them apart.
    fn behaviour_alone(&self, role: RoleId, parts: &[Part]) -> Lts<Move> {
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

/// Whether the two are about the same channel, or the same child.
fn concerns(event: Event, offer: Offer) -> bool {
    match event {
        Event::Spawn { child, .. } => offer == Offer::Spawn(child),
        Event::Put { channel, .. } | Event::Deliver { channel, .. } => {
            [Offer::Send(channel), Offer::Receive(channel)].contains(&offer)
        }
    }
}

/// What the only goroutine of a role may do, given the others.
fn behaviour_within(product: &Product, role: RoleId, parts: &[Part]) -> Lts<Move> {
    let moves_in = |event: &Event| parts.iter().filter(|part| part.event == *event).map(|part| &part.own).collect();
    let moves: Vec<Vec<&Move>> = product.lts.labels().map(moves_in).collect();
    Lts::reachable(0, |state, next| {
        for edge in product.lts.edges(state) {
            match edge.action.index().map(|index| &moves[index]).filter(|own| !own.is_empty()) {
                Some(own) => own.iter().for_each(|own| next.push(Some(*own), edge.to)),
                None => next.push(None, edge.to),
            }
        }
        product.may_end[state as usize].contains(&role)
    })
}
