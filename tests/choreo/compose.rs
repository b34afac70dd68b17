//! A saved choreography allows every run of its program: random programs, run by a plain interpreter.

use std::collections::VecDeque;

use propmon::internals::automata::State;
use propmon::internals::go::choreography::{Choreography, Contract, ParticipantAction};
use propmon::internals::go::model::*;
use proptest::prelude::*;

use crate::automata::seeded;

const ROLES: usize = 3;
const CHANNELS: usize = 3;
const VIEW_STATES: usize = 4;
const MAX_GOROUTINES: usize = 6;

/// The outline of a role: its edges, and whether it has many goroutines. The role may end in its last state, and in any
/// state without an edge.
type Sketch = (Vec<(usize, Action, usize)>, bool);

fn program(sketches: Vec<Sketch>, capacities: Vec<Option<usize>>) -> Analysis {
    let site = Site { at: SourcePosition { file: 0, line: 1 }, lines: 1..=1 };
    let mut analysis = Analysis::default();
    for (id, capacity) in capacities.into_iter().enumerate() {
        let origin = Origin::Made(site.clone());
        analysis.channels.push(Channel { origin, element: format!("t{id}"), capacity, many: false, escapes: false });
    }
    for (id, (edges, many)) in sketches.into_iter().enumerate() {
        let count = edges.iter().map(|&(from, _, to)| from.max(to) + 1).max().unwrap_or(1);
        let mut view = View { states: vec![ViewState::default(); count], anytime: Vec::new() };
        for (from, action, to) in edges {
            view.states[from].transitions.push((analysis.operations.len(), to));
            analysis.operations.push(Operation {
                action,
                site: site.clone(),
                in_select: false,
                wrapped: false,
                ok: None,
            });
        }
        for (index, state) in view.states.iter_mut().enumerate() {
            state.is_final = state.transitions.is_empty() || index + 1 == count;
        }
        let (name, spawned_at) =
            if id == 0 { ("main".to_owned(), vec![]) } else { (format!("r{id}"), vec![site.clone()]) };
        analysis.roles.push(Role {
            name,
            spawned_at,
            many: many && id > 0,
            may_exit: false,
            waits_unseen: false,
            view: view.clone(),
            view_without_panics: view,
        });
    }
    analysis
}

fn random_program() -> impl Strategy<Value = Analysis> {
    let action = prop_oneof![
        4 => (0..CHANNELS).prop_map(|channel| Action::Send(vec![channel])),
        4 => (0..CHANNELS).prop_map(|channel| Action::Receive(vec![channel])),
        1 => (0..CHANNELS).prop_map(|channel| Action::Close(vec![channel])),
        1 => (1..ROLES).prop_map(Action::Spawn),
    ];
    let edges = prop::collection::vec((0..VIEW_STATES, action, 0..VIEW_STATES), 2..7);
    let capacity = prop::sample::select(&[Some(0), Some(0), Some(1), Some(2), Some(6), None][..]);
    let parts = (prop::collection::vec((edges, any::<bool>()), ROLES), prop::collection::vec(capacity, CHANNELS));
    (parts, prop::option::weighted(0.2, any::<prop::sample::Index>())).prop_map(
        |((mut sketches, capacities), callback)| {
            // Main first spawns the others, or most programs would be main alone.
            let (main_edges, _) = &mut sketches[0];
            let shifted =
                main_edges.iter().map(|(from, action, to)| (from + ROLES - 1, action.clone(), to + ROLES - 1));
            *main_edges = (1..ROLES).map(|role| (role - 1, Action::Spawn(role), role)).chain(shifted).collect();
            let mut analysis = program(sketches, capacities);
            let callback = callback.map(|index| index.index(analysis.operations.len()));
            for role in &mut analysis.roles {
                role.view.anytime.extend(callback);
            }
            analysis
        },
    )
}

struct Goroutine {
    role: RoleId,
    state: usize,
    /// What the goroutine has done. The receiver of a send is left empty while its message is in a buffer.
    moves: Vec<ParticipantAction>,
}

struct Run<'a> {
    analysis: &'a Analysis,
    goroutines: Vec<Goroutine>,
    /// The messages in each channel: the sender of each, and the index of the send among that sender's `moves`.
    queues: Vec<VecDeque<(usize, usize)>>,
    closed: Vec<bool>,
}

impl Run<'_> {
    fn offers(&self, id: usize) -> Vec<(Action, usize)> {
        let Goroutine { role, state, .. } = self.goroutines[id];
        let view = &self.analysis.roles[role].view;
        let transitions =
            view.states[state].transitions.iter().copied().chain(view.anytime.iter().map(|&id| (id, state)));
        transitions.map(|(operation, to)| (self.analysis.operations[operation].action.clone(), to)).collect()
    }

    fn name(&self, id: usize) -> String {
        self.analysis.roles[self.goroutines[id].role].name.clone()
    }

    fn put(&mut self, id: usize, channel: ChannelId) {
        self.queues[channel].push_back((id, self.goroutines[id].moves.len()));
        self.goroutines[id].moves.push(ParticipantAction::Send { to: String::new(), element: format!("t{channel}") });
    }

    fn take(&mut self, id: usize, channel: ChannelId) {
        let Some((sender, index)) = self.queues[channel].pop_front() else { return };
        let from = self.name(sender);
        let to = self.name(id);
        let element = format!("t{channel}");
        self.goroutines[sender].moves[index] = ParticipantAction::Send { to, element: element.clone() };
        self.goroutines[id].moves.push(ParticipantAction::Receive { from, element });
    }

    /// Lets a goroutine take one of its edges, unless that would block or panic.
    fn step(&mut self, [who, which, partner]: [usize; 3]) -> Option<()> {
        let id = who % self.goroutines.len();
        let partner = partner % self.goroutines.len();
        let offers = self.offers(id);
        let (action, to) = offers[which.checked_rem(offers.len())?].clone();
        let channel = action.channels().first().copied().unwrap_or(0);
        let capacity = self.analysis.channels[channel].capacity.unwrap_or(3 * channel);
        match action {
            Action::Spawn(role) => {
                let is_new = self.goroutines.iter().all(|other| other.role != role);
                let has_room = self.analysis.roles[role].many && self.goroutines.len() < MAX_GOROUTINES;
                if !is_new && !has_room {
                    return None;
                }
                self.goroutines[id]
                    .moves
                    .push(ParticipantAction::Spawn { whom: self.analysis.roles[role].name.clone() });
                self.goroutines.push(Goroutine { role, state: 0, moves: Vec::new() });
            }
            Action::Receive(_) if self.closed[channel] || !self.queues[channel].is_empty() => self.take(id, channel),
            _ if self.closed[channel] => return None,
            Action::Close(_) => self.closed[channel] = true,
            Action::Send(_) if self.queues[channel].len() < capacity => self.put(id, channel),
            Action::Send(_) if capacity == 0 && partner != id => {
                let (_, after_receive) =
                    self.offers(partner).into_iter().find(|(offer, _)| *offer == Action::Receive(vec![channel]))?;
                self.put(id, channel);
                self.take(partner, channel);
                self.goroutines[partner].state = after_receive;
            }
            Action::Send(_) | Action::Receive(_) => return None,
        }
        self.goroutines[id].state = to;
        Some(())
    }
}

fn matches(done: &ParticipantAction, allowed: &ParticipantAction) -> bool {
    match (done, allowed) {
        (ParticipantAction::Send { to, element }, ParticipantAction::Send { element: allowed, .. })
            if to.is_empty() =>
        {
            element == allowed
        }
        _ => done == allowed,
    }
}

fn saved(analysis: &Analysis) -> Contract {
    Contract::parse("saved.dot", &Choreography::compose(analysis).to_dot()).unwrap()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_saved_choreography_allows_every_run(
        analysis in random_program(),
        schedules in prop::collection::vec(prop::collection::vec(any::<[usize; 3]>(), 0..120), 12),
    ) {
        let contract = saved(&analysis);
        for schedule in schedules {
            let goroutines = vec![Goroutine { role: 0, state: 0, moves: Vec::new() }];
            let queues = vec![VecDeque::new(); CHANNELS];
            let mut run = Run { analysis: &analysis, goroutines, queues, closed: vec![false; CHANNELS] };
            for choice in schedule {
                run.step(choice);
            }
            for Goroutine { role, state, moves } in &run.goroutines {
                let role = &analysis.roles[*role];
                let projection = &contract.participant(&role.name).unwrap().projection;
                let mut places: Vec<State> = vec![0];
                for done in moves {
                    let next = places.iter().flat_map(|&place| projection.moves(place));
                    places = next.filter(|(label, _)| matches(done, label.unwrap())).map(|(_, to)| to).collect();
                    places.sort_unstable();
                    places.dedup();
                    prop_assert!(!places.is_empty(), "{} may not {done}, in {moves:?}", role.name);
                }
                let may_end = places.iter().any(|&place| projection.is_final(place));
                prop_assert!(may_end || !role.view.states[*state].is_final, "{} may not end after {moves:?}", role.name);
            }
        }
    }
}

fn straight(actions: impl IntoIterator<Item = Action>) -> Sketch {
    (actions.into_iter().enumerate().map(|(index, action)| (index, action, index + 1)).collect(), false)
}

#[test]
fn a_buffer_delivers_in_order() {
    let send = Action::Send(vec![0]);
    let receive = Action::Receive(vec![0]);
    let main = straight([send.clone(), Action::Spawn(1), receive.clone(), receive]);
    let lts = Choreography::compose(&program(vec![main, straight([send])], vec![Some(2)])).lts;
    let labels: Vec<String> =
        lts.states().flat_map(|at| lts.moves(at)).map(|(label, _)| label.unwrap().to_string()).collect();
    assert_eq!(labels, ["main △ r1", "main->main:t0", "r1->main:t0"]);
}

#[test]
fn a_product_that_is_too_large_leaves_who_talks_to_whom() {
    let pairs = 16;
    let mut sketches = vec![straight((1..=2 * pairs).map(Action::Spawn))];
    for pair in 0..pairs {
        sketches.extend([straight([Action::Send(vec![pair])]), straight([Action::Receive(vec![pair])])]);
    }
    let choreography = Choreography::compose(&program(sketches, vec![Some(0); pairs]));
    assert!(!choreography.is_ordered);
    assert_eq!((choreography.lts.state_count(), choreography.lts.edge_count()), (1, 3 * pairs));
    let contract = Contract::parse("saved.dot", &choreography.to_dot()).unwrap();
    assert_eq!((contract.participants.len(), contract.warnings), (2 * pairs + 1, vec![]));
}
