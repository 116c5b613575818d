//! The state that actors publish. Inspection reads only this, so a stuck actor cannot hang it.

use std::collections::VecDeque;
use std::sync::Arc;

use cordon_domain::{EngineKind, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Clock;

const MAX_TRANSITIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum ActorKind {
    Registry,
    Writer,
    Webhook,
    #[strum(to_string = "{0}_pool")]
    Pool(EngineKind),
    #[strum(to_string = "{0}_engine")]
    Engine(EngineKind),
    Janitor,
    Lookout,
    Feed,
    Bucket,
    Scan,
}

impl ActorKind {
    /// The kinds of a system with these engines.
    pub fn all(engines: &[EngineKind]) -> Vec<Self> {
        let pools = engines.iter().flat_map(|engine| [Self::Pool(*engine), Self::Engine(*engine)]);
        [Self::Registry, Self::Writer, Self::Webhook]
            .into_iter()
            .chain(pools)
            .chain([Self::Janitor, Self::Lookout, Self::Feed, Self::Bucket, Self::Scan])
            .collect()
    }
}

/// Something that happened, and when.
#[derive(Clone, Debug)]
pub struct Moment<T> {
    pub what: T,
    pub at: Timestamp,
}

#[derive(Clone, Debug)]
pub struct ActorView {
    pub id: String,
    pub kind: ActorKind,
    /// `None` for the actors that the process itself supervises.
    pub parent: Option<ActorKind>,
    pub state: &'static str,
    pub queue_depth: usize,
    pub work: Option<Moment<String>>,
    pub restarts: u64,
    pub last_error: Option<Moment<String>>,
    /// Oldest first.
    pub transitions: VecDeque<Moment<&'static str>>,
}

/// One actor's published state. It outlives the actor's restarts.
pub(crate) struct ActorStatus {
    clock: Arc<dyn Clock>,
    pub(crate) kind: ActorKind,
    view: Mutex<ActorView>,
    pub(crate) restart_requested: Notify,
}

impl ActorStatus {
    pub(crate) fn new(
        clock: &Arc<dyn Clock>,
        id: String,
        kind: ActorKind,
        parent: Option<ActorKind>,
    ) -> Arc<Self> {
        let view = ActorView {
            id,
            kind,
            parent,
            state: "starting",
            queue_depth: 0,
            work: None,
            restarts: 0,
            last_error: None,
            transitions: VecDeque::new(),
        };
        Arc::new(Self {
            clock: Arc::clone(clock),
            kind,
            view: Mutex::new(view),
            restart_requested: Notify::new(),
        })
    }

    /// For an actor of which there is only one.
    pub(crate) fn top_level(clock: &Arc<dyn Clock>, kind: ActorKind) -> Arc<Self> {
        Self::new(clock, kind.to_string(), kind, None)
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&ActorView) -> T) -> T {
        read(&self.view.lock())
    }

    pub(crate) fn view(&self) -> ActorView {
        self.read(ActorView::clone)
    }

    pub(crate) fn set_state(&self, state: &'static str) {
        let mut view = self.view.lock();
        if view.transitions.back().is_none_or(|last| last.what != state) {
            if view.transitions.len() == MAX_TRANSITIONS {
                view.transitions.pop_front();
            }
            view.transitions.push_back(Moment { what: state, at: self.clock.now() });
            view.state = state;
        }
    }

    pub(crate) fn set_queue_depth(&self, depth: usize) {
        self.view.lock().queue_depth = depth;
    }

    /// Work that is already under way keeps its start.
    pub(crate) fn begin_work(&self, what: String, since: Timestamp) {
        let work = &mut self.view.lock().work;
        if work.as_ref().is_none_or(|current| current.what != what) {
            *work = Some(Moment { what, at: since });
        }
    }

    pub(crate) fn end_work(&self) {
        self.view.lock().work = None;
    }

    pub(crate) fn set_error(&self, what: String) {
        self.view.lock().last_error = Some(Moment { what, at: self.clock.now() });
    }

    pub(crate) fn count_restart(&self) {
        let mut view = self.view.lock();
        view.restarts += 1;
        view.work = None;
        view.queue_depth = 0;
    }
}
