//! More devices than one process may have sockets for. Each crowd is this program again, run with `--crowd`, and
//! prints a line for each [`Event`].

use std::net::Ipv4Addr;
use std::ops::Range;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sakia_testkit::token;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Command;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use crate::workload::{random, user};

/// An address has some 28,000 ports, and the kernel is slow to find one of the last.
const DEVICES_PER_ADDRESS: usize = 4000;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
/// Of one crowd, for the first time. After a failure they all come at once.
const CONNECTING_MAX: usize = 32;
/// A refused device waits up to twice as long.
const RETRY_DELAY_MS: usize = 500;

pub enum Event {
    /// A connection of this device has completed its first checkpoint.
    Current(usize),
    /// A completed checkpoint has brought the task with this mark.
    Saw(usize),
    Refused,
}

impl Event {
    fn print(&self) {
        match self {
            Self::Current(device) => println!("current {device}"),
            Self::Saw(mark) => println!("saw {mark}"),
            Self::Refused => println!("refused"),
        }
    }

    fn parse(line: &str) -> Result<Self> {
        Ok(match line.split_once(' ') {
            Some(("current", device)) => Self::Current(device.parse()?),
            Some(("saw", mark)) => Self::Saw(mark.parse()?),
            _ if line == "refused" => Self::Refused,
            _ => bail!("a crowd printed {line:?}"),
        })
    }
}

/// Which of the servers a device connects to first.
pub fn home(device: usize, servers: usize) -> usize {
    device % servers
}

/// Runs a crowd until this is dropped, and returns only if it fails. There are two `ports` or more.
pub async fn launch(devices: Range<usize>, ports: &[u16], hear: impl Fn(Event, Instant)) -> Result<()> {
    let numbers = [devices.start, devices.end].into_iter().chain(ports.iter().map(|port| usize::from(*port)));
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--crowd").args(numbers.map(|number| number.to_string()));
    let mut crowd = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(crowd.stdout.take().context("a crowd has no output")?).lines();
    while let Some(line) = lines.next_line().await? {
        hear(Event::parse(&line)?, Instant::now());
    }
    bail!("a crowd ended ({})", crowd.wait().await?)
}

/// The crowd's own side. It ends with its standard input, and so with the benchmark.
pub async fn run(arguments: &[usize]) -> Result<()> {
    let Some(([first, end], ports @ [_, _, ..])) = arguments.split_first_chunk() else {
        bail!("--crowd takes the numbers of two devices, and two ports or more")
    };
    let ports: Arc<[u16]> = ports.iter().map(|port| u16::try_from(*port)).collect::<Result<_, _>>()?;
    let turns = Arc::new(Semaphore::new(CONNECTING_MAX));
    for number in *first..*end {
        tokio::spawn(Device { number, positions: Vec::new() }.stay_connected(ports.clone(), turns.clone()));
    }
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}

/// A far smaller client than `Meter`, for a user with one bucket. It speaks HTTP/1.0, whose body is the bare lines.
struct Device {
    number: usize,
    /// The `buckets` of its next request.
    positions: Vec<Value>,
}

impl Device {
    async fn stay_connected(mut self, ports: Arc<[u16]>, turns: Arc<Semaphore>) {
        let mut turn = turns.acquire().await.ok();
        let home = home(self.number, ports.len());
        // As a load balancer would, which spreads one server's devices over the others.
        let spare = (home + 1 + self.number / ports.len() % (ports.len() - 1)) % ports.len();
        let mut server = home;
        loop {
            if self.follow(ports[server], &mut turn).await.is_ok() {
                Event::Refused.print();
                sleep(Duration::from_millis((RETRY_DELAY_MS + random(RETRY_DELAY_MS)) as u64)).await;
            } else if server == home {
                server = spare;
            } else {
                server = home;
                sleep(Duration::from_millis(RETRY_DELAY_MS as u64)).await;
            }
        }
    }

    /// Returns without an error only if it is refused. It gives up `turn` once it is current.
    async fn follow(&mut self, port: u16, turn: &mut Option<SemaphorePermit<'_>>) -> Result<()> {
        let mut lines = BufReader::with_capacity(1024, self.request(port).await?).lines();
        if lines.next_line().await?.context("no answer")?.split(' ').nth(1) != Some("200") {
            return Ok(());
        }
        let (mut bucket, mut marks, mut is_current) = (Value::Null, Vec::new(), false);
        while let Some(line) = lines.next_line().await? {
            if line.starts_with(r#"{"data""#) {
                let rests = line.split("~mark:").skip(1);
                marks.extend(rests.filter_map(|rest| rest.split_once(';')?.0.parse::<usize>().ok()));
            } else if line.starts_with(r#"{"checkpoint":"#) {
                bucket = serde_json::from_str::<Value>(&line)?["checkpoint"]["buckets"][0]["bucket"].take();
            } else if line.starts_with(r#"{"checkpoint_complete""#) {
                let after = serde_json::from_str::<Value>(&line)?["checkpoint_complete"]["last_op_id"].take();
                self.positions = vec![json!({ "name": bucket, "after": after })];
                marks.drain(..).for_each(|mark| Event::Saw(mark).print());
                if !std::mem::replace(&mut is_current, true) {
                    Event::Current(self.number).print();
                    *turn = None;
                }
            }
        }
        bail!("the stream ended")
    }

    async fn request(&self, port: u16) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + (self.number / DEVICES_PER_ADDRESS) as u32);
        socket.bind((address, 0).into())?;
        let mut stream = socket.connect((Ipv4Addr::LOCALHOST, port).into()).await?;
        let body = json!({ "raw_data": true, "client_id": "device", "buckets": self.positions }).to_string();
        let request = format!(
            "POST /sync/stream HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            token(&user(self.number)),
            body.len()
        );
        stream.write_all(request.as_bytes()).await?;
        Ok(stream)
    }
}
