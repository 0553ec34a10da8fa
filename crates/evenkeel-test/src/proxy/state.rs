//! The faults, the requests in flight and what each may send next. No I/O.
//!
//! All of it is behind one lock, so a fault is in force as soon as the call that sets it returns.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Notify;

use super::framing::{Event, Kind};
use super::progress::Progress;
use super::{Match, Reply, Request};

/// A request's place in the log.
pub(super) type FlowId = usize;
pub(super) type RuleId = usize;

#[derive(Clone, Debug)]
pub(super) enum Action {
    Hold,
    Cut,
    Mute,
    MuteAfter(usize),
    DelayRequest,
    DelayResponse,
    DropResponse,
    Respond(Reply),
}

impl Action {
    /// Whether it settles what becomes of a request. Only one such fault takes each.
    fn decides(&self) -> bool {
        matches!(self, Self::Cut | Self::Mute | Self::DropResponse | Self::Respond(_))
    }

    fn reaches_open_requests(&self) -> bool {
        matches!(self, Self::Hold | Self::Cut | Self::Mute | Self::MuteAfter(_))
    }
}

pub(super) struct Rule {
    selector: Match,
    action: Action,
    seen: usize,
    pub(super) hits: usize,
    held: VecDeque<(FlowId, Event)>,
    /// Events that were released before they came.
    credit: usize,
}

impl Rule {
    fn takes(&mut self, request: &Request) -> bool {
        (request.is_watch() || !matches!(self.action, Action::Hold)) && self.selector.takes(request, &mut self.seen)
    }

    pub(super) fn held(&self) -> usize {
        self.held.iter().filter(|(_, event)| event.kind != Kind::Bookmark).count()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Clean,
    Broken,
}

/// A request in flight.
pub(super) struct Flow {
    /// The faults that apply to it, oldest first.
    faults: BTreeMap<RuleId, Action>,
    pub(super) reply: Option<Reply>,
    pub(super) connected: bool,
    pub(super) muted: bool,
    head: Option<http::Response<()>>,
    outbox: VecDeque<Bytes>,
    /// How many of its events the holds have.
    held: usize,
    pub(super) progress: Progress,
    pub(super) end: Option<End>,
    /// Told of every change to this flow.
    changed: Arc<Notify>,
    /// Closes the client's connection.
    sever: Arc<Notify>,
}

impl Flow {
    pub(super) fn is_delayed(&self) -> bool {
        self.faults.values().any(|action| matches!(action, Action::DelayRequest))
    }

    /// Whether more of the response could ever reach the client.
    pub(super) fn wants_more(&self) -> bool {
        self.connected && !self.muted && self.end.is_none()
    }

    /// A slow client slows the server, as it would with no proxy.
    pub(super) fn has_room(&self) -> bool {
        self.outbox.len() < 16
    }

    fn cut(&mut self) {
        self.connected = false;
        self.sever.notify_one();
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) log: Vec<Request>,
    pub(super) flows: BTreeMap<FlowId, Flow>,
    pub(super) rules: BTreeMap<RuleId, Rule>,
    pub(super) expired: usize,
    next_rule: RuleId,
}

/// What a test does.
impl State {
    pub(super) fn add_rule(&mut self, selector: Match, action: Action) -> RuleId {
        let id = self.next_rule;
        self.next_rule += 1;
        let mut rule = Rule { selector, action, seen: 0, hits: 0, held: VecDeque::new(), credit: 0 };
        let mut taken = Vec::new();
        if rule.action.reaches_open_requests() {
            taken.extend(self.open().filter(|flow| rule.takes(&self.log[*flow])));
        }
        self.rules.insert(id, rule);
        taken.into_iter().for_each(|flow| self.apply(id, flow));
        id
    }

    pub(super) fn lift(&mut self, id: RuleId) {
        let Some(rule) = self.rules.remove(&id) else { return };
        for (flow, event) in rule.held {
            self.pass_on(id, flow, event);
        }
        for flow in self.flows.values_mut() {
            if flow.faults.remove(&id).is_some() {
                flow.changed.notify_waiters();
            }
        }
    }

    pub(super) fn release(&mut self, id: RuleId, events: usize) {
        let Some(rule) = self.rules.get_mut(&id) else { return };
        rule.credit = rule.credit.saturating_add(events);
        let mut released = Vec::new();
        while rule.credit > 0
            && let Some((flow, event)) = rule.held.pop_front()
        {
            rule.credit -= usize::from(event.kind != Kind::Bookmark);
            released.push((flow, event));
        }
        released.into_iter().for_each(|(flow, event)| self.pass_on(id, flow, event));
    }

    pub(super) fn discard(&mut self, id: RuleId) {
        let held = self.rules.get_mut(&id).map(|rule| std::mem::take(&mut rule.held));
        for (flow, _) in held.into_iter().flatten() {
            self.update(flow, |flow| flow.held -= 1);
        }
    }

    pub(super) fn end_watches(&mut self, selector: &Match) {
        let mut seen = 0;
        let watches = self.open().filter(|id| self.log[*id].is_watch() && selector.takes(&self.log[*id], &mut seen));
        for id in watches.collect::<Vec<_>>() {
            self.forget_held(id);
            self.update(id, |flow| flow.end = Some(End::Clean));
        }
    }

    /// Breaks every connection, and lets no delayed request go on.
    pub(super) fn close(&mut self) {
        for flow in self.flows.values_mut() {
            flow.cut();
            flow.muted = true;
            flow.changed.notify_waiters();
        }
    }

    pub(super) fn open(&self) -> impl Iterator<Item = FlowId> {
        self.flows.iter().filter(|(_, flow)| flow.connected).map(|(id, _)| *id)
    }

    fn apply(&mut self, id: RuleId, flow: FlowId) {
        let (Some(rule), Some(flow)) = (self.rules.get_mut(&id), self.flows.get_mut(&flow)) else { return };
        match &rule.action {
            Action::Cut => flow.cut(),
            Action::Mute => flow.muted = true,
            Action::Respond(reply) => flow.reply = Some(reply.clone()),
            action => drop(flow.faults.insert(id, action.clone())),
        }
        // The others count when they take effect.
        if !matches!(rule.action, Action::MuteAfter(_) | Action::DelayResponse | Action::DropResponse) {
            rule.hits += 1;
        }
        flow.changed.notify_waiters();
    }
}

/// What the client does.
impl State {
    pub(super) fn arrive(&mut self, request: Request, changed: Arc<Notify>, sever: Arc<Notify>) -> FlowId {
        let id = self.log.len();
        let mut deciding = self.rules.iter_mut().filter(|(_, rule)| rule.action.decides());
        let decided = deciding.find_map(|(id, rule)| rule.takes(&request).then_some((*id, &rule.action)));
        let stopped = matches!(decided, Some((_, Action::Cut | Action::Mute)));
        let mut taken = Vec::from_iter(decided.map(|(id, _)| id));
        if !stopped {
            let others = self.rules.iter_mut().filter(|(_, rule)| !rule.action.decides());
            taken.extend(others.filter_map(|(id, rule)| rule.takes(&request).then_some(*id)));
        }

        self.log.push(request);
        let flow = Flow {
            faults: BTreeMap::new(),
            reply: None,
            connected: true,
            muted: false,
            head: None,
            outbox: VecDeque::new(),
            held: 0,
            progress: Progress::default(),
            end: None,
            changed,
            sever,
        };
        self.flows.insert(id, flow);
        taken.into_iter().for_each(|rule| self.apply(rule, id));
        id
    }

    /// The head of the response, or `Err` if there will be none. `None` while the client has to wait.
    pub(super) fn take_head(&mut self, id: FlowId) -> Option<Result<http::Response<()>, End>> {
        let flow = self.flows.get_mut(&id).filter(|flow| flow.connected && !flow.muted)?;
        if flow.faults.values().any(|action| matches!(action, Action::DelayResponse)) {
            return None;
        }
        flow.head.take().map(Ok).or((flow.end == Some(End::Broken)).then_some(Err(End::Broken)))
    }

    /// The next piece of the body, or how it ends. `None` while the client has to wait.
    pub(super) fn take_chunk(&mut self, id: FlowId) -> Option<Result<Bytes, End>> {
        let flow = self.flows.get_mut(&id).filter(|flow| flow.connected && !flow.muted)?;
        let Some(mut chunk) = flow.outbox.pop_front() else {
            return flow.end.filter(|_| flow.held == 0).map(Err);
        };
        for (rule, action) in &mut flow.faults {
            let Action::MuteAfter(left) = action else { continue };
            chunk.truncate(*left);
            *left -= chunk.len();
            if *left == 0 {
                flow.muted = true;
                self.rules.entry(*rule).and_modify(|rule| rule.hits += 1);
            }
        }
        flow.changed.notify_waiters();
        (!chunk.is_empty()).then_some(Ok(chunk))
    }

    pub(super) fn disconnect(&mut self, id: FlowId) {
        self.forget_held(id);
        self.update(id, |flow| flow.connected = false);
    }
}

/// What the server does.
impl State {
    pub(super) fn answer(&mut self, id: FlowId, head: http::Response<()>) {
        self.log[id].status = Some(head.status().as_u16());
        let Some(flow) = self.flows.get_mut(&id) else { return };
        let mut dropped = false;
        for (rule, action) in &flow.faults {
            dropped |= matches!(action, Action::DropResponse);
            if matches!(action, Action::DelayResponse | Action::DropResponse) {
                self.rules.entry(*rule).and_modify(|rule| rule.hits += 1);
            }
        }
        if dropped {
            flow.end = Some(End::Broken);
        } else {
            flow.head = Some(head);
        }
        flow.changed.notify_waiters();
    }

    pub(super) fn data(&mut self, id: FlowId, bytes: Bytes) {
        if !bytes.is_empty() {
            self.update(id, |flow| flow.outbox.push_back(bytes));
        }
    }

    pub(super) fn event(&mut self, id: FlowId, event: Event) {
        self.expired += usize::from(event.kind == Kind::Expired);
        if self.flows.get(&id).is_some_and(Flow::wants_more) {
            self.route(0, id, event);
        }
    }

    pub(super) fn finish(&mut self, id: FlowId, end: End) {
        self.update(id, |flow| flow.end = flow.end.or(Some(end)));
    }

    /// Gives an event to the first hold from `first` on, or else to the client. Passing the holds one after the
    /// other keeps events in order when several cover one watch.
    fn route(&mut self, first: RuleId, id: FlowId, event: Event) {
        let Some(flow) = self.flows.get_mut(&id) else { return };
        let hold = flow.faults.range(first..).find(|(_, action)| matches!(action, Action::Hold));
        match hold.and_then(|(hold, _)| Some((*hold, self.rules.get_mut(hold)?))) {
            Some((hold, rule)) => {
                flow.held += 1;
                rule.held.push_back((id, event));
                self.release(hold, 0);
            }
            None => {
                flow.progress.note(&event);
                self.data(id, event.bytes);
            }
        }
    }

    fn pass_on(&mut self, hold: RuleId, id: FlowId, event: Event) {
        self.update(id, |flow| flow.held -= 1);
        self.route(hold + 1, id, event);
    }

    fn forget_held(&mut self, id: FlowId) {
        if self.flows.get_mut(&id).is_some_and(|flow| std::mem::take(&mut flow.held) > 0) {
            self.rules.values_mut().for_each(|rule| rule.held.retain(|(flow, _)| *flow != id));
        }
    }

    fn update(&mut self, id: FlowId, change: impl FnOnce(&mut Flow)) {
        if let Some(flow) = self.flows.get_mut(&id) {
            change(flow);
            flow.changed.notify_waiters();
        }
    }
}
