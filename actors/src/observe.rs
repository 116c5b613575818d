//! The state that actors publish. Inspection reads only this, so a stuck actor cannot hang it.

use std::collections::VecDeque;
use std::sync::Arc;

use cordon_domain::{Timestamp, named_enum};
use parking_lot::Mutex;
use tokio::sync::Notify;

const MAX_TRANSITIONS: usize = 16;

named_enum! {
    pub enum ActorKind {
        Registry = "registry",
        Writer = "writer",
        Webhook = "webhook",
        VirusPool = "virus_pool",
        VirusEngine = "virus_engine",
        NsfwPool = "nsfw_pool",
        NsfwEngine = "nsfw_engine",
        Scan = "scan",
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
    pub parent: Option<&'static str>,
    pub state: &'static str,
    pub queue_depth: usize,
    pub work: Option<Moment<String>>,
    pub restarts: u64,
    pub last_error: Option<Moment<String>>,
    /// Oldest first.
    pub transitions: VecDeque<Moment<&'static str>>,
}

/// One actor's published state. It outlives the actor's restarts.
pub(crate) struct Cell {
    pub(crate) kind: ActorKind,
    view: Mutex<ActorView>,
    pub(crate) restart_requested: Notify,
}

impl Cell {
    pub(crate) fn new(id: String, kind: ActorKind, parent: Option<&'static str>) -> Arc<Self> {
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
        Arc::new(Self { kind, view: Mutex::new(view), restart_requested: Notify::new() })
    }

    /// For an actor of which there is only one.
    pub(crate) fn top_level(kind: ActorKind) -> Arc<Self> {
        Self::new(kind.as_str().to_owned(), kind, None)
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&ActorView) -> T) -> T {
        read(&self.view.lock())
    }

    pub(crate) fn view(&self) -> ActorView {
        self.read(ActorView::clone)
    }

    pub(crate) fn set_state(&self, state: &'static str, now: Timestamp) {
        let mut view = self.view.lock();
        if view.transitions.back().is_none_or(|last| last.what != state) {
            if view.transitions.len() == MAX_TRANSITIONS {
                view.transitions.pop_front();
            }
            view.transitions.push_back(Moment { what: state, at: now });
            view.state = state;
        }
    }

    pub(crate) fn set_queue_depth(&self, depth: usize) {
        self.view.lock().queue_depth = depth;
    }

    pub(crate) fn begin_work(&self, what: String, now: Timestamp) {
        self.view.lock().work = Some(Moment { what, at: now });
    }

    pub(crate) fn end_work(&self) {
        self.view.lock().work = None;
    }

    pub(crate) fn set_error(&self, what: String, now: Timestamp) {
        self.view.lock().last_error = Some(Moment { what, at: now });
    }

    pub(crate) fn count_restart(&self) {
        let mut view = self.view.lock();
        view.restarts += 1;
        view.work = None;
        view.queue_depth = 0;
    }
}
