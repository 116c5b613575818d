//! Supervises one actor for each unfinished scan.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Handler, Message};
use cordon_domain::{Resumption, ScanId};

use crate::live::LiveScan;
use crate::scan::ScanActor;
use crate::supervision::{Child, Exit, Ruling, supervise};
use crate::system::System;

/// Starts or ends a scan's actor, so that it agrees with the table of live scans.
pub(crate) struct Reconcile(pub(crate) ScanId);

impl Message for Reconcile {
    type Result = ();
}

pub(crate) struct Registry {
    system: Arc<System>,
    children: BTreeMap<ScanId, Child>,
}

impl Registry {
    pub(crate) fn new(system: Arc<System>) -> Self {
        Self { system, children: BTreeMap::new() }
    }

    fn start_child(&mut self, live: Arc<LiveScan>, context: &mut Context<Self>) {
        let id: ScanId = live.key.scan;
        let (system, built) = (Arc::clone(&self.system), Arc::clone(&live));
        let build = move || ScanActor::new(Arc::clone(&system), Arc::clone(&built));
        let (registry, judged) = (context.address(), Arc::clone(&live));
        // A scan's crashes never spend the restart budget: past their own limit, the scan fails.
        let judge = move |exit: &Exit| {
            if judged.has_ended() {
                registry.do_send(Reconcile(id));
                return Ruling::Retire;
            }
            if *exit == Exit::RestartRequested {
                return Ruling::RebuildNow;
            }
            judged.belongings.lock().uncounted.push(Resumption::ActorCrashed);
            Ruling::BackOff
        };
        let (cell, link) = (Arc::clone(&live.cell), live.link.clone());
        self.children.insert(id, supervise(Arc::clone(&self.system), cell, link, build, judge));
    }

    fn publish(&self) {
        self.system.registry.cell.set_queue_depth(self.children.len());
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        for live in self.system.live.all() {
            self.start_child(live, context);
        }
        self.system.registry.cell.set_state("running", self.system.now());
        self.publish();
    }
}

impl Handler<Reconcile> for Registry {
    type Result = ();

    fn handle(&mut self, Reconcile(id): Reconcile, context: &mut Context<Self>) {
        tracing::trace!(scan_id = %id, "reconciling");
        match self.system.live.by_id(id) {
            Some(live) if !self.children.contains_key(&id) => self.start_child(live, context),
            Some(_) => {}
            None => drop(self.children.remove(&id)),
        }
        self.publish();
    }
}
