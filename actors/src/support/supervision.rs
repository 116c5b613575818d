//! Rebuilding actors. actix's own `Supervisor` does not survive a panic, so each actor runs
//! inside a loop that catches one. Start-up, a crash and an operator's restart all take this path.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use smart_default::SmartDefault;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::metrics::Metrics;
use super::status::ActorStatus;
use super::watched::Watched;

/// The process exits when one actor panics more often than this within the window.
const RESTART_BUDGET: usize = 10;
const BUDGET_WINDOW: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// How one incarnation of an actor ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Stopped,
    Panicked(String),
    RestartRequested,
}

/// What its supervisor does about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Directive {
    Retire,
    RebuildNow,
    BackOff,
    BackOffAndSpendBudget,
}

/// The directive for an actor that must always run, and whose panics no file can be blamed for.
pub(crate) fn permanent(exit: &Exit) -> Directive {
    match exit {
        Exit::RestartRequested => Directive::RebuildNow,
        Exit::Stopped | Exit::Panicked(_) => Directive::BackOffAndSpendBudget,
    }
}

/// An address that follows an actor through its restarts.
#[derive(SmartDefault)]
pub(crate) struct Link<A: Actor>(Arc<Watched<Option<Addr<A>>>>);

impl<A: Actor> Clone for Link<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<A: Actor<Context = Context<A>>> Link<A> {
    /// The message is lost if the actor dies first, so use this only for news that a new
    /// incarnation finds out by itself.
    pub(crate) fn tell<M: Message<Result = ()> + Send + 'static>(&self, message: M)
    where
        A: Handler<M>,
    {
        if let Some(address) = self.0.read(Option::clone) {
            address.do_send(message);
        }
    }

    /// Asks each incarnation in turn until one replies. An answer from before a restart cannot
    /// be mistaken for a new one: every try has a channel of its own.
    pub(crate) async fn ask<M, T>(&self, mut message: impl FnMut(oneshot::Sender<T>) -> M) -> T
    where
        M: Message<Result = ()> + Send + 'static,
        A: Handler<M>,
    {
        let mut silent = None;
        loop {
            let next = self.0.until(|current| current.clone().filter(|_| *current != silent));
            let (address, (reply, answer)) = (next.await, oneshot::channel());
            address.do_send(message(reply));
            if let Ok(answer) = answer.await {
                return answer;
            }
            silent = Some(address);
        }
    }
}

/// Ends the actor when dropped, so that children go down with their parent.
pub(crate) struct Child(JoinHandle<()>);

impl Drop for Child {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs actors, and keeps what they all report to.
#[derive(Clone)]
pub(crate) struct Supervisor {
    pub(crate) metrics: Arc<Metrics>,
    /// Why the process must exit, once it must.
    pub(crate) failure: Arc<Watched<Option<String>>>,
}

impl Supervisor {
    pub(crate) fn fail(&self, reason: String) {
        self.failure.update(|failure| _ = failure.get_or_insert(reason));
    }

    pub(crate) fn supervise<A: Actor<Context = Context<A>>>(
        &self,
        status: Arc<ActorStatus>,
        link: Link<A>,
        mut build: impl FnMut() -> A + 'static,
        mut judge: impl FnMut(&Exit) -> Directive + 'static,
    ) -> Child {
        let supervisor = self.clone();
        Child(actix::spawn(async move {
            let mut history = History::default();
            let mut pause = Duration::ZERO;
            // A link that is already set means that this actor's parent was rebuilt.
            if link.0.read(Option::is_some) {
                status.count_restart();
            }
            loop {
                // The mailbox opens before the pause, so that nothing sent meanwhile is lost.
                let context = Context::new();
                link.0.update(|address| address.replace(context.address()));
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                let life = AssertUnwindSafe(async { context.into_future(build()).await });
                let exit = tokio::select! {
                    biased;
                    () = status.restart_requested.notified() => Exit::RestartRequested,
                    ended = life.catch_unwind() => match ended {
                        Ok(()) => Exit::Stopped,
                        Err(panic) => Exit::Panicked(panic_message(&*panic)),
                    },
                };
                let directive = judge(&exit);
                if directive == Directive::Retire {
                    return;
                }
                supervisor.report(&status, &exit);
                let Some(backoff) = history.backoff(directive) else {
                    status.set_state("failed");
                    let id = status.read(|view| view.id.clone());
                    return supervisor.fail(format!(
                        "the actor {id} crashed more than {RESTART_BUDGET} times in {} s",
                        BUDGET_WINDOW.as_secs()
                    ));
                };
                pause = backoff;
            }
        }))
    }

    fn report(&self, status: &ActorStatus, exit: &Exit) {
        let actor = status.read(|view| view.id.clone());
        let cause = match exit {
            Exit::Panicked(message) => {
                tracing::error!(actor, panic = message, "an actor panicked; rebuilding it");
                status.set_error(format!("panicked: {message}"));
                "panic"
            }
            Exit::RestartRequested => {
                tracing::info!(actor, "restarting an actor at an operator's request");
                "operator"
            }
            Exit::Stopped => {
                tracing::warn!(actor, "replacing an actor that stopped");
                "replaced"
            }
        };
        status.count_restart();
        status.set_state("restarting");
        self.metrics.count_restart(status.kind, cause);
    }
}

/// One actor's recent crashes, and whether each spent budget.
#[derive(Default)]
struct History(VecDeque<(Instant, bool)>);

impl History {
    /// `None` once the budget is spent.
    fn backoff(&mut self, directive: Directive) -> Option<Duration> {
        if directive == Directive::RebuildNow {
            return Some(Duration::ZERO);
        }
        self.0.retain(|(at, _)| at.elapsed() < BUDGET_WINDOW);
        let doublings = u32::try_from(self.0.len()).unwrap_or(u32::MAX).min(16);
        self.0.push_back((Instant::now(), directive == Directive::BackOffAndSpendBudget));
        let spent = self.0.iter().filter(|(_, spends)| *spends).count();
        (spent <= RESTART_BUDGET).then(|| MAX_BACKOFF.min(FIRST_BACKOFF * (1 << doublings)))
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message").to_owned()
}
