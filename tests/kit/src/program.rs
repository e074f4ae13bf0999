//! Servers from the system's packages.

use std::process::Command;

use sakia_sandbox::Process;
use sakia_testkit::{App, Folder};
use tokio::net::TcpStream;

/// Starts `program` and waits until `port` answers. It ends when the result is dropped.
pub async fn serve(app: &App, program: &str, arguments: &[&str], port: u16) -> Process {
    let mut command = Command::new(program);
    // Debian keeps servers off the PATH of ordinary users.
    command.args(arguments).env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    let process = Folder::new().unwrap().spawn(&mut command, "log");
    let process = process.unwrap_or_else(|error| panic!("{error:#}; is it installed?"));
    let answers = async || {
        assert!(process.exit().is_none(), "{}", process.log());
        TcpStream::connect(("127.0.0.1", port)).await.is_ok()
    };
    app.until(&format!("{program} answers"), answers).await;
    process
}
