//! Running a step's effects, once the step is committed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use cordon_domain::{
    BlockList, Effect, EngineFault, EngineKind, Event, Phase, Scan, Timestamp, Track,
};
use cordon_store::Store;

use super::{ScanActor, ScanMessage};
use crate::engine::{JobOutcome, JobRequest};

/// A long timer is set again this often, in case the time of day has been changed.
const MAX_TIMER: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Added for each error so far, so that a health check can notice a broken engine. Errors during an
/// outage do not count against the file.
const PAUSE_PER_FAILURE: Duration = Duration::from_secs(1);

impl ScanActor {
    pub(super) fn run_effects(&mut self, effects: &[Effect], context: &mut Context<Self>) {
        for effect in effects {
            match *effect {
                Effect::SetUploadTimer(at) => self.set_upload_timer(at, context),
                Effect::Fetch => self.fetch(context),
                Effect::Forward => self.forward(context),
                Effect::Sanitize => self.sanitize(context),
                Effect::Run(engine) => self.run_engine(engine, Duration::ZERO, context),
                Effect::Retry(engine) => self.run_engine(engine, self.retry_pause(engine), context),
                Effect::Finish => return self.end(context),
            }
        }
        self.update_status();
    }

    pub(super) fn end(&mut self, context: &mut Context<Self>) {
        self.ports.live.end(self.live.key.scan, self.scan.as_ref());
        context.stop();
        if let Some(scan) = self.scan.take().filter(Scan::is_finished) {
            self.ports.metrics.observe_scan(&scan);
        }
    }

    fn update_status(&self) {
        let Some(scan) = &self.scan else { return };
        self.live.status.set_state(scan.status().into_str());
        let open: Vec<&str> =
            scan.innermost().open_engines().map(|engine| engine.label()).collect();
        let work = match (&scan.file, open.as_slice()) {
            _ if scan.phase == Phase::Fetching => "fetching the file".to_owned(),
            _ if scan.phase == Phase::Forwarding => "forwarding the file".to_owned(),
            (_, []) if scan.phase == Phase::Sanitizing => "sanitizing the file".to_owned(),
            (None, _) => "waiting for the upload".to_owned(),
            (_, [engine]) => format!("waiting for the {engine} engine"),
            (_, [_, _]) => "waiting for both engines".to_owned(),
            (_, engines) => format!("waiting for {} engines", engines.len()),
        };
        self.live.status.begin_work(work, self.ports.clock.now());
    }

    fn fetch(&mut self, context: &mut Context<Self>) {
        let (Some(scan), ports) = (self.scan.clone(), self.ports.clone()) else { return };
        let fetch = async move { ports.transfers.fetch(scan).await };
        context.spawn(fetch.into_actor(self).map(|fetched, actor, context| match fetched {
            Ok(arrival) => context.address().do_send(ScanMessage::Fetched(arrival)),
            Err(cause) => actor.apply(Event::FetchFailed(cause), context),
        }));
    }

    fn forward(&mut self, context: &mut Context<Self>) {
        let (Some(scan), ports) = (self.scan.clone(), self.ports.clone()) else { return };
        let content = self.live.content(scan.published_file());
        let forward =
            async move { Event::Forwarded(ports.transfers.forward(&scan, content).await) };
        context.spawn(
            forward.into_actor(self).map(|event, actor, context| actor.apply(event, context)),
        );
    }

    fn sanitize(&mut self, context: &mut Context<Self>) {
        let (Some(scan), ports) = (self.scan.clone(), self.ports.clone()) else { return };
        // The jobs for the original are over, and their tickets hold their results in the pools.
        self.tickets.clear();
        let content = self.live.content(scan.file.as_ref());
        let sanitize = async move { ports.sanitizer.make_copy(&scan, content).await };
        context.spawn(sanitize.into_actor(self).map(|outcome, actor, context| match outcome {
            Ok(Some((copy, removed))) => {
                context.address().do_send(ScanMessage::Sanitized(copy, removed))
            }
            outcome => actor.apply(Event::NoCopy(outcome.map(drop)), context),
        }));
    }

    fn set_upload_timer(&mut self, at: Timestamp, context: &mut Context<Self>) {
        let delay = at.since(self.ports.clock.now()).min(MAX_TIMER);
        let timer = context.run_later(delay, |actor, context| {
            actor.timer = None;
            actor.apply(Event::UploadTimerFired, context);
        });
        if let Some(replaced) = self.timer.replace(timer) {
            context.cancel_future(replaced);
        }
    }

    fn retry_pause(&self, engine: EngineKind) -> Duration {
        match self.scan.as_ref().map(|scan| scan.innermost().track(engine)) {
            Some(Track::Open { failures, .. }) => RETRY_PAUSE + PAUSE_PER_FAILURE * *failures,
            _ => RETRY_PAUSE,
        }
    }

    fn run_engine(&mut self, engine: EngineKind, pause: Duration, context: &mut Context<Self>) {
        let Some(scan @ Scan { key, file: Some(file), .. }) =
            self.scan.as_ref().map(Scan::innermost)
        else {
            return;
        };
        let pool = self.ports.pools.get(engine).cloned();
        let Some(pool) = pool else {
            let fault = EngineFault::Unavailable("This server no longer has the engine".to_owned());
            return context.notify(ScanMessage::Postponed(Event::EngineFaulted { engine, fault }));
        };
        let ticket = pool.ticket();
        let mut options = scan.check_options(engine, &self.ports.rules, BlockList::default());
        let checks_block_list = scan.picture_matcher() == engine;
        let mut order = JobRequest {
            options: options.clone(),
            ticket: ticket.id(),
            key: *key,
            file: file.clone(),
            content: self.live.content(Some(file)),
            is_awaited: false,
            scan: context.address().recipient(),
        };
        self.tickets.insert(engine, ticket);
        let (ports, live) = (self.ports.clone(), self.live.clone());
        let run = async move {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let (cache, account, hash, now) =
                (pool.clone(), order.key.account, order.file.hash, ports.clock.now());
            let prepare = move |store: &Store| {
                if checks_block_list {
                    options.block_list = store.block_list(account)?;
                }
                // Another scan of this file may have finished since it arrived.
                Ok((cache.cached(store, account, &hash, &options, now), options))
            };
            match ports.storage.read_with_retries(prepare).await {
                (Some(result), _) => return Event::EngineAnswered { engine, result, cached: true },
                (None, options) => order.options = options,
            }
            let request = || JobRequest {
                is_awaited: live.is_awaited.load(Ordering::SeqCst),
                ..order.clone()
            };
            match pool.scan(request).await {
                JobOutcome::Result(result) => {
                    Event::EngineAnswered { engine, result, cached: false }
                }
                JobOutcome::Fault(fault) => Event::EngineFaulted { engine, fault },
                JobOutcome::InputLost(cause) => {
                    // The pool may have been reading another scan's copy of the same bytes.
                    let content = live.content(Some(&order.file));
                    match ports
                        .storage
                        .read(move |_| content.upgrade().is_some_and(|content| content.is_intact()))
                        .await
                    {
                        true => Event::EngineFaulted { engine, fault: EngineFault::Crashed(cause) },
                        false => Event::FileLost,
                    }
                }
            }
        };
        context.spawn(run.into_actor(self).map(|event, actor, context| {
            if let Event::EngineFaulted { engine, fault } = &event {
                let scan_id = actor.live.key.scan;
                tracing::warn!(%scan_id, %engine, fault = fault.message(), "an engine gave no result");
                actor.live.status.set_error(format!("{engine}: {}", fault.message()));
            }
            actor.apply(event, context);
        }));
    }
}
