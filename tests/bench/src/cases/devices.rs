//! Many devices on several API processes, one of which then fails.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use sakia_testkit::{Endpoint, Meter, Port, Service, Transport};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};

use super::Size;
use crate::crowd::{self, Event};
use crate::figures::{Figures, MB, ms, per_second, quantile};
use crate::rig::Rig;
use crate::server::Server;
use crate::workload::{Task, fill, random, user};

/// Below the default of `max_concurrent_connections`, and a common limit on open files.
const SOCKETS_PER_PROCESS: usize = 17_000;
const WRITE_INTERVAL: Duration = Duration::from_millis(10);
/// For what follows a wave of connections, such as recording the devices.
const SETTLING: Duration = Duration::from_secs(5);
/// Bounds a hang.
const PATIENCE: Duration = Duration::from_secs(600);

/// What the crowds have told.
#[derive(Default)]
struct Heard {
    /// Since it was last cleared.
    current_at: HashMap<usize, Instant>,
    seen_at: HashMap<usize, Instant>,
    refusals: usize,
}

/// Every device has its own bucket of two rows. The API processes have room for them all with one process missing.
pub async fn devices(rig: &mut Rig<'_>, size: Size) -> Result<Figures> {
    let count = size.of(10_000).max(2);
    fill(&rig.tasks, count * 2, |row| Task::of(user(row % count)).document()).await?;
    let replicator_port = Port::reserve()?;
    let _replicator = rig.start_role("sync", &replicator_port).await?;
    let crowds = count.div_ceil(SOCKETS_PER_PROCESS);
    let ports: Vec<Port> = (0..=crowds).map(|_| Port::reserve()).collect::<Result<_>>()?;
    let mut servers = Vec::new();
    for port in &ports {
        let server = rig.start_role("api", port).await?;
        Meter::connect(&Endpoint::at(&server.service.url), Transport::Json, "nobody", Vec::new()).synced().await?;
        servers.push(server);
    }

    let ports: Vec<u16> = ports.iter().map(Port::number).collect();
    let heard = watch::Sender::new(Heard::default());
    let hear = |event, at| {
        heard.send_modify(|heard| match event {
            Event::Current(device) => _ = heard.current_at.insert(device, at),
            Event::Saw(mark) => _ = heard.seen_at.entry(mark).or_insert(at),
            Event::Refused => heard.refusals += 1,
        });
    };
    let launch = |crowd| crowd::launch(count * crowd / crowds..count * (crowd + 1) / crowds, &ports, hear);
    let mut fleet = Fleet { rig, servers, count, heard: &heard, marks: 0 };
    tokio::select! {
        // The servers are weighed before the first device comes.
        biased;
        figures = async { Ok(fleet.serve(size).await?.and(fleet.fail_over().await?)) } => figures,
        ended = try_join_all((0..crowds).map(launch)) => ended.and_then(|_| bail!("there is no crowd")),
    }
}

struct Fleet<'a> {
    rig: &'a Rig<'a>,
    servers: Vec<Server>,
    count: usize,
    heard: &'a watch::Sender<Heard>,
    marks: usize,
}

impl Fleet<'_> {
    async fn serve(&mut self, size: Size) -> Result<Figures> {
        let (idle_bytes, from) = (self.sum(|service| service.resident_bytes() as f64), Instant::now());
        self.until("all are connected", |heard| heard.current_at.len() == self.count).await?;
        let connects = per_second(self.count, from, Instant::now());
        sleep(SETTLING.mul_f64(size.factor().min(1.0))).await;

        let cpu_seconds = |service: &Service| service.cpu_time().as_secs_f64();
        let (before, cpu_before, from) = (self.rig.usage().await?, self.sum(cpu_seconds), Instant::now());
        // Longer than the time between a device's keepalives.
        let delays = self.scatter_writes(|_| true, |written, _| written >= size.samples(3000)).await?;
        let cpu_share = (self.sum(cpu_seconds) - cpu_before) / from.elapsed().as_secs_f64();
        let after = self.rig.usage().await?;
        let bytes = self.sum(|service| service.resident_bytes() as f64) - idle_bytes;
        let mut figures = Figures::from([
            ("devices", self.count as f64),
            ("api_processes", self.servers.len() as f64),
            ("connects_per_s", connects),
            ("p50_ms", quantile(&delays, 0.5)),
            ("p99_ms", quantile(&delays, 0.99)),
            ("kb_per_connection", bytes / 1000.0 / self.count as f64),
            ("api_cpu_share", cpu_share),
        ]);
        let names = [
            ["postgres_queries_per_s", "postgres_cpu_share", "postgres_connections"],
            ["replica_queries_per_s", "replica_cpu_share", "replica_connections"],
        ];
        for ([queries, cpu, connections], (before, after)) in names.into_iter().zip(before.iter().zip(&after)) {
            figures = figures.and([
                (queries, after.queries_per_s(before)),
                (cpu, after.cpu_share(before)),
                (connections, after.connections as f64),
            ]);
        }
        Ok(figures)
    }

    /// Kills a process. Writes go on, to the devices of the others, until its own are current again.
    async fn fail_over(&mut self) -> Result<Figures> {
        let (victim, servers) = (self.servers.len() - 1, self.servers.len());
        let has_moved = move |device| crowd::home(device, servers) == victim;
        let moved = (0..self.count).filter(|device| has_moved(*device)).count();
        self.heard.send_replace(Heard::default());
        let from = Instant::now();
        self.servers.pop().context("there is no server")?.kill();
        let returns = |heard: &Heard| -> Vec<f64> {
            heard.current_at.iter().filter(|(device, _)| has_moved(**device)).map(|(_, at)| ms(*at - from)).collect()
        };
        let is_over = |_, heard: &Heard| heard.current_at.len() >= moved && returns(heard).len() == moved;
        let delays = timeout(PATIENCE, self.scatter_writes(|device| !has_moved(device), is_over)).await;
        let delays = delays.context("gave up waiting until all devices have moved")??;

        let heard = self.heard.borrow();
        let peaks = self.servers.iter().map(|server| server.service.peak_resident_bytes());
        Ok(Figures::from([
            ("moved_devices", moved as f64),
            ("moved_p50_ms", quantile(&returns(&heard), 0.5)),
            ("moved_all_ms", quantile(&returns(&heard), 1.0)),
            ("moved_refusals", heard.refusals as f64),
            ("others_p50_ms", quantile(&delays, 0.5)),
            ("others_p99_ms", quantile(&delays, 0.99)),
            ("memory_mb", peaks.max().unwrap_or_default() as f64 / MB),
        ]))
    }

    /// Writes to a random device at each interval, however late earlier writes are, and returns each write's delay.
    async fn scatter_writes(
        &mut self,
        is_wanted: impl Fn(usize) -> bool,
        is_over: impl Fn(usize, &Heard) -> bool,
    ) -> Result<Vec<f64>> {
        let devices: Vec<usize> = (0..self.count).filter(|device| is_wanted(*device)).collect();
        let start = Instant::now();
        let mut writes = Vec::new();
        while writes.is_empty() || !is_over(writes.len(), &self.heard.borrow()) {
            sleep_until((start + WRITE_INTERVAL * writes.len() as u32).into()).await;
            self.marks += 1;
            let task = Task::marked(user(devices[random(devices.len())]), self.marks).document();
            let tasks = self.rig.tasks.clone();
            writes.push((self.marks, Instant::now(), tokio::spawn(async move { tasks.insert_one(task).await })));
        }
        let mut delays = Vec::new();
        for (mark, from, write) in writes {
            write.await??;
            self.until("a write arrives", |heard| heard.seen_at.contains_key(&mark)).await?;
            delays.push(ms(self.heard.borrow().seen_at[&mark] - from));
        }
        Ok(delays)
    }

    async fn until(&self, what: &str, condition: impl Fn(&Heard) -> bool) -> Result<()> {
        let mut heard = self.heard.subscribe();
        timeout(PATIENCE, heard.wait_for(condition))
            .await
            .with_context(|| format!("gave up waiting until {what}"))??;
        Ok(())
    }

    fn sum(&self, figure: impl Fn(&Service) -> f64) -> f64 {
        self.servers.iter().map(|server| figure(&server.service)).sum()
    }
}
