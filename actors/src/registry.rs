//! Supervises one actor for each unfinished scan, and times the files that they leave held.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context, Handler, Message, WrapFuture};
use cordon_domain::{Resumption, ScanId};

use crate::scan::{LiveScan, ScanActor, ScanPorts, release_on_time};
use crate::support::status::ActorStatus;
use crate::support::supervision::{Child, Directive, Exit, Supervisor};

/// Starts or ends a scan's actor, so that it agrees with the table of live scans.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Reconcile(pub(crate) ScanId);

pub(crate) struct Registry {
    supervisor: Supervisor,
    status: Arc<ActorStatus>,
    /// What its children are built from.
    scans: Arc<ScanPorts>,
    children: BTreeMap<ScanId, Child>,
}

impl Registry {
    pub(crate) fn new(
        supervisor: Supervisor,
        status: Arc<ActorStatus>,
        scans: Arc<ScanPorts>,
    ) -> Self {
        Self { supervisor, status, scans, children: BTreeMap::new() }
    }

    fn start_child(&mut self, live: Arc<LiveScan>, context: &mut Context<Self>) {
        let id = live.key.scan;
        if !live.is_stored() || self.children.contains_key(&id) {
            return;
        }
        let (ports, built) = (self.scans.clone(), live.clone());
        let build = move || ScanActor::new(ports.clone(), built.clone());
        let (registry, ports, judged) = (context.address(), self.scans.clone(), live.clone());
        // A scan's crashes never spend the restart budget: past their own limit, the scan fails.
        let judge = move |exit: &Exit| {
            if ports.live.by_id(id).is_none() {
                registry.do_send(Reconcile(id));
                return Directive::Retire;
            }
            if *exit == Exit::RestartRequested {
                return Directive::RebuildNow;
            }
            judged.uncounted_restarts.lock().push(Resumption::ActorCrashed);
            Directive::BackOff
        };
        let (status, link) = (live.status.clone(), live.link.clone());
        self.children.insert(id, self.supervisor.supervise(status, link, build, judge));
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        for live in self.scans.live.all() {
            self.start_child(live, context);
        }
        context.spawn(release_on_time(self.scans.clone()).into_actor(self));
        self.status.set_state("running");
        self.status.set_queue_depth(self.children.len());
    }
}

impl Handler<Reconcile> for Registry {
    type Result = ();

    fn handle(&mut self, Reconcile(id): Reconcile, context: &mut Context<Self>) {
        tracing::trace!(scan_id = %id, "reconciling");
        match self.scans.live.by_id(id) {
            Some(live) => self.start_child(live, context),
            None => drop(self.children.remove(&id)),
        }
        self.status.set_queue_depth(self.children.len());
    }
}
