//! Closed-loop load, and its statistics.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

/// The completions a second, when each client repeats `work` until the time is up.
pub async fn rate<Client>(
    clients: Vec<Client>,
    time: Duration,
    work: impl AsyncFn(&mut Client) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let (started, work) = (Instant::now(), &work);
    let repeat = |mut client: Client| async move {
        let mut count: u32 = 0;
        while started.elapsed() < time {
            work(&mut client).await?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let counts = futures_util::future::try_join_all(clients.into_iter().map(repeat)).await?;
    Ok(f64::from(counts.iter().sum::<u32>()) / started.elapsed().as_secs_f64())
}

/// The seconds that the clients take to do `work` once for each item.
pub async fn seconds_for<Client, Item>(
    clients: Vec<Client>,
    items: &[Item],
    work: impl AsyncFn(&mut Client, &Item) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let (started, taken, work) = (Instant::now(), &Cell::new(0), &work);
    let take_turns = |mut client: Client| async move {
        while let Some(item) = items.get(taken.replace(taken.get() + 1)) {
            work(&mut client, item).await?;
        }
        anyhow::Ok(())
    };
    futures_util::future::try_join_all(clients.into_iter().map(take_turns)).await?;
    Ok(started.elapsed().as_secs_f64())
}

/// The median milliseconds of `work`, done `count` times with `pause` before each.
pub async fn median_ms(
    count: usize,
    pause: Duration,
    mut work: impl AsyncFnMut() -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let mut times = Samples::default();
    for _ in 0..count {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let started = Instant::now();
        work().await?;
        times.0.push(started.elapsed().as_secs_f64() * 1e3);
    }
    Ok(times.median())
}

#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn percentile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let index = (sorted.len().saturating_sub(1) as f64 * fraction).round() as usize;
        sorted.get(index).copied().unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.percentile(0.5)
    }

    /// Round by round, so that a slow moment of the machine weighs on both sides.
    pub fn over(&self, baseline: &Self) -> Self {
        Self(self.0.iter().zip(&baseline.0).map(|(ours, theirs)| ours / theirs).collect())
    }
}

/// The median, then the range.
impl fmt::Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, least, most) = (self.median(), self.percentile(0.0), self.percentile(1.0));
        let places: usize = [100.0, 10.0, 0.1].iter().filter(|bound| median < **bound).count();
        write!(formatter, "{median:.places$} ({least:.places$}–{most:.places$})")
    }
}
