//! What a scan's actor does once a step is safe to act on.

use std::sync::Arc;
use std::time::Duration;

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use cordon_domain::{Effect, EngineKind, Event, Fault, Scan, Timestamp, Track};

use super::ScanActor;
use crate::live::Ending;
use crate::pool::{Answer, Order, Submit, Ticket};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Added for each error so far. It gives an engine's health check the time to tell a bad engine,
/// which spends no tries, from a bad file.
const PAUSE_PER_FAILURE: Duration = Duration::from_secs(1);

impl ScanActor {
    pub(super) fn run_effects(&mut self, effects: &[Effect], context: &mut Context<Self>) {
        for effect in effects {
            match *effect {
                Effect::SetUploadTimer(at) => self.set_upload_timer(at, context),
                Effect::Run(engine) => self.run_engine(engine, Duration::ZERO, context),
                Effect::Retry(engine) => self.run_engine(engine, self.retry_pause(engine), context),
                Effect::Finish => {
                    let Some(scan) = self.scan.take() else { return };
                    return self.end(Ending::Finished(Arc::new(scan)), context);
                }
            }
        }
        self.publish();
    }

    pub(super) fn end(&mut self, ending: Ending, context: &mut Context<Self>) {
        self.scan = None;
        self.system.live.end(&self.live, ending.clone());
        context.stop();
        if let Ending::Finished(scan) = ending {
            self.system.metrics.observe_scan(&scan);
            tracing::info!(
                scan_id = %scan.key.scan,
                status = %scan.status(),
                verdict = scan.verdict().map(|verdict| verdict.as_str()),
                deduplicated = scan.deduplicated,
                gaps = scan.gaps().count(),
                "scan finished"
            );
        }
    }

    fn publish(&self) {
        let Some(scan) = &self.scan else { return };
        let (cell, now) = (&self.live.cell, self.system.now());
        cell.set_state(scan.status().as_str(), now);
        let work: &str = match (&scan.file, scan.tracks.virus.is_open(), scan.tracks.nsfw.is_open())
        {
            (None, ..) => "waiting for the upload",
            (_, true, true) => "waiting for both engines",
            (_, true, false) => "waiting for the virus engine",
            (_, false, _) => "waiting for the NSFW engine",
        };
        if cell.read(|view| view.work.as_ref().is_none_or(|current| current.what != work)) {
            cell.begin_work(work.to_owned(), now);
        }
    }

    fn set_upload_timer(&mut self, at: Timestamp, context: &mut Context<Self>) {
        let delay: Duration = self.system.timer_delay(at);
        let timer = context.run_later(delay, |actor, context| {
            actor.timer = None;
            actor.apply(Event::UploadTimerFired, context);
        });
        if let Some(replaced) = self.timer.replace(timer) {
            context.cancel_future(replaced);
        }
    }

    fn retry_pause(&self, engine: EngineKind) -> Duration {
        match self.scan.as_ref().map(|scan| &scan.tracks[engine]) {
            Some(Track::Open { failures, .. }) => RETRY_PAUSE + PAUSE_PER_FAILURE * *failures,
            _ => RETRY_PAUSE,
        }
    }

    fn run_engine(&mut self, engine: EngineKind, pause: Duration, context: &mut Context<Self>) {
        let Some(Scan { key, file: Some(file), tracks, .. }) = &self.scan else { return };
        let Some(content) = self.content() else { return };
        let ticket = Ticket::new(&self.system, engine);
        let order = Order {
            ticket: ticket.id(),
            engine,
            key: *key,
            file: file.hash,
            content,
            suspect: matches!(tracks[engine], Track::Open { interruptions: 1.., .. }),
            gated: self.live.recovered,
            scan: context.address(),
        };
        self.tickets[engine] = Some(ticket);
        let system = Arc::clone(&self.system);
        let run = async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            // A twin of this file may have finished since it arrived.
            if let Some(result) = system.cached(order.key.account, &order.file)[engine].take() {
                return Event::EngineAnswered { engine, result, cached: true };
            }
            let submit = |reply| Submit { order: order.clone(), reply };
            match system.pools[engine].slot.link.ask(submit).await {
                Answer::Result(result) => Event::EngineAnswered { engine, result, cached: false },
                Answer::Fault(fault) => Event::EngineFaulted { engine, fault },
                // The pool may have been reading a twin's copy.
                Answer::InputLost(cause) if order.content.is_intact() => {
                    Event::EngineFaulted { engine, fault: Fault::Crashed(cause) }
                }
                Answer::InputLost(_) => Event::FileLost,
            }
        };
        context.spawn(run.into_actor(self).map(|event, actor, context| {
            if let Event::EngineFaulted { engine, fault } = &event {
                let scan_id = actor.live.key.scan;
                tracing::warn!(%scan_id, %engine, fault = fault.message(), "an engine gave no result");
                actor.live.cell.set_error(format!("{engine}: {}", fault.message()), actor.system.now());
            }
            actor.apply(event, context);
        }));
    }
}
